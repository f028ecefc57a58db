"""Float32 copies of the rows, arranged so that rounding can only let too many points through.

With rows centred, the squared Euclidean distance is |x|^2 - 2 q.x + |q|^2, and the Manhattan
distance is 2 sum(max(q, x)) - sum(x) - sum(q). A tile sums the middle term onto a *bias* that
holds the point's term; the query's term is moved into the *gate* that the sum is compared with.

Rounding the inputs and summing d columns errs by at most (2 d + 6) 2^-24 times the two rows'
squared (or, for Manhattan, absolute) norms. Bias and gate each give way by more than their
part of that, so a point within reach always passes. Whatever passes is measured in float64.
A row too large for float32 is given a bias or gate that lets everything pass.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.neighbors.compiled import Floats, Singles, inlined, kernel, step
from knn_dask.neighbors.tile import PANEL
from knn_dask.neighbors.tree import GRAIN

_LARGEST_NORM = 1e30


class Screen(NamedTuple):
    """The training points as the float32 filter sees them."""

    panels: Singles  # (panels, columns + 1, PANEL); the last line is the bias
    centre: Floats
    mismatch: Singles
    slack: float
    manhattan: bool


def build_screen(points: Floats, centre: Floats, mismatch: Floats, manhattan: bool) -> Screen:
    """Pack `points`, padded to whole tiles, into panels aligned with the cache's lines."""
    slack = (2 * points.shape[1] + 16) * 1.1 * 2.0**-24
    shape = (-(-len(points) // GRAIN) * GRAIN // PANEL, points.shape[1] + 1, PANEL)
    memory = np.zeros(np.prod(shape) + PANEL, np.float32)
    panels = memory[-memory.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)
    panels[:, -1] = np.inf
    costs = np.minimum(mismatch * (1 - slack) * (0.5 if manhattan else 1.0), _LARGEST_NORM)
    screen = Screen(panels, centre, costs.astype(np.float32), slack, manhattan)
    _pack(screen, points)
    return screen


@inlined
def _round_row(screen: Screen, row: Floats, factor: float, out: Singles) -> float:
    """Write the centred row times `factor`; return its own term, lowered by the slack."""
    total = norm = 0.0
    numeric = len(screen.centre)
    for j in range(numeric):
        value = row[j] - screen.centre[j]
        out[j] = factor * value
        total += value
        norm += abs(value) if screen.manhattan else value * value
    for j in range(numeric, len(row)):
        out[j] = row[j]
    if norm > _LARGEST_NORM:
        out[:numeric] = 0.0
        return -np.inf
    return -0.5 * total - screen.slack * norm if screen.manhattan else (1 - screen.slack) * norm


@kernel
def _pack(screen: Screen, points: Floats) -> None:
    rounded = np.empty(points.shape[1] + 1, np.float32)
    for point in range(len(points)):
        rounded[-1] = _round_row(screen, points[point], 1.0, rounded)
        panel = screen.panels[point // PANEL]
        for j in range(len(rounded)):
            panel[j, point % PANEL] = rounded[j]


@step
def round_query(screen: Screen, query: Floats, out: Singles) -> float:
    """Write the query as tiles read it, and return its own term for `gate`."""
    return _round_row(screen, query, 1.0 if screen.manhattan else -2.0, out)


@inlined
def gate(reach: float, own_term: float, manhattan: bool) -> float:
    """The highest score of a point within `reach`, raised to survive rounding to float32."""
    highest = (0.5 * reach if manhattan else reach) - own_term
    return highest + abs(highest) * 2.0**-22 + 1e-35
