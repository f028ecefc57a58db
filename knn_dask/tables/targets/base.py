"""What every kind of target provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.vote import Ballot, Ks


class Target(ABC):
    """Turns the user's values into *labels*, and weighted neighbours into *answers*.

    An answer is a vector of `width` numbers, and a weighted mean of answers is an answer.
    """

    task: ClassVar[str]
    #: The measure that chooses k unless another is named.
    scoring: ClassVar[str]

    @classmethod
    @abstractmethod
    def encode(cls, y: Any) -> tuple["Target", NDArray[Any]]:
        """The target that suits `y`, and each row's label."""

    @property
    @abstractmethod
    def n_classes(self) -> int:
        """0 if there are none."""

    @property
    def width(self) -> int:
        return max(self.n_classes, 1)

    @abstractmethod
    def weighted(self, class_weight: Any, labels: NDArray[Any], weights: FloatArray | None) -> Self:
        """With the class weights that the user's `class_weight` means for these rows."""

    @abstractmethod
    def decode(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Labels as the user gave them."""

    def as_voters(self, rows: Rows) -> Rows:
        """Training rows with the labels that they vote for."""
        return rows

    @abstractmethod
    def combine(self, table: NeighborTable, ballot: Ballot, ks: Ks) -> FloatArray:
        """The answers, (queries, ks, width)."""

    @abstractmethod
    def influence(self, table: NeighborTable, ballot: Ballot, k: int) -> FloatArray:
        """Each entry's part in its query's answer; a query's parts sum to 1."""

    @abstractmethod
    def entry_labels(self, table: NeighborTable) -> NDArray[Any]:
        """The label that each entry votes for."""

    @abstractmethod
    def columns(self, answers: FloatArray) -> Answer:
        """What a user is told of answers, (queries, width): the `prediction`, and maybe more."""

    @abstractmethod
    def ideal(self, labels: NDArray[Any]) -> FloatArray:
        """The answers without error. An answer's loss is its squared distance from these."""

    @abstractmethod
    def constant_answer(self, labels: NDArray[Any], weights: FloatArray | None) -> FloatArray:
        """The best answer that ignores the query."""

    @abstractmethod
    def strata(self, labels: NDArray[Any]) -> IntArray:
        """Small numbers that folds and samples keep in proportion."""

    @abstractmethod
    def importance(self, labels: NDArray[Any]) -> FloatArray:
        """How much each row counts in a choice, by its label alone."""

    @abstractmethod
    def sum_losses(
        self,
        answers: FloatArray,
        labels: NDArray[Any],
        weights: FloatArray,
        part: IntArray,
        parts: int,
    ) -> FloatArray:
        """For answers (rows, ks, width), sums over each part of the rows: (parts, ks, ...)."""

    @abstractmethod
    def totals(self, sums: FloatArray) -> Any:
        """What `sum_losses` gave, by name, as the measures read it."""
