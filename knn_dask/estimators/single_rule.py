"""The base class of the estimators that have one rule, one distance and one k."""

from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from knn_dask.common.arrays import Answer
from knn_dask.common.errors import InputError, require_count
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.search import Member, SearchResult
from knn_dask.engine.view import View
from knn_dask.estimators.base import Estimator
from knn_dask.parallel.collections import warn_if_shuffled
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

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns), optional
            By default the queries are the training rows, and none is its own neighbour.
        n_neighbors : int, default=`n_neighbors_`
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            After scaling. Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
            The rows' numbers.
        """
        model = self._fitted_model()
        index = model.views[0].index
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        k = _checked_k(k, len(index) - 1 if X is None else len(index))
        if X is None:
            request = Outputs(prediction=False, n_nearest=k + 1).request(())
            found = index.map_results(partial(_nearest_other_rows, k), model.rows, request)
        else:
            warn_if_shuffled(X)
            examples = {"distance": np.empty((0, k)), "row": np.empty((0, k), np.int64)}
            found = self._predict_outputs(X, Outputs(prediction=False, n_nearest=k), examples)
        return (found["distance"], found["row"]) if return_distance else found["row"]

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
        return _checked_k(self.n_neighbors, len(dataset))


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


def _checked_k(k: int, n_rows: int) -> int:
    require_count("n_neighbors", k)
    if k > n_rows:
        raise InputError(
            f"n_neighbors (k) is {k}, but there are only {n_rows} training rows to choose from "
            f"(n_samples={n_rows}); choose a smaller k."
        )
    return int(k)


def _nearest_other_rows(k: int, result: SearchResult) -> Answer:
    """For queries that are training rows, each of which skips itself."""
    distance, row = result.table.first_rows(k + 1)
    others = np.argsort(row == result.queries.number[:, None], axis=1, kind="stable")[:, :k]
    return {
        "distance": np.take_along_axis(distance, others, axis=1),
        "row": np.take_along_axis(row, others, axis=1),
    }
