"""Finding duplicates of a record, which must not be used to predict each other in validation.

Equal rows are duplicates only if they repeat more often than chance explains. Near duplicates,
which differ by rounding or in an incidental column, are found by record linkage: blocking on
subsets of the columns proposes pairs, and the commonest differences within pairs are candidate
tolerances. One is accepted if it makes many rows equal, and those nearly always share their label.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import factorial

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_hashes import occurrence, reproducible_features
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.rows import Rows

#: Duplicates get a note from this share of the rows on.
MIN_NOTED_SHARE = 0.02
MAX_SAMPLE_ROWS = 20_000
#: A column with no more values than this is discrete, even if they are fractions.
MAX_DISCRETE_VALUES = 10
#: With fewer distinct rows, the pattern of their counts proves nothing.
MIN_DISTINCT_ROWS = 10
MIN_Z_SCORE = 5
MAX_TESTED_MULTIPLICITY = 6
#: How often the labels of exact and of near duplicates may differ, relative to any two rows'.
MAX_EXACT_DISAGREEMENT = 0.6
MAX_NEAR_DISAGREEMENT = 0.1

#: A sample of this many rows shows each column's spread, and whether it is an identifier.
N_PROFILED_ROWS = 200
#: Blocking compares numbers by their bin, of which this many span the middle 80% of a column.
BINS_PER_SPREAD = 61.7
#: The columns are divided into this many groups. A block leaves out any of them but not all.
N_COLUMN_GROUPS = 4
MAX_PAIRS_PER_BLOCK = 200
MAX_IGNORED_COLUMNS = N_COLUMN_GROUPS - 1
MAX_CANDIDATES = 5
MAX_DIGITS = 8
#: A feature is rounded if that explains this share of its small differences within similar pairs.
MIN_ROUNDED_SHARE = 0.25
#: A pair is similar if its rows are close in this share of the features.
MIN_CLOSE_SHARE = 2 / 3
#: A tolerance must find this many near duplicates, and this share of the rows.
MIN_DUPLICATES = 10
MIN_DUPLICATE_SHARE = 0.01
#: Dates and identifiers are often incidental, and so is one column that names this many batches.
MAX_BATCHES = 7
#: In other columns, real rows often differ in just one or two. So those are ignored only if this
#: share of the rows then occurs equally often, as after a second export.
MIN_EVENLY_REPEATED_SHARE = 0.6
#: Ordinary columns are ignored only if the others still tell most rows apart.
MAX_CHANCE_SHARE = 0.25
#: A candidate that finds this share of the most duplicates is as good, if it ignores fewer columns.
MIN_SHARE_OF_BEST = 0.8

Rounding = Callable[[FloatArray], FloatArray]
Columns = tuple[int, ...]


def mark_duplicates(dataset: Dataset) -> Dataset:
    """Set the data set's `duplicate_groups`. A row without duplicates is a group of its own."""
    if dataset.duplicate_groups is not None:
        return dataset
    groups, incidental_columns = _find_duplicates(dataset)
    return replace(dataset.with_duplicate_groups(groups), incidental_columns=incidental_columns)


def count_duplicates(dataset: Dataset) -> int:
    """Count the rows beyond the first of each duplicate group."""
    groups = dataset.duplicate_groups
    return _count_repeats(_find_duplicates(dataset)[0] if groups is None else groups)


def duplicate_notes(dataset: Dataset) -> list[str]:
    """Return a warning for scores that, by their definition, let duplicates predict each other."""
    count = count_duplicates(dataset)
    if count < MIN_NOTED_SHARE * len(dataset):
        return []
    return [
        f"{count:,} of the {len(dataset):,} rows are copies of others, which flatters these "
        "figures and favours a small k. Fitting and evaluating keep copies from scoring each other."
    ]


def gini_impurity(strata: IntArray) -> float:
    """Return the probability that two random rows are of different strata."""
    return float(1 - ((np.bincount(strata) / len(strata)) ** 2).sum())


def chance_duplicate_share(dataset: Dataset) -> float:
    """Estimate the share of rows that would repeat if each column were shuffled on its own."""
    values = dataset.take(dataset.sample(MAX_SAMPLE_ROWS)).values
    columns = dataset.schema.column_of_feature
    first_features = np.unique(columns, return_index=True)[1]
    if len(first_features) == 1:  # shuffling a single column changes nothing
        return 0.0 if _is_continuous(values[:, first_features[0]]) else 1.0
    random = np.random.default_rng(0)
    expected_matches = np.full(len(values), len(dataset) - 1.0)
    for j in first_features:
        _, inverse, counts = np.unique(values[:, j], return_inverse=True, return_counts=True)
        expected_matches *= random.permutation(counts[inverse] - 1) / max(len(values) - 1, 1)
    return float(np.mean(-np.expm1(-expected_matches)))


def _is_continuous(column: FloatArray) -> bool:
    distinct = np.unique(column[~np.isnan(column)])
    return len(distinct) > max(len(column) / 10, MAX_DISCRETE_VALUES) and bool((distinct % 1).any())


def _find_duplicates(dataset: Dataset) -> tuple[IntArray, tuple[str, ...]]:
    """Return each row's duplicate group, and the columns in which a group's rows may differ."""
    if (tolerance := _find_tolerance(dataset)) is not None:
        groups = _exact_groups(tolerance.apply(dataset))
        if not np.array_equal(groups, dataset.keys):
            names = (dataset.schema.columns[column].name for column in tolerance.ignored_columns)
            return groups.view(np.int64), tuple(names)
    return _exact_groups(dataset).view(np.int64), ()


def _exact_groups(dataset: Dataset) -> HashArray:
    """Return a hash that equal rows share, unless chance explains their repeats."""
    features, records = dataset.hashes
    if not _count_repeats(features):
        return dataset.keys
    counts = np.unique(records, return_counts=True)[1]
    # A table that was written several times over may repeat by chance as well.
    n_exports = int(np.gcd.reduce(counts)) if len(counts) >= MIN_DISTINCT_ROWS else 1
    rank = occurrence(records, dataset.keys)
    has_duplicates = _repeats_exceed_chance(dataset, among=rank % n_exports == 0)
    has_duplicates = has_duplicates or _has_excess_multiplicity(counts // n_exports)
    if has_duplicates and len(np.unique(features)) > 2:
        return features
    return salted_hashes(records, rank // n_exports) if n_exports > 1 else dataset.keys


def _repeats_exceed_chance(dataset: Dataset, among: BoolArray) -> bool:
    """Whether features repeat more often than by chance, and the repeats tend to share a label."""
    features = dataset.hashes.features[among]
    counts = np.unique(features, return_counts=True)[1]
    observed_pairs = counts[counts > 1].sum() / 2
    if not observed_pairs:
        return False
    expected_pairs = chance_duplicate_share(dataset.where(among)) * len(features) / 2
    # Columns are seldom independent, so twice the expected number is allowed.
    if observed_pairs <= 2 * expected_pairs + MIN_Z_SCORE * np.sqrt(expected_pairs):
        return False
    strata = dataset.strata[among]
    first, second = strata[_first_pairs(features, dataset.keys[among]).T]
    return bool(np.mean(first != second) < MAX_EXACT_DISAGREEMENT * gini_impurity(strata))


def _has_excess_multiplicity(counts: IntArray) -> bool:
    """Whether more records occur just r times than chance allows, whatever their frequencies.

    If f(r) records occur r times by chance, r! f(r) is log-convex in r, by Cauchy and Schwarz.
    """
    size = MAX_TESTED_MULTIPLICITY + 2
    histogram = np.bincount(counts[counts < size], minlength=size)
    factorials = np.array([factorial(r) for r in range(size)])
    noise = 2 * np.sqrt(histogram) + 3
    lower = factorials * np.maximum(histogram - noise, 0)
    upper = factorials * (histogram + noise)
    return any(lower[r] ** 2 > upper[r - 1] * upper[r + 1] for r in range(2, size - 1))


def _count_repeats(values: IntArray | HashArray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)) == 0))


def _first_pairs(hashes: HashArray, keys: HashArray) -> IntArray:
    """Return the two rows with the least keys for each repeated hash, the rarest hashes first."""
    order = np.lexsort((keys, hashes))
    _, starts, sizes = np.unique(hashes[order], return_index=True, return_counts=True)
    starts = starts[sizes > 1][np.argsort(sizes[sizes > 1], kind="stable")]
    return np.column_stack([order[starts], order[starts + 1]])


@dataclass(frozen=True)
class Tolerance:
    """The differences that do not count between near duplicates."""

    #: By feature. The label counts as the last feature.
    roundings: Mapping[int, Rounding]
    ignored_columns: Columns

    def apply(self, dataset: Dataset) -> Dataset:
        """Return a data set in which rows that differ only in these ways are exactly equal."""
        indices = dataset.schema.feature_indices
        ignored = [feature for column in self.ignored_columns for feature in indices[column]]
        shards = dataset.rows.shards.map(partial(self._apply_to_rows, ignored))
        return replace(dataset, rows=replace(dataset.rows, shards=shards), _keys=dataset.keys)

    def _apply_to_rows(self, ignored_features: list[int], rows: Rows) -> Rows:
        cells = _rounded(_cells(rows), self.roundings)
        cells[:, ignored_features] = 0
        return replace(rows, values=cells[:, :-1], label=cells[:, -1].astype(rows.label.dtype))


def _cells(rows: Rows) -> FloatArray:
    return np.column_stack([rows.values, rows.label])


def _rounded(cells: FloatArray, roundings: Mapping[int, Rounding]) -> FloatArray:
    rounded = cells.copy()
    for feature, rounding in roundings.items():
        rounded[:, feature] = rounding(cells[:, feature])
    return rounded


def _find_tolerance(dataset: Dataset) -> Tolerance | None:
    """Return the tolerance under which many more rows are duplicates, if there is one."""
    sample = _cells(dataset.take(dataset.sample(N_PROFILED_ROWS)))
    widths = _bin_widths(dataset, sample)
    pairs = _blocked_pairs(dataset, widths)
    if len(pairs) < MIN_DUPLICATES:
        return None
    positions, inverse = np.unique(pairs, return_inverse=True)
    first, second = _cells(dataset.rows.take(positions))[inverse.reshape(-1, 2).T]
    roundings = _find_roundings(first, second, widths)
    differs = _differs(_rounded(first, roundings), _rounded(second, roundings))
    ordinary = _ordinary_columns(dataset, sample)
    counts = {
        columns: _count_near_duplicates(dataset, Tolerance(roundings, columns), ordinary)
        for columns in _candidate_columns(dataset, differs, ordinary)
        if columns or roundings
    }
    accepted = [columns for columns in counts if counts[columns]]
    if not accepted:
        return None
    enough = MIN_SHARE_OF_BEST * max(counts.values())
    best = min((columns for columns in accepted if counts[columns] >= enough), key=len)
    # If rows pair up in unrelated ordinary columns, the table lists combinations of values.
    has_rival = any(columns and set(best).isdisjoint(columns) for columns in accepted)
    return None if has_rival and ordinary.keys() & best else Tolerance(roundings, best)


def _differs(first: FloatArray, second: FloatArray) -> BoolArray:
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))


def _ordinary_columns(dataset: Dataset, sample: FloatArray) -> dict[int, int]:
    """Map each column that is neither a date nor an identifier to its number of values."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    is_identifier = (n_values == len(sample)) & (sample == np.floor(sample)).all(axis=0)
    return {
        position: int(n_values[features[-1]])
        for position, features in enumerate(dataset.schema.feature_indices)
        if dataset.schema.columns[position].kind != "time" and not is_identifier[features[-1]]
    }


def _bin_widths(dataset: Dataset, sample: FloatArray) -> FloatArray:
    """Return a bin width for each feature and the label, or 0 if it is compared exactly."""
    ordered = np.sort(np.nan_to_num(sample), axis=0)
    tenth = len(ordered) // 10
    widths: FloatArray = (ordered[-1 - tenth] - ordered[tenth]) / BINS_PER_SPREAD
    widths[dataset.layout.numeric : -1] = 0
    widths[-1] *= not dataset.target.n_classes
    return widths


def _blocked_pairs(dataset: Dataset, widths: FloatArray) -> IntArray:
    """Return the positions, (pairs, 2), of rows that match in the label and some column groups."""
    columns = dataset.schema.column_of_feature
    groups = np.where(reproducible_features(dataset.schema), columns % N_COLUMN_GROUPS, -1)
    hash_groups = partial(_group_hashes, np.append(groups, N_COLUMN_GROUPS), widths)
    *by_group, required = np.hstack(dataset.rows.shards.map(hash_groups).gather())
    if dataset.metadata.text_hashes is not None:
        required += dataset.metadata.text_hashes
    blocks = (kept for size in range(1, N_COLUMN_GROUPS) for kept in combinations(by_group, size))
    pairs = [_sample_equal_pairs(sum(kept, required), dataset.keys) for kept in blocks]
    return np.unique(np.concatenate(pairs), axis=0)


def _group_hashes(groups: IntArray, widths: FloatArray, rows: Rows) -> HashArray:
    """Hash each group of binned features, and then the label: (groups + 1, rows)."""
    hashes = []
    for group in range(N_COLUMN_GROUPS + 1):
        in_group = groups == group
        cells = rows.values[:, in_group[:-1]] if group < N_COLUMN_GROUPS else rows.label[:, None]
        with np.errstate(all="ignore"):
            binned = np.where(widths[in_group] > 0, np.rint(cells / widths[in_group]), cells)
        hashes.append(salted_hashes(row_hashes(binned), group))
    return np.stack(hashes)


def _sample_equal_pairs(hashes: HashArray, keys: HashArray) -> IntArray:
    """Return some pairs of equal hashes. Sampling by hash keeps both rows of a pair, or neither."""
    stride = np.uint64(max(len(hashes) // MAX_SAMPLE_ROWS, 1))
    sampled = np.flatnonzero(hashes % stride == 0)
    if _count_repeats(hashes[sampled]) < MIN_DUPLICATES:
        return np.empty((0, 2), np.int64)
    return sampled[_first_pairs(hashes[sampled], keys[sampled])[:MAX_PAIRS_PER_BLOCK]]


def _to_float32(values: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def _to_decimals(decimals: FloatArray | int, values: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return _to_float32(np.rint(values * 10.0**decimals) / 10.0**decimals)


def _to_significant_digits(digits: int, values: FloatArray) -> FloatArray:
    magnitude = np.floor(np.log10(np.maximum(np.abs(values), np.finfo(np.float32).tiny))) + 1
    return _to_decimals(digits - magnitude, values)


ROUNDINGS: tuple[Rounding, ...] = (
    _to_float32,
    *(partial(_to_decimals, decimals) for decimals in range(MAX_DIGITS, -1, -1)),
    *(partial(_to_significant_digits, digits) for digits in range(MAX_DIGITS, 1, -1)),
)


def _find_roundings(
    first: FloatArray, second: FloatArray, widths: FloatArray
) -> dict[int, Rounding]:
    """Find the rounding of each feature in which one value of a pair is often the other rounded."""
    is_close = np.abs(first - second) <= 2 * widths
    is_similar = (is_close | ~_differs(first, second)).mean(axis=1) > MIN_CLOSE_SHARE
    pair, feature = np.nonzero(is_close & (first != second) & is_similar[:, None])
    if len(pair) < MIN_DUPLICATES:
        return {}
    cells = np.stack([first[pair, feature], second[pair, feature]])
    counts = np.empty((len(ROUNDINGS), len(widths)))
    for i, rounding in enumerate(ROUNDINGS):
        rounded = rounding(cells)
        is_explained = (rounded[0] == rounded[1]) & (rounded == _to_float32(cells)).any(axis=0)
        counts[i] = np.bincount(feature, is_explained, len(widths))
    # Single precision loses so little that it needs no evidence in each feature by itself.
    default = dict.fromkeys(np.flatnonzero(widths).tolist() if counts[0].any() else [], _to_float32)
    n_unequal = np.bincount(feature, minlength=len(widths))
    found = np.flatnonzero(counts.max(axis=0) > MIN_ROUNDED_SHARE * n_unequal + 2)
    return default | {int(j): ROUNDINGS[counts[:, j].argmax()] for j in found}


def _candidate_columns(
    dataset: Dataset, differs: BoolArray, ordinary: Mapping[int, int]
) -> list[Columns]:
    """Return the small sets of columns in which the pairs most often differ."""
    indices = dataset.schema.feature_indices
    by_column = np.column_stack([differs[:, features].any(axis=1) for features in indices])
    is_small = by_column.sum(axis=1) <= min(MAX_IGNORED_COLUMNS, len(indices) // 2)
    counts = Counter(tuple(np.flatnonzero(mask).tolist()) for mask in by_column[is_small])
    commonest = sorted(counts, key=lambda columns: (-counts[columns], columns))
    incidental = [columns for columns in commonest if ordinary.keys().isdisjoint(columns)]
    return list(dict.fromkeys([*commonest[:MAX_CANDIDATES], *incidental[:MAX_CANDIDATES]]))


def _count_near_duplicates(
    exact: Dataset, tolerance: Tolerance, ordinary: Mapping[int, int]
) -> int:
    """Count the distinct rows that the tolerance merges; 0 if they do not look like duplicates."""
    tolerant = tolerance.apply(exact)
    counts = np.unique(tolerant.hashes.record, return_counts=True)[1]
    n_merged = len(exact) - _count_repeats(exact.hashes.record) - len(counts)
    if n_merged < max(MIN_DUPLICATES, MIN_DUPLICATE_SHARE * len(exact)):
        return 0
    n_values = [ordinary[column] for column in tolerance.ignored_columns if column in ordinary]
    is_incidental = len(n_values) <= 1 and sum(n_values) <= MAX_BATCHES
    n_evenly_repeated = np.bincount(counts, counts)[2:].max()
    if not is_incidental and n_evenly_repeated < MIN_EVENLY_REPEATED_SHARE * len(exact):
        return 0
    is_written_several_times = len(counts) >= MIN_DISTINCT_ROWS and np.gcd.reduce(counts) > 1
    if not (is_written_several_times or _labels_agree(exact, tolerant)):
        return 0
    return 0 if n_values and chance_duplicate_share(tolerant) > MAX_CHANCE_SHARE else n_merged


def _labels_agree(exact: Dataset, tolerant: Dataset) -> bool:
    """Whether rows that only the tolerance makes equal nearly always have the same label."""
    by_key = np.argsort(exact.keys)
    distinct = by_key[np.unique(exact.hashes.features[by_key], return_index=True)[1]]
    features, records = tolerant.hashes
    pairs = distinct[_first_pairs(features[distinct], exact.keys[distinct])]
    conflicts = np.count_nonzero(records[pairs[:, 0]] != records[pairs[:, 1]])
    # One conflict is added, so that a few pairs of a very common class prove nothing.
    return bool(conflicts + 1 <= MAX_NEAR_DISAGREEMENT * gini_impurity(exact.strata) * len(pairs))
