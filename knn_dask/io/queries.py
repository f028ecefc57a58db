"""Rows to classify: the input's columns, found by name and read as the model's schema says."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.data.names import match_names, positional_name
from knn_dask.data.schema import MISSING, UNSEEN, Column, Schema, category_text
from knn_dask.io.blocks import Block
from knn_dask.io.options import ReadOptions
from knn_dask.io.parsing.cells import GAP_MARKERS, Cells
from knn_dask.io.table import Table
from knn_dask.neighbors.rows import Rows

SHOWN_UNSEEN = 3
_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]([0-9]*?)0*")


@dataclass(frozen=True)
class Queries:
    """A block of input, ready for the search.

    Attributes:
        values: The matrix that `Schema.encode` gives.
        truth: Each row's class as a category code, if the input has the target.
        missing, unseen: For the columns that have any, the number of gaps, and of cells with a
            category that training lacked.
        examples: The first few of those categories, in sorted order.
    """

    values: NDArray[np.float64]
    ids: list[pa.Array]
    truth: NDArray[np.int64] | None
    missing: dict[str, int]
    unseen: dict[str, int]
    examples: dict[str, list[str]]

    def as_rows(self) -> Rows:
        return Rows.unlabelled(self.values)


class _Vocabulary:
    """Finds a model's categories in cells that another program may have spelled differently."""

    def __init__(self, categories: Sequence[str]) -> None:
        self.known = frozenset(categories)
        self._alike = {_plain_spelling(category): category for category in categories}

    def read(self, cells: Cells) -> pd.Series:
        """The cells in the model's spelling. Those that it does not know keep their own."""
        written = (cells.raw if cells.stored_kind == "text" else cells.text).dictionary_encode()
        names = [self._find(text, cells.options) for text in written.dictionary.to_pylist()]
        codes, distinct = pd.factorize(np.array([*names, None], object))
        found = codes[written.indices.fill_null(len(names)).to_numpy()]
        return pd.Series(pd.Categorical.from_codes(found, pd.Index(distinct, dtype=object)))

    def _find(self, text: str, options: ReadOptions) -> str | None:
        if text in self.known:
            return text
        plain = _plain_spelling(text)
        if plain in self._alike:
            return self._alike[plain]
        is_gap = plain.lower() in GAP_MARKERS or text.strip() in options.missing
        return None if is_gap else text.strip()


def _plain_spelling(text: str) -> str:
    """Without padding or needless zeros: pandas writes 2.0 for 2 as soon as a column has a gap."""
    text = category_text(unicodedata.normalize("NFC", text.strip()))
    number = _DECIMAL.fullmatch(text)
    return f"{number[1]}.{number[2]}".removesuffix(".") if number else text


class QueryReader:
    """Turns blocks into `Queries`. It holds no file, so it can be sent to workers."""

    def __init__(
        self,
        schema: Schema,
        features: Sequence[str],
        ids: Sequence[str],
        target: Column | None,
        options: ReadOptions,
    ) -> None:
        """`features` are the input's names for the schema's columns. `target` lists the classes."""
        self._schema, self._ids, self._target, self._options = schema, ids, target, options
        self._features = list(zip(features, schema.columns, strict=True))
        self._vocabularies = {
            name: _Vocabulary(column.categories)
            for name, column in self._features
            if column.kind == "nominal"
        }
        self._classes = _Vocabulary(target.categories if target else ())
        self.names = list(dict.fromkeys([*features, *ids, *([target.name] if target else [])]))

    def read(self, block: Block) -> Queries:
        columns = {
            column.name: self._feature(block, name, column) for name, column in self._features
        }
        values = self._schema.encode(pd.DataFrame(columns, copy=False))
        missing, unseen, examples = {}, {}, {}
        gaps = np.count_nonzero(np.isnan(values), axis=0) if np.isnan(values).any() else None
        for place, position in enumerate(self._schema.encoded_order):
            name, column = self._features[position]
            if column.kind != "nominal":
                missing[name] = 0 if gaps is None else int(gaps[place])
                continue
            missing[name] = int(np.count_nonzero(values[:, place] == MISSING))
            if count := int(np.count_nonzero(values[:, place] == UNSEEN)):
                new = set(columns[column.name].cat.categories) - self._vocabularies[name].known
                unseen[name], examples[name] = count, sorted(new)[:SHOWN_UNSEEN]
        missing = {name: count for name, count in missing.items() if count}
        ids = [block.columns[name] for name in self._ids]
        return Queries(values, ids, self._truth(block), missing, unseen, examples)

    def _feature(self, block: Block, name: str, column: Column) -> pd.Series:
        cells = Cells(block, name, self._options)
        if column.kind == "nominal":
            return self._vocabularies[name].read(cells)
        return cells.numbers() if column.kind == "number" else cells.convert("time").to_numpy(False)

    def _truth(self, block: Block) -> NDArray[np.int64] | None:
        if self._target is None:
            return None
        labels = self._classes.read(Cells(block, self._target.name, self._options))
        return self._target.encode(labels).astype(np.int64)


def feature_names(table: Table, schema: Schema, ids: Sequence[str]) -> tuple[list[str], bool]:
    """The input's name for each column of the schema, and whether they were taken by position.

    Position decides only for a model that was fitted without names, and that has a column for
    every one in the input.
    """
    wanted = [column.name for column in schema.columns]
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
