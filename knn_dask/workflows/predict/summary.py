"""What a prediction run did and met, and whether its result may be published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from knn_dask.common.errors import InputError
from knn_dask.engine.model import Model
from knn_dask.inspection.decisions import class_weight_notes, rare_label
from knn_dask.inspection.feature_statistics import Shift
from knn_dask.inspection.requirements import HeldBackError, Requirement, failures
from knn_dask.inspection.updates import refit_reasons
from knn_dask.workflows.predict.class_scores import ClassScore
from knn_dask.workflows.predict.counts import ChunkCounts
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.predict.number_scores import NumberScore
from knn_dask.workflows.predict.output import PartMaker


@dataclass(frozen=True)
class Predicted:
    """What a run did and met.

    Attributes:
        rows: Those that were answered; the `bad_rows` were set aside.
        resumed_rows: The rows that an interrupted run had already answered.
        predictions: The number of rows given to each class, as pairs of label and count.
        missing: The number of gaps in each feature column that has any.
        unseen: Likewise, of the cells with a category that training lacked.
        unseen_examples: A few of those categories.
        unfamiliar: The share of the rows that is, if the model can tell.
        score: Against the target column, if the input has it.
        expected: With a score, what the held-out rows of `fit` score under the same options.
        rare_class: With a score, a class so rare in training that accuracy misleads.
    """

    rows: int
    bad_rows: int
    resumed_rows: int
    abstained: int
    predictions: list[tuple[Any, int]]
    missing: dict[str, int]
    unseen: dict[str, int]
    unseen_examples: dict[str, list[str]]
    shifted: list[Shift]
    unfamiliar: float | None
    target: str | None
    score: ClassScore | NumberScore | None
    expected: dict[str, float] | None
    rare_class: str | None
    notes: list[str]

    @classmethod
    def of(
        cls,
        counts: ChunkCounts,
        resumed_rows: int,
        model: Model,
        source: PredictionInput,
        maker: PartMaker,
    ) -> Self:
        def in_order(by_column: dict[str, Any]) -> dict[str, Any]:
            return {name: by_column[name] for name in source.features if name in by_column}

        notes = [*source.notes, *class_weight_notes(model)]
        conformal = maker.answers.conformal
        if conformal is not None:
            notes += conformal.notes(model.target)
        if reasons := refit_reasons(model):
            notes.append(f"A refit is due: {'; '.join(reasons)}.")
        score = maker.answers.score(counts)
        in_period_share = counts.in_period / max(counts.rows, 1)
        return cls(
            rows=counts.rows,
            bad_rows=counts.set_aside,
            resumed_rows=resumed_rows,
            abstained=counts.abstained,
            predictions=maker.answers.predictions(counts),
            missing=in_order(counts.missing),
            unseen=in_order(counts.unseen),
            unseen_examples=in_order(counts.examples),
            shifted=maker.shift_check.shifts(counts.histograms) if counts.histograms else [],
            unfamiliar=counts.unfamiliar / max(counts.rows, 1) if maker.familiarity else None,
            target=source.target,
            score=score,
            expected=None if score is None else maker.answers.expected(model, in_period_share),
            rare_class=None if score is None else rare_label(model),
            notes=notes,
        )


class PredictionsHeldBackError(HeldBackError):
    """`predicted` says what the run found."""

    def __init__(self, message: str, predicted: Predicted) -> None:
        super().__init__(message)
        self.predicted = predicted


def hold_back_if_bad(
    done: Predicted, most: float | None, requirements: Sequence[Requirement]
) -> None:
    """`most` is the largest share of unfamiliar rows that is allowed."""
    reasons = []
    if most is not None and done.unfamiliar is not None and done.unfamiliar > most:
        reasons.append(
            f"{done.unfamiliar:.1%} of the rows are unfamiliar, over the most allowed, {most:.1%}"
        )
    if requirements:
        if done.score is None:
            raise InputError("A required score needs labels, but no answered row has one.")
        reasons += [f"the {reason}" for reason in failures(requirements, done.score.by_name())]
    if reasons:
        raise PredictionsHeldBackError(
            f"The predictions were held back: {', and '.join(reasons)}. Any earlier ones stay.",
            done,
        )
