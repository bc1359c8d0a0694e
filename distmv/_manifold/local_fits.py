"""What the local methods learn of each neighbourhood, from the products of its offsets."""

import numpy as np

from distmv._linalg.factorisations import solve_small
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled, compiled_helper

# Up to this rank, rotating a factor is several times as fast as LAPACK's eigensolver.
_HIGHEST_ROTATED_RANK, _MOST_SWEEPS = 8, 30


@compiled
def barycentric_weights(grams: Array, regularisation: float) -> Array:
    """The weights, summing to 1, that best rebuild each row from its neighbours."""
    count = grams.shape[1]
    weights, system = np.ones((len(grams), count)), np.empty((count, count))
    for i in range(len(grams)):
        trace = np.trace(grams[i])
        gain = 1 / trace if trace > 0 else 1.0
        for a in range(count):
            for b in range(a + 1):
                system[a, b] = gain * grams[i, a, b]
            system[a, a] += regularisation
        solve_small(system, weights[i], count)
        total = weights[i].sum()
        for a in range(count):
            weights[i, a] /= total
    return weights


def tangent_coordinates(grams: Array, dimension: int) -> Array:
    """Each neighbourhood's leading principal coordinates, orthonormal: (n, dimension, k)."""
    tangents = np.empty((len(grams), dimension, grams.shape[1]))
    if (left := ~_of_low_rank(grams, tangents)).any():
        centred = grams[left] - grams[left].mean(axis=1, keepdims=True)
        centred -= centred.mean(axis=2, keepdims=True)
        # Pushing the constant vector below zero keeps it out where a neighbourhood is too flat.
        centred -= np.einsum("nkk->n", centred)[:, None, None]
        tangents[left] = np.linalg.eigh(centred)[1][:, :, -dimension:].mT
    return tangents


@compiled
def _of_low_rank(grams: Array, tangents: Array) -> Array:
    """Fill in the tangents where the offsets span few dimensions, but enough. Marks those rows."""
    count, dimension = grams.shape[1], tangents.shape[1]
    factor, left = np.empty((_HIGHEST_ROTATED_RANK + 1, count)), np.empty(count)
    squares, is_done = np.empty(len(factor)), np.zeros(len(grams), np.bool_)
    for i in range(len(grams)):
        for a in range(count):
            left[a] = grams[i, a, a]
        rank, floor = 0, 1e-14 * left.sum()
        while rank < len(factor):  # Cholesky's method, on the largest pivots first
            pivot = left.argmax()
            if not left[pivot] > floor:
                break
            gain = left[pivot] ** -0.5
            for a in range(count):
                entry = grams[i, pivot, a]
                for r in range(rank):
                    entry -= factor[r, pivot] * factor[r, a]
                factor[rank, a] = gain * entry
                left[a] -= (gain * entry) ** 2
            rank += 1
        if not dimension <= rank < len(factor):
            continue
        _to_principal_axes(factor, rank, squares)
        for d in range(dimension):
            axis = squares[:rank].argmax()
            is_done[i], gain = squares[axis] > 1e6 * floor, squares[axis] ** -0.5
            for a in range(count):
                tangents[i, d, a] = gain * factor[axis, a]
            squares[axis] = 0
    return is_done


@compiled_helper
def _to_principal_axes(factor: Array, rank: int, squares: Array) -> None:
    """Centre the first rows, and rotate pairs of them until all are orthogonal, as Jacobi did."""
    count = factor.shape[1]
    for r in range(rank):
        mean, squares[r] = factor[r].mean(), 0
        for a in range(count):
            factor[r, a] -= mean
            squares[r] += factor[r, a] ** 2
    for _ in range(_MOST_SWEEPS):
        has_turned = False
        for p in range(rank):
            for q in range(p):
                cross, first, second = 0.0, 0.0, 0.0
                for a in range(count):
                    cross += factor[p, a] * factor[q, a]
                if abs(cross) <= 1e-15 * (squares[p] + squares[q]):
                    continue
                ratio, has_turned = (squares[q] - squares[p]) / (2 * cross), True
                tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio**2))
                cosine = 1 / np.sqrt(1 + tangent**2)
                for a in range(count):
                    x, y = factor[p, a], factor[q, a]
                    x, y = cosine * (x - tangent * y), cosine * (y + tangent * x)
                    factor[p, a], factor[q, a] = x, y
                    first, second = first + x * x, second + y * y
                squares[p], squares[q] = first, second
        if not has_turned:
            break
