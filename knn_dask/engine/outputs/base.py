"""What an output is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from knn_dask.common.arrays import Answer
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found


class Output(ABC):
    """Something more to say about each query, from the searches that predict it."""

    def check(self, searches: Sequence[Search]) -> None:  # noqa: B027
        """Refuse a model that cannot give this output."""

    def itemise(self, depth: int) -> int:
        """How many of each point's duplicate rows it must see one by one."""
        return 0

    @abstractmethod
    def of_search(self, found: Found) -> Answer:
        """Its arrays from one search, under names of its own."""

    @abstractmethod
    def finish(self, answers: Sequence[Answer]) -> Answer:
        """Its arrays from those of all the model's searches."""
