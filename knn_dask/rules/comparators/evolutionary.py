"""Comparators that tune fuzzy k-NN by an evolutionary search, scored by leave-one-out."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable, merge
from knn_dask.rules.base import Learned, LearnedShapes, Neighborhood, RowData, Rule, RuleTrainingSet
from knn_dask.rules.comparators.memberships import FEW_KS
from knn_dask.rules.fuzzy import MEMBERSHIPS, flat_memberships
from knn_dask.rules.vote import GIVEN, VOTE_TOLERANCE, VoteSpec, break_tie, entry_shares

#: Memberships are computed for neighbourhoods of 1 to this many rows.
MAX_SIZE = 32


class FuzzyCandidates(NamedTuple):
    """Candidate settings of the fuzzy vote. The arrays have a row for each candidate."""

    #: The neighbourhood sizes in use, (candidates, MAX_SIZE). The minimum membership is used.
    sizes: BoolArray
    #: The lower and the upper fuzzifier, (candidates, 2). The smaller weight is used.
    m: FloatArray

    def take(self, chosen: IntArray) -> "FuzzyCandidates":
        return FuzzyCandidates(self.sizes[chosen], self.m[chosen])


#: A score for each candidate. Higher is better.
Fitness: TypeAlias = Callable[[FuzzyCandidates], FloatArray]


class DistanceTerms(NamedTuple):
    """The terms of the entries' distance weights that do not depend on the fuzzifiers."""

    shares: FloatArray
    #: The logarithm of the distance over the query's nearest, split into the part above
    #: distance 1 and the part below it: (2, entries).
    logs: FloatArray

    @classmethod
    def from_table(cls, table: NeighborTable, k: int) -> "DistanceTerms":
        nearest = table.distance[table.offsets[table.query]]
        is_nearest = table.distance <= nearest * (1 + TIE_TOLERANCE)
        votes = is_nearest | (nearest > 0)  # rows at distance 0 vote alone
        ends = np.log(np.where(votes & ~is_nearest, [nearest, table.distance], 1.0))
        logs = np.diff([np.maximum(ends, 0), np.minimum(ends, 0)], axis=1)[:, 0]
        return cls(entry_shares(table, k) * votes, logs)

    def weights(self, m: FloatArray) -> FloatArray:
        """The smaller d^(-2 / (m - 1)) of each pair of fuzzifiers: the lower m's where d > 1."""
        weights: FloatArray = -2 / (m - 1) @ self.logs
        np.exp(weights, out=weights)
        weights *= self.shares
        return weights


#: Candidates are scored on a sample of at most this many rows. All rows remain neighbours.
MAX_SCORED_ROWS = 1000


def memberships_by_size(training: RuleTrainingSet) -> RowData:
    """Each row's Keller memberships at every neighbourhood size, side by side."""
    memberships = partial(flat_memberships, range(1, MAX_SIZE + 1), training.n_classes)
    return training.cached("keller-by-size", lambda: training.map_neighbors(MAX_SIZE, memberships))


class _UndecidedQueries(NamedTuple):
    """The queries whose prediction depends on the candidate, and the classes that could win.

    Query i has the entries ``offsets[i]:offsets[i + 1]``.
    """

    offsets: IntArray
    distance: FloatArray
    label: IntArray
    can_win: BoolArray  # (queries, classes)
    truth: IntArray
    weight: FloatArray
    #: A row for each neighbourhood size. Columns are ordered by query, possible class and entry.
    memberships: FloatArray


@dataclass(frozen=True)
class LeaveOneOutFitness:
    """The fitness of a candidate: the total weight of the rows that it classifies correctly.

    Rows that every candidate classifies alike may be left out. The neighbours are found only once.
    """

    undecided: _UndecidedQueries
    distance_terms: DistanceTerms

    @classmethod
    def from_training(cls, training: RuleTrainingSet, k: int) -> "LeaveOneOutFitness":
        depth = max(k, FEW_KS[-1])
        rows, full_table = training.cached(f"scored-{depth}", lambda: _sample(training, depth))
        by_point = full_table.points.data[MEMBERSHIPS].reshape(-1, MAX_SIZE, training.n_classes)
        highest = training.cached(f"highest-{depth}", lambda: by_point.max(axis=1))
        table = full_table.trimmed(k)
        can_win = _could_win(table, highest)
        is_undecided = (can_win.sum(axis=1) > 1) & can_win[np.arange(len(rows)), rows.label]
        table = table.only(is_undecided[table.query])
        entry, possible_class = np.nonzero(can_win[table.query])
        order = np.lexsort((possible_class, table.query[entry]))
        memberships = by_point[table.point[entry[order]], :, possible_class[order]]
        undecided = _UndecidedQueries(
            offsets=np.unique(table.offsets),
            distance=table.distance,
            label=table.label,
            can_win=can_win[is_undecided],
            truth=rows.label[is_undecided],
            weight=rows.weight_or_ones[is_undecided],
            memberships=np.ascontiguousarray(memberships.T),
        )
        return cls(undecided, DistanceTerms.from_table(table, k))

    def __call__(self, candidates: FuzzyCandidates) -> FloatArray:
        weights = self.distance_terms.weights(candidates.m)
        return _weighted_correct(self.undecided, np.ascontiguousarray(candidates.sizes), weights)


def _sample(training: RuleTrainingSet, depth: int) -> tuple[Rows, NeighborTable]:
    """Sample rows and find their neighbours. Sorting by content makes sums ignore row order."""
    positions = training.sample(MAX_SCORED_ROWS)
    rows = training.take(positions)
    asking = np.zeros(len(training), bool)
    asking[positions] = True
    voters = training.with_row_data(MEMBERSHIPS, memberships_by_size(training))
    by_number = np.argsort(rows.number)
    pieces = [
        (by_number[np.searchsorted(rows.number, numbers, sorter=by_number)], table)
        for numbers, table in voters.map_neighbor_tables(depth, _numbered_table, asking)
    ]
    return rows, merge(pieces, len(rows), depth)


def _numbered_table(table: NeighborTable, rows: Rows) -> tuple[IntArray, NeighborTable]:
    """Drop the entries of queries whose neighbours are all of one class, which always wins."""
    query = table.query
    n_other_class = np.bincount(query, table.label != table.label[table.offsets[query]], len(table))
    return rows.number, table.only(n_other_class[query] > 0).detached()


def _could_win(table: NeighborTable, highest: FloatArray) -> BoolArray:
    """The classes that each query might be given, from the points' `highest` memberships.

    A row belongs to its own class by more than half. So among neighbours of n classes, some class
    gets over 1 / 2n of the weight, and no class can win whose memberships all lie below that.
    """
    query = table.query
    present = np.zeros((len(table), highest.shape[1]), bool)
    present[query, table.label] = True
    entry, possible_class = np.nonzero(
        2 * present.sum(axis=1)[query, None] * highest[table.point] > 1
    )
    can_win = np.zeros_like(present)
    can_win[query[entry], possible_class] = True
    return can_win


@kernel
def _weighted_correct(
    undecided: _UndecidedQueries, sizes: BoolArray, weights: FloatArray
) -> FloatArray:
    offsets, distance, label, can_win, truth, weight, memberships = undecided
    scores = np.zeros(len(sizes))
    minimum = np.empty(memberships.shape[1])
    votes = np.empty(can_win.shape[1])
    for candidate in range(len(sizes)):
        _min_memberships(memberships, sizes[candidate], minimum)
        cell = 0
        for query in range(len(truth)):
            start, stop = offsets[query], offsets[query + 1]
            top = second = 0.0
            for c in range(len(votes)):
                vote = 0.0
                if can_win[query, c]:
                    for entry in range(start, stop):
                        vote += weights[candidate, entry] * minimum[cell]
                        cell += 1
                    second = max(second, min(top, vote))
                    top = max(top, vote)
                votes[c] = vote
            if second >= top * (1 - VOTE_TOLERANCE):
                break_tie(votes, top, distance[start:stop], label[start:stop])
                top = votes.max()
            scores[candidate] += weight[query] if votes[truth[query]] == top else 0.0
    return scores


@inlined
def _min_memberships(memberships: FloatArray, in_use: BoolArray, minimum: FloatArray) -> None:
    for cell in range(len(minimum)):
        minimum[cell] = np.inf
    for size in range(len(in_use)):
        if in_use[size]:
            row = memberships[size]
            for cell in range(len(minimum)):
                minimum[cell] = row[cell] if row[cell] < minimum[cell] else minimum[cell]


POPULATION = 50
#: Fuzzifiers lie at least this far above 1.
M_STEP = 2.0**-14
_SIZES_IN_USE = "sizes"
_FUZZIFIERS = "m"


@dataclass(frozen=True)
class EvolutionaryFuzzy(Rule):
    """Fuzzy k-NN with the best settings that a random search from this `seed` finds."""

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be a whole number of at least 0, not {self.seed!r}.")

    @abstractmethod
    def search(self, fitness: Fitness, random: np.random.Generator) -> FuzzyCandidates:
        """The one candidate that wins."""

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        best = self.search(
            LeaveOneOutFitness.from_training(training, k), np.random.default_rng(self.seed)
        )
        minimum = training.map_row_data(
            memberships_by_size(training), partial(_min_over_sizes, best.sizes[0])
        )
        return Learned(
            {_SIZES_IN_USE: best.sizes[0], _FUZZIFIERS: best.m[0]}, {MEMBERSHIPS: minimum}
        )

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes(
            {_SIZES_IN_USE: (MAX_SIZE,), _FUZZIFIERS: (2,)}, {MEMBERSHIPS: classes}
        )

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        weights = DistanceTerms.from_table(found.table, k).weights(found.learned[_FUZZIFIERS])
        return VoteSpec(GIVEN, memberships=found.row_data(MEMBERSHIPS), given=weights)


def _min_over_sizes(in_use: BoolArray, memberships: FloatArray) -> FloatArray:
    by_size = memberships.reshape(len(memberships), MAX_SIZE, -1)
    minimum = np.full_like(by_size[:, 0], np.inf)
    for size in np.flatnonzero(in_use):
        np.minimum(minimum, by_size[:, size], out=minimum)
    return minimum


_GENERATIONS = 10
_CROSSOVER_RATE = 0.8
_MUTATION_RATE = 0.01
_M_BITS = 16
_SIZE_BITS = 5
_BITS = _M_BITS + _SIZE_BITS


@dataclass(frozen=True)
class FuzzyGenetic(EvolutionaryFuzzy):
    """GAfuzzy-kNN (Hu and Xie 2005): a genetic search for the neighbourhood size and fuzzifier.

    As in KEEL, fitness plays no part in the choice of parents.
    """

    def search(self, fitness: Fitness, random: np.random.Generator) -> FuzzyCandidates:
        genes = random.integers(2, size=(POPULATION, _BITS), dtype=bool)
        seen = genes
        scores = fitness(_decoded(genes))
        for _ in range(_GENERATIONS):
            genes = _crossover(genes, random) ^ (random.random(genes.shape) < _MUTATION_RATE)
            genes[random.integers(POPULATION)] = seen[scores.argmax()]
            seen = np.vstack([seen, genes])
            scores = np.concatenate([scores, fitness(_decoded(genes))])
        return _decoded(seen[[scores.argmax()]])


def _crossover(genes: BoolArray, random: np.random.Generator) -> BoolArray:
    """One-point crossover of adjacent pairs of candidates."""
    pairs = genes.reshape(-1, 2, _BITS)
    crosses = random.random(len(pairs)) < _CROSSOVER_RATE
    cuts = np.where(crosses, random.integers(1, _BITS, len(pairs)), _BITS)
    in_tail = np.arange(_BITS) >= cuts[:, None, None]
    return np.where(in_tail, pairs[:, ::-1], pairs).reshape(genes.shape)


def _decoded(genes: BoolArray) -> FuzzyCandidates:
    """The fuzzifier's bits come highest first, and then the size's lowest first."""
    steps = genes[:, :_M_BITS] @ 2 ** np.arange(_M_BITS)[::-1]
    m = 1 + np.maximum(steps, 1) * M_STEP
    size = genes[:, _M_BITS:] @ 2 ** np.arange(_SIZE_BITS)
    return FuzzyCandidates(size[:, None] == np.arange(MAX_SIZE), np.column_stack([m, m]))


_MAX_EVALUATIONS = 500
#: At first, parents must differ in this many bits.
_MATING_THRESHOLD = 12
_RESTART_FLIPS = 11
_M_RANGE = (1 + M_STEP, 4.0)


@dataclass(frozen=True)
class IntervalEvolved(EvolutionaryFuzzy):
    """EF-kNN-IVFS (Derrac, Chiclana, García and Herrera 2016): interval votes, tuned by CHC.

    The lower end of the interval decides. Unlike in KEEL's release, children may survive.
    """

    def search(self, fitness: Fitness, random: np.random.Generator) -> FuzzyCandidates:
        sizes = random.integers(2, size=(POPULATION, MAX_SIZE), dtype=bool)
        initial = _repair(sizes, random.uniform(*_M_RANGE, (POPULATION, 2)), random)
        population = _Population.from_scores(initial, fitness(initial))
        evaluations = POPULATION
        threshold = _MATING_THRESHOLD
        while evaluations < _MAX_EVALUATIONS:
            worst = population.scores[-1]
            children = _children(population.members, threshold, random)
            population = population.joined_by(children, fitness)
            evaluations += len(children.m)
            if population.scores[-1] == worst:
                threshold -= 1
            if threshold == 0:
                best = population.best()
                mutants = _mutants(best.members, random)
                population = best.joined_by(mutants, fitness)
                evaluations += len(mutants.m)
                threshold = _MATING_THRESHOLD
        return population.best().members


@dataclass(frozen=True)
class _Population:
    """Candidates sorted by descending fitness, with the older first on a tie."""

    members: FuzzyCandidates
    scores: FloatArray

    @classmethod
    def from_scores(
        cls, members: FuzzyCandidates, scores: FloatArray, size: int = POPULATION
    ) -> "_Population":
        order = np.argsort(-scores, kind="stable")[:size]
        return cls(members.take(order), scores[order])

    def best(self) -> "_Population":
        return self.from_scores(self.members, self.scores, size=1)

    def joined_by(self, new: FuzzyCandidates, fitness: Fitness) -> "_Population":
        old = self.members
        members = FuzzyCandidates(np.vstack([old.sizes, new.sizes]), np.vstack([old.m, new.m]))
        return self.from_scores(members, np.concatenate([self.scores, fitness(new)]))


def _children(
    parents: FuzzyCandidates, threshold: int, random: np.random.Generator
) -> FuzzyCandidates:
    """Breed two children from each random pair that differs enough, exchanging half those bits."""
    pairs = random.permutation(POPULATION).reshape(-1, 2)
    differing = parents.sizes[pairs[:, 0]] ^ parents.sizes[pairs[:, 1]]
    mates = differing.sum(axis=1) >= threshold
    couples = parents.take(pairs[mates])
    exchanged = _random_bits(differing[mates], differing[mates].sum(axis=1) // 2, random)
    sizes = couples.sizes ^ exchanged[:, None]
    low = couples.m.min(axis=1, keepdims=True)
    high = couples.m.max(axis=1, keepdims=True)
    margin = (high - low) / 2
    m = random.uniform(low - margin, high + margin, couples.m.shape)
    return _repair(sizes.reshape(-1, MAX_SIZE), m.reshape(-1, 2), random)


def _mutants(best: FuzzyCandidates, random: np.random.Generator) -> FuzzyCandidates:
    copies = best.take(np.zeros(POPULATION - 1, np.int64))
    counts = np.full(len(copies.m), _RESTART_FLIPS)
    flipped = _random_bits(np.ones_like(copies.sizes), counts, random)
    return _repair(copies.sizes ^ flipped, copies.m, random)


def _random_bits(bits: BoolArray, counts: IntArray, random: np.random.Generator) -> BoolArray:
    """Choose `counts` of each row's set bits at random."""
    random_keys = np.where(bits, random.random(bits.shape), np.inf)
    return random_keys.argsort(axis=1).argsort(axis=1) < counts[:, None]


def _repair(sizes: BoolArray, m: FloatArray, random: np.random.Generator) -> FuzzyCandidates:
    """Clip and sort the fuzzifiers, and give a random size to any candidate that has none."""
    spare = random.integers(MAX_SIZE, size=(len(sizes), 1)) == np.arange(MAX_SIZE)
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, spare)
    return FuzzyCandidates(sizes, np.sort(np.clip(m, *_M_RANGE), axis=1))
