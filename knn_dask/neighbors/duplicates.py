"""Collapsing identical training rows, so that a table of duplicates stays fast."""

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.jit import inlined, kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)


def group_duplicates(rows: Floats, labels: Ints) -> tuple[Ints, Ints]:
    """The first row of each group with equal values and label, and each row's group."""
    return _group(rows.view(np.uint64), labels)


@inlined
def _hash(bits: NDArray[np.uint64], label: int) -> np.uint64:
    total = np.uint64(label) * _ODD
    for j in range(len(bits)):
        mixed = (bits[j] ^ (bits[j] >> np.uint64(32))) + np.uint64(j + 1) * _ODD
        total += (mixed & np.uint64(0xFFFFFFFF)) * (mixed >> np.uint64(32)) + mixed
    return (total ^ (total >> np.uint64(31))) * _ODD


@inlined
def _equal(a: NDArray[np.uint64], b: NDArray[np.uint64]) -> bool:
    j = 0
    while j < len(a) and a[j] == b[j]:
        j += 1
    return j == len(a)


@kernel
def _group(bits: NDArray[np.uint64], labels: Ints) -> tuple[Ints, Ints]:
    width = 1
    while 1 << width < 2 * len(bits):
        width += 1
    slots = np.full(1 << width, -1, np.int32)
    firsts = np.empty(len(bits), np.int64)
    group = np.empty(len(bits), np.int64)
    groups = 0
    for row in range(len(bits)):
        slot = np.int64(_hash(bits[row], labels[row]) >> np.uint64(64 - width))
        while slots[slot] >= 0:
            first = firsts[slots[slot]]
            if labels[first] == labels[row] and _equal(bits[first], bits[row]):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = groups
            firsts[groups] = row
            groups += 1
        group[row] = slots[slot]
    return firsts[:groups], group
