"""Scoring predicted classes against the input's labels, by sums that add up over chunks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.inspection.decisions import ClassScores, named_class_scores
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, UNSEEN
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation import measures
from knn_dask.validation.measures import MEASURES, Scored

#: For the AUC, probabilities are counted in so many levels of log odds, up to this size.
_LEVELS, _WIDEST_LOG_ODDS = 1024, 12.0
#: With more classes the levels are fewer, so that the counts of a chunk stay small.
_MOST_COUNTS, _FEWEST_LEVELS = 1 << 15, 64
#: The measures of probabilities that are means over the rows.
_ROW_MEANS = ("log_loss", "brier", "grade_advantage")


class OneClass(NamedTuple):
    label: Any
    rows: int
    precision: float
    recall: float


@dataclass(frozen=True)
class ClassScore:
    """How the answers compare with the labels in the input. Abstentions are not scored.

    Attributes:
        balanced_accuracy: The mean accuracy of the classes present, unknown labels being one.
        unknown_labels: The rows whose label is no class of the model. They count as wrong, and
            have no part in the measures of probabilities.
        cost: Of all the mistakes, if costs were given.
        covered: The share of the rows whose class is in their set, if sets were asked for.
    """

    rows: int
    accuracy: float
    balanced_accuracy: float
    unknown_labels: int
    auc: float
    log_loss: float
    brier: float
    grade_advantage: float
    kappa: float
    classes: list[OneClass]
    cost: float | None
    covered: float | None

    def by_name(self) -> dict[str, float]:
        """Every measure, by the name that a requirement uses."""
        scores = {
            name: getattr(self, name) for name in measures.measures_of(ClassificationTarget.task)
        }
        for one in self.classes:
            scores |= named_class_scores(one.label, one.precision, one.recall)
        return scores


class ClassSums(NamedTuple):
    """Labels that the model lacks are one more class, after its own.

    Attributes:
        losses: What `ClassificationTarget.sum_losses` gives for the classes that were chosen.
        levels: (classes, 2, levels): the rows of the others, and of the class, at each level of
            its probability.
        row_sums: The sum over the rows of each measure in `_ROW_MEANS`.
    """

    losses: FloatArray
    chosen: FloatArray
    levels: FloatArray
    row_sums: FloatArray
    covered: FloatArray

    @classmethod
    def of(
        cls, codes: IntArray, chosen: IntArray, proba: FloatArray, sets: BoolArray | None
    ) -> "ClassSums":
        """`codes` are the labels' category codes, none of them a gap."""
        n_classes = proba.shape[1]
        known = codes != UNSEEN
        labels = np.where(known, codes - FIRST_CATEGORY, n_classes)
        target = _numbered(n_classes + 1)
        totals = Scored(target, labels, target.true_answers(chosen), np.ones(len(labels))).totals
        losses = np.column_stack([totals.weight, totals.hits, totals.squared_error])
        scored = Scored(_numbered(n_classes), labels[known], proba[known], np.ones(known.sum()))
        means = [MEASURES[name].score(scored) if known.any() else 0.0 for name in _ROW_MEANS]
        covered = 0 if sets is None else sets[known, labels[known]].sum()
        counts = np.bincount(chosen, minlength=n_classes + 1).astype(float)
        return cls(
            losses, counts, _levels(scored), np.array(means) * known.sum(), np.array(covered)
        )

    def score(
        self, labels: list[Any], costs: FloatArray | None, has_sets: bool
    ) -> ClassScore | None:
        totals = _numbered(len(self.losses)).totals(self.losses)._replace(class_weight=1.0)
        if not (rows := int(totals.weight.sum())):
            return None
        unknown = int(totals.weight[-1])
        _, precision, recall = ClassScores.from_totals(totals.weight, self.chosen, totals.hits)
        columns = totals.weight.astype(int).tolist(), precision.tolist(), recall.tolist()
        means = self.row_sums / (rows - unknown or np.nan)
        return ClassScore(
            rows=rows,
            accuracy=float(measures.accuracy(totals)),
            balanced_accuracy=float(measures.balanced_accuracy(totals)),
            unknown_labels=unknown,
            auc=_auc(self.levels),
            kappa=measures.kappa_from_totals(totals, self.chosen),
            classes=list(map(OneClass, labels, *columns)),
            cost=None if costs is None else float((totals.weight - totals.hits) @ [*costs, 1.0]),
            covered=float(self.covered) / rows if has_sets else None,
            **dict(zip(_ROW_MEANS, means.tolist(), strict=True)),
        )


def _numbered(n_classes: int) -> ClassificationTarget:
    return ClassificationTarget(np.arange(n_classes), np.ones(n_classes))


def _levels(scored: Scored) -> FloatArray:
    proba, n_classes = scored.answers, scored.target.n_classes
    count = int(np.clip(_MOST_COUNTS // n_classes, _FEWEST_LEVELS, _LEVELS))
    least = np.exp(-_WIDEST_LOG_ODDS)
    log_odds = np.log(np.maximum(proba, least) / np.maximum(1 - proba, least))
    level = ((log_odds / _WIDEST_LOG_ODDS + 1) / 2 * (count - 2)).round().astype(np.int64)
    level += 2 * count * np.arange(n_classes)
    level[np.arange(len(proba)), scored.labels] += count
    counts = np.bincount(level.ravel(), minlength=n_classes * 2 * count)
    return counts.reshape(n_classes, 2, count).astype(float)


def _auc(levels: FloatArray) -> float:
    """Each level stands for its rows, as one row of that weight."""
    count = levels.shape[-1]
    level = np.tile(np.arange(count, dtype=float), 2)
    answers, is_class = np.column_stack([-level, level]), np.repeat([0, 1], count)
    areas = [
        measures.macro_auc(Scored(_numbered(2), is_class, answers, counts.ravel()))
        for counts in levels
        if counts.sum(axis=1).all()
    ]
    return float(np.mean(areas)) if areas else np.nan
