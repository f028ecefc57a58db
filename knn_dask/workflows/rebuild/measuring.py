"""Measuring the tables of a corpus on the workers: a task a table, or a task a fold if large."""

import hashlib
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.io.labelled import read_labelled
from knn_dask.io.request import TableRequest
from knn_dask.io.sources import find_sources, table_suffix
from knn_dask.metamodel.data import FOLDS, K_MAX
from knn_dask.metamodel.features import describe
from knn_dask.parallel.running import map_bag
from knn_dask.parallel.scheduler import workers_can_see
from knn_dask.rules.weighted import Weighted
from knn_dask.storage.locations import Location
from knn_dask.validation.splits import fold_numbers
from knn_dask.validation.sweep import Sweeper

#: Part of every key. Raise it when a change to reading or measuring alters stored results.
MEASURING_VERSION = 1
#: From this many rows, ten folds take long enough to be worth reading the table for each.
SPLIT_ROWS = 20_000

Result = dict[str, Any]
Files = dict[str, bytes]


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(frozen=True)
class _Piece:
    key: str
    request: TableRequest
    fold: int | None = None


def content_key(request: TableRequest) -> str:
    """A hash of a table's bytes and of how they are read, but not of its name or date."""
    settings = {name: value for name, value in asdict(request).items() if value and name != "path"}
    parts: list[object] = [MEASURING_VERSION, settings]
    for source in find_sources(request.path):
        with source.open() as stream:
            digest = hashlib.sha256()
            while block := stream.read(1 << 20):
                digest.update(block)
        parts.append([digest.hexdigest(), table_suffix(source.path), source.partition])
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def measure(
    requests: dict[str, TableRequest],
) -> Generator[tuple[str, Result | Failure], None, None]:
    """Each key with its table's description and accuracy curve, as soon as that is complete."""
    large: dict[str, Result] = {}
    for piece, outcome in _run([_Piece(*item) for item in requests.items()], "Measuring tables"):
        if isinstance(outcome, Failure) or "accuracy" in outcome:
            yield piece.key, outcome
        else:
            large[piece.key] = outcome
    folds = [_Piece(key, requests[key], fold) for key in large for fold in range(FOLDS)]
    curves: dict[str, dict[int | None, list[float]]] = defaultdict(dict)
    for piece, outcome in _run(folds, "Folds of large tables"):
        if piece.key not in large:
            continue
        if isinstance(outcome, Failure):
            del large[piece.key]
            yield piece.key, outcome
            continue
        curves[piece.key][piece.fold] = outcome["accuracy"]
        if len(curves[piece.key]) == FOLDS:
            mean = np.mean([curves[piece.key][fold] for fold in range(FOLDS)], axis=0)
            yield piece.key, large[piece.key] | {"accuracy": mean.tolist()}


def _run(pieces: Sequence[_Piece], label: str) -> Iterator[tuple[_Piece, Result | Failure]]:
    costs = [_stored_size(piece.request) for piece in pieces]
    for place, outcome in map_bag(_measure_piece, pieces, costs, label, _files_to_send, _killed):
        yield pieces[place], outcome


def _stored_size(request: TableRequest) -> int:
    try:
        return sum(source.size for source in find_sources(request.path))
    except InputError:  # It has vanished, which its task will report.
        return 0


def _killed(piece: _Piece) -> Failure:
    return Failure("It killed every worker that tried it; give the workers more memory.")


def _files_to_send(piece: _Piece) -> Files | None:
    """The table's files by relative name, if the workers cannot read them where they are."""
    table = Location.of(piece.request.path)
    try:
        if workers_can_see(table.url):
            return None
        paths = [source.path for source in find_sources(table.url)]
        return {os.path.relpath(path, table.parent.url): Location(path).read() for path in paths}
    except (InputError, OSError):  # The task then finds no file, and says so.
        return None


def _measure_piece(piece: _Piece, files: Files | None) -> Result | Failure:
    """Any failure is a value, so that one bad table does not end the run."""
    request, original = piece.request, os.fspath(piece.request.path)
    with _received(original, files) as path:
        try:
            dataset = _read(replace(request, path=path))
            if piece.fold is not None:
                tested = fold_numbers(dataset.labels, FOLDS) == piece.fold
                return _accuracy(dataset, [(~tested, tested)])
            split = len(dataset) >= SPLIT_ROWS and dataset.class_counts.max() >= FOLDS
            return asdict(describe(dataset)) | ({} if split else _accuracy(dataset, FOLDS))
        except InputError as error:
            return Failure(str(error).replace(path, original))
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}")


@contextmanager
def _received(path: str, files: Files | None) -> Iterator[str]:
    if files is None:
        yield path
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Location.of(name)
        for relative, content in files.items():
            (folder / relative).write(content)
        yield (folder / Location.of(path).name).url


def _read(request: TableRequest) -> Dataset:
    table = read_labelled(request.path, request.target, request.drop, request.keep, request.options)
    dataset = Dataset.of(table.X, table.y)
    if not 1 < len(dataset.classes) < len(dataset):
        found = "one class" if len(dataset.classes) == 1 else "another class in every row"
        raise InputError(
            f"The target {table.target!r} has {found}, so every k scores alike; "
            "name the class column in a manifest."
        )
    return dataset


def _accuracy(dataset: Dataset, cv: Any) -> Result:
    (sweep,) = Sweeper(range(1, K_MAX + 1), cv).sweep(dataset, [Weighted()])
    return {"accuracy": sweep.scores["accuracy"].tolist()}
