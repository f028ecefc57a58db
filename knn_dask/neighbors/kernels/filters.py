"""The integer filters of one tree, each packed when a search first needs it."""

from threading import Lock

from knn_dask.common.arrays import FloatArray
from knn_dask.neighbors.kernels.grid import Grid, choose_grid
from knn_dask.neighbors.kernels.integer_filter import IntegerFilter, build_filter
from knn_dask.neighbors.kernels.tree import Tree

# Bytes halve the filter's work on every point, but several times k must then be measured.
_POINTS_A_NEIGHBOR_FOR_BYTES = 1500


class Filters:
    """A filter in 16-bit halves and, for few neighbours among many points, one in bytes."""

    def __init__(self, tree: Tree, mismatch: FloatArray, manhattan: bool) -> None:
        self._tree = tree
        self._mismatch = mismatch
        self._manhattan = manhattan
        self._grids: dict[bool, Grid] = {}  # by whether bytes were tried
        self._packed: dict[bool, IntegerFilter] = {}  # by whether it is in bytes
        self._packing = Lock()

    def __reduce__(self) -> tuple[type["Filters"], tuple[Tree, FloatArray, bool]]:
        """Another process packs its own: its processor may lack the instructions for bytes."""
        return Filters, (self._tree, self._mismatch, self._manhattan)

    @property
    def nbytes(self) -> int:
        """What the filter in halves takes, packed yet or not."""
        points, columns = self._tree.points.shape
        return int(2 * points * (columns + len(self._mismatch) + 2))

    def suited_to(self, k: int) -> tuple[Grid, IntegerFilter]:
        """The filter that finds k neighbours sooner, and its grid."""
        tree, mismatch = self._tree, self._mismatch
        try_bytes = len(tree.points) >= _POINTS_A_NEIGHBOR_FOR_BYTES * k
        with self._packing:
            if try_bytes not in self._grids:
                self._grids[try_bytes] = choose_grid(tree, mismatch, self._manhattan, try_bytes)
            grid = self._grids[try_bytes]
            if grid.in_bytes not in self._packed:
                self._packed[grid.in_bytes] = build_filter(grid, tree.points, mismatch)
            return grid, self._packed[grid.in_bytes]
