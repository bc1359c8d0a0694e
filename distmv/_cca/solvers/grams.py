"""A view's whole kernel matrix, and its smoother S = K (penalty + variance·K)⁻¹."""

from dataclasses import dataclass

import numpy as np

from distmv._cca.problem import Ridge
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import cholesky, matmul, mirror, triangular_solve
from distmv._linalg.factorisations import centre_gram
from distmv._linalg.partialling import partial_gram
from distmv._utils.arrays import Array, spans
from distmv._utils.caching import cached_property


class CentredGram:
    """One view's kernel matrix, centred in feature space."""

    def __init__(
        self, sampled: SampledKernel, gram: Array, rows: tuple[Array, Array, float] | None
    ) -> None:
        """`rows` are any weights, regressors and mean weight, as in `RowDesign`."""
        sampled.check(gram)
        self.sampled, self.matrix = sampled, gram
        if rows is None:
            self.mean_diagonal, self.roots = float(gram.diagonal().mean()), np.ones(len(gram))
            self.fit = centre_gram(gram)[None]
            self._removed = np.full((len(gram), 1), len(gram) ** -0.5)
            self.spreads = gram.diagonal().copy()
        else:
            shares, self.roots = rows[0] / rows[0].sum(), np.sqrt(rows[0])
            self.mean_diagonal = float(shares @ gram.diagonal())
            means = matmul(gram, shares[:, None])[:, 0]
            self.spreads = self.roots * (gram.diagonal() - 2 * means + shares @ means)
            self.fit, self._removed = partial_gram(gram, self.roots, *rows[1:])
            if sampled.kernel.is_linear:  # its columns may still have their confounds
                self.mean_diagonal = float(gram.trace() / rows[0].sum())
        self.diagonal = gram.diagonal().copy()
        self._holds_factor, self.known_rank = False, 0
        self.semidefinite = sampled.is_semidefinite(gram)
        if self.mean_diagonal <= 0:  # such as minus a distance, which centring makes a kernel
            self.mean_diagonal = float(np.abs(self.diagonal).mean())

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        return self.sampled.positive_part(self.matrix, self.mean_diagonal)

    def row_weights(self, coefficients: Array) -> Array:
        """On the kernel as it was. They are orthogonal to the regressors, so need no centring."""
        along = matmul(self._removed, matmul(self._removed.T, coefficients))
        return np.asarray(self.roots[:, None] * (coefficients - along))

    def smoother(self, c: Ridge | float | None) -> "Smoother":
        """The smoother for `c`. It borrows the matrix, so the next call ends its life."""
        self.restore()
        ridge = Ridge.of(c, self.mean_diagonal)
        if self.semidefinite and ridge.variance == 0:
            return _PlainSmoother(self.matrix)
        # Outside this range the factor, or the subtraction in the smoother, loses its digits.
        if shift := self.shift(c, 1e-9, 1e4):
            np.fill_diagonal(self.matrix, self.diagonal + shift)
            self._holds_factor = True
            if cholesky(self.matrix.T):
                return _CholeskySmoother(self.matrix.T, shift, ridge.variance)
            self.restore()
        values, vectors = self.spectrum
        return _SpectralSmoother(values, vectors, ridge)

    def shift(self, c: Ridge | float | None, low: float, high: float) -> float:
        """λ = penalty / variance, if it is within these shares of a semidefinite trace; else 0."""
        ridge = Ridge.of(c, self.mean_diagonal)
        shift = ridge.penalty / ridge.variance if ridge.variance else 0
        return shift * bool(self.semidefinite and low < shift / (self.diagonal.sum() or 1) < high)

    def factor_with(self, other: "CentredGram", weight: float, shift: float) -> Array | None:
        """The Cholesky factor of K + weight · other + shift · I. It borrows the matrix too."""
        self.restore()
        other.restore()
        self._holds_factor = True
        for strip in spans(len(self.matrix), 32):
            added = weight * other.matrix[strip, strip.start :]
            added[:, : len(added)] = np.triu(added[:, : len(added)])
            self.matrix[strip, strip.start :] += added
        np.fill_diagonal(self.matrix, self.matrix.diagonal() + shift)
        return self.matrix.T if cholesky(self.matrix.T) else None

    def restore(self) -> None:
        """A factor overwrites only the upper triangle, so the lower one brings it back."""
        if self._holds_factor:
            mirror(self.matrix)
            np.fill_diagonal(self.matrix, self.diagonal)
            self._holds_factor = False


@dataclass
class _PlainSmoother:
    gram: Array

    def coefficients(self, target: Array) -> Array:
        return target

    def smooth(self, target: Array) -> Array:
        return matmul(self.gram, target)


@dataclass
class _CholeskySmoother:
    """S = (I - λ (K + λI)⁻¹) / variance, with λ = penalty / variance."""

    factor: Array
    shift: float
    variance: float

    def coefficients(self, target: Array) -> Array:
        solved = np.divide(target, self.variance, order="F")
        triangular_solve(self.factor, solved)
        return triangular_solve(self.factor, solved, transpose=True)

    def smooth(self, target: Array) -> Array:
        return target / self.variance - self.shift * self.coefficients(target)


@dataclass
class _SpectralSmoother:
    values: Array
    vectors: Array
    ridge: Ridge

    def _filter(self, gains: Array | float, target: Array) -> Array:
        gains = gains / (self.ridge.penalty + self.ridge.variance * self.values)
        return matmul(self.vectors, gains[:, None] * matmul(self.vectors.T, target))

    def coefficients(self, target: Array) -> Array:
        return self._filter(1.0, target)

    def smooth(self, target: Array) -> Array:
        return self._filter(self.values, target)


Smoother = _PlainSmoother | _CholeskySmoother | _SpectralSmoother
