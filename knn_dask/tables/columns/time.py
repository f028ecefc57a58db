"""Date and time columns: the timestamp, and its position in the year, the week and the day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.tables.categories import as_strings
from knn_dask.tables.columns.base import Column, Role, ValueFormat
from knn_dask.tables.parsing.cells import Cells, string_cells
from knn_dask.tables.parsing.times import CLOCK_ORDER, Times, detect_date_order

TIME_DTYPES = ("datetime", "datetime64", "date", "period")
_MINUTE = 60
_DAY = 86_400
#: The steps that make up each cycle: days of the year, days of the week and minutes of the day.
_STEPS: dict[Role, int] = {"season": 366, "weekday": 7, "hour": _DAY // _MINUTE}
#: The seconds that training must span to use a cycle, or queries would fall on unseen parts.
MIN_CYCLE_SPAN: dict[Role, int] = {"season": 330 * _DAY, "weekday": 6 * _DAY, "hour": 0}
MAX_TIME_FEATURES = 1 + 2 * len(_STEPS)


class _TimeCoverage(NamedTuple):
    """The first and last seconds of some times, and the steps of each cycle that they fall on."""

    first: float
    last: float
    steps: dict[Role, frozenset[int]]


@dataclass(frozen=True)
class TimeColumn(Column):
    """Encodes a time as seconds since 1970, then a cosine and a sine for each of the `cycles`."""

    cycles: tuple[Role, ...] = ()
    date_order: str | None = None
    #: Whether training had only clock times, so that 10.11.12 is read as one.
    time_of_day: bool = False
    kind = "time"

    @classmethod
    def summarise(cls, cells: pd.Series) -> _TimeCoverage:
        seconds = cls(str(cells.name))._seconds(cells)
        seconds = seconds[~np.isnan(seconds)]
        steps = {
            cycle: frozenset(np.flatnonzero(np.bincount(_step(cycle, seconds))).tolist())
            for cycle in _STEPS
        }
        return _TimeCoverage(seconds.min(initial=np.inf), seconds.max(initial=-np.inf), steps)

    @classmethod
    def fit(cls, name: str, summaries: Sequence[_TimeCoverage], value_format: ValueFormat) -> Self:
        first = min(part.first for part in summaries)
        last = max(part.last for part in summaries)
        span = last - first
        cycles = tuple(
            cycle
            for cycle, min_span in MIN_CYCLE_SPAN.items()
            if span >= min_span and len({s for part in summaries for s in part.steps[cycle]}) > 1
        )
        return cls(name, cycles, value_format.date_order, bool(0 <= first <= last <= _DAY))

    @property
    def roles(self) -> tuple[Role, ...]:
        return ("moment", *(cycle for cycle in self.cycles for _ in ("cosine", "sine")))

    def read(self, cells: Cells, date_order: str | None) -> Times:
        return cells.times(CLOCK_ORDER if self.time_of_day else date_order or self.date_order)

    def encode(self, cells: pd.Series) -> FloatArray:
        seconds = self._seconds(cells)
        if not self.cycles:
            return seconds[:, None]
        missing = np.isnan(seconds)
        filled = np.where(missing, 0, seconds)
        points = [_unit_circle(cycle).take(_step(cycle, filled), axis=0) for cycle in self.cycles]
        features = np.hstack([seconds[:, None], *points])
        features[missing] = np.nan
        return features

    def _seconds(self, cells: pd.Series) -> FloatArray:
        times = _iso_times(cells)
        if times is None:
            written = string_cells(self.name, as_strings(cells), None)
            times = self.read(written, detect_date_order(written.distinct.spellings.values))
        return np.asarray((times - np.datetime64(0, "us")) / np.timedelta64(1, "s"))

    def decode(self, features: FloatArray) -> Times:
        return np.rint(features[:, 0] * 1e6).astype("datetime64[us]")

    def plain(self) -> Self:
        return replace(self, cycles=())

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        cycles = tuple(settings.get("cycles", ()))
        if not set(cycles) <= set(_STEPS):
            raise ValueError(f"unknown cycles {cycles!r}")
        return cls(
            str(settings["name"]),
            cycles,
            settings.get("date_order"),
            bool(settings.get("time_of_day")),
        )


def _iso_times(cells: pd.Series) -> Times | None:
    """The cells in UTC, if all of them are times already or ISO strings."""
    if cells.dtype.kind in "fiub":
        return None
    if cells.dtype == np.dtype("datetime64[us]"):
        return np.asarray(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if pd.api.types.infer_dtype(cells) == "period":
        cells = pd.Series(pd.PeriodIndex(cells).to_timestamp())
    times = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    if times.count() < cells.count():
        return None
    return np.asarray(times.astype("datetime64[us, UTC]").dt.tz_localize(None).to_numpy())


def _step(cycle: Role, seconds: FloatArray) -> IntArray:
    whole = np.floor(seconds).astype(np.int64)
    if cycle == "hour":
        return whole % _DAY // _MINUTE
    days = whole // _DAY
    if cycle == "weekday":
        return days % _STEPS[cycle]
    new_year = days.astype("datetime64[D]").astype("datetime64[Y]").astype("datetime64[D]")
    return days - new_year.astype(np.int64)


def _unit_circle(cycle: Role) -> FloatArray:
    """The cosine and sine of each step, rounded so that they are the same on every processor."""
    angles = 2 * np.pi * np.arange(_STEPS[cycle]) / _STEPS[cycle]
    return np.column_stack([np.cos(angles), np.sin(angles)]).round(9)
