"""The labels of a file, of which people spell the same one in several cases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.data.limits import MAX_CLASSES
from knn_dask.data.parsing.decision import ColumnType
from knn_dask.data.vocabulary import without_slips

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
        notes = []
        if self._merged:
            kept = sorted(set(self._merged.values()))
            notes.append(
                f"Read the labels {listed(sorted(self._merged))} as {listed(kept)}: "
                "only their case or a final period differs."
            )
        apart = _alike([name for name in self._spellings if name not in self._merged], str.casefold)
        if names := sorted(name for names in apart for name in names):
            notes.append(f"The labels {listed(names)} differ only in case, and are kept apart.")
        return notes

    @cached_property
    def _spellings(self) -> list[str]:
        """The commonest first. Those that a file declares are no slips."""
        names = sorted(self._counts, key=lambda name: (-self._counts[name], name))
        return [] if self._declared else names

    @cached_property
    def _merged(self) -> dict[str, str]:
        """Case is taken for a slip only in words. In letters and genotypes it has a meaning."""
        clashing = [name for names in _alike(self._spellings, _folded) for name in names]
        sloppy = any(map(_is_word, clashing)) and all(map(_has_usual_case, clashing))
        classes = _alike(self._spellings, _folded if sloppy else without_slips)
        return {name: first for first, *others in classes for name in others}


def _alike(labels: Sequence[str], key: Callable[[str], str]) -> list[list[str]]:
    """The sets of several labels that have one key."""
    by_key = defaultdict(list)
    for label in labels:
        by_key[key(label)].append(label)
    return [names for names in by_key.values() if len(names) > 1]


def _folded(label: str) -> str:
    text = without_slips(label)
    return text.casefold() if len(text) > 1 else text


def _is_word(label: str) -> bool:
    letters = [letter for letter in label.casefold() if letter.isalpha()]
    is_long = len(letters) >= _SHORTEST_WORD and len(set(letters)) > 1
    return is_long or label.casefold() in _SHORT_WORDS


def _has_usual_case(label: str) -> bool:
    return all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize())
        for word in label.split()
    )
