"""Notes below a table, such as its source or the time of its export."""

from collections.abc import Sequence
from functools import cached_property

from knn_dask.common.wording import counted, quoted
from knn_dask.tables.formats.first_row import Row, cell_at, filled_cells, holds_values, is_value

#: A longer run of odd rows is damage, not a footer.
MAX_FOOTER_ROWS = 50
#: Shorter text may be a name or a category, such as New York.
SENTENCE_WORDS = 3
#: Enough to tell columns of numbers from columns of words.
_TYPING_ROWS = 5


class FooterRule:
    """Tells notes from records, given a sample of a table's records.

    A note is text in the first field alone, where that column holds no such text. A record that
    was cut short starts as the others do, so it is never taken for a note.

    Parameters
    ----------
    records
        The first rows below the header, which may include the footer.
    positions
        The fields that hold columns.
    """

    def __init__(self, records: Sequence[Row], positions: Sequence[int]) -> None:
        self._positions = positions
        self._first = positions[0]
        self._sample = [
            row for row in records if len(row) > positions[-1] and any(row[self._first + 1 :])
        ]

    @cached_property
    def _value_positions(self) -> list[int]:
        sample = self._sample[:_TYPING_ROWS]
        return [p for p in self._positions if holds_values(filled_cells(sample, p))]

    def fits_columns(self, row: Row) -> bool:
        """Whether a row may be a record, however much of it is absent or wrong.

        It may if it has a value in some column of values, except that a sentence can end in a year.
        """
        complete = len(row) == self._positions[-1] + 1
        if not self._value_positions:
            return complete
        valued = [p for p in self._value_positions if is_value(cell_at(row, p))]
        if self._first in self._value_positions and self._first not in valued:
            return complete and _count_words(cell_at(row, self._first)) <= 1
        if not complete:
            return self._first in valued
        is_sentence = _count_words(cell_at(row, self._first)) >= SENTENCE_WORDS
        return valued == self._value_positions or (bool(valued) and not is_sentence)

    def may_be_note(self, row: Row) -> bool:
        """Whether a row is blank, has only a first cell, or is a pair such as `Exported:,2024`."""
        if not self._sample or any(row[self._first + 2 :]):
            return False
        return not any(row[self._first + 1 :]) or row[self._first].endswith(":")

    def count_footer_rows(self, tail: Sequence[Row]) -> int:
        """How many rows at the end of `tail` are the footer, with any blank rows among them."""
        start = len(tail)
        while start and self.may_be_note(tail[start - 1]):
            start -= 1
        first_cells = filled_cells(self._sample, self._first)
        after_blank = False
        for position in range(start, len(tail)):
            row = tail[position]
            if any(row) and self._opens_footer(row, tail[position + 1 :], first_cells, after_blank):
                return len(tail) - position
            after_blank = not any(row)
        return 0

    def _opens_footer(
        self, row: Row, below: Sequence[Row], first_cells: Sequence[str], after_blank: bool
    ) -> bool:
        text = next(filter(None, row))
        if is_value(text) or text in first_cells:
            return False
        if any(cell_at(later, self._first) in first_cells for later in below):
            return False
        words = _count_words(text)
        is_heading = text.endswith(":") if words else any(map(any, below))
        if holds_values(first_cells):
            return is_heading or words > 1 or after_blank
        if not is_heading and words < SENTENCE_WORDS:
            return False
        is_complete = len(row) > self._positions[-1]
        if is_complete and not is_heading:  # In a column of text, the last may be the longest.
            words = min(words, SENTENCE_WORDS)
        has_sentences = any(_count_words(cell) >= words for cell in first_cells) and words > 1
        # Of two columns, the first alone is a whole query.
        is_incomplete = len(self._positions) > 2 or not is_complete
        return after_blank or (is_incomplete and not has_sentences)


def footer_note(footer: Sequence[Row]) -> str:
    texts = [next(filter(None, row)) for row in footer if any(row)]
    return f"Skipped {counted(len(texts), 'row')} below the table, from {quoted(texts[0])}."


def _count_words(text: str) -> int:
    return sum(any(map(str.isalnum, word)) for word in text.split())
