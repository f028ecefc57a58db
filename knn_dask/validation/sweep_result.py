"""What a sweep found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray
from knn_dask.validation.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Scores this close, relative to their size, are equal: sums of the same terms in another order.
_SAME_SCORE = 1e-12


def first_best(merits: FloatArray) -> int:
    """The first place with the top merit."""
    top = merits.max()
    return int(np.argmax(merits >= top - _SAME_SCORE * abs(top)))


@dataclass(frozen=True, repr=False)
class Sweep:
    """The scores of one rule at every k.

    Attributes:
        scores: Indexed by k: accuracy, balanced_accuracy (both 0 to 1) and brier; or rmse, mae
            and r2.
        scoring: The column that chooses `best_k`.
        method: How the rows were held out.
        settings: The rule's parameters, where several were searched: the best of them.
        searched: Every combination that was searched, with its best k and scores there.
        baseline: The scores of always answering the commonest class, or the mean.
    """

    scores: pd.DataFrame
    scoring: str
    method: str
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    searched: pd.DataFrame | None = None
    baseline: Mapping[str, float] = field(default_factory=dict)

    @property
    def merit(self) -> pd.Series:
        """The score that chooses, signed so that higher is better."""
        return self.scores[self.scoring] * MEASURES[self.scoring].sign

    @property
    def best_k(self) -> int:
        """The smallest k with the top score."""
        return int(self.scores.index[first_best(self.merit.to_numpy())])

    def __repr__(self) -> str:
        score = self.scores.loc[self.best_k, self.scoring]
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return (
            f"Sweep(best_k={self.best_k}{settings}, {self.scoring}={score:.4f}, "
            f"k={self.scores.index[0]}..{self.scores.index[-1]}, {self.method})"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the scores against k."""
        from matplotlib.ticker import MaxNLocator

        from knn_dask.common.plotting import ACCENT, INK, SECONDARY, axes_or_new

        ax = axes_or_new(ax)
        chosen = MEASURES[self.scoring]
        alike = [name for name in self.scores if chosen.unit and MEASURES[name].unit == chosen.unit]
        for name in [*(name for name in alike if name != self.scoring), self.scoring]:
            colour = ACCENT if name == self.scoring else SECONDARY
            ax.plot(chosen.factor * self.scores[name], color=colour, label=MEASURES[name].noun)
        best = chosen.factor * self.scores.loc[self.best_k, self.scoring]
        ax.plot([self.best_k], [best], "o", color=INK, label=f"best: k = {self.best_k}")
        direction = " (lower is better)" if chosen.lower_is_better else ""
        ax.set(xlabel="k", ylabel=f"Score ({chosen.unit})" if alike else chosen.title + direction)
        ax.set_title(f"Score against k ({self.method})", loc="left")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        return ax
