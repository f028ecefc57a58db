"""Detecting drift: whether a table's latest rows are harder to predict from its earlier ones."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.column_weights import MISMATCH_DISTANCE, nca_weights
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import NormalScores, WeightColumns, ZeroColumns
from knn_dask.tables.names import is_date_name, name_words
from knn_dask.tables.targets import Target
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import LATEST_SHARE, distinct_rows, feature_values, time_steps

MIN_SAMPLE_ROWS = 500
MAX_SAMPLE_ROWS = 30_000
MAX_SAMPLE_CELLS = 3_000_000
SAMPLE_RULE = RuleAtKs(Weighted("dudani"), (2, 5, 12, 30, 80))

MAX_DATE_COLUMNS = 4
MIN_FOLD_ROWS = 10
MAX_SCORED_ROWS = 6000
#: Folds for predicting the latest rows from rows of any date: by all features, and by time alone.
N_FOLDS = 2
N_TIME_ONLY_FOLDS = 6
#: It is drift if training only on earlier rows raises the loss by this share, and significantly.
MIN_LOSS_INCREASE = 0.02
MIN_Z_SCORE = 2.5
#: A feature whose rank correlation with time is above this is a proxy for time.
MIN_PROXY_CORRELATION = 0.9
#: Keeps the ratio of two losses finite.
MIN_LOSS = 1e-12

SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
#: A date such as 20240131 is above this, and so is a Unix time; a day of the month is not.
MIN_NUMERIC_DATE = 19_000_000
#: Few tables are collected for longer than this, whereas people and buildings are often older.
MAX_COLLECTION_YEARS = 25
#: Words for a date in the life of a person or a thing.
ATTRIBUTE_NAME = re.compile(
    r"birth|\b(born|dob|built|construct(ed|ion)|founded|established|manufactured?|hired?"
    r"|join(ed|ing)?|since|expir\w+|maturity|renovated)\b"
)
#: Words for the date of a record, or a name that says no more than "date".
RECORD_NAME = re.compile(
    r"\b(timestamp|created|recorded|reported|logged|observ\w+|measured|event|sale|sold|order"
    r"|purchase|transaction|invoice|trad(e|ing)|visit)\b"
    r"|^((date|day|week|month|period|time|ts|dt|ds|when|utc) ?)+$"
)


@dataclass(frozen=True)
class SampleKNN:
    """A quick k-NN with learned column weights, on a sample of a data set's distinct rows."""

    #: The sampled rows' positions in the data set, in an order that only their content decides.
    positions: IntArray
    rows: Rows
    layout: Layout
    target: Target

    @classmethod
    def from_dataset(cls, dataset: Dataset, max_rows: int = MAX_SAMPLE_ROWS) -> Self:
        affordable = MAX_SAMPLE_CELLS // max(dataset.rows.width, dataset.target.width)
        size = min(max_rows, max(affordable, MIN_SAMPLE_ROWS))
        positions = dataset.in_hash_order(dataset.sample(size, among=distinct_rows(dataset)))
        taken = dataset.rows.take(positions)
        rows = Rows(taken.values, taken.label, np.arange(len(taken)))
        return cls(positions, rows, dataset.layout, dataset.target)

    def answers(self, train: BoolArray, test: BoolArray) -> FloatArray:
        """Predict the `test` rows at several k: (rows, ks, width)."""
        rows = self.rows[train]
        space = self._fit_space(rows)
        index = TrainingIndex.build(ShardedRows.whole(rows), self.layout, space, self.target)
        return Scorer(index, ShardedRows.whole(self.rows[test])).answers([SAMPLE_RULE])[0]

    def losses(self, train: BoolArray, test: BoolArray) -> FloatArray:
        """Return the squared error of each `test` row at several k: (rows, ks)."""
        truth = self.target.true_answers(self.rows.label[test])
        errors = self.answers(train, test) - truth[:, None]
        return np.asarray((errors**2).sum(axis=2))

    def _fit_space(self, rows: Rows) -> Space:
        numeric, levels = self.layout
        imputer = scaled_space(ShardedRows.whole(rows), levels, None, "manhattan")
        imputed = imputer.embed(rows)
        scores = NormalScores.fit(numeric, imputed)
        stratified = replace(scores.apply(imputed), label=self.target.strata(rows.label))
        weights = nca_weights(stratified, numeric)
        mismatch = MISMATCH_DISTANCE * weights[numeric:] * imputer.metric.mismatch
        metric = Metric("manhattan", tuple(mismatch.tolist()), levels)
        return Space("sample", (*imputer.steps, scores, WeightColumns(weights[:numeric])), metric)


class DriftCheck(NamedTuple):
    """How a table should be validated and fitted, given how its labels change with time."""

    #: Its `time` is set if one was given, or if the labels drift.
    dataset: Dataset
    #: The date column that revealed drift, if no time was given.
    drifts_with: str | None = None
    #: A mask of the proxies for time, if later rows are predicted better without them.
    ignored_features: BoolArray | None = None
    #: The feature that holds the time, if later rows are clearly harder than same-period rows.
    time_feature: int | None = None


def check_drift(dataset: Dataset, may_ignore_features: bool = False) -> DriftCheck:
    """Test for drift along the given time, or else along each date column."""
    if (given := dataset.metadata.time) is not None:
        knn = SampleKNN.from_dataset(dataset)
        feature = _feature_ordered_like(given[knn.positions], knn)
        if feature is None and not may_ignore_features:
            return DriftCheck(dataset)
        ratio, mask = _measure_drift(dataset, knn, given, may_ignore_features)
        return DriftCheck(dataset, ignored_features=mask, time_feature=feature if ratio else None)
    dates = _record_dates(dataset)[:MAX_DATE_COLUMNS] if dataset.metadata.detect_time else []
    if not dates:
        return DriftCheck(dataset)
    knn = SampleKNN.from_dataset(dataset)
    times = feature_values(dataset, dates).T
    results = (_measure_drift(dataset, knn, time, may_ignore_features) for time in times)
    ratios, masks = zip(*results, strict=True)
    worst = int(np.argmax(ratios))
    if not ratios[worst]:
        found = [mask for mask in masks if mask is not None]
        return DriftCheck(dataset, ignored_features=np.logical_or.reduce(found) if found else None)
    column = dataset.schema.columns[dataset.schema.features[dates[worst]].column]
    return DriftCheck(dataset.with_time(times[worst]), column.name, masks[worst], dates[worst])


def _feature_ordered_like(time: FloatArray, knn: SampleKNN) -> int | None:
    """Return the first feature that ranks the sampled rows as their `time` does."""
    order = np.argsort(time)
    steps = np.sign(np.diff(knn.rows.values[order, : knn.layout.numeric], axis=0))
    matches = np.flatnonzero((steps == np.sign(np.diff(time[order]))[:, None]).all(axis=0))
    return int(matches[0]) if len(matches) else None


def _measure_drift(
    dataset: Dataset, knn: SampleKNN, time: FloatArray, may_ignore_features: bool
) -> tuple[float, BoolArray | None]:
    """Predict the latest rows from earlier rows, and from rows of any date.

    Return the ratio of the two losses, or 0 if it shows no drift; and any features to ignore.
    """
    time = time[knn.positions]
    ((start, _),) = time_steps(time, 1, LATEST_SHARE)
    earlier = time < start
    latest = ~earlier & (np.cumsum(~earlier) <= MAX_SCORED_ROWS)
    if min(earlier.sum(), latest.sum()) < MIN_FOLD_ROWS:
        return 0.0, None
    forward = _at_best_k(knn.losses(earlier, latest))
    ignored = None
    for proxies in _time_proxies(dataset, knn, time) if may_ignore_features else []:
        reduced = replace(knn, rows=ZeroColumns(proxies).apply(knn.rows))
        losses = _at_best_k(reduced.losses(earlier, latest))
        if losses.mean() < forward.mean():
            forward, ignored = losses, proxies
    # Column weights can miss labels that change every few rows, so time is also tried alone.
    ranks = np.unique(time, return_inverse=True)[1][:, None].astype(float)
    time_only = replace(knn, rows=replace(knn.rows, values=ranks), layout=Layout(1, ()))
    shuffled = min(
        _shuffled_losses(knn, latest, int(earlier.sum()), N_FOLDS),
        _shuffled_losses(time_only, latest, len(time), N_TIME_ONLY_FOLDS),
        key=np.mean,
    )
    excess = forward - shuffled
    noise = MIN_Z_SCORE * excess.std() / np.sqrt(len(excess))
    if excess.mean() > max(noise, MIN_LOSS_INCREASE * shuffled.mean()):
        return float(forward.mean() / max(shuffled.mean(), MIN_LOSS)), ignored
    return 0.0, ignored


def _shuffled_losses(knn: SampleKNN, latest: BoolArray, n_train: int, n_folds: int) -> FloatArray:
    """Cross-validate the `latest` rows, training each fold on `n_train` rows of any date."""
    fold = np.cumsum(latest) % n_folds
    tests = (latest & (fold == i) for i in range(n_folds))
    losses = [knn.losses(~test & (np.cumsum(~test) <= n_train), test) for test in tests]
    order = np.argsort(np.argsort(fold[latest], kind="stable"))
    return _at_best_k(np.concatenate(losses)[order])


def _at_best_k(losses: FloatArray) -> FloatArray:
    return losses[:, losses.sum(axis=0).argmin()]


def _time_proxies(dataset: Dataset, knn: SampleKNN, time: FloatArray) -> list[BoolArray]:
    """Return masks to try: the features that correlate with time, without and with the seasons.

    Within a short period, the season is a proxy for time too.
    """
    ranks = pd.DataFrame(knn.rows.values[:, : dataset.layout.numeric]).rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = ranks.corrwith(pd.Series(time).rank()).abs().to_numpy()
    proxies = np.zeros(dataset.layout.width, bool)
    proxies[: len(correlation)] = correlation > MIN_PROXY_CORRELATION
    seasons = np.array([feature.role == "season" for feature in dataset.schema.features])
    masks = [proxies, proxies | seasons] if (seasons & ~proxies).any() else [proxies]
    return [mask for mask in masks if mask.any()]


def _record_dates(dataset: Dataset) -> list[int]:
    """Return the features that may say when a row was made: dates, then numbers like 20240131.

    The labels cannot tell these from dates that describe a row: premiums fall with the date of
    birth just as prices rise with the date of sale. So the column's name and span decide.
    """
    features = dataset.schema.features[: dataset.layout.numeric]
    names = [dataset.schema.columns[feature.column].name for feature in features]
    dates = [j for j, feature in enumerate(features) if feature.role == "moment"]
    numbers = [j for j, feature in enumerate(features) if feature.role == "value"]
    candidates = dates + [j for j in numbers if is_date_name(names[j])]
    if not candidates:
        return []
    found = []
    for j, values in zip(candidates, feature_values(dataset, candidates).T, strict=True):
        known = values[np.isfinite(values)]
        words = name_words(names[j])
        if not len(known) or ATTRIBUTE_NAME.search(words):
            continue
        is_date = _is_record_date(known, words) if j in dates else known.max() >= MIN_NUMERIC_DATE
        if is_date:
            found.append(j)
    return found


def _is_record_date(seconds: FloatArray, words: str) -> bool:
    # A time of day is given the first day of 1970, or by pandas and Excel an even earlier one.
    if seconds.max() <= SECONDS_PER_DAY and np.ptp(seconds) <= SECONDS_PER_DAY:
        return False
    if RECORD_NAME.search(words):
        return True
    first, last = np.quantile(seconds, [0.01, 0.99])  # a few dates may be typing mistakes
    return bool(last - first <= MAX_COLLECTION_YEARS * SECONDS_PER_YEAR)
