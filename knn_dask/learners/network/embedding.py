"""The slots' vectors, in terms that are easier to learn than the vectors themselves.

A number's vectors are a straight line in its robust z-score, plus a step from each knot to the
next, so what is learned at one knot serves its neighbours. Each column is centred, and has a
scale by which it can fade as a whole.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.examples import Examples
from knn_dask.learners.network.layers import add_multiple
from knn_dask.learners.network.slots import Cells, Slots

#: Z-scores level off towards this.
_CLIP = 3.0
_LEAST_DEVIATION = 0.3
_COUNTED_ROWS = 50_000
#: Of a category in a column of more slots than `_MANY_SLOTS`, which would otherwise be memorised.
_MANY_SLOTS, _GAIN_OF_MANY = 25, 0.5


class Design(NamedTuple):
    """How each slot's vector is made up; all but `starts` have an element a slot.

    Attributes:
        starts: Each column's first slot, and then the number of slots.
        z: The multiple of its column's line that it has.
        gain: The multiple of its own weights that it adds.
        follows: Whether it adds them to those of the slot before.
        share: Of its column's cells.
    """

    starts: IntArray
    z: Float32Array
    gain: Float32Array
    follows: BoolArray
    share: Float32Array


def design_of(slots: Slots, cells: Cells, examples: Examples, step_gain: float) -> Design:
    slot = cells.slot[:_COUNTED_ROWS].ravel()
    along = cells.along[:_COUNTED_ROWS].ravel()
    lower = np.bincount(slot, 1 - along, slots.count)
    upper = np.bincount(slot + 1, along, slots.count + 1)[:-1]
    share = (lower + upper) / min(len(examples), _COUNTED_ROWS)
    sizes = np.diff(slots.starts)
    gain = np.repeat(np.where(sizes > _MANY_SLOTS, _GAIN_OF_MANY, 1.0), sizes)
    z = np.zeros(slots.count)
    follows = np.zeros(slots.count, bool)
    for gap, end in zip(slots.starts[: examples.numeric], slots.starts[1:], strict=False):
        z[gap + 1 : end] = _z_scores(slots.knots[gap + 1 : end], share[gap + 1 : end])
        gain[gap : gap + 2] = 1.0, 0.0
        gain[gap + 2 : end] = step_gain
        follows[gap + 2 : end] = True
    gain[~follows & (share == 0)] = 0.0  # what was never seen says nothing
    single = np.float32
    return Design(
        slots.starts, z.astype(single), gain.astype(single), follows, share.astype(single)
    )


def _z_scores(knots: FloatArray, share: FloatArray) -> FloatArray:
    share = (share + 1e-12) / (share + 1e-12).sum()
    low, median, high = np.interp([0.25, 0.5, 0.75], np.cumsum(share) - share / 2, knots)
    z = (knots - median) / ((high - low) or 1.0)
    z = z / np.hypot(1, z / _CLIP)
    z -= share @ z
    scores: FloatArray = z / max(np.sqrt(share @ z**2), _LEAST_DEVIATION)
    return scores


@kernel
def make_vectors(
    design: Design, lines: Float32Array, own: Float32Array, scales: Float32Array, out: Float32Array
) -> None:
    """Fill `out` with the slots' vectors. It has one line to spare, for working."""
    mean = out[len(own)]
    for j in range(len(lines)):
        for m in range(len(mean)):
            mean[m] = 0
        for slot in range(design.starts[j], design.starts[j + 1]):
            for m in range(len(mean)):
                out[slot, m] = out[slot - 1, m] if design.follows[slot] else 0
            add_multiple(out[slot], scales[j] * design.gain[slot], own[slot])
            add_multiple(mean, design.share[slot], out[slot])
        for slot in range(design.starts[j], design.starts[j + 1]):
            add_multiple(out[slot], np.float32(-1), mean)
            add_multiple(out[slot], scales[j] * design.z[slot], lines[j])


@kernel
def pass_back(
    design: Design,
    cells: Cells,
    slopes: Float32Array,
    scales: Float32Array,
    work: Float32Array,
    of_lines: Float32Array,
    of_own: Float32Array,
) -> None:
    """From the slopes of the loss in the rows' sums, add up those in `lines` and `own`.

    `work` is shaped like the `out` of `make_vectors`, and starts at 0.
    """
    for i in range(len(slopes)):
        for j in range(len(of_lines)):
            along = cells.along[i, j]
            add_multiple(work[cells.slot[i, j]], np.float32(1) - along, slopes[i])
            if along:
                add_multiple(work[cells.slot[i, j] + 1], along, slopes[i])
    total = work[len(of_own)]
    for i in range(len(slopes)):
        add_multiple(total, np.float32(1), slopes[i])
    for j in range(len(of_lines)):
        for slot in range(design.starts[j], design.starts[j + 1]):
            add_multiple(of_lines[j], scales[j] * design.z[slot], work[slot])
            add_multiple(work[slot], -design.share[slot], total)
        for slot in range(design.starts[j + 1] - 1, design.starts[j] - 1, -1):
            add_multiple(of_own[slot], scales[j] * design.gain[slot], work[slot])
            if design.follows[slot]:
                add_multiple(work[slot - 1], np.float32(1), work[slot])
