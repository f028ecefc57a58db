"""An estimator with one rule, one distance and one k."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.member import Member
from knn_dask.engine.model import Model
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found, SearchRequest
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.tasks import Classifier
from knn_dask.rules.base import Rule
from knn_dask.validation.drift import Outlook
from knn_dask.validation.estimate import Estimate
from knn_dask.validation.rule_estimate import estimate_fixed, estimate_tuned, guarded
from knn_dask.validation.sweep_result import Sweep
from knn_dask.validation.sweeper import Sweeper, Tuning

#: Choosing k scores at most this many rows, which puts accuracies within about 0.2 points.
SCORED_ROWS = 50_000


class SingleRule(Estimator):
    """Chooses k if asked to, and then searches and votes.

    Attributes:
        n_neighbors_: The k in use.
        sweep_: The scores that chose it, if it was chosen by a sweep.
    """

    n_neighbors: int | str
    scale: str | None
    scoring: str
    sweep_: Sweep | None

    @abstractmethod
    def voting_rule(self) -> Rule:
        """The rule that the parameters describe."""

    def sweeper(self) -> Sweeper:
        """How k, and any list of settings, is chosen."""
        given = isinstance(self.n_neighbors, Integral)
        return Sweeper(
            ks=[int(self.n_neighbors)] if given else self.voting_rule().ks_to_try,
            scale=self.scale,
            metric=getattr(self, "metric", "euclidean"),
            scoring=self.scoring,
            class_weight=getattr(self, "class_weight", None),
            max_queries=SCORED_ROWS,
        )

    def fit_dataset(self, dataset: Dataset) -> Self:
        rule, sweeper = self.voting_rule(), self.sweeper()
        sweeper.check(dataset, [rule])
        if self.n_neighbors == "auto" and len(dataset) > sweeper.ks[0]:
            outlook = guarded(dataset)
            return self.fit_tuned(dataset, outlook, sweeper.tune(outlook.dataset, [rule])[0])
        member = Member(rule, self._k_without_sweep(dataset))
        return self._fit_member(dataset, member, partial(estimate_fixed, sweeper, dataset, member))

    def fit_tuned(self, dataset: Dataset, outlook: Outlook, tuning: Tuning) -> Self:
        """As `fit_dataset`, with a sweep that has been made on the `outlook`'s rows."""
        estimate = partial(estimate_tuned, self.sweeper(), outlook, tuning.without_part)
        self._fit_member(dataset, Member(self.voting_rule(), tuning.sweep.best_k), estimate)
        self.sweep_ = tuning.sweep
        return self

    def adopt(
        self,
        model: Model,
        estimate: Estimate | Callable[[], Estimate | None] | None = None,
        importances: FloatArray | None = None,
    ) -> Self:
        self.n_neighbors_ = model.searches[0].members[0].k
        self.sweep_ = None
        return super().adopt(model, estimate, importances)

    def _fit_member(
        self, dataset: Dataset, member: Member, estimate: Callable[[], Estimate | None]
    ) -> Self:
        sweeper = self.sweeper()
        weighted = dataset.with_class_weight(sweeper.class_weight)
        search = Search.fit(weighted.indexed(sweeper.scale, sweeper.metric), [member])
        return self.adopt(Model(dataset.schema, weighted.target, dataset.rows, [search]), estimate)

    def _k_without_sweep(self, dataset: Dataset) -> int:
        if self.n_neighbors == "auto" or (self.n_neighbors == "meta" and len(dataset) == 1):
            return 1  # the rows are too few to choose by
        if self.n_neighbors == "meta":
            from knn_dask.metamodel.recommend import recommend_k

            return recommend_k(dataset).k
        if isinstance(self.n_neighbors, str):
            raise InputError(
                f'n_neighbors must be a number, "auto" or "meta", not {self.n_neighbors!r}.'
            )
        return _checked_k(self.n_neighbors, len(dataset))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances (after scaling) and row numbers of each query's nearest training rows.

        Both have shape (queries, n_neighbors), ordered by distance and then row number. With no
        X, the queries are the training rows, and none is its own neighbour.
        """
        model = self.fitted_model()
        index = model.searches[0].index
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        k = _checked_k(k, len(index) - 1 if X is None else len(index))
        wanted = k + 1 if X is None else k
        request = SearchRequest(wanted, partial(_nearest_rows, k, wanted), itemise=wanted)
        if X is None:
            found = index.ask(request, model.rows)
        else:
            predictor = model.predictor_for(request)
            found = self._answer(
                X, predictor, distance=np.empty((0, k)), row=np.empty((0, k), np.int64)
            )
        return (found["distance"], found["row"]) if return_distance else found["row"]


class SingleRuleClassifier(SingleRule, Classifier):
    """A classifier with one rule."""


def _checked_k(k: int, rows: int) -> int:
    require_count("n_neighbors", k)
    if k > rows:
        raise InputError(
            f"n_neighbors (k) is {k}, but there are only {rows} training rows to choose from "
            f"(n_samples={rows}); choose a smaller k."
        )
    return int(k)


def _nearest_rows(k: int, wanted: int, found: Found) -> Answer:
    """With more `wanted` than k, the queries are training rows, and each skips itself."""
    distance, row = found.table.first_rows(wanted)
    if wanted > k:
        others = np.argsort(row == found.queries.number[:, None], axis=1, kind="stable")[:, :k]
        distance, row = np.take_along_axis(distance, others, 1), np.take_along_axis(row, others, 1)
    return {"distance": distance, "row": row}
