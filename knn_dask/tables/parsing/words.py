"""Telling phrases from names and codes, in any script."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import IntArray
from knn_dask.tables.parsing.strings import joined_bytes, matches

#: Kana and Han, in which a character is about a word, as ranges for RE2.
IDEOGRAPHS = r"\x{3040}-\x{30FF}\x{3400}-\x{9FFF}"
#: These and Thai, Lao, Burmese and Khmer are written without spaces.
_UNSPACED = rf"[{IDEOGRAPHS}\x{{0E00}}-\x{{0EFF}}\x{{1000}}-\x{{109F}}\x{{1780}}-\x{{17FF}}]"
_CHARACTERS_PER_WORD = 2
_PHRASE_WORDS = 3
_LETTER = r"[A-Za-z]|[^\x00-\x7f]"


def count_words(text: pa.Array) -> IntArray:
    """About how many words each string has."""
    words = pc.count_substring(text, " ").fill_null(-1).to_numpy() + 1
    if not joined_bytes(text).isascii():
        unspaced = pc.count_substring_regex(text, _UNSPACED).fill_null(0).to_numpy()
        words = np.maximum(words, unspaced // _CHARACTERS_PER_WORD)
    return np.asarray(words, np.int64)


def phrases(text: pa.Array) -> pa.Array:
    """The strings that have several words."""
    content = joined_bytes(text)
    if b" " not in content and content.isascii():
        return text[:0]
    long = text.filter(count_words(text) >= _PHRASE_WORDS)
    return long.filter(matches(long, _LETTER))
