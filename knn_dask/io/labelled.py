"""A table split into features and labels, with the same decisions whole or in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.data.identifiers import MIN_ROWS, DistinctValues, RowCounter
from knn_dask.data.limits import MAX_CATEGORIES, MAX_CLASSES
from knn_dask.io.blocks import rechunk
from knn_dask.io.options import ReadOptions
from knn_dask.io.parsing.cells import Cells
from knn_dask.io.request import TableRequest
from knn_dask.io.table import Table
from knn_dask.io.typed import TypedTable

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
        self._table = table = Table(request.path, request.options)
        self.notes: list[str] = []
        target = request.target
        dropped = set(table.require(request.drop, "--drop"))
        kept = set(table.require(request.keep, "--keep"))
        for option, name in request.row_columns.items():
            kept.update(table.require([name], option))
        self.target = self._choose_target(target, dropped)
        self.features = [n for n in table.names if n != self.target and n not in dropped]
        if table.first.inputs is not None:
            inputs = {*table.first.inputs, *kept}
            self._leave_out([n for n in self.features if n not in inputs], "not among the @inputs")
        names = [*self.features, self.target]
        if in_memory:
            table.load(names)
        self._typed = TypedTable(table, names, self.target)
        self.options = self._typed.options
        self.n_rows = self._screen(kept)
        if not self.features:
            raise InputError(
                f"{table.name} has no column to learn from besides {quoted(self.target)}; "
                "check --separator and --drop, or bring back an identifier with --keep."
            )
        self.notes += self._typed.notes(self.features)

    @property
    def n_columns(self) -> int:
        return len(self.features)

    def whole(self) -> Labelled:
        """All the rows at once."""
        ((X, y, rows),) = self.chunks(self.n_rows)
        return Labelled(X, y, rows, self.target, self.notes, self.options)

    def chunks(self, chunk_rows: int) -> Iterator[Chunk]:
        """Features, labels and row positions, in order. Each call reads the table again."""
        for chunk in rechunk(self._labelled_batches(), chunk_rows, pa.concat_tables):
            *_, labels, rows = chunk.columns
            y = labels.to_numpy()
            X = self._typed.frame(chunk.select(range(self.n_columns)))
            yield X, pd.Series(y, dtype=y.dtype, name=self.target), rows.to_numpy()

    def _labelled_batches(self) -> Iterator[pa.Table]:
        start = 0
        for batch in self._typed.batches([*self.features, self.target]):
            labels = batch[self.target]
            batch = batch.append_column("", pa.array(np.arange(start, start + batch.num_rows)))
            start += batch.num_rows
            yield batch.filter(labels.is_valid()) if labels.null_count else batch

    def _choose_target(self, named: str | None, dropped: set[str]) -> str:
        table = self._table
        if named is not None:
            target, reason = table.require([named], "--target")[0], ""
        elif table.first.target is not None:
            target, reason = table.first.target, ", as the file declares"
        else:
            remaining = [name for name in table.names if name not in dropped] or table.names
            target, reason = remaining[-1], ", the last column (--target names another)"
        if target in dropped:
            raise InputError(
                f"{table.name}: --drop names the target, {quoted(target)}; "
                "keep it, or name another with --target."
            )
        self.notes.append(f"The target is {quoted(target)}{reason}.")
        return target

    def _screen(self, kept: set[str]) -> int:
        """Leave out identifiers, hold the columns to the limits, and count the labelled rows."""
        types = {name: self._typed.types[name] for name in self.features}
        counters = {
            n: RowCounter() for n, t in types.items() if t.kind == "number" and n not in kept
        }
        texts = {name: DistinctValues() for name, column in types.items() if column.kind == "text"}
        labels, n_records = DistinctValues(), 0
        for block in self._table.blocks([*self.features, self.target]):
            n_records += len(block)
            labels.add(self._typed.convert(block, self.target))
            if self._typed.types[self.target].kind != "number":
                self._check_classes(len(labels))
            for name, counter in counters.items():
                counter.add(Cells(block, name, self.options).numbers(), block.file)
            counters = {name: counter for name, counter in counters.items() if counter.holds}
            for name, values in texts.items():
                values.add(self._typed.convert(block, name))
                if name in kept or not values.all_differ:
                    self._check_categories(name, len(values))
        self._check_labelled(labels.n_values, n_records)
        if n_records >= MIN_ROWS:
            self._leave_out(list(counters), "it only counts the rows")
        least = max(MIN_ROWS, min(n_records // 2, MAX_CATEGORIES))
        unique = [n for n, v in texts.items() if v.all_differ and v.n_values >= least]
        self._leave_out([n for n in unique if n not in kept], "its text differs in every row")
        return labels.n_values

    def _leave_out(self, names: list[str], reason: str) -> None:
        if names:
            unwanted = set(names)
            self.features = [name for name in self.features if name not in unwanted]
            self.notes.append(f"Left out {listed(names)}: {reason} (--keep brings it back).")

    def _check_classes(self, n_classes: int) -> None:
        if n_classes > MAX_CLASSES:
            raise InputError(
                f"{self._table.name}, column {quoted(self.target)}: with more than the limit of "
                f"{MAX_CLASSES:,} classes this looks like a regression target or an identifier; "
                "name the class column with --target."
            )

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


def stream_labelled(request: TableRequest | PathLike, *more: Any, **named: Any) -> LabelledStream:
    """As `read_labelled`, in bounded memory: the rows come from `chunks`."""
    return LabelledStream(_as_request(request, *more, **named), in_memory=False)


def read_labelled(request: TableRequest | PathLike, *more: Any, **named: Any) -> Labelled:
    """Read a table to learn from."""
    return LabelledStream(_as_request(request, *more, **named), in_memory=True).whole()


def _as_request(given: Any, *more: Any, **named: Any) -> TableRequest:
    return given if isinstance(given, TableRequest) else TableRequest(given, *more, **named)
