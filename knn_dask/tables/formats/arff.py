"""The records of ARFF and KEEL files, dense or sparse."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.formats.arff_header import (
    ArffSyntaxError,
    Attribute,
    comma_separated,
    read_header,
    tokens,
    unquoted,
)
from knn_dask.tables.limits import MAX_SPARSE_CELLS
from knn_dask.tables.names import require_names, tidy_names

_BLOCK_CELLS = 2**19
_BLOCK_CHARACTERS = 2**24
_GAPS = pa.array(["?", "<null>", ""])
_needs_tokens = re.compile(r"""['"%{]""").search
_WEIGHTS_NOTE = "The weights that the file gives its records are not used."


def is_arff(source: Source, options: ReadOptions) -> bool:
    """Whether a text file is ARFF or KEEL. KEEL shares its suffix, .dat, with plain tables."""
    if source.suffix == ".arff":
        return True
    with source.open_text(options.encoding) as stream:
        head = stream.read(2**16)
    return bool(re.match(r"(?i)(?:\s++|%.*+)*+@(?:relation|attribute)\s", head))


class ArffFile(TableFile):
    """An ARFF or KEEL file."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._source, self._encoding = source, options.encoding
        with source.open_text(self._encoding) as stream:
            self._header = header = read_header(self._lines(stream), source.name)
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

    def _lines(self, stream: TextIO) -> Iterator[str]:
        return iter(lambda: self._source.read_line(stream), "")

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        rows_per_block = max(64, _BLOCK_CELLS // len(self.names))
        records: list[list[str]] = []
        places: list[int] = []
        size, checked = 0, False
        for place, line in self._data_lines():
            if line[0] == "{" and not checked:
                self._check_sparse_size()
                checked = True
            try:
                records.append(self._record(line))
            except ArffSyntaxError as error:
                raise InputError(f"{self._source.name}, line {place}: {error}.") from None
            places.append(place)
            size += len(line)
            if len(records) == rows_per_block or size > _BLOCK_CHARACTERS:
                yield self._block(records, places, names)
                records, places, size = [], [], 0
        if records:
            yield self._block(records, places, names)

    def _data_lines(self) -> Iterator[tuple[int, str]]:
        with self._source.open_text(self._encoding) as stream:
            for place, line in islice(
                enumerate(self._lines(stream), 1), self._header.n_lines, None
            ):
                if (line := line.strip().strip("\x1a")) and line[0] != "%":
                    yield place, line

    def _check_sparse_size(self) -> None:
        most = MAX_SPARSE_CELLS // len(self.names)
        if next(islice(self._data_lines(), most, None), None):
            raise InputError(
                f"{self._source.name} stands for more than the limit of {MAX_SPARSE_CELLS:,} cells "
                "of a sparse file; keep fewer columns or rows."
            )

    def _record(self, line: str) -> list[str]:
        """One value a column, each still in its quotes."""
        width = len(self.names)
        if not _needs_tokens(line) and len(values := line.split(",")) == width:
            return values
        items = tokens(line)
        if len(items) > 3 and items[-3] == "{" and items[-1] == "}":
            items = items[: -4 if items[-4] == "," else -3]
            if _WEIGHTS_NOTE not in self.notes:
                self.notes.append(_WEIGHTS_NOTE)
        if items[:1] == ["{"]:
            return self._sparse_record(items)
        values = comma_separated(items) if "," in items else items
        if len(values) == width + 1 and not values[-1]:
            values.pop()
        if len(values) != width:
            column = self.names[min(len(values), width - 1)]
            raise ArffSyntaxError(
                f"the record has {counted(len(values), 'value')} instead of {width}, so column "
                f"{quoted(column)} cannot be read; correct the record or delete it"
            )
        return values

    def _sparse_record(self, items: list[str]) -> list[str]:
        words = [item for item in items[1:-1] if item != ","]
        if items[-1] != "}" or len(words) % 2:
            raise ArffSyntaxError("a sparse record is {index value, ...}; correct it")
        values, previous = self._sparse_defaults.copy(), -1
        for index, value in zip(words[::2], words[1::2], strict=True):
            position = int(index) if re.fullmatch("[0-9]{1,9}", index) else -1
            if not previous < position < len(values):
                raise ArffSyntaxError(
                    f"the sparse index {quoted(index)} is out of place; "
                    f"indices must rise, from 0 to at most {len(values) - 1}"
                )
            values[position], previous = value, position
        return values

    def _block(self, records: list[list[str]], places: list[int], names: Sequence[str]) -> Block:
        cells = pc.utf8_trim_whitespace(pa.array(list(chain.from_iterable(records)), pa.string()))
        cells = pc.if_else(pc.is_in(cells, _GAPS), None, cells)
        if pc.any(pc.match_substring_regex(cells, "^['\"]")).as_py():
            encoded = cells.dictionary_encode()
            values = [unquoted(token) for token in encoded.dictionary.to_pylist()]
            cells = pa.array(values, pa.string()).take(encoded.indices)
        starts = np.arange(0, len(cells), len(self.names))
        positions = {name: position for position, name in enumerate(self.names)}
        columns = {name: cells.take(starts + positions[name]) for name in names}
        block = Block(columns, self._source.name, np.array(places), "line", declared=self.declared)
        return replace(block, columns={name: self._checked(block, name) for name in names})

    def _checked(self, block: Block, name: str) -> pa.Array:
        """A column held to its declaration: categories must be listed, and dates in the format."""
        cells, attribute = block.columns[name], self._attributes[name]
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
            raise InputError(f"{block.where(record, name)}: {quoted(cells[record])} {problem}.")
        return read


def _sparse_default(attribute: Attribute) -> str:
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
