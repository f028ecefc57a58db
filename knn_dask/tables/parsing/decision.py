"""From the survey of a column to its type: the one logic for files and for DataFrames."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from knn_dask.common.wording import counted, quoted
from knn_dask.tables.names import is_clock_name, is_date_name, is_duration_name, is_version_name
from knn_dask.tables.parsing.amounts import is_currency, is_measure
from knn_dask.tables.parsing.durations import DURATION
from knn_dask.tables.parsing.places import CellError
from knn_dask.tables.parsing.spellings import Kind
from knn_dask.tables.parsing.survey import MANY_PHRASES, CellCount, ColumnSurvey
from knn_dask.tables.spelling_variants import merge_variants

_CODES_PER_WORD = 5
#: This many recurring amounts, such as 36 months and 60 months, serve well as categories.
_FEW_AMOUNTS = 5
_LEAST_PHRASES = 10
#: Seats (12A, 12B) and ordinals (1st, 2nd) are no measurements, once several of these turn up.
_CODE_SUFFIX = re.compile(r"[A-Z]|[a-f]|st|nd|rd|th")
_CODE = re.compile(r"[A-Z]{1,3}-?\d[\w.]*")
_LEAST_CODES = 3
#: Thousands, millions, billions and so on, as in 5K.
_MULTIPLIERS = frozenset("KMBGT")


@dataclass(frozen=True)
class ColumnType:
    """How a column is read.

    Attributes:
        whole: Whether the numbers are integers.
        gaps: Whether any value is missing.
        unit: What the numbers are written with, such as $ or kg.
        length: That of each list.
        categories: The values that the file declares, in its order.
        time_of_day: Whether cells such as 10.11.12 are clock times.
        note: A sentence for the user, if the decision may surprise.
    """

    kind: Kind
    whole: bool = False
    gaps: bool = False
    unit: str = ""
    length: int = 0
    categories: tuple[str, ...] = ()
    time_of_day: bool = False
    note: str | None = None


def feature_type(survey: ColumnSurvey, *, stored_as_text: bool = False) -> ColumnType:
    """The type of a column to learn from. Raises where numbers would pass for categories.

    Clean integers are codes if they are `stored_as_text` where they could have been numbers.
    """
    return _with_placeholders(survey, partial(_feature_type, stored_as_text=stored_as_text))


def target_type(survey: ColumnSurvey) -> ColumnType:
    """The type of a column of labels, which keep their spelling unless they are plainly numbers."""
    return _with_placeholders(survey, _target_type)


def _with_placeholders(
    survey: ColumnSurvey, decide: Callable[[ColumnSurvey], ColumnType]
) -> ColumnType:
    """Dashes and the like are gaps among measurements and times, and otherwise words."""
    placeholders = survey.placeholders
    if placeholders.first is None:
        return decide(survey)
    values = survey.numbers + survey.others
    if values.count and (
        survey.fractions
        or survey.amounts_with_fractions
        or survey.dates.count
        or placeholders.strays_among(values)
        or len(values.distinct) > _CODES_PER_WORD * len(placeholders.distinct)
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
    if flags := _flag_type(survey):
        return flags
    if times := _time_type(survey):
        return times
    if measured := _amount_type(survey):
        return measured
    if survey.fractions or not (survey.leading_zeros or declared):
        _refuse_damaged_numbers(survey, others)
    if survey.numbers.count:
        return _nominal(survey, "mixes numbers and words")
    if survey.dates.count:
        return _nominal(survey, "mixes dates and words")
    if survey.amounts_with_fractions:
        return _nominal(survey, "has several units or signs beside its numbers")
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
        return _numbers(survey)
    others = survey.others
    if survey.durations.varied and (durations := _duration_type(survey)):
        return durations
    if survey.amounts.varied and (measured := _amount_type(survey)):
        return measured
    if survey.fractions and survey.numbers.varied:
        if others.count:
            _refuse_damaged_numbers(survey, others)
    elif declared and declared.kind == "text":
        return ColumnType("nominal")
    if flags := _flag_type(survey):
        return flags
    spelled = survey.leading_zeros or survey.plus_signs or survey.huge
    if others.count or (spelled and not survey.fractions):
        return ColumnType("nominal")
    return _numbers(survey)


def _is_text(survey: ColumnSurvey) -> bool:
    filled = survey.others + survey.numbers
    return len(survey.phrases) >= min(max(filled.count / 2, _LEAST_PHRASES), MANY_PHRASES)


def _time_type(survey: ColumnSurvey) -> ColumnType | None:
    """Converting the column will name any stray cells."""
    triples, others = survey.triples, survey.others
    filled = others.count + survey.numbers.count
    if 2 * triples.count > filled:
        if is_version_name(survey.name):
            return ColumnType("nominal")
        if triples.are_clock_times(named_as_time=is_clock_name(survey.name)):
            return ColumnType("time", time_of_day=True)
        if triples.are_codes():
            return _nominal(survey, "has codes that look like dates, but are none")
    strays = survey.words + survey.amounts + survey.flags + survey.numbers
    return ColumnType("time") if strays.strays_among(survey.dates) else None


def _duration_type(survey: ColumnSurvey) -> ColumnType | None:
    """None for times of day, and for amounts in one unit, which keep their face value."""
    durations = survey.durations
    if not durations.count:
        return None
    others = survey.others
    strays = CellCount(others.count - durations.count)
    if strays.count and not strays.strays_among(CellCount(durations.count)):
        return None
    if survey.numbers.count > durations.count and survey.first_bare:
        return None
    spread = len(durations.distinct) > _FEW_AMOUNTS or survey.amounts_with_fractions
    several_units = len(survey.units) > 1 and spread and not strays.count
    named = survey.dates.count and is_duration_name(survey.name)
    if not (survey.compound_durations or several_units or named):
        return None
    if survey.first_bare and durations.first:
        raise CellError(
            survey.first_bare,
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
    """True and false, which some rows or files may write as 1 and 0."""
    flags, numbers = survey.flags, survey.numbers
    if not flags.count or flags.count < survey.others.count or numbers.distinct - {0, 1}:
        return None
    return ColumnType("flag", gaps=flags.count + numbers.count < survey.rows)


def _number_type(survey: ColumnSurvey, stored_as_text: bool) -> ColumnType:
    if _are_digit_dates(survey):
        return ColumnType("time", note=f"Column {quoted(survey.name)} is read as YYYYMMDD dates.")
    if not survey.fractions:
        if survey.leading_zeros:
            return _nominal(survey, "has codes with leading zeros")
        if stored_as_text and survey.numbers.count and not survey.formatted:
            return _nominal(survey, "is stored as text")
    name = quoted(survey.name)
    if survey.stored_durations or not survey.numbers.count:
        return _numbers(survey)
    if survey.serials and is_date_name(survey.name):
        return ColumnType(
            "time", note=f"Column {name} is read as a spreadsheet's numbers for dates."
        )
    if survey.serials and survey.numbers.varied:
        note = (
            f"Column {name} is read as numbers, though all of them could be a spreadsheet's "
            "numbers for dates. If they are, format them as dates or put 'date' in its name."
        )
        return replace(_numbers(survey), note=note)
    return _numbers(survey)


def _are_digit_dates(survey: ColumnSurvey) -> bool:
    """Eight digits may well be an identifier. Fourteen are hardly all valid times by chance."""
    if not (survey.digit_dates and survey.numbers.count):
        return False
    return is_date_name(survey.name) or survey.digit_clocks


def _numbers(survey: ColumnSurvey) -> ColumnType:
    if survey.stored_durations:
        return ColumnType("number", gaps=survey.numbers.count < survey.rows, unit=DURATION)
    inexact = survey.fractions or survey.inexact or survey.huge
    whole = survey.numbers.count > 0 and not inexact
    return ColumnType("number", whole, gaps=survey.numbers.count < survey.rows)


def _amount_type(survey: ColumnSurvey) -> ColumnType | None:
    """Numbers with one unit; or None for codes and a few recurring amounts. Mixed units raise."""
    amounts, units = survey.amounts, survey.units
    measures = amounts + survey.numbers
    rest = survey.words + survey.flags + survey.dates
    fractions = survey.amounts_with_fractions or survey.fractions
    if not amounts.count or (rest.count and not rest.strays_among(measures)):
        return None
    if not fractions and (survey.leading_zeros or _has_code_suffixes(survey)):
        return None
    sure = fractions or any(unit == "%" or is_currency(unit) for unit in units)
    spread = measures.varied or (sure and 2 * len(measures.distinct) > measures.count)
    unit = next(iter(units), "")
    # A sum of money may lose its sign, but 500 beside 5k or 0.1 beside 10% is another unit.
    bare = survey.first_bare if unit and not is_currency(unit) else None
    if len(units) <= 1 and bare is None and not rest.count:
        if not (sure or len(measures.distinct) > _FEW_AMOUNTS):
            return None
        note = f"Column {quoted(survey.name)} is read as numbers in {quoted(unit)}."
        return ColumnType("number", unit=unit, note=note if unit else None)
    if spread and rest.count:
        raise _stray(survey, rest, measures)
    if bare and units.keys() == {"%"} and not rest.count and (spread or fractions):
        raise CellError(
            bare,
            f"has no percent sign, unlike {quoted(units['%'].text)}, so it may be a fraction or "
            "a percentage",
            f"give the whole column one format, or {survey.remedies.nominal}",
        )
    if spread and (len(units) > 1 or amounts.count >= survey.numbers.count):
        first, other, *_ = filter(None, [*units.values(), bare])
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
    if sum(bool(_CODE_SUFFIX.fullmatch(suffix)) for suffix in suffixes) >= _LEAST_CODES:
        return True
    units = [s for s in suffixes if is_measure(s) and not (len(s) == 1 and s.isupper())]
    return 2 * len(units) < len(suffixes)


def _refuse_damaged_numbers(survey: ColumnSurvey, others: CellCount) -> None:
    only_suffixed = others.count == survey.amounts.count and not survey.fractions
    if (
        only_suffixed
        and _has_code_suffixes(survey)
        and not others.strays_among(CellCount(survey.numbers.count))
    ):
        return  # House numbers: 12, 12A and 14B.
    numbers, remedies = survey.numbers, survey.remedies
    lead = 1 if survey.fractions else _CODES_PER_WORD
    outnumbered = len(numbers.distinct) > lead * len(others.distinct)
    if (outnumbered or others.strays_among(numbers)) and not _are_codes(others):
        raise _stray(survey, others, numbers)
    if survey.other_marks.first and 2 * survey.other_marks.count > others.count:
        raise CellError(
            survey.other_marks.first,
            "looks like a number with an unexpected decimal mark or digits",
            f"write the column as plain numbers, {remedies.decimal}, or {remedies.nominal}",
        )


def _are_codes(words: CellCount) -> bool:
    """As V57 and E909 are among the diagnoses 250.01 and 428."""
    several = len(words.distinct) >= _LEAST_CODES
    return several and all(_CODE.fullmatch(str(word)) for word in words.distinct)


def _stray(survey: ColumnSurvey, strays: CellCount, numbers: CellCount) -> CellError:
    assert strays.first is not None
    return CellError(
        strays.first,
        f"is not a number, unlike {counted(numbers.count, 'other cell')} of the column",
        f"correct it, {survey.remedies.gap}, or {survey.remedies.nominal}",
    )


def _nominal(survey: ColumnSurvey, reason: str) -> ColumnType:
    note = f"Column {quoted(survey.name)} {reason}, so it is read as categories."
    return ColumnType("nominal", note=note)
