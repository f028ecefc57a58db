"""What all the predictors share. They check arguments, and leave the work to the layers below."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from datetime import date
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import column_or_1d

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model, Origin
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, make_runner, predict_rows
from knn_dask.engine.relearning import dataset_to_relearn, why_not_relearnable, with_records_of
from knn_dask.engine.removal import keeping_learned, rows_to_remove, without_rows
from knn_dask.engine.row_metadata import RowIds, id_column
from knn_dask.engine.statistics import Estimate
from knn_dask.engine.update import RowComparison, UpdateBatch, append_batch
from knn_dask.estimators.searchable import Searchable
from knn_dask.inspection.decisions import has_class_weights
from knn_dask.inspection.explanation import N_ROWS_SHOWN, explanation_table
from knn_dask.inspection.familiarity import Familiarity, with_neighborhoods
from knn_dask.inspection.feature_statistics import Shift, ShiftCheck, with_feature_statistics
from knn_dask.inspection.suspects import N_SUSPECTS, suspect_table
from knn_dask.inspection.updates import refit_note, refit_reasons, update_model
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import (
    computed,
    empty_like,
    is_lazy,
    lazy_arrays,
    partitions,
    require_same_order,
    warn_if_shuffled,
)
from knn_dask.parallel.running import gather
from knn_dask.parallel.tasks import Task, task
from knn_dask.storage.locations import PathLike
from knn_dask.tables.categories import category_text
from knn_dask.tables.frames import FrameMetadata
from knn_dask.tables.identifiers import identifier_columns
from knn_dask.tables.missing_codes import missing_code_notes
from knn_dask.tables.parsing.numbers import is_currency
from knn_dask.tables.targets import RegressionTarget
from knn_dask.validation.checks import SubjectCandidate, leakage_notes, names_subjects

#: From encoded queries and the model's answer to them, an array with a row for each query.
Postprocess: TypeAlias = Callable[[FloatArray, Answer], NDArray[Any]]


class RefitWarning(UserWarning):
    """`update` has added so much, or such different rows, that the model should be fitted again.

    Examples
    --------
    >>> import warnings
    >>> from knn_dask import KNNRegressor, RefitWarning
    >>> model = KNNRegressor(1).fit([[0], [1]], [0.0, 1.0])
    >>> with warnings.catch_warnings(action="ignore", category=RefitWarning):
    ...     model.update([[2]], [2.0]).refit_due_[0]
    'the table has grown by 50% since the fit'
    """


class Estimator(Searchable):
    """Learns from arrays and DataFrames, and from their Dask forms."""

    _task: ClassVar[str]
    #: Whether it also uses the features that are derived from dates and from messy categories.
    _all_features: ClassVar[bool] = False

    # Fitting puts off what only some methods need. These are kept until that has been done.
    _compute_importances: Callable[[], FloatArray] | None = None
    _compute_estimate: Callable[[], Estimate | None] | None = None
    _training_dataset: Dataset | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn from a labelled table.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array or a DataFrame. A Dask collection stays partitioned if a worker cannot hold it.
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
            Rows of one group, such as one patient's visits, never score each other.
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies a row's vote and its part in learning and scoring, but not the number of
            places that it takes among the k. A weight of 0 removes the row.
        time : array-like of shape (n_rows,) or False, optional
            Rows are then scored from earlier ones only. By default a date column is tried as the
            time. False makes every date an ordinary feature.
        ids : array-like of shape (n_rows,), optional
            What `explain` is to call each row.

        Returns
        -------
        self
        """
        # A model that the command fitted keeps its column names, so `update` can still read files.
        earlier_origin = self.model_.origin if hasattr(self, "model_") else Origin()
        origin = replace(
            earlier_origin,
            target_unit=self._target_unit(y),
            groups=None if groups is None else earlier_origin.groups,
            time=None if time is None or time is False else earlier_origin.time,
            metadata_lost_by=None,
            files=(),
            source=None,
            fitted_on=date.today().isoformat(),
        )
        require_same_order(X, y, groups, sample_weight, time, ids)
        y = _as_column(y)
        dataset = Dataset.from_table(
            X,
            y,
            task=self._task,
            weights=sample_weight,
            groups=groups,
            time=time,
            all_features=self._all_features,
        )
        ids = None if ids is None else id_column(ids, len(y)).iloc[dataset.numbers]
        for note in _training_warnings(dataset, X, getattr(y, "name", "y"), ids):
            warnings.warn(note, stacklevel=2)
        row_ids = None if ids is None else RowIds.from_series(dataset.numbers, ids)
        # Fit last, so that a failure leaves the earlier model intact.
        fit_dataset(self, dataset)
        self.model_ = replace(self.model_, ids=row_ids, origin=origin)
        return self

    @abstractmethod
    def _fit(self, dataset: Dataset) -> Model:
        """Learn from encoded rows."""

    def update(
        self,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        ids: Any = None,
        relearn: bool = False,
    ) -> Self:
        """Add labelled rows, which may bring new categories and classes.

        Without relearning, the automatic rule chooses only its rows' weights again. A
        `RefitWarning` says when `refit_due_` gains a reason. The automatic estimators relearn by
        themselves, with a warning, if a new class or targets beyond the old range could not
        otherwise take effect. A row whose identifier and cells the model has is skipped, with a
        warning.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns), optional
            With `relearn`, no rows need be given.
        y, sample_weight, groups, time, ids : array-like of shape (n_rows,)
            As in `fit`. By default each row is a group, and is later than the model's rows.
        relearn : bool, default=False
            Fit again on all the rows that the model then holds. They keep their numbers.

        Returns
        -------
        self
        """
        model = self._fitted_model()
        if X is None:
            if not relearn or any(one is not None for one in (y, sample_weight, groups, time, ids)):
                raise InputError("Give X and y to add rows, or only relearn=True.")
            relearn_from(self, model)
            return self
        unit = _common_unit(model.origin.target_unit, self._target_unit(y))
        require_same_order(X, y, sample_weight, groups, time, ids)
        batch = UpdateBatch.from_table(
            model,
            computed(X),
            _as_column(y),
            weights=sample_weight,
            groups=groups,
            time=time,
            ids=ids,
        )
        if ids is not None:
            repeated = RowComparison.from_batch(model, batch).repeated_by_id()
            if repeated.any():
                warnings.warn(repeated_ids_note(int(repeated.sum())), stacklevel=2)
            if repeated.all():
                return self.update(relearn=True) if relearn else self
            batch = batch.without(repeated)
        note = add_batch(self, batch, unit, relearn)
        if note:
            warnings.warn(note, stacklevel=2)
        elif len(self.refit_due_) > len(refit_reasons(model)):
            warnings.warn(refit_note(self.refit_due_), RefitWarning, stacklevel=2)
        return self

    def remove(self, rows: Any = None, ids: Any = None, relearn: bool = True) -> Self:
        """Erase training rows. The others keep their numbers, and no number is used again.

        Parameters
        ----------
        rows : int or array-like of int, optional
            Row numbers, as `explain` and `kneighbors` give them.
        ids : identifier or array-like of them, optional
            Every row that has one of these goes. An unknown row or identifier is an error, and
            nothing is then removed.
        relearn : bool, default=True
            Fit again on the remaining rows. Otherwise the baseline, the distance and k stay, with
            whatever they learned from the removed rows.

        Returns
        -------
        self
        """
        is_removed = rows_to_remove(self._fitted_model(), rows, ids)
        if not is_removed.any():
            return self
        if relearn:
            relearn_from(self, without_rows(self.model_, is_removed))
            return self
        self._check_may_keep_learned()
        remaining = without_rows(complete_model(self), is_removed)
        model = keeping_learned(remaining, _class_weight_of(self))
        self.model_ = with_neighborhoods(model, model.training_dataset())
        self._forget_derived()
        return self

    def _check_may_keep_learned(self) -> None:
        """Refuse if what was learned holds a record of each row."""

    def _forget_derived(self) -> None:
        """Drop what was derived from the model's rows and is kept beside it."""

    def suspects(self, n_rows: int = N_SUSPECTS) -> pd.DataFrame:
        """List the training rows that are likeliest to be mislabelled, worst first.

        Each row is predicted without its own label, and without those of its copies.

        Parameters
        ----------
        n_rows : int, default=100

        Returns
        -------
        DataFrame of up to n_rows rows
            The `row`, its `id` if the model has any, its `label`, the `prediction`, and a `score`.
            For classes that is 1 less the probability of the label. For numbers it is the error,
            as a multiple of the typical error at such a prediction.
        """
        require_count("n_rows", n_rows)
        return suspect_table(self._fitted_model(), n_rows)

    def _reason_to_relearn(self, updated: Model, n_added: int) -> str | None:
        """Why the added rows cannot take effect as they are. With one rule they always do."""
        return None

    def predict(self, X: Any) -> Any:
        """Predict the class or the number of each row.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries,)
            Here and in the other predicting methods, a Dask collection gives a lazy Dask array.
        """
        warn_if_shuffled(X)
        return self._predict(X)

    def explain(self, X: Any, n_rows: int = N_ROWS_SHOWN) -> pd.DataFrame:
        """List the training rows that weighed most in each prediction.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        n_rows : int, default=5
            The most rows for each query.

        Returns
        -------
        DataFrame of up to n_queries * n_rows rows
            The `query` and its `prediction`; the training `row`, its `id` if it has one, its
            `label`, its `distance`, its `weight` in the vote, and the columns that it is most
            `near_in`; then `query_<column>` beside `neighbor_<column>`, for all but free text.

            The automatic estimators add the `answer` (the number, or the predicted class's
            probability), its `baseline` before any row is consulted, the row's `adjusted` label,
            and the columns that it was most `adjusted_for`. Over all the rows with weight,
            ``answer = baseline + sum(weight * (adjusted - baseline))``. If rows have no weight,
            the nearest are listed.
        """
        require_count("n_rows", n_rows)
        return explanation_table(
            self._model_with_feature_statistics(), self._select(computed(X)), n_rows
        )

    def write_explanation(self, X: Any, path: PathLike) -> None:
        """Write one HTML page that explains each row's answer to a reader who knows no statistics.

        It shows the answer, any contributions, and the comparable training rows with their cells.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
            At most 1,000 rows. Each is named by its label in the index, or by its position.
        path : str or path-like
        """
        from knn_dask.inspection.report.cases import check_case_count, explanation_page
        from knn_dask.inspection.report.page import is_our_page
        from knn_dask.storage.folders import publish_file

        self._fitted_model()
        if is_lazy(X):  # A partition at a time, so that a large table is refused unread.
            n_rows = 0
            for length in partitions(X).map(len).tasks():
                n_rows += gather([length])[0]
                check_case_count(n_rows)
        table = self._select(computed(X))
        check_case_count(len(table))
        labels = table.index if isinstance(table, pd.DataFrame) else range(len(table))
        with publish_file(path, is_ours=is_our_page) as file:
            titles = [f"Row {label}" for label in labels]
            file.write(explanation_page(complete_model(self), table, titles))

    def _default_n_neighbors(self, n_rows: int) -> int:
        return max(min(N_ROWS_SHOWN, n_rows), 1)

    def unfamiliar(self, X: Any) -> Any:
        """Flag the rows that are unlike the training rows.

        Such a row lies further from them than 99% of the held-out rows did, or far outside their
        range in a column that the model uses.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        bool ndarray of shape (n_queries,)
        """
        unfamiliar = Familiarity.from_model(complete_model(self)).unfamiliar
        return self._postprocessed(X, Outputs(nearest_distance=True), unfamiliar, np.empty(0, bool))

    def shifted_columns(self, X: Any) -> pd.DataFrame:
        """List the columns that have shifted, collapsed or left their training range.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        DataFrame
            A row for each such column.
        """
        model = self._model_with_feature_statistics()
        check = ShiftCheck.from_model(model)
        shifts = check.shifts(check.count(self._encode(computed(X)).values))
        return pd.DataFrame(map(asdict, shifts), columns=[field.name for field in fields(Shift)])

    def write_report(self, path: PathLike) -> None:
        """Write one HTML page about the model's data, its columns and its held-out answers.

        Parameters
        ----------
        path : str or path-like
        """
        from knn_dask.inspection.report.page import is_our_page, model_page
        from knn_dask.storage.folders import write_file

        model = complete_model(self)
        write_file(path, model_page(model, model.origin.target), is_ours=is_our_page)

    @property
    def scored_rows_(self) -> int:
        """How many held-out rows the `expected_` scores come from."""
        estimate = estimate_of(self)
        return estimate.rows if estimate else 0

    @property
    def same_period_scores_(self) -> dict[str, float] | None:
        """If the `expected_` scores are for later rows, those for rows of the training period."""
        estimate = estimate_of(self)
        return dict(estimate.same_period.scores) if estimate and estimate.same_period else None

    @property
    def refit_due_(self) -> list[str]:
        """Why a model that has been updated should now be fitted again, if it should."""
        return refit_reasons(self._fitted_model())

    def _model_with_importances(self) -> Model:
        model = self._fitted_model()
        if (compute := self._compute_importances) is not None:
            self.model_ = replace(model, importances=compute())
            self._compute_importances = None
        return self.model_

    def _model_with_feature_statistics(self) -> Model:
        self.model_ = with_feature_statistics(self._model_with_importances())
        return self.model_

    def _expected(self, measure: str) -> float:
        estimate = estimate_of(self)
        return estimate.scores.get(measure, np.nan) if estimate else np.nan

    def _predict(self, X: Any) -> Any:
        target = self._fitted_model().target
        example = target.output_columns(np.empty((0, target.width)))["prediction"]
        return self._predict_outputs(X, Outputs(), {"prediction": example})["prediction"]

    def _postprocessed(
        self, X: Any, outputs: Outputs, postprocess: Postprocess, example: NDArray[Any]
    ) -> Any:
        """An array that is computed from the answer. For a Dask X, a lazy one like the example."""
        model = self._fitted_model()
        if not is_lazy(X):
            queries = self._encode(X)
            return postprocess(queries.values, predict_rows(model, queries, outputs))
        self._select(empty_like(X))
        warn_if_shuffled(X)
        runner = make_runner(model, outputs)

        def block_task(block: Task) -> Task:
            queries = task(encode, model.schema, block)
            return task(_postprocess_block, postprocess, queries, runner.task(queries, lazy=True))

        return lazy_arrays(X, block_task, {"result": example}, runner.max_block_rows)["result"]

    def _score(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        """One of scikit-learn's metrics. Of a Dask X, only the predictions are collected."""
        require_same_order(X, y, sample_weight)
        predictions = computed(self._predict(X))
        if not len(predictions):
            raise InputError("X has no rows to score.")
        return float(metric(computed(y), predictions, sample_weight=computed(sample_weight)))

    def _target_unit(self, y: Any) -> str | None:
        """The unit of a numeric target that `read_table` read with one."""
        if self._task != RegressionTarget.task or not isinstance(y, pd.Series | pd.DataFrame):
            return None
        return FrameMetadata.from_frame(y).units.get(pd.DataFrame(y).columns[0])


# For the commands and studies. These are functions so that estimators show only their public API.


def fit_dataset(estimator: Estimator, dataset: Dataset) -> None:
    """As `Estimator.fit`, from rows that are already encoded."""
    estimator.model_ = estimator._fit(dataset)
    estimator._training_dataset = dataset
    estimator._forget_derived()


def relearn_from(estimator: Estimator, model: Model) -> None:
    """Fit the estimator to the rows that the model holds."""
    dataset = dataset_to_relearn(model, estimator._all_features)
    relearned = clone(estimator)  # A failure must leave the estimator as it was.
    if isinstance(class_weight := getattr(estimator, "class_weight", None), Mapping):
        gone = set(map(category_text, np.setdiff1d(model.classes, dataset.classes).tolist()))
        weights = {c: w for c, w in class_weight.items() if category_text(c) not in gone}
        relearned.set_params(class_weight=weights)
    fit_dataset(relearned, dataset)
    relearned.model_ = with_records_of(model, relearned.model_)
    estimator.__dict__.update(vars(relearned))


def add_batch(
    estimator: Estimator, batch: UpdateBatch, target_unit: str | None, relearn: bool
) -> str | None:
    """As `Estimator.update`, from encoded rows. If it relearns by itself, it returns a note."""
    model = estimator.model_ if relearn else complete_model(estimator)
    model = replace(model, origin=replace(model.origin, target_unit=target_unit))
    if relearn:
        relearn_from(estimator, append_batch(model, batch))
        return None
    updated = update_model(model, batch, _class_weight_of(estimator))
    if reason := estimator._reason_to_relearn(updated, len(batch.rows)):
        if not (obstacle := why_not_relearnable(updated)):
            relearn_from(estimator, updated)
            return f"Relearned from all {updated.n_rows:,} rows: {reason}."
        finding = f"the added rows need relearning to take effect, but {obstacle}"
        updated = replace(updated, updates=updated.updates.with_findings([finding]))
    estimator.model_ = updated
    return None


def _class_weight_of(estimator: Estimator) -> Any:
    class_weight = getattr(estimator, "class_weight", None)
    is_by_scoring = class_weight is None and has_class_weights(estimator.model_.target)
    return "balanced" if is_by_scoring else class_weight


def estimate_of(estimator: Estimator) -> Estimate | None:
    """What to expect on new rows. None if the rows were too few to hold any out."""
    model = estimator._fitted_model()
    if (compute := estimator._compute_estimate) is not None:
        estimator.model_ = replace(model, estimate=compute())
        estimator._compute_estimate = None
    return estimator.model_.estimate


def complete_model(estimator: Estimator) -> Model:
    """The estimator's model, with all that fitting put off."""
    estimate_of(estimator)
    if (dataset := estimator._training_dataset) is not None:
        estimator.model_ = with_neighborhoods(estimator.model_, dataset)
        estimator._training_dataset = None
    return estimator._model_with_feature_statistics()


def repeated_ids_note(n_rows: int) -> str:
    return f"Skipped {counted(n_rows, 'row')} whose identifier and cells the model already has."


def _training_warnings(
    dataset: Dataset, X: Any, target_name: Any, ids: pd.Series | None
) -> list[str]:
    """What the commands would leave out, or mention in a note."""
    notes = []
    if ids is not None and names_subjects(
        dataset, SubjectCandidate.from_cells("ids", ids, is_identifier=True)
    ):
        notes.append(
            "The ids repeat, so the estimate is for subjects that are already known. "
            "For new subjects, give them as groups too."
        )
    if not is_lazy(X) and (names := identifier_columns(X)):
        notes.append(
            f"These columns look like identifiers, but are used as features: {listed(names)}. "
            "Drop them from X; explanations can still show one that is given as ids."
        )
    notes += leakage_notes(dataset)
    if not dataset.target.n_classes:
        notes += missing_code_notes(pd.Series(dataset.labels, name=target_name))
    return notes


def _postprocess_block(postprocess: Postprocess, queries: Rows, answer: Answer) -> Answer:
    return {"result": postprocess(queries.values, answer)}


def _common_unit(known: str | None, new: str | None) -> str | None:
    """As for features, bare numbers may gain a currency sign but no other unit."""
    if not new:
        return known
    if known in (None, new) or (not known and is_currency(new)):
        return new
    usual = f"in {quoted(known)}" if known else "bare numbers"
    raise InputError(f"y is in {quoted(new)}, but the model's targets are {usual}; convert it.")


def _as_column(y: Any) -> Any:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    y = computed(y)
    if not hasattr(y, "ndim"):
        y = np.asarray(y)
    return column_or_1d(y, warn=True) if y.ndim == 2 else y
