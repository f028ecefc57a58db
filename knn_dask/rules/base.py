"""What a rule is, and what it may ask of the training set."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.errors import InputError
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.vote import Ballot

#: The note that holds the points' own values, for rules that read coordinates.
COORDINATES = "coordinates"

_T = TypeVar("_T")


class Training(Protocol):
    """Scaled training rows, held in one piece or in shards."""

    @property
    def n_classes(self) -> int: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def sharded(self) -> bool: ...

    def each(self, function: Callable[[Rows], _T]) -> list[_T]:
        """The function's result on every shard."""

    def noted(self, key: str, function: Callable[[Rows], Floats]) -> Self:
        """The training set with a note on every row, unless it has one by this key."""

    def noted_from_neighbors(
        self, key: str, k: int, function: Callable[[NeighborTable, Rows], Floats]
    ) -> Self:
        """Like `noted`, from each row's k nearest other rows."""


AnyTraining = TypeVar("AnyTraining", bound=Training)


@dataclass(frozen=True)
class Rule(ABC):
    """A way to turn a neighbour table into votes. Its fields are its parameters."""

    euclidean_only: ClassVar[bool] = False
    #: Whether the rule must look at the training rows again once the neighbours are known.
    surveys: ClassVar[bool] = False
    reads_coordinates: ClassVar[bool] = False

    @property
    def learns_from_labels(self) -> bool:
        """If so, leaving one row out of the search still leaks its label: score in folds."""
        return False

    def check(self, metric: str, sharded: bool) -> None:
        """Refuse a setting that the rule cannot work in, before any work is done."""
        if self.euclidean_only and metric != "euclidean":
            raise InputError(f"This rule is Euclidean: it cannot use the {metric} metric.")

    def learn(self, training: AnyTraining) -> tuple[Self, AnyTraining]:
        """The fitted rule, and the training set with the notes that `ballot` will read."""
        return self, training

    def survey(self, index: Index, queries: Floats, table: NeighborTable, classes: int) -> Floats:
        """Values for the entries from one shard's rows; the shards' are merged as minima."""
        return np.empty((0, 0))

    @abstractmethod
    def ballot(self, table: NeighborTable, classes: int, surveyed: Floats) -> Ballot:
        """How the table's entries vote, whatever k is."""


def one_hot(labels: Ints, classes: int) -> Floats:
    """Crisp memberships, (len(labels), classes)."""
    memberships = np.zeros((len(labels), classes))
    memberships[np.arange(len(labels)), labels] = 1.0
    return memberships
