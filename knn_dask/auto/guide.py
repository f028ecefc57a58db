"""The models' answers for a row, which guide the search for its neighbours."""

from dataclasses import dataclass

import numpy as np

from knn_dask.auto.effort import Plan
from knn_dask.auto.examples import Outputs, lessons_of
from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.learners.cross_fitting import ScoresToProbabilities, fit_ensemble
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.rows import Rows
from knn_dask.validation.duplicates import chance_duplicate_share
from knn_dask.validation.splits import distinct_rows

_TRUSTS = 2.0 ** np.arange(-9, 6)
_MOST_TWINS = 20_000
_FEWEST_TWINS = 10
_OFTEN_BY_CHANCE = 0.02
_WARY_TRUST = 0.15


@dataclass(frozen=True)
class Guide:
    """The steps that give the models' answers, and those for a sample: (rows, outputs).

    Attributes:
        errors: The sample's targets, less those answers.
        trust: In a training row that equals the query, as `Levelled` takes it.
    """

    steps: tuple[Transform, ...]
    answers: FloatArray
    errors: Float32Array
    trust: float


def learn_guide(dataset: Dataset, allowed: BoolArray, sample: Rows, plan: Plan) -> Guide | None:
    """From the `allowed` rows; None if models have nothing to learn from them."""
    outputs = Outputs.of(dataset)
    if not (plan.learners and allowed.any() and outputs.tell_most_rows_apart(dataset.labels)):
        return None
    lessons = lessons_of(dataset, outputs, allowed, plan.folds)
    if lessons.folds < 2:
        return None
    committee = fit_ensemble(lessons, plan.learners, plan.budget)
    steps = (committee, ScoresToProbabilities()) if dataset.target.n_classes else (committee,)
    answers = apply_in_turn(steps, sample.values)
    errors = (outputs.targets(sample.label) - answers).astype(np.float32)
    return Guide(steps, answers, errors, _trust(dataset, outputs, steps))


def _trust(dataset: Dataset, outputs: Outputs, steps: tuple[Transform, ...]) -> float:
    """Under which rows with equal features best foretell each other's errors."""
    distinct = distinct_rows(dataset)
    if not distinct.all() and chance_duplicate_share(dataset.where(distinct)) > _OFTEN_BY_CHANCE:
        # Copies always agree, but here a new row that equals an old one is likely to be no copy.
        return _WARY_TRUST * float(distinct.mean())
    features, records = dataset.hashes
    # That a whole table was written several times over says nothing for equal rows.
    times = int(np.gcd.reduce(np.unique(records, return_counts=True)[1]))
    _, twin, sizes = np.unique(features, return_inverse=True, return_counts=True)
    others = sizes[twin] / times - 1
    repeated = np.flatnonzero(others > 0)
    if len(repeated) < _FEWEST_TWINS:
        return 1 / times
    positions = repeated[np.lexsort((dataset.keys[repeated], twin[repeated]))]
    last = twin[positions[:_MOST_TWINS][-1]]
    positions = positions[twin[positions] <= last]
    rows = dataset.rows.take(positions)
    errors = outputs.targets(rows.label) - apply_in_turn(steps, rows.values)
    _, firsts, group = np.unique(twin[positions], return_index=True, return_inverse=True)
    others = others[positions, None]
    foretold = (np.add.reduceat(errors, firsts)[group] / times - errors) / others
    shares = (others * trust / (others * trust + 1) for trust in _TRUSTS)
    losses = [np.sum((errors - share * foretold) ** 2) for share in shares]
    return float(_TRUSTS[np.argmin(losses)]) / times
