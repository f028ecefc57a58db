"""scikit-learn's estimators, untuned, with the preparation that a careful user would give them.

They see what the k-NN rules see: a missing number is the training median, and a missing or unseen
category is a value of its own.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from knn_dask.common.arrays import FloatArray
from knn_dask.study.baselines.frames import (
    as_frame,
    as_numbers,
    as_text,
    nominal_columns,
    number_columns,
)

# The one-hot table is dense. Past this many, a column's rarest categories share one code.
MAX_ONE_HOT = 200
_CALIBRATION_FOLDS = 3


class PlattSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The default ``SVC``, with probabilities from Platt scaling that never change its answers."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, X: FloatArray, y: NDArray[Any]) -> Self:
        """Fit the machine on all rows, and its calibration on inner folds."""
        self.svc_ = SVC().fit(X, y)
        self.classes_ = self.svc_.classes_
        # One row of each class always trains: stratified folds would refuse a rare class.
        order = np.random.default_rng(self.random_state).permutation(len(y))
        spare = np.delete(order, np.unique(y[order], return_index=True)[1])
        spare = spare[np.argsort(y[spare], kind="stable")]
        tests = (spare[start::_CALIBRATION_FOLDS] for start in range(_CALIBRATION_FOLDS))
        folds = [(np.setdiff1d(order, test), test) for test in tests if len(test)]
        self.calibrated_ = CalibratedClassifierCV(SVC(), cv=folds).fit(X, y)
        return self

    def predict(self, X: FloatArray) -> Any:
        """The machine's own decisions."""
        return self.svc_.predict(X)

    def predict_proba(self, X: FloatArray) -> Any:
        """Calibrated probabilities, in the order of ``classes_``."""
        return self.calibrated_.predict_proba(X)


class MixedNaiveBayes(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes with Gaussian numbers and counted categories.

    ``GaussianNB`` alone gives a category that a class never showed a variance near zero, and so
    a veto, which would make the baseline look worse than it is.
    """

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Fit one model for each kind of column that the table has."""
        self.classes_, rows = np.unique(y, return_counts=True)
        self.log_prior_ = np.log(rows / len(y))
        X = as_frame(X)
        numbers = number_columns(X)
        varying = as_numbers(X[numbers]).nunique().to_numpy() > 1
        parts = [
            (np.compress(varying, numbers).tolist(), GaussianNB()),
            (nominal_columns(X), MultinomialNB()),
        ]
        self.parts_ = [(names, prepared(model).fit(X[names], y)) for names, model in parts if names]
        return self

    def predict_proba(self, X: Any) -> Any:
        """Multiply the parts' likelihoods, counting the prior once."""
        X, joint = as_frame(X), np.tile(self.log_prior_, (len(X), 1))
        for names, part in self.parts_:
            joint += (
                part[-1].predict_joint_log_proba(part[:-1].transform(X[names])) - self.log_prior_
            )
        return softmax(joint, axis=1)

    def predict(self, X: Any) -> Any:
        """The most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def scaled_svr() -> BaseEstimator:
    """The default ``SVR``, whose margin assumes a target of about unit spread."""
    return TransformedTargetRegressor(SVR(), transformer=StandardScaler())


def describe(estimator: Any) -> str:
    """An estimator and its parameters in one line, without a baseline's preparation."""
    if isinstance(estimator, Pipeline) and getattr(estimator[0], "func", None) is as_frame:
        return f"{estimator[-1]!r} on standardised numbers and one-hot categories"
    return " ".join(repr(estimator).split())


def prepared(estimator: BaseEstimator) -> Pipeline:
    """Put standardised numbers and one-hot categories in front of an estimator."""
    numbers = make_pipeline(
        FunctionTransformer(as_numbers),
        SimpleImputer(strategy="median", keep_empty_features=True),
        StandardScaler(),
    )
    categories = make_pipeline(
        FunctionTransformer(as_text),
        OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=MAX_ONE_HOT, sparse_output=False
        ),
    )
    columns = [("numbers", numbers, number_columns), ("categories", categories, nominal_columns)]
    return make_pipeline(FunctionTransformer(as_frame), ColumnTransformer(columns), estimator)
