"""The figures of a study. None uses pyplot, so they need no display and share no state."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.inspection.report.plots import ACCENT, FAINT, INK, canvas, label
from knn_dask.study.comparison import Comparison, indistinguishable_runs
from knn_dask.validation.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 10
#: The distance between the bars of a critical-difference diagram, in lines of text.
_BAR_SPACING = 0.45
_K_TICKS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 300, 1000)


def critical_difference(ranks: pd.Series, pairs: pd.DataFrame) -> Figure:
    """Rules on an axis of mean rank, with a bar across those that the tests do not separate."""
    count = len(ranks)
    if count < 2:
        raise InputError("A diagram of ranks needs at least two ranked rules.")
    runs = indistinguishable_runs(list(ranks.index), pairs)
    on_left = math.ceil(count / 2)
    bars_end = _BAR_SPACING * len(runs) + 0.3
    depth = bars_end + on_left
    figure, axes = canvas(_WIDTH, 0.7 + 0.26 * depth)
    low = min(math.floor(ranks.min()), count - 1)
    high = max(math.ceil(ranks.max()), low + 1)
    margin = 0.03 * (high - low)
    for position, (rule, rank) in enumerate(ranks.items()):
        left = position < on_left
        level = bars_end + 0.5 + (position if left else count - 1 - position)
        end = low - margin if left else high + margin
        axes.plot([rank, rank, end], [0, level, level], color=INK, lw=0.8, clip_on=False)
        axes.annotate(
            f"{label(rule)}  {rank:.2f}" if left else f"{rank:.2f}  {label(rule)}",
            (end, level),
            xytext=(-4 if left else 4, 0),
            textcoords="offset points",
            ha="right" if left else "left",
            va="center",
            annotation_clip=False,
        )
    for level, (first, last) in enumerate(runs, start=1):
        ends = [ranks.iloc[first] - margin / 4, ranks.iloc[last] + margin / 4]
        axes.plot(ends, [_BAR_SPACING * level] * 2, color=ACCENT, lw=3.5, clip_on=False)
    axes.set(xlim=(low, high), ylim=(depth, 0), yticks=[], xlabel="Mean rank (1 is best)")
    axes.set_xticks(range(low, high + 1, math.ceil((high - low) / 20)))
    axes.xaxis.set(ticks_position="top", label_position="top")
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    return figure


def spread(compared: Comparison) -> Figure:
    """Each rule's score on each fold, or its gap to the best rule on each data set."""
    measure = MEASURES[compared.measure]
    values, title = compared.scores[compared.ranks.index] * measure.factor, measure.title
    if not compared.over_folds:
        best = values.min(axis=1) if measure.lower_is_better else values.max(axis=1)
        values, title = values.sub(best, axis=0), f"{title}, minus the best on the same data set"
    figure, axes = canvas(_WIDTH, 0.8 + 0.3 * values.shape[1])
    offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
    for position, rule in enumerate(values):
        axes.scatter(values[rule], position + offsets, s=18, color=ACCENT, alpha=0.45, lw=0)
        axes.vlines(values[rule].mean(), position - 0.33, position + 0.33, color=INK, lw=2)
    axes.set_yticks(range(values.shape[1]), [label(rule) for rule in values])
    axes.set(ylim=(values.shape[1] - 0.5, -0.5), xlabel=title)
    axes.grid(axis="x", color=FAINT, lw=0.5)
    return figure


def score_against_k(curves: pd.DataFrame) -> Figure:
    """A curve for each rule, averaged over the data sets that all of them finished."""
    if curves.empty:
        raise InputError("No rule of this study chose its k by a sweep, so there is no curve.")
    name = curves.columns[-1]
    rules = curves["rule"].unique()
    # A small data set's curve ends early. Repeat its last value, or the mean would jump there.
    table = curves.pivot(index="k", columns=["rule", "dataset"], values=name).ffill()
    shared = set.intersection(*(set(table[rule]) for rule in rules))
    figure, axes = canvas(_WIDTH, max(3.6, 0.22 * len(rules)))
    lines = []
    for position, rule in enumerate(rules):
        mean = MEASURES[name].factor * table[rule][sorted(shared or table[rule])].mean(axis=1)
        mean = mean[mean.index.isin(curves.loc[curves["rule"] == rule, "k"])]
        style = f"C{position % 10}o{('-', '--', ':')[position // 10 % 3]}"
        lines += axes.plot(mean.index, mean, style, ms=4, markevery=[int(mean.argmax())])
    ticks = [k for k in _K_TICKS if k <= table.index.max()]
    axes.set(xscale="log", xlabel="Neighbours, k", ylabel=MEASURES[name].title)
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(color=FAINT, lw=0.5)
    labels = [label(rule) for rule in rules]
    figure.legend(lines, labels, loc="outside right upper", frameon=False)
    return figure
