"""What estimators with and without labels share: indexed rows, and searching them."""

import pickle
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from knn_dask.common.arrays import Answer
from knn_dask.common.errors import InputError, require_count
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import make_runner, predict_rows
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import empty_like, is_lazy, lazy_arrays, warn_if_shuffled
from knn_dask.parallel.running import dumps_with_results
from knn_dask.parallel.shards import process_has_room

PICKLED_SHARDS = "_sharded_state"


class Searchable(BaseEstimator, ABC):  # type: ignore[misc]
    """Holds a `Model`, and finds the nearest of its rows."""

    model_: Model

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns), optional
            By default the queries are the training rows, and none is its own neighbour.
        n_neighbors : int, optional
            By default the estimator's k, or 5 for the automatic estimators.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            In the model's own distance, as in `explain`. Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
            The rows' numbers. Where the `same` of `NearestNeighbors` leaves too few rows, the rest
            are -1, at an infinite distance.
        """
        model = self._fitted_model()
        index = model.views[0].index
        n_rows = len(index) - 1 if X is None else len(index)
        k = self._default_n_neighbors(n_rows) if n_neighbors is None else n_neighbors
        k = checked_k(k, n_rows)
        if X is None:
            outputs = Outputs(prediction=False, n_nearest=k, skips_own_row=True)
            found = index.map_results(outputs.from_view, model.rows, outputs.request(()))
        else:
            warn_if_shuffled(X)
            examples = {"distance": np.empty((0, k)), "row": np.empty((0, k), np.int64)}
            found = self._predict_outputs(X, Outputs(prediction=False, n_nearest=k), examples)
        return (found["distance"], found["row"]) if return_distance else found["row"]

    @abstractmethod
    def _default_n_neighbors(self, n_rows: int) -> int:
        """How many of so many rows `kneighbors` gives, unless it is told."""

    @property
    def n_features_in_(self) -> int:
        """The number of columns in `fit`."""
        return len(self._fitted_model().schema.columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns in `fit`, if it was given any."""
        schema = self._fitted_model().schema
        if not schema.named:
            raise AttributeError("The columns in fit had no names.")
        return np.array(schema.names, object)

    def _fitted_model(self) -> Model:
        if not hasattr(self, "model_"):  # The check is slow beside the prediction of one row.
            check_is_fitted(self, "model_")
        return self.model_

    def _select(self, X: Any) -> Any:
        """The model's columns of X, in their training order."""
        return self._fitted_model().schema.select(X, type(self).__name__)

    def _encode(self, X: Any) -> Rows:
        return Rows.unlabelled(self._fitted_model().schema.encode(X, owner=type(self).__name__))

    def _predict_outputs(self, X: Any, outputs: Outputs, examples: Answer) -> dict[str, Any]:
        """The model's answer. For a Dask X, lazy arrays of the types that the `examples` have."""
        model = self._fitted_model()
        if not is_lazy(X):
            return predict_rows(model, self._encode(X), outputs)
        self._select(empty_like(X))
        runner = make_runner(model, outputs)
        return lazy_arrays(X, partial(runner.task, lazy=True), examples, runner.max_block_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Shards that a cluster holds are fetched, so that the pickle outlives the cluster."""
        state: dict[str, Any] = super().__getstate__()
        model = state.get("model_")
        if model is None or not model.rows.shards.lazy:
            return state
        if not process_has_room(model.nbytes):
            raise InputError(
                f"This model is too large to pickle ({model.nbytes / 1e6:,.0f} MB); "
                "use save_model, which writes it a shard at a time."
            )
        return {PICKLED_SHARDS: dumps_with_results(state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if PICKLED_SHARDS in state:
            state = pickle.loads(state[PICKLED_SHARDS])
        super().__setstate__(state)


def checked_k(k: int, n_rows: int) -> int:
    require_count("n_neighbors", k)
    if k > n_rows:
        raise InputError(
            f"n_neighbors (k) is {k}, but there are only {n_rows} training rows to choose from "
            f"(n_samples={n_rows}); choose a smaller k."
        )
    return int(k)
