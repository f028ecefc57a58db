"""What to expect of a model, from rows that had no say in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.tables.targets.base import Target
from knn_dask.validation.copies import count_copies
from knn_dask.validation.measures import Scored

#: At most so many rows are held out, and so many cells of their answers.
_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 10_000, 2_000_000, 1000


def most_held_out(target: Target) -> int:
    return int(np.clip(_MOST_CELLS // target.width, _FEWEST_ROWS, _MOST_ROWS))


@dataclass(frozen=True)
class HeldOut:
    """Answers for training rows from a model like the final one, which had not seen them.

    Attributes:
        position: Of each row among the training rows.
        answers: (rows, width).
        weights: A row's own weight, times the number of rows that it stands for.
    """

    position: IntArray
    labels: NDArray[Any]
    answers: FloatArray
    weights: FloatArray

    def scored(self, target: Target) -> Scored:
        return Scored(target, self.labels, self.answers, self.weights)


@dataclass(frozen=True)
class Estimate:
    """The measures on held-out rows; those that the rows leave undefined are absent.

    Attributes:
        baseline: The measures of always answering the commonest class, or the mean.
        method: How the rows were held out.
        copies: The training rows that are copies of others.
        drifts_with: The date column by which later rows were found clearly harder.
        held_out: Absent from a model of format 1.
        incidental_columns: The columns in which copies differ.
        same_period: If this estimate is for later rows, and those are clearly harder: the
            estimate for rows of the training period.
        time_feature: With `same_period`, the feature that says of which kind a query is.
    """

    scores: Mapping[str, float]
    baseline: Mapping[str, float]
    rows: int
    method: str
    copies: int = 0
    drifts_with: str | None = None
    held_out: HeldOut | None = None
    incidental_columns: tuple[str, ...] = ()
    same_period: "Estimate | None" = None
    time_feature: int | None = None

    @classmethod
    def of(cls, dataset: Dataset, held_out: HeldOut, method: str) -> "Estimate":
        target = dataset.target
        constant = target.constant_answer(dataset.labels, dataset.facts.weights)
        constants = np.tile(constant, (len(held_out.labels), 1))
        baseline = Scored(target, held_out.labels, constants, held_out.weights)
        return cls(
            scores=_defined(held_out.scored(target)),
            baseline=_defined(baseline),
            rows=len(held_out.labels),
            method=method,
            copies=count_copies(dataset),
            held_out=held_out,
            incidental_columns=dataset.incidental_columns,
        )

    def for_queries(self, in_period_share: float) -> "Estimate":
        """The estimate that suits queries of which this share lies in the training period."""
        return self.same_period if self.same_period and in_period_share > 0.5 else self


def _defined(scored: Scored) -> dict[str, float]:
    return {name: score for name, score in scored.scores().items() if np.isfinite(score)}
