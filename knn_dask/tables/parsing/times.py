"""Parse dates, clock times and durations. The grammar of the first two is in `time_patterns`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.tables.parsing.strings import TRIAL_CAST_ROWS, StringShapes, matches, shape_of
from knn_dask.tables.parsing.time_patterns import (
    AM_WORDS,
    CLOCK_RANGE,
    DOTTED_CLOCK,
    FIELD_RANGES,
    LOCAL_DATE_PATTERN,
    MONTH_NUMBERS,
    NUMERIC_TIME_FORMS,
    PM_WORDS,
    TIME_FORMS,
    TIME_HINT,
    TIME_PATTERN,
    ZONE_HOURS,
)

#: Each field's value in each cell, or NaN where a cell lacks it.
TimeFields = dict[str, FloatArray]

_HALF_DAY_HOURS = {"a": 0, "p": 12} | dict.fromkeys(AM_WORDS, 0) | dict.fromkeys(PM_WORDS, 12)
#: The fields that are written as words, and the value of each word.
_WORD_VALUES: dict[str, Mapping[str, float]] = {
    "month_name": MONTH_NUMBERS,
    "half": _HALF_DAY_HOURS,
    "half_word": _HALF_DAY_HOURS,
    "zone": ZONE_HOURS,
    "zone_sign": {"+": 1, "-": -1},
}
#: With more shapes than this, it is quicker to filter them with Arrow's RE2 first.
MAX_SHAPES_FOR_PYTHON = 200
#: Digits beyond nanoseconds have no effect.
MAX_FIELD_DIGITS = 9


class _FieldLayout(NamedTuple):
    """The fields of one shape: the offset and length of those in digits, the value of the rest."""

    digits: dict[str, tuple[int, int]]
    words: dict[str, float]


@lru_cache(maxsize=4096)
def _find_layout(shape: str) -> _FieldLayout | None:
    # Patterns with month and weekday names are slow to compile, and most shapes do not need them.
    forms = TIME_FORMS if re.search(r"[^\W\d_]{2}|[^ -~]", shape) else NUMERIC_TIME_FORMS
    attempts = (re.match(form, shape, re.ASCII) for form in forms)
    if (match := next(filter(None, attempts), None)) is None:
        return None
    layout = _FieldLayout({}, {})
    for name, text in match.groupdict("").items():
        if text and name in _WORD_VALUES:
            layout.words[name] = _WORD_VALUES[name][text.casefold()]
        elif text:
            start = len(shape[: match.start(name)].encode())
            layout.digits[name] = start, min(len(text), MAX_FIELD_DIGITS)
    if "fraction" in layout.digits:
        layout.words["fraction_digits"] = layout.digits["fraction"][1]
    return layout


def _read_fields(shapes: StringShapes) -> tuple[IntArray, TimeFields]:
    """Return the indices of the strings in the form of a time (even 31 February), and fields."""
    likely = np.flatnonzero(matches(shapes.distinct, TIME_HINT))
    if len(likely) > MAX_SHAPES_FOR_PYTHON:
        likely = likely[matches(shapes.distinct.take(likely), TIME_PATTERN)]
    found = map(_find_layout, shapes.distinct.take(likely).to_pylist())
    layouts = {position: layout for position, layout in zip(likely, found, strict=True) if layout}
    if not layouts:
        return likely[:0], {}
    rows = np.flatnonzero(np.isin(shapes.inverse, list(layouts)))
    index = shapes.inverse[rows]
    fields = {}
    for name in {name for layout in layouts.values() for name in layout.digits}:
        spans = np.zeros((len(shapes.distinct), 2), np.int64)
        spans[list(layouts)] = [layout.digits.get(name, (0, 0)) for layout in layouts.values()]
        starts, lengths = spans.T
        fields[name] = np.where(lengths[index], shapes.read_digits(rows, starts, lengths), np.nan)
    for name in {name for layout in layouts.values() for name in layout.words}:
        values = np.full(len(shapes.distinct), np.nan)
        values[list(layouts)] = [layout.words.get(name, np.nan) for layout in layouts.values()]
        fields[name] = values[index]
    if np.any(invalid := _out_of_range(fields)):
        return rows[~invalid], {name: values[~invalid] for name, values in fields.items()}
    return rows, fields


def is_time(cell: str) -> bool:
    """Whether one cell has the form of a date or a time."""
    if not re.search(TIME_HINT, cell, re.ASCII) or not (layout := _find_layout(shape_of(cell))):
        return False
    content = cell.encode()
    fields = {name: int(content[at : at + length]) for name, (at, length) in layout.digits.items()}
    return not _out_of_range(fields)


def _out_of_range(fields: Mapping[str, Any]) -> Any:
    invalid = False
    for name in fields.keys() & FIELD_RANGES.keys():
        low, high = FIELD_RANGES[name]
        invalid = invalid | (fields[name] < low) | (fields[name] > high)
    return invalid


Times = NDArray[np.datetime64]

#: Used instead of "dmy" or "mdy" for a column of clock times, so that 10.11.12 is read as one.
CLOCK_ORDER = "hms"
_NOT_A_TIME = np.datetime64("NaT", "us")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
#: The years 1980 to 2049 in a spreadsheet. The day counts of SAS, Stata and R are still lower.
_SERIAL_RANGE = (29_221, 54_789)
#: The years 1900 to 2099, as YYYYMMDD.
_DIGIT_DATE_RANGE = (19_000_101, 21_000_000)
#: Appending HHMMSS to YYYYMMDD multiplies it by this.
CLOCK_DIGITS = 10**6
#: For a date without a year. It is a leap year, so that 29 February exists.
_DEFAULT_YEAR = 2000


def are_times(shapes: StringShapes) -> BoolArray:
    """Which cells have the form of a date or a time, even if there is no such day."""
    rows, fields = _read_fields(shapes)
    found = np.zeros(len(shapes.inverse), bool)
    found[rows] = True
    return found & ~shapes.matches(CLOCK_RANGE) if "zone_minute" in fields else found


def from_serial_dates(days: FloatArray) -> Times | None:
    """Convert a spreadsheet's serial dates to times, or return None if any is out of range."""
    first, last = _SERIAL_RANGE
    if ((days < first) | (days >= last)).any():
        return None
    milliseconds = np.rint(days * 86_400_000).astype("timedelta64[ms]")
    return np.asarray(_SERIAL_ZERO + milliseconds)


def from_digit_dates(numbers: FloatArray) -> Times | None:
    """Convert YYYYMMDD or YYYYMMDDHHMMSS numbers to times, or return None if any is invalid."""
    first, last = _DIGIT_DATE_RANGE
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
    """The fast path: cast ISO 8601 strings to times, or return None if any is in another form."""
    for dtype in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:TRIAL_CAST_ROWS].cast(dtype)
            times: Times = text.cast(dtype).to_numpy(False)
        except pa.ArrowInvalid:
            continue
        # Arrow reads years below 100 differently from `_days`.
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
    rows, fields = _read_fields(StringShapes.from_text(text))
    times = np.full(len(text), _NOT_A_TIME)
    if len(rows):
        times[rows] = _days(fields, order) + _time_of_day(fields)
    return times


def _field(fields: TimeFields, *names: str, default: float | FloatArray = 0) -> FloatArray:
    """Return each cell's value of whichever of the fields `names` it has."""
    values = np.asarray(default, np.float64)
    for name in fields.keys() & names:
        values = np.where(np.isnan(fields[name]), values, fields[name])
    return values


def _days(fields: TimeFields, order: str) -> Times:
    local_day, local_month = ("next", "first") if order == "mdy" else ("first", "next")
    day = _field(fields, "day", "valid_day", local_day, default=1)
    month = _field(fields, "month", "valid_month", "month_name", local_month, default=1)
    absent_year = np.where(_field(fields, "month_name"), _DEFAULT_YEAR, 1970)
    year = _field(fields, "year", "recent_year", default=absent_year)
    year = year + np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    return _calendar_days(year, month, day)


def _calendar_days(year: FloatArray, month: FloatArray, day: FloatArray) -> Times:
    """Combine the fields into dates, with NaT where there is no such day."""
    months = np.asarray((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + np.asarray(day - 1).astype("timedelta64[D]")
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(valid, days, _NOT_A_TIME)


def _time_of_day(fields: TimeFields) -> NDArray[np.timedelta64]:
    hour = _field(fields, "hour", "valid_hour", "hour_of_12")
    half_day = _field(fields, "half", "half_word", default=np.nan)
    hour = np.where(np.isnan(half_day), hour, hour % 12 + half_day)
    offset = 60 * _field(fields, "zone_hour") + _field(fields, "zone_minute")
    offset = np.where(offset, offset * _field(fields, "zone_sign"), 60 * _field(fields, "zone"))
    fraction = _field(fields, "fraction") / 10 ** _field(fields, "fraction_digits")
    minutes = 60 * hour + _field(fields, "minute") - offset
    seconds = 60 * minutes + (_field(fields, "second") + fraction)
    return np.asarray(np.rint(seconds * 1e6)).astype("timedelta64[us]")


def starts_with_day_and_month(text: pa.Array) -> BoolArray:
    """Which cells start with a day and a month as numbers, in either order."""
    return StringShapes.from_text(text).matches(LOCAL_DATE_PATTERN)


def detect_date_order(text: pa.Array) -> str | None:
    """Return "dmy" or "mdy" if some cell is a valid date in only one of the two orders."""
    local = text.filter(starts_with_day_and_month(text))
    # 20.11.00 may be a clock time, which says nothing about the dates beside it.
    if not (dotted := matches(local, DOTTED_CLOCK)).all():
        local = local.filter(~dotted)
    if not len(local):
        return None
    invalid_as_dmy = np.isnat(parse_times(local, "dmy"))
    invalid_as_mdy = np.isnat(parse_times(local, "mdy"))
    decisive = np.flatnonzero(invalid_as_dmy != invalid_as_mdy)
    if not len(decisive):
        return None
    return "mdy" if invalid_as_dmy[decisive[0]] else "dmy"


#: The unit of a column of durations, whose values are seconds.
DURATION = "duration"
_DAY = 86_400
_YEAR = 365.25 * _DAY
#: Each unit's seconds and spellings, largest first. Single letters must be in lower case, because
#: 5M and 3D are not durations.
_DURATION_UNITS = {
    "years": (_YEAR, "y|(?i:yrs?|years?)"),
    "months": (_YEAR / 12, "(?i:mos?|mons?|months?)"),
    "weeks": (7 * _DAY, "w|(?i:wks?|weeks?)"),
    "days": (_DAY, "d|(?i:days?)"),
    "hours": (3600, "h|(?i:hrs?|hours?|std)"),
    "minutes": (60, "m|(?i:mn|mins?|minutes?)"),
    "seconds": (1, "s|(?i:secs?|sek|seconds?)"),
    "milliseconds": (1e-3, "ms|(?i:msecs?|milliseconds?)"),
    "microseconds": (1e-6, "us|\u00b5s|\u03bcs|(?i:microseconds?)"),
    "nanoseconds": (1e-9, "ns|(?i:nanoseconds?)"),
}
_AMOUNT = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:[.,]\d+)?"
_SECONDS = r"(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
_CLOCK = rf"(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECONDS}"


def _written_units(*units: str) -> str:
    return "".join(
        rf"(?:(?P<{unit}>{_AMOUNT}) ?(?:{_DURATION_UNITS[unit][1]})\.?[,:]? ?(?:and )?)?"
        for unit in units
    )


def _iso_units(*units: str) -> str:
    return "".join(rf"(?:(?P<{unit}>\d+(?:[.,]\d+)?){unit[0].upper()})?" for unit in units)


_DATE_UNITS = ("years", "months", "weeks", "days")
_DURATION_FORMS = (
    rf"^(?P<sign>-?){_written_units(*_DURATION_UNITS)}$",
    rf"^(?P<sign>-?){_CLOCK}$",
    rf"^(?P<sign>-?)(?P<minutes>\d+):{_SECONDS}$",
    # Python and pandas write minus one hour as -1 days +23:00:00.
    rf"^(?P<days>-\d+) days?,? \+?{_CLOCK}$",
    rf"^{_written_units(*_DATE_UNITS)}\+?{_CLOCK}$",
    rf"^(?P<sign>-?)P{_iso_units(*_DATE_UNITS)}(?:T{_iso_units('hours', 'minutes', 'seconds')})?$",
    rf"^(?P<sign>-?)(?P<days>\d+)[-.]{_CLOCK}$",  # .NET and Slurm
    r"^(?P<sign>-?)(?P<hours>\d+) ?h ?(?P<minutes>[0-5]\d)$",
)
_ANY_DURATION = "|".join(re.sub(r"\?P<\w+>", "?:", form) for form in _DURATION_FORMS)
#: A quick filter that every duration passes. It also rejects the empty match of a form.
DURATION_HINT = r"^-?(?:PT?\d|\d[\d.,]*(?: ?(?:[ywdhmsunYWDHMSN]|[^ -~])|(?:-\d+)?:\d\d))"
#: Matches the durations that could also be times of day.
CLOCK_TIME = r"^(?:(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?|24:00(?::00)?)$"


def parse_durations(text: pa.Array) -> FloatArray:
    """Parse durations such as 4h 44m, PT4H44M, 27:15:00 and 45:30 (minutes) to seconds, or NaN.

    pandas.to_timedelta is not used, because it also accepts text that is not a duration.
    """
    seconds = np.full(len(text), np.nan)
    pending = np.flatnonzero(matches(text, DURATION_HINT))
    if len(pending):
        pending = pending[matches(text.take(pending), _ANY_DURATION)]
    for form in _DURATION_FORMS:
        if not len(pending):
            break
        parts = pc.extract_regex(text.take(pending), form)
        matched = parts.is_valid().to_numpy(False)
        names = [field.name for field in parts.type]
        fields = dict(zip(names, parts.drop_null().flatten(), strict=True))
        total = sum(
            _parse_duration_field(fields[unit]) * _DURATION_UNITS[unit][0]
            for unit in names
            if unit != "sign"
        )
        if "sign" in fields:
            total = np.where(pc.equal(fields["sign"], "-"), -total, total)
        seconds[pending[matched]] = total
        pending = pending[~matched]
    return seconds


def _parse_duration_field(text: pa.Array) -> FloatArray:
    """Parse a field, with 0 if absent. A comma is a decimal mark unless it groups thousands."""
    if pc.any(pc.match_substring(text, ",")).as_py():
        grouped = pc.match_substring_regex(text, r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
        text = pc.replace_substring(text, ",", ".")
    return np.asarray(pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()))
