"""What a user may say about each row besides its features and its label."""

from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.parallel.collections import computed
from knn_dask.tables.categories import factorize_as_text
from knn_dask.tables.frames import is_text

#: Weights are summed and multiplied by targets; within these bounds that cannot overflow.
MAX_WEIGHT = 1e100
#: The hash for a row that was given no group.
NO_GROUP = np.uint64(0)


@dataclass(frozen=True)
class RowMetadata:
    """Each array has one element per row, or is None."""

    #: Multiply a row's vote, and its part in learning and scoring.
    weights: FloatArray | None = None
    #: Rows of one group never score each other.
    groups: IntArray | None = None
    #: Rows are scored from earlier ones only.
    time: FloatArray | None = None
    #: Hashes of each row's free text, which cannot be recovered from its features.
    text_hashes: HashArray | None = None
    #: Whether a date column may be used as the `time`, if none is given.
    detect_time: bool = True
    #: To match added rows to these groups and times: a hash of the name of each row's group, and
    #: its time as a number, in seconds if it is a date.
    group_hashes: HashArray | None = None
    time_values: FloatArray | None = None
    groups_are_dates: bool = False
    times_are_dates: bool = False

    @classmethod
    def from_arguments(
        cls, n_rows: int, weights: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Check the arguments of `fit`. A `time` of False turns the detection of a time off."""
        metadata = cls(detect_time=time is not False)
        if weights is not None:
            cells = _as_series(weights, n_rows, "weights")
            metadata = replace(metadata, weights=_checked_weights(cells))
        if groups is not None:
            cells = _as_series(groups, n_rows, "group labels")
            metadata = replace(
                metadata,
                groups=group_codes(cells, n_rows),
                group_hashes=_hash_groups(cells),
                groups_are_dates=cells.dtype.kind == "M",
            )
        if time is not None and time is not False:
            cells = _checked_times(time, n_rows)
            metadata = replace(
                metadata,
                time=_time_ranks(cells),
                time_values=_time_values(cells),
                times_are_dates=cells.dtype.kind == "M",
            )
        return metadata

    @classmethod
    def for_added_rows(cls, known: "RowMetadata", n_rows: int, groups: Any, time: Any) -> Self:
        """Check the arguments of `update`. Codes and ranks are left to `followed_by`."""
        metadata = cls()
        if groups is not None:
            cells = _as_series(groups, n_rows, "group labels")
            metadata = replace(metadata, group_hashes=_hash_groups(cells))
        if time is None or time is False:
            return metadata
        if known.time is None:
            raise InputError("The model's rows have no time; leave time out, or fit again with it.")
        cells = _checked_times(time, n_rows)
        if (cells.dtype.kind == "M") != known.times_are_dates:
            kind = "dates" if known.times_are_dates else "numbers"
            raise InputError(f"The model's times are {kind}; give those of new rows as {kind} too.")
        return replace(metadata, time_values=_time_values(cells))

    def followed_by(self, added: "RowMetadata", n_known: int, n_added: int) -> Self:
        """Append all but the weights.

        Rows that come without a group are each a group. Without a time, they follow all others.
        """
        joined = self
        if self.groups is not None or added.group_hashes is not None:
            known, new = (
                np.full(n_rows, NO_GROUP) if part.group_hashes is None else part.group_hashes
                for part, n_rows in ((self, n_known), (added, n_added))
            )
            codes = np.arange(n_known) if self.groups is None else self.groups
            hashes = np.concatenate([known, new])
            joined = replace(joined, groups=_extended_codes(codes, hashes), group_hashes=hashes)
        if self.time_values is not None:
            latest = np.full(n_added, np.nextafter(self.time_values.max(), np.inf))
            new_times = latest if added.time_values is None else added.time_values
            times = np.concatenate([self.time_values, new_times])
            joined = replace(joined, time=_dense_ranks(times), time_values=times)
        if self.text_hashes is not None and added.text_hashes is not None:
            text_hashes = np.concatenate([self.text_hashes, added.text_hashes])
            joined = replace(joined, text_hashes=text_hashes)
        return joined

    @property
    def time_argument(self) -> FloatArray | bool | None:
        """The `time` to pass to `fit` for these rows."""
        return self.time if self.detect_time else False

    def __getitem__(self, chosen: BoolArray | IntArray) -> Self:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        selected: dict[str, Any] = {name: array[chosen] for name, array in arrays.items()}
        return replace(self, **selected)

    def renumbered(self) -> Self:
        """With the group codes and time ranks that these rows would have been given alone."""
        groups = None if self.groups is None else pd.factorize(self.groups)[0]
        time = None if self.time is None else _dense_ranks(self.time)
        return replace(self, groups=groups, time=time)


def group_codes(groups: Any, n_rows: int) -> IntArray:
    """Each row's group as a number. A row without one is a group by itself."""
    codes: IntArray = pd.factorize(_as_series(groups, n_rows, "group labels"))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    if not codes.any():
        raise InputError("All rows are in one group, so none is left to score them.")
    return codes


def _hash_groups(cells: pd.Series) -> HashArray:
    """Hash each group's name, so that 7, 7.0 and "007" agree: files differ in how they are read."""
    codes, names = factorize_as_text(cells)
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(names, pa.large_string())))
    plain = pc.replace_substring_regex(plain, r"^0*(\d+)(\.0*)?$", r"\1")
    plain = pc.replace_substring_regex(plain, r" 00:00:00(\+00:00)?$", "")  # A date is a midnight.
    hashes = pd.util.hash_array(plain.to_numpy(False), categorize=False)
    return np.append(hashes, NO_GROUP)[codes]


def _extended_codes(codes: IntArray, hashes: HashArray) -> IntArray:
    """Extend the first rows' group `codes` to all: a row joins the first that has its hash."""
    n_known = len(codes)
    first, name = np.unique(hashes, return_index=True, return_inverse=True)[1:]
    joins = np.where(hashes == NO_GROUP, np.arange(len(hashes)), first[name])[n_known:]
    own_codes = np.concatenate([codes, codes.max() + 1 + np.arange(len(joins))])
    return np.concatenate([codes, own_codes[joins]])


def _as_series(given: Any, n_rows: int, what: str) -> pd.Series:
    given = computed(given)
    cells = given if isinstance(given, pd.Series | pd.Index) else np.asarray(given)
    if cells.ndim != 1:
        raise InputError(f"The {what} must be one value a row, not of shape {cells.shape}.")
    if len(cells) != n_rows:
        raise InputError(f"There are {n_rows:,} rows but {len(cells):,} {what}.")
    return pd.Series(cells)


def _checked_weights(cells: pd.Series) -> FloatArray | None:
    is_numeric = cells.dtype.kind in "fiub"
    numbers = pd.to_numeric(cells if is_numeric else cells.astype(object), "coerce")
    weights: FloatArray = numbers.to_numpy(float, na_value=np.nan, copy=True)
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT)))):
        cell = cells.iloc[bad[0]]
        raise InputError(
            f"The weight of row {bad[0]} is {'missing' if pd.isna(cell) else quoted(cell)}: a "
            f"weight must be a number from 0 to {MAX_WEIGHT:g}, and not negative or missing."
        )
    if not weights.any():
        raise InputError("All the sample weights are zero, so no row is left to learn from.")
    return None if (weights == 1).all() else weights


def _checked_times(time: Any, n_rows: int) -> pd.Series:
    """Numbers, durations or dates."""
    cells = _as_series(time, n_rows, "times")
    if cells.isna().any():
        row = int(np.argmax(cells.isna()))
        raise InputError(f"The time of row {row} is missing; fill it in, or leave the row out.")
    return cells if cells.dtype.kind in "fiumM" else _parsed_times(cells.astype(object))


def _time_ranks(cells: pd.Series) -> FloatArray:
    """Only the order of the times matters to validation."""
    ranks = _dense_ranks(cells)
    if ranks.max() == 1:
        raise InputError("All rows have the same time, so none can be scored from earlier ones.")
    return ranks


def _dense_ranks(times: Any) -> FloatArray:
    return np.asarray(pd.Series(times).rank(method="dense"), float)


def _time_values(cells: pd.Series) -> FloatArray:
    """Numbers as they are, durations in seconds, and dates in seconds since 1970."""
    if cells.dtype.kind == "M":
        dates = pd.DatetimeIndex(cells)
        elapsed = (dates.tz_convert(None) if dates.tz else dates).to_numpy() - np.datetime64(0, "s")
    elif cells.dtype.kind == "m":
        elapsed = pd.TimedeltaIndex(cells).to_numpy()
    else:
        return np.array(cells, float)
    return np.asarray(elapsed / np.timedelta64(1, "s"))


def _parsed_times(cells: pd.Series) -> pd.Series:
    if (numbers := pd.to_numeric(cells, "coerce")).notna().all():
        return numbers
    times = pd.to_datetime(cells.astype(str), errors="coerce", utc=True, format="ISO8601")
    if times.isna().any():
        row = int(np.argmax(times.isna()))
        raise InputError(
            f"The time of row {row} is {quoted(cells.iloc[row])}: give numbers, dates, or text "
            "such as 2024-01-31."
        )
    return times


@dataclass(frozen=True)
class RowIds:
    """An identifier, or a null, for each of some ascending row `numbers`."""

    numbers: IntArray
    values: pa.Array

    @classmethod
    def from_series(cls, numbers: IntArray, ids: pd.Series) -> Self:
        if isinstance(ids.dtype, pd.CategoricalDtype):
            ids = ids.astype(object)
        try:
            values = pa.array(ids, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # of mixed types, or ones that Parquet lacks
            values = pa.array(ids.astype("string"))
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        return cls(numbers, values)

    def lookup(self, numbers: IntArray) -> pa.Array:
        """The identifiers of these rows. A row that has none gets a null."""
        positions = np.minimum(np.searchsorted(self.numbers, numbers), len(self.numbers) - 1)
        unknown = self.numbers[positions] != numbers
        return self.values.take(pa.array(positions, mask=unknown))

    def without(self, numbers: IntArray) -> "RowIds | None":
        is_kept = ~np.isin(self.numbers, numbers)
        return RowIds(self.numbers[is_kept], self.values.filter(is_kept)) if is_kept.any() else None

    def numbers_of(self, ids: pd.Series) -> IntArray:
        """The rows that have any of these identifiers, each of which must be known."""
        known, wanted = self.values, RowIds.from_series(np.arange(len(ids)), ids).values
        try:
            wanted = wanted.cast(known.type)
        except pa.ArrowException:
            known, wanted = known.cast(pa.large_string()), wanted.cast(pa.large_string())
        if is_text(known.type):
            known, wanted = _as_typed_by_hand(known), _as_typed_by_hand(wanted)
        is_unknown = ~pc.is_in(wanted, known, skip_nulls=True).to_numpy(False)
        if is_unknown.any():
            unknown = listed(ids[is_unknown].tolist())
            raise InputError(
                f"The model has no row with the identifier {unknown}; none was removed."
            )
        return np.asarray(self.numbers[pc.is_in(known, wanted).to_numpy(False)])

    def followed_by(self, later: "RowIds") -> "RowIds":
        """Append identifiers. If they cannot be cast to this type without loss, all become text."""
        text = later.values.cast(pa.large_string())
        values = [self.values.cast(pa.large_string()), text]
        with suppress(pa.ArrowException):
            if (typed := later.values.cast(self.values.type)).cast(text.type).equals(text):
                values = [self.values, typed]
        return RowIds(np.concatenate([self.numbers, later.numbers]), pa.concat_arrays(values))


def _as_typed_by_hand(ids: pa.Array) -> pa.Array:
    """Undo how Arrow spells a Parquet file's dates and large floats: 1e+10 becomes 10000000000."""
    ids = pc.replace_substring_regex(ids, r" 00:00:00(\.0+)?$", "")
    has_exponent = pc.match_substring_regex(ids, r"^\d(\.\d+)?e\+\d\d$").fill_null(False)
    spelled = [f"{Decimal(text):f}" for text in ids.filter(has_exponent).to_pylist()]
    return pc.replace_with_mask(ids, has_exponent, pa.array(spelled, ids.type))


def id_column(ids: Any, n_rows: int) -> pd.Series:
    """Check the `ids` argument of `fit` or `update`."""
    ids = computed(ids)
    if np.ndim(ids) != 1 or len(ids) != n_rows:
        raise InputError(f"ids needs one value for each of the {n_rows:,} rows.")
    return pd.Series(ids).reset_index(drop=True)
