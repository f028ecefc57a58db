"""Other libraries' estimators, which a study sets beside the rules."""

from collections.abc import Callable
from dataclasses import dataclass

from sklearn.base import BaseEstimator
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from knn_dask.study.baselines.boosters import (
    CatBoostClassifier,
    CatBoostRegressor,
    TunedLightGBMClassifier,
    TunedLightGBMRegressor,
)
from knn_dask.study.baselines.untuned import (
    MixedNaiveBayes,
    PlattSVC,
    describe,
    prepared,
    scaled_svr,
)

__all__ = ["BASELINES", "Baseline", "describe"]


@dataclass(frozen=True)
class Baseline:
    """Makes an estimator from a seed, for either task.

    Attributes:
        regressor: None if the method needs classes.
        library: The optional package that it needs. Such a baseline must be asked for by name.
    """

    classifier: Callable[[int], BaseEstimator]
    regressor: Callable[[int], BaseEstimator] | None
    library: str | None = None


BASELINES = {
    "sklearn-knn": Baseline(
        lambda seed: prepared(KNeighborsClassifier()),
        lambda seed: prepared(KNeighborsRegressor()),
    ),
    "forest": Baseline(
        lambda seed: prepared(RandomForestClassifier(random_state=seed)),
        lambda seed: prepared(RandomForestRegressor(random_state=seed)),
    ),
    "boosting": Baseline(
        lambda seed: prepared(HistGradientBoostingClassifier(random_state=seed)),
        lambda seed: prepared(HistGradientBoostingRegressor(random_state=seed)),
    ),
    "svm": Baseline(lambda seed: prepared(PlattSVC(seed)), lambda seed: prepared(scaled_svr())),
    "bayes": Baseline(lambda seed: MixedNaiveBayes(), None),
    "lightgbm": Baseline(TunedLightGBMClassifier, TunedLightGBMRegressor, "lightgbm"),
    "catboost": Baseline(CatBoostClassifier, CatBoostRegressor, "catboost"),
}
