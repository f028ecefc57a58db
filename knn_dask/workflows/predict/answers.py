"""The columns and the counts that depend on the task: one maker for classes, one for numbers."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer
from knn_dask.engine.model import Model
from knn_dask.inspection.conformal import ConformalIntervals, ConformalSets
from knn_dask.inspection.decisions import DecisionPolicy, expected_scores
from knn_dask.tables.columns.nominal import MISSING
from knn_dask.tables.files.queries import EncodedQueries
from knn_dask.tables.targets import Target
from knn_dask.workflows.predict.class_scores import ClassScore, ClassSums
from knn_dask.workflows.predict.counts import ChunkCounts
from knn_dask.workflows.predict.extras import Extras
from knn_dask.workflows.predict.number_scores import NumberScore, NumberSums

Columns = dict[str, pa.Array | NDArray[Any]]


@dataclass(frozen=True)
class ClassAnswers:
    classes: NDArray[Any]
    extras: Extras
    policy: DecisionPolicy
    conformal: ConformalSets | None

    @classmethod
    def of(cls, model: Model, extras: Extras) -> Self:
        policy = DecisionPolicy.from_options(model.target, extras.cost, extras.threshold)
        sets = None if extras.coverage is None else ConformalSets.fit(model, extras.coverage)
        return cls(model.classes, extras, policy, sets)

    def __call__(self, queries: EncodedQueries, answer: Answer) -> tuple[Columns, ChunkCounts]:
        proba, extras = answer["proba"], self.extras
        chosen = self.policy.choose(proba)
        answered = answer["margin"] >= (extras.abstain_below or 0)
        columns: Columns = {
            "prediction": pa.array(self.classes).take(pa.array(chosen, mask=~answered))
        }
        columns |= self._per_class("proba", proba)
        if extras.margin or extras.abstain_below is not None:
            columns["margin"] = answer["margin"]
        if extras.abstain_below is not None:
            columns["abstained"] = ~answered
        if extras.triples:
            columns |= self._per_class("truth", answer["truth"])
            columns |= {name: answer[name] for name in ("indeterminacy", "falsity")}
        sets = None if self.conformal is None else self.conformal.members(queries.values, answer)
        if sets is not None:
            columns |= self._per_class("in_set", sets)
        counts = ChunkCounts(abstained=int(np.count_nonzero(~answered)))
        counts.predicted = Counter(dict(enumerate(np.bincount(chosen[answered]).tolist())))
        if queries.truth is not None:
            scored = answered & (queries.truth != MISSING)
            sets = None if sets is None else sets[scored]
            counts.class_sums = ClassSums.of(
                queries.truth[scored], chosen[scored], proba[scored], sets
            )
        return columns, counts

    def predictions(self, counts: ChunkCounts) -> list[tuple[Any, int]]:
        return [(label, counts.predicted[j]) for j, label in enumerate(self.classes.tolist())]

    def score(self, counts: ChunkCounts) -> ClassScore | None:
        if counts.class_sums is None:
            return None
        costs = self.policy.costs if self.extras.cost else None
        return counts.class_sums.score(self.classes.tolist(), costs, self.conformal is not None)

    def expected(self, model: Model, in_period_share: float) -> dict[str, float]:
        """The scores of the held-out rows, when they are decided as these rows were."""
        policy = self.policy if self.extras.cost or self.extras.threshold else None
        return expected_scores(model, policy, self.extras.abstain_below or 0, in_period_share)

    def _per_class(self, prefix: str, values: NDArray[Any]) -> Columns:
        return {f"{prefix}_{label}": values[:, j] for j, label in enumerate(self.classes.tolist())}


@dataclass(frozen=True)
class NumberAnswers:
    """`mean` is that of the training labels; it is found only if there are labels to score."""

    target: Target
    mean: float
    conformal: ConformalIntervals | None

    @classmethod
    def of(cls, model: Model, extras: Extras, labelled: bool) -> Self:
        target, mean = model.target, np.nan
        if labelled:
            training = model.training_dataset()
            mean = target.constant_answer(training.labels, training.metadata.weights).item()
        intervals = (
            None if extras.coverage is None else ConformalIntervals.fit(model, extras.coverage)
        )
        return cls(target, mean, intervals)

    def __call__(self, queries: EncodedQueries, answer: Answer) -> tuple[Columns, ChunkCounts]:
        predictions = answer["prediction"]
        columns: Columns = {"prediction": predictions}
        bounds = None if self.conformal is None else self.conformal.bounds(queries.values, answer)
        if bounds is not None:
            columns |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
        if queries.truth is None:
            return columns, ChunkCounts()
        scored = ~np.isnan(queries.truth)
        bounds = None if bounds is None else bounds[scored]
        sums = NumberSums.of(
            self.target, queries.truth[scored], predictions[scored], self.mean, bounds
        )
        return columns, ChunkCounts(number_sums=sums)

    def predictions(self, counts: ChunkCounts) -> list[tuple[Any, int]]:
        return []

    def score(self, counts: ChunkCounts) -> NumberScore | None:
        sums = counts.number_sums
        return None if sums is None else sums.score(self.conformal is not None)

    def expected(self, model: Model, in_period_share: float) -> dict[str, float]:
        return expected_scores(model, in_period_share=in_period_share)
