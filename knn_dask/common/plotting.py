"""The style of figures, and writing them to files."""

import io
from collections.abc import Callable
from pathlib import PurePath

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knn_dask.common.errors import InputError

ACCENT = "#2563eb"
SECONDARY = "#d97706"
INK = "#1f2937"
_SIZE_INCHES = (7.5, 4.2)
_FORMATS = ("png", "svg", "pdf")
_CREATOR = "knn-dask"


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones that a notebook or ``pyplot.show()`` will display."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=_SIZE_INCHES, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", alpha=0.3)
    return ax


def figure_format(path: str) -> str:
    """The image format that a file's name asks for."""
    if (suffix := PurePath(path).suffix.lower().lstrip(".")) not in _FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf.")
    return suffix


def is_our_figure(head: bytes) -> bool:
    """Whether a file with these first bytes came from `figure_bytes`, and so may be replaced."""
    return _CREATOR.encode() in head


def figure_bytes(draw: Callable[[Axes], object], path: str) -> bytes:
    """Render a figure in the format that `path` asks for, without a display."""
    figure = Figure(_SIZE_INCHES, dpi=130, layout="constrained")
    draw(figure.subplots())
    kind = figure_format(path)
    creator_key = "Software" if kind == "png" else "Creator"
    image = io.BytesIO()
    figure.savefig(image, format=kind, metadata={creator_key: _CREATOR})
    return image.getvalue()
