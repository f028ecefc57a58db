"""Finding similar rows, without labels."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.join import index_table
from knn_dask.estimators.searchable import Searchable
from knn_dask.neighbors.table import NO_ROW
from knn_dask.parallel.collections import computed, is_lazy
from knn_dask.tables.identifiers import identifier_columns

MODES = ("connectivity", "distance")


class NearestNeighbors(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Searchable):  # type: ignore[misc]
    """Find the exact nearest rows of a table of numbers, categories, dates and text.

    Parameters
    ----------
    n_neighbors : int, default=5
    scale : {"minmax", "standard", "rank", None}, default="minmax"
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    same : column or list of columns, optional
        A neighbour must equal the query in these, and a gap equals only a gap. They have no part
        in the distance. The columns of an array are given by position.

    Examples
    --------
    >>> from knn_dask import NearestNeighbors, read_table
    >>> X = read_table("data/samples/penguins.csv")
    >>> distances, rows = NearestNeighbors(3, same="island").fit(X).kneighbors()
    >>> rows.shape
    (275, 3)
    >>> bool((X["island"].to_numpy()[rows] == X[["island"]].to_numpy()).all())
    True
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        scale: str | None = "minmax",
        metric: str = "euclidean",
        same: str | int | Sequence[str | int] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.scale = scale
        self.metric = metric
        self.same = same

    def fit(self, X: Any, y: Any = None) -> Self:
        """Scale and index a table.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, a DataFrame, or their Dask forms.
        y : ignored

        Returns
        -------
        self
        """
        require_count("n_neighbors", self.n_neighbors)
        dataset = Dataset.without_labels(X)
        same = self._same_names(dataset.schema.names)
        identifiers = [] if is_lazy(X) else identifier_columns(X)
        if identifiers := [name for name in identifiers if name not in same]:
            warnings.warn(
                f"These columns look like identifiers, but count in the distance: "
                f"{listed(identifiers)}. Drop them from X.",
                stacklevel=2,
            )
        self.model_ = index_table(dataset, self.scale, self.metric, same)
        return self

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> sparse.csr_matrix:
        """Compute the graph from each query to its nearest rows.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`. A Dask collection is computed.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1 or its distance. A distance of 0 is stored too.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit_)
        """
        if mode not in MODES:
            raise InputError(f"Unknown mode {mode!r}: choose {' or '.join(MODES)}.")
        distances, rows = self.kneighbors(computed(X), n_neighbors)
        is_edge = rows != NO_ROW
        values = distances[is_edge] if mode == "distance" else np.ones(is_edge.sum())
        offsets = np.append(0, is_edge.sum(axis=1).cumsum())
        return sparse.csr_matrix((values, rows[is_edge], offsets), (len(rows), self.n_samples_fit_))

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Compute the graph of distances for an estimator with ``metric="precomputed"``.

        As in scikit-learn's `KNeighborsTransformer`, a query gets ``n_neighbors + 1`` rows, since
        a training row is among its own.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit_)
        """
        n_neighbors = min(self.n_neighbors + 1, self.n_samples_fit_)
        return self.kneighbors_graph(X, n_neighbors, mode="distance")

    @property
    def n_samples_fit_(self) -> int:
        """The number of rows in `fit`."""
        return self._fitted_model().n_rows

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _default_n_neighbors(self, n_rows: int) -> int:
        return self.n_neighbors

    def _same_names(self, columns: Sequence[str]) -> list[str]:
        """A number is a column's name if there is such a one, and otherwise its position."""
        given = [] if self.same is None else np.atleast_1d(np.array(self.same, object)).tolist()
        by_position = {i: name for i, name in enumerate(columns) if str(i) not in columns}
        return [by_position.get(column, str(column)) for column in given]
