"""Hashing rows and grouping identical ones."""

import numpy as np

from knn_dask.common.arrays import FloatArray, HashArray, IntArray
from knn_dask.common.jit import inlined, kernel

# The increment and multipliers of the SplitMix64 generator.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SIGN = np.uint64(1 << 63)
_INFINITY = np.uint64(0x7FF << 52)


def group_duplicates(rows: FloatArray, labels: IntArray) -> tuple[IntArray, IntArray]:
    """Group rows by values and label. Return each group's first row, and each row's group."""
    return _group(rows.view(np.uint64), row_hashes(rows), labels)


def row_hashes(rows: FloatArray) -> HashArray:
    """Hash each row. 0.0 and -0.0 hash alike, and so do all NaNs."""
    return _row_hashes(np.require(rows, np.float64, ["C", "W"]).view(np.uint64))


def salted_hashes(hashes: HashArray, salt: HashArray | IntArray | int = 0) -> HashArray:
    """Mix a `salt` into hashes."""
    salts = np.atleast_1d(salt).astype(np.uint64)
    mixed: HashArray = _mix.py_func(hashes + (salts + np.uint64(1)) * _INCREMENT)  # type: ignore[attr-defined]
    return mixed


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@kernel
def _row_hashes(bits: HashArray) -> HashArray:
    hashes = np.empty(len(bits), np.uint64)
    for i in range(len(bits)):
        row = bits[i]
        total = np.uint64(0)
        for j in range(len(row)):
            magnitude = row[j] & ~_SIGN
            cell = magnitude if magnitude == 0 else _SIGN if magnitude > _INFINITY else row[j]
            total += _mix(cell + np.uint64(j + 1) * _INCREMENT)
        hashes[i] = _mix(total)
    return hashes


@inlined
def _equal(a: HashArray, b: HashArray) -> bool:
    j = 0
    while j < len(a) and a[j] == b[j]:
        j += 1
    return j == len(a)


@kernel
def _group(bits: HashArray, hashes: HashArray, labels: IntArray) -> tuple[IntArray, IntArray]:
    """Group equal rows with a hash table that uses linear probing."""
    table_bits = 1
    while 1 << table_bits < 2 * len(bits):
        table_bits += 1
    slots = np.zeros(1 << table_bits, np.int32)  # the group's index plus 1; 0 is an empty slot
    first_rows = np.empty(len(bits), np.int64)
    group = np.empty(len(bits), np.int64)
    n_groups = 0
    for row in range(len(bits)):
        slot = np.int64(
            (hashes[row] + np.uint64(labels[row]) * _INCREMENT) >> np.uint64(64 - table_bits)
        )
        while slots[slot]:
            first = first_rows[slots[slot] - 1]
            if labels[first] == labels[row] and _equal(bits[first], bits[row]):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            first_rows[n_groups] = row
            n_groups += 1
            slots[slot] = n_groups
        group[row] = slots[slot] - 1
    return first_rows[:n_groups], group
