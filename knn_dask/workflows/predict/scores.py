"""Counts and scores of a prediction run, kept as sums that add up over chunks."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.inspection.decisions import ClassScores, named_class_scores
from knn_dask.inspection.feature_statistics import Histograms
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, UNSEEN
from knn_dask.tables.files.queries import MAX_UNSEEN_EXAMPLES
from knn_dask.tables.targets import ClassificationTarget, NumberTotals, RegressionTarget, Target
from knn_dask.validation import measures
from knn_dask.validation.measures import MEASURES, Scored
from knn_dask.workflows.predict.input import BadRow

#: The AUC is computed from histograms of log odds, which are clipped to this size.
MAX_LOG_ODDS = 12.0
#: With more classes each histogram has fewer bins, so that the counts of a chunk stay small.
MAX_TOTAL_BINS = 1 << 15
MAX_BINS = 1024
MIN_BINS = 64
#: The measures of probabilities that are means over the rows.
_ROW_MEANS = ("log_loss", "brier", "grade_advantage")


class LabelScores(NamedTuple):
    label: Any
    rows: int
    precision: float
    recall: float


@dataclass(frozen=True)
class ClassifierScores:
    """The scores of predicted classes against the input's labels, without the abstentions."""

    rows: int
    accuracy: float
    #: The mean recall of the classes present. All unknown labels count as one class.
    balanced_accuracy: float
    #: The rows whose label the model lacks. They count as wrong; their probabilities are ignored.
    unknown_labels: int
    auc: float
    log_loss: float
    brier: float
    grade_advantage: float
    kappa: float
    classes: list[LabelScores]
    #: The total cost of the mistakes, if costs were given.
    cost: float | None
    #: The share of rows whose label is in their conformal set, if sets were asked for.
    covered: float | None

    def by_name(self) -> dict[str, float]:
        """Every measure, by the name that a requirement uses."""
        names = measures.measures_of(ClassificationTarget.task)
        scores = {name: getattr(self, name) for name in names}
        for one in self.classes:
            scores |= named_class_scores(one.label, one.precision, one.recall)
        return scores


class ClassifierSums(NamedTuple):
    """The sums behind the classification scores. Unknown labels form one extra, last class."""

    #: `ClassificationTarget.sum_losses` of the predicted classes.
    losses: FloatArray
    chosen: FloatArray
    #: Shape (classes, 2, bins): each class's log odds, for its negative and its positive rows.
    histograms: FloatArray
    #: The sum over the rows of each measure in `_ROW_MEANS`.
    row_sums: FloatArray
    covered: FloatArray

    @classmethod
    def from_rows(
        cls, codes: IntArray, chosen: IntArray, proba: FloatArray, sets: BoolArray | None
    ) -> "ClassifierSums":
        """`codes` are the labels' category codes, none of them missing."""
        n_classes = proba.shape[1]
        known = codes != UNSEEN
        labels = np.where(known, codes - FIRST_CATEGORY, n_classes)
        target = _target_with_classes(n_classes + 1)
        totals = Scored(target, labels, target.true_answers(chosen), np.ones(len(labels))).totals
        losses = np.column_stack([totals.weight, totals.hits, totals.squared_error])
        scored = Scored(
            _target_with_classes(n_classes), labels[known], proba[known], np.ones(known.sum())
        )
        means = [MEASURES[name].score(scored) if known.any() else 0.0 for name in _ROW_MEANS]
        covered = 0 if sets is None else sets[known, labels[known]].sum()
        counts = np.bincount(chosen, minlength=n_classes + 1).astype(float)
        row_sums = np.array(means) * known.sum()
        return cls(losses, counts, _log_odds_histograms(scored), row_sums, np.array(covered))

    def score(
        self, labels: list[Any], costs: FloatArray | None, has_sets: bool
    ) -> ClassifierScores | None:
        target = _target_with_classes(len(self.losses))
        totals = target.totals(self.losses)._replace(class_weight=1.0)
        if not (rows := int(totals.weight.sum())):
            return None
        unknown = int(totals.weight[-1])
        _, precision, recall = ClassScores.from_totals(totals.weight, self.chosen, totals.hits)
        columns = totals.weight.astype(int).tolist(), precision.tolist(), recall.tolist()
        means = self.row_sums / (rows - unknown or np.nan)
        return ClassifierScores(
            rows=rows,
            accuracy=float(measures.accuracy(totals)),
            balanced_accuracy=float(measures.balanced_accuracy(totals)),
            unknown_labels=unknown,
            auc=_histogram_auc(self.histograms),
            kappa=measures.kappa_from_totals(totals, self.chosen),
            classes=list(map(LabelScores, labels, *columns)),
            cost=None if costs is None else float((totals.weight - totals.hits) @ [*costs, 1.0]),
            covered=float(self.covered) / rows if has_sets else None,
            **dict(zip(_ROW_MEANS, means.tolist(), strict=True)),
        )


def _target_with_classes(n_classes: int) -> ClassificationTarget:
    return ClassificationTarget(np.arange(n_classes), np.ones(n_classes))


def _log_odds_histograms(scored: Scored) -> FloatArray:
    proba, n_classes = scored.answers, scored.target.n_classes
    n_bins = int(np.clip(MAX_TOTAL_BINS // n_classes, MIN_BINS, MAX_BINS))
    floor = np.exp(-MAX_LOG_ODDS)
    log_odds = np.log(np.maximum(proba, floor) / np.maximum(1 - proba, floor))
    bins = ((log_odds / MAX_LOG_ODDS + 1) / 2 * (n_bins - 2)).round().astype(np.int64)
    bins += 2 * n_bins * np.arange(n_classes)
    bins[np.arange(len(proba)), scored.labels] += n_bins
    counts = np.bincount(bins.ravel(), minlength=n_classes * 2 * n_bins)
    return counts.reshape(n_classes, 2, n_bins).astype(float)


def _histogram_auc(histograms: FloatArray) -> float:
    """The macro AUC, with each bin treated as one row that is weighted by its count."""
    n_bins = histograms.shape[-1]
    bins = np.tile(np.arange(n_bins, dtype=float), 2)
    answers = np.column_stack([-bins, bins])
    is_positive = np.repeat([0, 1], n_bins)
    areas = [
        measures.macro_auc(Scored(_target_with_classes(2), is_positive, answers, counts.ravel()))
        for counts in histograms
        if counts.sum(axis=1).all()
    ]
    return float(np.mean(areas)) if areas else np.nan


@dataclass(frozen=True)
class RegressorScores:
    """The scores of predicted numbers against the input's labels."""

    rows: int
    rmse: float
    mae: float
    r2: float
    #: The errors of always predicting the training mean.
    baseline_rmse: float
    baseline_mae: float
    #: The share of rows whose label is in their interval, if intervals were asked for.
    covered: float | None

    def by_name(self) -> dict[str, float]:
        """Every measure, by the name that a requirement uses."""
        return {name: getattr(self, name) for name in measures.measures_of(RegressionTarget.task)}


class RegressorSums(NamedTuple):
    """The sums behind the regression scores, for the predictions and for the training mean."""

    losses: FloatArray
    covered: FloatArray

    @classmethod
    def from_rows(
        cls,
        target: Target,
        labels: FloatArray,
        predictions: FloatArray,
        mean: float,
        bounds: FloatArray | None,
    ) -> "RegressorSums":
        answers = np.column_stack([predictions, np.full(len(labels), mean)])[..., None]
        one_part = np.zeros(len(labels), np.int64)
        losses = target.sum_losses(answers, labels, np.ones(len(labels)), one_part, 1)[0]
        inside = False if bounds is None else (bounds[:, 0] <= labels) & (labels <= bounds[:, 1])
        return cls(losses, np.array(np.sum(inside)))

    def score(self, has_intervals: bool) -> RegressorScores | None:
        own, of_mean = (NumberTotals(*sums) for sums in self.losses)
        if not (rows := int(own.weight)):
            return None
        return RegressorScores(
            rows=rows,
            rmse=float(measures.root_mean_squared_error(own)),
            mae=float(measures.mean_absolute_error(own)),
            r2=float(measures.r_squared(own)),
            baseline_rmse=float(measures.root_mean_squared_error(of_mean)),
            baseline_mae=float(measures.mean_absolute_error(of_mean)),
            covered=float(self.covered) / rows if has_intervals else None,
        )


_Sums = TypeVar("_Sums", ClassifierSums, RegressorSums)


@dataclass
class ChunkCounts:
    """Counts that add up over chunks. Each part stores its own, under these field names."""

    rows: int = 0
    abstained: int = 0
    unfamiliar: int = 0
    #: If only a sample is searched: the positions of the searched rows, and of the unfamiliar ones.
    searched_rows: list[int] = field(default_factory=list)
    unfamiliar_rows: list[int] = field(default_factory=list)
    #: The rows from the training period, if the model has a separate estimate for those.
    in_period: int = 0
    set_aside: int = 0
    #: In a neighbour join: the pairs that were found, and the rows that are in none.
    pairs: int = 0
    without_neighbors: int = 0
    #: The rows predicted as each class, by class index.
    predicted: Counter[int] = field(default_factory=Counter)
    #: By column: missing values, unseen categories, and examples of the latter.
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    histograms: Histograms | None = None
    class_sums: ClassifierSums | None = None
    number_sums: RegressorSums | None = None
    #: Kept for a single chunk only: `add` leaves them out.
    bad_rows: list[BadRow] = field(default_factory=list)

    def add(self, other: "ChunkCounts") -> None:
        self.rows += other.rows
        self.abstained += other.abstained
        self.unfamiliar += other.unfamiliar
        self.searched_rows += other.searched_rows
        self.unfamiliar_rows += other.unfamiliar_rows
        self.in_period += other.in_period
        self.set_aside += other.set_aside
        self.pairs += other.pairs
        self.without_neighbors += other.without_neighbors
        self.predicted.update(other.predicted)
        self.missing.update(other.missing)
        self.unseen.update(other.unseen)
        for column, more in other.examples.items():
            examples = {*self.examples.get(column, ()), *more}
            self.examples[column] = sorted(examples)[:MAX_UNSEEN_EXAMPLES]
        if self.histograms and other.histograms:
            self.histograms = self.histograms.plus(other.histograms)
        elif other.histograms:
            self.histograms = other.histograms
        self.class_sums = _add_sums(self.class_sums, other.class_sums)
        self.number_sums = _add_sums(self.number_sums, other.number_sums)

    def to_json(self) -> str:
        return json.dumps(vars(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: bytes) -> "ChunkCounts":
        stored = json.loads(text)
        typed = {
            "predicted": Counter({int(index): n for index, n in stored["predicted"].items()}),
            "histograms": _tuple_of_arrays(Histograms, stored["histograms"]),
            "class_sums": _tuple_of_arrays(ClassifierSums, stored["class_sums"]),
            "number_sums": _tuple_of_arrays(RegressorSums, stored["number_sums"]),
            "bad_rows": [BadRow(*bad) for bad in stored["bad_rows"]],
        }
        return cls(**stored | typed)


def _add_sums(first: _Sums | None, second: _Sums | None) -> _Sums | None:
    if first is None or second is None:
        return first or second
    return type(first)(*map(np.add, first, second))


def _tuple_of_arrays(kind: type, stored: list[Any] | None) -> Any:
    return None if stored is None else kind(*map(np.array, stored))
