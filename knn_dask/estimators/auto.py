"""The estimators that choose their own distances, votes and k."""

from typing import Any, ClassVar

import pandas as pd

from knn_dask.auto.effort import check_effort
from knn_dask.auto.fit import fit_automatic
from knn_dask.common.arrays import FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.relearning import reason_to_relearn
from knn_dask.estimators.tasks import Classifier, Regressor
from knn_dask.rules.registry import name_of
from knn_dask.validation.measures import check_scoring


class Automatic(Estimator):
    """A weighted mean of exact k-NN estimators, in distances learned from the table."""

    _all_features: ClassVar[bool] = True

    single: bool
    effort: str

    def _fit(self, dataset: Dataset) -> Model:
        check_effort(self.effort)
        return fit_automatic(dataset, bool(self.single), self.effort)

    def _reason_to_relearn(self, updated: Model, n_added: int) -> str | None:
        return reason_to_relearn(updated, n_added)

    @property
    def feature_importances_(self) -> FloatArray:
        """Each column's share of the learned distances, of shape (n_columns,)."""
        importances = self._fitted_model().importances
        assert importances is not None
        return importances

    @property
    def members_(self) -> pd.DataFrame:
        """What it chose: the `view`, `rule`, `k` and `weight` of each member."""
        members = [
            (view.index.space.name, name_of(member.rule), member.k, member.weight)
            for view in self._fitted_model().views
            for member in view.members
        ]
        frame = pd.DataFrame(members, columns=["view", "rule", "k", "weight"])
        return frame.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


class AutoKNNClassifier(Automatic, Classifier):
    """Classify by a blend of exact k-NN votes, in distances learned from the table.

    Parameters
    ----------
    effort : {"quick", "normal", "best"}, default="normal"
        "quick" learns no trees or networks. "best" takes several times as long as "normal".
    single : bool, default=False
        Use one member only, which is easier to explain and quicker to predict with.
    scoring : {"accuracy", "balanced_accuracy", "brier"}, default="accuracy"
        "balanced_accuracy" makes all classes count alike, however rare. Otherwise members are
        chosen by the Brier score, which also serves accuracy best.
    class_weight : dict or "balanced", optional
        Weights the votes, and the rows by which members are chosen.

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
    """Predict numbers by a blend of exact k-NN means, in distances learned from the table.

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
