"""Telling copies of a record, which must not score each other, from rows that repeat by chance."""

from math import factorial

import numpy as np

from knn_dask.common.arrays import Flags, Floats, Hashes, Ints
from knn_dask.engine.content import occurrence
from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.duplicates import scrambled

_SAMPLE = 20_000
_DEVIATIONS = 5
_DISAGREEMENT = 0.6
#: With fewer distinct rows, the pattern of their counts proves nothing.
_FEWEST_DISTINCT = 10
_PILES = range(2, 7)
#: Copies are said to flatter a score from this share of the rows on.
_NOTABLE_SHARE = 0.02


def with_copies_marked(dataset: Dataset) -> Dataset:
    """The data set with its `units`: one for each set of copies, and one for each other row."""
    if dataset.units is not None:
        return dataset
    return dataset.with_units(_units(dataset).view(np.int64))


def count_copies(dataset: Dataset) -> int:
    """The rows beyond the first of each set of copies."""
    if dataset.units is None and not _repeat_share(dataset.content.features):
        return 0
    units = with_copies_marked(dataset).units
    assert units is not None
    return int(np.count_nonzero(np.diff(np.sort(units)) == 0))


def flattery_notes(dataset: Dataset) -> list[str]:
    """For scores whose definition lets copies score each other."""
    copies = count_copies(dataset)
    if copies < _NOTABLE_SHARE * len(dataset):
        return []
    return [
        f"{copies:,} of the {len(dataset):,} rows are copies of others, which flatters these "
        "figures and favours a small k. Fitting and evaluating keep copies from scoring each other."
    ]


def _units(dataset: Dataset) -> Hashes:
    features, records = dataset.content
    if not _repeat_share(features):
        return dataset.keys
    counts = np.unique(records, return_counts=True)[1]
    # A table that was written several times over may repeat by chance as well.
    times = int(np.gcd.reduce(counts)) if len(counts) >= _FEWEST_DISTINCT else 1
    turn = occurrence(records, dataset.keys)
    once = turn % times == 0
    repeats = _repeat_share(features[once])
    chance = chance_share(dataset.where(once)) if repeats else 0.0
    half = once.sum() / 2
    too_many = _beyond_chance(repeats * half, chance * half) and _twins_agree(dataset, once)
    copied = too_many or _piles_up(counts // times)
    if copied and len(np.unique(features)) > 2:
        return features
    return scrambled(records, turn // times) if times > 1 else dataset.keys


def _beyond_chance(pairs: float, expected: float) -> bool:
    """Columns are seldom independent, so chance is allowed twice its due, and much noise."""
    return bool(pairs > 2 * expected + _DEVIATIONS * np.sqrt(expected))


def _twins_agree(dataset: Dataset, among: Flags) -> bool:
    """Copies share their label. Repeats that differ nearly as often as any two rows are none."""
    rows = dataset.in_order(among)
    features = dataset.content.features[rows]
    order = np.argsort(features, kind="stable")
    rows, features = rows[order], features[order]
    repeated = features[1:] == features[:-1]
    first_pairs = np.flatnonzero(repeated & ~np.concatenate([[False], repeated[:-1]]))
    differ = dataset.strata[rows[first_pairs]] != dataset.strata[rows[first_pairs + 1]]
    return bool(differ.mean() < _DISAGREEMENT * disagreement(dataset.strata[rows]))


def disagreement(strata: Ints) -> float:
    """The chance that two rows differ."""
    return float(1 - ((np.bincount(strata) / len(strata)) ** 2).sum())


def _repeat_share(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def chance_share(dataset: Dataset) -> float:
    """The share of rows that would repeat if each column were shuffled on its own."""
    values = dataset.rows.take(dataset.in_order(dataset.sample(_SAMPLE))).values
    columns = [feature.column for feature in dataset.schema.features]
    firsts = np.unique(columns, return_index=True)[1]
    if len(firsts) == 1:  # shuffling one column says nothing
        return 0.0 if _is_continuous(values[:, firsts[0]]) else 1.0
    random = np.random.default_rng(0)
    twins = np.full(len(values), len(dataset) - 1.0)
    for j in firsts:
        _, place, counts = np.unique(values[:, j], return_inverse=True, return_counts=True)
        twins *= random.permutation(counts[place] - 1) / max(len(values) - 1, 1)
    return float(np.mean(-np.expm1(-twins)))


def _is_continuous(column: Floats) -> bool:
    distinct = np.unique(column[~np.isnan(column)])
    return len(distinct) > max(len(column) / 10, _FEWEST_DISTINCT) and bool((distinct % 1).any())


def _piles_up(counts: Ints) -> bool:
    """Whether more records occur just r times than chance allows, whatever their frequencies.

    If f(r) records occur r times by chance, r! f(r) is log-convex in r, by Cauchy and Schwarz.
    """
    tally = np.bincount(counts[counts <= _PILES[-1] + 1], minlength=_PILES[-1] + 2)
    factorials = np.array([factorial(r) for r in range(len(tally))])
    noise = 2 * np.sqrt(tally) + 3
    at_least = factorials * np.maximum(tally - noise, 0)
    at_most = factorials * (tally + noise)
    return any(at_least[r] ** 2 > at_most[r - 1] * at_most[r + 1] for r in _PILES)
