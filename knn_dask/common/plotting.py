"""The style of figures, and writing them to files."""

import io
from collections.abc import Callable
from pathlib import PurePath

from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
