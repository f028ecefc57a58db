"""Parsing dates and times from the forms in `date_patterns`, and from numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.tables.parsing.date_patterns import CLOCK_RANGE, DOTTED_CLOCK, LOCAL_DATE_PATTERN
from knn_dask.tables.parsing.shapes import Shapes
from knn_dask.tables.parsing.strings import matches
from knn_dask.tables.parsing.time_fields import Fields, read_fields

Times = NDArray[np.datetime64]

#: In place of "dmy" or "mdy": the column holds clock times, so 10.11.12 is one too.
CLOCK_ORDER = "hms"
_NOT_A_TIME = np.datetime64("NaT", "us")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
#: The years 1980 to 2049. SAS, Stata and R count days too, but have not got this far.
_SERIALS = (29_221, 54_789)
#: The years 1900 to 2099, as YYYYMMDD.
_DIGIT_DATES = (19_000_101, 21_000_000)
#: HHMMSS after a date multiplies it by this.
CLOCK_DIGITS = 10**6
#: For a date without a year. It is a leap year, so that 29 February exists.
_DEFAULT_YEAR = 2000


def are_times(shapes: Shapes) -> BoolArray:
    """Which cells have the form of a date or a time, even if there is no such day."""
    rows, fields = read_fields(shapes)
    found = np.zeros(len(shapes.inverse), bool)
    found[rows] = True
    return found & ~shapes.matches(CLOCK_RANGE) if "zone_minute" in fields else found


def from_serials(days: FloatArray) -> Times | None:
    """The times, if all the numbers may be a spreadsheet's serial numbers for recent dates."""
    first, last = _SERIALS
    if ((days < first) | (days >= last)).any():
        return None
    milliseconds = np.rint(days * 86_400_000).astype("timedelta64[ms]")
    return np.asarray(_SERIAL_ZERO + milliseconds)


def from_digits(numbers: FloatArray) -> Times | None:
    """The times, if all the numbers are valid as YYYYMMDD or YYYYMMDDHHMMSS."""
    first, last = _DIGIT_DATES
    if (numbers < first).any():
        return None
    filled = ~np.isnan(numbers)
    digits = numbers[filled]
    if (digits >= last * CLOCK_DIGITS).any() or (digits % 1).any():
        return None
    date, clock = np.divmod(np.where(digits < last, digits * CLOCK_DIGITS, digits), CLOCK_DIGITS)
    days = _calendar_days(date // 10_000, date // 100 % 100, date % 100)
    hour, minute, second = clock // 10_000, clock // 100 % 100, clock % 100
    if ((date < first) | np.isnat(days) | (hour > 23) | (minute > 59) | (second > 59)).any():
        return None
    times = np.full(len(numbers), _NOT_A_TIME)
    times[filled] = days + ((hour * 60 + minute) * 60 + second).astype("timedelta64[s]")
    return times


def parse_iso(text: pa.Array) -> Times | None:
    """The times, if every cell is written as programs write them: the usual, quick case."""
    for dtype in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:32].cast(dtype)  # A cast is slow to fail on a whole column of words.
            times: Times = text.cast(dtype).to_numpy(False)
        except pa.ArrowInvalid:
            continue
        # Arrow reads years below 100 in another way than `_days` does.
        return None if (times < np.datetime64("0100")).any() else times
    return None


def parse_times(text: pa.Array, order: str) -> Times:
    """Each cell's time, in UTC if it names a zone, or NaT.

    `order` is "dmy", "mdy" or `CLOCK_ORDER`. A clock time without a date is on 1 January 1970.
    """
    if (quick := parse_iso(text)) is not None:
        return quick
    if order == CLOCK_ORDER:
        text = pc.replace_substring_regex(text, DOTTED_CLOCK, r"\1:\2:\3")
    rows, fields = read_fields(Shapes.from_text(text))
    times = np.full(len(text), _NOT_A_TIME)
    if len(rows):
        times[rows] = _days(fields, order) + _time_of_day(fields)
    return times


def _field(fields: Fields, *names: str, default: float | FloatArray = 0) -> FloatArray:
    """Whichever of these fields each cell has."""
    values = np.asarray(default, np.float64)
    for name in fields.keys() & names:
        values = np.where(np.isnan(fields[name]), values, fields[name])
    return values


def _days(fields: Fields, order: str) -> Times:
    local_day, local_month = ("next", "first") if order == "mdy" else ("first", "next")
    day = _field(fields, "day", "valid_day", local_day, default=1)
    month = _field(fields, "month", "valid_month", "month_name", local_month, default=1)
    absent_year = np.where(_field(fields, "month_name"), _DEFAULT_YEAR, 1970)
    year = _field(fields, "year", "recent_year", default=absent_year)
    year = year + np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    return _calendar_days(year, month, day)


def _calendar_days(year: FloatArray, month: FloatArray, day: FloatArray) -> Times:
    """NaT where there is no such day."""
    months = np.asarray((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + np.asarray(day - 1).astype("timedelta64[D]")
    real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(real, days, _NOT_A_TIME)


def _time_of_day(fields: Fields) -> NDArray[np.timedelta64]:
    hour = _field(fields, "hour", "valid_hour", "hour_of_12")
    half_day = _field(fields, "half", "half_word", default=np.nan)
    hour = np.where(np.isnan(half_day), hour, hour % 12 + half_day)
    offset = 60 * _field(fields, "zone_hour") + _field(fields, "zone_minute")
    offset = np.where(offset, offset * _field(fields, "zone_sign"), 60 * _field(fields, "zone"))
    fraction = _field(fields, "fraction") / 10 ** _field(fields, "fraction_digits")
    minutes = 60 * hour + _field(fields, "minute") - offset
    seconds = 60 * minutes + (_field(fields, "second") + fraction)
    return np.asarray(np.rint(seconds * 1e6)).astype("timedelta64[us]")


def have_local_form(text: pa.Array) -> BoolArray:
    """Which cells start with a day and a month as numbers, in either order."""
    return Shapes.from_text(text).matches(LOCAL_DATE_PATTERN)


def proven_order(text: pa.Array) -> str | None:
    """The order of day and month, if some cell is a date in only one of the two."""
    local = text.filter(have_local_form(text))
    # 20.11.00 may be a clock time, which says nothing about the dates beside it.
    if not (dotted := matches(local, DOTTED_CLOCK)).all():
        local = local.filter(~dotted)
    if not len(local):
        return None
    day_first, month_first = (np.isnat(parse_times(local, order)) for order in ("dmy", "mdy"))
    proofs = np.flatnonzero(day_first != month_first)
    if not len(proofs):
        return None
    return "mdy" if day_first[proofs[0]] else "dmy"
