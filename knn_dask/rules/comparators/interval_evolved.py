"""EF-kNN-IVFS (Derrac, Chiclana, García and Herrera 2016): interval votes, tuned by CHC."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.rules.comparators.candidates import SIZES, Candidates, Fitness
from knn_dask.rules.comparators.searched import M_STEP, POPULATION, SearchedFuzzy

_EVALUATIONS = 500
#: At first, parents must differ in this many bits.
_THRESHOLD = 12
_RESTART_FLIPS = 11
_M_RANGE = (1 + M_STEP, 4.0)


@dataclass(frozen=True)
class IntervalEvolved(SearchedFuzzy):
    """The lower end of the interval decides. Unlike in KEEL's release, children may survive."""

    def search(self, fitness: Fitness, random: np.random.Generator) -> Candidates:
        sizes = random.integers(2, size=(POPULATION, SIZES), dtype=bool)
        founders = _valid(sizes, random.uniform(*_M_RANGE, (POPULATION, 2)), random)
        population = _Population.of(founders, fitness(founders))
        spent = POPULATION
        threshold = _THRESHOLD
        while spent < _EVALUATIONS:
            worst = population.scores[-1]
            children = _children(population.members, threshold, random)
            population = population.joined_by(children, fitness)
            spent += len(children.m)
            if population.scores[-1] == worst:
                threshold -= 1
            if threshold == 0:
                best = population.best()
                mutants = _mutants(best.members, random)
                population = best.joined_by(mutants, fitness)
                spent += len(mutants.m)
                threshold = _THRESHOLD
        return population.best().members


@dataclass(frozen=True)
class _Population:
    """The fittest first, and the older first on a tie."""

    members: Candidates
    scores: FloatArray

    @classmethod
    def of(cls, members: Candidates, scores: FloatArray, most: int = POPULATION) -> "_Population":
        order = np.argsort(-scores, kind="stable")[:most]
        return cls(members.take(order), scores[order])

    def best(self) -> "_Population":
        return self.of(self.members, self.scores, most=1)

    def joined_by(self, new: Candidates, fitness: Fitness) -> "_Population":
        old = self.members
        members = Candidates(np.vstack([old.sizes, new.sizes]), np.vstack([old.m, new.m]))
        return self.of(members, np.concatenate([self.scores, fitness(new)]))


def _children(parents: Candidates, threshold: int, random: np.random.Generator) -> Candidates:
    """Two for each random pair that differs enough. They exchange half the differing bits."""
    pairs = random.permutation(POPULATION).reshape(-1, 2)
    differing = parents.sizes[pairs[:, 0]] ^ parents.sizes[pairs[:, 1]]
    mates = differing.sum(axis=1) >= threshold
    couples = parents.take(pairs[mates])
    exchanged = _some_bits(differing[mates], differing[mates].sum(axis=1) // 2, random)
    sizes = couples.sizes ^ exchanged[:, None]
    low = couples.m.min(axis=1, keepdims=True)
    high = couples.m.max(axis=1, keepdims=True)
    margin = (high - low) / 2
    m = random.uniform(low - margin, high + margin, couples.m.shape)
    return _valid(sizes.reshape(-1, SIZES), m.reshape(-1, 2), random)


def _mutants(best: Candidates, random: np.random.Generator) -> Candidates:
    copies = best.take(np.zeros(POPULATION - 1, np.int64))
    counts = np.full(len(copies.m), _RESTART_FLIPS)
    flipped = _some_bits(np.ones_like(copies.sizes), counts, random)
    return _valid(copies.sizes ^ flipped, copies.m, random)


def _some_bits(bits: BoolArray, counts: IntArray, random: np.random.Generator) -> BoolArray:
    """So many of each line's set bits, at random."""
    lots = np.where(bits, random.random(bits.shape), np.inf)
    return lots.argsort(axis=1).argsort(axis=1) < counts[:, None]


def _valid(sizes: BoolArray, m: FloatArray, random: np.random.Generator) -> Candidates:
    """With the fuzzifiers in range and in order, and a random size for a candidate without one."""
    spare = random.integers(SIZES, size=(len(sizes), 1)) == np.arange(SIZES)
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, spare)
    return Candidates(sizes, np.sort(np.clip(m, *_M_RANGE), axis=1))
