"""The targets of classification and regression: labels, answers from votes, and losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.common.wording import quoted
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules import vote
from knn_dask.rules.base import one_hot
from knn_dask.rules.vote import Ks, VoteSpec, entry_weights, normalize_per_query, sum_votes
from knn_dask.tables.categories import category_text
from knn_dask.tables.frames import plain_series
from knn_dask.tables.limits import MAX_CLASSES


class Target(ABC):
    """Encodes the user's `y` as *labels*, and combines neighbours' labels into *answers*.

    An answer is a vector of `width` numbers: the class probabilities, or the predicted value.
    """

    task: ClassVar[str]
    #: The default metric for choosing k.
    scoring: ClassVar[str]

    @classmethod
    @abstractmethod
    def encode(cls, y: Any) -> tuple["Target", NDArray[Any]]:
        """Return a target fitted to `y`, and each row's label."""

    @property
    @abstractmethod
    def n_classes(self) -> int:
        """The number of classes, or 0 for regression."""

    @property
    def width(self) -> int:
        return max(self.n_classes, 1)

    @abstractmethod
    def weighted(self, class_weight: Any, labels: NDArray[Any], weights: FloatArray | None) -> Self:
        """Return the target with the user's `class_weight`, resolved for these rows."""

    @abstractmethod
    def decode(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Convert labels back to the user's values."""

    def clip_outliers(self, rows: Rows) -> Rows:
        """Clip the outlying labels of a regression target. Class labels are unchanged."""
        return rows

    def reweighted(self, answers: FloatArray) -> FloatArray:
        """Apply the class weights to probabilities. Regression answers are unchanged."""
        return answers

    @abstractmethod
    def in_range(self, answers: FloatArray) -> FloatArray:
        """Clip answers (rows, width) to what is possible. Probabilities are then normalised."""

    @abstractmethod
    def combine(self, table: NeighborTable, spec: VoteSpec, ks: Ks) -> FloatArray:
        """Combine the neighbours' votes into answers of shape (queries, ks, width)."""

    @abstractmethod
    def neighbor_weights(self, table: NeighborTable, spec: VoteSpec, k: int) -> FloatArray:
        """Each neighbour's weight in its query's answer. A query's weights sum to 1."""

    @abstractmethod
    def output_columns(self, answers: FloatArray) -> Answer:
        """Convert answers (queries, width) to named outputs, which include `prediction`."""

    @abstractmethod
    def true_answers(self, labels: NDArray[Any]) -> FloatArray:
        """The answers of a perfect model: one-hot classes, or clipped regression labels."""

    @abstractmethod
    def constant_answer(self, labels: NDArray[Any], weights: FloatArray | None) -> FloatArray:
        """The best answer that ignores the query."""

    @abstractmethod
    def strata(self, labels: NDArray[Any]) -> IntArray:
        """Each row's stratum, for stratified folds and samples."""

    @abstractmethod
    def label_weights(self, labels: NDArray[Any]) -> FloatArray:
        """Each row's class weight, or 1 for regression."""

    @abstractmethod
    def sum_losses(
        self,
        answers: FloatArray,
        labels: NDArray[Any],
        weights: FloatArray,
        part: IntArray,
        parts: int,
    ) -> FloatArray:
        """Sum the losses of answers (rows, ks, width) by each row's `part`: (parts, ks, ...)."""

    @abstractmethod
    def totals(self, sums: FloatArray) -> Any:
        """Unpack the result of `sum_losses` into the named sums that metrics use."""


#: Fractional labels, such as half-star ratings, count as classes only up to this many.
MAX_FRACTIONAL_CLASSES = 30


def _name_for_messages(y: Any) -> str:
    """The quoted name of `y` and a space, or "" if it has no name."""
    return quoted(y.name) + " " if getattr(y, "name", None) is not None else ""


def _encode_labels(y: Any) -> tuple[NDArray[Any], IntArray]:
    """Return the sorted classes, in their own dtype, and each row's index into them."""
    name = _name_for_messages(y)
    y = plain_series(y) if isinstance(y, pd.Series) else y
    given = y if isinstance(y, pd.Series | pd.Categorical | pd.Index) else np.asarray(y)
    if given.ndim != 1:
        raise InputError(f"y should be a 1d array of labels, not of shape {given.shape}.")
    codes, distinct = pd.factorize(given)
    if (codes < 0).any():
        raise InputError(
            f"The target {name}is NaN in row {np.argmax(codes < 0)}; leave out unlabelled rows."
        )
    distinct = np.asarray(distinct, dtype=given.dtype if isinstance(given, np.ndarray) else None)
    if distinct.dtype == object:
        distinct = _to_native_dtype(distinct, name)
    _reject_continuous(distinct, len(codes), name)
    classes, indices = np.unique(distinct, return_inverse=True)
    return classes, indices[codes].astype(np.int64)


def _to_native_dtype(distinct: NDArray[Any], name: str) -> NDArray[Any]:
    content = pd.api.types.infer_dtype(distinct)
    if content in ("integer", "floating", "mixed-integer-float", "boolean"):
        return np.array(distinct.tolist())
    if content.startswith("mixed"):
        raise InputError(f"Unknown label type: the target {name}mixes types; make it all text.")
    return distinct


def looks_continuous(distinct: NDArray[Any], rows: int) -> bool:
    """Whether the `distinct` labels of a table of `rows` rows are too many to be classes."""
    fractional = distinct.dtype.kind == "f" and bool((distinct % 1 != 0).any())
    few = len(distinct) <= min(MAX_FRACTIONAL_CLASSES, max(rows // 2, 2))
    return (fractional and not few) or len(distinct) > MAX_CLASSES


def _reject_continuous(distinct: NDArray[Any], rows: int, name: str) -> None:
    if distinct.dtype.kind == "c" or (distinct.dtype.kind == "f" and np.isinf(distinct).any()):
        raise InputError(
            f"The target {name}holds infinity or complex numbers, which are no labels."
        )
    if looks_continuous(distinct, rows):
        raise InputError(
            f"The target {name}has {len(distinct):,} distinct values, so it looks like a "
            "continuous regression target: check the target, or treat the task as regression."
        )


def _class_weights(given: Any, classes: NDArray[Any], counts: NDArray[Any]) -> FloatArray:
    """Each class's weight, from None, "balanced" or a mapping of labels to weights."""
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return float(counts.sum() / np.count_nonzero(counts)) / np.where(counts, counts, 1.0)
    if not isinstance(given, Mapping):
        raise InputError(f'class_weight must be None, "balanced" or a dict, not {given!r}.')
    labels = [category_text(label) for label in classes.tolist()]
    given = {category_text(label): weight for label, weight in given.items()}
    # A fold may lack a class, so an unknown label is an error only if some class has no weight.
    if (unknown := given.keys() - set(labels)) and not given.keys() >= set(labels):
        raise InputError(f"class_weight names {quoted(min(unknown))}, which is no class.")
    weights = np.array([given.get(label, 1.0) for label in labels], float)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError("class_weight needs finite weights of at least 0, and not all 0.")
    return weights


@dataclass(frozen=True)
class ClassificationTarget(Target):
    """A label is an index into `classes`, and an answer holds the probability of each class."""

    task: ClassVar[str] = "classification"
    scoring: ClassVar[str] = "accuracy"

    classes: NDArray[Any]
    class_weight: FloatArray

    @classmethod
    def encode(cls, y: Any) -> tuple["ClassificationTarget", IntArray]:
        classes, labels = _encode_labels(y)
        return cls(classes, np.ones(len(classes))), labels

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def weighted(self, class_weight: Any, labels: IntArray, weights: FloatArray | None) -> Self:
        sizes = np.bincount(labels, weights, self.n_classes)
        return replace(self, class_weight=_class_weights(class_weight, self.classes, sizes))

    def decode(self, labels: IntArray) -> NDArray[Any]:
        return self.classes[labels]

    def reweighted(self, answers: FloatArray) -> FloatArray:
        if (self.class_weight == 1).all():
            return answers
        return self.in_range(answers * (self.class_weight / self.class_weight.max()))

    def in_range(self, answers: FloatArray) -> FloatArray:
        return _as_probabilities(np.ascontiguousarray(answers))

    def combine(self, table: NeighborTable, spec: VoteSpec, ks: Ks) -> FloatArray:
        return vote.probabilities(table, spec, ks, self.class_weight)

    def neighbor_weights(self, table: NeighborTable, spec: VoteSpec, k: int) -> FloatArray:
        return vote.influence(table, spec, k, self.class_weight)

    def output_columns(self, answers: FloatArray) -> Answer:
        rows = np.arange(len(answers))
        winner = answers.argmax(axis=1)
        others = answers.copy()
        others[rows, winner] = 0.0
        margin = answers[rows, winner] - others[rows, others.argmax(axis=1)]
        return {"proba": answers, "prediction": self.classes[winner], "margin": margin}

    def true_answers(self, labels: IntArray) -> FloatArray:
        return one_hot(labels, self.n_classes)

    def constant_answer(self, labels: IntArray, weights: FloatArray | None) -> FloatArray:
        sizes = np.bincount(labels, weights, self.n_classes)
        return sizes / float(sizes.sum())

    def strata(self, labels: IntArray) -> IntArray:
        return labels

    def label_weights(self, labels: IntArray) -> FloatArray:
        return self.class_weight[labels]

    def sum_losses(
        self, answers: FloatArray, labels: IntArray, weights: FloatArray, part: IntArray, parts: int
    ) -> FloatArray:
        sums = np.zeros((parts, answers.shape[1], self.n_classes, len(ClassTotals._fields) - 1))
        _add_losses(np.require(answers, float, ["C", "W"]), labels, weights, part, sums)
        return sums

    def totals(self, sums: FloatArray) -> "ClassTotals":
        weight, hits, squared_error = np.moveaxis(sums, -1, 0)
        return ClassTotals(weight, hits, squared_error, self.class_weight)


@kernel
def _as_probabilities(answers: FloatArray) -> FloatArray:
    probabilities = np.empty(answers.shape)
    for i in range(len(answers)):
        total = 0.0
        for c in range(answers.shape[1]):
            probabilities[i, c] = min(max(answers[i, c], 0.0), 1.0)
            total += probabilities[i, c]
        for c in range(answers.shape[1]):
            probabilities[i, c] /= total
    return probabilities


class ClassTotals(NamedTuple):
    """Weighted sums over scored rows. The last axis is the rows' true class."""

    weight: FloatArray
    hits: FloatArray
    squared_error: FloatArray
    class_weight: FloatArray | float = 1.0


@kernel
def _add_losses(
    answers: FloatArray, labels: IntArray, weights: FloatArray, part: IntArray, sums: FloatArray
) -> None:
    """Add each query's weight, hit and Brier score to `sums`. The first class wins a tie."""
    for query in range(len(labels)):
        label, weight = labels[query], weights[query]
        for k in range(answers.shape[1]):
            true_probability = answers[query, k, label]
            sum_of_squares = 0.0
            beaten = False
            for c in range(answers.shape[2]):
                probability = answers[query, k, c]
                sum_of_squares += probability * probability
                wins_tie = probability == true_probability and c < label
                beaten |= probability > true_probability or wins_tie
            sums[part[query], k, label, 0] += weight
            sums[part[query], k, label, 1] += 0.0 if beaten else weight
            sums[part[query], k, label, 2] += weight * (sum_of_squares - 2 * true_probability + 1)


def require_classes(target: Target, needed_by: str = "This") -> ClassificationTarget:
    if not isinstance(target, ClassificationTarget):
        raise InputError(f"{needed_by} needs classes, but the target is a number to predict.")
    return target


#: Sums of the squares of such numbers still fit float64.
MAX_TARGET = 1e140
_N_STRATA = 10


@dataclass(frozen=True)
class RegressionTarget(Target):
    """A label is the target value itself, and an answer is a predicted value."""

    task: ClassVar[str] = "regression"
    scoring: ClassVar[str] = "rmse"

    #: The median label. Sums of deviations from it lose less precision than sums of labels.
    centre: float
    #: Neighbours' labels are clipped to the range from `low` to `high`.
    low: float = -MAX_TARGET
    high: float = MAX_TARGET

    @classmethod
    def encode(cls, y: Any) -> tuple["RegressionTarget", FloatArray]:
        labels = _as_numbers(y)
        return cls(float(np.median(labels))), labels

    @property
    def n_classes(self) -> int:
        return 0

    def weighted(self, class_weight: Any, labels: FloatArray, weights: FloatArray | None) -> Self:
        if class_weight is not None:
            raise InputError("Class weights need classes, but this target is a number to predict.")
        return self

    def decode(self, labels: FloatArray) -> FloatArray:
        return labels

    def clip_outliers(self, rows: Rows) -> Rows:
        return replace(rows, label=np.clip(rows.label, self.low, self.high))

    def in_range(self, answers: FloatArray) -> FloatArray:
        return answers.clip(self.low, self.high)

    def combine(self, table: NeighborTable, spec: VoteSpec, ks: Ks) -> FloatArray:
        memberships = np.column_stack([np.ones(len(table.distance)), table.value])
        votes = sum_votes(table, spec._replace(memberships=memberships), ks, 2).votes
        weight, weighted_sum = votes[..., :1], votes[..., 1:]
        means = np.full(weight.shape, self.centre)
        np.divide(weighted_sum, weight, out=means, where=weight > 0)
        return means

    def neighbor_weights(self, table: NeighborTable, spec: VoteSpec, k: int) -> FloatArray:
        return normalize_per_query(table, entry_weights(table, spec, k))

    def output_columns(self, answers: FloatArray) -> Answer:
        return {"prediction": answers[:, 0]}

    def true_answers(self, labels: FloatArray) -> FloatArray:
        return labels.clip(self.low, self.high)[:, None]

    def constant_answer(self, labels: FloatArray, weights: FloatArray | None) -> FloatArray:
        return np.array([np.average(labels, weights=weights)])

    def strata(self, labels: FloatArray) -> IntArray:
        edges = np.unique(np.quantile(labels, np.arange(1, _N_STRATA) / _N_STRATA, method="lower"))
        return np.searchsorted(edges, labels)

    def label_weights(self, labels: FloatArray) -> FloatArray:
        return np.ones(len(labels))

    def sum_losses(
        self,
        answers: FloatArray,
        labels: FloatArray,
        weights: FloatArray,
        part: IntArray,
        parts: int,
    ) -> FloatArray:
        errors = answers[..., 0] - labels[:, None]
        deviation = (labels - self.centre)[:, None]
        terms = np.ones((1, 1)), np.abs(errors), errors**2, deviation, deviation**2
        membership = (part == np.arange(parts)[:, None]) * weights
        return np.tensordot(membership, np.stack(np.broadcast_arrays(*terms), axis=-1), 1)

    def totals(self, sums: FloatArray) -> "NumberTotals":
        return NumberTotals(*np.moveaxis(sums, -1, 0))


class NumberTotals(NamedTuple):
    """Weighted sums over scored rows. Deviations are those of the labels from the centre."""

    weight: FloatArray
    absolute_error: FloatArray
    squared_error: FloatArray
    deviation: FloatArray
    squared_deviation: FloatArray


def _as_numbers(y: Any) -> FloatArray:
    name = _name_for_messages(y)
    given = np.asarray(y)
    if given.ndim != 1:
        raise InputError(f"y should be a 1d array of numbers, not of shape {given.shape}.")
    if given.dtype.kind in "cmM":
        raise InputError(f"The target {name}holds times or complex numbers; give plain numbers.")
    labels: FloatArray = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(float, copy=True)
    if len(bad := np.flatnonzero(~(np.abs(labels) <= MAX_TARGET))):
        found = "NaN" if pd.isna(given[bad[0]]) else quoted(given[bad[0]])
        raise InputError(
            f"The target {name}is {found} in row {bad[0]}, but regression needs numbers "
            f"under {MAX_TARGET:g} in size; correct the row or leave it out."
        )
    return labels


TARGETS: dict[str, type[Target]] = {
    ClassificationTarget.task: ClassificationTarget,
    RegressionTarget.task: RegressionTarget,
}


def target_kind(task: str) -> type[Target]:
    if task not in TARGETS:
        raise InputError(f"Unknown task {task!r}: choose {' or '.join(TARGETS)}.")
    return TARGETS[task]
