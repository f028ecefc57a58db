"""What all the estimators share: taking input, and answering eagerly or lazily."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d

from knn_dask.common.arrays import Floats
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs.explanation import Explanation
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search_request import join
from knn_dask.estimators.saving.saved import Origin
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, example_of, is_lazy, lazy_arrays
from knn_dask.parallel.shards import even_spans
from knn_dask.validation.estimate import Estimate


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    """Learns from arrays and DataFrames, and from their Dask forms."""

    task: ClassVar[str]
    #: Whether it also uses the features that are derived from dates and from messy categories.
    all_features: ClassVar[bool] = False

    model_: Model
    origin_: Origin

    def fit(
        self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, time: Any = None
    ) -> Self:
        """Learn from X, of shape (rows, columns), and y. A Dask collection stays partitioned.

        Args:
            groups: Rows of one group, such as one patient's visits, never score each other.
            sample_weight: Multiplies a row's vote and its part in learning and scoring, but not
                the places that it takes among the k. A weight of 0 removes the row.
            time: A time for each row. Rows are then scored from earlier ones only.
        """
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        y = computed(y)
        if not hasattr(y, "ndim"):
            y = np.asarray(y)
        if y.ndim == 2:
            y = column_or_1d(y, warn=True)
        dataset = Dataset.of(
            X,
            y,
            task=self.task,
            weights=sample_weight,
            groups=groups,
            time=time,
            all_features=self.all_features,
        )
        return self.fit_dataset(dataset)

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
        self._estimate = estimate
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            names = [column.name for column in model.schema.columns]
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if importances is not None:
            self.feature_importances_ = importances
        return self

    def fitted_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def estimate(self) -> Estimate | None:
        """What to expect on new rows. None if the rows were too few to hold any out."""
        self.fitted_model()
        if callable(self._estimate):
            self._estimate = self._estimate()
        return self._estimate

    @property
    def scored_rows_(self) -> int:
        estimate = self.estimate()
        return estimate.rows if estimate else 0

    def predict(self, X: Any) -> Any:
        """The prediction for each row. A Dask collection gives a lazy Dask array."""
        model = self.fitted_model()
        examples = model.target.columns(np.empty((0, model.target.width)))
        return self._answer(X, model.predictor_of(), prediction=examples["prediction"])[
            "prediction"
        ]

    def explain(self, X: Any, n_rows: int = 5) -> pd.DataFrame:
        """The training rows that weighed most in each prediction, up to `n_rows` a query.

        A line has the `query` and its `prediction`, then the training `row`, its `label`, its
        `distance`, and its `weight`: its part in the vote.
        """
        require_count("n_rows", n_rows)
        model = self.fitted_model()
        found = self._answer(computed(X), model.predictor_of([Explanation(n_rows)]))
        listed = found["neighbor_row"] >= 0
        query = np.nonzero(listed)[0]
        return pd.DataFrame(
            {
                "query": query,
                "prediction": found["prediction"][query],
                "row": found["neighbor_row"][listed],
                "label": model.target.decode(found["neighbor_label"][listed]),
                "distance": found["neighbor_distance"][listed],
                "weight": found["neighbor_weight"][listed],
            }
        )

    def _expected(self, measure: str) -> float:
        estimate = self.estimate()
        return estimate.scores.get(measure, np.nan) if estimate else np.nan

    def _answer(self, X: Any, predictor: Predictor, **examples: NDArray[Any]) -> dict[str, Any]:
        """The answer for X: lazily, the parts of it that `examples` show the form of."""
        schema, name = self.model_.schema, type(self).__name__
        if is_lazy(X):
            schema.select(example_of(X), name)
            return lazy_arrays(X, predictor.lazy_task, examples, predictor.most_rows)
        rows = Rows.unlabelled(schema.encode(schema.select(X, name)))
        spans = even_spans(len(rows), predictor.block_rows(len(rows), fixed=False))
        return join(predictor.run([rows[span] for span in spans]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
