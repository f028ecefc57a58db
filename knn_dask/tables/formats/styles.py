"""Which decimal mark a file of text uses."""

from collections.abc import Collection

import pyarrow as pa

from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.parsing.numbers import (
    COMMA,
    DEFAULT_STYLES,
    POINT,
    Styles,
    detect_number_style,
    parse_amounts,
    style_for_decimal,
)
from knn_dask.tables.parsing.strings import clean_strings


def possible_styles(cells: Collection[str], separator: str, options: ReadOptions) -> Styles:
    """The styles that a file may be in, given the options and a sample of its cells."""
    if options.decimal_mark:
        return (style_for_decimal(options.decimal_mark),)
    # Spreadsheets use semicolons where the comma is the decimal mark, and 1.234 is 1234 there.
    points_group = separator == ";"
    text = clean_strings(pa.array(list(cells), pa.string()))
    style = detect_number_style(text, points_group=points_group) or detect_number_style(
        parse_amounts(text, (POINT, COMMA)).digits, points_group=points_group
    )
    if style:
        return (style,)
    return (POINT, COMMA) if points_group else DEFAULT_STYLES
