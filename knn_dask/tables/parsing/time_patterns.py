"""The grammar of dates and times, as regular expressions that mean the same to Python and RE2.

A timestamp is an optional weekday, a date, and an optional clock time with an optional zone.
The forms treat all digits alike, so that they can be matched on shapes.
"""

import re
from collections.abc import Iterable

# English, German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages.
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro desember",
)
#: Each name in full, and cut to three and four letters. "jui" may be June or July.
MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}
#: Hours ahead of UTC. CST, BST and IST are taken as US Central, British Summer and India time.
ZONE_HOURS = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "msk": 3},
    **{"cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "sast": 2, "brt": -3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10, "ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
#: In Chinese, Japanese and Korean these stand before the clock time.
AM_WORDS = ("上午", "午前", "오전")
PM_WORDS = ("下午", "午後", "오후")
#: The valid range of each field. Forms that resemble codes, such as 2023-24, use the fields with
#: narrow ranges.
FIELD_RANGES = {
    "minute": (0, 59),
    "second": (0, 60),
    "recent_year": (1900, 2099),
    "valid_month": (1, 12),
    "valid_day": (1, 31),
    "valid_hour": (0, 24),
    "hour_of_12": (1, 12),
}
_WEEKDAY_NAMES = (
    "monday tuesday wednesday thursday thurs friday saturday sunday"
    " montag dienstag mittwoch donnerstag freitag samstag sonntag"
    " lundi mardi mercredi jeudi vendredi samedi dimanche"
    " lunes martes miércoles jueves viernes sábado domingo"
    " lunedì martedì mercoledì giovedì venerdì sabato domenica"
    " segunda terça quarta quinta sexta"
    " maandag dinsdag woensdag donderdag vrijdag zaterdag zondag"
)


def _alternatives(words: Iterable[str]) -> str:
    """Match any of `words`. re.ASCII does not fold non-ASCII case, so those get both cases."""
    spellings = {s for word in words for s in (word, word if word.isascii() else word.upper())}
    return "|".join(sorted(spellings))


def _any_of(*patterns: str) -> str:
    """Match any of `patterns`, without their group names, which must not repeat."""
    return "(?:" + "|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in patterns) + ")"


_WEEKDAYS = {name[:length] for name in _WEEKDAY_NAMES.split() for length in (2, 3, 4, None)}
# Lazy, since "mar" is March unless a month follows.
_WEEKDAY = rf"(?:(?:{_alternatives(_WEEKDAYS)})(?:-feira)?\.?,? +(?:den )?)??"
_MONTH = rf"(?P<month_name>{_alternatives(MONTH_NUMBERS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FULL_YEAR = r"(?P<year>\d{4})"
_FRACTION = r"(?:[.,:](?P<fraction>\d+))?"
_SPACE = "[ \u00a0\u202f]?"
_HALF = rf"{_SPACE}(?P<half>[ap])\.?{_SPACE}m\.?"
_ZONE_NAME = rf"(?: ?(?P<zone>{_alternatives(ZONE_HOURS)}))?"
_OFFSET = (
    r"(?: ?(?P<zone_sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?"
    r"(?: [a-z]{2,5}| ?\([a-z ]+\)|\[[\w/+-]+\])?)?"
)
_SUFFIXES = rf"(?:{_HALF}| uhr| ?h)?{_ZONE_NAME}{_OFFSET}"
_CLOCK = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?{_SUFFIXES}"
_HALF_WORD = rf"(?:(?P<half_word>{'|'.join(AM_WORDS + PM_WORDS)}) ?)?"
# A clock time next to a date is unambiguous, so it may use other separators.
_LOOSE_CLOCK = (
    r"(?P<valid_hour>\d\d?)[-.h時时시] ?(?P<minute>\d\d)[m分분]?"
    rf"(?:[-. ]?(?P<second>\d\d)[s秒초]?{_FRACTION})?{_SUFFIXES}"
)
_HOUR_ONLY = rf"(?P<hour_of_12>\d\d?){_HALF}{_ZONE_NAME}"
_BEFORE_CLOCK = r"(?:[-t_:]|,? +(?:(?:at|um|à|às|a las|alle|om|klo|kl\.?|-|@) +)?)"

_YEAR_FIRST = rf"{_FULL_YEAR}(?:[-/:]|\. ?)(?P<month>\d\d?)(?:[-/:]|\. ?)(?P<day>\d\d?)\.?"
_EAST_ASIAN = rf"{_FULL_YEAR}[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]"
_COMPACT = r"(?P<recent_year>\d\d\d\d)(?P<valid_month>\d\d)(?P<valid_day>\d\d)"
_COMPACT_CLOCK = r"(?P<valid_hour>\d\d):?(?P<minute>\d\d)"
_COMPACT_SECOND = rf":?(?P<second>\d\d){_FRACTION}"
# `first` and `next` are the day and the month, in either order.
_LOCAL_DATES = (
    rf"(?P<first>\d\d?)/(?P<next>\d\d?)/{_YEAR}",
    rf"(?P<first>\d\d?)[-.] ?(?P<next>\d\d?)[-.] ?{_FULL_YEAR}\.?",
    r"(?P<first>\d\d)[-.](?P<next>\d\d)[-.](?P<year>\d\d)",
)
_DATES = (
    _YEAR_FIRST,
    *_LOCAL_DATES,
    rf"{_DAY}\.?(?:[-/ ]| de | of )?{_MONTH},?(?:[-/ ]| de )?{_YEAR}",
    rf"{_MONTH}(?: +|[-/]){_DAY},?(?: +|[-/]){_YEAR}",
    rf"{_FULL_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
    _EAST_ASIAN,
)
# C's ctime and the date command. Syslog leaves out the year, so the hour must not be read as one.
_YEAR_LAST = (
    rf"{_MONTH} +{_DAY},? {_CLOCK}(?: {_FULL_YEAR})?",
    rf"{_DAY} {_MONTH} {_CLOCK}(?: {_FULL_YEAR})?",
)
_OTHER_FORMS = (
    rf"{_COMPACT}t{_COMPACT_CLOCK}(?:{_COMPACT_SECOND})?{_SUFFIXES}",
    rf"{_COMPACT}[-_ ]{_COMPACT_CLOCK}{_COMPACT_SECOND}{_SUFFIXES}",
    rf"{_COMPACT} {_CLOCK}",
    rf"{_FULL_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)[t ](?P<hour>\d\d)z?",
    r"(?P<recent_year>\d\d\d\d)-(?P<valid_month>\d\d)",
    rf"{_MONTH}(?:[- ]| de ){_FULL_YEAR}",
    _HOUR_ONLY,
    _CLOCK,
)


def _whole_cell(pattern: str) -> str:
    return rf"(?i)^\[?{_WEEKDAY}{pattern}\]?$"


#: Each form with named fields. The first that matches a cell decides.
TIME_FORMS = tuple(
    map(
        _whole_cell,
        (
            *_YEAR_LAST,
            *(rf"{date}(?:{_BEFORE_CLOCK}{_HALF_WORD}{_CLOCK})?" for date in _DATES),
            *_OTHER_FORMS,
            *(rf"{date}{_BEFORE_CLOCK}{_HALF_WORD}{_LOOSE_CLOCK}" for date in _DATES),
            *(rf"{date}{_BEFORE_CLOCK}{_HOUR_ONLY}" for date in _DATES),
            *(rf"{_CLOCK},? {date}" for date in _DATES),
        ),
    )
)
#: The same, for shapes that have no weekday, month name or zone name other than Z.
NUMERIC_TIME_FORMS = tuple(
    form.replace(_WEEKDAY, "").replace(_ZONE_NAME, "(?: ?(?P<zone>z))?")
    for form in TIME_FORMS
    if _MONTH not in form
)
#: Matches what any of `TIME_FORMS` does.
TIME_PATTERN = _whole_cell(
    _any_of(
        rf"(?:{_CLOCK},? )?{_any_of(*_DATES)}"
        rf"(?:{_BEFORE_CLOCK}{_HALF_WORD}{_any_of(_CLOCK, _LOOSE_CLOCK, _HOUR_ONLY)})?",
        *_YEAR_LAST,
        *_OTHER_FORMS,
    )
)
_WORD_START = (
    "(?:" + _alternatives({name[:3] for name in (*MONTH_NUMBERS, *_WEEKDAYS)}) + r")\D{0,24}\d"
)
#: Matches the start of a time that begins with a month or a weekday.
TIME_START = f"(?i:{_WORD_START})"
#: Every time matches this. It is far quicker to compile than `TIME_PATTERN`.
TIME_HINT = rf"(?i)^\[?(?:\d+(?:\D.*\d\d|{_SPACE}[ap]\.?{_SPACE}m)|{_WORD_START}.*\d)"
#: 09:00-17:00 is a range, although it could be a clock time with a zone.
CLOCK_RANGE = r"^\d\d?:\d\d ?- ?\d\d?:\d\d$"
LOCAL_DATE_PATTERN = rf"(?i)^\[?{_WEEKDAY}(?:\d\d?:\S+ (?:[ap]m,? )?)?{_any_of(*_LOCAL_DATES)}"
#: Matches 10.11.12, which may be a clock time, a date or a version, depending on its column.
DOTTED_CLOCK = r"^((?:[01]?\d|2[0-3]))\.([0-5]\d)\.([0-5]\d(?:[.,]\d{3,})?(?: ?[aApP][mM])?)$"
