"""Measuring tables for the meta-model: their meta-features, and their accuracy at every k."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.data import FOLDS, K_MAX, Description
from knn_dask.metamodel.features import describe
from knn_dask.parallel.bags import Bag, bag_of, map_items, numbered
from knn_dask.parallel.disks import ClientDisk, Witness
from knn_dask.rules.weighted import Weighted
from knn_dask.storage.locations import Location
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.request import TableRequest
from knn_dask.validation.splits import fold_numbers
from knn_dask.validation.sweeper import Sweeper

Record = dict[str, str | int | float]


@dataclass(frozen=True)
class Measurement(Description):
    """All that is measured of one table. A meta store keeps it as JSON."""

    accuracy: list[float]  # ten-fold, at k = 1, 2, ...

    def record(self, name: str) -> Record:
        """Every table gives the same keys: the curve is NaN past the k that its rows allow."""
        curve = self.accuracy + [np.nan] * (K_MAX - len(self.accuracy))
        return {
            "name": name,
            "best_k": int(np.argmax(self.accuracy)) + 1,
            "rows": self.rows,
            "columns": self.columns,
            "classes": len(self.class_counts),
            **self.features,
            **{f"curve_{k}": accuracy for k, accuracy in enumerate(curve, 1)},
        }


def measure(dataset: Dataset, with_curve: bool = True) -> Measurement:
    """The one place where a table is measured. `fold_accuracy` can give the curve instead."""
    accuracy = _accuracy(dataset, FOLDS) if with_curve else []
    return Measurement(**vars(describe(dataset)), accuracy=accuracy)


def fold_accuracy(dataset: Dataset, fold: int) -> list[float]:
    """One of the ten curves whose mean is the table's."""
    tested = fold_numbers(dataset.labels, FOLDS) == fold
    return _accuracy(dataset, [(~tested, tested)])


def _accuracy(dataset: Dataset, cv: Any) -> list[float]:
    (sweep,) = Sweeper(range(1, K_MAX + 1), cv).sweep(dataset, [Weighted()])
    return [float(accuracy) for accuracy in sweep.scores["accuracy"]]


@dataclass(frozen=True)
class StoredTable:
    """A table's files, for a task to read. A worker that lacks them gets them from the client."""

    name: str
    request: TableRequest
    disk: ClientDisk

    @classmethod
    def of(cls, request: TableRequest) -> "StoredTable":
        url = Location.of(request.name).url
        return cls(request.name, replace(request, path=url), ClientDisk(Witness.of(url)))

    def read(self) -> Dataset:
        if self.disk.is_here():
            return _read(self.request)
        files = self.disk.ask_client(_file_contents, self.request)
        with tempfile.TemporaryDirectory() as temporary:
            root = Location.of(temporary)
            for path, content in files.items():
                _under(root, path).write(content)
            copy = replace(self.request, path=_under(root, self.request.name).url)
            try:
                return _read(copy)
            except InputError as error:
                raise InputError(str(error).replace(root.url, "")) from None


def _file_contents(request: TableRequest) -> dict[str, bytes]:
    return {source.path: Location(source.path).read() for source in request.sources()}


def _under(root: Location, path: str) -> Location:
    return root / os.path.splitdrive(path)[1].lstrip("/")


def _read(request: TableRequest) -> Dataset:
    table = read_labelled(request)
    return _measurable(Dataset.from_table(table.X, table.y), f"The target {table.target!r}")


def _measurable(dataset: Dataset, target: str) -> Dataset:
    if not 1 < len(dataset.classes) < len(dataset):
        found = "one class" if len(dataset.classes) == 1 else "another class in every row"
        raise InputError(f"{target} has {found}, so every k scores alike; name the class column.")
    return dataset


def measure_tables(tables: Bag | Iterable[PathLike | tuple[Any, Any]]) -> Bag:
    """A lazy Dask Bag with a flat record for each table, in order.

    Args:
        tables: A Bag or a list of paths, whose last column is the class, or of ``(X, y)`` pairs.

    Returns:
        Records of ``name`` (the path, or a pair's place), ``best_k``, ``rows``, ``columns``,
        ``classes``, the meta-features, and the ten-fold accuracy ``curve_1`` to ``curve_100``.

    Example:
        >>> records = measure_tables(dask.bag.from_sequence(paths))
        >>> records.to_dataframe().to_parquet("meta-data")
    """
    if isinstance(tables, str | os.PathLike):
        raise InputError("measure_tables takes a Bag or a list of tables; put the path in a list.")
    if not isinstance(tables, Bag):
        return map_items(numbered(bag_of(map(_located, tables))), _record)
    return map_items(numbered(bag_of(tables)), _record)


def _located(table: Any) -> Any:
    return StoredTable.of(TableRequest(table)) if isinstance(table, str | os.PathLike) else table


def _record(numbered_table: tuple[str, Any]) -> Record:
    number, given = numbered_table
    table = _located(given)
    name = table.name if isinstance(table, StoredTable) else f"table {number}"
    try:
        return measure(_dataset(table)).record(name)
    except InputError as error:
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None


def _dataset(table: object) -> Dataset:
    match table:
        case StoredTable():
            return table.read()
        case (X, y):
            return _measurable(Dataset.from_table(X, y), "y")
    raise InputError(f"A table is a path or a pair (X, y), not {type(table).__name__}.")
