"""JSON Lines: one object a line.

pyarrow's reader is not used, since it refuses a key whose type varies (5 and "n/a"), rewrites
strings that look like dates, and cannot name the line of a cell.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.tables.files.blocks import Block, RaggedRow, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.names import check_width, tidy_names
from knn_dask.tables.parsing.numbers import DEFAULT_STYLES, POINT

_BLOCK_CELLS = 2**19
MIN_BLOCK_ROWS = 16
_NUMBER_LIST = pa.list_(pa.float64())
#: Numbers keep their spelling, so that they are typed as the cells of a CSV file are.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
JsonRecord = dict[str, Any]


class JsonLinesFile(TableFile):
    """Each key of any record is a column, and `{"a": {"b": 1}}` gives the column `a.b`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._source = source
        self._options = options
        keys = self._scan()
        if not keys:
            raise InputError(f"{source.name} is empty; a table needs at least one record.")
        self.names = tidy_names(keys, source.name)
        self._keys = dict(zip(self.names, keys, strict=True))

    def _scan(self) -> list[str]:
        """Return all keys in the records' order, and find those with fixed-length numeric lists."""
        keys: list[str] = []
        known: set[str] = set()
        filled: set[str] = set()
        other_lists: set[str] = set()
        last_keys = Counter[str]()
        self._list_lengths: dict[str, int] = {}
        for _, record in self._records():
            if isinstance(record, RaggedRow) or not record:
                continue
            last_keys[next(reversed(record))] += 1
            if not known.issuperset(record):
                _insert_new_keys(keys, list(record))
                known.update(record)
                check_width(len(keys), self._source.name)
            if not filled.issuperset(record):
                filled.update(key for key, value in record.items() if value is not None)
            if list in map(type, record.values()):
                for key, value in record.items():
                    if isinstance(value, list):
                        length = self._list_lengths.setdefault(key, len(value))
                        if length != len(value) or not _are_numbers(value):
                            other_lists.add(key)
        self._list_lengths = {
            key: n for key, n in self._list_lengths.items() if key not in other_lists
        }
        # The last column is the default target, so it is the key that most records end with.
        for usual_last, _ in last_keys.most_common(1):
            keys.remove(usual_last)
            keys.append(usual_last)
        parents = {key.rpartition(".")[0] for key in keys}  # An absent object may be null.
        return [key for key in keys if key in filled or key not in parents]

    def _records(self) -> Iterator[tuple[int, JsonRecord | RaggedRow]]:
        source = self._source
        with source.open_text(self._options.encoding) as stream:
            for number, line in enumerate(source.lines(stream), 1):
                if line.isspace():
                    continue
                try:
                    record = _decode(line)
                    record = _flattened(record) if isinstance(record, dict) else None
                except (ValueError, RecursionError):
                    record = None
                if record is not None:
                    yield number, record
                    continue
                message = (
                    f"{source.name}, line {number}: this is not one whole JSON object; write one "
                    "record a line, or save the table as CSV or Parquet."
                )
                if not self._options.keep_ragged:
                    raise InputError(message)
                yield number, RaggedRow(message, line.strip())

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        styles = (POINT,) if self._options.decimal_mark == "." else DEFAULT_STYLES
        width = len(self.names) + sum(self._list_lengths.values())
        records = self._records()
        while batch := dict(islice(records, max(_BLOCK_CELLS // width, MIN_BLOCK_ROWS))):
            ragged = {line: row for line, row in batch.items() if isinstance(row, RaggedRow)}
            rows = [{} if isinstance(row, RaggedRow) else row for row in batch.values()]
            columns = {name: self._column(self._keys[name], rows) for name in names}
            lines = np.array(list(batch), np.int64)
            yield Block(
                columns, self._source.name, lines, row_unit="line", styles=styles, ragged=ragged
            )

    def _column(self, key: str, rows: Sequence[JsonRecord]) -> pa.Array:
        cells = [row.get(key) for row in rows]
        try:
            if key in self._list_lengths:
                return pa.array(cells, pa.list_(pa.string())).cast(_NUMBER_LIST)
            return pa.array(cells, pa.string())
        except (pa.ArrowTypeError, pa.ArrowInvalid, UnicodeError):
            if key in self._list_lengths:
                raise InputError(
                    f"{self._source.name}: {key!r} is a list of numbers in only some records; "
                    "write null in the others, or leave the column out with --drop."
                ) from None
            return pa.array(list(map(_as_text, cells)), pa.string())


def _flattened(record: JsonRecord) -> JsonRecord:
    if dict not in map(type, record.values()):
        return record
    flat: JsonRecord = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": cell for inner, cell in _flattened(value).items()}
        else:
            flat[key] = value
    return flat


def _insert_new_keys(keys: list[str], record_keys: list[str]) -> None:
    """Put each new key before the next known one, or else at the end."""
    known = set(keys)
    new: list[str] = []
    for key in record_keys:
        if key not in known:
            new.append(key)
        elif new:
            position = keys.index(key)
            keys[position:position] = new
            new = []
    keys += new


def _are_numbers(items: list[Any]) -> bool:
    try:
        pa.array(items, pa.string()).cast(pa.float64())
    except (pa.ArrowTypeError, pa.ArrowInvalid, UnicodeError):
        return False
    return bool(items)


def _as_text(cell: Any) -> str | None:
    if cell is None:
        return None
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # Arrow refuses lone surrogates.
