"""What a user may say about each row besides its features and its label."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.parallel.collections import computed

#: Weights are summed and multiplied by targets; within these bounds that cannot overflow.
MAX_WEIGHT = 1e100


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

    @classmethod
    def from_arguments(
        cls, n_rows: int, weights: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Check the arguments of `fit`. A `time` of False turns the detection of a time off."""
        has_time = time is not None and time is not False
        return cls(
            weights=None
            if weights is None
            else _checked_weights(_as_series(weights, n_rows, "weights")),
            groups=None if groups is None else group_codes(groups, n_rows),
            time=_time_ranks(_as_series(time, n_rows, "times")) if has_time else None,
            detect_time=time is not False,
        )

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


def group_codes(groups: Any, n_rows: int) -> IntArray:
    """Each row's group as a number. A row without one is a group by itself."""
    codes: IntArray = pd.factorize(_as_series(groups, n_rows, "group labels"))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    if not codes.any():
        raise InputError("All rows are in one group, so none is left to score them.")
    return codes


def _as_series(given: Any, n_rows: int, what: str) -> pd.Series:
    given = computed(given)
    cells = given if isinstance(given, pd.Series | pd.Index) else np.asarray(given)
    if cells.ndim != 1:
        raise InputError(f"The {what} must be one value a row, not of shape {cells.shape}.")
    if len(cells) != n_rows:
        raise InputError(f"There are {n_rows:,} rows but {len(cells):,} {what}.")
    return pd.Series(cells)


def _checked_weights(cells: pd.Series) -> FloatArray | None:
    numbers = pd.to_numeric(
        cells.astype(object) if cells.dtype.kind not in "fiub" else cells, "coerce"
    )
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


def _time_ranks(cells: pd.Series) -> FloatArray:
    """Only the order of the times matters, so they are kept as their ranks."""
    if cells.isna().any():
        row = int(np.argmax(cells.isna()))
        raise InputError(f"The time of row {row} is missing; fill it in, or leave the row out.")
    if cells.dtype.kind not in "fiumM":
        cells = _parsed_times(cells.astype(object))
    ranks: FloatArray = cells.rank(method="dense").to_numpy(float)
    if ranks.max() == 1:
        raise InputError("All rows have the same time, so none can be scored from earlier ones.")
    return ranks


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
        return cls(
            numbers, values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        )

    def lookup(self, numbers: IntArray) -> pa.Array:
        """The identifiers of these rows. A row that has none gets a null."""
        positions = np.minimum(np.searchsorted(self.numbers, numbers), len(self.numbers) - 1)
        unknown = self.numbers[positions] != numbers
        return self.values.take(pa.array(positions, mask=unknown))

    def followed_by(self, later: "RowIds") -> "RowIds":
        """Append identifiers. If they cannot be cast to this type without loss, all become text."""
        text = later.values.cast(pa.large_string())
        values = [self.values.cast(pa.large_string()), text]
        with suppress(pa.ArrowException):
            if (typed := later.values.cast(self.values.type)).cast(text.type).equals(text):
                values = [self.values, typed]
        return RowIds(np.concatenate([self.numbers, later.numbers]), pa.concat_arrays(values))


def id_column(ids: Any, n_rows: int) -> pd.Series:
    """Check the `ids` argument of `fit` or `update`."""
    ids = computed(ids)
    if np.ndim(ids) != 1 or len(ids) != n_rows:
        raise InputError(f"ids needs one value for each of the {n_rows:,} rows.")
    return pd.Series(ids).reset_index(drop=True)
