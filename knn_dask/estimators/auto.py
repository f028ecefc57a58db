"""The estimators that learn a baseline, a distance and the neighbours' weights by themselves."""

from typing import Any, ClassVar

import pandas as pd

from knn_dask.auto.effort import check_effort
from knn_dask.auto.fit import fit_automatic
from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.relearning import reason_to_relearn
from knn_dask.estimators.tasks import Classifier, Regressor
from knn_dask.inspection.contributions import Contributor, contribution_table
from knn_dask.parallel.collections import computed
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.registry import name_of
from knn_dask.validation.measures import check_scoring


class Automatic(Estimator):
    """A learned baseline, corrected by a few near rows in a distance learned from the table."""

    _all_features: ClassVar[bool] = True

    single: bool
    effort: str
    #: Choosing the background takes a moment, so it is kept with the rows that it was chosen from.
    _contributor: tuple[ShardedRows, Contributor] | None = None

    def _fit(self, dataset: Dataset) -> Model:
        check_effort(self.effort)
        model, self._compute_importances = fit_automatic(dataset, bool(self.single), self.effort)
        return model

    def _check_may_keep_learned(self) -> None:
        if self.model_.baseline is None:
            raise InputError(
                "What an automatic model of knn-dask 0.1 or 0.2 learned cannot be kept, since it "
                "may hold a hash of every row. Let the model relearn."
            )

    def _forget_derived(self) -> None:
        self._contributor = None

    def _reason_to_relearn(self, updated: Model, n_added: int) -> str | None:
        return reason_to_relearn(updated, n_added)

    def contributions(self, X: Any) -> pd.DataFrame:
        """Split each answer into a base value, a part for each column, and the neighbours' part.

        The answer is the predicted number, or the probability of the predicted class. The
        columns' parts estimate the Shapley values of the baseline, against a few training rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        DataFrame of shape (n_queries, n_columns + 2)
            The columns of `fit`, then `base_value` and `neighbors`, under the index of X. Each row
            sums to its answer. A column that has one of those two names gets the prefix `input_`.
        """
        model = self._fitted_model()
        if self._contributor is None or self._contributor[0] is not model.rows:
            self._contributor = model.rows, Contributor.from_model(model)
        return contribution_table(model, self._contributor[1], self._select(computed(X)))

    @property
    def feature_importances_(self) -> FloatArray:
        """Each column's share of the held-out loss that shuffling it adds, of shape (n_columns,).

        The loss is the log loss, or the squared error. A model of knn-dask 0.1 or 0.2 gives each
        column's share of its distances.
        """
        importances = self._model_with_importances().importances
        assert importances is not None
        return importances

    @property
    def neighbor_gain_(self) -> float:
        """The share of the baseline's held-out Brier score or RMSE that the rows remove."""
        return self._fitted_model().neighbor_gain

    @property
    def members_(self) -> pd.DataFrame:
        """The distance (`view`), `rule` and `k` in use. Only older releases blend several."""
        members = [
            (view.index.space.name, name_of(member.rule), member.k, member.weight)
            for view in self._fitted_model().views
            for member in view.members
        ]
        frame = pd.DataFrame(members, columns=["view", "rule", "k", "weight"])
        return frame.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


class AutoKNNClassifier(Automatic, Classifier):
    """Classify by a learned baseline, corrected by the labels of a few near rows.

    Parameters
    ----------
    effort : {"quick", "normal", "best"}, default="normal"
        How long to learn. "best" takes about six times as long as "normal".
    single : bool, default=False
        Pure k-NN: one learned distance, and a constant baseline.
    scoring : {"accuracy", "balanced_accuracy", "brier"}, default="accuracy"
        "balanced_accuracy" makes all classes count alike, however rare. Otherwise the distance
        is chosen by the Brier score, which also serves accuracy best.
    class_weight : dict or "balanced", optional
        Weights the probabilities, and the rows by which the distance is chosen.

    Examples
    --------
    >>> from knn_dask import AutoKNNClassifier, read_table
    >>> X = read_table("data/samples/penguins.csv")
    >>> y = X.pop("species")
    >>> model = AutoKNNClassifier(effort="quick").fit(X, y)
    >>> model.expected_accuracy_ > 0.9
    True
    >>> model.predict_proba(X[:2]).shape
    (2, 3)
    """

    def __init__(
        self,
        *,
        effort: str = "normal",
        single: bool = False,
        scoring: str = "accuracy",
        class_weight: Any = None,
    ) -> None:
        self.effort = effort
        self.single = single
        self.scoring = scoring
        self.class_weight = class_weight

    def _fit(self, dataset: Dataset) -> Model:
        check_scoring(self.scoring, self._task)
        class_weight = self.class_weight
        if class_weight is None and self.scoring == "balanced_accuracy":
            class_weight = "balanced"
        return super()._fit(dataset.with_class_weight(class_weight))


class AutoKNNRegressor(Automatic, Regressor):
    """Predict numbers by a learned baseline, corrected by the labels of a few near rows.

    Parameters
    ----------
    effort : {"quick", "normal", "best"}, default="normal"
    single : bool, default=False
        Both as in `AutoKNNClassifier`.

    Examples
    --------
    >>> from knn_dask import AutoKNNRegressor, read_table
    >>> X = read_table("data/samples/wine.csv")
    >>> y = X.pop("alcohol")
    >>> model = AutoKNNRegressor(effort="quick").fit(X, y)
    >>> model.predict_interval(X[:3], coverage=0.8).shape
    (3, 2)
    """

    def __init__(self, *, effort: str = "normal", single: bool = False) -> None:
        self.effort = effort
        self.single = single
