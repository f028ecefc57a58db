"""The confusion matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knn_dask.inspection.report.canvas import INK, canvas, label
from knn_dask.validation.measures import Scored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES_DRAWN = 40


def confusion_counts(scored: Scored) -> pd.DataFrame:
    """The `rows` of each `actual` and `predicted` class. Weights are scaled to a mean of 1."""
    pairs = {"actual": scored.labels, "predicted": scored.answers.argmax(axis=1)}
    rows = pd.DataFrame(pairs | {"rows": scored.weights / scored.weights.mean()})
    counts = rows.groupby(list(pairs), as_index=False).sum()
    names = {side: scored.target.decode(counts[side].to_numpy()) for side in pairs}
    return counts.assign(**names, rows=counts["rows"].round().astype(int))


def confusion_matrix(counts: pd.DataFrame) -> Figure:
    """Rows by actual and predicted class, shaded by their share of the actual class."""
    matrix = _confusion_table(counts)
    size = len(matrix)
    cell = max(0.085 * len(str(matrix.max(axis=None))) + 0.06, 0.26, min(0.7, 3.5 / size))
    labels = [label(name) for name in matrix.index]
    side = size * cell + 0.7 + 0.08 * max(map(len, labels))
    figure, axes = canvas(side, side)
    shares = matrix.div(matrix.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, ec="white", lw=0.5)
    for (row, column), rows in np.ndenumerate(matrix.to_numpy()):
        if rows:
            colour = "white" if shares[row, column] > 0.55 else INK
            axes.text(column, row, str(rows), ha="center", va="center", color=colour, size=8.5)
    upright = 0.085 * max(map(len, labels)) < cell
    axes.set_xticks(range(size), labels, rotation=0 if upright else 90)
    axes.set_yticks(range(size), labels)
    axes.set(xlabel="Predicted", ylabel="Actual", aspect="equal", ylim=(size - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def _confusion_table(counts: pd.DataFrame) -> pd.DataFrame:
    """A square table. Past what can be read, the classes with the fewest errors are merged."""
    classes = list(pd.unique(pd.concat([counts["actual"], counts["predicted"]])))
    if len(classes) > MAX_CLASSES_DRAWN:
        wrong = counts["rows"].where(counts["actual"] != counts["predicted"], 0)
        worst = wrong.groupby(counts["actual"]).sum().nlargest(MAX_CLASSES_DRAWN - 1).index
        others = f"({len(classes) - len(worst)} others)"
        classes = [*(name for name in classes if name in worst), others]
        sides = counts[["actual", "predicted"]]
        counts = counts.assign(**sides.where(sides.isin(list(worst)), others))
    table = counts.groupby(["actual", "predicted"])["rows"].sum().unstack(fill_value=0)
    return table.reindex(index=classes, columns=classes, fill_value=0)
