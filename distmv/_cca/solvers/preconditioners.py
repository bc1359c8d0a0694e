"""Approximate inverses of a view's block B = penalty·I + variance·ΦᵀΦ.

They set how fast the iteration converges, and never what it converges to.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.linalg

from distmv._cca.features.base import FeatureSpace
from distmv._cca.features.columns import ColumnSpace
from distmv._cca.features.landmarks import LandmarkSpace
from distmv._linalg.blas import matmul, times, triangular_solve
from distmv._linalg.factorisations import jittered_cholesky, scale_free_cholesky
from distmv._utils.arrays import Array, Rows

Inverse = Callable[[Array], Array]

_FIRST_DEFLATED, _MOST_DEFLATED, _DEFLATED_BYTES = 24, 200, 64 * 2**20


class Preconditioner(ABC):
    # The covariance of one row's features, where it is known well enough to step by.
    covariance: Array | None = None

    @abstractmethod
    def inverse(self, penalty: float, weight: float) -> Inverse:
        """Of `penalty·I + weight·covariance`."""


class SampleCovariance(Preconditioner):
    """From the moments of a sample with several rows for each feature."""

    covariance: Array

    def __init__(self, space: FeatureSpace, products: Array, count: float) -> None:
        self.covariance = products / count
        if isinstance(space, ColumnSpace):  # a rare column may be all but absent from the sample
            seen = self.covariance.diagonal()
            np.fill_diagonal(self.covariance, np.maximum(seen, space.variances / 2))

    def inverse(self, penalty: float, weight: float) -> Inverse:
        block = weight * self.covariance
        np.fill_diagonal(block, block.diagonal() + penalty)
        kept, factor = scale_free_cholesky(block)

        def solve(vectors: Array) -> Array:
            out = np.zeros_like(vectors)
            out[kept] = _cholesky_solve(factor, vectors[kept])
            return out

        return solve


class LandmarkCovariance(Preconditioner):
    """Lets the landmarks stand for the rows, as Falkon does (Rudi, Carratino and Rosasco, 2017).

    With k(L, L) = FFᵀ their covariance is FᵀF / m, and (p + w FᵀF)⁻¹ = F⁻¹ (p + w k(L, L))⁻¹ F.
    """

    def __init__(self, space: LandmarkSpace) -> None:
        self.space = space

    def inverse(self, penalty: float, weight: float) -> Inverse:
        features, block = self.space.features, self.space.landmark_gram()
        if not features.triangular:  # an indefinite kernel's features are its eigenvectors
            variances = weight / len(block) / np.square(features.whitener).sum(axis=1)
            return lambda vectors: vectors / (penalty + variances)[:, None]
        block *= weight / len(block)
        np.fill_diagonal(block, block.diagonal() + penalty)
        factor = jittered_cholesky(block)

        def solve(vectors: Array) -> Array:
            on_landmarks = triangular_solve(features.whitener, vectors.astype(features.precision))
            return features.transform(_cholesky_solve(factor, on_landmarks.astype(factor.dtype)))

        return solve


class DeflatedDiagonal(Preconditioner):
    """For wide columns: their exact variances, and the strong principal axes of a sample."""

    def __init__(self, space: ColumnSpace, sample: Rows, seed: int) -> None:
        scaling, deviations = space.features.scaling, np.sqrt(space.variances)
        inverse = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        n_rows, width = sample.shape
        most = max(min(_MOST_DEFLATED, _DEFLATED_BYTES // (8 * width), min(sample.shape) // 4), 1)
        for count in sorted({min(_FIRST_DEFLATED, most), most}):  # few often suffice
            values, axes = _principal_axes(
                sample, scaling.shift, scaling.factor * inverse, count, seed
            )
            # An axis within the spread of sampling noise would cost more passes than it saves.
            level = max(np.count_nonzero(deviations) - values.sum(), 0) / width
            strong = values > max(2 * level * (1 + math.sqrt(width / n_rows)) ** 2, 1e-9)
            if strong.mean() < 0.75:
                break
        loadings = axes[:, strong] * np.sqrt(values[strong])
        unique = np.clip(1 - np.einsum("jk,jk->j", loadings, loadings), max(level / 2, 1e-6), 1)
        self._loadings, self._unique = loadings * deviations[:, None], unique * space.variances

    def inverse(self, penalty: float, weight: float) -> Inverse:
        """By Woodbury's identity."""
        diagonal = (penalty + weight * self._unique)[:, None]
        scales = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        loadings = self._loadings
        core = weight * matmul(loadings.T, scales * loadings) + np.eye(loadings.shape[1])
        factor = np.linalg.cholesky(core)

        def solve(vectors: Array) -> Array:
            if not len(core):
                return np.asarray(scales * vectors)
            along = _cholesky_solve(factor, matmul(loadings.T, scales * vectors))
            return np.asarray(scales * (vectors - weight * matmul(loadings, along)))

        return solve


def _principal_axes(
    rows: Rows, shift: Array, factor: Array, count: int, seed: int
) -> tuple[Array, Array]:
    """The leading variances and axes of `(rows - shift) * factor`, by two power steps."""
    rows = rows.astype(np.float64, copy=False)

    def forward(vectors: Array) -> Array:
        vectors = factor[:, None] * vectors
        return np.asarray(times(rows, vectors) - matmul(shift[None], vectors))

    def backward(scores: Array) -> Array:
        centred = times(rows.T, scores) - np.outer(shift, scores.sum(axis=0))
        return np.asarray(factor[:, None] * centred)

    scores = np.random.default_rng(seed).standard_normal((rows.shape[0], count))
    for _ in range(2):
        scores = scipy.linalg.qr(forward(backward(scores)), mode="economic", check_finite=False)[0]
    axes = backward(scores)
    squares, mix = scipy.linalg.eigh(matmul(axes.T, axes))
    squares = np.maximum(squares, np.finfo(float).tiny)
    return squares / rows.shape[0], matmul(axes, mix / np.sqrt(squares))


def _cholesky_solve(factor: Array, vectors: Array) -> Array:
    """Overwrites the vectors."""
    return triangular_solve(factor, triangular_solve(factor, vectors), transpose=True)
