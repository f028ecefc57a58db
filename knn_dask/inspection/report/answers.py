"""Figures of how good some scored answers are, and of the columns behind them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.inspection.report.canvas import ACCENT, FAINT, INK, canvas, label
from knn_dask.validation.measures import Scored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CURVES = 8
MOST_COLUMNS = 20
_COLOURS = (ACCENT, "#d97706", "#059669", "#dc2626", "#7c3aed", "#0891b2", "#db2777", "#4b5563")
_SIZE = (4.8, 4.2)
_BINS, _FEWEST_IN_BIN = 10, 20
_MOST_DOTS = 2000
_UNIT_RANGE = (-0.02, 1.02)


def roc_curves(scored: Scored) -> Figure:
    from sklearn.metrics import roc_curve

    figure, axes = _unit_square("Other rows flagged (false positive rate)", "Found (recall)")
    axes.plot([0, 1], [0, 1], color=FAINT, ls="--")
    for name, colour, is_class, proba in _one_against_the_rest(scored):
        flagged, found, _ = roc_curve(is_class, proba, sample_weight=scored.weights)
        axes.plot(flagged, found, color=colour, label=name)
    _legend(axes)
    return figure


def precision_recall_curves(scored: Scored) -> Figure:
    from sklearn.metrics import precision_recall_curve

    figure, axes = _unit_square("Found (recall)", "Right when predicted (precision)")
    for name, colour, is_class, proba in _one_against_the_rest(scored):
        precision, recall, _ = precision_recall_curve(is_class, proba, sample_weight=scored.weights)
        # The last point is a convention that no threshold reaches.
        precision[-1] = precision[-2]
        axes.plot(recall, precision, color=colour, label=name, drawstyle="steps-post")
        axes.axhline(np.average(is_class, weights=scored.weights), color=colour, ls=":", lw=1)
    _legend(axes)
    return figure


def calibration_curve(scored: Scored) -> Figure:
    """Of the rarer of two classes; of more, of the class that was predicted."""
    if scored.target.n_classes == 2:
        rarer = int(scored.totals.weight.argmin())
        proba, came_true = scored.answers[:, rarer], scored.labels == rarer
        subject = label(scored.target.decode(np.array([rarer]))[0])
    else:
        proba, came_true = (
            scored.answers.max(axis=1),
            scored.answers.argmax(axis=1) == scored.labels,
        )
        subject = "the predicted class"
    figure, axes = _unit_square(f"Probability of {subject}", "Share that came true")
    axes.plot([0, 1], [0, 1], color=FAINT, ls="--")
    group = _bins(proba)
    weight = np.bincount(group, scored.weights)
    stated, true = (
        np.bincount(group, scored.weights * line) / weight for line in (proba, came_true)
    )
    axes.plot(stated, true, color=ACCENT, lw=1)
    axes.scatter(
        stated, true, s=12 + 200 * weight / weight.sum(), color=ACCENT, zorder=3, clip_on=False
    )
    return figure


def predicted_against_actual(scored: Scored) -> Figure:
    every = -(-len(scored.labels) // _MOST_DOTS)
    actual, predicted = scored.labels[::every], scored.answers[::every, 0]
    figure, axes = canvas(*_SIZE)
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    axes.plot(ends, ends, color=INK, ls="--", lw=1)
    axes.scatter(actual, predicted, s=12, color=ACCENT, alpha=0.4, lw=0)
    axes.set(xlabel="Actual", ylabel="Predicted", aspect="equal")
    axes.locator_params(nbins=6)
    axes.grid(color=FAINT, lw=0.5)
    return figure


def importance_bars(names: Sequence[str], importances: FloatArray) -> Figure:
    shown = np.argsort(-importances, kind="stable")[:MOST_COLUMNS]
    figure, axes = canvas(_SIZE[0], 0.8 + 0.24 * len(shown))
    axes.barh(range(len(shown)), 100 * importances[shown], color=ACCENT)
    axes.set_yticks(range(len(shown)), [label(names[j]) for j in shown])
    axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel="Share of the distance, %")
    axes.grid(axis="x", color=FAINT, lw=0.5)
    return figure


def _one_against_the_rest(scored: Scored) -> Iterator[tuple[str, str, BoolArray, FloatArray]]:
    """The rarest classes that occur. Of two, the other would only mirror the rarer."""
    weight = scored.totals.weight
    present = np.flatnonzero(weight)
    most = MOST_CURVES if len(present) > 2 else len(present) - 1
    drawn = np.sort(present[np.argsort(weight[present], kind="stable")[:most]])
    for position, name, colour in zip(drawn, scored.target.decode(drawn), _COLOURS, strict=False):
        yield label(name), colour, scored.labels == position, scored.answers[:, position]


def _bins(proba: FloatArray) -> IntArray:
    """Tenths of probability, each joined to the next until it has enough rows."""
    tenth = np.minimum((proba * _BINS).astype(int), _BINS - 1)
    group_of_tenth = np.zeros(_BINS, int)
    group, rows = 0, 0
    for place, size in enumerate(np.bincount(tenth, minlength=_BINS)):
        if rows >= _FEWEST_IN_BIN and np.count_nonzero(tenth >= place) >= _FEWEST_IN_BIN:
            group += 1
            rows = 0
        group_of_tenth[place] = group
        rows += size
    groups: IntArray = group_of_tenth[tenth]
    return groups


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure, axes = canvas(*_SIZE)
    axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE, xlabel=across, ylabel=up)
    axes.grid(color=FAINT, lw=0.5)
    return figure, axes


def _legend(axes: Axes) -> None:
    """By hand, since Matplotlib would leave out a class whose name starts with an underscore."""
    lines = [line for line in axes.lines if line.get_linestyle() == "-"]
    if lines:
        axes.legend(lines, [str(line.get_label()) for line in lines], loc="best")
