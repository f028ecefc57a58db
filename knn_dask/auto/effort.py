"""What is tried on a table of a given size, at each level of effort."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.learners.base import Learner
from knn_dask.learners.cross_fitting import GENERATED_COLUMNS, Candidate
from knn_dask.learners.hyperparameters import deep_trees, network_learners, tree_learners
from knn_dask.learners.ridge import RidgeLearner
from knn_dask.learners.trees.boosting import BoostingLearner
from knn_dask.neighbors.layout import Layout
from knn_dask.tables.targets import Target

EFFORTS = ("quick", "normal", "best")

#: The most rows that answer a query, besides ties: beside models, and without them.
CORRECTION_K = 16
PURE_K = 32
MIN_ROWS_FOR_MODELS = 80
#: From this many rows on, near rows are near enough to learn a distance from their residuals.
MIN_ROWS_FOR_LOCAL_DISTANCE = 700
#: Under this many rows a table can afford more folds, more distances and random features.
SMALL_TABLE = 3000
#: Under this many rows, normal effort trains every learner on every fold, as one fold
#: is too small to rank them.
MIN_ROWS_FOR_BUDGET = 5000
#: Best effort does so under this many rows.
MIN_ROWS_FOR_BEST_BUDGET = 50_000
#: Each distance that is tried costs an index of all the rows.
MAX_ROWS_FOR_MORE_DISTANCES = 1_000_000
#: With more features than this for each row, a network is far larger than its table.
MAX_NETWORK_FEATURES_PER_ROW = 4
#: The linear model holds dense matrices, and adds little to larger tables.
MAX_LINEAR_ROWS = 50_000
MAX_LINEAR_FEATURES = 200
RANDOM_FEATURES = 320
#: Fewer rows cannot tell a useful feature from a lucky one.
MIN_ROWS_TO_GENERATE = 500
#: More cells, with the generated ones, take too much memory.
MAX_CELLS_TO_GENERATE = 20_000_000
#: A wider table has far more pairs of columns than are screened.
MAX_FEATURES_TO_GENERATE = 200
#: Generated features are many and alike, so each tree needs a smaller share of them.
GENERATED_FEATURE_SHARE = 0.4
CLASSIFICATION_BUDGET = 1800
#: Regression takes longer to learn, and gains more from a second kind of learner.
REGRESSION_BUDGET = 3000
BEST_BUDGET = 12_000
BASELINE_FOLDS = 5
BEST_EXTRA_FOLDS = 3
#: For best effort, and for small tables, which lose much by each row that their models do not see.
MAX_FOLDS = 10
REFINEMENT_ROUNDS = 2
BEST_REFINEMENT_ROUNDS = 3
ALL_SCORED_UP_TO = 20_000
#: Past each of these numbers of rows, the baseline has one fold fewer.
FEWER_FOLDS_FROM = (30_000, 100_000)

BEST_TREES = 2000
BEST_RATE_FACTOR = 0.7
BEST_STEPS_FACTOR = 2

QUICK_TREES = 100
QUICK_RATE_FACTOR = 2.5
QUICK_RANDOM_FEATURES = 128
QUICK_FOLDS = 3
QUICK_SMALL_TABLE_FOLDS = 4
QUICK_REFINEMENT_ROUNDS = 1
QUICK_ALL_SCORED_UP_TO = 8000

#: The distances that are learned from the labels, and so need no models.
_LABEL_DISTANCES = ("weighted", "projected", "whitened")


@dataclass(frozen=True)
class FitPlan:
    """The distances to try, and the learners of the baseline."""

    #: Keys of `DISTANCES`. The first is preferred.
    distances: tuple[str, ...]
    k: int = CORRECTION_K
    learners: Sequence[Candidate] = ()
    #: The trees and steps of one fold, beyond which only essential learners go on to the others.
    budget: int | None = None
    folds: int = 0
    #: The most rounds of refining the local distance.
    rounds: int = REFINEMENT_ROUNDS
    #: A larger table is scored on a sample, without which the distances are learned.
    all_scored_up_to: int = field(default_factory=lambda: ALL_SCORED_UP_TO)


def check_effort(effort: object) -> None:
    if effort not in EFFORTS:
        raise InputError(f"Unknown effort {effort!r}: choose quick, normal or best.")


def plan_for(effort: str, rows: int, layout: Layout, target: Target, single: bool) -> FitPlan:
    if single or rows < MIN_ROWS_FOR_MODELS:
        return plan_without_models(effort, rows)
    if effort == "quick":
        plan = _quick_plan(rows)
    elif effort == "normal":
        plan = _normal_plan(rows, layout, target)
    else:
        plan = _best_plan(rows, layout)
    learners = [one for one in plan.learners if _is_affordable(one.learner, rows, layout)]
    return replace(plan, learners=tuple(learners))


def _is_affordable(learner: Learner, rows: int, layout: Layout) -> bool:
    if isinstance(learner, BoostingLearner):
        return True
    if learner == RidgeLearner():
        return rows < SMALL_TABLE or (
            rows <= MAX_LINEAR_ROWS and layout.numeric + sum(layout.levels) <= MAX_LINEAR_FEATURES
        )
    return layout.width <= MAX_NETWORK_FEATURES_PER_ROW * rows


def plan_without_models(effort: str, rows: int) -> FitPlan:
    distances: tuple[str, ...] = _LABEL_DISTANCES
    if rows < MIN_ROWS_FOR_LOCAL_DISTANCE:
        distances += ("plain",)
    elif effort != "quick":
        distances += ("local",)
    return FitPlan(distances, PURE_K)


def _quick_plan(rows: int) -> FitPlan:
    _, trees, random_trees = tree_learners(rows)
    if rows < SMALL_TABLE:
        learners = (
            Candidate(replace(random_trees, max_trees=QUICK_TREES)),
            Candidate(RidgeLearner()),
            Candidate(RidgeLearner(QUICK_RANDOM_FEATURES)),
        )
        return FitPlan(_LABEL_DISTANCES, learners=learners, folds=QUICK_SMALL_TABLE_FOLDS)
    rate = QUICK_RATE_FACTOR * trees.learning_rate
    return FitPlan(
        ("sensitivity", "local"),
        learners=[Candidate(replace(trees, learning_rate=rate, max_trees=QUICK_TREES))],
        folds=QUICK_FOLDS,
        rounds=QUICK_REFINEMENT_ROUNDS,
        all_scored_up_to=QUICK_ALL_SCORED_UP_TO,
    )


def _normal_plan(rows: int, layout: Layout, target: Target) -> FitPlan:
    small_trees, trees, random_trees = tree_learners(rows)
    detailed, regularised, shallow = network_learners(rows)
    network = regularised if target.n_classes else detailed
    learners = _on_columns(small_trees, network, RidgeLearner())
    if _may_generate(rows, layout):
        learners.append(Candidate(deep_trees(rows)))
        learners += _on_generated_features(trees, random_trees, shallow)
    else:
        learners += _on_columns(random_trees, shallow)
        learners += _on_columns(trees) if rows >= SMALL_TABLE else []
    if rows < SMALL_TABLE:
        learners.append(Candidate(RidgeLearner(RANDOM_FEATURES)))
        return FitPlan(_distances(rows, layout), learners=learners, folds=MAX_FOLDS)
    budget = CLASSIFICATION_BUDGET if target.n_classes else REGRESSION_BUDGET
    if rows < MIN_ROWS_FOR_BUDGET:
        return FitPlan(_distances(rows, layout), learners=learners, folds=BASELINE_FOLDS)
    return FitPlan(_distances(rows, layout), learners=learners, budget=budget, folds=_folds(rows))


def _best_plan(rows: int, layout: Layout) -> FitPlan:
    small_trees, *trees = (
        replace(one, learning_rate=BEST_RATE_FACTOR * one.learning_rate, max_trees=BEST_TREES)
        for one in (*tree_learners(rows), deep_trees(rows))
    )
    *deep, shallow = network_learners(rows)
    networks = [replace(one, max_steps=BEST_STEPS_FACTOR * one.max_steps) for one in deep]
    networks.append(shallow)
    learners = _on_columns(small_trees, *trees, *networks, RidgeLearner())
    if _may_generate(rows, layout):
        learners += _on_generated_features(*trees, networks[0], shallow)
    if rows < SMALL_TABLE:
        learners.append(Candidate(RidgeLearner(RANDOM_FEATURES)))
    plan = FitPlan(_distances(rows, layout), learners=learners, rounds=BEST_REFINEMENT_ROUNDS)
    if rows < MIN_ROWS_FOR_BEST_BUDGET:
        return replace(plan, folds=MAX_FOLDS)
    return replace(plan, budget=BEST_BUDGET, folds=_folds(rows) + BEST_EXTRA_FOLDS)


def _may_generate(rows: int, layout: Layout) -> bool:
    cells = rows * (layout.width + GENERATED_COLUMNS)
    is_affordable = cells <= MAX_CELLS_TO_GENERATE and layout.width <= MAX_FEATURES_TO_GENERATE
    return rows >= MIN_ROWS_TO_GENERATE and is_affordable


def _on_columns(*learners: Learner) -> list[Candidate]:
    return [Candidate(one) for one in learners]


def _on_generated_features(*learners: Learner) -> list[Candidate]:
    return [
        Candidate(replace(one, feature_share=GENERATED_FEATURE_SHARE), generates=True)
        if isinstance(one, BoostingLearner)
        else Candidate(one, generates=True)
        for one in learners
    ]


def _distances(rows: int, layout: Layout) -> tuple[str, ...]:
    if rows < MIN_ROWS_FOR_LOCAL_DISTANCE:
        return "sensitivity", *_LABEL_DISTANCES
    if rows < SMALL_TABLE:
        return "sensitivity", *_LABEL_DISTANCES, "local"
    if rows > MAX_ROWS_FOR_MORE_DISTANCES:
        return "sensitivity", "local"
    distances = "sensitivity", "weighted", "local"
    is_mostly_numeric = layout.numeric >= sum(layout.levels) / 2
    return (*distances, "whitened") if is_mostly_numeric else distances


def _folds(rows: int) -> int:
    return BASELINE_FOLDS - int(np.searchsorted(FEWER_FOLDS_FROM, rows))
