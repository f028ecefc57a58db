"""The inner loop of Wolfe's algorithm: the point nearest the origin in a simplex.

The corral is a set of affinely independent vectors U. The nearest point of their affine hull
has the weights a / sum(a), where (U'U + 11') a = 1. That system is solved through a QR
factorisation of the vectors with a 1 appended, updated as they come and go: forming U'U would
square its condition, which unscaled columns make large.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.jit import inlined, kernel, step

_DEPENDENT = 1e-14


class Corral(NamedTuple):
    """Room for some vectors; how many are in use is passed beside it."""

    vectors: FloatArray  # (room, dimensions + 1), each ending in 1
    basis: FloatArray  # orthonormal rows: vectors[i] = sum over j <= i of factor[i, j] basis[j]
    factor: FloatArray
    weights: FloatArray  # convex
    affine: FloatArray


@kernel
def new_corral(room: int, dimensions: int) -> Corral:
    vectors, basis = np.empty((room, dimensions + 1)), np.empty((room, dimensions + 1))
    return Corral(vectors, basis, np.empty((room, room)), np.empty(room), np.empty(room))


@inlined
def inner(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inlined
def add_multiple(total: FloatArray, factor: float, vector: FloatArray) -> None:
    for j in range(len(total)):
        total[j] += factor * vector[j]


@step
def admit(corral: Corral, size: int) -> bool:
    """Take in ``vectors[size]`` with no weight, unless it depends on the others."""
    rest = corral.basis[size]
    rest[:] = corral.factor[size, : size + 1] = 0.0
    add_multiple(rest, 1.0, corral.vectors[size])
    for _ in range(2):  # the second pass restores the orthogonality that rounding took
        for j in range(size):
            part = inner(rest, corral.basis[j])
            corral.factor[size, j] += part
            add_multiple(rest, -part, corral.basis[j])
    length = np.sqrt(inner(rest, rest))
    if not length > _DEPENDENT:
        return False
    for j in range(len(rest)):
        rest[j] /= length
    corral.factor[size, size], corral.weights[size] = length, 0.0
    return True


@step
def _dismiss(corral: Corral, size: int, gone: int) -> None:
    """Remove one vector, and restore the factor's triangle by Givens rotations."""
    vectors, basis, factor = corral.vectors, corral.basis, corral.factor
    for i in range(gone, size - 1):
        corral.weights[i] = corral.weights[i + 1]
        for j in range(vectors.shape[1]):
            vectors[i, j] = vectors[i + 1, j]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for i in range(gone, size - 1):
        length = np.hypot(factor[i, i], factor[i, i + 1])
        cos, sin = factor[i, i] / length, factor[i, i + 1] / length
        for j in range(i, size - 1):
            a, b = factor[j, i], factor[j, i + 1]
            factor[j, i], factor[j, i + 1] = cos * a + sin * b, cos * b - sin * a
        upper, lower = basis[i], basis[i + 1]
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@step
def _solve_affine(corral: Corral, size: int) -> None:
    affine, total = corral.affine, 0.0
    for i in range(size):
        affine[i] = corral.basis[i, -1]
    for i in range(size - 1, -1, -1):
        affine[i] /= corral.factor[i, i]
        add_multiple(affine[:i], -affine[i], corral.factor[i])
        total += affine[i]
    for i in range(size):
        affine[i] /= total


@step
def descend(corral: Corral, size: int, nearest: FloatArray) -> int:
    """Write the simplex's `nearest` point, dismissing vectors it does not need; return the size."""
    weights, affine = corral.weights, corral.affine
    while True:
        _solve_affine(corral, size)
        stride, blocking = np.inf, -1
        for i in range(size):
            if affine[i] < 0 and weights[i] / (weights[i] - affine[i]) < stride:
                stride, blocking = weights[i] / (weights[i] - affine[i]), i
        if blocking < 0:
            break
        for i in range(size):
            weights[i] = max(weights[i] + stride * (affine[i] - weights[i]), 0.0)
        _dismiss(corral, size, blocking)
        size -= 1
    nearest[:] = 0.0
    for i in range(size):
        weights[i] = affine[i]
        add_multiple(nearest, affine[i], corral.vectors[i])
    return size
