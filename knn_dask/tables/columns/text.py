"""Free-text columns, encoded by latent semantic analysis: a truncated SVD of TF-IDF weights.

scikit-learn and SciPy are slow to load, so they are imported only when a table has text.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import Arrays, Float32Array, Int32Array, IntArray
from knn_dask.common.blas import limited_blas
from knn_dask.tables.categories import factorize_as_text
from knn_dask.tables.columns.base import Column, Role, ValueFormat
from knn_dask.tables.parsing.cells import Cells, Notation, Spellings
from knn_dask.tables.parsing.strings import IDEOGRAPHS

#: Only the start of a long text is read.
MAX_TEXT_CHARACTERS = 4_000
MAX_SAMPLE_TEXTS = 20_000
MAX_SAMPLE_CHARACTERS = 2_000_000
_BATCH_CHARACTERS = 1_000_000
MAX_TERMS = 16_000
_TEXTS_PER_TOPIC = 8
MIN_TOPICS = 4
#: Above 1, so that rare words outweigh common n-grams even with few topics.
_IDF_POWER = 1.5
#: The L2 norms to which a text's word weights and its n-gram weights are scaled.
_NORMS = np.array([1.0, 0.5])
#: A singular value below this fraction of the largest is rounding error.
MIN_SINGULAR_VALUE_RATIO = 1e-4
#: 1 + log(count), tabulated so that every processor gives the same bits.
_SUBLINEAR_TF = (1 + np.log(np.arange(1, 257))).round(6)


def _sample_texts(texts: Iterable[str]) -> list[str]:
    """Take a bounded sample of the distinct texts: those with the smallest hashes.

    Sampling the union of the shards' samples therefore gives the sample of the whole table.
    """
    distinct = np.array(list({text[:MAX_TEXT_CHARACTERS] for text in texts}), object)
    hashes = pd.util.hash_array(distinct, categorize=False)
    first = distinct[np.argsort(hashes)[:MAX_SAMPLE_TEXTS]]
    sizes = np.cumsum([len(text) for text in first])
    sample: list[str] = first[sizes <= MAX_SAMPLE_CHARACTERS].tolist()
    return sample


@dataclass(frozen=True, eq=False)
class Topics:
    """The leading singular vectors of the TF-IDF matrix of some texts, fitted without labels."""

    #: The sorted hash buckets of the terms that are used.
    terms: Int32Array
    #: Each term's inverse document frequency, raised to `_IDF_POWER`.
    idf: Float32Array
    #: Each term's weight on each topic, of shape (terms, topics).
    components: Float32Array

    def __len__(self) -> int:
        return int(self.components.shape[1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topics) and all(
            map(np.array_equal, self.stored().values(), other.stored().values())
        )

    def __hash__(self) -> int:
        return hash(self.terms.tobytes())

    @classmethod
    def fit(cls, texts: Iterable[str], max_topics: int) -> Self:
        """Fit at most `max_topics` topics, and fewer if there are few texts."""
        from sklearn.utils.extmath import randomized_svd

        sample = _sample_texts(texts)
        counts = _count_terms(pa.array(sample, pa.string()))
        terms, frequency = np.unique(counts.indices, return_counts=True)
        commonest = np.sort(np.argsort(-frequency, kind="stable")[:MAX_TERMS])
        # Drop terms that occur in only one text, unless the texts are so few that these matter.
        if len(sample) > _TEXTS_PER_TOPIC * MIN_TOPICS:
            commonest = commonest[frequency[commonest] > 1]
        terms = terms[commonest].astype(np.int32)
        inverse = 1 + np.log((1 + len(sample)) / (1 + frequency[commonest]))
        idf = (inverse**_IDF_POWER).astype(np.float32)
        if not len(terms):
            return cls(terms, idf, np.zeros((0, 0), np.float32))
        n_topics = min(max(len(sample) // _TEXTS_PER_TOPIC, MIN_TOPICS), max_topics)
        weights = _tf_idf(counts, terms, idf)
        with limited_blas():  # The number of threads would change the last digits.
            _, singular_values, components = randomized_svd(
                weights, n_topics, n_iter=3, random_state=0
            )
        components = components[singular_values > MIN_SINGULAR_VALUE_RATIO * singular_values[0]]
        return cls(terms, idf, np.ascontiguousarray(components.T, np.float32))

    def transform(self, texts: pa.Array) -> Float32Array:
        """Return each text's weight on each topic. A missing text gets zeros."""
        texts = pc.utf8_slice_codeunits(texts, 0, MAX_TEXT_CHARACTERS)
        features = np.zeros((len(texts), len(self)), np.float32)
        for batch in _batches(texts) if len(self) else ():
            # A sparse product sums each row separately, so batching cannot change the result.
            weights = _tf_idf(_count_terms(texts[batch]), self.terms, self.idf)
            features[batch] = weights @ self.components
        return features

    def stored(self) -> Arrays:
        return {"terms": self.terms, "rarity": self.idf, "axes": self.components}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        terms = np.asarray(arrays["terms"], np.int32)
        idf = np.asarray(arrays["rarity"], np.float32)
        components = np.ascontiguousarray(arrays["axes"], np.float32)
        consistent = components.ndim == 2 and terms.shape == idf.shape == components.shape[:1]
        if not (consistent and (np.diff(terms) > 0).all() and np.isfinite(components).all()):
            raise ValueError("the terms of a text column do not fit its topics")
        return cls(terms, idf, components)


def _batches(texts: pa.Array) -> Iterator[slice]:
    sizes = np.cumsum(pc.binary_length(texts).fill_null(0).to_numpy(), dtype=np.int64)
    starts = np.flatnonzero(np.diff(sizes // _BATCH_CHARACTERS, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(texts)])


def _tf_idf(counts: Any, terms: Int32Array, idf: Float32Array) -> Any:
    """Compute the TF-IDF weights of `terms`, normalising words and n-grams separately."""
    weights = counts[:, terms]
    tf = _SUBLINEAR_TF[np.minimum(weights.data, len(_SUBLINEAR_TF)).astype(np.intp) - 1]
    values = tf * idf[weights.indices]
    text_index = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    is_ngram = terms[weights.indices] // _N_BUCKETS
    groups = len(_NORMS) * text_index + is_ngram
    norms = np.sqrt(np.bincount(groups, values * values))
    weights.data = (values / norms[groups] * _NORMS[is_ngram]).astype(np.float32)
    return weights


MAX_TEXT_TOPICS = 128
_ROLE: Role = "text"


@dataclass(frozen=True)
class TextColumn(Column):
    """Encodes a text as the logarithm of its length, then its weight on each topic."""

    topics: Topics
    kind = "text"

    @classmethod
    def summarise(cls, cells: pd.Series) -> list[str]:
        return _sample_texts(_distinct_texts(cells)[1].drop_null().to_pylist())

    @classmethod
    def fit(cls, name: str, summaries: Sequence[list[str]], value_format: ValueFormat) -> Self:
        return cls(name, Topics.fit([text for part in summaries for text in part], MAX_TEXT_TOPICS))

    @property
    def roles(self) -> tuple[Role, ...]:
        return (_ROLE,) * (1 + len(self.topics))

    def read(self, cells: Cells, date_order: str | None) -> Any:
        return cells.text().to_pandas()

    def encode(self, cells: pd.Series) -> Float32Array:
        indices, texts = _distinct_texts(cells)
        features = np.empty((len(texts), len(self.roles)), np.float32)
        features[:, 0] = np.log2(pc.utf8_length(texts).to_numpy(False)).round(3)
        features[:, 1:] = self.topics.transform(texts)
        return features[indices]

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        return {"name": self.name}, self.topics.stored()

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(str(settings["name"]), Topics.restored(arrays))


def _distinct_texts(cells: pd.Series) -> tuple[IntArray, pa.Array]:
    """Return each cell's index into the cleaned texts. The last is null, for missing values."""
    indices, distinct = factorize_as_text(cells)
    used = np.bincount(indices[indices >= 0], minlength=len(distinct)) > 0
    written = pa.array([*distinct, None], pa.string(), mask=np.append(~used, True))
    return indices, Spellings(written, Notation()).words


#: Words and word pairs are hashed to this many buckets, and character n-grams to as many more.
_N_BUCKETS = 2**20
_NGRAMS = (3, 4)
_ACCENTS = r"[\x{0300}-\x{036F}]"
#: A punctuation mark or an ideograph counts as a word.
_SINGLE_CHARACTER_WORD = rf"([^\pL\pM\pN\s]|[{IDEOGRAPHS}])"
_PAIR_FACTOR = 1_000_003


def _count_terms(texts: pa.Array) -> Any:
    """Count each text's hashed words, word pairs and character n-grams, as a sorted CSR matrix."""
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.utils import murmurhash3_32

    folded = pc.utf8_lower(pc.utf8_normalize(texts.fill_null(""), "NFKD"))
    folded = pc.replace_substring_regex(folded, _ACCENTS, "")
    spaced = pc.utf8_trim_whitespace(
        pc.replace_substring_regex(folded, _SINGLE_CHARACTER_WORD, r" \1 ")
    )
    split = pc.utf8_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced))
    encoded = split.flatten().dictionary_encode()
    words = encoded.dictionary.to_pylist()
    if not words:
        return sparse.csr_matrix((len(texts), 2 * _N_BUCKETS), dtype=np.float32)
    word_index = encoded.indices.to_numpy()
    text_index = pc.list_parent_indices(split).to_numpy()

    hashes = np.array([murmurhash3_32(word, positive=True) for word in words], np.int64)[word_index]
    adjacent = text_index[1:] == text_index[:-1]
    pairs = (hashes[:-1] * _PAIR_FACTOR + hashes[1:])[adjacent]
    rows = np.concatenate([text_index, text_index[1:][adjacent]])
    word_counts = _count_matrix(
        rows, np.concatenate([hashes, pairs]) % _N_BUCKETS, (len(texts), _N_BUCKETS)
    )

    # An n-gram lies within a word, so each distinct word is split into n-grams only once.
    vectorizer = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=_NGRAMS,
        n_features=_N_BUCKETS,
        lowercase=False,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    words_per_text = _count_matrix(text_index, word_index, (len(texts), len(words)))
    ngrams = words_per_text @ vectorizer.transform(words)
    counts = sparse.hstack([word_counts, ngrams], format="csr")
    counts.sort_indices()
    return counts


def _count_matrix(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
