"""Categorical columns."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.categories import (
    Vocabulary,
    category_text,
    factorize_as_text,
    may_have_variants,
    merge_variants,
)
from knn_dask.tables.columns.base import Column, Role, ValueFormat
from knn_dask.tables.columns.text import Topics
from knn_dask.tables.limits import MAX_CATEGORIES
from knn_dask.tables.parsing.cells import Cells

#: The codes for a missing value, a category not seen in training, and the first known category.
MISSING, UNSEEN, FIRST_CATEGORY = range(3)

MAX_CATEGORY_TOPICS = 24
_ROLE: Role = "text"
#: Categories are dirty if there are many, they are words, and enough rows have a rare one.
MIN_DIRTY_CATEGORIES = 30
MAX_RARE_ROWS = 4
MIN_RARE_SHARE = 0.02
MIN_WORD_BYTES = 6
MIN_LETTER_SHARE = 0.7
#: Fewer categories are also dirty if they are as long as sentences.
MIN_SENTENCES = 10
MIN_SENTENCE_BYTES = 25
#: The share of letters and the mean length are estimated from about this many categories.
_SAMPLE_CATEGORIES = 1000

#: The number of rows with each category. The key None counts missing values.
CategoryCounts = Counter[str | None]


@dataclass(frozen=True)
class NominalColumn(Column):
    """Encodes a category as a code. Dirty ones, such as job titles with typos, also get topics."""

    names: tuple[str, ...] = ()
    #: Whether variant spellings match. They do not in models of format 1.
    loose: bool = True
    #: Whether training had missing values.
    gaps: bool = True
    topics: Topics | None = None
    kind = "nominal"
    coded = True

    @classmethod
    def summarise(cls, cells: pd.Series) -> CategoryCounts:
        indices, distinct = factorize_as_text(cells)
        counts = CategoryCounts()
        for text, rows in zip([None, *distinct], np.bincount(indices + np.int64(1)), strict=False):
            if rows:
                counts[text] += int(rows)
        return counts

    @classmethod
    def fit(cls, name: str, summaries: Sequence[CategoryCounts], value_format: ValueFormat) -> Self:
        column = cls.fit_plain(name, summaries, value_format)
        if not _are_dirty(column.names, summaries):
            return column
        return replace(column, topics=Topics.fit(column.names, MAX_CATEGORY_TOPICS) or None)

    @classmethod
    def fit_plain(
        cls, name: str, summaries: Sequence[CategoryCounts], value_format: ValueFormat
    ) -> Self:
        seen = {text for part in summaries for text in part}
        names = sorted(text for text in seen if text is not None)
        _check_count(name, names)
        return cls(name, _without_variants(names, summaries), gaps=None in seen)

    @property
    def categories(self) -> tuple[str, ...]:
        return self.names

    @property
    def roles(self) -> tuple[Role, ...]:
        return (_ROLE,) * len(self.topics or ())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.names, loose=self.loose)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: MISSING} | {text: n for n, text in enumerate(self.names, FIRST_CATEGORY)}

    def read(self, cells: Cells, date_order: str | None) -> pd.Categorical:
        spellings, indices = cells.distinct
        written = spellings.written if cells.stored_kind == "text" else spellings.text
        names = self._vocabulary.respell(written.to_pylist(), cells.notation.missing)
        codes, distinct = pd.factorize(np.array(names, object))
        return pd.Categorical.from_codes(codes[indices], pd.Index(distinct, dtype=object))

    def encode(self, cells: pd.Series) -> FloatArray:
        indices, names = self._respell(cells)
        features = np.array([self._codes.get(text, UNSEEN) for text in names], float)[:, None]
        if self.topics:
            features = np.hstack([self.topics.transform(pa.array(names, pa.string())), features])
        return features[indices]

    def encode_plain(self, cell: Any) -> float | None:
        if self.topics:
            return None
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return MISSING if self.gaps or not self._vocabulary.missing_marker else None
        # The text of a fraction depends on its column's dtype.
        is_plain = isinstance(cell, str | int) or (isinstance(cell, float) and cell.is_integer())
        return self._codes.get(category_text(cell)) if is_plain else None

    def _respell(self, cells: pd.Series) -> tuple[IntArray, list[str | None]]:
        """Return each cell's index into a list of matched names. The last is for missing values."""
        indices, distinct = factorize_as_text(cells)
        if not self.loose:
            return indices, [*distinct, None]
        # pandas.read_csv reads a category such as None or NA as a missing value.
        may_be_lost = not self.gaps and not isinstance(cells.dtype, pd.CategoricalDtype)
        missing = self._vocabulary.missing_marker if may_be_lost else None
        return indices, [*self._vocabulary.respell(distinct), missing]

    def decode(self, features: FloatArray) -> pd.Categorical:
        codes = np.maximum(features[:, -1].astype(np.int64) - FIRST_CATEGORY, -1)
        return pd.Categorical.from_codes(codes, pd.Index(self.names, dtype=object))

    def plain(self) -> Self:
        return replace(self, topics=None) if self.topics else self

    def extended(self, cells: pd.Series) -> Self:
        indices, names = self._respell(cells)
        used = {names[index] for index in np.unique(indices)}
        new = sorted(text for text in used if text is not None and text not in self._codes)
        if self.loose:
            rows = CategoryCounts()
            for index, count in zip(*np.unique(indices, return_counts=True), strict=True):
                rows[names[index]] += int(count)
            new = list(_without_variants(new, [rows], self.names))
        _check_count(self.name, (*self.names, *new))
        return replace(self, names=(*self.names, *new), gaps=self.gaps or None in used)

    def refitted(self, code_counts: IntArray, *, plain: bool) -> "NominalColumn":
        """The column that `fit` would give, from the number of rows with each code."""
        used = {name: code for name, code in self._codes.items() if code_counts[code]}
        counts = CategoryCounts({name: int(code_counts[code]) for name, code in used.items()})
        if not self.loose:
            names = sorted(name for name in counts if name is not None)
            return replace(self, names=tuple(names), gaps=None in counts)
        fit = self.fit_plain if plain else self.fit
        return fit(self.name, [counts], ValueFormat())

    def without_unused_names(self, code_counts: IntArray) -> Self:
        """Rename the categories that no row has. They keep their codes, which models refer to."""
        names = (
            name if code_counts[code] else f"(removed {code})"
            for code, name in enumerate(self.names, FIRST_CATEGORY)
        )
        return replace(self, names=tuple(names))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        settings = {"name": self.name, "loose": self.loose, "gaps": self.gaps}
        arrays = self.topics.stored() if self.topics else {}
        return settings | {"categories": list(self.names)}, arrays

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(
            str(settings["name"]),
            tuple(map(str, settings["categories"])),
            loose=bool(settings.get("loose", False)),
            gaps=bool(settings.get("gaps", True)),
            topics=Topics.restored(arrays) if arrays else None,
        )


def _without_variants(
    names: Sequence[str], summaries: Sequence[CategoryCounts], known: Sequence[str] = ()
) -> tuple[str, ...]:
    """Drop the spellings that `Vocabulary` will match to a more common one."""
    if not may_have_variants(names):
        return tuple(names)
    merged = merge_variants({name: sum(part[name] for part in summaries) for name in names})
    vocabulary = Vocabulary([*known, *(name for name in names if name not in merged)], loose=True)
    matched = dict(zip(merged, vocabulary.respell(list(merged)), strict=True))
    return tuple(name for name in names if name not in merged or matched[name] != merged[name])


def _check_count(column: str, names: Sequence[str]) -> None:
    if len(names) > MAX_CATEGORIES:
        raise InputError(
            f"Column {quoted(column)} has more than the limit of {MAX_CATEGORIES:,} categories; "
            "leave it out."
        )


def _are_dirty(names: Sequence[str], summaries: Sequence[CategoryCounts]) -> bool:
    """Whether queries will often have a category that only resembles the known ones."""
    if len(names) < MIN_SENTENCES:
        return False
    stride = max(len(names) // _SAMPLE_CATEGORIES, 1)
    sample = names[::stride]
    characters = "".join(sample).replace(" ", "")
    letters = sum(map(str.isalpha, characters))
    if letters < MIN_LETTER_SHARE * len(characters):
        return False
    mean_bytes = len(characters.encode()) / len(sample)  # An ideograph counts as several letters.
    if mean_bytes >= MIN_SENTENCE_BYTES:
        return True
    counts = CategoryCounts()
    for part in summaries:
        counts.update(part)
    rows = np.array([counts[name] for name in names])
    often_rare = rows[rows <= MAX_RARE_ROWS].sum() >= MIN_RARE_SHARE * rows.sum()
    return len(names) >= MIN_DIRTY_CATEGORIES and mean_bytes >= MIN_WORD_BYTES and bool(often_rare)
