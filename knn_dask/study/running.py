"""Running every cell of a study as Dask Bags, and gathering the results into tables."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.parallel.bags import Bag, bag_of, map_items, stream_bags
from knn_dask.storage.folders import FolderWriter
from knn_dask.study.datasets import Loaded, StudyDataset
from knn_dask.study.result import TIMES
from knn_dask.study.scoring import (
    CURVE_MEASURE,
    CellResult,
    group_by_search,
    score_columns,
    score_estimators,
)
from knn_dask.validation.measures import Scored

_KILLED = CellResult(error="It killed every worker that ran it, most likely for lack of memory.")


class StudyCell(NamedTuple):
    """One rule on one fold of one data set."""

    dataset: str
    rule: str
    fold: int


class _FoldTask(NamedTuple):
    fold: int
    estimators: list[Any]

    def score(self, data: StudyDataset) -> list[CellResult]:
        return score_estimators(data, self.fold, self.estimators)


class StudyRunner:
    """Scores every cell. With a `folder`, it saves each result at once and reuses saved ones."""

    def __init__(
        self,
        data: Mapping[str, StudyDataset],
        estimators: Mapping[str, Any],
        folder: FolderWriter | None = None,
    ) -> None:
        self._data = data
        self._task = next(iter(data.values())).target.task
        self._estimators = estimators
        self._folder = folder
        self._results: dict[StudyCell, CellResult] = {}
        self.cells = [
            StudyCell(dataset, rule, fold)
            for dataset in data
            for rule in estimators
            for fold in range(len(data[dataset].folds))
        ]
        if folder:
            self._pickles = {rule: cloudpickle.dumps(one) for rule, one in estimators.items()}
            self._load_saved(folder)
        self.resumed = len(self._results)

    def run(self) -> None:
        """Compute the cells that have no result yet."""
        batches = self._batches()
        self._compute(batches, "Evaluating")
        # If a batch killed its worker, retry each rule alone, so that only the one at fault fails.
        shared = (cell for batch in batches if len(batch) > 1 for cell in batch)
        if retries := [[cell] for cell in shared if self._results[cell] is _KILLED]:
            self._compute(retries, "Retrying alone")
        # The order of the tables must not depend on the scheduler.
        self._results = {cell: self._results[cell] for cell in self.cells}

    def _compute(self, batches: list[list[StudyCell]], label: str) -> None:
        def on_killed(position: int) -> list[CellResult]:
            return [_KILLED] * len(batches[position])

        for position, results in stream_bags(self._bags(batches), label, len(batches), on_killed):
            for cell, result in zip(batches[position], results, strict=True):
                self._results[cell] = result
                if self._folder and result.error is None:  # A rerun tries a failed cell again.
                    self._folder.write_json(self._file_name(cell), asdict(result))

    def _batches(self) -> list[list[StudyCell]]:
        """The cells of each Dask task, largest data set first, so that no long task ends last."""
        groups = group_by_search(self._estimators)
        batches = []
        for dataset in sorted(self._data, key=lambda name: -prod(self._data[name].shape)):
            for rules in groups:
                for fold in range(len(self._data[dataset].folds)):
                    cells = (StudyCell(dataset, rule, fold) for rule in rules)
                    batches.append([cell for cell in cells if cell not in self._results])
        return [batch for batch in batches if batch]

    def _bags(self, batches: list[list[StudyCell]]) -> Iterator[Bag]:
        """A Bag for each data set in turn, so that workers hold only the data sets in use."""
        for dataset, its_batches in groupby(batches, lambda batch: batch[0].dataset):
            tasks = bag_of(
                _FoldTask(batch[0].fold, [self._estimators[cell.rule] for cell in batch])
                for batch in its_batches
            )
            yield map_items(tasks, _FoldTask.score, self._data[dataset])

    def _load_saved(self, folder: FolderWriter) -> None:
        saved = set(folder.names())
        for cell in self.cells:
            if (name := self._file_name(cell)) in saved:
                with suppress(InputError, TypeError):  # A damaged cell is computed again.
                    self._results[cell] = CellResult(**folder.read_json(name))

    def _file_name(self, cell: StudyCell) -> str:
        """A hash of the data and the estimator, so that a rerun reuses only unchanged cells."""
        content = self._data[cell.dataset].fingerprint.encode() + self._pickles[cell.rule]
        return f"_cell-{hashlib.sha256(content).hexdigest()[:32]}-{cell.fold}.json"

    def score_table(self) -> pd.DataFrame:
        """One row for each cell."""
        rows = []
        for cell, result in self._results.items():
            train, test = self._data[cell.dataset].folds[cell.fold]
            sizes = {"train_rows": len(train), "test_rows": len(test)}
            rows.append(cell._asdict() | result.values | sizes | {"error": result.error})
        counts = {"k": "Int64", "shared_by": "Int64"}
        columns = [*StudyCell._fields, *score_columns(self._task), *TIMES, *counts, *sizes, "error"]
        return pd.DataFrame(rows, columns=columns).astype(counts | {"error": "string"})

    def curve_table(self) -> pd.DataFrame:
        """The sweeps' accuracy, or R², at each k, averaged over the folds."""
        keys = ["dataset", "rule", "k"]
        rows = [
            (cell.dataset, cell.rule, int(k), score)
            for cell, result in self._results.items()
            for k, score in result.curve
        ]
        table = pd.DataFrame(rows, columns=[*keys, CURVE_MEASURE[self._task]])
        return table.groupby(keys, sort=False, as_index=False).mean()

    def confusion_table(self) -> pd.DataFrame:
        """Test rows by actual and predicted class, summed over the folds, in the classes' order."""
        keys = ["dataset", "rule", "actual", "predicted"]
        rows = [
            (cell.dataset, cell.rule, *triple)
            for cell, result in self._results.items()
            for triple in result.confusion
        ]
        table = pd.DataFrame(rows, columns=[*keys, "rows"]).groupby(keys, as_index=False).sum()
        for column in ("actual", "predicted"):
            table[column] = [
                str(self._data[dataset].target.decode(np.array(index)))
                for dataset, index in zip(table["dataset"], table[column], strict=True)
            ]
        return table

    def sampled_answers(self) -> dict[str, Scored]:
        """Each rule's sample of test predictions. Only a study of one data set keeps any."""
        rows = defaultdict[str, list[list[float]]](list)
        for cell, result in self._results.items():
            rows[cell.rule] += result.answers
        data = next(iter(self._data.values()))
        matrices = {rule: np.array(sample) for rule, sample in rows.items() if sample}
        answers = {}
        for rule, matrix in matrices.items():
            labels, weights = matrix[:, 0].astype(data.labels.dtype), matrix[:, 1].copy()
            answers[rule] = Scored(data.target, labels, matrix[:, 2:], weights)
        return answers


def dataset_table(loaded: Loaded, families: Mapping[str, str | None]) -> pd.DataFrame:
    """One row for each data set, with its size and notes or the reason why it was not used."""
    rows = []
    for name, data in loaded.items():
        row: dict[str, object] = {"dataset": name, "family": families.get(name)}
        if isinstance(data, str):
            row["error"] = data
        else:
            row["rows"], row["columns"] = data.shape
            row |= {"classes": data.target.n_classes or None, "folds": len(data.folds)}
            row |= {"target": data.target_name, "notes": " ".join(data.notes)}
        rows.append(row)
    types = dict.fromkeys(["rows", "columns", "classes", "folds"], "Int64")
    types |= dict.fromkeys(["family", "target", "notes", "error"], "string")
    return pd.DataFrame(rows, columns=["dataset", *types]).astype(types)
