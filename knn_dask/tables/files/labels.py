"""The labels of a file, of which people spell the same one in several cases."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.categories import group_by, merge_variants
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.parsing.column_type import ColumnType


class LabelSpellings:
    """Counts the labels, and gives each class its commonest spelling: Yes and yes are one."""

    def __init__(self, table: str, name: str, column: ColumnType) -> None:
        self.n_labelled = 0
        self._table = table
        self._name = name
        self._declared = bool(column.categories)
        self._counts = Counter[str]()

    def add(self, labels: pa.Array) -> None:
        self.n_labelled += len(labels) - labels.null_count
        if pa.types.is_dictionary(labels.type):
            rows = np.bincount(labels.indices.drop_null(), minlength=len(labels.dictionary))
            self._counts.update(
                dict(zip(labels.dictionary.to_pylist(), rows.tolist(), strict=True))
            )
        if len(self._counts) > MAX_CLASSES or pa.types.is_string(labels.type):
            raise InputError(
                f"{self._table}, column {quoted(self._name)}: free text, or more than the limit of "
                f"{MAX_CLASSES:,} classes, is neither a class nor a number for regression; "
                "name the column to predict with --target."
            )

    def as_array(self, labels: pa.ChunkedArray) -> NDArray[Any]:
        """Labels without gaps, in their own type."""
        if not pa.types.is_dictionary(labels.type):
            return np.asarray(labels.to_numpy())
        encoded = labels.combine_chunks()
        names = [self._merged.get(name, name) for name in encoded.dictionary.to_pylist()]
        return np.asarray(np.array(names, object)[encoded.indices.to_numpy()])

    def notes(self) -> list[str]:
        notes = []
        if self._merged:
            kept = sorted(set(self._merged.values()))
            notes.append(
                f"Read the labels {listed(sorted(self._merged))} as {listed(kept)}: "
                "only their case or a final period differs."
            )
        apart = group_by(self._spellings.keys() - self._merged.keys(), str.casefold)
        if names := sorted(name for names in apart for name in names):
            notes.append(f"The labels {listed(names)} differ only in case, and are kept apart.")
        return notes

    @property
    def _spellings(self) -> Counter[str]:
        """Labels that a file declares are never merged."""
        return Counter() if self._declared else self._counts

    @cached_property
    def _merged(self) -> dict[str, str]:
        return merge_variants(self._spellings)
