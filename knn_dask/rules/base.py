"""What a rule is, what it may ask of the training set, and what it sees of a query."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from knn_dask.common.arrays import Arrays, BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.vote import Ballot

#: The name of the points' own values among their data, for rules that read coordinates.
COORDINATES = "coordinates"

_T = TypeVar("_T")


class OnShards(Protocol):
    """A matrix whose lines stay with the shards that they describe."""

    def gather(self) -> list[FloatArray]: ...


#: A matrix with a line for each training row. Identical rows of one class need equal lines.
RowData: TypeAlias = FloatArray | OnShards


class Training(Protocol):
    """Scaled training rows, held in one piece or in shards."""

    @property
    def n_classes(self) -> int: ...

    @property
    def metric(self) -> Metric: ...

    def __len__(self) -> int: ...

    def each(self, function: Callable[[Rows], _T]) -> list[_T]:
        """The function's result on every shard."""

    def per_row(self, function: Callable[[Rows], FloatArray]) -> RowData:
        """A line for each row, from the row itself."""

    def from_neighbors(
        self, k: int, function: Callable[[NeighborTable, Rows], FloatArray]
    ) -> RowData:
        """A line for each row, from its k nearest other rows."""

    def each_table(
        self,
        k: int,
        function: Callable[[NeighborTable, Rows], _T],
        asking: BoolArray | None = None,
        among: BoolArray | None = None,
    ) -> list[_T]:
        """The function's result on blocks of the `asking` rows, in no set order.

        Their neighbours are the k nearest other rows `among` some. Both default to all rows.
        """

    def derived(self, data: RowData, function: Callable[[FloatArray], FloatArray]) -> RowData:
        """A line for each row, from its line of `data`."""

    def collect(self, data: RowData) -> FloatArray:
        """The lines of all rows, in this process."""

    def with_row_data(self, name: str, data: RowData) -> Self:
        """The same rows, whose neighbour tables now have this `row_data`."""

    def where(self, chosen: BoolArray) -> Self:
        """Some of the rows, with their data, under the same scaling."""

    def sample(self, most: int) -> IntArray:
        """The positions of up to so many rows, in an order that only their content decides."""

    def take(self, positions: IntArray) -> Rows:
        """A few scaled rows, in this process."""

    def once(self, name: str, make: Callable[[], _T]) -> _T:
        """What `make` gives, remembered for other rules and other k on the same rows."""


@dataclass(frozen=True)
class Learned:
    """What fitting leaves behind. All of it is stored, so loading a model never learns.

    Attributes:
        row_data: With a line for every training row, kept or not.
        kept: The rows that may be neighbours, if not all.
    """

    arrays: Arrays = field(default_factory=dict)
    row_data: Mapping[str, RowData] = field(default_factory=dict)
    kept: BoolArray | None = None


@dataclass(frozen=True)
class Shapes:
    """The shape of each learned array, and the width of each kind of row data."""

    arrays: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    row_data: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Neighborhood:
    """Some scaled queries with their neighbours, and what one fitted rule knows of them."""

    table: NeighborTable
    queries: Rows
    metric: Metric
    n_classes: int
    learned: Arrays
    #: What `Rule.survey` gave, a line an entry.
    surveyed: FloatArray
    #: Sets this rule's row data apart from that of others in the same search.
    prefix: str = ""

    def row_data(self, name: str) -> FloatArray:
        """A line an entry."""
        return self.table.row_data(self.prefix + name)

    def point_data(self, name: str) -> FloatArray:
        """A line for each of the table's points, for data too wide to repeat for every entry."""
        return self.table.points.data[self.prefix + name]


@dataclass(frozen=True)
class Rule(ABC):
    """A way to turn a neighbour table into votes. Its fields are its parameters."""

    #: Whether users are offered it. A vote that only serves the automatic rule is not.
    listed: ClassVar[bool] = True
    needs_classes: ClassVar[bool] = True
    euclidean_only: ClassVar[bool] = False
    #: Whether the rule must look at the training rows again once the neighbours are known.
    surveys: ClassVar[bool] = False
    reads_coordinates: ClassVar[bool] = False
    #: Promises that let a sweep fit once, and cast one ballot, for all its k.
    fit_ignores_k: ClassVar[bool] = False
    ballot_ignores_k: ClassVar[bool] = False
    #: Among which `fit` chooses k.
    ks_to_try: ClassVar[Sequence[int]] = range(1, 101)

    @property
    def learns(self) -> bool:
        return type(self).fit is not Rule.fit

    @property
    def learns_from_labels(self) -> bool:
        """If so, leaving one row out of the search still leaks its label: score in folds."""
        return self.learns

    @property
    def leading_coordinates(self) -> int | None:
        """If the rule reads only the first few coordinates, how many: shards send no more."""
        return None if self.reads_coordinates else 0

    def check(self, metric: str, sharded: bool) -> None:
        """Refuse a setting that the rule cannot work in, before any work is done."""
        if self.euclidean_only and metric != "euclidean":
            raise InputError(f"This rule is Euclidean: it cannot use the {metric} metric.")

    def fit(self, training: Training, k: int) -> Learned:
        return Learned()

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        """What a stored model must hold for this rule, or be refused as damaged."""
        return Shapes()

    def depth(self, k: int, learned: Arrays) -> int:
        """How many of the nearest rows `ballot` reads."""
        return k

    def survey(self, index: Index, found: Neighborhood) -> FloatArray:
        """Values for the entries from one shard's rows; the shards' are merged as minima."""
        return np.empty((0, 0))

    @abstractmethod
    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        """How the entries vote. Unless `ballot_ignores_k`, the table has exactly its `depth`."""


def one_hot(labels: IntArray, classes: int) -> FloatArray:
    """Crisp memberships, (len(labels), classes)."""
    memberships = np.zeros((len(labels), classes))
    memberships[np.arange(len(labels)), labels] = 1.0
    return memberships
