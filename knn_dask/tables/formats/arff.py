"""ARFF files, dense or sparse, and KEEL files, which add ranges, @inputs and @outputs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.limits import MAX_SPARSE_CELLS
from knn_dask.tables.names import check_width, require_names, tidy_names
from knn_dask.tables.parsing.cells import DeclaredType

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# An apostrophe inside a bare word, as in O'Neil, does not open a quote.
_BARE = r"""[^\s,'"%{}][^\s,%{}]*+"""
_TOKEN = re.compile(rf"({_QUOTED}|{_BARE}|[{{}},])|%.*|(\S)")
_ATTRIBUTE = re.compile(rf"""({_QUOTED}|[^\s'"{{]++)\s*+(\w*+)\s*+(.*)""")
_RANGE = re.compile(r"[\[(]([^,]*+),([^\])]*+)[\])]")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_FIELDS = {
    **{"yy": "%y", "y": "%Y", "MMM": "%b", "MMMM": "%B", "M": "%m", "d": "%d", "D": "%j"},
    **{"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A"},
    **{"E": "%a", "Z": "%z", "X": "%z", "z": "%Z"},
}
MIN_BLOCK_ROWS = 64
_BLOCK_CELLS = 2**19
_BLOCK_CHARACTERS = 2**24
#: Comments of up to this length may precede the header of a file without the suffix .arff.
_HEAD_CHARACTERS = 2**16
_MISSING_MARKERS = pa.array(["?", "<null>", ""])
_needs_tokens = re.compile(r"""['"%{]""").search
_WEIGHTS_NOTE = "The weights that the file gives its records are not used."


class ArffSyntaxError(Exception):
    """A syntax error in one line. The reader adds the file name and the line number."""


@dataclass(frozen=True)
class ArffAttribute:
    """A declared column. A date without a `date_format` (for strptime) is in ISO 8601."""

    name: str
    declared: DeclaredType
    range: tuple[float, float] | None = None
    date_format: str | None = None


@dataclass
class ArffHeader:
    attributes: list[ArffAttribute] = field(default_factory=list)
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    n_lines: int = 0


def is_arff(source: Source, options: ReadOptions) -> bool:
    """Whether a text file is ARFF or KEEL. KEEL shares its suffix, .dat, with plain tables."""
    if source.suffix == ".arff":
        return True
    with source.open_text(options.encoding) as stream:
        head = stream.read(_HEAD_CHARACTERS)
    return bool(re.match(r"(?i)(?:\s++|%.*+)*+@(?:relation|attribute)\s", head))


class ArffFile(TableFile):
    """An ARFF or KEEL file."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._source = source
        self._encoding = options.encoding
        with source.open_text(self._encoding) as stream:
            self._header = header = _read_header(source.lines(stream), source.name)
        self.names = tidy_names([a.name for a in header.attributes], source.name)
        self._attributes = dict(zip(self.names, header.attributes, strict=True))
        self.declared = {name: a.declared for name, a in self._attributes.items()}
        self._sparse_defaults = [_sparse_default(a) for a in header.attributes]
        self.ranges = {name: a.range for name, a in self._attributes.items() if a.range}
        outputs = require_names(header.outputs or [], self.names, source.name, "@outputs")
        if header.inputs:
            self.inputs = require_names(header.inputs, self.names, source.name, "@inputs")
            outputs = outputs or list(set(self.names) - set(self.inputs))
        elif outputs:
            self.inputs = list(set(self.names) - set(outputs))
        self.target = outputs[0] if len(outputs) == 1 else None

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        rows_per_block = max(MIN_BLOCK_ROWS, _BLOCK_CELLS // len(self.names))
        records: list[list[str]] = []
        line_numbers: list[int] = []
        size = 0
        checked = False
        for line_number, line in self._data_lines():
            if line[0] == "{" and not checked:
                self._check_sparse_size()
                checked = True
            try:
                records.append(self._parse_record(line))
            except ArffSyntaxError as error:
                raise InputError(f"{self._source.name}, line {line_number}: {error}.") from None
            line_numbers.append(line_number)
            size += len(line)
            if len(records) == rows_per_block or size > _BLOCK_CHARACTERS:
                yield self._block(records, line_numbers, names)
                records, line_numbers, size = [], [], 0
        if records:
            yield self._block(records, line_numbers, names)

    def _data_lines(self) -> Iterator[tuple[int, str]]:
        with self._source.open_text(self._encoding) as stream:
            lines = enumerate(self._source.lines(stream), 1)
            for line_number, line in islice(lines, self._header.n_lines, None):
                if (line := line.strip().strip("\x1a")) and line[0] != "%":
                    yield line_number, line

    def _check_sparse_size(self) -> None:
        max_rows = MAX_SPARSE_CELLS // len(self.names)
        if next(islice(self._data_lines(), max_rows, None), None):
            raise InputError(
                f"{self._source.name} stands for more than the limit of {MAX_SPARSE_CELLS:,} cells "
                "of a sparse file; keep fewer columns or rows."
            )

    def _parse_record(self, line: str) -> list[str]:
        """Split a data line into one value for each column, without removing quotes."""
        width = len(self.names)
        if not _needs_tokens(line) and len(values := line.split(",")) == width:
            return values
        items = _tokenize(line)
        if len(items) > 3 and items[-3] == "{" and items[-1] == "}":  # An instance weight
            items = items[: -4 if items[-4] == "," else -3]
            if _WEIGHTS_NOTE not in self.notes:
                self.notes.append(_WEIGHTS_NOTE)
        if items[:1] == ["{"]:
            return self._parse_sparse_record(items)
        values = _split_values(items)
        if len(values) == width + 1 and not values[-1]:
            values.pop()
        if len(values) != width:
            column = self.names[min(len(values), width - 1)]
            raise ArffSyntaxError(
                f"the record has {counted(len(values), 'value')} instead of {width}, so column "
                f"{quoted(column)} cannot be read; correct the record or delete it"
            )
        return values

    def _parse_sparse_record(self, items: list[str]) -> list[str]:
        words = [item for item in items[1:-1] if item != ","]
        if items[-1] != "}" or len(words) % 2:
            raise ArffSyntaxError("a sparse record is {index value, ...}; correct it")
        values = self._sparse_defaults.copy()
        previous = -1
        for index, value in zip(words[::2], words[1::2], strict=True):
            position = int(index) if re.fullmatch("[0-9]{1,9}", index) else -1
            if not previous < position < len(values):
                raise ArffSyntaxError(
                    f"the sparse index {quoted(index)} is out of place; "
                    f"indices must rise, from 0 to at most {len(values) - 1}"
                )
            values[position] = value
            previous = position
        return values

    def _block(
        self, records: list[list[str]], line_numbers: list[int], names: Sequence[str]
    ) -> Block:
        cells = pc.utf8_trim_whitespace(pa.array(list(chain.from_iterable(records)), pa.string()))
        cells = pc.if_else(pc.is_in(cells, _MISSING_MARKERS), None, cells)
        if pc.any(pc.match_substring_regex(cells, "^['\"]")).as_py():
            encoded = cells.dictionary_encode()
            values = [_unquote(token) for token in encoded.dictionary.to_pylist()]
            cells = pa.array(values, pa.string()).take(encoded.indices)
        starts = np.arange(0, len(cells), len(self.names))
        positions = {name: position for position, name in enumerate(self.names)}
        columns = {name: cells.take(starts + positions[name]) for name in names}
        block = Block(
            columns,
            self._source.name,
            np.array(line_numbers),
            row_unit="line",
            declared=self.declared,
        )
        return replace(block, columns={name: self._validated_column(block, name) for name in names})

    def _validated_column(self, block: Block, name: str) -> pa.Array:
        """Check a column against its declared categories, or parse it in its date format."""
        cells = block.columns[name]
        attribute = self._attributes[name]
        if categories := attribute.declared.categories:
            read = pc.if_else(pc.is_in(cells, pa.array(categories)), cells, None)
            problem = "is not among the declared values; add it to the @attribute line"
        elif attribute.date_format:
            read = _parse_dates(cells, attribute.date_format)
            problem = "is not a date in the declared format; correct one or the other"
        else:
            return cells
        if read.null_count > cells.null_count:
            record = pc.index(pc.and_(read.is_null(), cells.is_valid()), True).as_py()
            raise InputError(
                f"{block.cell_address(record, name)}: {quoted(cells[record])} {problem}."
            )
        return read


def _sparse_default(attribute: ArffAttribute) -> str:
    """What an omitted value stands for: zero, which is also the index of the first category."""
    if categories := attribute.declared.categories:
        return "'" + categories[0].replace("\\", "\\\\") + "'"
    return "0" if attribute.declared.kind == "number" else "?"


def _parse_dates(cells: pa.Array, date_format: str) -> pa.Array:
    try:
        times = pd.to_datetime(cells.to_pandas(), format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error):  # The format itself is unusable.
        return pa.nulls(len(cells))
    return pa.array(times)


def _tokenize(line: str) -> list[str]:
    """The words, quoted strings, commas and braces of a line, up to any comment."""
    found = _TOKEN.findall(line)
    if any(stray for _, stray in found):
        raise ArffSyntaxError("a quote is not closed; close it")
    return [token for token, _ in found if token]


def _unquote(token: str) -> str:
    if token[:1] not in ("'", '"'):
        return token
    if "\\" not in token:
        return token[1:-1]
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _split_values(items: list[str]) -> list[str]:
    """The tokens between commas. KEEL leaves values with spaces unquoted, so those are joined."""
    if "," not in items:
        return items
    groups: list[list[str]] = [[]]
    for item in items:
        if item == ",":
            groups.append([])
        else:
            groups[-1].append(item)
    if any(len(group) > 1 and group[0][0] in "'\"" for group in groups):
        return [item for item in items if item != ","]
    return [" ".join(group) for group in groups]


def _read_header(lines: Iterator[str], file: str) -> ArffHeader:
    """Read `lines` up to and including @data."""
    header = ArffHeader()
    for header.n_lines, line in enumerate(lines, 1):
        keyword, rest = [*line.strip().split(None, 1), "", ""][:2]
        keyword = keyword.lower()
        try:
            if keyword == "@attribute":
                header.attributes.append(_parse_attribute(rest))
                check_width(len(header.attributes), file)
            elif keyword in ("@inputs", "@input"):
                header.inputs = _listed_values(_tokenize(rest))
            elif keyword in ("@outputs", "@output"):
                header.outputs = _listed_values(_tokenize(rest))
            elif keyword == "@data" and header.attributes:
                return header
            elif keyword not in ("", "@relation") and not keyword.startswith("%"):
                raise ArffSyntaxError(
                    f"expected @attribute, or @data after it, but found {quoted(keyword)}; "
                    "correct the header"
                )
        except ArffSyntaxError as error:
            raise InputError(f"{file}, line {header.n_lines}: {error}.") from None
    raise InputError(f"{file} ends before its @data line; check that the file is complete.")


def _listed_values(items: list[str]) -> list[str]:
    return list(dict.fromkeys(_unquote(value) for value in _split_values(items) if value))


def _parse_attribute(text: str) -> ArffAttribute:
    match = _ATTRIBUTE.fullmatch(text)
    if not match:
        raise ArffSyntaxError("@attribute needs a name and a type; add them")
    name, kind, rest = _unquote(match[1]), match[2].lower(), match[3]
    if kind in ("numeric", "real", "integer"):
        return ArffAttribute(name, DeclaredType("number"), _parse_range(rest))
    if kind == "string":
        return ArffAttribute(name, DeclaredType("text", literal=True))
    items = _tokenize(rest)
    if kind == "date":
        pattern = " ".join(map(_unquote, items))
        return ArffAttribute(
            name, DeclaredType("time"), date_format=_strptime_format(pattern) or None
        )
    if not kind and items[:1] == ["{"] and items[-1] == "}":
        categories = tuple(_listed_values(items[1:-1]))
        return ArffAttribute(name, DeclaredType("nominal", categories, literal=True))
    raise ArffSyntaxError(
        f"column {quoted(name)} has the type {quoted(kind or rest)}; "
        "declare it as numeric, string, date or a list in braces"
    )


def _parse_range(text: str) -> tuple[float, float] | None:
    """Parse KEEL's `[min, max]`. Unreadable bounds are ignored, as the records do not need them."""
    match = _RANGE.match(text)
    try:
        return (float(match[1]), float(match[2])) if match else None
    except ValueError:
        return None


def _strptime_format(java_pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[0].strip("'").replace("%", "%%")
        if directive := _JAVA_DATE_FIELDS.get(match[0]) or _JAVA_DATE_FIELDS.get(match[2]):
            return directive
        raise ArffSyntaxError(f"the date field {quoted(match[0])} is not supported; use ISO dates")

    return re.sub(r"('[^']*'|%)|([A-Za-z])\2*", translate, java_pattern)
