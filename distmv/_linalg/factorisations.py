"""Rank-revealing factorisations of small symmetric matrices."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from distmv._linalg.blas import cholesky
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled_helper

# A direction with less than this share of a unit-diagonal matrix is rounding error.
RANK_TOLERANCE = 1e-12


def pivoted_cholesky(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Rows `kept` and a lower factor L with `matrix[kept][:, kept] = L Lᵀ`.

    Rows are left out once what remains of their diagonal is below `tolerance`.
    """
    factor = np.array(matrix.T, dtype=np.float64, order="F")
    # The plain factorisation is twice as fast, and serves when no pivot comes near the limit.
    if cholesky(factor) and (np.diag(factor) ** 2 > 100 * tolerance).all():
        return np.arange(len(matrix)), np.tril(factor)
    factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=True)
    return pivots[:rank].astype(np.int64) - 1, np.tril(factor[:rank, :rank])


def pivoted_root(matrix: Array) -> Array:
    """R of full column rank, with R Rᵀ equal to the semidefinite matrix."""
    tolerance = 10 * RANK_TOLERANCE * np.median(matrix.diagonal()) or -1
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=tolerance, lower=True)
    return np.asarray(np.tril(factor[:, : max(rank, 1)])[np.argsort(pivots)])


def scale_free_cholesky(matrix: Array, tolerance: float = RANK_TOLERANCE) -> tuple[Array, Array]:
    """`pivoted_cholesky` of a covariance whose columns may be in very different units."""
    deviations = np.sqrt(np.maximum(np.diag(matrix), 0))
    inverse = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    scaled = matrix * inverse
    scaled *= inverse[:, None]
    np.fill_diagonal(scaled, deviations > 0)  # exactly, so that rounding does not pick the pivot
    kept, factor = pivoted_cholesky(scaled, tolerance)
    factor *= deviations[kept, None]
    return kept, factor


def jittered_cholesky(matrix: Array) -> Array:
    """The factor of a semidefinite matrix whose diagonal is raised just clear of its rounding."""
    jitter = len(matrix) * np.finfo(matrix.dtype).eps / 4
    while True:
        factor = matrix.copy()
        np.fill_diagonal(factor, matrix.diagonal() * (1 + jitter))
        if cholesky(factor):
            break
        jitter *= 10
    for row in range(len(factor)):
        factor[row, row + 1 :] = 0
    return factor


def rank_up_to(covariance: Array, limit: int) -> int:
    """The rank of a covariance, or `limit` if that is lower."""
    corner = 2 * limit + 16
    if corner < len(covariance) and rank_up_to(covariance[:corner, :corner], limit) == limit:
        return limit
    return min(len(scale_free_cholesky(covariance)[0]), limit)


def is_semidefinite(matrix: Array, slack: float) -> bool:
    """Whether no eigenvalue is below `-slack`."""
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += slack
    return cholesky(shifted)


def positive_part(matrix: Array, floor: float) -> tuple[Array, Array, float]:
    """The eigenpairs above `floor`, and the share of the spectrum that is negative."""
    values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    first = np.searchsorted(values, floor, side="right")
    negative = -values[values < 0].sum() / max(np.abs(values).sum(), np.finfo(float).tiny)
    return values[first:], vectors[:, first:], float(negative)


def centre_gram(gram: Array) -> Array:
    """Centre a kernel matrix in feature space, in place. Returns the old row means."""
    means: Array = gram.mean(axis=1)
    gram -= means
    gram -= (means - means.mean())[:, None]
    return means


@compiled_helper
def solve_small(lower: Array, vector: Array, size: int) -> None:
    """In place, by elimination, for the leading block of a symmetric matrix."""
    for a in range(size - 1, 0, -1):
        for b in range(a):
            ratio = lower[a, b] / lower[a, a]
            vector[b] -= ratio * vector[a]
            for c in range(b + 1):
                lower[b, c] -= ratio * lower[a, c]
    for a in range(size):
        for b in range(a):
            vector[a] -= lower[a, b] * vector[b]
        vector[a] /= lower[a, a]
