"""Vectorised operations on Arrow arrays of strings."""

import re
import unicodedata
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray

#: Arrow compiles a pattern at every call, so Python's `re` is quicker for this many strings.
MAX_STRINGS_FOR_PYTHON = 100
#: A cast is slow to fail on a whole column of words, so it is tried on this many rows first.
TRIAL_CAST_ROWS = 32


def matches(text: pa.Array, pattern: str) -> BoolArray:
    """Which strings match `pattern`, which must mean the same to Python and to RE2."""
    if text.null_count == len(text):
        return np.zeros(len(text), bool)
    if len(text) > MAX_STRINGS_FOR_PYTHON:
        return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
    search = re.compile(pattern, re.ASCII).search
    return np.array([cell is not None and bool(search(cell)) for cell in text.to_pylist()], bool)


def joined_bytes(text: pa.Array) -> bytes:
    """Concatenate the strings, to test quickly whether any of them contains a character."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return b""
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return bytes(memoryview(data)[bounds[0] : bounds[-1]])


def is_not_null(cells: pa.Array) -> BoolArray:
    if not cells.null_count:
        return np.ones(len(cells), bool)
    return np.asarray(cells.is_valid())


def with_nulls(text: pa.Array, mask: pa.Array) -> pa.Array:
    """Return `text` with nulls where `mask` is true."""
    return pc.if_else(mask, pa.scalar(None, text.type), text) if mask.true_count else text


def clean_strings(text: pa.Array) -> pa.Array:
    """Strip whitespace and enclosing single quotes, and normalise Unicode to NFC."""
    text = pc.utf8_trim_whitespace(text)
    content = joined_bytes(text)
    if b"'" in content:
        text = pc.replace_substring_regex(text, r"(?s)^'\s*(.*?)\s*'$", r"\1")
    if content.isascii():
        return text
    # macOS stores accents apart from their letters.
    composed = [cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()]
    return pa.array(composed, pa.string())


_ONES = bytes.maketrans(b"023456789", b"1" * 9)


def shape_of(cell: str) -> str:
    return cell.encode().translate(_ONES).decode()


class StringShapes(NamedTuple):
    """The shapes of some strings: each with every digit replaced by 1. A null has shape "".

    A million dates or amounts have only a few shapes, so patterns are matched on those.
    """

    distinct: pa.Array
    #: Each string's index into the `distinct` shapes.
    inverse: NDArray[np.int32]
    #: The concatenated bytes of the strings.
    content: NDArray[np.uint8]
    #: The offset of each string in `content`.
    starts: NDArray[np.int32]

    @classmethod
    def from_text(cls, text: pa.Array) -> Self:
        text = text.fill_null("")
        offsets = np.zeros(len(text) + 1, np.int32)
        np.cumsum(pc.binary_length(text).to_numpy(), out=offsets[1:])
        content = joined_bytes(text)
        buffers = pa.py_buffer(offsets), pa.py_buffer(content.translate(_ONES))
        shapes = pa.StringArray.from_buffers(len(text), *buffers).dictionary_encode()
        index = shapes.indices.to_numpy()
        return cls(shapes.dictionary, index, np.frombuffer(content, np.uint8), offsets[:-1])

    def matches(self, pattern: str) -> BoolArray:
        """Which strings match a pattern that treats all digits alike."""
        return matches(self.distinct, pattern)[self.inverse]

    def read_digits(self, rows: IntArray, starts: IntArray, lengths: IntArray) -> FloatArray:
        """Read an integer from each of `rows`, given its offset and length in each shape."""
        index = self.inverse[rows]
        first, length = self.starts[rows] + starts[index], lengths[index]
        values = np.zeros(len(rows))
        for position in range(lengths.max(initial=0)):
            digits = self.content.take(first + position, mode="clip") - ord("0")
            values = np.where(position < length, 10 * values + digits, values)
        return values


#: Kana and Han, in which a character is about a word, as ranges for RE2.
IDEOGRAPHS = r"\x{3040}-\x{30FF}\x{3400}-\x{9FFF}"
#: These and Thai, Lao, Burmese and Khmer are written without spaces.
_UNSPACED = rf"[{IDEOGRAPHS}\x{{0E00}}-\x{{0EFF}}\x{{1000}}-\x{{109F}}\x{{1780}}-\x{{17FF}}]"
_CHARACTERS_PER_WORD = 2
MIN_PHRASE_WORDS = 3
_LETTER = r"[A-Za-z]|[^\x00-\x7f]"


def _count_words(text: pa.Array) -> IntArray:
    """Estimate the number of words in each string, in any script."""
    words = pc.count_substring(text, " ").fill_null(-1).to_numpy() + 1
    if not joined_bytes(text).isascii():
        unspaced = pc.count_substring_regex(text, _UNSPACED).fill_null(0).to_numpy()
        words = np.maximum(words, unspaced // _CHARACTERS_PER_WORD)
    return np.asarray(words, np.int64)


def phrases(text: pa.Array) -> pa.Array:
    """Select the strings of several words, as opposed to names and codes."""
    content = joined_bytes(text)
    if b" " not in content and content.isascii():
        return text[:0]
    long = text.filter(_count_words(text) >= MIN_PHRASE_WORDS)
    return long.filter(matches(long, _LETTER))
