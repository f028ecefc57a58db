"""The base class of the estimators that have one rule, one distance and one k."""

from abc import abstractmethod
from functools import partial
from numbers import Integral

from knn_dask.common.errors import InputError, require_count
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.search import Member
from knn_dask.engine.view import View
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.searchable import checked_k
from knn_dask.rules.base import Rule
from knn_dask.validation.drift import DriftCheck, check_drift
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.estimate import estimate_fixed, estimate_tuned
from knn_dask.validation.sweep import Sweep, Sweeper, Tuning

#: Choosing k scores at most this many rows, which puts accuracies within about 0.2 points.
MAX_SCORED_ROWS = 50_000


class SingleRule(Estimator):
    """Chooses k if asked to, and then searches and votes."""

    n_neighbors: int | str
    scale: str | None
    scoring: str
    _sweep: Sweep | None = None

    @property
    def n_neighbors_(self) -> int:
        """The k in use."""
        return self._fitted_model().views[0].members[0].k

    @property
    def sweep_(self) -> Sweep | None:
        """The scores that chose k, if a sweep chose it."""
        self._fitted_model()
        return self._sweep

    def _default_n_neighbors(self, n_rows: int) -> int:
        return self.n_neighbors_

    @abstractmethod
    def _rule(self) -> Rule:
        """The rule that the parameters describe."""

    def _fit(self, dataset: Dataset) -> Model:
        rule, sweeper = self._rule(), sweeper_of(self)
        sweeper.check(dataset, [rule])
        if self.n_neighbors == "auto" and len(dataset) > sweeper.ks[0]:
            drift = check_drift(mark_duplicates(dataset))
            return self._fit_tuned(dataset, drift, sweeper.tune(drift.dataset, [rule])[0])
        member = Member(rule, self._k_without_sweep(dataset))
        model = _fit_member(dataset, member, sweeper)
        self._sweep = None
        self._compute_estimate = partial(estimate_fixed, sweeper, dataset, member)
        return model

    def _fit_tuned(self, dataset: Dataset, drift: DriftCheck, tuning: Tuning) -> Model:
        sweeper = sweeper_of(self)
        model = _fit_member(dataset, Member(self._rule(), tuning.sweep.best_k), sweeper)
        self._sweep = tuning.sweep
        self._compute_estimate = partial(estimate_tuned, sweeper, drift, tuning.fold_members)
        return model

    def _k_without_sweep(self, dataset: Dataset) -> int:
        if self.n_neighbors == "auto" or (self.n_neighbors == "meta" and len(dataset) == 1):
            return 1  # The rows are too few to choose by.
        if self.n_neighbors == "meta":
            from knn_dask.metamodel.recommend import recommend_k

            return recommend_k(dataset).k
        if isinstance(self.n_neighbors, str):
            raise InputError(
                f'n_neighbors must be a number, "auto" or "meta", not {self.n_neighbors!r}.'
            )
        return checked_k(self.n_neighbors, len(dataset))


def rule_of(estimator: SingleRule) -> Rule:
    return estimator._rule()


def sweeper_of(estimator: SingleRule) -> Sweeper:
    """How the estimator chooses k, and among any lists of settings."""
    k = estimator.n_neighbors
    if not isinstance(k, str):
        require_count("n_neighbors", k)
    return Sweeper(
        ks=[int(k)] if isinstance(k, Integral) else estimator._rule().ks_to_try,
        scale=estimator.scale,
        metric=getattr(estimator, "metric", "euclidean"),
        scoring=estimator.scoring,
        class_weight=getattr(estimator, "class_weight", None),
        max_queries=MAX_SCORED_ROWS,
    )


def fit_tuned(estimator: SingleRule, dataset: Dataset, drift: DriftCheck, tuning: Tuning) -> None:
    """As `fit_dataset`, with a sweep that has already been made on `drift.dataset`."""
    estimator.model_ = estimator._fit_tuned(dataset, drift, tuning)
    estimator._training_dataset = dataset


def _fit_member(dataset: Dataset, member: Member, sweeper: Sweeper) -> Model:
    index = dataset.with_class_weight(sweeper.class_weight).indexed(sweeper.scale, sweeper.metric)
    return Model.from_dataset(dataset, [View.fit(index, [member])])
