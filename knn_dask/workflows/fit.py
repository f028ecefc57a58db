"""From a labelled file to a model folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.base import clone

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.data.targets.registry import target_kind
from knn_dask.engine.dataset import Dataset
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.by_name import AUTO, COMMON_SETTINGS, make_estimator, predicts_numbers
from knn_dask.estimators.saving.folder import as_saved
from knn_dask.estimators.saving.saved import FORMAT_VERSION, KIND, Origin
from knn_dask.estimators.saving.writing import write_saved
from knn_dask.estimators.single import SingleRule
from knn_dask.io.request import TableRequest
from knn_dask.io.table import Table
from knn_dask.storage.folders import publish
from knn_dask.validation.estimate import Estimate
from knn_dask.validation.rule_estimate import guarded
from knn_dask.validation.subjects import grouped_by, subject_feature
from knn_dask.validation.task import class_needs
from knn_dask.workflows.training import TrainingTable, check_shard_rows, open_training


class BySubject(NamedTuple):
    """The estimate for new values of a `column` that looks like repeated subjects."""

    column: str
    estimate: Estimate


@dataclass(frozen=True)
class Fitted:
    """A saved estimator and what it learned from. To predict from shards, load the folder."""

    estimator: Estimator
    table: TrainingTable
    #: The missing cells of each column.
    gaps: list[int]
    by_subject: BySubject | None


def fit(request: TableRequest, model: PathLike, rule: str = AUTO, /, **settings: Any) -> Fitted:
    """Fit a rule to a table and publish the model. A setting given as a list is searched."""
    _check_before_reading(request, rule, settings)
    needs_classes = class_needs(None if predicts_numbers(rule) else rule, settings)
    with (
        publish(model, KIND, FORMAT_VERSION, request.inputs) as folder,
        open_training(request, folder, needs_classes, all_features=rule == AUTO) as table,
    ):
        estimator = _fit(table.dataset, rule, settings)
        estimator.origin_ = Origin(table.target, table.options.missing, table.options.date_order)
        write_saved(as_saved(estimator), folder)
        return Fitted(estimator, table, table.dataset.gaps(), _by_subject(estimator, table.dataset))


def _check_before_reading(request: TableRequest, rule: str, settings: Mapping[str, Any]) -> None:
    """So that a typing mistake claims no folder and costs no time."""
    make_estimator(rule, **_first_values(settings))
    check_shard_rows(request)
    if request.task is not None:
        target_kind(request.task)
    header = Table(request.path, request.options)
    named = {"--target": [request.target] if request.target else [], "--drop": request.drop}
    named |= {option: [name] for option, name in request.row_columns.items()}
    for option, names in (named | {"--keep": request.keep}).items():
        header.require(names, option)


def _first_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: one[0] if isinstance(one, list) else one for name, one in settings.items()}


def _fit(dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Estimator:
    estimator = make_estimator(rule, dataset.target.task, **_first_values(settings))
    if not any(isinstance(values, list) for values in settings.values()):
        return estimator.fit_dataset(dataset)
    if not isinstance(estimator, SingleRule) or estimator.n_neighbors == "meta":
        raise InputError(
            "A list of values is searched by a sweep: not with --rule auto or -k meta."
        )
    own = {name: value for name, value in settings.items() if name not in COMMON_SETTINGS}
    outlook = guarded(dataset)
    tuning = estimator.sweeper().search(outlook.dataset, rule, own)
    best = make_estimator(rule, dataset.target.task, **{**settings, **tuning.sweep.settings})
    assert isinstance(best, SingleRule)
    return best.fit_tuned(dataset, outlook, tuning)


def _by_subject(estimator: Estimator, dataset: Dataset) -> BySubject | None:
    if dataset.facts.groups is not None or len(dataset.schema.columns) < 2:
        return None
    if (feature := subject_feature(dataset)) is None:
        return None
    estimate = clone(estimator).fit_dataset(grouped_by(dataset, feature)).estimate()
    column = dataset.schema.columns[dataset.schema.features[feature].column]
    return None if estimate is None else BySubject(column.name, estimate)
