"""Cells such as 10.11.12, which may be dates, clock times or version numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.tables.parsing.date_patterns import DOTTED_CLOCK
from knn_dask.tables.parsing.dates import are_times, parse_times
from knn_dask.tables.parsing.shapes import Shapes
from knn_dask.tables.parsing.strings import matches

_TRIPLE = r"^(?:\d\d-\d\d-\d\d|\d+\.\d+\.\d+|\d\d?\.\d\d\.\d\d(?:[.,]\d{3,})?(?: ?[aApP][mM])?)$"
#: 1.2.3456 is a version, not a day in that year.
_FIRST_DATE = np.datetime64("1500")
_LAST_DATE = np.datetime64("2200")
#: A column with a larger share of impossible dates holds codes, not dates with mistakes.
_MAX_MISTAKE_SHARE = 0.05


@dataclass
class TripleCounts:
    """The numbers of such cells in a column.

    Attributes:
        clocks: Those that are valid as hours, minutes and seconds.
        padded: Whether some have a leading zero, a fraction or AM or PM, as versions seldom do.
        late_minutes: Whether some minute is 32 or more, which no day or month is.
        date_like: Those that have the form of a date.
        day_first, month_first: Those of them that are valid dates in each order.
    """

    count: int = 0
    clocks: int = 0
    padded: bool = False
    late_minutes: bool = False
    date_like: int = 0
    day_first: int = 0
    month_first: int = 0

    def add(self, spellings: pa.Array, shapes: Shapes, repeats: IntArray) -> None:
        chosen = shapes.matches(_TRIPLE)
        if not chosen.any():
            return
        text, repeats = spellings.filter(chosen), repeats[chosen]
        self.count += int(repeats.sum())
        self.clocks += int(repeats[matches(text, DOTTED_CLOCK)].sum())
        self.padded |= bool(matches(text, r"(?:^|[-.])0\d|\.\d\d[.,]\d{3,}$|[mM]$").any())
        self.late_minutes |= bool(matches(text, r"^\d+\.(?:3[2-9]|[45]\d)\.").any())
        like_dates = are_times(Shapes.from_text(text))
        text, repeats = text.filter(like_dates), repeats[like_dates]
        self.date_like += int(repeats.sum())
        self.day_first += int(repeats[_are_dates(text, "dmy")].sum())
        self.month_first += int(repeats[_are_dates(text, "mdy")].sum())

    def are_clock_times(self, *, named_as_time: bool) -> bool:
        if not self.count or self.clocks < (1 - _MAX_MISTAKE_SHARE) * self.count:
            return False
        if not self._valid_dates:
            return named_as_time or (self.padded and (self.date_like > 0 or self.late_minutes))
        if self._valid_dates >= (1 - _MAX_MISTAKE_SHARE) * self.count:
            return False
        return named_as_time or (self.padded and self.late_minutes)

    def are_codes(self) -> bool:
        impossible = self.count - self._valid_dates
        allowed = max(1, _MAX_MISTAKE_SHARE * self.count) if self.padded else 0
        return self.date_like > 0 and impossible > allowed

    @property
    def _valid_dates(self) -> int:
        return max(self.day_first, self.month_first)


def _are_dates(text: pa.Array, order: str) -> BoolArray:
    times = parse_times(text, order)
    return (times >= _FIRST_DATE) & (times < _LAST_DATE)
