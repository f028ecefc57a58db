"""The labels of a file, of which people spell the same one in several cases."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.data.limits import MAX_CLASSES
from knn_dask.data.parsing.decision import ColumnType

_SHORT_WORDS = ("no", "ok")
_SHORTEST_WORD = 3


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
        merged = sorted(self._merged)
        apart = [name for names in self._clashes if not {*names} & {*merged} for name in names]
        notes = []
        if merged:
            kept = sorted(set(self._merged.values()))
            notes.append(f"Read the labels {listed(merged)} as {listed(kept)}: only case differs.")
        if apart:
            notes.append(f"The labels {listed(apart)} differ only in case, and are kept apart.")
        return notes

    @cached_property
    def _clashes(self) -> list[list[str]]:
        """The sets of labels that differ only in case, each with its commonest first."""
        alike = defaultdict(list)
        for name in sorted(self._counts, key=lambda name: (-self._counts[name], name)):
            alike[name.casefold()].append(name)
        return [] if self._declared else [names for _, names in sorted(alike.items()) if names[1:]]

    @cached_property
    def _merged(self) -> dict[str, str]:
        """Case is taken for a slip only in words. In letters and genotypes it has a meaning."""
        spellings = [name for names in self._clashes for name in names]
        if not (any(map(_is_word, spellings)) and all(map(_has_usual_case, spellings))):
            return {}
        return {name: first for first, *others in self._clashes if first[1:] for name in others}


def _is_word(label: str) -> bool:
    letters = [letter for letter in label.casefold() if letter.isalpha()]
    is_long = len(letters) >= _SHORTEST_WORD and len(set(letters)) > 1
    return is_long or label.casefold() in _SHORT_WORDS


def _has_usual_case(label: str) -> bool:
    return all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize())
        for word in label.split()
    )
