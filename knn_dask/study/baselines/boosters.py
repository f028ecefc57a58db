"""LightGBM, tuned as a practised user would, and CatBoost with its defaults.

Both see gaps and categories in their own way. Each runs on one thread, as a study's cells do.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.study.baselines.frames import (
    as_frame,
    as_numbers,
    as_text,
    nominal_columns,
    number_columns,
)

_FOLDS = 5
_MOST_ROUNDS = 2000
_PATIENCE = 40
_COMMON = {"learning_rate": 0.05, "bagging_fraction": 0.8, "bagging_freq": 1}
_SETTINGS = (
    {"num_leaves": 6},
    {"num_leaves": 31},
    {"num_leaves": 100},
    {"num_leaves": 24, "extra_trees": True},
)


class _Booster(BaseEstimator):  # type: ignore[misc]
    """Holds the seed, and gives every table the columns and categories of the training table."""

    def __init__(self, random_state: int = 0) -> None:
        self.random_state = random_state

    def _learn_columns(self, X: Any) -> None:
        frame = as_frame(X)
        self.numbers_ = number_columns(frame)
        text = as_text(frame[nominal_columns(frame)])
        self.categories_ = {name: pd.Index(text[name].unique()).sort_values() for name in text}

    def _matrix(self, X: Any) -> FloatArray:
        """The numbers, and then category codes that count from 1; 0 is an unseen category."""
        frame = as_frame(X)
        text = as_text(frame[list(self.categories_)])
        codes = [known.get_indexer(text[name]) + 1 for name, known in self.categories_.items()]
        return np.column_stack([as_numbers(frame[self.numbers_]).to_numpy(), *codes])

    @property
    def _nominal_places(self) -> list[int]:
        return list(range(len(self.numbers_), len(self.numbers_) + len(self.categories_)))


class _TunedLightGBM(_Booster):
    """The best of four settings on one inner fold; then the mean of its five inner-fold models."""

    def _tune(
        self,
        X: Any,
        y: FloatArray | IntArray,
        weight: ArrayLike | None,
        objective: dict[str, object],
    ) -> None:
        import lightgbm

        self._learn_columns(X)
        fixed = {"seed": self.random_state, "num_threads": 1, "verbose": -1, **objective, **_COMMON}
        table = lightgbm.Dataset(
            self._matrix(X), y, weight=weight, categorical_feature=self._nominal_places
        )
        shuffled = np.random.default_rng(self.random_state).permutation(len(y))
        fold = np.empty(len(y), np.int64)
        fold[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % _FOLDS

        def train(setting: Any, held: int) -> Any:
            return lightgbm.train(
                fixed | setting,
                table.subset(np.flatnonzero(fold != held).tolist(), fixed),
                _MOST_ROUNDS,
                [table.subset(np.flatnonzero(fold == held).tolist(), fixed)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )

        table.params = dict(fixed)
        tried = [train(setting, 0) for setting in _SETTINGS]
        best = int(np.argmin([min(model.best_score["valid_0"].values()) for model in tried]))
        others = [train(_SETTINGS[best], held) for held in range(1, min(_FOLDS, len(y)))]
        self.models_ = [tried[best], *others]

    def _mean(self, X: Any) -> FloatArray:
        matrix = self._matrix(X)
        mean: FloatArray = np.mean(
            [model.predict(matrix, num_threads=1) for model in self.models_], 0
        )
        return mean


class TunedLightGBMClassifier(ClassifierMixin, _TunedLightGBM):  # type: ignore[misc]
    """Tuned LightGBM for classes."""

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        objective: dict[str, object] = {"objective": "binary"}
        if len(self.classes_) > 2:
            objective = {"objective": "multiclass", "num_class": len(self.classes_)}
        self._tune(X, codes, sample_weight, objective)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        mean = self._mean(X)
        if mean.ndim == 1:
            return np.column_stack([1 - mean, mean])[:, : len(self.classes_)]
        return mean

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class TunedLightGBMRegressor(RegressorMixin, _TunedLightGBM):  # type: ignore[misc]
    """Tuned LightGBM for numbers."""

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        self._tune(X, np.asarray(y, np.float64), sample_weight, {"objective": "regression"})
        return self

    def predict(self, X: Any) -> FloatArray:
        return self._mean(X)


class _CatBoost(_Booster):
    """CatBoost with its defaults, which writes no files and prints nothing."""

    def _train(self, kind: Any, X: Any, y: ArrayLike, weight: ArrayLike | None) -> None:
        self._learn_columns(X)
        self.model_ = kind(
            random_seed=self.random_state,
            cat_features=self._nominal_places,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        ).fit(self._frame(X), y, sample_weight=weight)

    def _frame(self, X: Any) -> pd.DataFrame:
        return pd.DataFrame(self._matrix(X)).astype(dict.fromkeys(self._nominal_places, np.int64))


class CatBoostClassifier(ClassifierMixin, _CatBoost):  # type: ignore[misc]
    """CatBoost for classes."""

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        import catboost

        self.classes_, codes = np.unique(y, return_inverse=True)
        self._train(catboost.CatBoostClassifier, X, codes, sample_weight)
        return self

    def predict_proba(self, X: Any) -> Any:
        return self.model_.predict_proba(self._frame(X), thread_count=1)

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class CatBoostRegressor(RegressorMixin, _CatBoost):  # type: ignore[misc]
    """CatBoost for numbers."""

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        import catboost

        self._train(catboost.CatBoostRegressor, X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Any:
        return self.model_.predict(self._frame(X), thread_count=1)
