"""Drawing a sweep and a profile."""

import io
from collections.abc import Callable
from pathlib import PurePath

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knn_dask.common.arrays import Floats
from knn_dask.common.errors import InputError

ACCENT, SECOND, INK = "#2563eb", "#d97706", "#1f2937"
_SIZE = (7.5, 4.2)
_FORMATS = ("png", "svg", "pdf")
_MARK = "knn-dask"


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones that a notebook or ``pyplot.show()`` will display."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=_SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", alpha=0.3)
    return ax


def figure_format(path: str) -> str:
    """The image format that a file's name asks for."""
    if (suffix := PurePath(path).suffix.lower().lstrip(".")) not in _FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf.")
    return suffix


def is_our_figure(head: bytes) -> bool:
    """Whether a file that starts so came from `figure_bytes`, and may be replaced."""
    return _MARK.encode() in head


def figure_bytes(draw: Callable[[Axes], object], path: str) -> bytes:
    """A drawing in the format that `path` asks for, made without a display."""
    figure, image = Figure(_SIZE, dpi=130, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    kind = figure_format(path)
    figure.savefig(image, format=kind, metadata={"Software" if kind == "png" else "Creator": _MARK})
    return image.getvalue()


def draw_sweep(
    scores: pd.DataFrame, best_k: int, scoring: str, method: str, ax: Axes | None
) -> Axes:
    ax = axes_or_new(ax)
    shown = ["brier"] if scoring == "brier" else ["accuracy", "balanced_accuracy"]
    factor = 1 if scoring == "brier" else 100
    for measure in sorted(shown, key=lambda name: name == scoring):
        colour = ACCENT if measure == scoring else SECOND
        ax.plot(factor * scores[measure], color=colour, label=measure.replace("_", " "))
    best = factor * scores.loc[best_k, scoring]
    ax.plot([best_k], [best], "o", color=INK, label=f"best: k = {best_k}")
    ax.set(xlabel="k", ylabel="Brier score (lower is better)" if factor == 1 else "Score (%)")
    ax.set_title(f"Score against k ({method})", loc="left")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def draw_profile(values: Floats, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    share = np.linspace(0, 100, min(len(values), 1000))
    curve = np.percentile(values, share, method="nearest")
    ax.fill_between(share, curve, color=ACCENT, alpha=0.15)
    ax.plot(share, curve, color=ACCENT, label=f"redundant (at 0): {(values == 0).mean():.1%}")
    ax.axhline(0.5, color=SECOND, ls="--", label=f"noise (above 0.5): {(values > 0.5).mean():.1%}")
    ax.set(xlabel="Rows, sorted (%)", ylabel="Local complexity", xlim=(0, 100), ylim=(-0.01, 1.02))
    ax.set_title("Complexity profile", loc="left")
    ax.legend(frameon=False, loc="upper left")
    return ax
