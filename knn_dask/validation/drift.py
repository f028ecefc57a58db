"""Finding out whether a table's latest rows are harder to predict from its earlier ones."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Flags, Floats
from knn_dask.data.names import is_date_name
from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.rows import Rows
from knn_dask.validation.probe import Probe, at_best_k, clearly_greater
from knn_dask.validation.splits import LATEST_SHARE, time_steps

_MOST_DATE_COLUMNS = 4
#: A date such as 20240131 is above this, and so is a Unix time; a day of the month is not.
_LEAST_NUMERIC_DATE = 19_000_000
_FEWEST_ROWS, _MOST_SCORED = 10, 6000
#: In how many turns the latest rows are scored from the others: by all features, and by time alone.
_TURNS, _TURNS_BY_TIME = 2, 6
#: The share by which looking forward must raise the loss to count as drift.
_MARGIN = 0.02
#: A number whose rank correlation with time is above this is a clock by another name.
_CLOCK_CORRELATION = 0.9


class Outlook(NamedTuple):
    """How a table should be treated, given what time does to it.

    Attributes:
        dataset: With its `time`, if it was given or if the labels drift.
        drifts_with: The date column that revealed drift.
        muted: The features that tell when a row was made, if they mislead about later rows.
    """

    dataset: Dataset
    drifts_with: str | None = None
    muted: Flags | None = None


class _Trial(NamedTuple):
    muted: Flags | None
    #: The loss looking forward over that with the times mixed, if it is clearly greater; else 0.
    worsening: float = 0.0


def look_ahead(dataset: Dataset, may_mute: bool) -> Outlook:
    """Try the given time, or else each date column."""
    if dataset.facts.time is not None:
        if not may_mute:
            return Outlook(dataset)
        return Outlook(
            dataset, muted=_try(dataset, Probe.of(dataset), dataset.facts.time, True).muted
        )
    dates = _date_features(dataset)[:_MOST_DATE_COLUMNS]
    if not dates:
        return Outlook(dataset)
    probe = Probe.of(dataset)
    times = np.concatenate(dataset.rows.shards.map(partial(_times, dates)).gather()).T
    trials = [_try(dataset, probe, time, may_mute) for time in times]
    worst = int(np.argmax([trial.worsening for trial in trials]))
    if not trials[worst].worsening:
        muted = [trial.muted for trial in trials if trial.muted is not None]
        return Outlook(dataset, muted=np.logical_or.reduce(muted) if muted else None)
    timed = replace(dataset, facts=replace(dataset.facts, time=times[worst]))
    column = dataset.schema.columns[dataset.schema.features[dates[worst]].column]
    return Outlook(timed, column.name, trials[worst].muted)


def _date_features(dataset: Dataset) -> list[int]:
    """The moments; then numbers that are dates by their name and size, as 20240131 under `date`."""
    features, columns = dataset.schema.features, dataset.schema.columns
    moments = [j for j, feature in enumerate(features) if feature.role == "moment"]
    named = [
        j
        for j, feature in enumerate(features[: dataset.layout.numeric])
        if feature.role == "value" and is_date_name(columns[feature.column].name)
    ]
    if not named:
        return moments
    latest = np.max(dataset.rows.shards.map(partial(_latest, named)).gather(), axis=0)
    return moments + list(compress(named, latest >= _LEAST_NUMERIC_DATE))


def _latest(features: list[int], rows: Rows) -> Floats:
    latest: Floats = _times(features, rows).max(axis=0, initial=-np.inf)
    return latest


def _times(features: list[int], rows: Rows) -> Floats:
    """A row without a date counts as the earliest, so it is never scored."""
    return np.where(np.isnan(rows.values[:, features]), -np.inf, rows.values[:, features])


def _try(dataset: Dataset, probe: Probe, time: Floats, may_mute: bool) -> _Trial:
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
    if dataset.facts.time is not None:
        return _Trial(muted)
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


def _with_times_mixed(probe: Probe, latest: Flags, n_train: int, turns: int) -> Floats:
    """The losses of the `latest` rows, some at a time, from `n_train` rows of any date."""
    turn = np.cumsum(latest) % turns
    by_turn = []
    for test in (latest & (turn == number) for number in range(turns)):
        by_turn.append(probe.losses(~test & (np.cumsum(~test) <= n_train), test))
    order = np.argsort(np.argsort(turn[latest], kind="stable"))
    return at_best_k(np.concatenate(by_turn)[order])


def _clock_features(dataset: Dataset, probe: Probe, time: Floats) -> list[Flags]:
    """The features that run with time; and those with the seasons, which date a short span."""
    numbers = pd.DataFrame(probe.rows.values[:, : dataset.layout.numeric]).rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = numbers.corrwith(pd.Series(time).rank()).abs().to_numpy()
    clocks = np.zeros(dataset.layout.width, bool)
    clocks[: len(correlation)] = correlation > _CLOCK_CORRELATION
    seasons = np.array([feature.role == "season" for feature in dataset.schema.features])
    choices = [clocks, clocks | seasons] if (seasons & ~clocks).any() else [clocks]
    return [choice for choice in choices if choice.any()]
