"""What a user says about a labelled table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from knn_dask.common.paths import PathLike
from knn_dask.io.options import ReadOptions
from knn_dask.io.sources import find_sources


@dataclass(frozen=True)
class TableRequest:
    """Which file to learn from, and how to read it.

    Attributes:
        groups, time, weights, id: Columns that give each row's subject, moment, weight and name.
        task: "classification" or "regression", where the target must not decide it.
    """

    path: PathLike
    target: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    groups: str | None = None
    shard_rows: int | None = None
    time: str | None = None
    weights: str | None = None
    id: str | None = None
    task: str | None = None

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        return [source.url for source in find_sources(self.path)]
