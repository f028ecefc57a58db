"""Finding the rows of an update that the model already holds."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.engine.model import Model
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.update import UpdateBatch
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.rows import Rows

#: Parsers disagree on the last few of a float's 53 bits, so only this many are compared.
_COMPARED_BITS = 40
#: Fewer distinct rows may recur by chance, in another order or in the middle of a table.
_MIN_DISTINCT_ROWS = 10


@dataclass(frozen=True)
class RowComparison:
    """Hashes of the features, label and identifier of a model's rows and of new rows.

    Attributes:
        numbers: The row numbers of the `known` rows.
        has_id: For each new row, whether it has an identifier.
    """

    known: HashArray
    numbers: IntArray
    new: HashArray
    has_id: BoolArray

    @classmethod
    def from_batch(cls, model: Model, batch: UpdateBatch, ids: pd.Series | None) -> Self:
        """`ids` has a value for each row that the batch was made from."""
        class_positions = batch.places if batch.target.n_classes else None
        known = np.concatenate(model.rows.shards.map(partial(_hashes, class_positions)).gather())
        numbers = model.training_dataset().numbers
        new = _hashes(None, batch.rows)
        if ids is None:
            return cls(known, numbers, new, np.zeros(len(new), bool))
        new_ids = RowIds.from_series(batch.rows.number, ids[batch.used]).values.cast(
            pa.large_string()
        )
        distinct = new_ids.unique().drop_null()
        new_codes = _codes(new_ids, distinct)
        known_codes = 0 if model.ids is None else _codes(model.ids.named(numbers), distinct)
        return cls(
            salted_hashes(known, known_codes), numbers, salted_hashes(new, new_codes), new_codes > 0
        )

    def repeated_by_id(self) -> BoolArray:
        """The new rows that have the identifier and cells of a known row or an earlier new one."""
        repeats = pd.Series(self.new).duplicated().to_numpy()
        repeated: BoolArray = self.has_id & (
            repeats | pd.Series(self.new).isin(self.known).to_numpy()
        )
        return repeated

    def repeated_from_files(
        self, known_files: Sequence[range], file_sizes: Sequence[int]
    ) -> BoolArray:
        """The new rows that repeat an earlier file: their own file is a copy of it, or extends it.

        Args:
            known_files: The row numbers that each of the model's files was given.
            file_sizes: The number of new rows from each new file, in order.
        """
        earlier = []
        has_file = np.zeros(len(self.known), bool)
        for numbers in known_files:
            start, stop = np.searchsorted(self.numbers, [numbers.start, numbers.stop])
            earlier.append(self.known[start:stop])
            has_file[start:stop] = True
        without_file = self.known[~has_file]
        earlier.append(without_file)
        flags = []
        for rows in np.split(self.new, np.cumsum(file_sizes)[:-1]):
            start = _longest_leading_run(rows, without_file)
            start += _count_leading_copies(rows[start:], earlier)
            # Some exports put their newest rows first.
            trailing = _count_leading_copies(rows[start:][::-1], [one[::-1] for one in earlier])
            repeated = np.ones(len(rows), bool)
            repeated[start : len(rows) - trailing] = False
            flags.append(repeated)
            earlier.append(rows[~repeated])
        return np.concatenate(flags)


def _hashes(class_positions: IntArray | None, rows: Rows) -> HashArray:
    labels = rows.label if class_positions is None else class_positions[rows.label]
    return row_hashes(_rounded(np.column_stack([rows.values, labels])))


def _rounded(values: FloatArray) -> FloatArray:
    mantissa, exponent = np.frexp(values)
    rounded: FloatArray = np.ldexp(
        np.round(mantissa * 2.0**_COMPARED_BITS), exponent - _COMPARED_BITS
    )
    return rounded


def _codes(ids: pa.Array, distinct: pa.Array) -> IntArray:
    """Each identifier's position among `distinct`, from 1; 0 for a null and -1 for any other."""
    positions = pc.index_in(ids.cast(distinct.type), distinct).fill_null(-2).to_numpy()
    return np.where(ids.is_valid().to_numpy(False), positions + 1, 0).astype(np.int64)


def _count_leading_copies(rows: HashArray, files: Sequence[HashArray]) -> int:
    """How many of the first rows are whole `files`, one after another and each at most once."""
    count = 0
    remaining = [file for file in files if len(file)]
    while True:
        unmatched = []
        for file in remaining:
            if _same_rows(rows[count : count + len(file)], file):
                count += len(file)
            else:
                unmatched.append(file)
        if len(unmatched) == len(remaining):
            return count
        remaining = unmatched


def _same_rows(first: HashArray, second: HashArray) -> bool:
    """In the same order, or in any order if that cannot be chance."""
    if len(first) != len(second) or first.sum() != second.sum():
        return False
    return np.array_equal(first, second) or _are_varied(first)


def _longest_leading_run(rows: HashArray, known: HashArray) -> int:
    """How many of the first rows occur in succession among `known`, if that cannot be chance."""
    known_bytes = known.tobytes()
    count = bisect_left(
        range(1, len(rows) + 1), True, key=lambda n: rows[:n].tobytes() not in known_bytes
    )
    return count if _are_varied(rows[:count]) else 0


def _are_varied(rows: HashArray) -> bool:
    return len(pd.unique(rows)) >= _MIN_DISTINCT_ROWS
