"""Categories."""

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
from knn_dask.tables.columns.base import Column, Convention, Role
from knn_dask.tables.limits import MAX_CATEGORIES
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.series import factorized
from knn_dask.tables.spelling_variants import may_have_variants, merge_variants
from knn_dask.tables.topics import Topics
from knn_dask.tables.vocabulary import Vocabulary

#: The codes of a nominal column: a gap, a category that training lacked, then the categories.
MISSING, UNSEEN, FIRST_CATEGORY = range(3)

MOST_TOPICS = 24
_ROLE: Role = "text"
#: Categories are messy if they are many words of which a good share of the rows have a rare one.
LEAST_MESSY_CATEGORIES = 30
_RARE_ROWS = 4
_RARE_SHARE = 0.02
_LEAST_LETTERS = 6
_LETTER_SHARE = 0.7
#: So are a few that are whole sentences.
_LEAST_SENTENCES = 10
_SENTENCE_LETTERS = 25

#: The number of rows with each category, and under None the number of gaps.
Counts = Counter[str | None]


@dataclass(frozen=True)
class NominalColumn(Column):
    """A code. Messy categories, such as job titles with typos, also give the topics of their text.

    Attributes:
        loose: Whether other spellings match. They do not in models of format 1.
        gaps: Whether training had any.
    """

    names: tuple[str, ...] = ()
    loose: bool = True
    gaps: bool = True
    topics: Topics | None = None
    kind = "nominal"
    coded = True

    @classmethod
    def summarise(cls, cells: pd.Series) -> Counts:
        found, distinct = factorized(cells)
        counts = Counts()
        for text, rows in zip([None, *distinct], np.bincount(found + np.int64(1)), strict=False):
            if rows:
                counts[text] += int(rows)
        return counts

    @classmethod
    def learn(cls, name: str, summaries: Sequence[Counts], convention: Convention) -> Self:
        column = cls.learn_plain(name, summaries, convention)
        if not _are_messy(column.names, summaries):
            return column
        return replace(column, topics=Topics.learn(column.names, MOST_TOPICS) or None)

    @classmethod
    def learn_plain(cls, name: str, summaries: Sequence[Counts], convention: Convention) -> Self:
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
        spellings, places = cells.distinct
        written = spellings.written if cells.stored_kind == "text" else spellings.text
        names = self._vocabulary.respell(written.to_pylist(), cells.notation.missing)
        codes, distinct = pd.factorize(np.array(names, object))
        return pd.Categorical.from_codes(codes[places], pd.Index(distinct, dtype=object))

    def encode(self, cells: pd.Series) -> FloatArray:
        found, names = self._respelled(cells)
        features = np.array([self._codes.get(text, UNSEEN) for text in names], float)[:, None]
        if self.topics:
            features = np.hstack([self.topics.weigh(pa.array(names, pa.string())), features])
        return features[found]

    def _respelled(self, cells: pd.Series) -> tuple[IntArray, list[str | None]]:
        """Each cell's place among names in the model's spelling. The last name is for gaps."""
        found, distinct = factorized(cells)
        if not self.loose:
            return found, [*distinct, None]
        # pandas.read_csv turns a category such as None or NA into a gap.
        lost = not self.gaps and not isinstance(cells.dtype, pd.CategoricalDtype)
        gap = self._vocabulary.gap_marker if lost else None
        return found, [*self._vocabulary.respell(distinct), gap]

    def decode(self, features: FloatArray) -> pd.Categorical:
        codes = np.maximum(features[:, -1].astype(np.int64) - FIRST_CATEGORY, -1)
        return pd.Categorical.from_codes(codes, pd.Index(self.names, dtype=object))

    def plain(self) -> Self:
        return replace(self, topics=None) if self.topics else self

    def extended(self, cells: pd.Series) -> Self:
        found, names = self._respelled(cells)
        used = {names[place] for place in np.unique(found)}
        new = sorted(text for text in used if text is not None and text not in self._codes)
        if self.loose:
            rows = Counts()
            for place, count in zip(*np.unique(found, return_counts=True), strict=True):
                rows[names[place]] += int(count)
            new = list(_without_variants(new, [rows], self.names))
        _check_count(self.name, (*self.names, *new))
        return replace(self, names=(*self.names, *new), gaps=self.gaps or None in used)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        settings = {"name": self.name, "loose": self.loose, "gaps": self.gaps}
        return settings | {
            "categories": list(self.names)
        }, self.topics.stored() if self.topics else {}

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
    names: Sequence[str], summaries: Sequence[Counts], known: Sequence[str] = ()
) -> tuple[str, ...]:
    """`names` without the spellings that `Vocabulary` will match to a more common one."""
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


def _are_messy(names: Sequence[str], summaries: Sequence[Counts]) -> bool:
    """Whether queries will often bring a category that only resembles the known ones."""
    if len(names) < _LEAST_SENTENCES:
        return False
    some = names[:: max(len(names) // 1000, 1)]
    characters = "".join(some).replace(" ", "")
    letters = sum(map(str.isalpha, characters))
    if letters < _LETTER_SHARE * len(characters):
        return False
    size = len(characters.encode()) / len(some)  # In bytes, since an ideograph says more.
    if size >= _SENTENCE_LETTERS:
        return True
    counts = Counts()
    for part in summaries:
        counts.update(part)
    rows = np.array([counts[name] for name in names])
    often_rare = rows[rows <= _RARE_ROWS].sum() >= _RARE_SHARE * rows.sum()
    return len(names) >= LEAST_MESSY_CATEGORIES and size >= _LEAST_LETTERS and bool(often_rare)
