"""The output of a prediction run: its options, and the columns made from the model's answers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.inspection.conformal import ConformalIntervals, ConformalSets, check_coverage
from knn_dask.inspection.contributions import BASE_VALUE, COLUMNS, NEIGHBORS, Contributor
from knn_dask.inspection.decisions import DecisionPolicy, expected_scores
from knn_dask.inspection.explanation import Explainer, answer_and_baseline, predicted_elements
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.feature_statistics import ShiftCheck
from knn_dask.inspection.requirements import Gate
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.columns.nominal import MISSING
from knn_dask.tables.files.queries import EncodedQueries
from knn_dask.tables.names import unused_name
from knn_dask.tables.targets import Target, require_classes
from knn_dask.workflows.predict.input import EncodedChunk, PredictionInput
from knn_dask.workflows.predict.sample import SearchedSample
from knn_dask.workflows.predict.scores import (
    ChunkCounts,
    ClassifierScores,
    ClassifierSums,
    RegressorScores,
    RegressorSums,
)

OutputColumns = dict[str, pa.Array | NDArray[Any]]


@dataclass(frozen=True)
class OutputOptions:
    """How predictions are decided, and which columns to add to them and the probabilities."""

    #: Add the highest probability minus the second highest.
    margin: bool = False
    #: Leave the prediction empty where that margin is smaller than this.
    abstain_below: float | None = None
    #: Add the neutrosophic truth, indeterminacy and falsity.
    triples: bool = False
    #: Add this many of the training rows that weighed most.
    explain: int = 0
    #: Add each column's part in the answer, with the base value and the neighbours' part.
    contributions: bool = False
    #: By class, the cost of missing it and the probability from which it is predicted.
    cost: Mapping[str, float] = field(default_factory=dict)
    threshold: Mapping[str, float] = field(default_factory=dict)
    #: Add conformal sets or intervals that hold the truth for this share of rows.
    coverage: float | None = None
    #: Add whether each row is unlike the training rows.
    unfamiliar: bool = False

    def __post_init__(self) -> None:
        if self.abstain_below is not None and not 0 <= self.abstain_below <= 1:
            raise InputError(
                f"--abstain-below takes a margin from 0 to 1, not {self.abstain_below}."
            )
        if self.explain < 0:
            raise InputError(f"--explain takes a number of rows, not {self.explain}.")
        if self.coverage is not None:
            check_coverage(self.coverage)

    def check(self, target: Target) -> None:
        """Refuse the options for classification if the target is a number."""
        asked = {
            "--margin": self.margin,
            "--abstain-below": self.abstain_below is not None,
            "--triples": self.triples,
            "--cost": bool(self.cost),
            "--threshold": bool(self.threshold),
        }
        for option in filter(asked.get, asked):
            require_classes(target, option)


@dataclass(frozen=True)
class PredictionLimits:
    """Predictions are held back if too many rows are unfamiliar or the scores fail the gate."""

    max_unfamiliar: float | None = None
    gate: Gate = field(default_factory=Gate)

    def __post_init__(self) -> None:
        if self.max_unfamiliar is not None and not 0 <= self.max_unfamiliar <= 1:
            raise InputError(
                f"--max-unfamiliar takes a share from 0 to 1, not {self.max_unfamiliar}."
            )


class ClassifierOutput:
    """The output columns, counts and scores of a classifier."""

    def __init__(self, model: Model, options: OutputOptions) -> None:
        self.classes = model.classes
        self.options = options
        self.policy = DecisionPolicy.from_options(model.target, options.cost, options.threshold)
        self.conformal = (
            None if options.coverage is None else ConformalSets.fit(model, options.coverage)
        )

    def __call__(
        self, queries: EncodedQueries, answer: Answer
    ) -> tuple[OutputColumns, ChunkCounts]:
        proba = answer["proba"]
        options = self.options
        chosen = self.policy.choose(proba)
        answered = answer["margin"] >= (options.abstain_below or 0)
        columns: OutputColumns = {
            "prediction": pa.array(self.classes).take(pa.array(chosen, mask=~answered))
        }
        columns |= self._per_class("proba", proba)
        if options.margin or options.abstain_below is not None:
            columns["margin"] = answer["margin"]
        if options.abstain_below is not None:
            columns["abstained"] = ~answered
        if options.triples:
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
            counts.class_sums = ClassifierSums.from_rows(
                queries.truth[scored], chosen[scored], proba[scored], sets
            )
        return columns, counts

    def explained_elements(self, answer: Answer) -> IntArray:
        """The class that is predicted, which a cost or a threshold may make an unlikely one."""
        return self.policy.choose(answer["proba"])

    def score(self, counts: ChunkCounts) -> ClassifierScores | None:
        if counts.class_sums is None:
            return None
        costs = self.policy.costs if self.options.cost else None
        return counts.class_sums.score(self.classes.tolist(), costs, self.conformal is not None)

    def held_out_scores(self, model: Model, in_period_share: float) -> dict[str, float]:
        """The scores of the held-out rows, under the same decision policy."""
        policy = self.policy if self.options.cost or self.options.threshold else None
        return expected_scores(model, policy, self.options.abstain_below or 0, in_period_share)

    def _per_class(self, prefix: str, values: NDArray[Any]) -> OutputColumns:
        return {f"{prefix}_{label}": values[:, j] for j, label in enumerate(self.classes.tolist())}


class RegressorOutput:
    """The output columns, counts and scores of a regressor."""

    def __init__(self, model: Model, options: OutputOptions, labelled: bool) -> None:
        self.target = model.target
        self.training_mean = np.nan  # It is needed only to score labelled input.
        if labelled:
            training = model.training_dataset()
            weights = training.metadata.weights
            self.training_mean = self.target.constant_answer(training.labels, weights).item()
        coverage = options.coverage
        self.conformal = None if coverage is None else ConformalIntervals.fit(model, coverage)

    def __call__(
        self, queries: EncodedQueries, answer: Answer
    ) -> tuple[OutputColumns, ChunkCounts]:
        predictions = answer["prediction"]
        columns: OutputColumns = {"prediction": predictions}
        bounds = None if self.conformal is None else self.conformal.bounds(queries.values, answer)
        if bounds is not None:
            columns |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
        if queries.truth is None:
            return columns, ChunkCounts()
        scored = ~np.isnan(queries.truth)
        bounds = None if bounds is None else bounds[scored]
        sums = RegressorSums.from_rows(
            self.target, queries.truth[scored], predictions[scored], self.training_mean, bounds
        )
        return columns, ChunkCounts(number_sums=sums)

    def explained_elements(self, answer: Answer) -> IntArray:
        return predicted_elements(answer)

    def score(self, counts: ChunkCounts) -> RegressorScores | None:
        sums = counts.number_sums
        return None if sums is None else sums.score(self.conformal is not None)

    def held_out_scores(self, model: Model, in_period_share: float) -> dict[str, float]:
        return expected_scores(model, in_period_share=in_period_share)


class PartBuilder:
    """Turns the model's answer for a chunk into a part of the output. It is sent to workers."""

    def __init__(
        self,
        model: Model,
        options: OutputOptions,
        limits: PredictionLimits,
        source: PredictionInput,
    ) -> None:
        options.check(model.target)
        self.options = options
        self.id_types = source.id_types
        self.task_output: ClassifierOutput | RegressorOutput
        if model.target.n_classes:
            self.task_output = ClassifierOutput(model, options)
        else:
            self.task_output = RegressorOutput(model, options, labelled=source.target is not None)
        self.shift_check = ShiftCheck.from_model(model)
        find_unfamiliar = options.unfamiliar or model.neighborhoods is not None
        self.familiarity = Familiarity.from_model(model) if find_unfamiliar else None
        self.explainer = Explainer.from_model(model) if options.explain else None
        self.contributor = Contributor.from_model(model) if options.contributions else None
        #: Whether every row is searched. Otherwise only a sample is, to find unfamiliar rows.
        self.searches_all = (
            model.rows_have_weight
            or options.unfamiliar
            or options.explain > 0
            or options.coverage is not None
            or limits.max_unfamiliar is not None
        )
        # Kept only if rows of the training period have an estimate of their own.
        self.estimate = model.estimate if model.estimate and model.estimate.same_period else None

    def required_outputs(self) -> Outputs:
        """What the model must compute for each query."""
        return Outputs(
            nearest_distance=self.searches_all,
            disagreement=isinstance(self.task_output.conformal, ConformalIntervals),
            n_heaviest=self.options.explain,
            neutrosophic=self.options.triples,
        )

    def build(
        self,
        chunk: EncodedChunk,
        answer: Answer,
        neighbors: Rows | None,
        sample: SearchedSample | None,
    ) -> tuple[pa.Table, ChunkCounts]:
        """The part and its counts. `neighbors` are the training rows that explain the answer."""
        queries = chunk.queries
        results, counts = self.task_output(queries, answer)
        counts.rows = len(chunk.positions)
        counts.set_aside = len(chunk.bad_rows)
        counts.bad_rows = chunk.bad_rows
        counts.missing = Counter(queries.missing)
        counts.unseen = Counter(queries.unseen)
        counts.examples = queries.examples
        counts.histograms = self.shift_check.count(queries.values)
        if self.familiarity is not None and sample is not None:
            unfamiliar = self.familiarity.unfamiliar(sample.rows.values, sample.answer)
            counts.searched_rows = sample.rows.number.tolist()
            counts.unfamiliar_rows = sample.rows.number[unfamiliar].tolist()
        elif self.familiarity is not None:
            unfamiliar = self.familiarity.unfamiliar(queries.values, answer)
            counts.unfamiliar = int(np.count_nonzero(unfamiliar))
            if self.options.unfamiliar:
                results["unfamiliar"] = unfamiliar
        if self.estimate is not None:
            counts.in_period = int(self.estimate.in_period(queries.values).sum())
        if self.explainer or self.contributor:
            results |= self._explanation_columns(queries.values, answer, neighbors)
        columns: OutputColumns = {"row": chunk.positions}
        for (name, dtype), cells in zip(self.id_types.items(), queries.ids, strict=True):
            columns[unused_name(name, [*columns, *results])] = cells.cast(dtype)
        return pa.table(columns | results), counts

    def _explanation_columns(
        self, queries: FloatArray, answer: Answer, neighbors: Rows | None
    ) -> OutputColumns:
        elements = self.task_output.explained_elements(answer)
        columns: OutputColumns = {}
        if "baseline" in answer:
            columns["answer"], columns["baseline"] = answer_and_baseline(answer, elements)
        if self.contributor is not None:
            parts = self.contributor.split(queries, answer, elements)
            by_column = zip(self.contributor.walker.schema.columns, parts[COLUMNS].T, strict=True)
            columns[BASE_VALUE] = parts[BASE_VALUE]
            columns |= {f"contribution_{column.name}": values for column, values in by_column}
            columns[NEIGHBORS] = parts[NEIGHBORS]
        if self.explainer is not None and neighbors is not None:
            described = self.explainer.describe(queries, answer, elements, neighbors)
            if isinstance(self.task_output, ClassifierOutput):
                # The labels' type cannot be inferred from an empty chunk.
                label_type = pa.array(self.task_output.classes).type
                described["label"] = pa.array(described["label"], label_type)
            columns |= _neighbor_columns(described, answer["neighbor_row"] >= 0)
        return columns


def _neighbor_columns(described: Mapping[str, Any], is_listed: BoolArray) -> OutputColumns:
    """A column for each rank and field, with nulls where a query has fewer neighbours."""
    arrays = {field: pa.array(cells) for field, cells in described.items()}
    positions = np.cumsum(is_listed).reshape(is_listed.shape) - 1
    return {
        f"neighbor_{rank + 1}_{field}": cells.take(
            pa.array(positions[:, rank], mask=~is_listed[:, rank])
        )
        for rank in range(is_listed.shape[1])
        for field, cells in arrays.items()
    }
