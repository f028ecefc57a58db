"""The interface of a fitted column, and the column that had no values in training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, Float32Array, FloatArray
from knn_dask.tables.parsing.cells import Cells

#: What a feature represents. A "moment" is a timestamp; the next three are its cycles.
Role = Literal["value", "moment", "season", "weekday", "hour", "text", "list"]


@dataclass(frozen=True)
class ValueFormat:
    """How a column's values were written in training. Queries are read in the same way."""

    unit: str = ""
    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Column(ABC):
    """A fitted column. It encodes cells as numeric features and, if `coded`, a category code."""

    name: str
    #: The name of this class in reports and stored models.
    kind: ClassVar[str]
    #: Whether the last feature is the code of one of the `categories`.
    coded: ClassVar[bool] = False

    @classmethod
    def summarise(cls, cells: pd.Series) -> Any:
        """Compute the small, picklable statistics of one shard that `fit` needs."""
        return None

    @classmethod
    def fit(cls, name: str, summaries: Sequence[Any], value_format: ValueFormat) -> Self:
        """Fit the column. The result must not depend on how the rows were ordered or sharded."""
        return cls(name)

    @classmethod
    def fit_plain(cls, name: str, summaries: Sequence[Any], value_format: ValueFormat) -> Self:
        """Equivalent to `fit(...).plain()`, which some kinds can compute more quickly."""
        return cls.fit(name, summaries, value_format).plain()

    @property
    def roles(self) -> tuple[Role, ...]:
        """The role of each numeric feature. The first is NaN where the cell is missing."""
        return ("value",)

    @property
    def categories(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def read(self, cells: Cells, date_order: str | None) -> Any:
        """Convert a file's cells to values for `encode`. `date_order` is that of the file."""

    @abstractmethod
    def encode(self, cells: pd.Series) -> FloatArray | Float32Array:
        """Return a row of features for each cell, which depends on that cell alone."""

    def encode_plain(self, cell: Any) -> float | None:
        """Encode a cell that needs no parsing and has one feature. Return None for any other.

        For a few rows this is far quicker than any call of pandas.
        """
        return None

    def decode(self, features: FloatArray) -> Any:
        """Invert `encode`, or return None if the cells cannot be recovered."""
        return None

    def plain(self) -> Self:
        """Drop the trailing numeric features that only the automatic rule uses."""
        return self

    def extended(self, cells: pd.Series) -> Self:
        """Adapt to more training rows. Every existing feature and code keeps its meaning."""
        return self

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """The settings for JSON, and any learned arrays."""
        return asdict(self), {}

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        """Invert `stored`. Format 1 has only a name and categories."""
        return cls(str(settings["name"]))


@dataclass(frozen=True)
class EmptyColumn(Column):
    """A column that had no values in training. Any value in a query is treated as missing."""

    kind = "empty"

    def read(self, cells: Cells, date_order: str | None) -> FloatArray:
        return np.full(len(cells.raw), np.nan)

    def encode(self, cells: pd.Series) -> FloatArray:
        return np.full((len(cells), 1), np.nan)

    def decode(self, features: FloatArray) -> FloatArray:
        return features[:, 0]
