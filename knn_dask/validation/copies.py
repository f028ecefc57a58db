"""Telling copies of a record, which must not score each other, from rows that repeat by chance."""

from dataclasses import replace
from math import factorial

import numpy as np

from knn_dask.common.arrays import BoolArray, HashArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_hashes import occurrence
from knn_dask.neighbors.duplicates import salted_hashes
from knn_dask.validation.chance import chance_share as chance_share
from knn_dask.validation.chance import disagreement
from knn_dask.validation.near_copies import find_tolerance

_DEVIATIONS = 5
_DISAGREEMENT = 0.6
#: With fewer distinct rows, the pattern of their counts proves nothing.
_FEWEST_DISTINCT = 10
_PILES = range(2, 7)
#: Copies are said to flatter a score from this share of the rows on.
_NOTABLE_SHARE = 0.02


def mark_duplicates(dataset: Dataset) -> Dataset:
    """The data set with its `units`: one for each set of copies, and one for each other row."""
    if dataset.duplicate_groups is not None:
        return dataset
    units, incidental_columns = _find_copies(dataset)
    return replace(dataset.with_duplicate_groups(units), incidental_columns=incidental_columns)


def count_copies(dataset: Dataset) -> int:
    """The rows beyond the first of each set of copies."""
    units = (
        _find_copies(dataset)[0] if dataset.duplicate_groups is None else dataset.duplicate_groups
    )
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


def _find_copies(dataset: Dataset) -> tuple[IntArray, tuple[str, ...]]:
    """Each row's unit, and the columns in which the rows of one unit may differ."""
    if (tolerance := find_tolerance(dataset)) is not None:
        units = _units(tolerance.applied_to(dataset))
        if not np.array_equal(units, dataset.keys):
            names = (dataset.schema.columns[column].name for column in tolerance.ignored_columns)
            return units.view(np.int64), tuple(names)
    return _units(dataset).view(np.int64), ()


def _units(dataset: Dataset) -> HashArray:
    features, records = dataset.hashes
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
    return salted_hashes(records, turn // times) if times > 1 else dataset.keys


def _beyond_chance(pairs: float, expected: float) -> bool:
    """Columns are seldom independent, so chance is allowed twice its due, and much noise."""
    return bool(pairs > 2 * expected + _DEVIATIONS * np.sqrt(expected))


def _twins_agree(dataset: Dataset, among: BoolArray) -> bool:
    """Copies share their label. Repeats that differ nearly as often as any two rows are none."""
    rows = dataset.in_hash_order(among)
    features = dataset.hashes.features[rows]
    order = np.argsort(features, kind="stable")
    rows, features = rows[order], features[order]
    repeated = features[1:] == features[:-1]
    first_pairs = np.flatnonzero(repeated & ~np.concatenate([[False], repeated[:-1]]))
    differ = dataset.strata[rows[first_pairs]] != dataset.strata[rows[first_pairs + 1]]
    return bool(differ.mean() < _DISAGREEMENT * disagreement(dataset.strata[rows]))


def _repeat_share(hashes: HashArray) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(hashes))


def _piles_up(counts: IntArray) -> bool:
    """Whether more records occur just r times than chance allows, whatever their frequencies.

    If f(r) records occur r times by chance, r! f(r) is log-convex in r, by Cauchy and Schwarz.
    """
    tally = np.bincount(counts[counts <= _PILES[-1] + 1], minlength=_PILES[-1] + 2)
    factorials = np.array([factorial(r) for r in range(len(tally))])
    noise = 2 * np.sqrt(tally) + 3
    at_least = factorials * np.maximum(tally - noise, 0)
    at_most = factorials * (tally + noise)
    return any(at_least[r] ** 2 > at_most[r - 1] * at_most[r + 1] for r in _PILES)
