"""The base class of voting rules, and what they are given for fitting and for voting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from knn_dask.common.arrays import Arrays, BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.vote import VoteSpec

#: The key of the points' coordinates in `Points.data`, for rules that read them.
COORDINATES = "coordinates"

_T = TypeVar("_T")


class OnShards(Protocol):
    """A matrix whose rows are stored with the shards that they describe."""

    def gather(self) -> list[FloatArray]: ...


#: A matrix with a row for each training row. Identical rows of one class need equal values.
RowData: TypeAlias = FloatArray | OnShards


#: Applies a function to the index of every shard, and returns the results.
ShardMap: TypeAlias = Callable[[Callable[[Index], Any]], list[Any]]


class RuleTrainingSet(Protocol):
    """The scaled training rows that a rule is fitted on, whole or in shards."""

    @property
    def n_classes(self) -> int: ...

    @property
    def metric(self) -> Metric: ...

    def __len__(self) -> int: ...

    def map_shards(self, function: Callable[[Rows], _T]) -> list[_T]:
        """Apply the function to every shard, and return the results."""

    def map_rows(self, function: Callable[[Rows], FloatArray]) -> RowData:
        """Compute row data from the rows themselves."""

    def map_neighbors(
        self, k: int, function: Callable[[NeighborTable, Rows], FloatArray]
    ) -> RowData:
        """Compute row data from each row's k nearest other rows."""

    def map_neighbor_tables(
        self,
        k: int,
        function: Callable[[NeighborTable, Rows], _T],
        asking: BoolArray | None = None,
        among: BoolArray | None = None,
    ) -> list[_T]:
        """Apply the function to the neighbour tables of blocks of rows, in no set order.

        `asking` selects the query rows, and `among` the rows that may be their neighbours. Both
        default to all rows. No row is its own neighbour.
        """

    def map_row_data(self, data: RowData, function: Callable[[FloatArray], FloatArray]) -> RowData:
        """Compute row data from other row data."""

    def collect(self, data: RowData) -> FloatArray:
        """Bring row data into this process, as one array."""

    def with_row_data(self, name: str, data: RowData) -> Self:
        """Return a copy whose neighbour tables carry this row data."""

    def where(self, chosen: BoolArray) -> Self:
        """Select some rows, with their row data and the same scaling."""

    def sample(self, max_rows: int, /) -> IntArray:
        """The positions of a sample, in an order that depends only on the rows' content."""

    def take(self, positions: IntArray) -> Rows:
        """Bring a few scaled rows into this process."""

    def cached(self, name: str, make: Callable[[], _T]) -> _T:
        """Call `make` once, and reuse its result for other rules and other k on these rows."""


@dataclass(frozen=True)
class Learned:
    """The fitted state of a rule. All of it is stored, so loading a model never refits."""

    arrays: Arrays = field(default_factory=dict)
    #: Covers every training row, kept or not.
    row_data: Mapping[str, RowData] = field(default_factory=dict)
    #: The rows that may be neighbours. None means all.
    kept: BoolArray | None = None


@dataclass(frozen=True)
class LearnedShapes:
    """The shape of each learned array, and the width of each kind of row data."""

    arrays: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    row_data: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Neighborhood:
    """Scaled queries with their neighbours, and the fitted state of one rule."""

    table: NeighborTable
    queries: Rows
    metric: Metric
    n_classes: int
    learned: Arrays
    #: The result of `Rule.second_pass`, with a row for each entry.
    second_pass_values: FloatArray
    #: Distinguishes this rule's row data from that of other rules that share the search.
    prefix: str = ""

    def row_data(self, name: str) -> FloatArray:
        """The learned row data of each entry."""
        return self.table.row_data(self.prefix + name)

    def point_data(self, name: str) -> FloatArray:
        """The learned row data of each point, for data too wide to repeat for every entry."""
        return self.table.points.data[self.prefix + name]


@dataclass(frozen=True)
class Rule(ABC):
    """A way to turn a neighbour table into votes. Its fields are its parameters."""

    #: Whether users can choose it. Rules that only serve the automatic model are not listed.
    listed: ClassVar[bool] = True
    needs_classes: ClassVar[bool] = True
    euclidean_only: ClassVar[bool] = False
    #: Whether the rule must look at the training rows again once the neighbours are known.
    needs_second_pass: ClassVar[bool] = False
    reads_coordinates: ClassVar[bool] = False
    #: If true, a sweep calls `fit`, or `vote_spec`, once for all values of k.
    fit_ignores_k: ClassVar[bool] = False
    vote_ignores_k: ClassVar[bool] = False
    #: The values tried when k is chosen automatically.
    ks_to_try: ClassVar[Sequence[int]] = range(1, 101)

    @property
    def learns(self) -> bool:
        return type(self).fit is not Rule.fit

    @property
    def learns_from_labels(self) -> bool:
        """If true, leave-one-out still leaks a row's label, so the rule is scored in folds."""
        return self.learns

    @property
    def has_weight(self) -> bool:
        """Whether neighbours count at all. If not, the automatic rule's baseline answers alone."""
        return True

    @property
    def leading_coordinates(self) -> int | None:
        """How many leading coordinates the rule reads, or None for all. Shards send no more."""
        return None if self.reads_coordinates else 0

    def check(self, metric: str) -> None:
        """Refuse a setting that the rule cannot work in, before any work is done."""
        if self.euclidean_only and metric != "euclidean":
            raise InputError(f"This rule is Euclidean: it cannot use the {metric} metric.")

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        return Learned()

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        """The shapes of the fitted state, against which a stored model is checked for damage."""
        return LearnedShapes()

    def depth(self, k: int, learned: Arrays) -> int:
        """How many neighbours `vote_spec` reads."""
        return k

    @property
    def iterates_over_shards(self) -> bool:
        """Whether `second_pass` on shards needs the result of `bound_second_pass`."""
        return False

    def bound_second_pass(self, map_shards: ShardMap, found: Neighborhood) -> FloatArray:
        """Upper bounds on the second pass's values, from any number of passes over the shards.

        `second_pass` finds them as the `second_pass_values` of its neighbourhood.
        """
        return np.empty((0, 0))

    def second_pass(self, index: Index, found: Neighborhood) -> FloatArray:
        """Compute values for the entries from one shard. The minimum over the shards is used."""
        return np.empty((0, 0))

    @abstractmethod
    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        """Say how the entries vote. Unless `vote_ignores_k`, the table is trimmed to `depth`."""


def one_hot(labels: IntArray, classes: int) -> FloatArray:
    """Crisp memberships, (len(labels), classes)."""
    memberships = np.zeros((len(labels), classes))
    memberships[np.arange(len(labels)), labels] = 1.0
    return memberships
