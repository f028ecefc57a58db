"""What sets a classifier apart from a regressor."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from knn_dask.data.targets.classes import Classes
from knn_dask.data.targets.numbers import Numbers
from knn_dask.estimators.base import Estimator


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

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, (rows, classes), in the order of `classes_`."""
        predictor = self.fitted_model().predictor_of()
        return self._answer(X, predictor, proba=np.empty((0, len(self.classes_))))["proba"]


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
