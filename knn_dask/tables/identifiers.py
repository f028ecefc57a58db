"""Detect identifier columns, which leak the label when a file is sorted by it.

They are recognised by their name, by evenly spaced values and by being (nearly) unique.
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
from knn_dask.tables.parsing.strings import StringShapes, matches, phrases
from knn_dask.tables.parsing.time_patterns import DOTTED_CLOCK
from knn_dask.tables.parsing.times import are_times, from_serial_dates, parse_durations

MIN_ROWS = 20
#: Less than 1, because an identifier may repeat a few values by mistake.
MIN_UNIQUE_SHARE = 0.9
#: The share of the values between its minimum and maximum that a serial number must take.
MIN_SERIAL_DENSITY = 0.95
_SAMPLE_ROWS = 200
#: Unix times from 1979 to 2096, and the ticks per second of the units in which they are written.
_EPOCH_SECONDS = (3e8, 4e9)
_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)
#: Differences of smaller numbers fit int64.
_MAX_IDENTIFIER = 2.0**62
#: A number with decimals, perhaps with a currency or a unit.
_DECIMAL_AMOUNT = r"^\W*\d[\d ,]*[.,]\d+\D*$"
#: What a row may represent. Unique numbers in a column with such a name are identifiers.
_ENTITY_NAMES = (
    "user|cust|customer|client|account|member|employee|student|person|passenger|patient|subject|"
    "participant|respondent|row|record|case|sample|observation|order|item|product|invoice|ticket|"
    "transaction|session|application|listing"
)
_ID_WORDS = re.compile(
    r"(^| )(id|identifier|uuid|guid|uid|idx|unnamed)( |$)|^(row |level )?index$|^row ?names?$|^#$"
    r"|(^| )(key|no|nr|nbr|num|number|nummer|numero|serial|row|ref|record)$"
    rf"|^({_ENTITY_NAMES})(id|no|nr|num|number| code)?$|^(pid|seq|obs)$"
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
        """Add a block of `n_values` values, of which `distinct` are the unique ones."""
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


class NumberIdentifierCheck:
    """Decides, block by block, whether a numeric column is an identifier.

    `possible` becomes False once it cannot be one, so that the caller can skip the other blocks.
    """

    def __init__(self, name: str, n_rows: int) -> None:
        self.possible = n_rows >= MIN_ROWS
        self._name_words = name_words(name)
        self._n_rows = n_rows
        self._distinct = DistinctValues()
        self._n_duplicates = 0
        self._next_row = self._n_skipped = 0
        self._min, self._max = np.inf, -np.inf
        self._step = 0
        self._is_row_counter = True
        self._last: float | None = None
        self._file: str | None = None

    def add(
        self, values: FloatArray, file: str | None = None, rows: IntArray | None = None
    ) -> None:
        """Add a block. `rows` are its positions in the table, if some rows are left out."""
        if not len(values):
            return
        rows = self._next_row + np.arange(len(values)) if rows is None else rows
        skipped = rows[0] - self._next_row
        starts_file = self._last is None or file != self._file
        restarts = starts_file and 0 <= values[0] <= skipped + 1
        follows = self._last is not None and values[0] == self._last + skipped + 1
        steps_match = (np.diff(values) == np.diff(rows)).all()
        self._is_row_counter &= bool((follows or restarts) and steps_match)
        self._n_skipped += int(rows[-1] + 1 - self._next_row - len(rows))
        self._next_row = int(rows[-1]) + 1
        self._file = file
        filled = values[~np.isnan(values)]
        if (filled != np.floor(filled)).any() or (np.abs(filled) >= _MAX_IDENTIFIER).any():
            self.possible = False
            return
        distinct = pd.unique(filled)
        self._n_duplicates += len(values) - len(distinct)
        self.possible &= self._n_duplicates <= (1 - MIN_UNIQUE_SHARE) * self._n_rows
        if self.possible and len(filled):
            steps = distinct - (filled[0] if self._last is None else self._last)
            self._step = int(np.gcd.reduce(steps.astype(np.int64), initial=self._step))
            self._min = min(self._min, filled.min())
            self._max = max(self._max, filled.max())
            self._last = filled[-1]
            self._distinct.add(distinct, len(filled))

    def reason(self) -> str | None:
        """Why the column is an identifier, if it is one."""
        if not self.possible:
            return None
        if self._is_row_counter:  # The count may restart in each file.
            return "it only counts the rows"
        if self._distinct.unique_share < MIN_UNIQUE_SHARE:
            return None
        if _ID_WORDS.search(self._name_words):
            return "its name and its distinct numbers are those of an identifier"
        n_possible = (self._max - self._min) / self._step + 1
        n_distinct = self._distinct.unique_share * self._distinct.n_values
        is_dense = n_distinct + self._n_skipped >= MIN_SERIAL_DENSITY * n_possible
        if not is_dense or self._may_be_measurement():
            return None
        if self._may_be_serial_dates():
            return "it only numbers the rows, unless these are a spreadsheet's numbers for dates"
        return "it only numbers the rows"

    def _may_be_serial_dates(self) -> bool:
        return from_serial_dates(np.array([self._min, self._max])) is not None

    def _may_be_measurement(self) -> bool:
        """Whether the evenly spaced values could be timestamps or settings of an experiment."""
        first, last = _EPOCH_SECONDS
        may_be_times = any(first <= self._min / ticks <= last for ticks in _TICKS_PER_SECOND)
        may_be_times |= self._may_be_serial_dates()
        has_one_letter_name = len(self._name_words) == 1
        if self._step > 1 and (may_be_times or has_one_letter_name):
            return True
        return bool(_MEASURE_WORDS.search(self._name_words))


class CategoryIdentifierCheck:
    """Decides whether a categorical column is an identifier, and counts its categories."""

    def __init__(self, name: str, n_rows: int) -> None:
        self.distinct = DistinctValues()
        self._has_id_name = bool(_ID_WORDS.search(name_words(name)))
        self._n_rows = n_rows
        self._n_codes = 0
        self._n_spellings = 0

    def add(self, distinct: pa.Array, n_values: int) -> None:
        """Add a block of `n_values` values, of which `distinct` are the unique ones."""
        self.distinct.add(distinct.to_numpy(False), n_values)
        self._n_codes += int(matches(distinct, r"\d|@").sum())
        self._n_spellings += len(distinct)

    def reason(self) -> str | None:
        """Why the column is an identifier, if it is one."""
        if self.distinct.n_values < max(MIN_ROWS, min(self._n_rows // 2, MAX_CATEGORIES)):
            return None
        if self.distinct.unique_share == 1:
            return "its text differs in every row"
        codes = self._has_id_name or 2 * self._n_codes > self._n_spellings
        if codes and self.distinct.unique_share >= MIN_UNIQUE_SHARE:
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
    head = pd.Series(cells.array[:_SAMPLE_ROWS]).dropna()
    if 2 * len(head.unique()) <= len(head):
        return False
    if content in ("integer", "floating"):
        numbers = NumberIdentifierCheck(name, len(cells))
        numbers.add(cells.to_numpy(np.float64, na_value=np.nan))
        return numbers.reason() is not None
    sample = pa.array(head.astype(str).tolist(), pa.string())
    is_value = are_times(StringShapes.from_text(sample)) | matches(sample, _DECIMAL_AMOUNT)
    is_value |= matches(sample, DOTTED_CLOCK) | ~np.isnan(parse_durations(sample))
    if 2 * (len(phrases(sample)) + np.count_nonzero(is_value)) > len(sample):
        return False
    categories = CategoryIdentifierCheck(name, len(cells))
    distinct = [str(cell) for cell in cells.dropna().unique().tolist()]
    categories.add(pa.array(distinct, pa.string()), int(cells.count()))
    return categories.reason() is not None
