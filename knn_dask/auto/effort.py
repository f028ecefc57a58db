"""What is tried on a table of a given size, at each level of effort."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.learners.base import Learner
from knn_dask.learners.hyperparameters import STUMPS, network_learners, tree_learners
from knn_dask.neighbors.layout import Layout
from knn_dask.tables.targets import Target

EFFORTS = ("quick", "normal", "best")

_LEARNED_VIEWS = ("weighted", "whitened", "discriminant", "gradient")
_CHEAP_VIEWS = ("plain", *_LEARNED_VIEWS)
_BASELINE_VIEWS = ("scores", "local")
MIN_GAINS = {"quick": 0.01, "normal": 0.0004, "best": 0.0001}
#: Trees and networks repay their cost from these numbers of rows on.
MIN_ROWS_FOR_TREES = 80
MIN_ROWS_FOR_NETWORKS = {"normal": 700, "best": 200}
#: From this many rows on, the plain view no longer pays, and the whitened one adds to the baseline
#: only where the table is mostly numeric.
MIN_ROWS_FOR_FEW_VIEWS = 3000
MIN_NUMERIC_FOR_WHITENING = 5
#: Beyond this many rows every pass over the table is expensive, above all one with a baseline.
HUGE_TABLE = 5_000_000
CLASSIFICATION_BUDGET = 600
#: Regression takes longer to learn, and gains more from a second kind of learner.
REGRESSION_BUDGET = 2100
BEST_BUDGET = 4200
SMALL_TABLE_TREES = 110
BASELINE_FOLDS = 5
#: Past each of these numbers of rows, the baseline has one fold fewer.
FEWER_FOLDS_FROM = (30_000, 100_000)


@dataclass(frozen=True)
class FitPlan:
    """The views to try, and the learners of the baseline."""

    views: tuple[str, ...]
    #: The share of the loss that a view of a large table must save to be worth its search.
    min_gain: float = MIN_GAINS["quick"]
    #: Each is tried on one of the `folds`; the best go on to the others.
    learners: tuple[Learner, ...] = ()
    #: The trees and steps of one fold, beyond which only essential learners go on.
    budget: int = 0
    folds: int = 0
    #: The most rounds of refining the local view.
    rounds: int = 0
    #: Score fewer rows, and try no vote that needs the neighbours' coordinates.
    frugal: bool = False

    def without_baseline(self) -> "FitPlan":
        return FitPlan(_CHEAP_VIEWS, self.min_gain) if self.learners else self


def check_effort(effort: object) -> None:
    if effort not in EFFORTS:
        raise InputError(f"Unknown effort {effort!r}: choose quick, normal or best.")


def plan_for(effort: str, rows: int, layout: Layout, target: Target) -> FitPlan:
    if rows > HUGE_TABLE and effort != "best":
        return FitPlan(("weighted", "gradient"), frugal=True)
    if effort == "quick" and rows >= MIN_ROWS_FOR_FEW_VIEWS:
        return FitPlan(_LEARNED_VIEWS)
    if effort == "quick" or rows < MIN_ROWS_FOR_TREES:
        return FitPlan(_CHEAP_VIEWS)
    if effort == "best":
        return _best_plan(rows)
    if rows < MIN_ROWS_FOR_NETWORKS["normal"]:
        return _small_plan(rows, target)
    return _normal_plan(rows, layout, target)


def _small_plan(rows: int, target: Target) -> FitPlan:
    """On few rows a tree costs little but its overhead, and classes need few trees."""
    views = (*_LEARNED_VIEWS, "scores")
    trees = tree_learners(rows)
    plan = FitPlan(
        views, MIN_GAINS["normal"], trees, budget=REGRESSION_BUDGET, folds=BASELINE_FOLDS
    )
    if not target.n_classes:
        return plan
    trees = tuple(replace(learner, max_trees=SMALL_TABLE_TREES) for learner in trees)
    return replace(plan, learners=trees, budget=SMALL_TABLE_TREES, folds=BASELINE_FOLDS - 1)


def _normal_plan(rows: int, layout: Layout, target: Target) -> FitPlan:
    views: tuple[str, ...] = _BASELINE_VIEWS
    if rows < MIN_ROWS_FOR_FEW_VIEWS:
        views = _LEARNED_VIEWS + _BASELINE_VIEWS
    elif layout.numeric >= max(MIN_NUMERIC_FOR_WHITENING, sum(layout.levels) / 2):
        views = ("whitened", *_BASELINE_VIEWS)
    for_regression, for_classification, smooth = network_learners(rows)
    network = for_classification if target.n_classes else for_regression
    learners: tuple[Learner, ...] = (*tree_learners(rows), network, smooth)
    budget = CLASSIFICATION_BUDGET if target.n_classes else REGRESSION_BUDGET
    return FitPlan(
        views, MIN_GAINS["normal"], learners, budget=budget, folds=_folds(rows), rounds=2
    )


def _best_plan(rows: int) -> FitPlan:
    trees = (STUMPS, *tree_learners(rows))
    learners: list[Learner] = [
        replace(one, learning_rate=0.7 * one.learning_rate, max_trees=2000) for one in trees
    ]
    if rows >= MIN_ROWS_FOR_NETWORKS["best"]:
        *deep, smooth = network_learners(rows)
        learners += [*(replace(one, max_steps=2 * one.max_steps) for one in deep), smooth]
    views = _CHEAP_VIEWS + _BASELINE_VIEWS
    folds = _folds(rows) + 2
    return FitPlan(
        views, MIN_GAINS["best"], tuple(learners), budget=BEST_BUDGET, folds=folds, rounds=3
    )


def _folds(rows: int) -> int:
    return BASELINE_FOLDS - int(np.searchsorted(FEWER_FOLDS_FROM, rows))
