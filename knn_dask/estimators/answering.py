"""What can be asked of any fitted estimator, eagerly or lazily."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.engine.model import Model, answer_rows, as_queries
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.outputs.nearness import Nearness
from knn_dask.engine.predictor import Predictor
from knn_dask.inspection.background import Background
from knn_dask.inspection.explaining import explanation_table
from knn_dask.inspection.shift import Shift, ShiftCheck
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, example_of, is_lazy, lazy_arrays
from knn_dask.parallel.pickling import dumps_with_results
from knn_dask.parallel.row_order import require_same_order, warn_if_shuffled
from knn_dask.parallel.shards import has_room_here
from knn_dask.parallel.tasks import Task, task
from knn_dask.persistence.saved import Origin
from knn_dask.validation.estimate import Estimate

#: From encoded queries and the model's answer to them, an array with a line a query.
Derivation = Callable[[FloatArray, Answer], NDArray[Any]]

_DERIVED = "derived"
_SHARDED_STATE = "_sharded_state"


class Answering(BaseEstimator):  # type: ignore[misc]
    """The half of an estimator that uses its model."""

    model_: Model
    origin_: Origin
    _background: Background

    def __getstate__(self) -> dict[str, Any]:
        """Shards that a cluster holds are fetched, so that the pickle outlives the cluster."""
        state: dict[str, Any] = super().__getstate__()
        model = state.get("model_")
        if model is None or not model.rows.shards.lazy:
            return state
        if not has_room_here(model.nbytes):
            raise InputError(
                f"This model is too large to pickle ({model.nbytes / 1e6:,.0f} MB); "
                "use save_model, which writes it a shard at a time."
            )
        return {_SHARDED_STATE: dumps_with_results(state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _SHARDED_STATE in state:
            state = pickle.loads(state[_SHARDED_STATE])
        super().__setstate__(state)

    def fitted_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def background(self) -> Background:
        self.fitted_model()
        return self._background

    def estimate(self) -> Estimate | None:
        """What to expect on new rows. None if the rows were too few to hold any out."""
        return self.background().estimate()

    @property
    def scored_rows_(self) -> int:
        estimate = self.estimate()
        return estimate.rows if estimate else 0

    def predict(self, X: Any) -> Any:
        """The prediction for each row. A Dask collection gives a lazy Dask array."""
        predictor = self.fitted_model().predictor()
        return self._answer(X, predictor, prediction=self._no_predictions())["prediction"]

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
        from knn_dask.inspection.report.model_page import is_our_page, model_page
        from knn_dask.storage.folders import write_file

        target = getattr(self, "origin_", Origin()).target
        write_file(path, model_page(self.background(), target), is_ours=is_our_page)

    def _expected(self, measure: str) -> float:
        estimate = self.estimate()
        return estimate.scores.get(measure, np.nan) if estimate else np.nan

    def _no_predictions(self) -> NDArray[Any]:
        """An empty array of the predictions' type."""
        target = self.model_.target
        return target.columns(np.empty((0, target.width)))["prediction"]

    def _score(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        """One of scikit-learn's metrics. Of a Dask X, only the predictions are brought here."""
        predictor = self.fitted_model().predictor()
        require_same_order(X, y, sample_weight)
        answer = self._ask(X, predictor, {"prediction": self._no_predictions()})
        predicted = computed(answer["prediction"])
        if not len(predicted):
            raise InputError("X has no rows to score.")
        return float(metric(computed(y), predicted, sample_weight=computed(sample_weight)))

    def _answer(self, X: Any, predictor: Predictor, **examples: NDArray[Any]) -> dict[str, Any]:
        """The answer for X: lazily, the parts of it that `examples` show the form of."""
        warn_if_shuffled(X)
        return self._ask(X, predictor, examples)

    def _ask(self, X: Any, predictor: Predictor, examples: Answer) -> dict[str, Any]:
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
        warn_if_shuffled(X)
        return lazy_arrays(X, derived, {_DERIVED: example}, predictor.most_rows)[_DERIVED]

    def _selected(self, X: Any) -> Any:
        return self.model_.schema.select(X, type(self).__name__)


def _derive(derive: Derivation, queries: Rows, answer: Answer) -> Answer:
    return {_DERIVED: derive(queries.values, answer)}
