"""Dates and times in ISO and local spellings."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.data.parsing.strings import matches

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)
}
_MONTH = f"(?P<month_name>{'|'.join(_MONTH_NUMBERS)})\\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_hour>[-+]\d\d):?(?P<zone_minute>\d\d)?)?"
)
# `first` and `next` are the day and the month, in an order that the cell may not tell.
_LOCAL_DAYS = (
    rf"(?P<first>\d\d?)/(?P<next>\d\d?)/{_YEAR}",
    r"(?P<first>\d\d?)[-.] ?(?P<next>\d\d?)[-.] ?(?P<year>\d{4})",
    r"(?P<first>\d\d)[-.](?P<next>\d\d)[-.](?P<year>\d\d)",
)
_DAYS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    *_LOCAL_DAYS,
    rf"{_DAY}\.?[- ]{_MONTH},?[- ]{_YEAR}",
    rf"{_MONTH} {_DAY},? {_YEAR}",
)
_SPELLINGS = (
    *(rf"(?i)^{day}(?:(?:t|,? +){_CLOCK})?$" for day in _DAYS),
    r"(?i)^(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)[t ](?P<hour>\d\d)(?P<half>)z?$",
    r"(?i)^(?P<year>(?:19|20)\d\d)-(?P<month>0[1-9]|1[0-2])$",
    rf"(?i)^{_MONTH}[- ](?P<year>\d{{4}})$",
    rf"(?i)^{_CLOCK}$",
)


def _any_of(patterns: tuple[str, ...]) -> str:
    bare = (re.sub(r"\?P<\w+>", "?:", pattern.removeprefix("(?i)")) for pattern in patterns)
    return f"(?i)^(?:{'|'.join(bare)})"


DATE_PATTERN = _any_of(_SPELLINGS)
LOCAL_DATE_PATTERN = _any_of(_LOCAL_DAYS)
_NOT_A_TIME = np.datetime64("NaT", "us")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")
#: The years 1980 to 2049. SAS, Stata and R count days too, but have not got this far.
_SERIALS = (29_221, 54_789)
Times = NDArray[np.datetime64]


def from_serials(days: NDArray[np.float64]) -> Times | None:
    """The times, if all the numbers may be a spreadsheet's serial numbers for recent dates."""
    first, last = _SERIALS
    if ((days < first) | (days >= last)).any():
        return None
    milliseconds = np.rint(days * 86_400_000).astype("timedelta64[ms]")
    return np.asarray(_SERIAL_ZERO + milliseconds)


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
    """Each cell's time, in UTC if it names a zone, or NaT. `order` is "dmy" or "mdy"."""
    if (quick := parse_iso(text)) is not None:
        return quick
    times = np.full(len(text), _NOT_A_TIME)
    pending = np.arange(len(text))
    for spelling in _SPELLINGS:
        if not len(pending):
            break
        parts = pc.extract_regex(text.take(pending), spelling)
        matched = parts.is_valid().to_numpy(False)
        if not matched.any():
            continue
        names = [field.name for field in parts.type]
        fields = dict(zip(names, parts.drop_null().flatten(), strict=True))
        times[pending[matched]] = _days(fields, order, matched.sum()) + _time_of_day(fields)
        pending = pending[~matched]
    return times


def _field(fields: Mapping[str, pa.Array], name: str, default: int = 0) -> NDArray[np.float64]:
    if name not in fields:
        return np.array(float(default))
    text = pc.if_else(pc.equal(fields[name], ""), str(default), fields[name])
    return np.asarray(text.cast(pa.float64()))


def _days(fields: Mapping[str, pa.Array], order: str, count: int) -> Times:
    local = ("first", "next") if order == "dmy" else ("next", "first")
    day, month = (_field(fields, n, 1) for n in (local if "first" in fields else ("day", "month")))
    if "month_name" in fields:
        month = np.array([_MONTH_NUMBERS[n.casefold()] for n in fields["month_name"].to_pylist()])
    year = _field(fields, "year", 1970)
    year = year + np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    months = np.broadcast_to((year - 1970) * 12 + month - 1, count).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(real, days, _NOT_A_TIME)


def _time_of_day(fields: Mapping[str, pa.Array]) -> NDArray[np.timedelta64]:
    if "hour" not in fields:
        return np.array(0, "timedelta64[us]")
    hour = _field(fields, "hour")
    half = np.asarray(pc.ascii_lower(fields["half"]))
    hour = np.select([half == "am", half == "pm"], [hour % 12, hour % 12 + 12], hour)
    zone_hour = _field(fields, "zone_hour")
    zone = zone_hour * 60 + np.copysign(_field(fields, "zone_minute"), zone_hour)
    seconds = (hour * 60 + _field(fields, "minute") - zone) * 60 + _field(fields, "second")
    return np.rint(seconds * 1e6).astype("timedelta64[us]")


def proven_order(text: pa.Array) -> str | None:
    """The order of day and month, if some cell is a date in only one of the two."""
    local = text.filter(matches(text, LOCAL_DATE_PATTERN))
    if not len(local):
        return None
    day_first, month_first = (np.isnat(parse_times(local, order)) for order in ("dmy", "mdy"))
    proofs = np.flatnonzero(day_first != month_first)
    if not len(proofs):
        return None
    return "mdy" if day_first[proofs[0]] else "dmy"
