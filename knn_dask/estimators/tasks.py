"""What sets a classifier apart from a regressor."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.outputs.disagreement import Disagreement
from knn_dask.engine.outputs.nearness import Nearness
from knn_dask.estimators.base import Estimator
from knn_dask.inspection.per_class import ClassScores, Cutoff, cutoffs
from knn_dask.inspection.policy import Policy, class_position
from knn_dask.tables.targets.classes import Classes
from knn_dask.tables.targets.numbers import Numbers


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Predicts classes.

    Attributes:
        expected_accuracy_: The accuracy on rows that had no say in the model or its settings.
        expected_balanced_accuracy_: Likewise, the mean recall of the classes.
        scored_rows_: How many rows those two come from.
    """

    task: ClassVar[str] = Classes.task

    @property
    def classes_(self) -> NDArray[Any]:
        return self.fitted_model().classes

    @property
    def expected_accuracy_(self) -> float:
        return self._expected("accuracy")

    @property
    def expected_balanced_accuracy_(self) -> float:
        return self._expected("balanced_accuracy")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions for X. Any argument may be a Dask collection."""
        from sklearn.metrics import accuracy_score

        return self._score(accuracy_score, X, y, sample_weight)

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, (rows, classes), in the order of `classes_`."""
        predictor = self.fitted_model().predictor()
        return self._answer(X, predictor, proba=np.empty((0, len(self.classes_))))["proba"]

    def decide(
        self,
        X: Any,
        cost: Mapping[Any, float] | None = None,
        threshold: Mapping[Any, float] | None = None,
    ) -> Any:
        """As `predict`, when mistakes are not all alike. Give one of the two arguments.

        Args:
            cost: Of missing a row of each class named; other classes cost 1.
            threshold: A class that is named is chosen from this probability on, and not under it.
        """
        policy = Policy.of(self.fitted_model().target, cost, threshold)
        return self._derived(X, (), partial(_decided, policy, self.classes_), self.classes_)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Flags, (rows, classes), that include the true class in this share of rows."""
        sets = self.background().sets(coverage)
        return self._derived(X, [Nearness()], sets.members, np.empty((0, len(self.classes_)), bool))

    def class_scores(self) -> pd.DataFrame:
        """Each class's `share` of the held-out rows, and its `precision` and `recall` on them."""
        scores = ClassScores.of(self.background().scored("Scoring each class"))
        return pd.DataFrame(scores._asdict(), pd.Index(self.classes_, name="class"))

    def thresholds(self, label: Any) -> pd.DataFrame:
        """What a few thresholds for one class would catch and cost, on the held-out rows."""
        scored = self.background().scored("Trying thresholds")
        return pd.DataFrame(
            cutoffs(scored, class_position(self.classes_, label)), columns=Cutoff._fields
        )


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Predicts numbers.

    Attributes:
        expected_rmse_, expected_mae_, expected_r2_: On rows that had no say in the model or its
            settings.
        scored_rows_: How many rows those come from.
    """

    task: ClassVar[str] = Numbers.task

    @property
    def expected_rmse_(self) -> float:
        return self._expected("rmse")

    @property
    def expected_mae_(self) -> float:
        return self._expected("mae")

    @property
    def expected_r2_(self) -> float:
        return self._expected("r2")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions for X. Any argument may be a Dask collection."""
        from sklearn.metrics import r2_score

        return self._score(r2_score, X, y, sample_weight)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Lower and upper bounds, (rows, 2), that hold the true number in this share of rows."""
        intervals = self.background().intervals(coverage)
        return self._derived(X, [Disagreement()], intervals.bounds, np.empty((0, 2)))


def _decided(
    policy: Policy, classes: NDArray[Any], queries: FloatArray, answer: Answer
) -> NDArray[Any]:
    return classes[policy.choose(answer["proba"])]
