"""Reading and splitting the data sets of a study, all for one task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.parallel.progress import progress
from knn_dask.study.cells import reason
from knn_dask.study.data import SplitData
from knn_dask.study.row_columns import split_row_columns
from knn_dask.study.sources import StudySource
from knn_dask.study.splits import FoldRows, Splitting
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.missing_codes import missing_code_notes
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, target_kind
from knn_dask.validation.checks import TaskChoice, evident_task, order_matters, task_of_file

#: Takes the task, if it is known; and what needs classes, if anything does.
Loader: TypeAlias = Callable[[str | None, str | None], SplitData]
_SOME_CLASSIFICATION = "A study with classification data sets"


def load_all(
    loaders: Mapping[str, Loader], task: str | None, needs_classes: str | None
) -> dict[str, SplitData | str]:
    """Each data set, or the reason why it cannot be used. One at least must be usable.

    Where the targets suggest both tasks, the study is of regression only if all are numbers and
    some cannot be classes.
    """
    found = _load(loaders, task, needs_classes)
    by_task = {
        kind.task: {name: loaders[name] for name, one in found.items() if _is_for(one, kind.task)}
        for kind in (ClassificationTarget, RegressionTarget)
    }
    if all(by_task.values()):
        as_classes = _load(by_task[RegressionTarget.task], None, _SOME_CLASSIFICATION)
        changed = as_classes
        if not _all_usable(as_classes):
            as_numbers = _load(by_task[ClassificationTarget.task], RegressionTarget.task, None)
            changed = as_numbers if _all_usable(as_numbers) else as_classes
        found |= changed
    if not any(isinstance(one, SplitData) for one in found.values()):
        raise InputError(next(iter(found.values()), "A study needs at least one data set."))
    return found


def _is_for(found: SplitData | str, task: str) -> bool:
    return isinstance(found, SplitData) and found.target.task == task


def _all_usable(found: Mapping[str, SplitData | str]) -> bool:
    return all(isinstance(one, SplitData) for one in found.values())


def _load(
    loaders: Mapping[str, Loader], task: str | None, needs_classes: str | None
) -> dict[str, SplitData | str]:
    found: dict[str, SplitData | str] = {}
    with progress("Reading" if len(loaders) > 1 else None, len(loaders)) as advance:
        for name, load in loaders.items():
            try:
                found[name] = load(task, needs_classes)
            except InputError as error:
                found[name] = reason(error)
            advance()
    return found


@dataclass(frozen=True)
class InMemory:
    """Loads ``(X, y)``, which may be followed by groups, weights and times."""

    given: Sequence[Any]
    splitting: Splitting
    detect_time: bool = True

    def __call__(self, task: str | None, needs_classes: str | None) -> SplitData:
        task = task or (ClassificationTarget.task if needs_classes else evident_task(self.given[1]))
        data = SplitData.of(self.splitting, task, *self.given)
        if self.detect_time or data.metadata.time is not None:
            return data
        return replace(data, metadata=replace(data.metadata, detect_time=False))


@dataclass(frozen=True)
class FromFiles:
    """Loads a source by the `request`. A manifest's target comes first; its drops are added."""

    source: StudySource
    request: TableRequest
    splitting: Splitting

    def __call__(self, task: str | None, needs_classes: str | None) -> SplitData:
        if self.source.partitions:
            return self._in_own_partitions(task, needs_classes)
        request = self._request(self.source.path)
        table = read_labelled(request)
        X, about = split_row_columns(table.X, request)
        found = task_of_file(table.y, task, needs_classes, self.source.name)
        try:
            if not found.settled and order_matters(Dataset.from_table(X, table.y)):
                found = TaskChoice.by_order()
            time = False if request.no_time else about.get("time")
            metadata = about.get("groups"), about.get("weights"), time
            data = SplitData.of(self.splitting, found.name, X, table.y, *metadata)
        except InputError as error:
            raise InputError(f"{self.source.name}: {error}") from None
        notes = [*table.notes, *found.notes, *data.notes]
        if not data.target.n_classes:
            notes += missing_code_notes(table.y)
        return replace(data, target_name=table.target, notes=notes)

    def _in_own_partitions(self, task: str | None, needs_classes: str | None) -> SplitData:
        source = self.source
        if named := list(self.request.row_columns):
            raise InputError(
                f"{source.name} brings its own partitions, which {named[0]} cannot change; "
                "name the file of the whole table instead."
            )
        first_path, *paths = (path for sides in source.partitions for path in sides)
        first = read_labelled(self._request(first_path))
        columns = list(first.X)
        tables = [first, *(read_labelled(self._request(path, columns)) for path in paths)]
        X = pd.concat([table.X[columns] for table in tables], ignore_index=True)
        found = task_of_file(first.y, task, needs_classes, source.name)
        target, labels = target_kind(found.name).encode(pd.concat([table.y for table in tables]))
        sides = np.split(np.arange(len(X)), np.cumsum([len(table.X) for table in tables[:-1]]))
        folds = list(map(FoldRows, sides[::2], sides[1::2]))
        notes = [*first.notes, f"Scored on its own {len(folds)} partitions, whole."]
        return SplitData(X, target, labels, folds, target_name=first.target, notes=notes)

    def _request(self, path: str, keep: Sequence[str] = ()) -> TableRequest:
        return replace(
            self.request,
            path=path,
            target=self.source.target or self.request.target,
            drop=[*self.source.drop, *self.request.drop],
            keep=[*self.request.keep, *keep],
        )
