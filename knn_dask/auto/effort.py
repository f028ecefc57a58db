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
_MODEL_VIEWS = ("scores", "local")
_TOLLS = {"quick": 0.01, "normal": 0.0004, "best": 0.0001}
#: The rows from which trees and networks repay their cost.
_TREES_FROM = 80
_NETWORKS_FROM = {"normal": 700, "best": 200}
#: From this many rows, the plain view no longer pays, and whitening adds to the models only where
#: the table is largely numbers.
_FEW_VIEWS_FROM = 3000
_FEWEST_NUMBERS = 5
#: Beyond this many rows, every pass through the table is dear, and a pass through models dearer.
_HUGE_TABLE = 5_000_000
_HUGE_TABLE_VIEWS = ("weighted", "gradient")
#: Numbers take longer to learn than classes, and gain more from a second kind of model.
_CLASS_BUDGET, _NUMBER_BUDGET = 600, 2100
_BEST_BUDGET = 4200
_FEW_TREES = 110
_FOLDS = 5
_FEWER_FOLDS_FROM = (30_000, 100_000)


@dataclass(frozen=True)
class Plan:
    """The work to be done.

    Attributes:
        learners: Each is tried on one of the `folds`; the best go on to the others.
        budget: The trees and steps of one fold, beyond which only essential models go on.
        frugal: Fewer rows are scored, and by no vote that needs the neighbours' coordinates.
        rounds: Of refining the local view, at most.
        toll: The share of the loss that a view of a large table must save to be worth its search.
    """

    views: tuple[str, ...]
    toll: float
    learners: tuple[Learner, ...] = ()
    budget: int = 0
    folds: int = 0
    rounds: int = 0
    frugal: bool = False

    def without_models(self) -> "Plan":
        return Plan(_CHEAP_VIEWS, self.toll) if self.learners else self


def check_effort(effort: object) -> None:
    if effort not in EFFORTS:
        raise InputError(f"Unknown effort {effort!r}: choose quick, normal or best.")


def plan_for(effort: str, rows: int, layout: Layout, target: Target) -> Plan:
    if rows > _HUGE_TABLE and effort != "best":
        return Plan(_HUGE_TABLE_VIEWS, _TOLLS["quick"], frugal=True)
    if effort == "quick" and rows >= _FEW_VIEWS_FROM:
        return Plan(_LEARNED_VIEWS, _TOLLS["quick"])
    if effort == "quick" or rows < _TREES_FROM:
        return Plan(_CHEAP_VIEWS, _TOLLS["quick"])
    if effort == "best":
        return _best_plan(rows)
    if rows < _NETWORKS_FROM["normal"]:
        return _small_plan(rows, target)
    return _normal_plan(rows, layout, target)


def _small_plan(rows: int, target: Target) -> Plan:
    """On few rows a tree costs little but its overhead, and classes need few trees."""
    views = (*_LEARNED_VIEWS, "scores")
    if not target.n_classes:
        return Plan(views, _TOLLS["normal"], tree_learners(rows), _NUMBER_BUDGET, _FOLDS)
    trees = tuple(replace(one, max_trees=_FEW_TREES) for one in tree_learners(rows))
    return Plan(views, _TOLLS["normal"], trees, _FEW_TREES, _FOLDS - 1)


def _normal_plan(rows: int, layout: Layout, target: Target) -> Plan:
    views: tuple[str, ...] = _MODEL_VIEWS
    if rows < _FEW_VIEWS_FROM:
        views = _LEARNED_VIEWS + _MODEL_VIEWS
    elif layout.numeric >= max(_FEWEST_NUMBERS, sum(layout.levels) / 2):
        views = ("whitened", *_MODEL_VIEWS)
    steady, restless, smooth = network_learners(rows)
    network = restless if target.n_classes else steady
    learners: tuple[Learner, ...] = (*tree_learners(rows), network, smooth)
    budget = _CLASS_BUDGET if target.n_classes else _NUMBER_BUDGET
    return Plan(views, _TOLLS["normal"], learners, budget, _folds(rows), rounds=2)


def _best_plan(rows: int) -> Plan:
    trees = (STUMPS, *tree_learners(rows))
    learners: list[Learner] = [
        replace(one, learning_rate=0.7 * one.learning_rate, max_trees=2000) for one in trees
    ]
    if rows >= _NETWORKS_FROM["best"]:
        *deep, smooth = network_learners(rows)
        learners += [*(replace(one, max_steps=2 * one.max_steps) for one in deep), smooth]
    views = _CHEAP_VIEWS + _MODEL_VIEWS
    return Plan(views, _TOLLS["best"], tuple(learners), _BEST_BUDGET, _folds(rows) + 2, rounds=3)


def _folds(rows: int) -> int:
    return _FOLDS - int(np.searchsorted(_FEWER_FOLDS_FROM, rows))
