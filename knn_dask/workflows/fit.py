"""From a labelled file to a model folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.estimators.base import Classifier
from knn_dask.estimators.by_name import AUTO, COMMON_SETTINGS, make_estimator
from knn_dask.estimators.saving.folder import FORMAT_VERSION, KIND, Origin, write_model
from knn_dask.estimators.single import SingleRuleClassifier
from knn_dask.io.request import TableRequest
from knn_dask.storage.folders import publish
from knn_dask.validation.sweep import Sweep
from knn_dask.workflows.training import TrainingTable, open_training


@dataclass(frozen=True)
class Fitted:
    """A saved estimator and what it learned from. To predict from shards, load the folder."""

    estimator: Classifier
    table: TrainingTable
    #: The missing cells of each column.
    gaps: list[int]


def fit(request: TableRequest, model: PathLike, rule: str = AUTO, /, **settings: Any) -> Fitted:
    """Fit a rule to a table and publish the model. A setting given as a list is searched."""
    searched = {name: values for name, values in settings.items() if isinstance(values, list)}
    estimator = make_estimator(rule, **settings | {name: v[0] for name, v in searched.items()})
    with (
        publish(model, KIND, FORMAT_VERSION, request.inputs) as folder,
        open_training(request, folder) as table,
    ):
        if searched:
            sweep = _search(estimator, rule, settings, table)
            estimator = make_estimator(rule, **{**settings, **sweep.settings})
            assert isinstance(estimator, SingleRuleClassifier)
            estimator.fit_dataset(table.dataset, table.groups, sweep)
        else:
            estimator.fit_dataset(table.dataset, table.groups)
        estimator.origin_ = Origin(table.target, table.options.missing, table.options.date_order)
        write_model(estimator, folder)
        return Fitted(estimator, table, table.dataset.gaps())


def _search(
    estimator: Classifier, rule: str, settings: Mapping[str, Any], table: TrainingTable
) -> Sweep:
    if not isinstance(estimator, SingleRuleClassifier) or estimator.n_neighbors == "meta":
        raise InputError(
            "A list of values is searched by a sweep: not with --rule auto or -k meta."
        )
    own = {name: value for name, value in settings.items() if name not in COMMON_SETTINGS}
    return estimator.sweeper().search(table.dataset, rule, own, table.groups)
