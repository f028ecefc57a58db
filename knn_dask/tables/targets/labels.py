"""Reading class labels and class weights as users give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.parsing.arrow_types import plain_series
from knn_dask.tables.schema import category_text

#: Fractional labels, such as half-star ratings, are classes only while they are this few.
_MOST_FRACTIONAL = 30


def encode_labels(y: Any) -> tuple[NDArray[Any], IntArray]:
    """The observed labels, sorted and in their own type, and each row's place among them."""
    name = quoted(y.name) + " " if getattr(y, "name", None) is not None else ""
    y = plain_series(y) if isinstance(y, pd.Series) else y
    given = y if isinstance(y, pd.Series | pd.Categorical | pd.Index) else np.asarray(y)
    if given.ndim != 1:
        raise InputError(f"y should be a 1d array of labels, not of shape {given.shape}.")
    found, distinct = pd.factorize(given)
    if (found < 0).any():
        raise InputError(
            f"The target {name}is NaN in row {np.argmax(found < 0)}; leave out unlabelled rows."
        )
    distinct = np.asarray(distinct, dtype=given.dtype if isinstance(given, np.ndarray) else None)
    if distinct.dtype == object:
        distinct = _in_own_type(distinct, name)
    _refuse_regression(distinct, len(found), name)
    classes, places = np.unique(distinct, return_inverse=True)
    return classes, places[found].astype(np.int64)


def _in_own_type(distinct: NDArray[Any], name: str) -> NDArray[Any]:
    content = pd.api.types.infer_dtype(distinct)
    if content in ("integer", "floating", "mixed-integer-float", "boolean"):
        return np.array(distinct.tolist())
    if content.startswith("mixed"):
        raise InputError(f"Unknown label type: the target {name}mixes types; make it all text.")
    return distinct


def looks_continuous(distinct: NDArray[Any], rows: int) -> bool:
    """Whether the distinct labels of so many rows cannot be classes."""
    fractional = distinct.dtype.kind == "f" and bool((distinct % 1 != 0).any())
    few = len(distinct) <= min(_MOST_FRACTIONAL, max(rows // 2, 2))
    return (fractional and not few) or len(distinct) > MAX_CLASSES


def _refuse_regression(distinct: NDArray[Any], rows: int, name: str) -> None:
    if distinct.dtype.kind == "c" or (distinct.dtype.kind == "f" and np.isinf(distinct).any()):
        raise InputError(
            f"The target {name}holds infinity or complex numbers, which are no labels."
        )
    if looks_continuous(distinct, rows):
        raise InputError(
            f"The target {name}has {len(distinct):,} distinct values, so it looks like a "
            "continuous regression target: check the target, or treat the task as regression."
        )


def class_weights(given: Any, classes: NDArray[Any], counts: NDArray[Any]) -> FloatArray:
    """Each class's weight, from None, "balanced" or a mapping of labels to weights."""
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return float(counts.sum() / np.count_nonzero(counts)) / np.where(counts, counts, 1.0)
    if not isinstance(given, Mapping):
        raise InputError(f'class_weight must be None, "balanced" or a dict, not {given!r}.')
    labels = [category_text(label) for label in classes.tolist()]
    given = {category_text(label): weight for label, weight in given.items()}
    # A fold may lack a class, so an unknown label is a mistake only if a known one goes unnamed.
    if (unknown := given.keys() - set(labels)) and not given.keys() >= set(labels):
        raise InputError(f"class_weight names {quoted(min(unknown))}, which is no class.")
    weights = np.array([given.get(label, 1.0) for label in labels], float)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError("class_weight needs finite weights of at least 0, and not all 0.")
    return weights
