"""Columns that name the rows instead of describing them. In a sorted file they leak the class.

They are known by their name, by their steps and by being (nearly) unique.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, HashArray, IntArray
from knn_dask.tables.frames import as_table, column_names
from knn_dask.tables.limits import MAX_CATEGORIES
from knn_dask.tables.names import name_words
from knn_dask.tables.parsing.date_patterns import DOTTED_CLOCK
from knn_dask.tables.parsing.dates import are_times, from_serials
from knn_dask.tables.parsing.durations import parse_durations
from knn_dask.tables.parsing.shapes import Shapes
from knn_dask.tables.parsing.strings import matches
from knn_dask.tables.parsing.words import phrases

MIN_ROWS = 20
#: An identifier may repeat a few values by mistake.
_UNIQUE_SHARE = 0.9
#: The share of the numbers between its least and its greatest that a serial number takes up.
_DENSE_SHARE = 0.95
_SAMPLE = 200
_EPOCH_SECONDS = (3e8, 4e9)
#: What a row may stand for. Under such a name, numbers that all differ are no measurements.
_RECORDS = (
    "user|cust|customer|client|account|member|employee|student|person|passenger|patient|subject|"
    "participant|respondent|row|record|case|sample|observation|order|item|product|invoice|ticket|"
    "transaction|session|application|listing"
)
_ID_WORDS = re.compile(
    r"(^| )(id|identifier|uuid|guid|uid|idx|unnamed)( |$)|^(row |level )?index$|^row ?names?$|^#$"
    r"|(^| )(key|no|nr|nbr|num|number|nummer|numero|serial|row|ref|record)$"
    rf"|^({_RECORDS})(id|no|nr|num|number| code)?$|^(pid|seq|obs)$"
)
_MEASURE_WORDS = re.compile(
    r"(^| )(time|timestamp|ts|date|epoch|year|month|week|day|hour|minute|second|age|salary|income|"
    r"wage|pay|price|cost|amount|score|rank|size|length|weight|height|depth|dose|distance|count|"
    r"temperature|value|balance|revenue)s?( |$)|^[a-z][0-9]+$"
)


class DistinctValues:
    """Counts the distinct values of a column by their hashes, until there are too many."""

    def __init__(self) -> None:
        self.n_values = 0
        self.n_compared = 0
        self._hashes: list[HashArray] = [np.empty(0, np.uint64)]

    def __len__(self) -> int:
        self._merge()
        return len(self._hashes[0])

    def _merge(self) -> None:
        if len(self._hashes) > 1:
            self._hashes = [pd.unique(np.concatenate(self._hashes))]

    def add(self, distinct: NDArray[Any], n_values: int) -> None:
        """Take in the distinct ones among some more values."""
        self.n_values += n_values
        if not self.overflowed:
            self.n_compared += n_values
            self._hashes.append(pd.util.hash_array(distinct, categorize=False))
            if sum(map(len, self._hashes[1:])) > MAX_CATEGORIES // 4:
                self._merge()

    @property
    def overflowed(self) -> bool:
        return len(self._hashes[0]) > MAX_CATEGORIES

    @property
    def unique_share(self) -> float:
        return len(self) / max(self.n_compared, 1)


class NumberWatch:
    """Tells whether a column of numbers is an identifier.

    Attributes:
        possible: False once it cannot be one, so that the rest need not be looked at.
    """

    def __init__(self, name: str, n_rows: int) -> None:
        self.possible = n_rows >= MIN_ROWS
        self._words = name_words(name)
        self._n_rows = n_rows
        self._distinct = DistinctValues()
        self._repeats = 0
        self._next_row = self._n_skipped = 0
        self._least, self._greatest = np.inf, -np.inf
        self._step = 0
        self._counts_rows = True
        self._last: float | None = None
        self._file: str | None = None

    def add(
        self, values: FloatArray, file: str | None = None, rows: IntArray | None = None
    ) -> None:
        """`rows` are the positions of the values in the table, if some rows are left out."""
        if not len(values):
            return
        rows = self._next_row + np.arange(len(values)) if rows is None else rows
        skipped = rows[0] - self._next_row
        starts = self._last is None or file != self._file
        restarts = starts and 0 <= values[0] <= skipped + 1
        follows = self._last is not None and values[0] == self._last + skipped + 1
        steps_match = (np.diff(values) == np.diff(rows)).all()
        self._counts_rows &= bool((follows or restarts) and steps_match)
        self._n_skipped += int(rows[-1] + 1 - self._next_row - len(rows))
        self._next_row = int(rows[-1]) + 1
        self._file = file
        filled = values[~np.isnan(values)]
        if (filled != np.floor(filled)).any() or (np.abs(filled) >= 2.0**62).any():
            self.possible = False
            return
        distinct = pd.unique(filled)
        self._repeats += len(values) - len(distinct)
        self.possible &= self._repeats <= (1 - _UNIQUE_SHARE) * self._n_rows
        if self.possible and len(filled):
            steps = distinct - (filled[0] if self._last is None else self._last)
            self._step = int(np.gcd.reduce(steps.astype(np.int64), initial=self._step))
            self._least = min(self._least, filled.min())
            self._greatest = max(self._greatest, filled.max())
            self._last = filled[-1]
            self._distinct.add(distinct, len(filled))

    def reason(self) -> str | None:
        """Why the column is an identifier, if it is one."""
        if not self.possible:
            return None
        if self._counts_rows:  # Perhaps afresh in each file.
            return "it only counts the rows"
        if self._distinct.unique_share < _UNIQUE_SHARE:
            return None
        if _ID_WORDS.search(self._words):
            return "its name and its distinct numbers are those of an identifier"
        places = (self._greatest - self._least) / self._step + 1
        n_distinct = self._distinct.unique_share * self._distinct.n_values
        if n_distinct + self._n_skipped >= _DENSE_SHARE * places and not self._may_measure():
            if self._may_be_serial_dates():
                return (
                    "it only numbers the rows, unless these are a spreadsheet's numbers for dates"
                )
            return "it only numbers the rows"
        return None

    def _may_be_serial_dates(self) -> bool:
        return from_serials(np.array([self._least, self._greatest])) is not None

    def _may_measure(self) -> bool:
        """Even steps are also those of a clock, and of a quantity that an experiment sets."""
        first, last = _EPOCH_SECONDS
        clock = any(first <= self._least / scale <= last for scale in (1, 1e3, 1e6, 1e9))
        clock |= self._may_be_serial_dates()
        symbol = len(self._words) == 1
        return bool(_MEASURE_WORDS.search(self._words)) or (self._step > 1 and (clock or symbol))


class CategoryWatch:
    """Tells whether a column of categories is an identifier, and how many categories it has."""

    def __init__(self, name: str, n_rows: int) -> None:
        self.distinct = DistinctValues()
        self._named = bool(_ID_WORDS.search(name_words(name)))
        self._n_rows = n_rows
        self._n_codes = 0
        self._n_spellings = 0

    def add(self, distinct: pa.Array, n_values: int) -> None:
        """Take in the distinct ones among some more values."""
        self.distinct.add(distinct.to_numpy(False), n_values)
        self._n_codes += int(matches(distinct, r"\d|@").sum())
        self._n_spellings += len(distinct)

    def reason(self) -> str | None:
        """Why the column is an identifier, if it is one."""
        if self.distinct.n_values < max(MIN_ROWS, min(self._n_rows // 2, MAX_CATEGORIES)):
            return None
        if self.distinct.unique_share == 1:
            return "its text differs in every row"
        codes = self._named or 2 * self._n_codes > self._n_spellings
        if codes and self.distinct.unique_share >= _UNIQUE_SHARE:
            return "its text differs in nearly every row"
        return None


def identifier_columns(data: Any) -> list[str]:
    """The columns of a DataFrame or a matrix that the commands would leave out as identifiers.

    Only a column whose first rows hardly repeat is looked at further.
    """
    table = as_table(data)
    if len(table) < MIN_ROWS:
        return []
    names = column_names(table)
    if isinstance(table, np.ndarray) and table.dtype.kind in "fiub":
        head = table[:MIN_ROWS].astype(np.float64)
        whole = np.flatnonzero(~(head > np.floor(head)).any(axis=0))
        return [names[j] for j in whole if _is_identifier("", pd.Series(table[:, j]))]
    columns = zip(names, pd.DataFrame(table).infer_objects().items(), strict=True)
    return [name for name, (_, cells) in columns if _is_identifier(name, cells)]


def _is_identifier(name: str, cells: pd.Series) -> bool:
    content = pd.api.types.infer_dtype(cells)
    if content not in ("integer", "floating", "string", "categorical"):
        return False
    head = pd.Series(cells.array[:_SAMPLE]).dropna()
    if 2 * len(head.unique()) <= len(head):
        return False
    if content in ("integer", "floating"):
        numbers = NumberWatch(name, len(cells))
        numbers.add(cells.to_numpy(np.float64, na_value=np.nan))
        return numbers.reason() is not None
    some = pa.array(head.astype(str).tolist(), pa.string())
    values = are_times(Shapes.from_text(some)) | matches(some, r"^\W*\d[\d ,]*[.,]\d+\D*$")
    values |= matches(some, DOTTED_CLOCK) | ~np.isnan(parse_durations(some))
    if 2 * (len(phrases(some)) + np.count_nonzero(values)) > len(some):
        return False
    categories = CategoryWatch(name, len(cells))
    distinct = [str(cell) for cell in cells.dropna().unique().tolist()]
    categories.add(pa.array(distinct, pa.string()), int(cells.count()))
    return categories.reason() is not None
