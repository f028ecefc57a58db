"""Write CSV in which a spreadsheet program finds no formula to run (CSV injection)."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knn_dask.tables.frames import is_text

# Some spreadsheets trim leading blanks, and East Asian editions accept the full-width signs.
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"
_NUMBER_OR_LONE_SIGN = r"^ *[+-]((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?)? *$"


def escape_formulas(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before each text that a spreadsheet would take for a formula.

    Signed numbers and a lone ``+`` or ``-`` are common class labels and run nothing, so they stay
    as they are, as do nulls and columns that hold no text.
    """
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not is_text(dtype):
        return column
    text = column.cast(pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA),
        pc.match_substring_regex(text, _NUMBER_OR_LONE_SIGN),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def csv_bytes(table: pa.Table, header: bool = True) -> bytes:
    """Return the table as UTF-8 CSV, with formulas escaped in its cells and its column names."""
    names = escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    escaped = pa.Table.from_arrays([escape_formulas(column) for column in table.columns], names)
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(escaped, sink, pyarrow.csv.WriteOptions(include_header=header))
    return bytes(sink.getvalue())
