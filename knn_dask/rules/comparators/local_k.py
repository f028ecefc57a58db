"""A k for each query, by cross-validation among the rows around it.

This is a reading: it stands in for Bhattacharya, Ghosh and Chowdhury (2014), whose definition was
not at hand, and follows Wettschereck and Dietterich.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Learned, Neighborhood, Rule, Shapes, Training
from knn_dask.rules.class_vote import VOTE_TOLERANCE, probabilities
from knn_dask.rules.comparators.base import ANY_K, hits
from knn_dask.rules.vote import Ballot, entry_shares
from knn_dask.rules.weights import UNIFORM

#: A sphere holds the square root of the training rows, up to this many: every row stores a number
#: for each k, and every query sums the square of that.
LARGEST_SPHERE = 100
_SPHERE_ROWS = "sphere_rows"
_HITS = "hits"


@dataclass(frozen=True)
class LocalK(Rule):
    """A query takes the least k that classifies the rows in its sphere best. k is ignored."""

    fit_ignores_k: ClassVar[bool] = True
    ballot_ignores_k: ClassVar[bool] = True
    ks_to_try: ClassVar[Sequence[int]] = ANY_K

    def fit(self, training: Training, k: int) -> Learned:
        size = min(math.ceil(math.sqrt(len(training))), LARGEST_SPHERE)
        lines = training.from_neighbors(size, partial(_hits_by_k, size, training.n_classes))
        return Learned({_SPHERE_ROWS: np.array([size])}, {_HITS: lines})

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        return Shapes({_SPHERE_ROWS: (1,)}, {_HITS: LARGEST_SPHERE})

    def depth(self, k: int, learned: Arrays) -> int:
        return int(learned[_SPHERE_ROWS][0])

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        from scipy.sparse import csr_array

        table = found.table
        lines = found.point_data(_HITS)
        shares = entry_shares(table, self.depth(k, found.learned))
        spheres = csr_array((shares, table.point, table.offsets), (len(table), len(lines)))
        merit = spheres @ lines
        is_best = merit >= merit.max(axis=1, keepdims=True) * (1 - VOTE_TOLERANCE)
        return Ballot(UNIFORM, own_k=is_best.argmax(axis=1) + 1)


def _hits_by_k(size: int, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """1 where a row's k nearest classify it correctly, for k = 1, 2, ...; 0 beyond `size`."""
    proba = probabilities(table, Ballot(UNIFORM), range(1, size + 1), np.ones(classes))
    return np.pad(hits(proba, rows), [(0, 0), (0, LARGEST_SPHERE - size)])
