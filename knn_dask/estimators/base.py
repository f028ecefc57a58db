"""What all the estimators share: taking input, and answering eagerly or lazily."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d

from knn_dask.common.arrays import Answer, Floats
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.common.wording import listed
from knn_dask.data.identifiers import identifier_columns
from knn_dask.decisions.background import Background, Later
from knn_dask.decisions.class_weights import has_class_weights
from knn_dask.decisions.explaining import explanation_table
from knn_dask.decisions.updating import updated
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.growth import Batch
from knn_dask.engine.lookup import row_numbers
from knn_dask.engine.model import Model, answer_rows, as_queries
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.outputs.nearness import Nearness
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.row_facts import RowFacts
from knn_dask.engine.row_ids import RowIds, id_column
from knn_dask.estimators.saving.saved import Origin
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, example_of, is_lazy, lazy_arrays
from knn_dask.parallel.tasks import Task, task
from knn_dask.validation.estimate import Estimate
from knn_dask.watching.shift import Shift, ShiftCheck

#: From encoded queries and the model's answer to them, an array with a line a query.
Derivation = Callable[[Floats, Answer], NDArray[Any]]

_DERIVED = "derived"


class RefitWarning(UserWarning):
    """A model has been added to so much, or so differently, that it should be fitted again."""


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Learns from arrays and DataFrames, and from their Dask forms."""

    task: ClassVar[str]
    #: Whether it also uses the features that are derived from dates and from messy categories.
    all_features: ClassVar[bool] = False

    model_: Model
    origin_: Origin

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
        """Learn from X, of shape (rows, columns), and y. A Dask collection stays partitioned.

        Args:
            groups: Rows of one group, such as one patient's visits, never score each other.
            sample_weight: Multiplies a row's vote and its part in learning and scoring, but not
                the places that it takes among the k. A weight of 0 removes the row.
            time: A time for each row. Rows are then scored from earlier ones only.
            ids: What `explain` is to call each row.
        """
        y = _as_column(y)
        dataset = Dataset.of(
            X,
            y,
            task=self.task,
            weights=sample_weight,
            groups=groups,
            time=time,
            all_features=self.all_features,
        )
        row_ids = None
        if ids is not None:
            numbers = row_numbers(dataset.rows)
            row_ids = RowIds.of(numbers, id_column(ids, len(y)).iloc[numbers])
        if not dataset.sharded and (names := identifier_columns(X)):
            warnings.warn(
                f"These columns look like identifiers, but are used as features: {listed(names)}. "
                "Drop them from X; explanations can still show one that is given as ids.",
                stacklevel=2,
            )
        return self.fit_dataset(dataset).know_rows(dataset.facts, row_ids)

    @abstractmethod
    def fit_dataset(self, dataset: Dataset) -> Self:
        """As `fit`, from rows that are already encoded."""

    def adopt(
        self,
        model: Model,
        estimate: Estimate | Callable[[], Estimate | None] | None = None,
        importances: Floats | None = None,
    ) -> Self:
        """Become fitted, with a model that was learned or loaded.

        An estimate that would cost a search of its own may be put off until it is wanted.
        """
        self.model_ = model
        self._background = Background.of(model, Later(estimate), importances)
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            names = [column.name for column in model.schema.columns]
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if importances is not None:
            self.feature_importances_ = importances
        return self

    def know_rows(self, facts: RowFacts, ids: RowIds | None) -> Self:
        """After `fit_dataset`: what the model itself does not keep about its rows."""
        known = self.background()
        self._background = Background.of(known.model, known.estimate, known.importances, facts, ids)
        return self

    def resume(self, background: Background) -> Self:
        """Become fitted, with a model about which more is already known."""
        self.adopt(background.model, None, background.importances)
        self._background = background
        return self

    def fitted_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def background(self) -> Background:
        self.fitted_model()
        return self._background

    def estimate(self) -> Estimate | None:
        """What to expect on new rows. None if the rows were too few to hold any out."""
        return self.background().estimate()

    def update(self, X: Any, y: Any, *, sample_weight: Any = None, ids: Any = None) -> Self:
        """Add labelled rows, which may bring new categories and classes, without relearning.

        Spaces, members and calibration are kept. It warns when `refit_due_` has gained a reason.
        """
        old = self.background()
        y = _as_column(y)
        batch = Batch.of(old.model, computed(X), y, sample_weight)
        class_weight = getattr(self, "class_weight", None)
        if class_weight is None and has_class_weights(old.model.target):  # by its scoring
            class_weight = "balanced"
        new = updated(old, batch, None if ids is None else id_column(ids, len(y)), class_weight)
        self.model_ = new.model
        self._background = new
        if len(self.refit_due_) > len(old.refit_reasons()):
            warnings.warn(
                f"A refit is due: {'; '.join(self.refit_due_)}.", RefitWarning, stacklevel=2
            )
        return self

    @property
    def refit_due_(self) -> list[str]:
        """Why a model that has been updated should now be fitted again, if it should."""
        return self.background().refit_reasons()

    @property
    def scored_rows_(self) -> int:
        estimate = self.estimate()
        return estimate.rows if estimate else 0

    def predict(self, X: Any) -> Any:
        """The prediction for each row. A Dask collection gives a lazy Dask array."""
        model = self.fitted_model()
        examples = model.target.columns(np.empty((0, model.target.width)))
        return self._answer(X, model.predictor(), prediction=examples["prediction"])["prediction"]

    def explain(self, X: Any, n_rows: int = 5) -> pd.DataFrame:
        """The training rows that weighed most in each prediction, up to `n_rows` a query.

        A line has the `query` and its `prediction`; then the training `row`, its `id` if it has
        one, its `label`, its `distance`, its `weight` in the vote, and the columns that it is most
        `near_in`; then `query_<column>` beside `neighbor_<column>`, for all but free text.
        """
        require_count("n_rows", n_rows)
        return explanation_table(self.background(), self._selected(computed(X)), n_rows)

    def unfamiliar(self, X: Any) -> Any:
        """Whether each row is unlike the training rows.

        It is if it lies further from them than 99% of the held-out rows did, or far outside their
        range in a column that the model uses.
        """
        familiarity = self.background().familiarity()
        return self._derived(X, [Nearness()], familiarity.unfamiliar, np.empty(0, bool))

    def shifted_columns(self, X: Any) -> pd.DataFrame:
        """The columns of X that have shifted or left their training range, a line each."""
        model = self.fitted_model()
        check = ShiftCheck.of(model, self.background().ranges())
        shifts = check.shifts(check.count(model.schema.encode(self._selected(computed(X)))))
        return pd.DataFrame(map(asdict, shifts), columns=[field.name for field in fields(Shift)])

    def write_report(self, path: PathLike) -> None:
        """Write one HTML page that shows how the model answered its held-out rows."""
        from knn_dask.report.model_page import is_our_page, model_page
        from knn_dask.storage.folders import write_file

        target = getattr(self, "origin_", Origin()).target
        write_file(path, model_page(self.background(), target), is_ours=is_our_page)

    def _expected(self, measure: str) -> float:
        estimate = self.estimate()
        return estimate.scores.get(measure, np.nan) if estimate else np.nan

    def _answer(self, X: Any, predictor: Predictor, **examples: NDArray[Any]) -> dict[str, Any]:
        """The answer for X: lazily, the parts of it that `examples` show the form of."""
        if is_lazy(X):
            self._selected(example_of(X))
            return lazy_arrays(X, predictor.lazy_task, examples, predictor.most_rows)
        return answer_rows(predictor, as_queries(self.model_.schema, self._selected(X)))

    def _derived(
        self, X: Any, outputs: Sequence[Output], derive: Derivation, example: NDArray[Any]
    ) -> Any:
        """What is derived from the answer for X with these outputs: lazily, like the `example`."""
        predictor, schema = self.model_.predictor(outputs), self.model_.schema
        if not is_lazy(X):
            queries = as_queries(schema, self._selected(X))
            return derive(queries.values, answer_rows(predictor, queries))

        def derived(block: Task) -> Task:
            queries = task(as_queries, schema, block)
            return task(partial(_derive, derive), queries, predictor.lazy_task(queries))

        self._selected(example_of(X))
        return lazy_arrays(X, derived, {_DERIVED: example}, predictor.most_rows)[_DERIVED]

    def _selected(self, X: Any) -> Any:
        return self.model_.schema.select(X, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _as_column(y: Any) -> Any:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    y = computed(y)
    if not hasattr(y, "ndim"):
        y = np.asarray(y)
    return column_or_1d(y, warn=True) if y.ndim == 2 else y


def _derive(derive: Derivation, queries: Rows, answer: Answer) -> Answer:
    return {_DERIVED: derive(queries.values, answer)}
