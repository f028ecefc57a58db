"""A table as other libraries take it: numbers, with dates as seconds, and text."""

from typing import Any

import numpy as np
import pandas as pd


def as_frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X).infer_objects().rename(columns=str)


def number_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(["number", "datetime", "datetimetz"]))


def nominal_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.columns.difference(number_columns(frame), sort=False))


def as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    times = frame.select_dtypes(["datetime", "datetimetz"])
    epoch = pd.Timestamp(0, tz="UTC")
    seconds = {
        name: (pd.to_datetime(times[name], utc=True) - epoch).dt.total_seconds() for name in times
    }
    return frame.assign(**seconds).astype(np.float64)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("")
