"""Counting the words, pairs of words and character n-grams of texts, under hashed numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import murmurhash3_32

from knn_dask.tables.parsing.words import IDEOGRAPHS

#: Words and pairs are numbered below this, and n-grams from it up to twice as far.
BUCKETS = 2**20
_NGRAMS = (3, 4)
_ACCENTS = r"[\x{0300}-\x{036F}]"
#: A mark or an ideograph is a word by itself.
_LONE = rf"([^\pL\pM\pN\s]|[{IDEOGRAPHS}])"
_PAIR_FACTOR = 1_000_003


def count_terms(texts: pa.Array) -> Any:
    """A sparse matrix of whole counts, with a row for each text and sorted columns."""
    folded = pc.utf8_lower(pc.utf8_normalize(texts.fill_null(""), "NFKD"))
    folded = pc.replace_substring_regex(folded, _ACCENTS, "")
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(folded, _LONE, r" \1 "))
    split = pc.utf8_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced))
    encoded = split.flatten().dictionary_encode()
    words = encoded.dictionary.to_pylist()
    if not words:
        return sparse.csr_matrix((len(texts), 2 * BUCKETS), dtype=np.float32)
    word_of = encoded.indices.to_numpy()
    text_of = pc.list_parent_indices(split).to_numpy()

    hashes = np.array([murmurhash3_32(word, positive=True) for word in words], np.int64)[word_of]
    adjacent = text_of[1:] == text_of[:-1]
    pairs = (hashes[:-1] * _PAIR_FACTOR + hashes[1:])[adjacent]
    rows = np.concatenate([text_of, text_of[1:][adjacent]])
    whole = _counted(rows, np.concatenate([hashes, pairs]) % BUCKETS, (len(texts), BUCKETS))

    # An n-gram lies within a word, so each distinct word is cut up only once.
    cutter = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=_NGRAMS,
        n_features=BUCKETS,
        lowercase=False,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    ngrams = _counted(text_of, word_of, (len(texts), len(words))) @ cutter.transform(words)
    counts = sparse.hstack([whole, ngrams], format="csr")
    counts.sort_indices()
    return counts


def _counted(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
