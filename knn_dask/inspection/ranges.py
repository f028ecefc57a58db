"""Where each feature of the training rows lies."""

from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import layout_of
from knn_dask.engine.model import Model
from knn_dask.engine.row_hashes import RowHashes, row_keys
from knn_dask.engine.statistics import N_QUANTILES, FeatureStatistics
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows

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


def with_feature_statistics(model: Model) -> Model:
    """Describe the features of the model's rows, unless that has been done."""
    if model.feature_statistics is not None:
        return model
    sample = _sample(model)
    ranks = (2 * np.arange(N_QUANTILES) + 1) * len(sample) // (2 * N_QUANTILES)
    extremes = extremes_of(model.rows)
    importances = _feature_importances(model, varies=extremes[:, 1] > extremes[:, 0])
    is_fenced = plain_numbers(model) & (importances > 0)
    fences = np.tile([-np.inf, np.inf], (model.schema.width, 1))
    fences[is_fenced] = _fences(sample[:, is_fenced], extremes[is_fenced])
    statistics = FeatureStatistics(
        n_sampled=len(sample),
        quantiles=np.sort(sample.T, axis=1)[:, ranks],
        extremes=extremes,
        fences=fences,
        importances=importances,
        category_counts=count_categories(model),
    )
    return replace(model, feature_statistics=statistics)


def _feature_importances(model: Model, varies: BoolArray) -> FloatArray:
    """Each feature has its column's share. If none were learned, the columns count alike."""
    importances = model.importances
    if importances is None or not importances.any():
        importances = np.ones(len(model.schema.columns))
    is_used = importances >= LEAST_IMPORTANCE * importances.mean()
    columns = [feature.column for feature in model.schema.features]
    return np.where(varies & is_used[columns], importances[columns] / importances.sum(), 0.0)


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
    keys = row_keys(RowHashes.from_rows(model.rows).features)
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
        if is_outside(sample, fences).mean() <= _MOST_OUTSIDE:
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


def is_outside(values: FloatArray, fences: FloatArray) -> BoolArray:
    flags = np.zeros(len(values), bool)
    beyond = (values < fences[:, 0]) | (values > fences[:, 1])
    flags[np.flatnonzero(beyond) // max(values.shape[1], 1)] = True
    return flags
