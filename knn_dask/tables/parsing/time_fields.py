"""Reading the year, the month and the other fields of times that are written as text."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.tables.parsing.date_patterns import (
    AM_WORDS,
    FIELD_RANGES,
    MONTH_NUMBERS,
    NUMERIC_TIME_FORMS,
    PM_WORDS,
    TIME_FORMS,
    TIME_HINT,
    TIME_PATTERN,
    ZONE_HOURS,
)
from knn_dask.tables.parsing.shapes import Shapes, shape_of
from knn_dask.tables.parsing.strings import matches

#: Each field's value in each cell, or NaN where a cell lacks it.
Fields = dict[str, FloatArray]

_HALF_DAY_HOURS = {"a": 0, "p": 12} | dict.fromkeys(AM_WORDS, 0) | dict.fromkeys(PM_WORDS, 12)
#: The fields that are written as words, and the value of each word.
_WORD_VALUES: dict[str, Mapping[str, float]] = {
    "month_name": MONTH_NUMBERS,
    "half": _HALF_DAY_HOURS,
    "half_word": _HALF_DAY_HOURS,
    "zone": ZONE_HOURS,
    "zone_sign": {"+": 1, "-": -1},
}
#: With more shapes than this, it pays to let RE2 sort out those that are no times.
_MANY_SHAPES = 200
#: Nanoseconds, beyond which digits have no effect.
_MAX_DIGITS = 9


class _Layout(NamedTuple):
    """For one shape: the first byte and length of each field of digits, and the other values."""

    digits: dict[str, tuple[int, int]]
    words: dict[str, float]


@lru_cache(maxsize=4096)
def _find_layout(shape: str) -> _Layout | None:
    # Lists of names are slow to compile, and most shapes need none.
    forms = TIME_FORMS if re.search(r"[^\W\d_]{2}|[^ -~]", shape) else NUMERIC_TIME_FORMS
    attempts = (re.match(form, shape, re.ASCII) for form in forms)
    if (match := next(filter(None, attempts), None)) is None:
        return None
    layout = _Layout({}, {})
    for name, text in match.groupdict("").items():
        if text and name in _WORD_VALUES:
            layout.words[name] = _WORD_VALUES[name][text.casefold()]
        elif text:
            start = len(shape[: match.start(name)].encode())
            layout.digits[name] = start, min(len(text), _MAX_DIGITS)
    if "fraction" in layout.digits:
        layout.words["fraction_digits"] = layout.digits["fraction"][1]
    return layout


def read_fields(shapes: Shapes) -> tuple[IntArray, Fields]:
    """The strings that have the form of a time, even if there is no such day, and their fields."""
    likely = np.flatnonzero(matches(shapes.distinct, TIME_HINT))
    if len(likely) > _MANY_SHAPES:
        likely = likely[matches(shapes.distinct.take(likely), TIME_PATTERN)]
    found = map(_find_layout, shapes.distinct.take(likely).to_pylist())
    layouts = {place: layout for place, layout in zip(likely, found, strict=True) if layout}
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
    if np.any(wrong := _out_of_range(fields)):
        return rows[~wrong], {name: values[~wrong] for name, values in fields.items()}
    return rows, fields


def is_time(cell: str) -> bool:
    """Whether `read_fields` would find this one cell."""
    if not re.search(TIME_HINT, cell, re.ASCII) or not (layout := _find_layout(shape_of(cell))):
        return False
    content = cell.encode()
    fields = {name: int(content[at : at + length]) for name, (at, length) in layout.digits.items()}
    return not _out_of_range(fields)


def _out_of_range(fields: Mapping[str, Any]) -> Any:
    wrong = False
    for name in fields.keys() & FIELD_RANGES.keys():
        low, high = FIELD_RANGES[name]
        wrong = wrong | (fields[name] < low) | (fields[name] > high)
    return wrong
