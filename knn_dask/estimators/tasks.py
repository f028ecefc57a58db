"""What sets a classifier apart from a regressor."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.outputs import Outputs
from knn_dask.estimators.base import Estimator, complete_model, estimate_of
from knn_dask.inspection.conformal import ConformalIntervals, ConformalSets
from knn_dask.inspection.decisions import (
    ClassScores,
    DecisionPolicy,
    OperatingPoint,
    class_position,
    operating_points,
)
from knn_dask.inspection.familiarity import require_held_out
from knn_dask.parallel.collections import warn_if_shuffled
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget
from knn_dask.validation.measures import Scored


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Predicts classes."""

    _task: ClassVar[str] = ClassificationTarget.task

    @property
    def classes_(self) -> NDArray[Any]:
        """The sorted labels."""
        return self._fitted_model().classes

    @property
    def expected_accuracy_(self) -> float:
        """The accuracy on rows that had no say in the model or its settings."""
        return self._expected("accuracy")

    @property
    def expected_balanced_accuracy_(self) -> float:
        """The mean recall of the classes, on the same rows."""
        return self._expected("balanced_accuracy")

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        warn_if_shuffled(X)
        examples = {"proba": np.empty((0, len(self.classes_)))}
        return self._predict_outputs(X, Outputs(), examples)["proba"]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on labelled rows. Any argument may be a Dask collection.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        y, sample_weight : array-like of shape (n_queries,)
        """
        from sklearn.metrics import accuracy_score

        return self._score(accuracy_score, X, y, sample_weight)

    def decide(
        self,
        X: Any,
        cost: Mapping[Any, float] | None = None,
        threshold: Mapping[Any, float] | None = None,
    ) -> Any:
        """Predict classes when mistakes are not all alike. Give either `cost` or `threshold`.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        cost : dict, optional
            The cost of missing a row of each class that is named. Other classes cost 1.
        threshold : dict, optional
            A class that is named is chosen from this probability on, and not under it.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        policy = DecisionPolicy.from_options(self._fitted_model().target, cost, threshold)
        decide = partial(_decide, policy, self.classes_)
        return self._postprocessed(X, Outputs(), decide, self.classes_)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict the classes that may be right.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        coverage : float, default=0.9
            The share of each class's rows whose set is to hold that class.

        Returns
        -------
        bool ndarray of shape (n_queries, n_classes)
        """
        sets = ConformalSets.fit(complete_model(self), coverage)
        example = np.empty((0, len(self.classes_)), bool)
        return self._postprocessed(X, Outputs(nearest_distance=True), sets.members, example)

    def class_scores(self) -> pd.DataFrame:
        """Score each class on the held-out rows.

        Returns
        -------
        DataFrame of n_classes rows
            Each class's `share` of those rows, its `precision` and its `recall`.
        """
        scores = ClassScores.from_scored(self._held_out_answers("Scoring each class"))
        return pd.DataFrame(scores._asdict(), pd.Index(self.classes_, name="class"))

    def thresholds(self, label: Any) -> pd.DataFrame:
        """Show what a few thresholds for one class would catch and cost, on the held-out rows.

        Parameters
        ----------
        label : one of `classes_`

        Returns
        -------
        DataFrame
            A row for each `threshold`.
        """
        scored = self._held_out_answers("Trying thresholds")
        tried = operating_points(scored, class_position(self.classes_, label))
        return pd.DataFrame(tried, columns=OperatingPoint._fields)

    def _held_out_answers(self, needed_by: str) -> Scored:
        estimate_of(self)
        held_out = require_held_out(self.model_, needed_by).held_out
        assert held_out is not None
        return Scored.from_held_out(held_out, self.model_.target)


def _decide(
    policy: DecisionPolicy, classes: NDArray[Any], queries: FloatArray, answer: Answer
) -> NDArray[Any]:
    return classes[policy.choose(answer["proba"])]


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Predicts numbers."""

    _task: ClassVar[str] = RegressionTarget.task

    @property
    def expected_rmse_(self) -> float:
        """The root mean squared error on rows that had no say in the model or its settings."""
        return self._expected("rmse")

    @property
    def expected_mae_(self) -> float:
        """The mean absolute error on the same rows."""
        return self._expected("mae")

    @property
    def expected_r2_(self) -> float:
        """The R² on the same rows."""
        return self._expected("r2")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the R² on labelled rows. Any argument may be a Dask collection.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        y, sample_weight : array-like of shape (n_queries,)
        """
        from sklearn.metrics import r2_score

        return self._score(r2_score, X, y, sample_weight)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict bounds for each row's number.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)
        coverage : float, default=0.9
            The share of rows whose interval is to hold the true number.

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The lower and the upper bounds.
        """
        bounds = ConformalIntervals.fit(complete_model(self), coverage).bounds
        return self._postprocessed(X, Outputs(disagreement=True), bounds, np.empty((0, 2)))
