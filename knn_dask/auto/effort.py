"""What is tried on a table of a given size, at each level of effort."""

from dataclasses import dataclass, field, replace

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.learners.base import Learner
from knn_dask.learners.hyperparameters import STUMPS, network_learners, tree_learners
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
#: Under this many rows every learner is trained on every fold, since one fold cannot rank them.
SMALL_TABLE = 3000
#: With more features than this for each row, a network is far larger than its table.
MAX_NETWORK_FEATURES_PER_ROW = 4
#: The linear model holds dense matrices, and adds little to larger tables.
MAX_LINEAR_ROWS = 50_000
MAX_LINEAR_FEATURES = 200
RANDOM_FEATURES = 320
CLASSIFICATION_BUDGET = 600
#: Regression takes longer to learn, and gains more from a second kind of learner.
REGRESSION_BUDGET = 2100
BEST_BUDGET = 4200
BASELINE_FOLDS = 5
#: A small table loses much by each row that its models do not see.
SMALL_TABLE_FOLDS = 10
REFINEMENT_ROUNDS = 2
ALL_SCORED_UP_TO = 20_000
#: Past each of these numbers of rows, the baseline has one fold fewer.
FEWER_FOLDS_FROM = (30_000, 100_000)

QUICK_TREES = 100
QUICK_RATE_FACTOR = 2.5
QUICK_RANDOM_FEATURES = 128
QUICK_FOLDS = 3
QUICK_ALL_SCORED_UP_TO = 8000

#: The distances that are learned from the labels, and so need no models.
_LABEL_DISTANCES = ("weighted", "projected", "whitened")


@dataclass(frozen=True)
class FitPlan:
    """The distances to try, and the learners of the baseline."""

    #: Keys of `DISTANCES`. The first is preferred.
    distances: tuple[str, ...]
    k: int = CORRECTION_K
    learners: tuple[Learner, ...] = ()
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
    else:
        plan = _normal_plan(rows, target) if effort == "normal" else _best_plan(rows)
    learners = [one for one in plan.learners if _is_affordable(one, rows, layout)]
    return replace(plan, learners=tuple(learners))


def _is_affordable(learner: Learner, rows: int, layout: Layout) -> bool:
    if isinstance(learner, BoostingLearner):
        return True
    if learner == RidgeLearner():
        return rows < SMALL_TABLE or (
            rows <= MAX_LINEAR_ROWS and layout.width <= MAX_LINEAR_FEATURES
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
            replace(random_trees, max_trees=QUICK_TREES),
            RidgeLearner(),
            RidgeLearner(QUICK_RANDOM_FEATURES),
        )
        return FitPlan(_LABEL_DISTANCES, learners=learners, folds=QUICK_FOLDS + 1)
    rate = QUICK_RATE_FACTOR * trees.learning_rate
    return FitPlan(
        ("sensitivity", "local"),
        learners=(replace(trees, learning_rate=rate, max_trees=QUICK_TREES),),
        folds=QUICK_FOLDS,
        rounds=1,
        all_scored_up_to=QUICK_ALL_SCORED_UP_TO,
    )


def _normal_plan(rows: int, target: Target) -> FitPlan:
    small_trees, trees, random_trees = tree_learners(rows)
    detailed, regularised, shallow = network_learners(rows)
    network = regularised if target.n_classes else detailed
    learners: tuple[Learner, ...] = (small_trees, random_trees, network, shallow, RidgeLearner())
    if rows < SMALL_TABLE:
        learners += (RidgeLearner(RANDOM_FEATURES),)
        return FitPlan(_all_distances(rows), learners=learners, folds=SMALL_TABLE_FOLDS)
    return FitPlan(
        _all_distances(rows),
        learners=(trees, *learners),
        budget=CLASSIFICATION_BUDGET if target.n_classes else REGRESSION_BUDGET,
        folds=_folds(rows),
    )


def _best_plan(rows: int) -> FitPlan:
    trees = (STUMPS, *tree_learners(rows))
    learners: list[Learner] = [
        replace(one, learning_rate=0.7 * one.learning_rate, max_trees=2000) for one in trees
    ]
    *deep, shallow = network_learners(rows)
    learners += [*(replace(one, max_steps=2 * one.max_steps) for one in deep), shallow]
    learners.append(RidgeLearner())
    if rows < SMALL_TABLE:
        learners.append(RidgeLearner(RANDOM_FEATURES))
    return FitPlan(
        _all_distances(rows),
        learners=tuple(learners),
        budget=None if rows < SMALL_TABLE else BEST_BUDGET,
        folds=SMALL_TABLE_FOLDS if rows < SMALL_TABLE else _folds(rows) + 2,
        rounds=3,
    )


def _all_distances(rows: int) -> tuple[str, ...]:
    distances = ("sensitivity", *_LABEL_DISTANCES)
    return distances if rows < MIN_ROWS_FOR_LOCAL_DISTANCE else (*distances, "local")


def _folds(rows: int) -> int:
    return BASELINE_FOLDS - int(np.searchsorted(FEWER_FOLDS_FROM, rows))
