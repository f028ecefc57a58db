"""GAfuzzy-kNN (Hu and Xie 2005): a genetic search for the neighbourhood size and the fuzzifier."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import BoolArray
from knn_dask.rules.comparators.candidates import SIZES, Candidates, Fitness
from knn_dask.rules.comparators.searched import M_STEP, POPULATION, SearchedFuzzy

_GENERATIONS = 10
_CROSSING_CHANCE = 0.8
_MUTATION_CHANCE = 0.01
_M_BITS = 16
_SIZE_BITS = 5
_BITS = _M_BITS + _SIZE_BITS


@dataclass(frozen=True)
class FuzzyGenetic(SearchedFuzzy):
    """As in KEEL, fitness plays no part in the choice of parents."""

    def search(self, fitness: Fitness, random: np.random.Generator) -> Candidates:
        genes = random.integers(2, size=(POPULATION, _BITS), dtype=bool)
        seen = genes
        scores = fitness(_decoded(genes))
        for _ in range(_GENERATIONS):
            genes = _crossed(genes, random) ^ (random.random(genes.shape) < _MUTATION_CHANCE)
            genes[random.integers(POPULATION)] = seen[scores.argmax()]
            seen = np.vstack([seen, genes])
            scores = np.concatenate([scores, fitness(_decoded(genes))])
        return _decoded(seen[[scores.argmax()]])


def _crossed(genes: BoolArray, random: np.random.Generator) -> BoolArray:
    """Neighbouring candidates exchange their tails, or by chance nothing."""
    pairs = genes.reshape(-1, 2, _BITS)
    crosses = random.random(len(pairs)) < _CROSSING_CHANCE
    cuts = np.where(crosses, random.integers(1, _BITS, len(pairs)), _BITS)
    in_tail = np.arange(_BITS) >= cuts[:, None, None]
    return np.where(in_tail, pairs[:, ::-1], pairs).reshape(genes.shape)


def _decoded(genes: BoolArray) -> Candidates:
    """The fuzzifier's bits come highest first, and then the size's lowest first."""
    steps = genes[:, :_M_BITS] @ 2 ** np.arange(_M_BITS)[::-1]
    m = 1 + np.maximum(steps, 1) * M_STEP
    size = genes[:, _M_BITS:] @ 2 ** np.arange(_SIZE_BITS)
    return Candidates(size[:, None] == np.arange(SIZES), np.column_stack([m, m]))
