"""Scoring predicted numbers against the input's labels, by sums that add up over chunks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.tables.targets import NumberTotals, RegressionTarget, Target
from knn_dask.validation import measures


@dataclass(frozen=True)
class NumberScore:
    """How the answers compare with the labels in the input.

    Attributes:
        baseline_rmse, baseline_mae: Of always answering the mean of the training rows.
        covered: The share of the rows whose label is in their interval, if those were asked for.
    """

    rows: int
    rmse: float
    mae: float
    r2: float
    baseline_rmse: float
    baseline_mae: float
    covered: float | None

    def by_name(self) -> dict[str, float]:
        """Every measure, by the name that a requirement uses."""
        return {name: getattr(self, name) for name in measures.measures_of(RegressionTarget.task)}


class NumberSums(NamedTuple):
    """`losses` is `RegressionTarget.sum_losses` of the predictions, and of the mean."""

    losses: FloatArray
    covered: FloatArray

    @classmethod
    def of(
        cls,
        target: Target,
        labels: FloatArray,
        predictions: FloatArray,
        mean: float,
        bounds: FloatArray | None,
    ) -> "NumberSums":
        answers = np.column_stack([predictions, np.full(len(labels), mean)])[..., None]
        one_part = np.zeros(len(labels), np.int64)
        losses = target.sum_losses(answers, labels, np.ones(len(labels)), one_part, 1)[0]
        covered = (
            0 if bounds is None else ((bounds[:, 0] <= labels) & (labels <= bounds[:, 1])).sum()
        )
        return cls(losses, np.array(covered))

    def score(self, has_intervals: bool) -> NumberScore | None:
        own, of_mean = (NumberTotals(*sums) for sums in self.losses)
        if not (rows := int(own.weight)):
            return None
        return NumberScore(
            rows,
            float(measures.root_mean_squared_error(own)),
            float(measures.mean_absolute_error(own)),
            float(measures.r_squared(own)),
            float(measures.root_mean_squared_error(of_mean)),
            float(measures.mean_absolute_error(of_mean)),
            float(self.covered) / rows if has_intervals else None,
        )
