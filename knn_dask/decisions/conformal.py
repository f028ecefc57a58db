"""Sets of classes, and intervals, that hold the truth for a stated share of rows.

Both are split conformal prediction: a new row is allowed whatever would have looked no stranger
than that share of the held-out rows' true labels did.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import Answer, Flags, Floats
from knn_dask.common.checks import require_number
from knn_dask.engine.outputs.disagreement import DISAGREEMENT
from knn_dask.engine.outputs.nearness import NEAREST
from knn_dask.validation.estimate import HeldOut
from knn_dask.watching.surroundings import Surroundings

#: Probabilities that agree to so many decimals are told apart by the rows' remoteness.
_DECIMALS = 3
#: This share of the usual disagreement is added to each row's, so that no interval is a point.
_LEAST_SPREAD = 0.25
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Sets:
    """A class is in a row's set if it is no stranger than the `limit`."""

    surroundings: Surroundings
    limit: float

    @classmethod
    def of(cls, held_out: HeldOut, surroundings: Surroundings, coverage: float) -> Self:
        place = surroundings.place
        strangeness = _strangeness(held_out.answers[place], surroundings.held_out_remoteness)
        of_truth = strangeness[np.arange(len(place)), held_out.labels[place]]
        return cls(surroundings, _limit(of_truth, held_out.weights[place], coverage))

    def members(self, queries: Floats, answer: Answer) -> Flags:
        """(rows, classes), from a model's answer with `Nearness`."""
        remoteness = self.surroundings.remoteness(queries, answer[NEAREST])
        strangeness = _strangeness(answer["proba"], remoteness)
        return strangeness <= self.limit + _ROUNDING


@dataclass(frozen=True)
class Intervals:
    """An interval reaches `limit` times the neighbours' disagreement, plus a `floor`, each way."""

    floor: float
    limit: float

    @classmethod
    def of(cls, held_out: HeldOut, surroundings: Surroundings, coverage: float) -> Self:
        place = surroundings.place
        errors = np.abs(held_out.answers[place, 0] - held_out.labels[place])
        floor = _LEAST_SPREAD * float(surroundings.disagreement.mean()) or 1.0
        strangeness = errors / (surroundings.disagreement + floor)
        return cls(floor, _limit(strangeness, held_out.weights[place], coverage))

    def bounds(self, queries: Floats, answer: Answer) -> Floats:
        """(rows, 2), from a model's answer with `Disagreement`."""
        reach = self.limit * (answer[DISAGREEMENT] + self.floor)
        return np.column_stack([answer["prediction"] - reach, answer["prediction"] + reach])


def check_coverage(coverage: object) -> None:
    require_number("The coverage", coverage, "between 0 and 1, such as 0.9", lambda p: 0 < p < 1)


def _strangeness(proba: Floats, remoteness: Floats) -> Floats:
    """One less the probability. Neighbours are often unanimous, so that alone would tie most rows.

    Among equal probabilities, those of a remote row are taken to lie nearer to a half.
    """
    doubt = (1 - 1 / (1 + remoteness[:, None])) * 10.0**-_DECIMALS / 2
    rounded = (proba + _ROUNDING).round(_DECIMALS)
    strangeness: Floats = 1 - rounded + np.where(rounded > 0.5, doubt, -doubt)
    return strangeness


def _limit(strangeness: Floats, weights: Floats, coverage: float) -> float:
    """The quantile that counts the new row too. It is infinite if the rows are too few for it."""
    check_coverage(coverage)
    order = np.argsort(strangeness)
    through = np.cumsum(weights[order])
    needed = coverage * (through[-1] + weights.mean()) * (1 - _ROUNDING)
    rank = np.searchsorted(through, needed)
    return float(strangeness[order[rank]]) if rank < len(order) else np.inf
