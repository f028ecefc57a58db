"""k-NN that chooses its own distances, votes and k."""

from typing import Any, ClassVar, Self

import pandas as pd

from knn_dask.auto.choice import choose
from knn_dask.auto.effort import check_effort
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.search import Search
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.tasks import Classifier, Regressor
from knn_dask.parallel.scheduler import one_blas_thread
from knn_dask.rules.registry import name_of
from knn_dask.validation.measures import check_scoring


class Automatic(Estimator):
    """A weighted mean of exact k-NN estimators, in distances learned from the table.

    Attributes:
        members_: What it chose: the `view`, `rule`, `k` and `weight` of each member.
        feature_importances_: Each column's share of the learned distances.
    """

    all_features: ClassVar[bool] = True

    single: bool
    effort: str

    def fit_dataset(self, dataset: Dataset) -> Self:
        check_effort(self.effort)
        with one_blas_thread():
            choice = choose(dataset, bool(self.single), self.effort)
        spaces, members = zip(*choice.views, strict=True)
        indexes = TrainingIndex.build_all(dataset.rows, dataset.layout, spaces, choice.target)
        searches = list(map(Search.fit, indexes, members))
        model = Model(dataset.schema, choice.target, dataset.rows, searches, choice.calibration)
        return self.adopt(model.persisted(), choice.estimate, choice.importances)

    @property
    def members_(self) -> pd.DataFrame:
        members = [
            (search.index.space.name, name_of(member.rule), member.k, member.weight)
            for search in self.fitted_model().searches
            for member in search.members
        ]
        frame = pd.DataFrame(members, columns=["view", "rule", "k", "weight"])
        return frame.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


class AutoKNNClassifier(Automatic, Classifier):
    """Classifies by a blend of exact k-NN votes, in distances learned from the table.

    Args:
        effort: "quick" tries only the cheap views; "best" spends several times as long.
        single: Use one member only, which is easier to explain and quicker to predict with.
        scoring: "balanced_accuracy" makes all classes count alike, however rare. Otherwise
            members are chosen by the Brier score, which also serves accuracy best.
        class_weight: None, "balanced" or a dict. Weights the votes, and the rows that choose.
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

    def fit_dataset(self, dataset: Dataset) -> Self:
        check_scoring(self.scoring, self.task)
        given = self.class_weight or ("balanced" if self.scoring == "balanced_accuracy" else None)
        return super().fit_dataset(dataset.with_class_weight(given))


class AutoKNNRegressor(Automatic, Regressor):
    """Predicts numbers by a blend of exact k-NN means, in distances learned from the table.

    Args:
        effort: "quick" tries only the cheap views; "best" spends several times as long.
        single: Use one member only, which is easier to explain and quicker to predict with.
    """

    def __init__(self, *, effort: str = "normal", single: bool = False) -> None:
        self.effort = effort
        self.single = single
