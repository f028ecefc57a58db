"""Every cell of a study, computed as Dask Bags of folds or taken from an interrupted run."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import cloudpickle

from knn_dask.common.errors import InputError
from knn_dask.parallel.bags import Bag, bag_of, map_items, stream_bags
from knn_dask.storage.folders import FolderWriter
from knn_dask.study.cells import Outcome, run_cells
from knn_dask.study.data import SplitData
from knn_dask.study.shared_search import form_teams

_SAVED = "_cell-"
_KILLED = Outcome(error="It killed every worker that ran it, most likely for lack of memory.")


class Cell(NamedTuple):
    dataset: str
    rule: str
    fold: int


class _FoldWork(NamedTuple):
    fold: int
    estimators: list[Any]


def _score_fold(work: _FoldWork, data: SplitData) -> list[Outcome]:
    return run_cells(data, work.fold, work.estimators)


class Grid:
    """Data sets by rules by folds. With a ``folder``, each finished cell is saved at once."""

    def __init__(
        self,
        data: Mapping[str, SplitData],
        estimators: Mapping[str, Any],
        folder: FolderWriter | None = None,
    ) -> None:
        self._data = data
        self._estimators = estimators
        self._folder = folder
        self._outcomes: dict[Cell, Outcome] = {}
        self._cells = [
            Cell(dataset, rule, fold)
            for dataset in data
            for rule in estimators
            for fold in range(len(data[dataset].folds))
        ]
        if folder:
            self._pickles = {rule: cloudpickle.dumps(one) for rule, one in estimators.items()}
            self._load(folder)
        self.resumed = len(self._outcomes)

    def run(self) -> dict[Cell, Outcome]:
        """Every cell's outcome, in an order that does not depend on the scheduler."""
        batches = self._batches()
        self._compute(batches, "Evaluating")
        # One rule that kills its worker must not be charged to those that shared its search.
        shared = (cell for batch in batches if len(batch) > 1 for cell in batch)
        if suspects := [[cell] for cell in shared if self._outcomes[cell] is _KILLED]:
            self._compute(suspects, "Retrying alone")
        return {cell: self._outcomes[cell] for cell in self._cells}

    def _compute(self, batches: list[list[Cell]], label: str) -> None:
        def killed(place: int) -> list[Outcome]:
            return [_KILLED] * len(batches[place])

        for place, outcomes in stream_bags(self._bags(batches), label, len(batches), killed):
            for cell, outcome in zip(batches[place], outcomes, strict=True):
                self._outcomes[cell] = outcome
                if self._folder and outcome.error is None:  # A rerun tries a failed cell again.
                    self._folder.write_json(self._file(cell), asdict(outcome))

    def _batches(self) -> list[list[Cell]]:
        """The cells of each task, largest data set first, so that no long task ends last."""
        teams = form_teams(self._estimators)
        batches = (
            [cell for rule in team if (cell := Cell(dataset, rule, fold)) not in self._outcomes]
            for dataset in sorted(self._data, key=lambda name: -prod(self._data[name].shape))
            for team in teams
            for fold in range(len(self._data[dataset].folds))
        )
        return [batch for batch in batches if batch]

    def _bags(self, batches: list[list[Cell]]) -> Iterator[Bag]:
        """A Bag of outcomes for each data set in turn, so that workers hold only those in use."""
        for dataset, own in groupby(batches, lambda batch: batch[0].dataset):
            folds = bag_of(
                _FoldWork(batch[0].fold, [self._estimators[cell.rule] for cell in batch])
                for batch in own
            )
            yield map_items(folds, _score_fold, self._data[dataset])

    def _load(self, folder: FolderWriter) -> None:
        saved = set(folder.names())
        for cell in self._cells:
            if (file := self._file(cell)) in saved:
                with suppress(InputError, TypeError):  # A damaged cell is computed again.
                    self._outcomes[cell] = Outcome(**folder.read_json(file))

    def _file(self, cell: Cell) -> str:
        """Named by content, so that a rerun with other rules or files reuses what still holds."""
        content = self._data[cell.dataset].fingerprint.encode() + self._pickles[cell.rule]
        return f"{_SAVED}{hashlib.sha256(content).hexdigest()[:32]}-{cell.fold}.json"
