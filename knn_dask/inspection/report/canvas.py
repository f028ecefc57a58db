"""What every figure is drawn on. None touches pyplot, so they need no display and leak no state."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, ACCENT, FAINT = "#1f2937", "#2563eb", "#d1d5db"
_LONGEST_LABEL = 32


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
    if len(text) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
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
