"""A classifier with one rule, one distance and one k."""

from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.data.targets.classes import class_weights
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model, Panel, Voter
from knn_dask.engine.search_request import Answer, SearchRequest
from knn_dask.estimators.base import Classifier
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Rule
from knn_dask.validation.sweep import Sweep, Sweeper

#: Choosing k scores at most this many rows, which puts accuracies within about 0.2 points.
SCORED_ROWS = 50_000


class SingleRuleClassifier(Classifier):
    """Chooses k if asked to, and then searches and votes.

    Attributes:
        n_neighbors_: The k in use.
        sweep_: The scores that chose it, if it was chosen by a sweep.
    """

    n_neighbors: int | str
    scale: str | None
    class_weight: Any
    scoring: str
    sweep_: Sweep | None

    @abstractmethod
    def rule(self) -> Rule:
        """The voting rule that the parameters describe."""

    def sweeper(self) -> Sweeper:
        """How k, and any list of settings, is chosen."""
        given = isinstance(self.n_neighbors, Integral)
        return Sweeper(
            ks=[int(self.n_neighbors)] if given else Sweeper.ks,
            scale=self.scale,
            metric=getattr(self, "metric", "euclidean"),
            scoring=self.scoring,
            class_weight=self.class_weight,
            max_queries=SCORED_ROWS,
        )

    def fit_dataset(self, dataset: Dataset, groups: Any = None, sweep: Sweep | None = None) -> Self:
        """As `fit`. A `sweep` that the caller has already made is not made again."""
        rule, sweeper = self.rule(), self.sweeper()
        rule.check(sweeper.metric, dataset.sharded)
        weights = class_weights(self.class_weight, dataset.classes, dataset.class_counts)
        if sweep is None and self.n_neighbors == "auto" and len(dataset) > 1:
            (sweep,) = sweeper.sweep(dataset, [rule], groups)
        k = sweep.best_k if sweep else self._k_without_sweep(dataset)
        panel = Panel.learn(dataset.indexed(self.scale, sweeper.metric), [Voter(rule, k)])
        self.adopt(Model(dataset.schema, dataset.classes, weights, [panel]))
        self.sweep_ = sweep
        return self

    def adopt(self, model: Model) -> Self:
        self.n_neighbors_, self.sweep_ = model.panels[0].voters[0].k, None
        return super().adopt(model)

    def _k_without_sweep(self, dataset: Dataset) -> int:
        if self.n_neighbors in ("auto", "meta") and len(dataset) == 1:
            return 1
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
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        k = _checked_k(k, model.n_rows - (X is None))
        wanted = k + (X is None)
        request = SearchRequest(wanted, partial(_nearest_rows, k, X is None), itemise=wanted)
        if X is None:
            reference = model.panels[0].reference
            found = reference.ask(request, reference.rows)
        else:
            predictor = model.predictor_for(request)
            found = self._answer(
                X, predictor, distance=np.empty((0, k)), row=np.empty((0, k), np.int64)
            )
        return (found["distance"], found["row"]) if return_distance else found["row"]


def _checked_k(k: int, rows: int) -> int:
    require_count("n_neighbors", k)
    if k > rows:
        raise InputError(
            f"n_neighbors (k) is {k}, but there are only {rows} training rows to choose from "
            f"(n_samples={rows}); choose a smaller k."
        )
    return int(k)


def _nearest_rows(k: int, skip_own: bool, table: NeighborTable, queries: Rows, _: Any) -> Answer:
    distance, row = table.first_rows(k + skip_own)
    if skip_own:
        others = np.argsort(row == queries.number[:, None], axis=1, kind="stable")[:, :k]
        distance, row = np.take_along_axis(distance, others, 1), np.take_along_axis(row, others, 1)
    return {"distance": distance, "row": row}
