"""Plots of held-out answers. They avoid pyplot, so they need no display and keep no state."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.validation.measures import Scored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

INK = "#1f2937"
ACCENT = "#2563eb"
FAINT = "#d1d5db"
MAX_LABEL_LENGTH = 32
MAX_CURVES = 8
MAX_BARS = 20
_COLOURS = (ACCENT, "#d97706", "#059669", "#dc2626", "#7c3aed", "#0891b2", "#db2777", "#4b5563")
_SIZE = (4.8, 4.2)
N_CALIBRATION_BINS = 10
MIN_ROWS_PER_BIN = 20
MAX_DOTS = 2000
_UNIT_RANGE = (-0.02, 1.02)
MAX_CLASSES_DRAWN = 40
MAX_HISTOGRAM_BINS = 40
#: The histogram's range leaves out this share at either end, so that outliers do not squeeze it.
RESIDUAL_TAIL_SHARE = 0.005
#: A tick within this share of its axis's length from 0 is 0 but for rounding.
_ZERO_TICK_SHARE = 1e-9
#: The sizes of a confusion matrix, in inches.
_CHARACTER_WIDTH = 0.085
_CELL_PADDING = 0.06
_MIN_CELL = 0.26
_MAX_CELL = 0.7
_PREFERRED_SIDE = 3.5
#: A cell that is shaded for more than this share needs white text.
_DARK_SHARE = 0.55
_RESIDUAL = "Residual (actual minus predicted)"


def canvas(width: float, height: float) -> tuple[Figure, Axes]:
    # Imported here so that workers, which only score, never pay for it.
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return figure, axes


def label(name: object) -> str:
    """A user's name as short, literal text: SVG forbids control characters, and $ starts maths."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > MAX_LABEL_LENGTH:
        half = MAX_LABEL_LENGTH // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")


def svg_bytes(figure: Figure) -> bytes:
    """Render a figure the same way every time, leaving its text to the viewer's fonts."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    return buffer.getvalue()


def roc_curves(scored: Scored) -> Figure:
    from sklearn.metrics import roc_curve

    figure, axes = _unit_square("Other rows flagged (false positive rate)", "Found (recall)")
    axes.plot([0, 1], [0, 1], color=FAINT, ls="--")
    for name, colour, is_class, proba in _one_vs_rest(scored):
        fpr, tpr, _ = roc_curve(is_class, proba, sample_weight=scored.weights)
        axes.plot(fpr, tpr, color=colour, label=name)
    _legend(axes)
    return figure


def precision_recall_curves(scored: Scored) -> Figure:
    from sklearn.metrics import precision_recall_curve

    figure, axes = _unit_square("Found (recall)", "Right when predicted (precision)")
    for name, colour, is_class, proba in _one_vs_rest(scored):
        precision, recall, _ = precision_recall_curve(is_class, proba, sample_weight=scored.weights)
        # The last point is a convention that no threshold reaches.
        precision[-1] = precision[-2]
        axes.plot(recall, precision, color=colour, label=name, drawstyle="steps-post")
        axes.axhline(np.average(is_class, weights=scored.weights), color=colour, ls=":", lw=1)
    _legend(axes)
    return figure


def calibration_curve(scored: Scored) -> Figure:
    """The reliability diagram of the rarer of two classes, or else of the predicted class."""
    if scored.target.n_classes == 2:
        rarer = int(scored.totals.weight.argmin())
        proba, came_true = scored.answers[:, rarer], scored.labels == rarer
        subject = label(scored.target.decode(np.array([rarer]))[0])
    else:
        proba = scored.answers.max(axis=1)
        came_true = scored.answers.argmax(axis=1) == scored.labels
        subject = "the predicted class"
    figure, axes = _unit_square(f"Probability of {subject}", "Share that came true")
    axes.plot([0, 1], [0, 1], color=FAINT, ls="--")
    group = _calibration_bins(proba)
    weight = np.bincount(group, scored.weights)
    predicted = np.bincount(group, scored.weights * proba) / weight
    observed = np.bincount(group, scored.weights * came_true) / weight
    axes.plot(predicted, observed, color=ACCENT, lw=1)
    sizes = 12 + 200 * weight / weight.sum()
    axes.scatter(predicted, observed, s=sizes, color=ACCENT, zorder=3, clip_on=False)
    return figure


def predicted_against_actual(scored: Scored) -> Figure:
    actual, predicted = _sampled_rows(scored)
    figure, axes = _regression_canvas("Actual", "Predicted")
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    axes.plot(ends, ends, color=INK, ls="--", lw=1)
    axes.scatter(actual, predicted, s=12, color=ACCENT, alpha=0.4, lw=0)
    axes.set(aspect="equal")
    return figure


def residuals_against_predicted(scored: Scored) -> Figure:
    actual, predicted = _sampled_rows(scored)
    figure, axes = _regression_canvas("Predicted", _RESIDUAL)
    axes.axhline(0, color=INK, ls="--", lw=1)
    axes.scatter(predicted, actual - predicted, s=12, color=ACCENT, alpha=0.4, lw=0)
    return figure


def residual_histogram(scored: Scored) -> Figure:
    """The weighted share of rows by residual. The outer bins also hold the tails."""
    residuals = scored.labels - scored.answers[:, 0]
    low = np.quantile(residuals, RESIDUAL_TAIL_SHARE, method="lower")
    high = np.quantile(residuals, 1 - RESIDUAL_TAIL_SHARE, method="higher")
    n_bins = min(math.ceil(math.sqrt(len(residuals))), MAX_HISTOGRAM_BINS)
    shares = 100 * scored.weights / scored.weights.sum()
    figure, axes = _regression_canvas(_RESIDUAL, "Share of rows, %")
    axes.hist(residuals.clip(low, high), n_bins, weights=shares, color=ACCENT, ec="white", lw=0.5)
    axes.axvline(0, color=INK, ls="--", lw=1)
    return figure


def _sampled_rows(scored: Scored) -> tuple[FloatArray, FloatArray]:
    """The actual and the predicted values of at most `MAX_DOTS` rows."""
    stride = math.ceil(len(scored.labels) / MAX_DOTS)
    return scored.labels[::stride], scored.answers[::stride, 0]


def _regression_canvas(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = canvas(*_SIZE)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=4, min_n_ticks=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(partial(_tick_label, axis))
    axes.grid(color=FAINT, lw=0.5)
    return figure, axes


def _tick_label(axis: Axis, value: float, position: int) -> str:
    """The whole number with thousands separators, since an axis's multiplier is easy to miss."""
    low, high = axis.get_view_interval()
    return "0" if abs(value) < _ZERO_TICK_SHARE * (high - low) else f"{value:,.10g}"


def importance_bars(names: Sequence[str], importances: FloatArray, share_of: str) -> Figure:
    shown = np.argsort(-importances, kind="stable")[:MAX_BARS]
    figure, axes = canvas(_SIZE[0], 0.8 + 0.24 * len(shown))
    axes.barh(range(len(shown)), 100 * importances[shown], color=ACCENT)
    axes.set_yticks(range(len(shown)), [label(names[j]) for j in shown])
    axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel=f"Share of {share_of}, %")
    axes.grid(axis="x", color=FAINT, lw=0.5)
    return figure


def _one_vs_rest(scored: Scored) -> Iterator[tuple[str, str, BoolArray, FloatArray]]:
    """The rarest classes that occur. Of two, the other would only mirror the rarer."""
    weight = scored.totals.weight
    present = np.flatnonzero(weight)
    n_curves = MAX_CURVES if len(present) > 2 else len(present) - 1
    drawn = np.sort(present[np.argsort(weight[present], kind="stable")[:n_curves]])
    for position, name, colour in zip(drawn, scored.target.decode(drawn), _COLOURS, strict=False):
        yield label(name), colour, scored.labels == position, scored.answers[:, position]


def _calibration_bins(proba: FloatArray) -> IntArray:
    """Tenths of probability, each joined to the next until it has enough rows."""
    tenth = np.minimum((proba * N_CALIBRATION_BINS).astype(int), N_CALIBRATION_BINS - 1)
    group_of_tenth = np.zeros(N_CALIBRATION_BINS, int)
    group, rows = 0, 0
    for position, size in enumerate(np.bincount(tenth, minlength=N_CALIBRATION_BINS)):
        if rows >= MIN_ROWS_PER_BIN and np.count_nonzero(tenth >= position) >= MIN_ROWS_PER_BIN:
            group += 1
            rows = 0
        group_of_tenth[position] = group
        rows += size
    groups: IntArray = group_of_tenth[tenth]
    return groups


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = canvas(*_SIZE)
    axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE, xlabel=xlabel, ylabel=ylabel)
    axes.grid(color=FAINT, lw=0.5)
    return figure, axes


def _legend(axes: Axes) -> None:
    """Pass the labels explicitly, or Matplotlib drops a class that starts with an underscore."""
    lines = [line for line in axes.lines if line.get_linestyle() == "-"]
    if lines:
        axes.legend(lines, [str(line.get_label()) for line in lines], loc="best")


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
    widest_count = _CHARACTER_WIDTH * len(str(matrix.max(axis=None))) + _CELL_PADDING
    cell = max(widest_count, _MIN_CELL, min(_MAX_CELL, _PREFERRED_SIDE / size))
    labels = [label(name) for name in matrix.index]
    side = size * cell + 0.7 + 0.08 * max(map(len, labels))
    figure, axes = canvas(side, side)
    shares = matrix.div(matrix.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, ec="white", lw=0.5)
    for (row, column), rows in np.ndenumerate(matrix.to_numpy()):
        if rows:
            colour = "white" if shares[row, column] > _DARK_SHARE else INK
            axes.text(column, row, str(rows), ha="center", va="center", color=colour, size=8.5)
    upright = _CHARACTER_WIDTH * max(map(len, labels)) < cell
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
