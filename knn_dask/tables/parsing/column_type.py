"""Decide the type of a column from its survey, in the same way for files and DataFrames."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from knn_dask.common.wording import counted, quoted
from knn_dask.tables.categories import merge_variants
from knn_dask.tables.names import is_clock_name, is_date_name, is_duration_name, is_version_name
from knn_dask.tables.parsing.cells import Kind
from knn_dask.tables.parsing.errors import CellError
from knn_dask.tables.parsing.numbers import is_currency, is_known_unit
from knn_dask.tables.parsing.survey import MAX_PHRASES, CellCount, ColumnSurvey
from knn_dask.tables.parsing.times import DURATION

#: With more distinct numbers than this for each distinct word, the numbers are not codes.
MAX_CODES_PER_WORD = 5
#: Up to this many distinct amounts, such as 36 months and 60 months, are read as categories.
MAX_CATEGORICAL_AMOUNTS = 5
MIN_PHRASES = 10
#: Suffixes of seats (12A, 12B) and ordinals (1st, 2nd). Several of them indicate codes.
_CODE_SUFFIX = re.compile(r"[A-Z]|[a-f]|st|nd|rd|th")
_CODE = re.compile(r"[A-Z]{1,3}-?\d[\w.]*")
MIN_CODES = 3
#: Thousands, millions, billions and so on, as in 5K.
_MULTIPLIERS = frozenset("KMBGT")


@dataclass(frozen=True)
class ColumnType:
    """How a column is read."""

    kind: Kind
    #: Whether the numbers are integers.
    whole: bool = False
    #: Whether any value is missing.
    gaps: bool = False
    #: The unit of the numbers, such as $ or kg.
    unit: str = ""
    #: The length of each list.
    length: int = 0
    #: The values that the file declares, in its order.
    categories: tuple[str, ...] = ()
    #: Whether cells such as 10.11.12 are clock times.
    time_of_day: bool = False
    #: A message for the user, if the decision may be surprising.
    note: str | None = None


def feature_type(survey: ColumnSurvey, *, stored_as_text: bool = False) -> ColumnType:
    """Decide the type of a feature. Raise if a few bad cells would turn numbers into categories.

    `stored_as_text` says that the source could have stored numbers, so integer strings are codes.
    """
    return _with_placeholders(survey, partial(_feature_type, stored_as_text=stored_as_text))


def target_type(survey: ColumnSurvey) -> ColumnType:
    """Decide the type of a target. Labels keep their spelling unless they are clearly numbers."""
    return _with_placeholders(survey, _target_type)


def _with_placeholders(
    survey: ColumnSurvey, decide: Callable[[ColumnSurvey], ColumnType]
) -> ColumnType:
    """Call `decide`, treating dashes and the like as missing among numbers and times only."""
    placeholders = survey.placeholders
    if placeholders.first is None:
        return decide(survey)
    values = survey.numbers + survey.others
    if values.count and (
        survey.fractions
        or survey.amounts_with_fractions
        or survey.dates.count
        or placeholders.are_anomalies_among(values)
        or len(values.distinct) > MAX_CODES_PER_WORD * len(placeholders.distinct)
    ):
        column = decide(survey)
        if column.kind in ("number", "time"):
            note = (
                f"Column {quoted(survey.name)} has {counted(placeholders.count, 'cell')} such as "
                f"{quoted(placeholders.first.text)}, read as missing."
            )
            return replace(column, note=f"{column.note} {note}" if column.note else note)
        if column.kind != "flag":
            return column
    return decide(replace(survey, words=survey.words + placeholders))


def _feature_type(survey: ColumnSurvey, stored_as_text: bool) -> ColumnType:
    declared = survey.declared
    if declared and declared.kind == "nominal":
        return ColumnType("nominal", categories=tuple(survey.categories))
    if declared and declared.kind != "text":
        return ColumnType(declared.kind)
    if survey.length:
        return ColumnType("list", length=survey.length)
    if durations := _duration_type(survey):
        return durations
    if _is_text(survey):
        return ColumnType("text")
    if declared and declared.literal:
        return ColumnType("nominal")
    others = survey.others
    if not others.count:
        return _number_type(survey, stored_as_text or declared is not None)
    if column := _flag_type(survey) or _time_type(survey) or _amount_type(survey):
        return column
    if survey.fractions or not (survey.leading_zeros or declared):
        _reject_corrupt_numbers(survey, others)
    if survey.numbers.count:
        return _nominal_with_note(survey, "mixes numbers and words")
    if survey.dates.count:
        return _nominal_with_note(survey, "mixes dates and words")
    if survey.amounts_with_fractions:
        return _nominal_with_note(survey, "has several units or signs beside its numbers")
    return ColumnType("nominal", note=_variants_note(survey))


def _target_type(survey: ColumnSurvey) -> ColumnType:
    declared = survey.declared
    if survey.length:
        return ColumnType("list", length=survey.length)
    if declared and declared.literal and not survey.numbers.count + survey.flags.count:
        return ColumnType("nominal", categories=tuple(survey.categories))
    if declared and declared.kind == "time":
        return ColumnType("time")
    if declared and declared.kind == "number":
        return _plain_number_type(survey)
    others = survey.others
    if survey.durations.varied and (durations := _duration_type(survey)):
        return durations
    if survey.amounts.varied and (amounts := _amount_type(survey)):
        return amounts
    if survey.fractions and survey.numbers.varied:
        if others.count:
            _reject_corrupt_numbers(survey, others)
    elif declared and declared.kind == "text":
        return ColumnType("nominal")
    if flags := _flag_type(survey):
        return flags
    like_codes = survey.leading_zeros or survey.plus_signs or survey.huge
    if others.count or (like_codes and not survey.fractions):
        return ColumnType("nominal")
    return _plain_number_type(survey)


def _is_text(survey: ColumnSurvey) -> bool:
    filled = survey.others + survey.numbers
    return len(survey.phrases) >= min(max(filled.count / 2, MIN_PHRASES), MAX_PHRASES)


def _time_type(survey: ColumnSurvey) -> ColumnType | None:
    """Detect dates and clock times. A few invalid cells are allowed: conversion reports them."""
    dotted, others = survey.dotted, survey.others
    filled = others.count + survey.numbers.count
    if 2 * dotted.count > filled:
        if is_version_name(survey.name):
            return ColumnType("nominal")
        if dotted.are_clock_times(named_as_time=is_clock_name(survey.name)):
            return ColumnType("time", time_of_day=True)
        if dotted.are_codes():
            return _nominal_with_note(survey, "has codes that look like dates, but are none")
    anomalies = survey.words + survey.amounts + survey.flags + survey.numbers
    return ColumnType("time") if anomalies.are_anomalies_among(survey.dates) else None


def _duration_type(survey: ColumnSurvey) -> ColumnType | None:
    """Detect durations. Times of day, and amounts that all have one unit, do not count."""
    durations = survey.durations
    if not durations.count:
        return None
    others = survey.others
    anomalies = CellCount(others.count - durations.count)
    if anomalies.count and not anomalies.are_anomalies_among(CellCount(durations.count)):
        return None
    if survey.numbers.count > durations.count and survey.first_unitless:
        return None
    continuous = len(durations.distinct) > MAX_CATEGORICAL_AMOUNTS or survey.amounts_with_fractions
    several_units = len(survey.units) > 1 and continuous and not anomalies.count
    named = survey.dates.count and is_duration_name(survey.name)
    if not (survey.compound_durations or several_units or named):
        return None
    if survey.first_unitless and durations.first:
        raise CellError(
            survey.first_unitless,
            f"has no unit, unlike {quoted(durations.first.text)}",
            f"add one, {survey.remedies.gap}, or {survey.remedies.nominal}",
        )
    note = f"Column {quoted(survey.name)} is read as durations, in seconds."
    return ColumnType("number", unit=DURATION, note=note)


def _variants_note(survey: ColumnSurvey) -> str | None:
    if not merge_variants(dict.fromkeys(map(str, survey.words.distinct), 1)):
        return None
    return (
        f"In column {quoted(survey.name)}, spellings that differ only in case or a final period "
        "are one category."
    )


def _flag_type(survey: ColumnSurvey) -> ColumnType | None:
    """Detect booleans, which some rows or files may write as 1 and 0."""
    flags, numbers = survey.flags, survey.numbers
    if not flags.count or flags.count < survey.others.count or numbers.distinct - {0, 1}:
        return None
    return ColumnType("flag", gaps=flags.count + numbers.count < survey.rows)


def _number_type(survey: ColumnSurvey, stored_as_text: bool) -> ColumnType:
    name = quoted(survey.name)
    # Eight digits could be an identifier, but fourteen are unlikely to be valid times by chance.
    could_be_dates = survey.digit_dates and survey.numbers.count
    if could_be_dates and (is_date_name(survey.name) or survey.digit_clocks):
        return ColumnType("time", note=f"Column {name} is read as YYYYMMDD dates.")
    if not survey.fractions:
        if survey.leading_zeros:
            return _nominal_with_note(survey, "has codes with leading zeros")
        if stored_as_text and survey.numbers.count and not survey.formatted:
            return _nominal_with_note(survey, "is stored as text")
    if survey.stored_durations or not survey.numbers.count:
        return _plain_number_type(survey)
    if survey.serials and is_date_name(survey.name):
        note = f"Column {name} is read as a spreadsheet's numbers for dates."
        return ColumnType("time", note=note)
    if survey.serials and survey.numbers.varied:
        note = (
            f"Column {name} is read as numbers, though all of them could be a spreadsheet's "
            "numbers for dates. If they are, format them as dates or put 'date' in its name."
        )
        return replace(_plain_number_type(survey), note=note)
    return _plain_number_type(survey)


def _plain_number_type(survey: ColumnSurvey) -> ColumnType:
    if survey.stored_durations:
        return ColumnType("number", gaps=survey.numbers.count < survey.rows, unit=DURATION)
    inexact = survey.fractions or survey.inexact or survey.huge
    whole = survey.numbers.count > 0 and not inexact
    return ColumnType("number", whole=whole, gaps=survey.numbers.count < survey.rows)


def _amount_type(survey: ColumnSurvey) -> ColumnType | None:
    """Detect numbers with one unit. Raise on mixed units; give None for codes or few values."""
    amounts, units = survey.amounts, survey.units
    numeric = amounts + survey.numbers
    rest = survey.words + survey.flags + survey.dates
    fractions = survey.amounts_with_fractions or survey.fractions
    if not amounts.count or (rest.count and not rest.are_anomalies_among(numeric)):
        return None
    if not fractions and (survey.leading_zeros or _has_code_suffixes(survey)):
        return None
    surely_numeric = fractions or any(unit == "%" or is_currency(unit) for unit in units)
    continuous = numeric.varied or (surely_numeric and 2 * len(numeric.distinct) > numeric.count)
    unit = next(iter(units), "")
    # A currency sign may be left out, but 500 among 5k, or 0.1 among 10%, is in another unit.
    unitless = survey.first_unitless if unit and not is_currency(unit) else None
    if len(units) <= 1 and unitless is None and not rest.count:
        if not (surely_numeric or len(numeric.distinct) > MAX_CATEGORICAL_AMOUNTS):
            return None
        note = f"Column {quoted(survey.name)} is read as numbers in {quoted(unit)}."
        return ColumnType("number", unit=unit, note=note if unit else None)
    if continuous and rest.count:
        raise _not_a_number_error(survey, rest, numeric)
    if unitless and units.keys() == {"%"} and not rest.count and (continuous or fractions):
        raise CellError(
            unitless,
            f"has no percent sign, unlike {quoted(units['%'].text)}, so it may be a fraction or "
            "a percentage",
            f"give the whole column one format, or {survey.remedies.nominal}",
        )
    if continuous and (len(units) > 1 or amounts.count >= survey.numbers.count):
        first, other, *_ = filter(None, [*units.values(), unitless])
        raise CellError(
            other,
            f"is not in the unit of {quoted(first.text)}, so the column mixes units",
            f"convert them to one, or {survey.remedies.nominal}",
        )
    return None


def _has_code_suffixes(survey: ColumnSurvey) -> bool:
    """Whether there are several suffixes and most are no units, as in 1999FALL and 12A."""
    suffixes = survey.units.keys()
    if len(suffixes) < 2 or suffixes <= _MULTIPLIERS:
        return False
    if sum(bool(_CODE_SUFFIX.fullmatch(suffix)) for suffix in suffixes) >= MIN_CODES:
        return True
    units = [s for s in suffixes if is_known_unit(s) and not (len(s) == 1 and s.isupper())]
    return 2 * len(units) < len(suffixes)


def _reject_corrupt_numbers(survey: ColumnSurvey, others: CellCount) -> None:
    """Raise if the column looks numeric apart from its `others`."""
    only_suffixed = others.count == survey.amounts.count and not survey.fractions
    if (
        only_suffixed
        and _has_code_suffixes(survey)
        and not others.are_anomalies_among(CellCount(survey.numbers.count))
    ):
        return  # House numbers: 12, 12A and 14B.
    numbers, remedies = survey.numbers, survey.remedies
    factor = 1 if survey.fractions else MAX_CODES_PER_WORD
    outnumbered = len(numbers.distinct) > factor * len(others.distinct)
    if (outnumbered or others.are_anomalies_among(numbers)) and not _are_codes(others):
        raise _not_a_number_error(survey, others, numbers)
    if survey.other_decimal_marks.first and 2 * survey.other_decimal_marks.count > others.count:
        raise CellError(
            survey.other_decimal_marks.first,
            "looks like a number with an unexpected decimal mark or digits",
            f"write the column as plain numbers, {remedies.decimal}, or {remedies.nominal}",
        )


def _are_codes(words: CellCount) -> bool:
    """Whether the words are codes, like V57 and E909 among the diagnoses 250.01 and 428."""
    several = len(words.distinct) >= MIN_CODES
    return several and all(_CODE.fullmatch(str(word)) for word in words.distinct)


def _not_a_number_error(
    survey: ColumnSurvey, anomalies: CellCount, numbers: CellCount
) -> CellError:
    assert anomalies.first is not None
    return CellError(
        anomalies.first,
        f"is not a number, unlike {counted(numbers.count, 'other cell')} of the column",
        f"correct it, {survey.remedies.gap}, or {survey.remedies.nominal}",
    )


def _nominal_with_note(survey: ColumnSurvey, reason: str) -> ColumnType:
    note = f"Column {quoted(survey.name)} {reason}, so it is read as categories."
    return ColumnType("nominal", note=note)
