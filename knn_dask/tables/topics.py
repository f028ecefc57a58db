"""A few dense features for texts: the leading singular vectors of their TF-IDF weights.

scikit-learn and SciPy are imported only when a table has text, as they are slow to load.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import Arrays, Float32Array, Int32Array
from knn_dask.common.blas import limited_blas

#: Only the start of a long text is read.
MOST_CHARACTERS = 4_000
_SAMPLE_TEXTS = 20_000
_SAMPLE_CHARACTERS = 2_000_000
_BATCH_CHARACTERS = 1_000_000
_MOST_TERMS = 16_000
_TEXTS_PER_TOPIC = 8
_LEAST_TOPICS = 4
#: With few topics, rare whole words need a head start over common fragments.
_RARITY_POWER = 1.5
_LENGTHS = np.array([1.0, 0.5])
#: A singular value this far below the first is rounding error.
_NEGLIGIBLE = 1e-4
#: 1 + log(count), tabulated so that every processor gives the same bits.
_DAMPED = (1 + np.log(np.arange(1, 257))).round(6)


def sample_texts(texts: Iterable[str]) -> list[str]:
    """A bounded sample of the distinct texts, by their hashes.

    Sampling the samples of some parts gives the sample of the whole.
    """
    distinct = np.array(list({text[:MOST_CHARACTERS] for text in texts}), object)
    hashes = pd.util.hash_array(distinct, categorize=False)
    first = distinct[np.argsort(hashes)[:_SAMPLE_TEXTS]]
    sizes = np.cumsum([len(text) for text in first])
    sample: list[str] = first[sizes <= _SAMPLE_CHARACTERS].tolist()
    return sample


@dataclass(frozen=True, eq=False)
class Topics:
    """What a sample of texts showed. No label has a part in it.

    Attributes:
        terms: The sorted numbers of the terms that count.
        rarity: A power of each term's inverse document frequency.
        axes: Each term's weight on each topic, of shape (terms, topics).
    """

    terms: Int32Array
    rarity: Float32Array
    axes: Float32Array

    def __len__(self) -> int:
        return int(self.axes.shape[1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topics) and all(
            map(np.array_equal, self.stored().values(), other.stored().values())
        )

    def __hash__(self) -> int:
        return hash(self.terms.tobytes())

    @classmethod
    def learn(cls, texts: Iterable[str], most: int) -> Self:
        """At most this many topics, and fewer if the texts are few."""
        from sklearn.utils.extmath import randomized_svd

        from knn_dask.tables.terms import count_terms

        sample = sample_texts(texts)
        counts = count_terms(pa.array(sample, pa.string()))
        terms, frequency = np.unique(counts.indices, return_counts=True)
        commonest = np.sort(np.argsort(-frequency, kind="stable")[:_MOST_TERMS])
        # Among a few texts, even a term that only one of them has tells them apart.
        if len(sample) > _TEXTS_PER_TOPIC * _LEAST_TOPICS:
            commonest = commonest[frequency[commonest] > 1]
        terms = terms[commonest].astype(np.int32)
        inverse = 1 + np.log((1 + len(sample)) / (1 + frequency[commonest]))
        rarity = (inverse**_RARITY_POWER).astype(np.float32)
        if not len(terms):
            return cls(terms, rarity, np.zeros((0, 0), np.float32))
        wanted = min(max(len(sample) // _TEXTS_PER_TOPIC, _LEAST_TOPICS), most)
        weights = _tf_idf(counts, terms, rarity)
        with limited_blas():  # The number of threads would change the last digits.
            _, strengths, axes = randomized_svd(weights, wanted, n_iter=3, random_state=0)
        axes = axes[strengths > _NEGLIGIBLE * strengths[0]]
        return cls(terms, rarity, np.ascontiguousarray(axes.T, np.float32))

    def weigh(self, texts: pa.Array) -> Float32Array:
        """Each text's weight on each topic. They are all 0 for a gap."""
        from knn_dask.tables.terms import count_terms

        texts = pc.utf8_slice_codeunits(texts, 0, MOST_CHARACTERS)
        features = np.zeros((len(texts), len(self)), np.float32)
        for batch in _batches(texts) if len(self) else ():
            # A sparse product adds up each row by itself, in the order of its terms.
            features[batch] = (
                _tf_idf(count_terms(texts[batch]), self.terms, self.rarity) @ self.axes
            )
        return features

    def stored(self) -> Arrays:
        return {"terms": self.terms, "rarity": self.rarity, "axes": self.axes}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        terms = np.asarray(arrays["terms"], np.int32)
        rarity = np.asarray(arrays["rarity"], np.float32)
        axes = np.ascontiguousarray(arrays["axes"], np.float32)
        fitting = axes.ndim == 2 and terms.shape == rarity.shape == axes.shape[:1]
        if not (fitting and (np.diff(terms) > 0).all() and np.isfinite(axes).all()):
            raise ValueError("the terms of a text column do not fit its topics")
        return cls(terms, rarity, axes)


def _batches(texts: pa.Array) -> Iterator[slice]:
    sizes = np.cumsum(pc.binary_length(texts).fill_null(0).to_numpy(), dtype=np.int64)
    starts = np.flatnonzero(np.diff(sizes // _BATCH_CHARACTERS, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(texts)])


def _tf_idf(counts: Any, terms: Int32Array, rarity: Float32Array) -> Any:
    """The weights of `terms` in each text. Its words and its n-grams have the two `_LENGTHS`."""
    from knn_dask.tables.terms import BUCKETS

    weights = counts[:, terms]
    damped = _DAMPED[np.minimum(weights.data, len(_DAMPED)).astype(np.intp) - 1]
    values = damped * rarity[weights.indices]
    text_of = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    sort_of = terms[weights.indices] // BUCKETS
    part_of = len(_LENGTHS) * text_of + sort_of
    lengths = np.sqrt(np.bincount(part_of, values * values))
    weights.data = (values / lengths[part_of] * _LENGTHS[sort_of]).astype(np.float32)
    return weights
