"""Durations as seconds: 4h 44m, PT4H44M, 2 days, 3:00:00 and 27:15:00.

pandas.to_timedelta is not used, since it also accepts text that is no duration.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import FloatArray
from knn_dask.tables.parsing.strings import matches

#: The unit of a column of durations, whose values are seconds.
DURATION = "duration"
_DAY = 86_400
_YEAR = 365.25 * _DAY
#: Each unit's seconds and spellings, the largest first. 5M and 3D are no durations, so a single
#: letter must be in lower case.
_UNITS = {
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


def _in_words(*units: str) -> str:
    return "".join(
        rf"(?:(?P<{unit}>{_AMOUNT}) ?(?:{_UNITS[unit][1]})\.?[,:]? ?(?:and )?)?" for unit in units
    )


def _in_iso(*units: str) -> str:
    return "".join(rf"(?:(?P<{unit}>\d+(?:[.,]\d+)?){unit[0].upper()})?" for unit in units)


_DATE_UNITS = ("years", "months", "weeks", "days")
_FORMS = (
    rf"^(?P<sign>-?){_in_words(*_UNITS)}$",
    rf"^(?P<sign>-?){_CLOCK}$",
    rf"^(?P<sign>-?)(?P<minutes>\d+):{_SECONDS}$",
    # Python and pandas write an hour less than nothing as -1 days +23:00:00.
    rf"^(?P<days>-\d+) days?,? \+?{_CLOCK}$",
    rf"^{_in_words(*_DATE_UNITS)}\+?{_CLOCK}$",
    rf"^(?P<sign>-?)P{_in_iso(*_DATE_UNITS)}(?:T{_in_iso('hours', 'minutes', 'seconds')})?$",
    rf"^(?P<sign>-?)(?P<days>\d+)[-.]{_CLOCK}$",  # .NET and Slurm
    r"^(?P<sign>-?)(?P<hours>\d+) ?h ?(?P<minutes>[0-5]\d)$",
)
_ANY_FORM = "|".join(re.sub(r"\?P<\w+>", "?:", form) for form in _FORMS)
#: Every duration matches this, and no empty form does.
DURATION_HINT = r"^-?(?:PT?\d|\d[\d.,]*(?: ?(?:[ywdhmsunYWDHMSN]|[^ -~])|(?:-\d+)?:\d\d))"
#: These may as well be times of day.
CLOCK_TIME = r"^(?:(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?|24:00(?::00)?)$"


def parse_durations(text: pa.Array) -> FloatArray:
    """The seconds of each cell, or NaN. Two fields, as in 45:30, are minutes and seconds."""
    seconds = np.full(len(text), np.nan)
    pending = np.flatnonzero(matches(text, DURATION_HINT))
    if len(pending):
        pending = pending[matches(text.take(pending), _ANY_FORM)]
    for form in _FORMS:
        if not len(pending):
            break
        parts = pc.extract_regex(text.take(pending), form)
        matched = parts.is_valid().to_numpy(False)
        names = [field.name for field in parts.type]
        fields = dict(zip(names, parts.drop_null().flatten(), strict=True))
        total = sum(_amounts(fields[unit]) * _UNITS[unit][0] for unit in names if unit != "sign")
        if "sign" in fields:
            total = np.where(pc.equal(fields["sign"], "-"), -total, total)
        seconds[pending[matched]] = total
        pending = pending[~matched]
    return seconds


def _amounts(text: pa.Array) -> FloatArray:
    """0 for an absent field. A comma is a decimal mark, unless it groups thousands."""
    if pc.any(pc.match_substring(text, ",")).as_py():
        grouped = pc.match_substring_regex(text, r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
        text = pc.replace_substring(text, ",", ".")
    return np.asarray(pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()))
