"""Finding out whether a table's latest rows are harder to predict from its earlier ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.validation.dates import feature_values, record_dates
from knn_dask.validation.probe import Probe, at_best_k, clearly_greater
from knn_dask.validation.splits import LATEST_SHARE, time_steps

_MOST_DATE_COLUMNS = 4
_FEWEST_ROWS, _MOST_SCORED = 10, 6000
#: In how many turns the latest rows are scored from the others: by all features, and by time alone.
_TURNS, _TURNS_BY_TIME = 2, 6
#: The share by which looking forward must raise the loss to count as drift.
_MARGIN = 0.02
#: A number whose rank correlation with time is above this is a clock by another name.
_CLOCK_CORRELATION = 0.9


class DriftCheck(NamedTuple):
    """How a table should be treated, given what time does to it.

    Attributes:
        dataset: With its `time`, if it was given or if the labels drift.
        drifts_with: The date column that revealed drift, if no time was given.
        muted: The features that tell when a row was made, if they mislead about later rows.
        time_feature: The feature that holds the time, if later rows are clearly harder than rows
            of the same period.
    """

    dataset: Dataset
    drifts_with: str | None = None
    muted: BoolArray | None = None
    time_feature: int | None = None


class _Trial(NamedTuple):
    muted: BoolArray | None
    #: The loss looking forward over that with the times mixed, if it is clearly greater; else 0.
    worsening: float = 0.0


def check_drift(dataset: Dataset, may_mute: bool = False) -> DriftCheck:
    """Try the given time, or else each date column."""
    if dataset.metadata.time is not None:
        return _with_given_time(dataset, dataset.metadata.time, may_mute)
    dates = record_dates(dataset)[:_MOST_DATE_COLUMNS] if dataset.metadata.detect_time else []
    if not dates:
        return DriftCheck(dataset)
    probe = Probe.of(dataset)
    times = feature_values(dataset, dates).T
    trials = [_try(dataset, probe, time, may_mute) for time in times]
    worst = int(np.argmax([trial.worsening for trial in trials]))
    if not trials[worst].worsening:
        muted = [trial.muted for trial in trials if trial.muted is not None]
        return DriftCheck(dataset, muted=np.logical_or.reduce(muted) if muted else None)
    timed = dataset.with_time(times[worst])
    column = dataset.schema.columns[dataset.schema.features[dates[worst]].column]
    return DriftCheck(timed, column.name, trials[worst].muted, dates[worst])


def _with_given_time(dataset: Dataset, time: FloatArray, may_mute: bool) -> DriftCheck:
    probe = Probe.of(dataset)
    feature = _feature_in_order_of(time[probe.positions], probe)
    if feature is None and not may_mute:
        return DriftCheck(dataset)
    trial = _try(dataset, probe, time, may_mute)
    return DriftCheck(dataset, muted=trial.muted, time_feature=feature if trial.worsening else None)


def _feature_in_order_of(time: FloatArray, probe: Probe) -> int | None:
    """The first feature that ranks the probe's rows as their `time` does."""
    order = np.argsort(time)
    steps = np.sign(np.diff(probe.rows.values[order, : probe.layout.numeric], axis=0))
    matches = np.flatnonzero((steps == np.sign(np.diff(time[order]))[:, None]).all(axis=0))
    return int(matches[0]) if len(matches) else None


def _try(dataset: Dataset, probe: Probe, time: FloatArray, may_mute: bool) -> _Trial:
    time = time[probe.positions]
    ((start, _),) = time_steps(time, 1, LATEST_SHARE)
    earlier = time < start
    latest = ~earlier & (np.cumsum(~earlier) <= _MOST_SCORED)
    if min(earlier.sum(), latest.sum()) < _FEWEST_ROWS:
        return _Trial(None)
    forward = at_best_k(probe.losses(earlier, latest))
    muted = None
    for clocks in _clock_features(dataset, probe, time) if may_mute else []:
        without = at_best_k(probe.muting(clocks).losses(earlier, latest))
        if without.mean() < forward.mean():
            forward, muted = without, clocks
    # Column weights can miss labels that change every few rows, so time is also tried alone.
    by_time = probe.along(np.unique(time, return_inverse=True)[1])
    mixed = min(
        _with_times_mixed(probe, latest, int(earlier.sum()), _TURNS),
        _with_times_mixed(by_time, latest, len(time), _TURNS_BY_TIME),
        key=np.mean,
    )
    if not clearly_greater(forward, mixed, _MARGIN):
        return _Trial(muted)
    return _Trial(muted, float(forward.mean() / max(mixed.mean(), 1e-12)))


def _with_times_mixed(probe: Probe, latest: BoolArray, n_train: int, turns: int) -> FloatArray:
    """The losses of the `latest` rows, some at a time, from `n_train` rows of any date."""
    turn = np.cumsum(latest) % turns
    by_turn = []
    for test in (latest & (turn == number) for number in range(turns)):
        by_turn.append(probe.losses(~test & (np.cumsum(~test) <= n_train), test))
    order = np.argsort(np.argsort(turn[latest], kind="stable"))
    return at_best_k(np.concatenate(by_turn)[order])


def _clock_features(dataset: Dataset, probe: Probe, time: FloatArray) -> list[BoolArray]:
    """The features that run with time; and those with the seasons, which date a short span."""
    numbers = pd.DataFrame(probe.rows.values[:, : dataset.layout.numeric]).rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = numbers.corrwith(pd.Series(time).rank()).abs().to_numpy()
    clocks = np.zeros(dataset.layout.width, bool)
    clocks[: len(correlation)] = correlation > _CLOCK_CORRELATION
    seasons = np.array([feature.role == "season" for feature in dataset.schema.features])
    choices = [clocks, clocks | seasons] if (seasons & ~clocks).any() else [clocks]
    return [choice for choice in choices if choice.any()]
