"""CSV, TSV and other delimited text: detect the separator and decimal mark, and parse rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block, RaggedRow, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.formats.layout import (
    MAX_FOOTER_ROWS,
    ROW_NAMES,
    SAMPLE_ROWS,
    FooterDetector,
    find_layout,
    footer_note,
    is_value,
    modal_width,
    refuse_totals_row,
)
from knn_dask.tables.limits import MAX_CELL_BYTES, MAX_COLUMNS
from knn_dask.tables.names import check_width
from knn_dask.tables.parsing.numbers import (
    COMMA,
    DEFAULT_STYLES,
    POINT,
    Styles,
    detect_number_style,
    is_number,
    parse_amounts,
    style_for_decimal,
)
from knn_dask.tables.parsing.strings import clean_strings

#: The candidates. In a tie the first wins, since commas and spaces also occur inside values.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_QUOTED = r'"(?:[^"]++|"")*+"'
_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 12
_BLOCK_CHARACTERS = 2**22
_BLOCK_CHARACTERS_PER_COLUMN = 2048
_MAX_BLOCK_CHARACTERS = 8 * _BLOCK_CHARACTERS


class _ParsedRows(NamedTuple):
    fields: list[pa.Array]
    rows: NDArray[np.int64]
    next_row: int
    ragged: dict[int, RaggedRow]


class DelimitedFile(TableFile):
    """A file of delimited text, whose separator, header and decimal mark come from its first rows.

    The text is cut into blocks of whole records here, and pyarrow parses each block. If pyarrow
    cut the blocks, it would silently read everything after an unclosed quote as one cell.
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._source = source
        self._encoding = options.encoding
        self._keep_ragged = options.keep_ragged
        head = self._read_head()
        hint = re.match(r'"?sep=([\t -~])"?\n', head)  # Excel's way to declare a separator
        text = head[hint.end() :] if hint else head
        self._separator = options.separator or (hint[1] if hint else _detect_separator(text))
        sample = _sample_rows(text, self._separator)
        rows = [row for row, _ in sample]
        check_width(max(map(len, rows), default=0), source.name)
        self._layout = find_layout(rows, options, source.name)
        start = self._layout.start
        self._offset = len(head) - len(text) + (sample[start - 1][1] if start else 0)
        records = [row for row in rows[start:] if any(row)]
        # Some programs end every record, but not the header, with a separator.
        self._width = max(self._layout.fields) + 1
        if records and not any(any(row[self._width :]) for row in records):
            self._width = max(self._width, modal_width(records))
        mark = self._separator
        always_before_space = mark not in text.replace(f"{mark} ", "")
        self._padded = mark == " " or f'{mark} "' in text or always_before_space
        self._bare_na_is_missing = not options.verbatim and _quotes_all_words(text, mark)
        cells = [cell for row in records for cell in row]
        self._styles = _possible_styles(cells, self._separator, options)
        self.names = list(self._layout.fields.values())
        self.has_header = self._layout.has_header
        self.notes = self._layout.notes
        self.renamed = self._layout.renamed
        self.row_names = ROW_NAMES if self.names[0] == ROW_NAMES else None
        self._footer = FooterDetector(records, list(self._layout.fields))
        if len(head) < _SAMPLE_CHARACTERS:  # The whole file, so its footer can be noted at once.
            self._without_footer(head[self._offset :])

    def _read_head(self) -> str:
        source = self._source
        with source.open_text(self._encoding) as stream:
            lines: list[str] = []
            size = 0
            for line in source.lines(stream):
                lines.append(line)
                size += len(line)
                has_enough_lines = len(lines) >= _SAMPLE_LINES or size >= _BLOCK_CHARACTERS
                if size >= _SAMPLE_CHARACTERS and has_enough_lines:
                    break
        if lines and "\0" in lines[0]:
            raise source.encoding_error(self._encoding)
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
                parsed = parsed or self._parse(self._complete_record(text, stream, row), row)
                row = parsed.next_row
                block = self._layout.to_block(
                    parsed.fields, parsed.rows, self._source.name, self._styles
                ).with_ragged(parsed.ragged)
                if len(block):  # Each block is held back, as the last may end in a totals row.
                    if last is not None:
                        yield last
                    last = block
        if last is not None:
            refuse_totals_row(last)
            yield last

    def _up_to_footer(self, text: str, stream: TextIO) -> str:
        """Extend `text` while it may end inside a footer, and remove the footer if it does."""
        line = text[text.rfind("\n", 0, -1) + 1 :]
        for _ in range(MAX_FOOTER_ROWS):
            if not self._footer.may_be_note(self._footer_fields(line)):
                break
            if not (line := self._source.read_line(stream)):
                return self._without_footer(text)
            text += line
        return text

    def _without_footer(self, text: str) -> str:
        """Remove any footer from `text`, which reaches the end of the file, and add a note."""
        lines = text.removesuffix("\n").rsplit("\n", MAX_FOOTER_ROWS)[-MAX_FOOTER_ROWS:]
        if not self._footer.may_be_note(self._footer_fields(lines[-1])):
            return text
        tail = list(map(self._footer_fields, lines))
        if not (count := self._footer.count_footer_rows(tail)):
            return text
        kept = text.removesuffix("\n").removesuffix("\n".join(lines[-count:]))
        if _unclosed_quote(kept, self._separator) is not None:
            return text
        if (note := footer_note(tail[-count:])) not in self.notes:
            self.notes.append(note)
        return kept

    def _footer_fields(self, line: str) -> list[str]:
        """Split a possible footer line, where a separator before a space may be punctuation."""
        separator = self._separator
        fields, _ = next(_split_rows(line + "\n", separator))
        if self._footer.fits_columns(fields):
            return fields
        if separator == " ":
            return [line.strip()]
        if not self._padded:
            fields, _ = next(_split_rows(line.replace(f"{separator} ", " ") + "\n", separator))
        return fields

    def _parse_lines(self, text: str, row: int) -> _ParsedRows | None:
        """Parse `text` without the slow search for open quotes; None unless each line is a row."""
        if '"' not in text:
            return self._parse(text, row)
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if _unclosed_quote(last_line, self._separator) is not None:
            return None
        try:
            parsed = self._parse(text, row)
        except (InputError, pa.ArrowInvalid):
            return None
        return parsed if parsed.next_row - row == _count_lines(text) else None

    def _complete_record(self, text: str, stream: TextIO, row: int) -> str:
        """Extend `text` to the end of its last record, which may have quoted line breaks."""
        opening = _unclosed_quote(text, self._separator)
        if opening is None:
            return text
        lines = [text]
        length = len(text) - opening
        while length <= 4 * MAX_CELL_BYTES and (line := self._source.read_line(stream)):
            lines.append(line)
            length += len(line)
            if _unclosed_quote('"' + line, self._separator) is None:
                break
        text = "".join(lines)
        if (opening := _unclosed_quote(text, self._separator)) is not None:
            row += sum(1 for _ in _split_rows(text[:opening], self._separator))
            raise InputError(
                f"{self._source.name}, row {row}: the quote that opens "
                f"{quoted(text[opening : opening + 20])} is not closed within the limit of "
                f"{MAX_CELL_BYTES >> 20} MB a cell; close it or remove it."
            )
        return text

    def _parse(self, text: str, row: int) -> _ParsedRows:
        """Parse `text`, whose first row has the number `row`."""
        if self._padded:
            text = _remove_padding(text, self._separator)
        if _count_lines(text) * self._width > len(text):  # pyarrow gives empty lines every field.
            text = _fill_empty_lines(text, self._separator)
        if self._width == 1:
            text = _mark_quoted_empty(text, self._separator)
        data = (text if text.endswith("\n") else text + "\n").encode()
        skipped: list[int] = []
        ragged: dict[int, RaggedRow] = {}

        def skip_or_refuse(invalid: pyarrow.csv.InvalidRow) -> str:
            if invalid.text.strip(f'{self._separator} \t\n"\x1a'):
                number = row + invalid.number - 1
                ragged[number] = RaggedRow(
                    self._ragged_message(number, invalid.actual_columns), invalid.text
                )
                if not self._keep_ragged:
                    return "error"
            skipped.append(invalid.number - 1)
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
                    null_values=["", "NA"] if self._bare_na_is_missing else [""],
                    quoted_strings_can_be_null=not self._bare_na_is_missing,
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
        return _ParsedRows(fields, np.delete(np.arange(row, end), skipped), end, ragged)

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


def _count_lines(text: str) -> int:
    """Count the lines, with or without a final line break. `str.count` is several times slower."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8)[:-1] == ord("\n"))) + 1


def _block_characters(width: int) -> int:
    """Each column of a block has a fixed cost, so wide tables take larger blocks."""
    return min(max(_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN * width), _MAX_BLOCK_CHARACTERS)


def _detect_separator(text: str) -> str:
    """Return the separator that splits `text` most regularly and yields the most numbers."""
    scores = {}
    for candidate in _SEPARATORS:
        if candidate not in text:
            continue
        rows = [row for row, _ in _sample_rows(text, candidate) if any(row)]
        if not rows or (width := modal_width(rows)) == 1:
            continue
        n_regular = sum(len(row) == width for row in rows)
        numbers = sum(is_number(cell) for row in rows for cell in row)
        # Spaces separate fields only in tables of numbers; elsewhere they separate words.
        quoted_names = text.startswith('"') and '" "' in text.partition("\n")[0]
        is_numeric = numbers >= max(len(rows) - 1, len(rows) * width // 3)
        if candidate != " " or quoted_names or is_numeric:
            scores[candidate] = (n_regular == len(rows), numbers, n_regular)
    return max(scores, key=scores.__getitem__, default=",")


def _possible_styles(cells: Collection[str], separator: str, options: ReadOptions) -> Styles:
    """Return the number formats that fit the options and a sample of the file's cells."""
    if options.decimal_mark:
        return (style_for_decimal(options.decimal_mark),)
    # Spreadsheets use semicolons where the comma is the decimal mark, and 1.234 is 1234 there.
    point_is_thousands = separator == ";"
    text = clean_strings(pa.array(list(cells), pa.string()))
    style = detect_number_style(text, points_group=point_is_thousands) or detect_number_style(
        parse_amounts(text, (POINT, COMMA)).digits, points_group=point_is_thousands
    )
    if style:
        return (style,)
    return (POINT, COMMA) if point_is_thousands else DEFAULT_STYLES


def _split_rows(text: str, separator: str) -> Iterator[tuple[list[str], int]]:
    """The trimmed fields of each row, and the offset at which the row ends.

    This is for samples, and stops at a row with more fields than the limit.
    """
    if separator == " ":
        field = rf"[ \t]*({_QUOTED})?([^ \t\n]*)[ \t]*(\n|\Z|)"
    else:
        mark = re.escape(separator)
        field = rf"(?: *({_QUOTED}))?([^{mark}\n]*)(?:{mark}|(\n|\Z))"
    row = []
    for match in re.finditer(field, text):
        inside, rest, end = match.groups("")
        row.append((inside[1:-1].replace('""', '"') + rest).strip())
        if len(row) > MAX_COLUMNS:
            yield row, match.end()
            return
        if end:
            yield row, match.end()
            row = []


def _sample_rows(text: str, separator: str) -> list[tuple[list[str], int]]:
    return list(islice(_split_rows(text, separator), SAMPLE_ROWS))


def _unclosed_quote(text: str, separator: str) -> int | None:
    """Return the offset of the first opening quote that is not closed properly, if any.

    A quote inside a field, as in 5" pipe, is not an opening quote. A field of several lines must
    end at its closing quote; otherwise a stray quote has joined several records into one.
    """
    if '"' not in text:
        return None
    edge = re.escape(separator) + r"\n" + (r"\t" if separator == " " else "")
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    field = rf"{on_one_line}|{_QUOTED}(?= *(?:[{edge}]|\Z))"
    opening = rf"(?:(?<![^{edge}])|(?<=[{edge}] ))"
    valid = re.match(rf'(?:[^"]++|{opening}(?:{field})|(?!{opening})")*+', text)
    return valid.end() if valid and valid.end() < len(text) else None


def _remove_padding(text: str, separator: str) -> str:
    """Remove the blanks after separators, which would hide opening quotes from pyarrow."""
    if separator == " ":
        padding = r"^[ \t]+|[ \t]+$|(?P<kept> )[ \t]*"
        text = text.replace("\t", " ")
    else:
        padding = rf"(?P<kept>{re.escape(separator)}) +"
    return re.sub(rf"(?m){_quoted_field(separator)}|{padding}", r"\g<field>\g<kept>", text)


def _fill_empty_lines(text: str, separator: str) -> str:
    """Put a space on each empty line that is not inside a quoted field."""
    pattern = rf"(?m){_quoted_field(separator)}|^(?=\n)"
    return re.sub(pattern, lambda match: match["field"] or " ", text)


def _mark_quoted_empty(text: str, separator: str) -> str:
    """Replace each "" with ?, so that in a single column it is a missing value, not a blank row."""
    return re.sub(_quoted_field(separator), lambda m: "?" if m[0] == '""' else m[0], text)


def _quotes_all_words(text: str, separator: str) -> bool:
    """Whether all names and words are quoted, as R writes them. An unquoted NA is then missing."""
    if not text.startswith('"'):
        return False
    rows = [row for row, _ in _sample_rows(re.sub(_quoted_field(separator), "", text), separator)]
    bare = {cell for row in rows for cell in row} - {"", "NA", "NaN", "TRUE", "FALSE"}
    return all(map(is_value, bare))


def _quoted_field(separator: str) -> str:
    return rf"(?<![^{re.escape(separator)}\n ])(?P<field>{_QUOTED})"
