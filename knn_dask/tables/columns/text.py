"""Free text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import Arrays, Float32Array, IntArray
from knn_dask.tables.columns.base import Column, Convention, Role
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.series import factorized
from knn_dask.tables.parsing.spellings import Notation, Spellings
from knn_dask.tables.topics import Topics, sample_texts

MOST_TOPICS = 128
_ROLE: Role = "text"


@dataclass(frozen=True)
class TextColumn(Column):
    """The order of magnitude of the text's length, then its weight on each topic."""

    topics: Topics
    kind = "text"

    @classmethod
    def summarise(cls, cells: pd.Series) -> list[str]:
        return sample_texts(_distinct(cells)[1].drop_null().to_pylist())

    @classmethod
    def learn(cls, name: str, summaries: Sequence[list[str]], convention: Convention) -> Self:
        return cls(name, Topics.learn([text for part in summaries for text in part], MOST_TOPICS))

    @property
    def roles(self) -> tuple[Role, ...]:
        return (_ROLE,) * (1 + len(self.topics))

    def read(self, cells: Cells, date_order: str | None) -> Any:
        return cells.text().to_pandas()

    def encode(self, cells: pd.Series) -> Float32Array:
        found, texts = _distinct(cells)
        features = np.empty((len(texts), len(self.roles)), np.float32)
        features[:, 0] = np.log2(pc.utf8_length(texts).to_numpy(False)).round(3)
        features[:, 1:] = self.topics.weigh(texts)
        return features[found]

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        return {"name": self.name}, self.topics.stored()

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(str(settings["name"]), Topics.restored(arrays))


def _distinct(cells: pd.Series) -> tuple[IntArray, pa.Array]:
    """Each cell's place among the tidied texts. The last of those is null, for the gaps."""
    found, distinct = factorized(cells)
    used = np.bincount(found[found >= 0], minlength=len(distinct)) > 0
    written = pa.array([*distinct, None], pa.string(), mask=np.append(~used, True))
    return found, Spellings(written, Notation()).words
