"""Reading a whole table into a DataFrame."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from knn_dask.common.paths import PathLike
from knn_dask.tables.categories import may_have_variants, merge_variants
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import Table
from knn_dask.tables.files.typed import TypedTable
from knn_dask.tables.missing_codes import missing_code_notes


def read_table(path: PathLike | Sequence[PathLike], **options: Any) -> pd.DataFrame:
    """Read every record and column of a CSV, Parquet, JSON Lines, xlsx, ARFF or KEEL table.

    Args:
        path: A file, a folder, a glob or an fsspec URL, or a list of them.
            Files are matched by column name.
        **options: `separator`, `decimal`, `thousands`, `encoding`, `missing`, `nominal`,
            `text`, `header`, `date_order` and `sheet`, as `ReadOptions` describes them.

    Returns:
        A frame with nominal columns as `category`, dates as `datetime64`, free text as strings,
        lists as arrays and gaps as NaN.
        `attrs["target"]` is the class that the file declares, or None;
        `attrs["ranges"]` holds the bounds that a KEEL header states; `attrs["notes"]` says what
        was skipped or assumed.

    Raises:
        InputError: The file is damaged, or could be read in more than one way.
    """
    table = Table(path, ReadOptions(**options))
    notes = table.merge_twins()
    table.load(table.names)
    typed = TypedTable(table, table.names)
    frame = typed.frame(pa.concat_tables(batch for batch, _ in typed.batches(table.names)))
    for name, column in typed.types.items():
        if column.kind == "nominal" and not column.categories:
            _merge_spellings(frame, name)
    notes += typed.notes(table.names)
    notes += missing_code_notes(frame[table.first.target or table.names[-1]])
    frame.attrs.update(target=table.first.target, ranges=table.first.ranges, notes=notes)
    return frame


def _merge_spellings(frame: pd.DataFrame, name: str) -> None:
    """Give each category its commonest spelling, as a model does."""
    if may_have_variants(frame[name].array.categories.tolist()):
        merged = merge_variants(frame[name].value_counts().to_dict())
        kept = frame[name].array.categories.drop(list(merged))
        frame[name] = pd.Categorical(frame[name].map(lambda c: merged.get(c, c)), kept)
