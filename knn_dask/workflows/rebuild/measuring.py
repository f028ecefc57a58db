"""Measuring a corpus on the workers: a Bag of tables, then a Bag of the large ones' folds."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from knn_dask.common.errors import InputError, RunError
from knn_dask.metamodel.data import FOLDS, Measurement
from knn_dask.metamodel.measuring import StoredTable, fold_accuracy, measure
from knn_dask.parallel.bags import bag_of, map_items, stream_bags
from knn_dask.tables.files.table import TableRequest

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")

#: Part of every key. Raise it when a change to reading or measuring alters stored results.
MEASURING_VERSION = 1
#: From this many rows, ten folds take long enough to be worth reading the table for each.
SPLIT_ROWS = 20_000
#: These are in every key. Any other is only if it is set, so that a new option changes no key.
_KEYED_OPTIONS = (
    *("separator", "decimal", "thousands", "encoding", "missing"),
    *("nominal", "header", "date_order", "sheet"),
)


@dataclass(frozen=True)
class Failure:
    reason: str


_KILLED = Failure("It killed every worker that tried it; give the workers more memory.")


@dataclass(frozen=True)
class _TableFold:
    key: str
    table: StoredTable
    fold: int


def content_key(request: TableRequest) -> str:
    """A hash of a table's bytes and of how they are read, but not of its name or date."""
    settings = {name: value for name, value in asdict(request).items() if value and name != "path"}
    settings["options"] = {
        name: value
        for name, value in settings["options"].items()
        if value or name in _KEYED_OPTIONS
    }
    files = [[source.digest(), source.suffix, source.partition] for source in request.sources()]
    content = json.dumps([MEASURING_VERSION, settings, *files], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def measure_corpus(
    requests: Mapping[str, TableRequest],
) -> Generator[tuple[str, Measurement | Failure], None, None]:
    """Each key with its table's measurement, once that is complete. The largest start first."""
    keys = sorted(requests, key=lambda key: -_stored_size(requests[key]))
    tables = {key: StoredTable.from_request(requests[key]) for key in keys}
    large: dict[str, Measurement] = {}
    for place, found in _each(_measure_table, list(tables.values()), "Measuring tables"):
        if isinstance(found, Failure) or found.accuracy:
            yield keys[place], found
        else:
            large[keys[place]] = found
    folds = [_TableFold(k, tables[k], fold) for k in keys if k in large for fold in range(FOLDS)]
    curves: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for place, curve in _each(_measure_fold, folds, "Folds of large tables"):
        key = folds[place].key
        if key not in large:
            continue
        if isinstance(curve, Failure):
            del large[key]
            yield key, curve
            continue
        curves[key][folds[place].fold] = curve
        if len(curves[key]) == FOLDS:
            mean = np.mean([curves[key][fold] for fold in range(FOLDS)], axis=0)
            yield key, replace(large[key], accuracy=mean.tolist())


def _stored_size(request: TableRequest) -> int:
    try:
        return sum(source.size for source in request.sources())
    except InputError:  # It has vanished, which its task will report.
        return 0


def _measure_table(table: StoredTable) -> Measurement:
    dataset = table.read()
    by_folds = len(dataset) >= SPLIT_ROWS and dataset.class_counts.max() >= FOLDS
    return measure(dataset, with_curve=not by_folds)


def _measure_fold(one: _TableFold) -> list[float]:
    return fold_accuracy(one.table.read(), one.fold)


def _each(
    function: Callable[[_Item], _Value], items: Sequence[_Item], label: str
) -> Iterator[tuple[int, _Value | Failure]]:
    if items:
        bag = map_items(bag_of(items), partial(_attempt, function))
        yield from stream_bags([bag], label, len(items), lambda _: _KILLED)


def _attempt(function: Callable[[_Item], _Value], item: _Item) -> _Value | Failure:
    """A table's own fault is a value, so that one bad table does not end the run."""
    try:
        return function(item)
    except InputError as error:
        return Failure(str(error))
    except (RunError, OSError):  # The table may be sound, and must not be left out.
        raise
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}")
