"""What a kind of column must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, Self

import pandas as pd

from knn_dask.common.arrays import Arrays, Float32Array, FloatArray
from knn_dask.tables.parsing.cells import Cells

Role = Literal["value", "moment", "season", "weekday", "hour", "text", "list"]


@dataclass(frozen=True)
class Convention:
    """How a column's values were written in training. Queries are read in the same way."""

    unit: str = ""
    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Column(ABC):
    """A column that a model knows. It gives numeric features and, if it is `coded`, a code.

    Attributes:
        kind: What reports and stored models call such columns.
        coded: Whether the last feature is the code of one of the `categories`.
    """

    name: str
    kind: ClassVar[str]
    coded: ClassVar[bool] = False

    @classmethod
    def summarise(cls, cells: pd.Series) -> Any:
        """What `learn` needs to know of one shard's cells. It is small and can be pickled."""
        return None

    @classmethod
    def learn(cls, name: str, summaries: Sequence[Any], convention: Convention) -> Self:
        """The column, which must not depend on how its rows were ordered or divided."""
        return cls(name)

    @classmethod
    def learn_plain(cls, name: str, summaries: Sequence[Any], convention: Convention) -> Self:
        """The `plain` column, which some kinds can learn more quickly."""
        return cls.learn(name, summaries, convention).plain()

    @property
    def roles(self) -> tuple[Role, ...]:
        """What each numeric feature stands for. The first is NaN where the cell is a gap."""
        return ("value",)

    @property
    def categories(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def read(self, cells: Cells, date_order: str | None) -> Any:
        """A file's cells as values that `encode` takes. `date_order` is that of the file."""

    @abstractmethod
    def encode(self, cells: pd.Series) -> FloatArray | Float32Array:
        """A row of features for each cell, which depends on that cell alone."""

    def decode(self, features: FloatArray) -> Any:
        """The cells that gave these features, or None if they cannot be recovered."""
        return None

    def plain(self) -> Self:
        """Without the last numeric features, if only the automatic rule uses those."""
        return self

    def extended(self, cells: pd.Series) -> Self:
        """Ready for more training rows, with every feature and code keeping its meaning."""
        return self

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """The settings for JSON, and any learned arrays."""
        return asdict(self), {}

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        """From what `stored` gave. Format 1 has only a name and categories."""
        return cls(str(settings["name"]))
