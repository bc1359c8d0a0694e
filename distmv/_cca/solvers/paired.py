"""Exact CCA of two kernel matrices, from one Cholesky factor and in few steps.

With Pᵢ = Kᵢ / λᵢ and M = I + P₁ + P₂, the first view's coefficients solve

    M⁻¹ P₂ P₁ a = (P₁ - M⁻¹ G) a = ρ² / (1 - ρ²) a,  where G = P₁ (I + P₁).

That map is symmetric in the metric G. It spreads out the correlations near 1, where a rich kernel
has many, and where they would be slow to tell apart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distmv._cca.solvers.grams import CentredGram
from distmv._linalg.blas import matmul, triangular_solve
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._utils.arrays import Array

# The penalties, as shares of the trace, for which the subtraction keeps its digits.
_WEAKEST, _STRONGEST = 1e-7, 1.0
# An eigenvalue below this share of the first may be rounding.
_LEAST_SHARE = 1e-4
_LEAST_ROWS, _SLACK = 100, 30


def paired_components(
    grams: Sequence[CentredGram], c: Sequence[Any], count: int, seed: int, tolerance: float
) -> tuple[list[Array], list[Array]] | None:
    """Each view's coefficients and scores, or None if the smoothers would be more accurate."""
    (first, second), size = grams, len(grams[0].matrix)
    shifts = [gram.shift(own, _WEAKEST, _STRONGEST) for gram, own in zip(grams, c, strict=True)]
    is_rough = any(gram.sampled.rounding > 1e-10 for gram in grams)
    if not all(shifts) or size < _LEAST_ROWS or is_rough:
        return None
    if (factor := second.factor_with(first, shifts[1] / shifts[0], shifts[1])) is None:
        return None

    def multiply(vectors: Array) -> Array:
        """P₁"""
        return matmul(
            first.matrix.T, vectors, np.empty(vectors.shape, order="F"), scale=1 / shifts[0]
        )

    def solve(vectors: Array) -> Array:
        """M⁻¹"""
        solved = triangular_solve(factor, np.multiply(vectors, shifts[1], order="F"))
        return triangular_solve(factor, solved, transpose=True)

    def metric(vectors: Array) -> Array:
        return np.vstack([(once := multiply(vectors)) + multiply(once), once])

    def operator(images: Array) -> Array:
        return np.asarray(images[size:] - solve(images[:size]))

    rng, trace = np.random.default_rng(seed), first.diagonal.sum() / shifts[0]
    values, vectors = leading_eigenpairs(
        operator, size, count, rng, metric, tolerance, metric_scale=trace
    )
    if len(values) < count or not values[-1] > _LEAST_SHARE * max(values[0], 1):
        return None
    near = operator(before := metric(vectors))  # one more step clears what the metric cannot see
    images = metric(near)
    residuals = np.einsum("nk,nk->k", near / values - vectors, (images / values - before)[:size])
    if not (np.abs(residuals) < (_SLACK * tolerance) ** 2).all():  # rounding misled the iteration
        return None
    far = solve(images[:size])
    far_scores = images[:size] - far - multiply(far)  # P₂ = M - I - P₁
    return [near / shifts[0], far / shifts[1]], [images[size:], far_scores]
