"""Which decimal mark a file of text uses."""

from collections.abc import Collection

import pyarrow as pa

from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.parsing.amounts import parse_amounts
from knn_dask.tables.parsing.numbers import COMMA, POINT, UNSETTLED, Styles, proven_style, style_of
from knn_dask.tables.parsing.strings import tidied


def possible_styles(cells: Collection[str], separator: str, options: ReadOptions) -> Styles:
    """The styles that a file may be in, given the options and a sample of its cells."""
    if options.decimal_mark:
        return (style_of(options.decimal_mark),)
    # Spreadsheets use semicolons where the comma is the decimal mark, and 1.234 is 1234 there.
    points_group = separator == ";"
    text = tidied(pa.array(list(cells), pa.string()))
    style = proven_style(text, points_group=points_group) or proven_style(
        parse_amounts(text, (POINT, COMMA)).digits, points_group=points_group
    )
    if style:
        return (style,)
    return (POINT, COMMA) if points_group else UNSETTLED
