"""Other libraries' estimators, which a study compares with the rules.

scikit-learn's are untuned, and see what the k-NN rules see: a missing number becomes the training
median, and a missing or unseen category is a value of its own. LightGBM and CatBoost handle both
natively, and run on one thread as the rules do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from knn_dask.common.arrays import FloatArray

#: The one-hot matrix is dense, so past this many a column's rarest categories share one code.
MAX_ONE_HOT = 200
_CALIBRATION_FOLDS = 3

# LightGBM's tuning.
MAX_ROUNDS = 2000
_EARLY_STOPPING_ROUNDS = 40
_TUNING_FOLDS = 5
_FIXED_PARAMS = {"learning_rate": 0.05, "bagging_fraction": 0.8, "bagging_freq": 1, "verbose": -1}
_CANDIDATE_PARAMS = (
    {"num_leaves": 6},
    {"num_leaves": 31},
    {"num_leaves": 100},
    {"num_leaves": 24, "extra_trees": True},
)


def as_frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X).infer_objects().rename(columns=str)


def number_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(["number", "datetime", "datetimetz"]))


def nominal_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.columns.difference(number_columns(frame), sort=False))


def as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert to floats, with dates as seconds since 1970."""
    times = frame.select_dtypes(["datetime", "datetimetz"])
    epoch = pd.Timestamp(0, tz="UTC")
    seconds = {
        name: (pd.to_datetime(times[name], utc=True) - epoch).dt.total_seconds() for name in times
    }
    return frame.assign(**seconds).astype(np.float64)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("")


class _ArgmaxClassifier(ClassifierMixin):  # type: ignore[misc]
    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class PlattSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The default ``SVC``, with probabilities from Platt scaling that never change its answers."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, X: FloatArray, y: NDArray[Any]) -> Self:
        self.svc_ = SVC().fit(X, y)
        self.classes_ = self.svc_.classes_
        # Every inner fold trains on one row of each class: stratified folds refuse rare classes.
        order = np.random.default_rng(self.random_state).permutation(len(y))
        testable = np.delete(order, np.unique(y[order], return_index=True)[1])
        testable = testable[np.argsort(y[testable], kind="stable")]
        tests = (testable[start::_CALIBRATION_FOLDS] for start in range(_CALIBRATION_FOLDS))
        folds = [(np.setdiff1d(order, test), test) for test in tests if len(test)]
        self.calibrated_ = CalibratedClassifierCV(SVC(), cv=folds).fit(X, y)
        return self

    def predict(self, X: FloatArray) -> Any:
        return self.svc_.predict(X)

    def predict_proba(self, X: FloatArray) -> Any:
        return self.calibrated_.predict_proba(X)


class MixedNaiveBayes(_ArgmaxClassifier, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes that is Gaussian for numbers and multinomial for categories.

    ``GaussianNB`` alone gives a category that a class never had a variance near zero. That rules
    the class out, and would make the baseline look worse than it is.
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
        self.parts_ = [
            (names, with_preprocessing(model).fit(X[names], y)) for names, model in parts if names
        ]
        return self

    def predict_proba(self, X: Any) -> Any:
        """Multiply the parts' likelihoods, counting the prior once."""
        X = as_frame(X)
        joint = np.tile(self.log_prior_, (len(X), 1))
        for names, pipeline in self.parts_:
            features = pipeline[:-1].transform(X[names])
            joint += pipeline[-1].predict_joint_log_proba(features) - self.log_prior_
        return softmax(joint, axis=1)


def describe(estimator: Any) -> str:
    """An estimator and its parameters in one line, without a baseline's preprocessing."""
    if isinstance(estimator, Pipeline) and getattr(estimator[0], "func", None) is as_frame:
        return f"{estimator[-1]!r} on standardised numbers and one-hot categories"
    return " ".join(repr(estimator).split())


def with_preprocessing(estimator: BaseEstimator) -> Pipeline:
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


class _Booster(BaseEstimator):  # type: ignore[misc]
    """Encodes tables for a boosting library, with the training table's columns and categories."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        frame = as_frame(X)
        self.numbers_ = number_columns(frame)
        text = as_text(frame[nominal_columns(frame)])
        self.categories_ = {name: pd.Index(text[name].unique()).sort_values() for name in text}
        self.categorical_ = list(range(len(self.numbers_), frame.shape[1]))
        if is_classifier(self):
            self.classes_, y = np.unique(y, return_inverse=True)
        self._train(X, np.asarray(y), sample_weight)
        return self

    def _matrix(self, X: Any) -> FloatArray:
        """The numbers, and then category codes that count from 1; 0 is an unseen category."""
        frame = as_frame(X)
        text = as_text(frame[list(self.categories_)])
        codes = [known.get_indexer(text[name]) + 1 for name, known in self.categories_.items()]
        return np.column_stack([as_numbers(frame[self.numbers_]).to_numpy(), *codes])


class _TunedLightGBM(_Booster):
    """Chooses its parameters on one inner fold, and averages the models of all inner folds."""

    def _train(self, X: Any, y: NDArray[Any], weight: ArrayLike | None) -> None:
        import lightgbm

        fixed: dict[str, Any] = {"seed": self.random_state, "num_threads": 1, **_FIXED_PARAMS}
        if not is_classifier(self):
            fixed["objective"] = "regression"
            y = y.astype(np.float64)
        elif len(self.classes_) > 2:
            fixed |= {"objective": "multiclass", "num_class": len(self.classes_)}
        else:
            fixed["objective"] = "binary"
        table = lightgbm.Dataset(
            self._matrix(X), y, weight=weight, categorical_feature=self.categorical_
        )
        table.params = dict(fixed)
        shuffled = np.random.default_rng(self.random_state).permutation(len(y))
        by_label = shuffled[np.argsort(y[shuffled], kind="stable")]
        fold = np.empty(len(y), np.int64)
        fold[by_label] = np.arange(len(y)) % _TUNING_FOLDS

        def train(params: Any, held_out: int) -> Any:
            return lightgbm.train(
                fixed | params,
                table.subset(np.flatnonzero(fold != held_out).tolist(), fixed),
                MAX_ROUNDS,
                [table.subset(np.flatnonzero(fold == held_out).tolist(), fixed)],
                callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)],
            )

        candidates = [train(params, 0) for params in _CANDIDATE_PARAMS]
        losses = [min(model.best_score["valid_0"].values()) for model in candidates]
        best = int(np.argmin(losses))
        other_folds = range(1, min(_TUNING_FOLDS, len(y)))
        others = [train(_CANDIDATE_PARAMS[best], held_out) for held_out in other_folds]
        self.models_ = [candidates[best], *others]

    def _mean_prediction(self, X: Any) -> Any:
        matrix = self._matrix(X)
        return np.mean([model.predict(matrix, num_threads=1) for model in self.models_], axis=0)


class TunedLightGBMClassifier(_ArgmaxClassifier, _TunedLightGBM):
    def predict_proba(self, X: Any) -> Any:
        mean = self._mean_prediction(X)
        if mean.ndim == 1:
            return np.column_stack([1 - mean, mean])[:, : len(self.classes_)]
        return mean


class TunedLightGBMRegressor(RegressorMixin, _TunedLightGBM):  # type: ignore[misc]
    def predict(self, X: Any) -> Any:
        return self._mean_prediction(X)


class _CatBoost(_Booster):
    """CatBoost with its default parameters, kept from writing files and printing."""

    def _train(self, X: Any, y: NDArray[Any], weight: ArrayLike | None) -> None:
        import catboost

        model = catboost.CatBoostClassifier if is_classifier(self) else catboost.CatBoostRegressor
        self.model_ = model(
            random_seed=self.random_state,
            cat_features=self.categorical_,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        ).fit(self._frame(X), y, sample_weight=weight)

    def _frame(self, X: Any) -> pd.DataFrame:
        return pd.DataFrame(self._matrix(X)).astype(dict.fromkeys(self.categorical_, np.int64))


class CatBoostClassifier(_ArgmaxClassifier, _CatBoost):
    def predict_proba(self, X: Any) -> Any:
        return self.model_.predict_proba(self._frame(X), thread_count=1)


class CatBoostRegressor(RegressorMixin, _CatBoost):  # type: ignore[misc]
    def predict(self, X: Any) -> Any:
        return self.model_.predict(self._frame(X), thread_count=1)


@dataclass(frozen=True)
class BaselineFactory:
    """Makes a baseline's classifier or regressor from a seed."""

    classifier: Callable[[int], BaseEstimator]
    #: None if the method only classifies.
    regressor: Callable[[int], BaseEstimator] | None
    #: The optional package that it needs. Such a baseline must be asked for by name.
    library: str | None = None


BASELINES = {
    "sklearn-knn": BaselineFactory(
        lambda seed: with_preprocessing(KNeighborsClassifier()),
        lambda seed: with_preprocessing(KNeighborsRegressor()),
    ),
    "forest": BaselineFactory(
        lambda seed: with_preprocessing(RandomForestClassifier(random_state=seed)),
        lambda seed: with_preprocessing(RandomForestRegressor(random_state=seed)),
    ),
    "boosting": BaselineFactory(
        lambda seed: with_preprocessing(HistGradientBoostingClassifier(random_state=seed)),
        lambda seed: with_preprocessing(HistGradientBoostingRegressor(random_state=seed)),
    ),
    "svm": BaselineFactory(
        lambda seed: with_preprocessing(PlattSVC(seed)),
        # SVR's default margin assumes a target of about unit variance.
        lambda seed: with_preprocessing(
            TransformedTargetRegressor(SVR(), transformer=StandardScaler())
        ),
    ),
    "bayes": BaselineFactory(lambda seed: MixedNaiveBayes(), None),
    "lightgbm": BaselineFactory(TunedLightGBMClassifier, TunedLightGBMRegressor, "lightgbm"),
    "catboost": BaselineFactory(CatBoostClassifier, CatBoostRegressor, "catboost"),
}
