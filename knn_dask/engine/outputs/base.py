"""What an output is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from knn_dask.common.arrays import Answer
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found
from knn_dask.engine.training_index import TrainingIndex


class Output(ABC):
    """Something more to say about each query, from the searches that predict it."""

    #: How many of the nearest rows it reads, if that is more than the members do.
    least_depth: ClassVar[int] = 1

    def check(self, searches: Sequence[Search]) -> None:  # noqa: B027
        """Refuse a model that cannot give this output."""

    def prepared(self, index: TrainingIndex) -> TrainingIndex:
        """The index, with any row data that this output reads."""
        return index

    def itemise(self, depth: int) -> int:
        """How many of each point's duplicate rows it must see one by one."""
        return 0

    @abstractmethod
    def of_search(self, found: Found) -> Answer:
        """Its arrays from one search, under names of its own."""

    @abstractmethod
    def finish(self, answers: Sequence[Answer]) -> Answer:
        """Its arrays from those of all the model's searches."""
