"""Where each feature of the training rows lies."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.content import Content, row_keys
from knn_dask.engine.encoding import layout_of
from knn_dask.engine.model import Model
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows

LANDMARKS = 200
_SAMPLED_ROWS, _SAMPLED_CELLS, _FEWEST_ROWS = 20_000, 4_000_000, 1000
#: A column is used if it has this share of what an average column has of the distances.
LEAST_IMPORTANCE = 0.05
#: The bulk of a column leaves out this share at either end, where a few wild values may lie.
_TAIL = 0.005
#: A value is far outside a range if it misses it by this share of the range's width.
_MARGIN = 0.5
#: Margins around the bulks are doubled until at most this share of the training rows is outside.
_MOST_OUTSIDE = 0.0075
_DOUBLINGS = 40
#: In a column of positive amounts, a value this many times under the least is far outside too.
_TIMES_UNDER = 10


@dataclass(frozen=True)
class Ranges:
    """Each array has a line for each feature. A feature that is always missing has NaN.

    Attributes:
        sampled: How many rows the `landmarks` come from.
        landmarks: Evenly spaced order statistics of those rows, gaps last.
        extremes: The least and the greatest value of all the rows.
        fences: A number beyond these is far outside what the model has seen. They are infinite
            for a feature that is no plain number, or that the model does not use.
        importances: The share that the feature's column has in the model's distances.
        category_counts: The rows with each code of each nominal column, one column after another.
    """

    sampled: int
    landmarks: FloatArray
    extremes: FloatArray
    fences: FloatArray
    importances: FloatArray
    category_counts: IntArray

    @classmethod
    def of(cls, model: Model, importances: FloatArray | None) -> Self:
        """Without `importances`, all the columns that vary count alike."""
        schema = model.schema
        sample = _sample(model)
        ordered = np.sort(sample.T, axis=1)
        places = (2 * np.arange(LANDMARKS) + 1) * len(sample) // (2 * LANDMARKS)
        extremes = extremes_of(model.rows)
        varies = extremes[:, 1] > extremes[:, 0]
        if importances is None or not importances.any():
            importances = np.ones(len(schema.columns))
        used = importances >= LEAST_IMPORTANCE * importances.mean()
        columns = [feature.column for feature in schema.features]
        shares = np.where(varies & used[columns], importances[columns] / importances.sum(), 0.0)
        fenced = plain_numbers(model) & (shares > 0)
        fences = np.tile([-np.inf, np.inf], (schema.width, 1))
        fences[fenced] = _fences(sample[:, fenced], extremes[fenced])
        return cls(
            len(sample), ordered[:, places], extremes, fences, shares, count_categories(model)
        )

    def far_outside(self, values: FloatArray) -> BoolArray:
        """Which encoded rows have a number beyond its fences."""
        return _outside(values, self.fences)


def plain_numbers(model: Model) -> BoolArray:
    """The features that are a column's own number. Dates are not: new ones are always later."""
    is_value = np.array([feature.role == "value" for feature in model.schema.features])
    is_value[layout_of(model.schema).numeric :] = False
    return is_value


def count_categories(model: Model) -> IntArray:
    if not (levels := model.schema.levels):
        return np.zeros(0, np.int64)
    counts: IntArray = np.sum(model.rows.shards.map(partial(_count_codes, levels)).gather(), axis=0)
    return counts


def _count_codes(levels: tuple[int, ...], rows: Rows) -> IntArray:
    columns = zip(rows.values.T[-len(levels) :], levels, strict=True)
    return np.concatenate([np.bincount(c.astype(np.int64), minlength=n) for c, n in columns])


def widened(ranges: FloatArray, margin: float = _MARGIN) -> FloatArray:
    """Lines of least and greatest values, moved apart to where values are far outside them."""
    low, high = ranges.T
    room = margin * (high - low)
    is_amount = low * _TIMES_UNDER**2 > high
    floor = np.where(is_amount & (low > 0), low * _MARGIN / (margin * _TIMES_UNDER), -np.inf)
    return np.column_stack([np.maximum(low - room, floor), high + room])


def _sample(model: Model) -> FloatArray:
    """Chosen by content, so that neither order nor shards matter."""
    most = int(np.clip(_SAMPLED_CELLS // model.rows.width, _FEWEST_ROWS, _SAMPLED_ROWS))
    if model.n_rows <= most:
        return model.rows.collected().values
    keys = row_keys(Content.of(model.rows).features)
    return model.rows.take(np.argpartition(keys, most)[:most]).values


def extremes_of(rows: ShardedRows) -> FloatArray:
    """The least and the greatest value of each feature."""
    ends = np.array(rows.shards.map(_extremes).gather())
    return np.column_stack([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])


def _extremes(rows: Rows) -> FloatArray:
    return np.array([np.fmin.reduce(rows.values), np.fmax.reduce(rows.values)])


def _fences(sample: FloatArray, extremes: FloatArray) -> FloatArray:
    """Around the bulk of each column, so that one wild training value does not hide new ones."""
    bulks = np.array(list(map(_bulk, sample.T, extremes))).reshape(-1, 2)
    widest = widened(extremes)
    for doubling in range(_DOUBLINGS):
        fences = np.clip(widened(bulks, _MARGIN * 2**doubling), widest[:, :1], widest[:, 1:])
        if _outside(sample, fences).mean() <= _MOST_OUTSIDE:
            return fences
    return widest


def _bulk(column: FloatArray, extremes: FloatArray) -> FloatArray:
    """Tails are counted without the median, which in a sparse column fills nearly every row."""
    present = np.sort(column[~np.isnan(column)])
    if not len(present) or present[0] == present[-1]:
        return extremes
    median = present[len(present) // 2]
    others = present[present != median]
    tail = int(_TAIL * len(others))
    if not tail:
        return extremes
    return np.array([min(others[tail], median), max(others[-1 - tail], median)])


def _outside(values: FloatArray, fences: FloatArray) -> BoolArray:
    flags = np.zeros(len(values), bool)
    beyond = (values < fences[:, 0]) | (values > fences[:, 1])
    flags[np.flatnonzero(beyond) // max(values.shape[1], 1)] = True
    return flags
