"""What all the classifiers share: taking input, and answering eagerly or lazily."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search_request import join
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, example_of, is_lazy, lazy_arrays
from knn_dask.parallel.shards import even_spans

if TYPE_CHECKING:
    from knn_dask.estimators.saving.folder import Origin


class Classifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A classifier of arrays and DataFrames, and of their Dask forms."""

    model_: Model
    origin_: "Origin"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from X, of shape (rows, columns), and its labels.

        A Dask array or DataFrame stays partitioned. Rows of one of the `groups`, such as one
        patient's visits, never score each other when settings are chosen.
        """
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        y = computed(y)
        if not hasattr(y, "ndim"):
            y = np.asarray(y)
        if y.ndim == 2:
            y = column_or_1d(y, warn=True)
        return self.fit_dataset(Dataset.of(X, y), computed(groups))

    @abstractmethod
    def fit_dataset(self, dataset: Dataset, groups: Any = None) -> Self:
        """As `fit`, from rows that are already encoded."""

    def adopt(self, model: Model) -> Self:
        """Become fitted, with a model that was learned or loaded."""
        self.model_, self.classes_ = model, model.classes
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            names = [column.name for column in model.schema.columns]
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def predict(self, X: Any) -> Any:
        """The class of each row. A Dask collection gives a lazy Dask array."""
        predictor = self.fitted_model().predictor()
        return self._answer(X, predictor, prediction=self.classes_)["prediction"]

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, (rows, classes), in the order of `classes_`."""
        predictor = self.fitted_model().predictor()
        return self._answer(X, predictor, proba=np.empty((0, len(self.classes_))))["proba"]

    def explain(self, X: Any, n_rows: int = 5) -> pd.DataFrame:
        """The training rows that weighed most in each prediction, up to `n_rows` a query.

        A line has the `query` and its `prediction`, then the training `row`, its `label`, its
        `distance`, and its `weight`: its part in the vote.
        """
        require_count("n_rows", n_rows)
        found = self._answer(computed(X), self.fitted_model().predictor(explain=n_rows))
        listed = found["neighbor_row"] >= 0
        query = np.nonzero(listed)[0]
        return pd.DataFrame(
            {
                "query": query,
                "prediction": found["prediction"][query],
                "row": found["neighbor_row"][listed],
                "label": self.classes_[found["neighbor_class"][listed]],
                "distance": found["neighbor_distance"][listed],
                "weight": found["neighbor_weight"][listed],
            }
        )

    def findings(self) -> dict[str, Any]:
        """What fitting found out beyond the model itself, as JSON that is saved with it."""
        return {}

    def restore_findings(self, findings: Any) -> None:
        """Take back what `findings` gave."""

    def fitted_model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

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
