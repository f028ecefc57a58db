"""Telling a date on which a row was made from one that describes it, such as a date of birth.

The labels cannot settle this: premiums fall with the date of birth just as prices rise with the
date of sale. So it is judged by a column's name and by the span of its values.
"""

import re
from functools import partial

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.names import is_date_name, name_words

SECONDS_PER_DAY = 86_400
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


def record_dates(dataset: Dataset) -> list[int]:
    """The features that may say when a row was made: dates, then numbers such as 20240131."""
    features, columns = dataset.schema.features, dataset.schema.columns
    names = [columns[feature.column].name for feature in features[: dataset.layout.numeric]]
    dates = [j for j in range(len(names)) if features[j].role == "moment"]
    numbers = [
        j for j, name in enumerate(names) if features[j].role == "value" and is_date_name(name)
    ]
    if not dates + numbers:
        return []
    found = []
    for feature, values in zip(
        dates + numbers, feature_values(dataset, dates + numbers).T, strict=True
    ):
        known = values[np.isfinite(values)]
        words = name_words(names[feature])
        if not len(known) or ATTRIBUTE_NAME.search(words):
            continue
        if _is_record_date(known, words) if feature in dates else known.max() >= MIN_NUMERIC_DATE:
            found.append(feature)
    return found


def _is_record_date(seconds: FloatArray, words: str) -> bool:
    # A time of day is given the first day of 1970, or by pandas and Excel an even earlier one.
    if seconds.max() <= SECONDS_PER_DAY and np.ptp(seconds) <= SECONDS_PER_DAY:
        return False
    if RECORD_NAME.search(words):
        return True
    first, last = np.quantile(seconds, [0.01, 0.99])  # a few dates may be typing mistakes
    return bool(last - first <= MAX_COLLECTION_YEARS * 365 * SECONDS_PER_DAY)


def feature_values(dataset: Dataset, features: list[int]) -> FloatArray:
    """Of shape (rows, features). A gap counts as the earliest date, so it is never scored."""
    return np.concatenate(dataset.rows.shards.map(partial(_values, features)).gather())


def _values(features: list[int], rows: Rows) -> FloatArray:
    values = rows.values[:, features]
    return np.where(np.isnan(values), -np.inf, values)
