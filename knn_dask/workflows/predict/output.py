"""The columns of a prediction, and the parts in which they are stored."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.engine.search_request import Answer
from knn_dask.io.formats.spreadsheet import csv_bytes
from knn_dask.io.queries import Queries
from knn_dask.parallel.progress import progress
from knn_dask.storage.folders import FolderWriter, publish, publish_file
from knn_dask.storage.locations import Location
from knn_dask.workflows.predict.tally import Tally

KIND, FORMAT_VERSION = "predictions", 1
_TALLY_KEY = b"knn-dask.tally"
_PART = re.compile(r"part-([0-9]+)\.parquet")
_OTHER_FORMAT = re.compile(r"(?i)\.(tsv|txt|xlsx?|jsonl?|arff|gz|bz2|xz|zst|zip)$")


@dataclass(frozen=True)
class Extras:
    """Columns beyond the prediction and the probabilities.

    Attributes:
        margin: Add the highest probability minus the second highest.
        abstain_below: Leave the prediction empty where that margin is smaller than this.
        triples: Add the neutrosophic truth, indeterminacy and falsity.
        explain: Add this many of the training rows that weighed most.
    """

    margin: bool = False
    abstain_below: float | None = None
    triples: bool = False
    explain: int = 0

    def __post_init__(self) -> None:
        if self.abstain_below is not None and not 0 <= self.abstain_below <= 1:
            raise InputError(
                f"--abstain-below takes a margin from 0 to 1, not {self.abstain_below}."
            )
        if self.explain < 0:
            raise InputError(f"--explain takes a number of rows, not {self.explain}.")


@dataclass(frozen=True)
class PartMaker:
    """Turns the answer to a chunk into a part of the output. It can be sent to workers."""

    classes: NDArray[Any]
    ids: Mapping[str, pa.DataType]
    extras: Extras

    def __call__(self, start: int, queries: Queries, answer: Answer) -> tuple[pa.Table, Tally]:
        proba, labels, extras = answer["proba"], pa.array(self.classes), self.extras
        winner = proba.argmax(axis=1)
        answered = answer["margin"] >= (extras.abstain_below or 0)
        results = {"prediction": labels.take(pa.array(winner, mask=~answered))}
        results |= self._per_class("proba", proba)
        if extras.margin or extras.abstain_below is not None:
            results["margin"] = answer["margin"]
        if extras.abstain_below is not None:
            results["abstained"] = ~answered
        if extras.triples:
            results |= self._per_class("truth", answer["truth"])
            results |= {name: answer[name] for name in ("indeterminacy", "falsity")}
        for place in range(extras.explain):
            results |= _neighbor_columns(answer, place, labels)
        columns = {"row": np.arange(start, start + len(proba))}
        for (name, dtype), cells in zip(self.ids.items(), queries.ids, strict=True):
            while name in columns or name in results:
                name = f"input_{name}"
            columns[name] = cells.cast(dtype)
        return pa.table(columns | results), Tally.of(queries, winner, answered)

    def _per_class(self, prefix: str, values: NDArray[Any]) -> dict[str, Any]:
        return {f"{prefix}_{label}": values[:, j] for j, label in enumerate(self.classes.tolist())}


def _neighbor_columns(answer: Answer, place: int, labels: pa.Array) -> dict[str, pa.Array]:
    absent = answer["neighbor_row"][:, place] < 0
    row, label, distance, weight = (
        pa.array(answer[f"neighbor_{field}"][:, place], mask=absent)
        for field in ("row", "class", "distance", "weight")
    )
    columns = {"row": row, "label": labels.take(label), "distance": distance, "weight": weight}
    return {f"neighbor_{place + 1}_{field}": cells for field, cells in columns.items()}


def write_part(folder: FolderWriter, start: int, part: tuple[pa.Table, Tally]) -> Tally:
    """Store a part under its first row, so that writing it twice does no harm.

    Its tally goes into the same file: a resumed run finds both or neither.
    """
    table, tally = part
    folder.write_table(
        f"part-{start:013}.parquet",
        table.replace_schema_metadata({_TALLY_KEY: tally.to_json()}),
        use_dictionary=["prediction"],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=["row"],
    )
    return tally


def finished_parts(folder: FolderWriter) -> dict[int, Tally]:
    """The tallies of the parts that an interrupted run left, by their first row."""
    finished = {}
    for name in folder.names():
        if part := _PART.fullmatch(name):
            fs, path = fsspec.url_to_fs(folder.url(name))
            with fs.open(path) as stream:
                finished[int(part[1])] = Tally.from_json(
                    pq.read_schema(stream).metadata[_TALLY_KEY]
                )
    return finished


@contextmanager
def publish_parts(out: PathLike, inputs: Sequence[str], resume_key: str) -> Iterator[FolderWriter]:
    """A folder for parts that become `out`: the folder itself, or one CSV file made from them."""
    place = Location.of(out)
    if _OTHER_FORMAT.search(place.name):
        raise InputError(
            f"--out takes a folder for Parquet or a name that ends in .csv, not {out}."
        )
    if not place.name.lower().endswith(".csv"):
        with _resumable(place, inputs, resume_key) as folder:
            yield folder
        return
    scratch = place.parent / f".{place.name}.parts"
    with (
        publish_file(out, inputs, _is_our_csv) as file,
        _resumable(scratch, inputs, resume_key) as folder,
    ):
        yield folder
        names = folder.names()
        with progress("Writing CSV", len(names)) as advance:
            for name in names:
                file.write(csv_bytes(folder.read_table(name), header=name == names[0]))
                advance()
        _remove_parts(folder)
    scratch.remove_folder()


@contextmanager
def _resumable(place: Location, inputs: Sequence[str], resume_key: str) -> Iterator[FolderWriter]:
    with publish(place, KIND, FORMAT_VERSION, inputs, resume_key) as folder:
        try:
            yield folder
        except InputError:  # The input or the options must change, and then no part can be used.
            _remove_parts(folder)
            raise


def _remove_parts(folder: FolderWriter) -> None:
    for name in folder.names():
        folder.remove(name)


def _is_our_csv(head: bytes) -> bool:
    return bool(re.match(rb'"row",.*"prediction","proba_', head))
