"""Read the rows to predict: match their columns to a model's schema, and encode them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.nominal import UNSEEN
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import Table
from knn_dask.tables.frames import FrameMetadata
from knn_dask.tables.names import match_names, positional_name
from knn_dask.tables.schema import Schema

MAX_UNSEEN_EXAMPLES = 3


@dataclass(frozen=True)
class EncodedQueries:
    """A block of query rows, encoded for the search."""

    values: FloatArray
    ids: list[pa.Array]
    #: Each row's true class (as a category code) or number, if the input has the target.
    truth: NDArray[Any] | None
    #: By column, the numbers of missing values and of cells with a category unseen in training.
    missing: dict[str, int]
    unseen: dict[str, int]
    #: By column, the first few unseen categories, sorted.
    examples: dict[str, list[str]]

    def as_rows(self) -> Rows:
        return Rows.unlabelled(self.values)


class QueryReader:
    """Turns blocks into `EncodedQueries`. It holds no file, so it can be sent to workers."""

    def __init__(
        self,
        schema: Schema,
        features: Sequence[str],
        ids: Sequence[str],
        target: Column | None,
        options: ReadOptions,
    ) -> None:
        """`features` are the input's names for the schema's columns. `target` reads the labels."""
        self._schema = schema
        self._features = list(zip(features, schema.columns, strict=True))
        self._ids = ids
        self._target = target
        self._options = options
        self.names = list(dict.fromkeys([*features, *ids, *([target.name] if target else [])]))

    def read(self, block: Block) -> EncodedQueries:
        """Raises `CellError` for the first column with a cell that cannot be read."""
        cells = self.frame(block)
        values = self._schema.encode(cells, warn=False)
        n_missing = zip(self._features, self._schema.count_missing(values).tolist(), strict=True)
        missing = {name: count for (name, _), count in n_missing if count}
        unseen, examples = {}, {}
        for (name, column), indices in zip(
            self._features, self._schema.feature_indices, strict=True
        ):
            if column.coded and (new := values[:, indices[-1]] == UNSEEN).any():
                unseen[name] = int(np.count_nonzero(new))
                examples[name] = sorted(cells[column.name][new].unique())[:MAX_UNSEEN_EXAMPLES]
        ids = [block.columns[name] for name in self._ids]
        return EncodedQueries(values, ids, self._truth(block), missing, unseen, examples)

    def frame(self, block: Block) -> pd.DataFrame:
        """Return the model's columns before encoding, so unseen categories keep their names."""
        cells = {column.name: self._read(block, name, column) for name, column in self._features}
        frame = pd.DataFrame(cells, copy=False)
        numbers = [column for column in self._schema.columns if isinstance(column, NumberColumn)]
        FrameMetadata(units={c.name: c.unit for c in numbers if c.unit}).attach_to(frame)
        return frame

    def labels(self, block: Block) -> pd.Series:
        """The target's cells: numbers, or the names of classes in the model's spelling."""
        assert self._target is not None
        return pd.Series(self._read(block, self._target.name, self._target))

    def _read(self, block: Block, name: str, column: Column) -> Any:
        return column.read(block.cells(name, self._options.missing), self._options.date_order)

    def _truth(self, block: Block) -> NDArray[Any] | None:
        if self._target is None:
            return None
        truth = self._target.encode(self.labels(block))[:, -1]
        return truth.astype(np.int64) if self._target.coded else truth


def feature_names(table: Table, schema: Schema, ids: Sequence[str]) -> tuple[list[str], bool]:
    """Return the input's name for each schema column, and whether they were matched by position.

    Columns are matched by position only if the model was fitted without column names and has as
    many columns as the input.
    """
    wanted = schema.names
    stem = positional_name(0).removesuffix("1")
    nameless = not schema.named or all(re.fullmatch(stem + "[0-9]+", name) for name in wanted)
    others = [name for name in table.names if name not in ids]
    by_name = len(match_names(wanted, table.names)) == len(wanted)
    if nameless and len(others) == len(wanted) and not (by_name and table.first.has_header):
        return others, others != wanted
    if not by_name and not table.first.has_header and not nameless:
        raise InputError(
            f"{table.name} has no header row, but the model needs the columns {listed(wanted)} "
            "by name; add a row that names them."
        )
    return table.require(wanted, "the model"), False
