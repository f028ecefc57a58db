"""The strings in a DataFrame, as cells to be read like those of a file."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.wording import quoted
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.numbers import UNSETTLED, proven_style, style_of
from knn_dask.tables.parsing.places import Place
from knn_dask.tables.parsing.spellings import Notation
from knn_dask.tables.parsing.strings import joined_bytes, tidied


def category_text(cell: Any) -> str:
    """One spelling for a category, whichever type a file or a library gave it."""
    if isinstance(cell, str):
        text = cell
    elif isinstance(cell, Real) and not isinstance(cell, bool | Integral) and float(cell) % 1 == 0:
        return str(int(float(cell)))
    else:
        text = str(cell)
    return text.lower() if len(text) <= 5 and text.lower() in ("true", "false") else str(text)


def factorized(cells: pd.Series) -> tuple[IntArray, list[str]]:
    """Each cell's place among the distinct values, or -1 for a gap; and those values as text."""
    array = cells.array
    if isinstance(array, pd.Categorical) and len(array.categories) <= len(array):
        found, distinct = array.codes, array.categories
    else:
        try:
            found, distinct = array.factorize()
        except TypeError:
            raise TypeError(
                f"Column {quoted(cells.name)}: every argument must be a string, a date, a number "
                "or a list of numbers."
            ) from None
    texts = map(category_text, distinct.tolist())
    # Half of a surrogate pair, as in a truncated emoji, is no text to Arrow.
    return found, [
        text if text.isascii() else text.encode(errors="replace").decode() for text in texts
    ]


def as_strings(cells: pd.Series) -> pa.Array:
    """Any cells as text, with nulls for gaps."""
    found, distinct = factorized(cells)
    return pa.array(distinct, pa.string()).take(pa.array(found, mask=found < 0))


def string_cells(
    name: str, text: pa.Array, decimal: str | None, rows: IntArray | None = None
) -> Cells:
    """Cells with the decimal mark that they prove, or else with `decimal`, if that is known."""
    decimal = proven_decimal(text) or decimal
    styles = UNSETTLED if decimal is None else (style_of(decimal),)
    place = Place(name, np.arange(len(text)) if rows is None else rows)
    return Cells(text, place, Notation(styles))


def proven_decimal(text: pa.Array) -> str | None:
    content = joined_bytes(text)
    if b"," not in content and b"." not in content:
        return None
    style = proven_style(tidied(text.unique()))
    return style.decimal if style else None
