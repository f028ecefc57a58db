"""From a labelled file to a model folder."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, BinaryIO, NamedTuple

from sklearn.base import clone

from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Origin
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.statistics import Estimate
from knn_dask.estimators.base import Estimator, complete_model, estimate_of, fit_dataset
from knn_dask.estimators.by_name import AUTO, COMMON_SETTINGS, make_estimator, predicts_numbers
from knn_dask.estimators.saving import as_saved
from knn_dask.estimators.single_rule import SingleRule, fit_tuned, sweeper_of
from knn_dask.inspection.decisions import expected_scores
from knn_dask.inspection.requirements import Gate, HeldBackError, Requirement, failures
from knn_dask.persistence.reading import read_expected_scores
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, write_saved
from knn_dask.storage.folders import open_folder, publish, publish_file
from knn_dask.storage.locations import Location, PathLike
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.targets import target_kind
from knn_dask.validation.checks import (
    SubjectCandidate,
    group_by_subject,
    leakage_notes,
    what_needs_classes,
)
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.workflows.source_files import (
    column_unit,
    dropped_columns,
    file_digest,
    source_name,
    training_files,
)
from knn_dask.workflows.training import TrainingTable, check_shard_rows, open_training


class SubjectEstimate(NamedTuple):
    """The estimate for new values of a `column` that looks like repeated subjects."""

    column: str
    estimate: Estimate


@dataclass(frozen=True)
class FitResult:
    """A saved estimator and what it learned from. To predict from shards, load the folder."""

    estimator: Estimator
    table: TrainingTable
    #: The number of missing values in each column.
    missing_counts: list[int]
    by_subject: SubjectEstimate | None
    #: The expected scores of the model that it replaced, if that had the same target.
    replaced: Mapping[str, float] | None


class FitHeldBackError(HeldBackError):
    """The model failed its requirements and was not published. `result` describes it."""

    def __init__(self, message: str, result: FitResult) -> None:
        super().__init__(message)
        self.result = result


def fit(
    request: TableRequest,
    model: PathLike,
    rule: str = AUTO,
    report: PathLike | None = None,
    gate: Gate | None = None,
    /,
    **settings: Any,
) -> FitResult:
    """Fit a rule to a table and publish the model. A setting given as a list is searched.

    `report` is an HTML file for a page about the model. If the estimated scores fail the `gate`,
    neither is published and `FitHeldBackError` is raised.
    """
    _check_before_reading(request, rule, settings)
    needs_classes = what_needs_classes(None if predicts_numbers(rule) else rule, settings)
    # Hashed before they are read, so that lines appended meanwhile do not count as learned.
    digests = [file_digest(source, request.options) for source in request.sources()]
    with (
        _report_file(report, model, request) as page,
        publish(model, KIND, FORMAT_VERSION, request.inputs) as folder,
        open_training(request, folder, needs_classes, all_features=rule == AUTO) as table,
    ):
        dataset = table.dataset
        scoring = _first_values(settings).get("scoring")
        requirements = (gate or Gate()).requirements(dataset.target, scoring)
        ids = None if table.ids is None else RowIds.from_series(dataset.numbers, table.ids)
        estimator = _fit(dataset, rule, settings)
        origin = _origin(request, table, digests)
        estimator.model_ = replace(complete_model(estimator), ids=ids, origin=origin)
        fitted = FitResult(
            estimator=estimator,
            by_subject=_estimate_by_subject(estimator, request, table),
            table=replace(table, notes=[*table.notes, *leakage_notes(dataset)]),
            missing_counts=dataset.missing_counts(),
            replaced=_previous_scores(model, table.target),
        )
        if requirements:
            _hold_back_if_bad(fitted, requirements)
        write_saved(as_saved(estimator), folder)
        if page is not None:
            from knn_dask.inspection.report.page import model_page

            page.write(model_page(estimator.model_, table.target))
        return fitted


def _origin(request: TableRequest, table: TrainingTable, digests: list[str]) -> Origin:
    files, dataset = request.open(), table.dataset
    last_row = int(dataset.numbers[-1])
    return Origin(
        target=table.target,
        missing=table.options.missing,
        date_order=table.options.date_order,
        id=request.id,
        weights=request.weights,
        groups=request.groups,
        time=request.time,
        target_unit=None if dataset.target.n_classes else column_unit(files, table.target),
        files=training_files(files, table.target, digests, last_row),
        source=source_name(request.path),
        fitted_on=date.today().isoformat(),
    )


def _report_file(
    report: PathLike | None, model: PathLike, request: TableRequest
) -> AbstractContextManager[BinaryIO | None]:
    if report is None:
        return nullcontext()
    from knn_dask.inspection.report.page import is_our_page

    if not str(report).lower().endswith((".html", ".htm")):
        raise InputError(f"--report takes a name that ends in .html, not {report}.")
    if Location.from_path(model).holds(Location.from_path(report)):
        raise InputError(f"--report {report} lies inside the model folder; choose another path.")
    return publish_file(report, request.inputs, is_our_page)


def _previous_scores(model: PathLike, target: str) -> dict[str, float] | None:
    try:
        previous = read_expected_scores(open_folder(model, KIND, FORMAT_VERSION))
    except InputError:  # There is none, or it is damaged and about to be replaced.
        return None
    return previous.scores if previous.target in (target, None) else None


def _hold_back_if_bad(fitted: FitResult, requirements: list[Requirement]) -> None:
    model = fitted.estimator.model_
    if model.estimate is None:
        reason = "the rows are too few to say how well it will do"
    elif failed := failures(requirements, expected_scores(model)):
        reason = ", and ".join(f"its expected {failure}" for failure in failed)
    else:
        return
    raise FitHeldBackError(f"The model was held back: {reason}. Any earlier one stays.", fitted)


def _check_before_reading(request: TableRequest, rule: str, settings: Mapping[str, Any]) -> None:
    """Check the arguments first, so that a typing mistake locks no folder and costs no time."""
    make_estimator(rule, **_first_values(settings))
    check_shard_rows(request)
    if request.task is not None:
        target_kind(request.task)
    header = request.open()
    named = {"--target": [request.target] if request.target else [], "--drop": request.drop}
    named |= {option: [name] for option, name in request.row_columns.items()}
    for option, names in (named | {"--keep": request.keep}).items():
        header.require(names, option)


def _first_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v[0] if isinstance(v, list) else v for name, v in settings.items()}


def _fit(dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Estimator:
    estimator = make_estimator(rule, dataset.target.task, **_first_values(settings))
    if not any(isinstance(values, list) for values in settings.values()):
        fit_dataset(estimator, dataset)
        return estimator
    if not isinstance(estimator, SingleRule) or estimator.n_neighbors == "meta":
        raise InputError(
            "A list of values is searched by a sweep: not with --rule auto or -k meta."
        )
    grid = {name: value for name, value in settings.items() if name not in COMMON_SETTINGS}
    drift = check_drift(mark_duplicates(dataset))
    tuning = sweeper_of(estimator).search(drift.dataset, rule, grid)
    best = make_estimator(rule, dataset.target.task, **{**settings, **tuning.sweep.settings})
    assert isinstance(best, SingleRule)
    fit_tuned(best, dataset, drift, tuning)
    return best


def _estimate_by_subject(
    estimator: Estimator, request: TableRequest, table: TrainingTable
) -> SubjectEstimate | None:
    """Estimate the scores for new subjects, if a column seems to identify repeated ones.

    Dropped columns are checked too, since rows of one subject still score each other.
    """
    if request.groups is not None:
        return None
    dropped = dropped_columns(request, table.dataset.numbers)
    candidates = [SubjectCandidate.from_cells(name, cells) for name, cells in dropped.items()]
    if table.ids is not None:
        candidates.append(
            SubjectCandidate.from_cells(str(table.ids.name), table.ids, is_identifier=True)
        )
    if (found := group_by_subject(table.dataset, candidates)) is None:
        return None
    column, grouped = found
    for_new_subjects = clone(estimator)
    fit_dataset(for_new_subjects, grouped)
    estimate = estimate_of(for_new_subjects)
    return None if estimate is None else SubjectEstimate(column, estimate)
