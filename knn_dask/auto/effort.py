"""What is tried on a table of a given size, at each level of effort."""

from dataclasses import dataclass, field, replace

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.learners.base import Learner
from knn_dask.learners.hyperparameters import STUMPS, network_learners, tree_learners
from knn_dask.learners.ridge import RidgeLearner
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
        return _quick_plan(rows)
    plan = _normal_plan(rows, layout, target) if effort == "normal" else _best_plan(rows)
    if layout.width <= MAX_NETWORK_FEATURES_PER_ROW * rows:
        return plan
    return replace(plan, learners=(*tree_learners(rows), RidgeLearner()))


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


def _normal_plan(rows: int, layout: Layout, target: Target) -> FitPlan:
    detailed, regularised, shallow = network_learners(rows)
    networks = (regularised if target.n_classes else detailed, shallow)
    learners: tuple[Learner, ...] = (*tree_learners(rows), *networks)
    if rows < SMALL_TABLE:
        small_trees, _, random_trees = tree_learners(rows)
        ridges = RidgeLearner(), RidgeLearner(RANDOM_FEATURES)
        learners = (small_trees, random_trees, *networks, *ridges)
        return FitPlan(_all_distances(rows), learners=learners, folds=SMALL_TABLE_FOLDS)
    distances = _all_distances(rows)
    budget = CLASSIFICATION_BUDGET if target.n_classes else REGRESSION_BUDGET
    return FitPlan(distances, learners=learners, budget=budget, folds=_folds(rows))


def _best_plan(rows: int) -> FitPlan:
    trees = (STUMPS, *tree_learners(rows))
    learners: list[Learner] = [
        replace(one, learning_rate=0.7 * one.learning_rate, max_trees=2000) for one in trees
    ]
    *deep, shallow = network_learners(rows)
    learners += [*(replace(one, max_steps=2 * one.max_steps) for one in deep), shallow]
    if rows < SMALL_TABLE:
        learners += [RidgeLearner(), RidgeLearner(RANDOM_FEATURES)]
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
