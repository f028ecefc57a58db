"""Finding how copies of a record differ, if they do: by rounding, or in an incidental column.

This is record linkage. Blocking on subsets of the columns proposes pairs of rows. The ways in
which those pairs most often differ are candidates. A candidate is accepted if the rows that it
makes equal are many, and nearly always have the same label.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_hashes import reproducible_features
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.rows import Rows
from knn_dask.validation.chance import chance_share, disagreement

#: A sample of this many rows shows each column's spread, and whether it is an identifier.
SAMPLE_ROWS = 200
#: Blocking compares numbers by their bin, of which this many span the middle 80% of a column.
BINS_PER_SPREAD = 61.7
#: The columns are dealt into this many groups. A block leaves out any of them but not all.
COLUMN_GROUPS = 4
MAX_BLOCKED_ROWS = 20_000
MAX_PAIRS_PER_BLOCK = 200
MAX_IGNORED_COLUMNS = COLUMN_GROUPS - 1
MAX_CANDIDATES = 5
MAX_DIGITS = 8
#: A feature is rounded if that explains this share of its small differences, in the pairs that
#: are alike in the second share of their features.
MIN_ROUNDED_SHARE = 0.25
MIN_ALIKE_SHARE = 2 / 3

MIN_COPIES = 10
#: The share of the rows that must be copies. Dates and identifiers are often incidental, and so
#: is one column that names a few batches.
MIN_COPY_SHARE = 0.01
MAX_BATCHES = 7
#: In other columns, real rows often differ in just one or two. So those are ignored only if this
#: share of the rows then occurs equally often, as after a second export.
MIN_EVENLY_COPIED_SHARE = 0.6
#: Ordinary columns are ignored only if the others still tell most rows apart.
MAX_CHANCE_SHARE = 0.25
#: The labels of copies differ at most this often, relative to those of any two rows.
MAX_RELATIVE_DISAGREEMENT = 0.1
#: A candidate that finds this share of the most copies is as good, if it ignores fewer columns.
NEARLY_ALL = 0.8

Rounding = Callable[[FloatArray], FloatArray]
Columns = tuple[int, ...]


@dataclass(frozen=True)
class Tolerance:
    """The differences that do not count between copies of one record.

    Attributes:
        roundings: By feature. The label counts as the last feature.
    """

    roundings: Mapping[int, Rounding]
    ignored_columns: Columns = ()

    def applied_to(self, dataset: Dataset) -> Dataset:
        """A data set in which rows that differ only so are exactly equal."""
        places = dataset.schema.feature_indices
        ignored = [feature for column in self.ignored_columns for feature in places[column]]
        shards = dataset.rows.shards.map(partial(_without_differences, self.roundings, ignored))
        return replace(dataset, rows=replace(dataset.rows, shards=shards), _keys=dataset.keys)


def _without_differences(roundings: Mapping[int, Rounding], ignored: list[int], rows: Rows) -> Rows:
    cells = _rounded(_cells(rows), roundings)
    cells[:, ignored] = 0
    return replace(rows, values=cells[:, :-1], label=cells[:, -1].astype(rows.label.dtype))


def _cells(rows: Rows) -> FloatArray:
    return np.column_stack([rows.values, rows.label])


def _rounded(cells: FloatArray, roundings: Mapping[int, Rounding]) -> FloatArray:
    rounded = cells.copy()
    for feature, rounding in roundings.items():
        rounded[:, feature] = rounding(cells[:, feature])
    return rounded


def find_tolerance(dataset: Dataset) -> Tolerance | None:
    """The differences under which many more rows are copies, if there are any."""
    sample = _cells(dataset.rows.take(dataset.in_hash_order(dataset.sample(SAMPLE_ROWS))))
    widths = _bin_widths(dataset, sample)
    pairs = _blocked_pairs(dataset, widths)
    if len(pairs) < MIN_COPIES:
        return None
    positions, places = np.unique(pairs, return_inverse=True)
    first, second = _cells(dataset.rows.take(positions))[places.reshape(-1, 2).T]
    roundings = _find_roundings(first, second, widths)
    differs = _differs(_rounded(first, roundings), _rounded(second, roundings))
    ordinary = _ordinary_columns(dataset, sample)
    copies = {
        columns: _count_new_copies(dataset, Tolerance(roundings, columns), ordinary)
        for columns in _candidates(dataset, differs, ordinary)
        if columns or roundings
    }
    best = _best_candidate({columns: n for columns, n in copies.items() if n}, ordinary)
    return None if best is None else Tolerance(roundings, best)


def _differs(first: FloatArray, second: FloatArray) -> BoolArray:
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))


def _ordinary_columns(dataset: Dataset, sample: FloatArray) -> dict[int, int]:
    """The columns that are neither dates nor identifiers, with their numbers of values."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    is_identifier = (n_values == len(sample)) & (sample == np.floor(sample)).all(axis=0)
    schema = dataset.schema
    return {
        position: int(n_values[features[-1]])
        for position, features in enumerate(schema.feature_indices)
        if schema.columns[position].kind != "time" and not is_identifier[features[-1]]
    }


# Blocking


def _bin_widths(dataset: Dataset, sample: FloatArray) -> FloatArray:
    """For each feature and the label. It is 0 for those that are compared exactly."""
    ordered = np.sort(np.nan_to_num(sample), axis=0)
    tenth = len(ordered) // 10
    widths: FloatArray = (ordered[-1 - tenth] - ordered[tenth]) / BINS_PER_SPREAD
    widths[dataset.layout.numeric : -1] = 0
    widths[-1] *= not dataset.target.n_classes
    return widths


def _blocked_pairs(dataset: Dataset, widths: FloatArray) -> IntArray:
    """Positions, (pairs, 2), of rows that are alike in the label and in some groups of columns."""
    columns = np.array([feature.column for feature in dataset.schema.features])
    groups = np.where(reproducible_features(dataset.schema), columns % COLUMN_GROUPS, -1)
    hash_groups = partial(_group_hashes, np.append(groups, COLUMN_GROUPS), widths)
    *by_group, always = np.hstack(dataset.rows.shards.map(hash_groups).gather())
    if dataset.metadata.text_hashes is not None:
        always += dataset.metadata.text_hashes
    blocks = (kept for size in range(1, COLUMN_GROUPS) for kept in combinations(by_group, size))
    pairs = [_equal_pairs(sum(kept, always), dataset.keys) for kept in blocks]
    return np.unique(np.concatenate(pairs), axis=0)


def _group_hashes(groups: IntArray, widths: FloatArray, rows: Rows) -> HashArray:
    """A hash of each group of binned features, and one of the label: (groups + 1, rows)."""
    hashes = []
    for group in range(COLUMN_GROUPS + 1):
        own = groups == group
        cells = rows.values[:, own[:-1]] if group < COLUMN_GROUPS else rows.label[:, None]
        with np.errstate(all="ignore"):
            binned = np.where(widths[own] > 0, np.rint(cells / widths[own]), cells)
        hashes.append(salted_hashes(row_hashes(binned), group))
    return np.stack(hashes)


def _equal_pairs(hashes: HashArray, keys: HashArray) -> IntArray:
    """Some pairs of equal hashes. Sampling by the hash keeps both rows of a pair, or neither."""
    stride = np.uint64(max(len(hashes) // MAX_BLOCKED_ROWS, 1))
    sampled = np.flatnonzero(hashes % stride == 0)
    if np.count_nonzero(np.diff(np.sort(hashes[sampled])) == 0) < MIN_COPIES:
        return np.empty((0, 2), np.int64)
    return sampled[_first_pairs(hashes[sampled], keys[sampled])[:MAX_PAIRS_PER_BLOCK]]


def _first_pairs(hashes: HashArray, keys: HashArray) -> IntArray:
    """The two rows with the least keys for each repeated hash. The rarest hashes come first."""
    order = np.lexsort((keys, hashes))
    _, starts, sizes = np.unique(hashes[order], return_index=True, return_counts=True)
    starts = starts[sizes > 1][np.argsort(sizes[sizes > 1], kind="stable")]
    return np.column_stack([order[starts], order[starts + 1]])


# Candidates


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
    """For each feature in which one cell of a pair is often the other one rounded, how."""
    is_near = np.abs(first - second) <= 2 * widths
    is_alike = (is_near | ~_differs(first, second)).mean(axis=1) > MIN_ALIKE_SHARE
    pair, feature = np.nonzero(is_near & (first != second) & is_alike[:, None])
    if len(pair) < MIN_COPIES:
        return {}
    cells = np.stack([first[pair, feature], second[pair, feature]])
    counts = np.empty((len(ROUNDINGS), len(widths)))
    for number, rounding in enumerate(ROUNDINGS):
        rounded = rounding(cells)
        is_explained = (rounded[0] == rounded[1]) & (rounded == _to_float32(cells)).any(axis=0)
        counts[number] = np.bincount(feature, is_explained, len(widths))
    # Single precision loses so little that it needs no evidence in each feature by itself.
    default = dict.fromkeys(np.flatnonzero(widths).tolist() if counts[0].any() else [], _to_float32)
    n_unequal = np.bincount(feature, minlength=len(widths))
    found = np.flatnonzero(counts.max(axis=0) > MIN_ROUNDED_SHARE * n_unequal + 2)
    return default | {int(j): ROUNDINGS[counts[:, j].argmax()] for j in found}


def _candidates(dataset: Dataset, differs: BoolArray, ordinary: Mapping[int, int]) -> list[Columns]:
    """The small sets of columns in which the pairs most often differ."""
    by_column = np.column_stack(
        [differs[:, own].any(axis=1) for own in dataset.schema.feature_indices]
    )
    limit = min(MAX_IGNORED_COLUMNS, by_column.shape[1] // 2)
    is_small = by_column.sum(axis=1) <= limit
    counts = Counter(tuple(np.flatnonzero(flags).tolist()) for flags in by_column[is_small])
    commonest = sorted(counts, key=lambda columns: (-counts[columns], columns))
    incidental = [columns for columns in commonest if ordinary.keys().isdisjoint(columns)]
    return list(dict.fromkeys([*commonest[:MAX_CANDIDATES], *incidental[:MAX_CANDIDATES]]))


def _count_new_copies(exact: Dataset, tolerance: Tolerance, ordinary: Mapping[int, int]) -> int:
    """How many distinct rows the tolerance merges into others; 0 if those are no copies."""
    tolerant = tolerance.applied_to(exact)
    repeats = np.unique(tolerant.hashes.record, return_counts=True)[1]
    merged = np.count_nonzero(np.diff(np.sort(exact.hashes.record))) + 1 - len(repeats)
    n_values = [ordinary[column] for column in tolerance.ignored_columns if column in ordinary]
    is_plausible = len(n_values) <= 1 and sum(n_values) <= MAX_BATCHES
    if merged < max(MIN_COPIES, MIN_COPY_SHARE * len(exact)):
        return 0
    evenly_copied = np.bincount(repeats, repeats)[2:].max()
    if not is_plausible and evenly_copied < MIN_EVENLY_COPIED_SHARE * len(exact):
        return 0
    is_written_several_times = len(repeats) >= MIN_COPIES and np.gcd.reduce(repeats) > 1
    if not (is_written_several_times or _labels_agree(exact, tolerant)):
        return 0
    return 0 if n_values and chance_share(tolerant) > MAX_CHANCE_SHARE else int(merged)


def _labels_agree(exact: Dataset, tolerant: Dataset) -> bool:
    """Whether rows that only the tolerance makes equal nearly always have the same label."""
    by_key = np.argsort(exact.keys)
    distinct = by_key[np.unique(exact.hashes.features[by_key], return_index=True)[1]]
    features, records = tolerant.hashes
    pairs = distinct[_first_pairs(features[distinct], exact.keys[distinct])]
    conflicts = np.count_nonzero(records[pairs[:, 0]] != records[pairs[:, 1]])
    # One conflict is added, so that a few pairs of a very common class prove nothing.
    return bool(
        conflicts + 1 <= MAX_RELATIVE_DISAGREEMENT * disagreement(exact.strata) * len(pairs)
    )


def _best_candidate(copies: Mapping[Columns, int], ordinary: Mapping[int, int]) -> Columns | None:
    """The fewest columns that find nearly the most copies."""
    if not copies:
        return None
    enough = NEARLY_ALL * max(copies.values())
    best = min((columns for columns, count in copies.items() if count >= enough), key=len)
    rivals = [columns for columns in copies if columns and set(best).isdisjoint(columns)]
    # If rows pair up in unrelated ordinary columns, the table lists combinations of values.
    return None if rivals and ordinary.keys() & best else best
