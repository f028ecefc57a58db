"""Read a training table as features and labels, with the same result whole or in chunks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.tables.categories import group_by, merge_variants
from knn_dask.tables.columns import nominal
from knn_dask.tables.columns.text import MAX_TEXT_TOPICS
from knn_dask.tables.columns.time import MAX_TIME_FEATURES
from knn_dask.tables.files.blocks import rechunk
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.reading import TypedTable
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.identifiers import CategoryIdentifierCheck, NumberIdentifierCheck
from knn_dask.tables.limits import MAX_CATEGORIES, MAX_CLASSES
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.column_type import ColumnType
from knn_dask.tables.parsing.strings import is_not_null

LabelledChunk = tuple[pd.DataFrame, pd.Series, IntArray]


@dataclass(frozen=True)
class LabelledTable:
    """The labelled rows of a table."""

    X: pd.DataFrame
    y: pd.Series
    #: Each row's position among the records of the input, from 0.
    rows: IntArray
    target: str
    #: Sentences that tell the user what was inferred and left out.
    notes: list[str]
    #: How the table was read, with the order of day and month that was inferred.
    options: ReadOptions


class LabelledStream:
    """Like `LabelledTable`, for a table that need not fit in memory: `chunks` yields the rows.

    Without `has_target` every record is a row, its label is 0, and the target's name is empty.
    """

    def __init__(self, request: TableRequest, *, in_memory: bool, has_target: bool = True) -> None:
        self._table = table = request.open()
        self.notes = table.drop_duplicate_columns()
        dropped = set(table.require(request.drop, "--drop"))
        # The columns of row metadata, by the option that names each.
        row_columns = {o: table.require([name], o)[0] for o, name in request.row_columns.items()}
        kept = {*table.require(request.keep, "--keep"), *row_columns.values()}
        self.target = ""
        if has_target:
            self.target = self._choose_target(request.target, dropped, set(row_columns.values()))
        self._targets = [self.target] if has_target else []
        self.features = [n for n in table.names if n not in self._targets and n not in dropped]
        if table.first.inputs is not None:
            inputs = {*table.first.inputs, *kept}
            self._leave_out([n for n in self.features if n not in inputs], "not among the @inputs")
        if table.first.row_names in set(self.features) - kept:
            self._leave_out([table.first.row_names], "it holds the names of the rows")
        self._require_features()
        names = [*self.features, *self._targets]
        if in_memory:
            table.load(names)
        row_names = row_columns.pop("--id", None)
        self._typed = TypedTable(
            table,
            names,
            labels=None if request.task == "regression" else self.target,
            row_names=None if row_names in row_columns.values() else row_names,
            target=self.target or None,
        )
        self.options = self._typed.options
        self._labels = self._label_counts() if has_target else None
        self._n_categories: dict[str, int] = {}
        self.n_rows = self._scan_rows(kept, row_columns)
        self._require_features()
        self.notes += self._labels.notes() if self._labels else []
        self.notes += self._typed.notes([*self.features, *self._targets])

    def _label_counts(self) -> "LabelCounts":
        column = self._typed.types[self.target]
        if column.kind == "list":
            raise InputError(
                f"{self._table.name}: the target {quoted(self.target)} holds lists, which are "
                "neither classes nor numbers; name the column to predict with --target."
            )
        return LabelCounts(self._table.name, self.target, column)

    def _require_features(self) -> None:
        if not self.features:
            besides = f" besides {quoted(self.target)}" if self.target else ""
            raise InputError(
                f"{self._table.name} has no column to learn from{besides}; "
                "check --separator and --drop, or bring back an identifier with --keep."
            )

    @property
    def width(self) -> int:
        """An upper bound on the number of features after encoding."""
        types = self._typed.types
        return sum(_max_features(types[n], self._n_categories.get(n, 0)) for n in self.features)

    def whole(self) -> LabelledTable:
        """All the rows at once."""
        ((X, y, rows),) = self.chunks(self.n_rows)
        return LabelledTable(X, y, rows, self.target, self.notes, self.options)

    def chunks(self, chunk_rows: int) -> Iterator[LabelledChunk]:
        """Features, labels and row positions, in order. Each call reads the table again."""
        for chunk in rechunk(self._labelled_batches(), chunk_rows, pa.concat_tables):
            *_, labels, rows = chunk.columns
            y = self._labels.as_array(labels) if self._labels else np.zeros(len(rows), np.int8)
            X = self._typed.frame(chunk.select(range(len(self.features))))
            yield X, pd.Series(y, dtype=y.dtype, name=self.target), rows.to_numpy()

    def _labelled_batches(self) -> Iterator[pa.Table]:
        for batch, positions in self._typed.batches([*self.features, *self._targets]):
            batch = batch.append_column("", pa.array(positions))
            if self.target and batch[self.target].null_count:
                batch = batch.filter(batch[self.target].is_valid())
            yield batch

    def _choose_target(self, named: str | None, dropped: set[str], row_columns: set[str]) -> str:
        table = self._table
        if named is not None:
            target = table.require([named], "--target")[0]
            reason = ""
        elif table.first.target is not None:
            target = table.first.target
            reason = ", as the file declares"
        else:
            taken = dropped | row_columns
            remaining = [name for name in table.names if name not in taken] or table.names
            target = remaining[-1]
            reason = ", the last column (--target names another)"
        if target in dropped:
            raise InputError(
                f"{table.name}: --drop names the target, {quoted(target)}; "
                "keep it, or name another with --target."
            )
        self.notes.append(f"The target is {quoted(target)}{reason}.")
        return target

    def _scan_rows(self, kept: set[str], row_columns: dict[str, str]) -> int:
        """Leave out identifier columns, check the limits, and count the labelled rows."""
        n_kept = self._typed.n_kept
        groups = row_columns.get("--groups")
        row_checks = {
            row_columns[option]: check
            for option, check in _ROW_CHECKS.items()
            if row_columns.get(option) in self.features
        }
        types = {name: self._typed.types[name] for name in self.features if name != groups}
        numbers = {
            name: NumberIdentifierCheck(name, n_kept)
            for name, column in types.items()
            if column.kind == "number" and not column.unit and name not in kept
        }
        categories = {
            name: CategoryIdentifierCheck(name, n_kept)
            for name, column in types.items()
            if column.kind == "nominal"
        }
        names = list(dict.fromkeys([*numbers, *categories, *row_checks, *self._targets]))
        start = 0
        for block, labelled in self._typed.blocks(names) if names else ():
            positions = np.flatnonzero(labelled)
            if self._labels:
                labels = self._typed.convert(block[self.target])
                self._labels.add(labels)
                for name, row_check in row_checks.items():
                    row_check(block[name], self._typed.convert(block[name]), is_not_null(labels))
            for name, number_check in numbers.items():
                if number_check.possible:
                    cells = block[name]
                    number_check.add(cells.numbers(), cells.origin.file, start + positions)
            for name, category_check in categories.items():
                column = block[name].categories
                category_check.add(column.dictionary, len(column) - column.null_count)
                distinct = category_check.distinct
                if distinct.overflowed and (name in kept or not category_check.reason()):
                    self._check_categories(name, len(distinct))
            start += len(labelled)
        n_rows = self._labels.n_labelled if self._labels else n_kept
        self._check_labelled(n_rows, self._typed.n_rows)
        checks = numbers | categories
        reasons = {name: check.reason() for name, check in checks.items() if name not in kept}
        for reason in dict.fromkeys(filter(None, reasons.values())):
            self._leave_out([name for name, why in reasons.items() if why == reason], reason)
        for name in [name for name in self.features if name in categories]:
            self._n_categories[name] = len(categories[name].distinct)
            self._check_categories(name, self._n_categories[name])
        return n_rows

    def _leave_out(self, names: list[str], reason: str) -> None:
        if names:
            unwanted = set(names)
            self.features = [name for name in self.features if name not in unwanted]
            self.notes.append(f"Left out {listed(names)}: {reason} (--keep brings it back).")

    def _check_categories(self, name: str, n_categories: int) -> None:
        if n_categories > MAX_CATEGORIES:
            raise InputError(
                f"{self._table.name}, column {quoted(name)}: there are more than the limit of "
                f"{MAX_CATEGORIES:,} categories; leave the column out with --drop."
            )

    def _check_labelled(self, n_labelled: int, n_records: int) -> None:
        if not n_records:
            records = "labelled records" if self.target else "records"
            raise InputError(f"{self._table.name} has no rows; give a table with {records}.")
        if not n_labelled:
            raise InputError(
                f"{self._table.name}, column {quoted(self.target)}: no row has a label; "
                "name the class column with --target."
            )
        if n_labelled < n_records:
            self.notes.append(f"Left out {counted(n_records - n_labelled, 'row')} with no label.")


def read_labelled(request: TableRequest) -> LabelledTable:
    """Read a training table into memory."""
    return LabelledStream(request, in_memory=True).whole()


def _max_features(column: ColumnType, n_categories: int) -> int:
    if column.kind == "text":
        return 1 + MAX_TEXT_TOPICS
    if column.kind == "time":
        return MAX_TIME_FEATURES
    if n_categories >= nominal.MIN_DIRTY_CATEGORIES:
        return 1 + nominal.MAX_CATEGORY_TOPICS
    return column.length or 1


class LabelCounts:
    """Counts the labels, and merges variants such as Yes and yes into the most frequent one."""

    def __init__(self, table: str, name: str, column: ColumnType) -> None:
        self.n_labelled = 0
        self._table = table
        self._name = name
        self._is_declared = bool(column.categories)
        self._counts = Counter[str]()

    def add(self, labels: pa.Array) -> None:
        self.n_labelled += len(labels) - labels.null_count
        if pa.types.is_dictionary(labels.type):
            names = labels.dictionary.to_pylist()
            counts = np.bincount(labels.indices.drop_null(), minlength=len(names))
            self._counts.update(dict(zip(names, counts.tolist(), strict=True)))
        if len(self._counts) > MAX_CLASSES or pa.types.is_string(labels.type):
            raise InputError(
                f"{self._table}, column {quoted(self._name)}: free text, or more than the limit of "
                f"{MAX_CLASSES:,} classes, is neither a class nor a number for regression; "
                "name the column to predict with --target."
            )

    def as_array(self, labels: pa.ChunkedArray) -> NDArray[Any]:
        """Convert labels, none of them missing, to a NumPy array of their own type."""
        if not pa.types.is_dictionary(labels.type):
            return np.asarray(labels.to_numpy())
        encoded = labels.combine_chunks()
        names = [self._merged.get(name, name) for name in encoded.dictionary.to_pylist()]
        return np.asarray(np.array(names, object)[encoded.indices.to_numpy()])

    def notes(self) -> list[str]:
        notes = []
        if self._merged:
            kept = sorted(set(self._merged.values()))
            notes.append(
                f"Read the labels {listed(sorted(self._merged))} as {listed(kept)}: "
                "only their case or a final period differs."
            )
        groups = group_by(self._spellings.keys() - self._merged.keys(), str.casefold)
        if names := sorted(name for names in groups for name in names):
            notes.append(f"The labels {listed(names)} differ only in case, and are kept apart.")
        return notes

    @property
    def _spellings(self) -> Counter[str]:
        """The labels that may be merged: none if the file declares its classes."""
        return Counter() if self._is_declared else self._counts

    @cached_property
    def _merged(self) -> dict[str, str]:
        return merge_variants(self._spellings)


def _check_weights(cells: Cells, values: pa.Array, labelled: BoolArray) -> None:
    """`values` are the cells in their column's type. Rows without a label need no weight."""
    remedy = "give every row a weight of 0 or more"
    cells.reject(labelled & ~is_not_null(values), "is a missing weight", remedy)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        negative = np.asarray(values.to_numpy(False)) < 0
        cells.reject(labelled & negative, "is a negative weight", remedy)


def _check_times(cells: Cells, values: pa.Array, labelled: BoolArray) -> None:
    remedy = "fill it in, or leave the row out"
    cells.reject(labelled & ~is_not_null(values), "is a missing time", remedy)


#: Checks of row metadata, by option. They run while reading, so that errors can name the cell.
_ROW_CHECKS = {"--weights": _check_weights, "--time": _check_times}
