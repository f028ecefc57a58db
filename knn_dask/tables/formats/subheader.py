"""Further header rows below the names, such as a survey's questions or a row of units."""

from collections import Counter
from collections.abc import Container, Sequence

from knn_dask.tables.formats.first_row import Row, filled_cells, holds_values, is_value, repeats_few
from knn_dask.tables.formats.footer import SENTENCE_WORDS
from knn_dask.tables.parsing.cells import MISSING_MARKERS

#: Qualtrics writes two, and data loggers up to three.
_MAX_SUBHEADERS = 3
_QUALTRICS_MARK = '{"ImportId":'
_SURVEYMONKEY_MARKS = ("Response", "Open-Ended Response")
#: Above categories alone, this many cells must read as questions, or name one type.
_MIN_DESCRIPTIONS = 3


def count_subheaders(body: Sequence[Row], missing: Container[str]) -> int:
    """How many of the first rows of `body` describe the columns and are no records."""
    for position, row in enumerate(body[:_MAX_SUBHEADERS]):
        if any(cell.startswith(_QUALTRICS_MARK) for cell in row):
            return position + 1
    count = 0
    while count < min(_MAX_SUBHEADERS, len(body)):
        if not _is_subheader(body[count], body[count + 1 :], missing):
            break
        count += 1
    return count


def _is_subheader(row: Row, below: Sequence[Row], missing: Container[str]) -> bool:
    """A subheader has no number or date, and its words occur nowhere in their columns."""
    if any(map(is_value, row)):
        return False
    above_values: set[str] = set()
    unseen: list[str] = []
    blanks_above_values = questions = marks = 0
    recurs = False
    for position, cell in enumerate(row):
        column = filled_cells(below, position)
        if cell in column:
            recurs = True
        elif not _is_word(cell, missing):
            blanks_above_values += holds_values(column)
        else:
            marks += cell in _SURVEYMONKEY_MARKS
            if repeats_few(column) and not holds_values(column):
                unseen.append(cell)
                questions += _is_question(cell, column)
            above_values |= {cell} if holds_values(column) else set()
    # SurveyMonkey heads a column of ticks with the answer, which recurs below.
    if marks > 1 or (marks and (above_values or blanks_above_values)):
        return True
    if recurs:
        return False
    if above_values:
        return len(above_values) + len(unseen) > 1
    # Rare categories prove nothing: a sorted table may well start with its one odd record.
    return max([questions, *Counter(unseen).values()]) >= _MIN_DESCRIPTIONS


def _is_question(cell: str, answers: Sequence[str]) -> bool:
    """Whether it ends as one, or is a sentence that is longer than every answer."""
    is_longest = len(cell.split()) > max(len(answer.split()) for answer in answers)
    return cell.endswith(("?", ":")) or (is_longest and len(cell.split()) >= SENTENCE_WORDS)


def _is_word(cell: str, missing: Container[str]) -> bool:
    """Gap markers, censored numbers (<0.1) and errors (#REF!) belong in records."""
    if cell.lower() in MISSING_MARKERS or cell in missing or cell.startswith(("<", ">", "#")):
        return False
    return cell == "%" or any(map(str.isalpha, cell))
