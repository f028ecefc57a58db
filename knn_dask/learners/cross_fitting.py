"""Learning a committee. Every kind of model is tried on one fold, and the useful ones on all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, HashArray, IntArray
from knn_dask.learners.categories import CategoryNumbers
from knn_dask.learners.committee import Committee, Panel
from knn_dask.learners.examples import Course, Examples, Learner
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import current_client, in_task, worker_memories
from knn_dask.parallel.tasks import task

#: A model with less of the weight than this is not worth learning further, or worth keeping.
_WORTH_LEARNING, _WORTH_KEEPING = 0.12, 0.05
#: One with more than this is learned whatever it costs.
_ESSENTIAL = 0.27
#: Pulls the models' weights towards equal ones, as so many rows would.
_SHRINKAGE = 20.0
_MOST_JUDGING_ROWS = 20_000
#: Learning takes up to this many times the memory of the examples, besides a worker's own.
_WORKING_COPIES = 8
_BARE_WORKER_BYTES = 500_000_000


class Lessons(NamedTuple):
    """Examples, with the hash of each one's features and its fold. Equal rows share a fold."""

    examples: Examples
    hashes: HashArray
    fold: IntArray

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1


class _Job(NamedTuple):
    learner: Learner
    fold: int


class _Lesson(NamedTuple):
    """What one job has learned."""

    prepare: CategoryNumbers
    course: Course


def learn_committee(lessons: Lessons, tried: Sequence[Learner], budget: int) -> Committee:
    runner = _Runner(lessons)
    learned = runner.run([_Job(learner, 0) for learner in tried], "Trying models")
    weights = _weigh(lessons, _panels(learned, tried, 1))
    work = [learned[_Job(learner, 0)].course.work for learner in tried]
    learners = [tried[place] for place in _affordable(weights, work, budget)]
    jobs = [_Job(learner, fold) for learner in learners for fold in range(1, lessons.folds)]
    learned |= runner.run(jobs, "Learning models")
    panels = _panels(learned, learners, lessons.folds)
    weights = _weigh(lessons, panels)
    kept = _heaviest(weights, _WORTH_KEEPING)
    kept_weights = weights[kept] * weights.sum() / (weights[kept].sum() or 1.0)
    panels = [
        Panel(one.prepare, tuple(one.models[i] for i in kept), kept_weights) for one in panels
    ]
    known, firsts = np.unique(lessons.hashes, return_index=True)
    return Committee(tuple(panels), known, lessons.fold[firsts].astype(np.int8))


class _Runner:
    """Runs jobs as tasks; or here in turn, if workers have no room, which gives the same models."""

    def __init__(self, lessons: Lessons) -> None:
        needed = _BARE_WORKER_BYTES + _WORKING_COPIES * lessons.examples.values.nbytes
        self.here = in_task() or (current_client() is not None and needed > min(worker_memories()))
        self.lessons = lessons if self.here else broadcast(lessons)

    def run(self, jobs: Sequence[_Job], label: str) -> dict[_Job, _Lesson]:
        if self.here:
            return {job: _learn(self.lessons, job) for job in jobs}
        results = gather([task(_learn, self.lessons, job) for job in jobs], label)
        return dict(zip(jobs, results, strict=True))


def _learn(lessons: Lessons, job: _Job) -> _Lesson:
    prepare, learned = CategoryNumbers.learn(lessons.examples[lessons.fold != job.fold])
    held = _judges(lessons, job.fold)
    held = replace(held, values=prepare(held.values))
    return _Lesson(prepare, job.learner.train(learned, held, seed=job.fold))


def _judges(lessons: Lessons, fold: int) -> Examples:
    """The rows of a fold; if they are many, some of them, weighted to stand for the others."""
    rows = np.flatnonzero(lessons.fold == fold)
    targets = lessons.examples.targets[rows]
    oddness = np.abs(targets - targets.mean(axis=0)).sum(axis=1) + 1e-6
    chance = np.minimum(_MOST_JUDGING_ROWS * (1 / len(rows) + oddness / oddness.sum()), 1)
    drawn = np.random.default_rng(0).random(len(rows)) < chance
    judges = lessons.examples[rows[drawn]]
    return replace(judges, weight=(judges.weight / chance[drawn]).astype(np.float32))


def _panels(learned: dict[_Job, _Lesson], learners: Sequence[Learner], folds: int) -> list[Panel]:
    """Each kind of model stops where all its folds together did best.

    If each fold chose for itself, its rows would flatter the model that is to place them.
    """
    models = []
    for learner in learners:
        courses = [learned[_Job(learner, fold)].course for fold in range(folds)]
        longest = max(len(course.losses) for course in courses)
        losses = [np.pad(one.losses, (0, longest - len(one.losses)), "edge") for one in courses]
        stop = int(np.nanargmin(np.sum(losses, axis=0)))
        models.append([course.at(min(stop, len(course.losses) - 1)) for course in courses])
    prepares = [learned[_Job(learners[0], fold)].prepare for fold in range(folds)]
    equal = np.full(len(learners), 1 / len(learners))
    return [
        Panel(prepare, own, equal)
        for prepare, own in zip(prepares, zip(*models, strict=True), strict=True)
    ]


def _weigh(lessons: Lessons, panels: Sequence[Panel]) -> FloatArray:
    """The weights, none negative, under which the models' summed scores have the least loss."""
    from scipy.optimize import minimize

    judges = [_judges(lessons, fold) for fold in range(len(panels))]
    scores = np.hstack([_scores(panel, some) for panel, some in zip(panels, judges, strict=True)])
    targets = np.vstack([some.targets for some in judges])
    weight = np.concatenate([some.weight for some in judges])
    weight /= weight.sum()
    loss = lessons.examples.loss
    equal = panels[0].weights
    unit = float(loss.each(scores.mean(axis=0), targets) @ weight) + 1e-9
    pull = _SHRINKAGE / len(targets)

    def loss_and_slopes(weights: FloatArray) -> tuple[float, FloatArray]:
        summed = np.tensordot(weights.astype(np.float32), scores, 1)
        slopes = np.tensordot(scores, (loss.expected(summed) - targets) * weight[:, None], 2)
        value = float(loss.each(summed, targets) @ weight) / unit
        return value + pull * np.sum((weights - equal) ** 2), slopes / unit + 2 * pull * (
            weights - equal
        )

    bounds = [(0.0, 2.0)] * len(equal)
    found: FloatArray = minimize(loss_and_slopes, equal, jac=True, bounds=bounds, method="SLSQP").x
    return found


def _scores(panel: Panel, judges: Examples) -> Float32Array:
    """(models, rows, outputs)."""
    prepared = panel.prepare(judges.values)
    return np.array([model(prepared) for model in panel.models], np.float32)


def _affordable(weights: FloatArray, work: list[int], budget: int) -> list[int]:
    """The places of the models that are to go on: the essential ones, and others while they fit."""
    chosen: list[int] = []
    for place in _heaviest(weights, _WORTH_LEARNING):
        budget_left = budget - sum(work[other] for other in chosen)
        if not chosen or work[place] <= budget_left or weights[place] > _ESSENTIAL * weights.sum():
            chosen.append(place)
    return chosen


def _heaviest(weights: FloatArray, least_share: float) -> list[int]:
    """The places of the weights with at least this share, heaviest first; never none."""
    order = np.argsort(-weights, kind="stable")
    return [int(order[0]), *(int(i) for i in order[1:] if weights[i] > least_share * weights.sum())]
