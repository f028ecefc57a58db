"""Quick questions about arrays of strings."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray

#: Arrow compiles a pattern at every call, which takes longer than Python does to match this many.
_FEW_STRINGS = 100


def matches(text: pa.Array, pattern: str) -> BoolArray:
    """Which strings match `pattern`, which must mean the same to Python and to RE2."""
    if text.null_count == len(text):
        return np.zeros(len(text), bool)
    if len(text) > _FEW_STRINGS:
        return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
    search = re.compile(pattern, re.ASCII).search
    return np.array([cell is not None and bool(search(cell)) for cell in text.to_pylist()], bool)


def joined_bytes(text: pa.Array) -> bytes:
    """The strings end to end. What these bytes lack, no string holds."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return b""
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return bytes(memoryview(data)[bounds[0] : bounds[-1]])


def is_filled(cells: pa.Array) -> BoolArray:
    if not cells.null_count:
        return np.ones(len(cells), bool)
    return np.asarray(cells.is_valid())


def blanked(text: pa.Array, gaps: pa.Array) -> pa.Array:
    """`text` with nulls where `gaps` is true."""
    return pc.if_else(gaps, pa.scalar(None, text.type), text) if gaps.true_count else text


def tidied(text: pa.Array) -> pa.Array:
    """`text` without padding or enclosing single quotes, and in one Unicode form."""
    text = pc.utf8_trim_whitespace(text)
    content = joined_bytes(text)
    if b"'" in content:
        text = pc.replace_substring_regex(text, r"(?s)^'\s*(.*?)\s*'$", r"\1")
    if content.isascii():
        return text
    # macOS stores accents apart from their letters.
    composed = [cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()]
    return pa.array(composed, pa.string())
