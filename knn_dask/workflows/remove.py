"""Erasing rows from a model folder."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.engine.model import Model
from knn_dask.storage.locations import Location, PathLike
from knn_dask.workflows.model_folder import NoChangeError, changing_model


@dataclass
class RemovalResult:
    """The field names are the keys of ``--json``."""

    removed_rows: int = 0
    #: The rows that the model now has.
    rows: int = 0
    relearned: bool = False
    notes: list[str] = field(default_factory=list)


def remove(
    model: PathLike, rows: Sequence[range] = (), ids: PathLike | None = None, relearn: bool = True
) -> RemovalResult:
    """Remove the rows with these numbers, and those whose identifiers the file `ids` lists."""
    if not rows and ids is None:
        raise InputError("Give the rows to remove, with --ids FILE or --rows.")
    identifiers = [] if ids is None else _read_identifiers(ids)
    result = RemovalResult()
    with changing_model(model) as estimator:
        before = estimator.model_
        after = estimator.remove(_numbers(rows, before), identifiers, relearn).model_
        result.rows = after.n_rows
        result.removed_rows = before.n_rows - after.n_rows
        if not result.removed_rows:  # The file of identifiers is empty.
            raise NoChangeError
        result.relearned = relearn
        result.notes = _notes(before, after, relearn)
    return result


def _read_identifiers(path: PathLike) -> list[str]:
    file = Location.from_path(path)
    if not file.is_file():
        raise InputError(f"--ids {path} is not a file; it takes one with an identifier a line.")
    try:
        lines = file.read().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"--ids {path} is not UTF-8 text; save it as such.") from None
    return [_unquoted(line.strip()) for line in lines if line.strip()]


def _unquoted(line: str) -> str:
    """A spreadsheet puts quotes around a cell that has a comma or a quote."""
    return ",".join(next(csv.reader([line]))) if line.startswith('"') else line


def _numbers(spans: Sequence[range], model: Model) -> IntArray:
    """The ends of a range must be rows of the model. Between them, numbers may be unused."""
    if not spans:
        return np.empty(0, np.int64)
    numbers = model.training_dataset().numbers
    ends = np.array([(span.start, span.stop - 1) for span in spans], np.int64)
    between = (numbers[slice(*np.searchsorted(numbers, pair))] for pair in ends)
    return np.concatenate([ends.ravel(), *between])


def _notes(before: Model, after: Model, relearn: bool) -> list[str]:
    notes = []
    if before.origin.files != after.origin.files:
        notes.append(
            "update skips the files that these rows came from, but a changed copy of one can add "
            "them again: erase them there too."
        )
    if texts := [column.name for column in after.schema.columns if column.kind == "text"]:
        notes.append(
            f"The topics of {listed(texts)} stay as they were learned from all the texts. "
            "Only fit learns them again."
        )
    if not relearn:
        notes.append(
            "What the model learned from these rows stays until knn-dask update --relearn."
        )
    return notes
