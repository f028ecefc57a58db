"""Measure tables for the meta-model: their meta-features, and their accuracy at every k."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.data import FOLDS, MAX_K, Measurement
from knn_dask.metamodel.profile import describe
from knn_dask.parallel.bags import Bag, bag_of, map_items, numbered
from knn_dask.parallel.worker_files import ClientDisk, PathSignature
from knn_dask.rules.weighted import Weighted
from knn_dask.storage.locations import Location, PathLike
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.validation.splits import fold_numbers
from knn_dask.validation.sweep import Sweeper

Record = dict[str, str | int | float]


def measure(dataset: Dataset, with_curve: bool = True) -> Measurement:
    """Measure a data set. Without the curve, `fold_accuracy` can compute it fold by fold."""
    accuracy = _accuracy(dataset, FOLDS) if with_curve else []
    return Measurement(**vars(describe(dataset)), accuracy=accuracy)


def fold_accuracy(dataset: Dataset, fold: int) -> list[float]:
    """Return one fold's accuracy at every k. The table's curve is the mean over the folds."""
    tested = fold_numbers(dataset.labels, FOLDS) == fold
    return _accuracy(dataset, [(~tested, tested)])


def _accuracy(dataset: Dataset, cv: Any) -> list[float]:
    (sweep,) = Sweeper(range(1, MAX_K + 1), cv).sweep(dataset, [Weighted()])
    return [float(accuracy) for accuracy in sweep.scores["accuracy"]]


@dataclass(frozen=True)
class StoredTable:
    """A table's files, for a task to read. A worker that lacks them gets them from the client."""

    name: str
    request: TableRequest
    disk: ClientDisk

    @classmethod
    def from_request(cls, request: TableRequest) -> "StoredTable":
        url = Location.from_path(request.name).url
        return cls(
            request.name, replace(request, path=url), ClientDisk(PathSignature.from_url(url))
        )

    def read(self) -> Dataset:
        if self.disk.is_reachable():
            return _read(self.request)
        files = self.disk.ask_client(_file_contents, self.request)
        with tempfile.TemporaryDirectory() as temporary:
            root = Location.from_path(temporary)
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
    dataset = Dataset.from_table(table.X, table.y)
    return _require_classification(dataset, f"The target {table.target!r}")


def _require_classification(dataset: Dataset, target: str) -> Dataset:
    if not 1 < len(dataset.classes) < len(dataset):
        found = "one class" if len(dataset.classes) == 1 else "another class in every row"
        raise InputError(f"{target} has {found}, so every k scores alike; name the class column.")
    return dataset


def measure_tables(tables: Bag | Iterable[PathLike | tuple[Any, Any]]) -> Bag:
    """Measure the meta-features and the accuracy at every k of many tables, lazily.

    Parameters
    ----------
    tables : dask.bag.Bag or list
        Paths of tables whose last column is the class, or ``(X, y)`` pairs of shapes
        (n_rows, n_columns) and (n_rows,).

    Returns
    -------
    dask.bag.Bag
        A flat dict for each table, in order: ``name`` (the path, or a pair's position),
        ``best_k``, ``rows``, ``columns``, ``classes``, the meta-features, and the ten-fold
        accuracies ``curve_1`` to ``curve_100``.

    Examples
    --------
    >>> from knn_dask import measure_tables
    >>> (record,) = measure_tables(["data/samples/iris.csv"]).compute(scheduler="threads")
    >>> record["rows"], record["classes"]
    (150, 3)
    """
    if isinstance(tables, str | os.PathLike):
        raise InputError("measure_tables takes a Bag or a list of tables; put the path in a list.")
    if not isinstance(tables, Bag):
        tables = map(_as_stored, tables)
    return map_items(numbered(bag_of(tables)), _measure_record)


def _as_stored(table: Any) -> Any:
    is_path = isinstance(table, str | os.PathLike)
    return StoredTable.from_request(TableRequest(table)) if is_path else table


def _measure_record(numbered_table: tuple[str, Any]) -> Record:
    number, given = numbered_table
    table = _as_stored(given)
    name = table.name if isinstance(table, StoredTable) else f"table {number}"
    try:
        measured = measure(_dataset(table))
    except InputError as error:
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None
    # All records have the same keys, so the curve is padded past the k that the rows allow.
    curve = measured.accuracy + [np.nan] * (MAX_K - len(measured.accuracy))
    return {
        "name": name,
        "best_k": measured.best_k,
        "rows": measured.rows,
        "columns": measured.columns,
        "classes": len(measured.class_counts),
        **measured.features,
        **{f"curve_{k}": accuracy for k, accuracy in enumerate(curve, 1)},
    }


def _dataset(table: object) -> Dataset:
    match table:
        case StoredTable():
            return table.read()
        case (X, y):
            return _require_classification(Dataset.from_table(X, y), "y")
    raise InputError(f"A table is a path or a pair (X, y), not {type(table).__name__}.")
