"""A table split into features and labels, with the same decisions whole or in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.tables.columns import nominal
from knn_dask.tables.columns.text import MAX_TEXT_TOPICS
from knn_dask.tables.columns.time import MAX_TIME_FEATURES
from knn_dask.tables.files.blocks import rechunk
from knn_dask.tables.files.labels import LabelSpellings
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.request import TableRequest
from knn_dask.tables.files.row_checks import ROW_CHECKS
from knn_dask.tables.files.typed import TypedTable
from knn_dask.tables.identifiers import CategoryIdentifierCheck, NumberIdentifierCheck
from knn_dask.tables.limits import MAX_CATEGORIES
from knn_dask.tables.parsing.column_type import ColumnType
from knn_dask.tables.parsing.strings import is_not_null

Chunk = tuple[pd.DataFrame, pd.Series, NDArray[np.int64]]


@dataclass(frozen=True)
class Labelled:
    """The labelled rows of a table.

    Attributes:
        y: The labels, in their own type.
        rows: Each row's position among the records of the input, from 0.
        notes: Sentences that tell the user what was decided and left out.
        options: How the table was read, with the order of day and month that it proved.
    """

    X: pd.DataFrame
    y: pd.Series
    rows: NDArray[np.int64]
    target: str
    notes: list[str]
    options: ReadOptions


class LabelledStream:
    """The labelled rows of a table that need not fit in memory. See `Labelled`.

    Attributes:
        n_rows: The number of labelled rows.
        features: The names of the feature columns.
    """

    def __init__(self, request: TableRequest, *, in_memory: bool) -> None:
        self._table = table = request.open()
        self.notes = table.merge_twins()
        dropped = set(table.require(request.drop, "--drop"))
        about_rows = {o: table.require([name], o)[0] for o, name in request.row_columns.items()}
        kept = {*table.require(request.keep, "--keep"), *about_rows.values()}
        self.target = self._choose_target(request.target, dropped, set(about_rows.values()))
        self.features = [n for n in table.names if n != self.target and n not in dropped]
        if table.first.inputs is not None:
            inputs = {*table.first.inputs, *kept}
            self._leave_out([n for n in self.features if n not in inputs], "not among the @inputs")
        if table.first.row_names in set(self.features) - kept:
            self._leave_out([table.first.row_names], "it holds the names of the rows")
        names = [*self.features, self.target]
        if in_memory:
            table.load(names)
        row_names = about_rows.pop("--id", None)
        self._typed = TypedTable(
            table,
            names,
            labels=None if request.task == "regression" else self.target,
            row_names=None if row_names in about_rows.values() else row_names,
            target=self.target,
        )
        self.options = self._typed.options
        self._check_target()
        self._labels = LabelSpellings(table.name, self.target, self._typed.types[self.target])
        self._n_categories: dict[str, int] = {}
        self.n_rows = self._look_through(kept, about_rows)
        if not self.features:
            raise InputError(
                f"{table.name} has no column to learn from besides {quoted(self.target)}; "
                "check --separator and --drop, or bring back an identifier with --keep."
            )
        self.notes += self._labels.notes() + self._typed.notes([*self.features, self.target])

    @property
    def n_columns(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        """The most features that the columns can give."""
        types = self._typed.types
        return sum(_most_features(types[n], self._n_categories.get(n, 0)) for n in self.features)

    def whole(self) -> Labelled:
        """All the rows at once."""
        ((X, y, rows),) = self.chunks(self.n_rows)
        return Labelled(X, y, rows, self.target, self.notes, self.options)

    def chunks(self, chunk_rows: int) -> Iterator[Chunk]:
        """Features, labels and row positions, in order. Each call reads the table again."""
        for chunk in rechunk(self._labelled_batches(), chunk_rows, pa.concat_tables):
            *_, labels, rows = chunk.columns
            y = self._labels.as_array(labels)
            X = self._typed.frame(chunk.select(range(self.n_columns)))
            yield X, pd.Series(y, dtype=y.dtype, name=self.target), rows.to_numpy()

    def _labelled_batches(self) -> Iterator[pa.Table]:
        for batch, positions in self._typed.batches([*self.features, self.target]):
            labels = batch[self.target]
            batch = batch.append_column("", pa.array(positions))
            yield batch.filter(labels.is_valid()) if labels.null_count else batch

    def _choose_target(self, named: str | None, dropped: set[str], about_rows: set[str]) -> str:
        table = self._table
        if named is not None:
            target, reason = table.require([named], "--target")[0], ""
        elif table.first.target is not None:
            target, reason = table.first.target, ", as the file declares"
        else:
            taken = dropped | about_rows
            remaining = [name for name in table.names if name not in taken] or table.names
            target, reason = remaining[-1], ", the last column (--target names another)"
        if target in dropped:
            raise InputError(
                f"{table.name}: --drop names the target, {quoted(target)}; "
                "keep it, or name another with --target."
            )
        self.notes.append(f"The target is {quoted(target)}{reason}.")
        return target

    def _check_target(self) -> None:
        if self._typed.types[self.target].kind == "list":
            raise InputError(
                f"{self._table.name}: the target {quoted(self.target)} holds lists, which are "
                "neither classes nor numbers; name the column to predict with --target."
            )

    def _look_through(self, kept: set[str], about_rows: dict[str, str]) -> int:
        """Leave out identifiers, hold the columns to the limits, and count the labelled rows."""
        n_records = self._typed.n_rows
        n_kept = self._typed.n_kept
        groups = about_rows.get("--groups")
        checks = {
            about_rows[option]: check
            for option, check in ROW_CHECKS.items()
            if about_rows.get(option) in self.features
        }
        kinds = {name: self._typed.types[name] for name in self.features if name != groups}
        numbers = {
            name: NumberIdentifierCheck(name, n_kept)
            for name, column in kinds.items()
            if column.kind == "number" and not column.unit and name not in kept
        }
        categories = {
            name: CategoryIdentifierCheck(name, n_kept)
            for name, column in kinds.items()
            if column.kind == "nominal"
        }
        names = list(dict.fromkeys([*numbers, *categories, *checks, self.target]))
        start = 0
        for block, labelled in self._typed.blocks(names):
            positions = np.flatnonzero(labelled)
            labels = self._typed.convert(block[self.target])
            self._labels.add(labels)
            for name, check in checks.items():
                check(block[name], self._typed.convert(block[name]), is_not_null(labels))
            for name, watch in numbers.items():
                if watch.possible:
                    watch.add(block[name].numbers(), block[name].origin.file, start + positions)
            for name, category_watch in categories.items():
                column = block[name].categories
                category_watch.add(column.dictionary, len(column) - column.null_count)
                if category_watch.distinct.overflowed and (
                    name in kept or not category_watch.reason()
                ):
                    self._check_categories(name, len(category_watch.distinct))
            start += len(labelled)
        self._check_labelled(self._labels.n_labelled, n_records)
        watches: dict[str, NumberIdentifierCheck | CategoryIdentifierCheck] = {
            **numbers,
            **categories,
        }
        reasons = {name: watch.reason() for name, watch in watches.items() if name not in kept}
        for reason in dict.fromkeys(filter(None, reasons.values())):
            self._leave_out([name for name, why in reasons.items() if why == reason], reason)
        self._n_categories = {
            n: len(categories[n].distinct) for n in self.features if n in categories
        }
        for name, n_categories in self._n_categories.items():
            self._check_categories(name, n_categories)
        return self._labels.n_labelled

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
            raise InputError(f"{self._table.name} has no rows; give a table with labelled records.")
        if not n_labelled:
            raise InputError(
                f"{self._table.name}, column {quoted(self.target)}: no row has a label; "
                "name the class column with --target."
            )
        if n_labelled < n_records:
            self.notes.append(f"Left out {counted(n_records - n_labelled, 'row')} with no label.")


def _most_features(column: ColumnType, n_categories: int) -> int:
    if column.kind == "text":
        return 1 + MAX_TEXT_TOPICS
    if column.kind == "time":
        return MAX_TIME_FEATURES
    if n_categories >= nominal.MIN_DIRTY_CATEGORIES:
        return 1 + nominal.MAX_CATEGORY_TOPICS
    return column.length or 1


def stream_labelled(request: TableRequest) -> LabelledStream:
    """As `read_labelled`, in bounded memory: the rows come from `chunks`."""
    return LabelledStream(request, in_memory=False)


def read_labelled(request: TableRequest) -> Labelled:
    """Read a table to learn from."""
    return LabelledStream(request, in_memory=True).whole()
