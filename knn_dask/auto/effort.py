"""What is tried on a table of a given size, at each level of effort."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.data.targets.base import Target
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.examples import Learner
from knn_dask.spaces.network.training import Training
from knn_dask.spaces.trees.boosting import Boosting

EFFORTS = ("quick", "normal", "best")

_CHEAP_VIEWS = ("plain", "weighted", "whitened", "discriminant", "gradient")
_MODEL_VIEWS = ("scores", "local")
_TOLLS = {"quick": 0.01, "normal": 0.0004, "best": 0.0001}
#: The rows from which trees and networks repay their cost.
_TREES_FROM = 80
_NETWORKS_FROM = {"normal": 700, "best": 200}
#: From this many rows, whitening adds to the models only where the table is largely numbers.
_FEW_VIEWS_FROM = 3000
_FEWEST_NUMBERS = 5
#: Beyond this many rows, every pass through the table is dear, and a pass through models dearer.
_HUGE_TABLE = 5_000_000
_HUGE_TABLE_VIEWS = ("weighted", "gradient")
#: The learners' settings suit this many rows, and grow or shrink from there.
_TYPICAL_ROWS = 10_000
#: Numbers take longer to learn than classes, and gain more from a second kind of model.
_CLASS_BUDGET, _NUMBER_BUDGET = 600, 2100
_FEWER_FOLDS_FROM = (30_000, 100_000)
#: Trees of one cut add up to a curve for each column.
_CURVES = Boosting("curves", leaves=2, rate=0.4, least_rows=5, feature_share=0.3)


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
    if effort == "quick" or rows < _TREES_FROM:
        return Plan(_CHEAP_VIEWS, _TOLLS["quick"])
    size = rows / _TYPICAL_ROWS
    folds = 5 - int(np.searchsorted(_FEWER_FOLDS_FROM, rows))
    trees = _trees(size)
    steady, restless, smooth = _networks(size)
    with_networks = rows >= _NETWORKS_FROM[effort]
    learners: tuple[Learner, ...]
    if effort == "normal":
        networks = (restless, smooth) if target.n_classes else (steady, smooth)
        learners = (*trees, *networks) if with_networks else trees
        views = views_for(rows, layout)
        budget = _CLASS_BUDGET if target.n_classes else _NUMBER_BUDGET
        return Plan(views, _TOLLS[effort], learners, budget=budget, folds=folds, rounds=2)
    slow = [replace(one, rate=0.7 * one.rate, most_trees=2000) for one in (_CURVES, *trees)]
    long = [replace(one, most_steps=2 * one.most_steps) for one in (steady, restless)]
    learners = (*slow, *long, smooth) if with_networks else tuple(slow)
    views = _CHEAP_VIEWS + _MODEL_VIEWS
    return Plan(
        views, _TOLLS[effort], learners, budget=2 * _NUMBER_BUDGET, folds=folds + 2, rounds=3
    )


def views_for(rows: int, layout: Layout) -> tuple[str, ...]:
    """The views that repay their cost at normal effort."""
    if rows < _NETWORKS_FROM["normal"]:
        return "weighted", "whitened", "discriminant", "gradient", "scores"
    if rows < _FEW_VIEWS_FROM:
        return "weighted", "whitened", "discriminant", "gradient", *_MODEL_VIEWS
    if layout.numeric >= max(_FEWEST_NUMBERS, sum(layout.levels) / 2):
        return "whitened", *_MODEL_VIEWS
    return _MODEL_VIEWS


def _trees(size: float) -> tuple[Boosting, ...]:
    """Large tables get larger trees. Very large and very small ones get longer steps."""
    leaves = int(np.clip(28 * size**0.55, 12, 255))
    haste = float(np.clip(max(size**0.15, size**-0.2), 1, 2))
    least_rows = float(np.clip(15 * size**0.5, 2, 15))
    trees = Boosting("trees", leaves, 0.07 * haste, least_rows)
    return (
        replace(trees, name="small trees", leaves=leaves // 4, rate=0.13 * haste),
        trees,
        replace(trees, name="random trees", rate=0.11 * haste, random_cuts=True),
    )


def _networks(size: float) -> tuple[Training, Training, Training]:
    """One settles into fine detail, one's long steps keep it from learning noise, one is plain."""
    steps = int(np.clip(1000 * size**0.6, 400, 6000))
    calm = max(size, 1) ** -0.25
    steady = Training(
        "steady network",
        rate=0.025 * calm,
        decay=0.03,
        step_gain=0.35,
        column_cost=1.0,
        layers=2,
        width=96 if size > 20 else 64,
        batch=int(np.clip(256 * size**0.4, 128, 1024)),
        most_steps=steps,
    )
    restless = replace(
        steady,
        name="restless network",
        rate=0.05 * calm,
        decay=0.1 * calm,
        step_gain=0.25,
        column_cost=5.0,
        layers=3,
    )
    smooth = replace(
        steady,
        name="smooth network",
        rate=0.015,
        decay=0.2 * calm,
        step_gain=0.15,
        column_cost=10.0,
        layers=1,
        width=64,
        most_steps=steps // 2,
    )
    return steady, restless, smooth
