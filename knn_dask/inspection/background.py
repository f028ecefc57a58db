"""Choosing the few weighted training rows that contributions are measured from.

A random sample of that size would miss the mean baseline by a third of its spread, and the mean
effect of each column likewise. So the rows are chosen to match both, as in kernel herding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.inspection.walks import Walker, column_orders
from knn_dask.neighbors.rows import Rows

#: The mean baseline is that of at most so many rows, or cells.
MAX_MEAN_ROWS = 10_000
MAX_MEAN_CELLS = 4_000_000
#: The background is chosen among so many rows.
MAX_CANDIDATES = 256
MIN_CANDIDATES = 32
#: The candidates' effects are measured by walking to so many rows, from low baselines to high.
MAX_PROBES = 4
#: Wide tables get fewer candidates and probes, so that those walks have about so many steps.
MAX_STEPS = 32_000
#: An error in the mean baseline counts this many times as much as one in a column's effect.
BASELINE_EMPHASIS = 10.0
N_SWAP_ROUNDS = 4


@dataclass(frozen=True)
class Background:
    """Each class has its own rows, since so few could not match the shares of many classes."""

    #: The encoded rows that were chosen among.
    candidates: FloatArray
    #: (width, rows): positions among the candidates, and weights that sum to 1.
    chosen: IntArray
    weights: FloatArray
    #: (width,): the weighted mean baseline of each element's rows.
    base_values: FloatArray

    @classmethod
    def fit(cls, walker: Walker, dataset: Dataset, n_rows: int) -> Self:
        """Choose `n_rows` rows, whatever the order and the sharding of the data set."""
        n_candidates = MAX_STEPS // (MAX_PROBES * walker.n_columns)
        n_candidates = min(max(n_candidates, MIN_CANDIDATES), MAX_CANDIDATES)
        candidates = _sample(dataset, n_candidates, min_per_stratum=1)
        shares = candidates.weight_or_ones / candidates.weight_or_ones.sum()
        answers = walker.answers(candidates.values)
        effects = _effects_to_probes(walker, candidates.values, answers)
        effects -= np.tensordot(shares, effects, 1)
        deviations = answers - _mean_baseline(walker, dataset)
        # The probabilities of two classes mirror each other, and so should their contributions.
        elements = [0, 0] if walker.target.width == 2 else range(walker.target.width)
        matched = [_match(deviations[:, e], effects[..., e], shares, n_rows) for e in elements]
        chosen, weights = map(np.array, zip(*matched, strict=True))
        base_values = (weights * np.take_along_axis(answers.T, chosen, axis=1)).sum(axis=1)
        return cls(candidates.values, chosen, weights, base_values)


def _sample(dataset: Dataset, n_rows: int, min_per_stratum: int) -> Rows:
    return dataset.take(dataset.sample(n_rows, min_per_stratum=min_per_stratum))


def _mean_baseline(walker: Walker, dataset: Dataset) -> FloatArray:
    width = max(dataset.rows.width, walker.target.width)
    rows = _sample(dataset, min(MAX_MEAN_ROWS, MAX_MEAN_CELLS // width + 1), min_per_stratum=0)
    return np.asarray(np.average(walker.answers(rows.values), axis=0, weights=rows.weight))


def _effects_to_probes(walker: Walker, candidates: FloatArray, answers: FloatArray) -> FloatArray:
    """(candidates, probes * columns, width): the effects of walking from each to the probes.

    They are scaled so that their squares sum to the mean over the probes.
    """
    n_probes = min(max(MAX_STEPS // (len(candidates) * walker.n_columns), 1), MAX_PROBES)
    ranks = (2 * np.arange(n_probes) + 1) * len(candidates) // (2 * n_probes)
    probes = candidates[np.argsort(answers[:, 0], kind="stable")[ranks]]
    starts = np.repeat(candidates, n_probes, axis=0)
    ends = np.tile(probes, (len(candidates), 1))
    orders = np.tile(column_orders(n_probes, walker.n_columns), (len(candidates), 1))
    effects = [walker.effects(starts[b], ends[b], orders[b]) for b in walker.batches(len(starts))]
    scaled: FloatArray = np.concatenate(effects) / np.sqrt(n_probes)
    return scaled.reshape(len(candidates), -1, walker.target.width)


def _match(
    deviations: FloatArray, effects: FloatArray, shares: FloatArray, n_rows: int
) -> tuple[IntArray, FloatArray]:
    """Candidates and weights under which the centred baseline and effects have means near 0."""
    chosen, weights = _strata(deviations, shares, n_rows)
    errors = np.column_stack([BASELINE_EMPHASIS * deviations, effects])
    for _ in range(N_SWAP_ROUNDS):
        for slot, weight in enumerate(weights):
            of_others = weights @ errors[chosen] - weight * errors[chosen[slot]]
            chosen[slot] = np.argmin(((of_others + weight * errors) ** 2).sum(axis=1))
    return chosen, weights


def _strata(deviations: FloatArray, shares: FloatArray, n_rows: int) -> tuple[IntArray, FloatArray]:
    """A first choice, by systematic importance sampling in the order of the baseline.

    Rows far from the mean are likelier and weigh less, so that even a rare class gets one.
    """
    order = np.argsort(deviations, kind="stable")
    size = np.abs(deviations[order])
    importance = size + (shares[order] @ size or 1.0)
    cumulative = np.cumsum(shares[order] * importance)
    drawn = np.searchsorted(cumulative, (np.arange(n_rows) + 0.5) / n_rows * cumulative[-1])
    weights = 1 / importance[drawn]
    return order[drawn], weights / weights.sum()
