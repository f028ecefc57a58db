"""CSV, TSV and other delimited text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block, Ragged, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.formats.footer import MAX_FOOTER_ROWS, FooterRule, footer_note
from knn_dask.tables.formats.header import ROW_NAMES, find_layout, refuse_totals_row, usual_width
from knn_dask.tables.formats.separators import (
    fill_empty_lines,
    find_separator,
    mark_quoted_gaps,
    quotes_all_words,
    remove_padding,
    sample_rows,
    split_rows,
    unclosed_quote,
)
from knn_dask.tables.formats.styles import possible_styles
from knn_dask.tables.limits import MAX_CELL_BYTES
from knn_dask.tables.names import check_width

_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 12
_BLOCK_CHARACTERS = 2**22


class _Parsed(NamedTuple):
    fields: list[pa.Array]
    rows: NDArray[np.int64]
    next_row: int
    ragged: dict[int, Ragged]


def _block_characters(width: int) -> int:
    """Each column of a block has a fixed cost, so wide tables take larger blocks."""
    return min(max(_BLOCK_CHARACTERS, 2048 * width), 8 * _BLOCK_CHARACTERS)


class DelimitedFile(TableFile):
    """A file of delimited text. Its first rows settle the separator, header and decimal mark.

    The text is cut into blocks of whole records here, and pyarrow parses each block. Left to cut
    them itself, it takes the rest of a file after an unclosed quote for one cell, and says nothing.
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._source = source
        self._encoding = options.encoding
        self._keep_ragged = options.keep_ragged
        head = self._head()
        hint = re.match(r'"?sep=([\t -~])"?\n', head)  # Written for Excel's sake.
        text = head[hint.end() :] if hint else head
        self._separator = options.separator or (hint[1] if hint else find_separator(text))
        sample = sample_rows(text, self._separator)
        rows = [row for row, _ in sample]
        check_width(max(map(len, rows), default=0), source.name)
        self._layout = find_layout(rows, options, source.name)
        start = self._layout.start
        self._offset = len(head) - len(text) + (sample[start - 1][1] if start else 0)
        records = [row for row in rows[start:] if any(row)]
        # Some programs end every record, but not the header, with a separator.
        self._width = max(self._layout.fields) + 1
        if records and not any(any(row[self._width :]) for row in records):
            self._width = max(self._width, usual_width(records))
        mark = self._separator
        self._padded = (
            mark == " " or f'{mark} "' in text or mark not in text.replace(f"{mark} ", "")
        )
        self._bare_na_is_gap = not options.verbatim and quotes_all_words(text, mark)
        cells = [cell for row in records for cell in row]
        self._styles = possible_styles(cells, self._separator, options)
        self.names = list(self._layout.fields.values())
        self.has_header = self._layout.has_header
        self.notes = self._layout.notes
        self.twins = self._layout.twins
        self.row_names = ROW_NAMES if self.names[0] == ROW_NAMES else None
        self._footer = FooterRule(records, list(self._layout.fields))
        if len(head) < _SAMPLE_CHARACTERS:  # The whole file, so its footer can be noted at once.
            self._without_footer(head[self._offset :])

    def _head(self) -> str:
        source = self._source
        with source.open_text(self._encoding) as stream:
            lines: list[str] = []
            size = 0
            while size < _SAMPLE_CHARACTERS or (
                len(lines) < _SAMPLE_LINES and size < _BLOCK_CHARACTERS
            ):
                if not (line := source.read_line(stream)):
                    break
                lines.append(line)
                size += len(line)
        if lines and "\0" in lines[0]:
            raise source.not_text(self._encoding)
        return "".join(lines).removesuffix("\n") + "\n"

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        size = _block_characters(self._width)
        row = self._layout.start + 1
        last = None
        one_line_each = True
        with self._source.open_text(self._encoding) as stream:
            stream.read(self._offset)
            while text := stream.read(size) + self._source.read_line(stream):
                if not (text := self._up_to_footer(text, stream)):
                    break
                parsed = self._parse_lines(text, row) if one_line_each else None
                one_line_each = parsed is not None
                parsed = parsed or self._parse(self._completed(text, stream, row), row)
                row = parsed.next_row
                block = self._layout.block(
                    parsed.fields, parsed.rows, self._source.name, self._styles
                ).with_ragged(parsed.ragged)
                if len(block):
                    if last is not None:
                        yield last
                    last = block
        if last is not None:
            refuse_totals_row(last)
            yield last

    def _up_to_footer(self, text: str, stream: TextIO) -> str:
        """`text`, continued while it may end inside a footer, and without the footer if it does."""
        line = text[text.rfind("\n", 0, -1) + 1 :]
        for _ in range(MAX_FOOTER_ROWS):
            if not self._footer.may_be_note(self._as_note(line)):
                break
            if not (line := self._source.read_line(stream)):
                return self._without_footer(text)
            text += line
        return text

    def _without_footer(self, text: str) -> str:
        """`text` ends where the file does."""
        lines = text.removesuffix("\n").rsplit("\n", MAX_FOOTER_ROWS)[-MAX_FOOTER_ROWS:]
        if not self._footer.may_be_note(self._as_note(lines[-1])):
            return text
        tail = list(map(self._as_note, lines))
        if not (count := self._footer.count_footer_rows(tail)):
            return text
        kept = text.removesuffix("\n").removesuffix("\n".join(lines[-count:]))
        if unclosed_quote(kept, self._separator) is not None:
            return text
        if (note := footer_note(tail[-count:])) not in self.notes:
            self.notes.append(note)
        return kept

    def _as_note(self, line: str) -> list[str]:
        """The fields of a line, in which a separator before a space may be mere punctuation."""
        separator = self._separator
        fields, _ = next(split_rows(line + "\n", separator))
        if self._footer.fits_columns(fields):
            return fields
        if separator == " ":
            return [line.strip()]
        if not self._padded:
            fields, _ = next(split_rows(line.replace(f"{separator} ", " ") + "\n", separator))
        return fields

    def _parse_lines(self, text: str, row: int) -> _Parsed | None:
        """The rows, if each line is a sound record. That spares a slow search for open quotes."""
        if '"' not in text:
            return self._parse(text, row)
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if unclosed_quote(last_line, self._separator) is not None:
            return None
        try:
            parsed = self._parse(text, row)
        except (InputError, pa.ArrowInvalid):
            return None
        return parsed if parsed.next_row - row == text.count("\n", 0, -1) + 1 else None

    def _completed(self, text: str, stream: TextIO, row: int) -> str:
        """`text` up to the end of a record, even one with quoted line breaks."""
        opening = unclosed_quote(text, self._separator)
        if opening is None:
            return text
        lines, length = [text], len(text) - opening
        while length <= 4 * MAX_CELL_BYTES and (line := self._source.read_line(stream)):
            lines.append(line)
            length += len(line)
            if unclosed_quote('"' + line, self._separator) is None:
                break
        text = "".join(lines)
        if (opening := unclosed_quote(text, self._separator)) is not None:
            row += sum(1 for _ in split_rows(text[:opening], self._separator))
            raise InputError(
                f"{self._source.name}, row {row}: the quote that opens "
                f"{quoted(text[opening : opening + 20])} is not closed within the limit of "
                f"{MAX_CELL_BYTES >> 20} MB a cell; close it or remove it."
            )
        return text

    def _parse(self, text: str, row: int) -> _Parsed:
        """The rows of `text`, of which the first has the number `row`."""
        if self._padded:
            text = remove_padding(text, self._separator)
        if text.count("\n") * self._width > len(text):  # pyarrow gives empty lines every field.
            text = fill_empty_lines(text, self._separator)
        if self._width == 1:
            text = mark_quoted_gaps(text, self._separator)
        data = (text if text.endswith("\n") else text + "\n").encode()
        skipped: list[int] = []
        ragged: dict[int, Ragged] = {}

        def skip_or_refuse(odd: pyarrow.csv.InvalidRow) -> str:
            if odd.text.strip(f'{self._separator} \t\n"\x1a'):
                place = row + odd.number - 1
                ragged[place] = Ragged(self._ragged_message(place, odd.actual_columns), odd.text)
                if not self._keep_ragged:
                    return "error"
            skipped.append(odd.number - 1)
            return "skip"

        names = [str(position) for position in range(self._width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip_or_refuse,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["", "NA"] if self._bare_na_is_gap else [""],
                    quoted_strings_can_be_null=not self._bare_na_is_gap,
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise InputError(ragged[min(ragged)].message) from None
        end = row + table.num_rows + len(skipped)
        fields = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        return _Parsed(fields, np.delete(np.arange(row, end), skipped), end, ragged)

    def _ragged_message(self, row: int, width: int) -> str:
        absent = [name for position, name in self._layout.fields.items() if position >= width]
        if absent:
            column, remedy = absent[0], "complete the row or delete it"
        else:
            column = self.names[-1]
            remedy = f"put quotes around any value that holds {self._separator!r}"
        return (
            f"{self._source.name}, row {row}, column {quoted(column)}: the row has "
            f"{counted(width, 'field')} instead of {self._width}; {remedy}, or state --separator."
        )
