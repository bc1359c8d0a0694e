"""The exact solver, on whole kernel matrices.

A direction is written Hᵢᵀa for a vector a over the rows. Its scores are Sᵢa, where
Sᵢ = K (penalty + variance·K)⁻¹ is the view's smoother, so one Cholesky factor for each view
stands in for an eigendecomposition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distmv._blocks.runner import in_memory, map_in_process
from distmv._blocks.sources import Source
from distmv._cca.problem import Goal, Problem, Ridge, Solution, WhitenedViews
from distmv._data.views import RowContext
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import cholesky, matmul, mirror, triangular_solve
from distmv._linalg.factorisations import centre_gram
from distmv._linalg.moments import Centring
from distmv._linalg.partialling import partial_gram
from distmv._projections.base import Projection
from distmv._projections.kernel import kernel_projection
from distmv._projections.regression import Regression, Scored
from distmv._utils.arrays import Array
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
        self._restore()
        ridge = Ridge.of(c, self.mean_diagonal)
        if self.semidefinite and ridge.variance == 0:
            return _PlainSmoother(self.matrix)
        # Outside this range the factor, or the subtraction in the smoother, loses its digits.
        shift = ridge.penalty / (ridge.variance or 1)
        if self.semidefinite and 1e-9 < shift / (self.diagonal.sum() or 1) < 1e4:
            np.fill_diagonal(self.matrix, self.diagonal + shift)
            self._holds_factor = True
            if cholesky(self.matrix.T):
                return _CholeskySmoother(self.matrix.T, shift, ridge.variance)
            self._restore()
        values, vectors = self.spectrum
        return _SpectralSmoother(values, vectors, ridge)

    def _restore(self) -> None:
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


@dataclass(frozen=True)
class ExactSolution(Solution):
    """Each view's weights stacked on its training scores, so that both are scaled alike."""

    def split(self, half: int) -> list[Array]:
        return [np.split(stacked, 2)[half] for stacked in self.weights]


class SmoothedViews(WhitenedViews):
    is_euclidean = False

    def __init__(
        self, smoothers: list[Smoother], grams: list[CentredGram], context: RowContext | None
    ) -> None:
        self.smoothers, self.grams, self.context = smoothers, grams, context
        self.sizes = [len(gram.matrix) for gram in grams]

    def apply_metric(self, view: int, coordinates: Array) -> Array:
        return self.smoothers[view].smooth(coordinates)

    def multiply_cross_covariance(self, target: int, view: int, metric_image: Array) -> Array:
        return metric_image

    def rank_up_to(self, view: int, limit: int) -> int:
        gram = self.grams[view]
        if gram.known_rank < limit:  # a search asks again for each c
            shape = (self.sizes[view], min(limit + 2, self.sizes[view]))
            probe = np.random.default_rng(0).standard_normal(shape)
            values = np.linalg.eigvalsh(matmul(probe.T, self.apply_metric(view, probe)))
            noise = max(1e-10, 10 * gram.sampled.rounding)
            gram.known_rank = min(int((values > noise * abs(values[-1])).sum()), shape[0] - 1)
        return min(gram.known_rank, limit)

    def solution(self, coordinates: list[Array]) -> Solution:
        pairs = list(zip(self.smoothers, coordinates, strict=True))
        weights = [smoother.coefficients(target) for smoother, target in pairs]
        scores = [smoother.smooth(target) for smoother, target in pairs]
        grams, stacked = self.grams, []
        for gram, own, weighted in zip(grams, weights, scores, strict=True):
            unweighted = weighted / np.where(gram.roots > 0, gram.roots, np.inf)[:, None]
            stacked.append(np.vstack([gram.row_weights(own), unweighted]))
        spreads = [gram.spreads / np.abs(gram.roots * gram.spreads).sum() for gram in grams]
        skews = np.einsum("vn,vnk->vk", spreads, scores)
        products = np.einsum("ink,jnk->ijk", scores, scores)
        counts = [float(gram.roots @ gram.roots) for gram in grams]
        centring = Centring(
            counts, [gram.fit[0] for gram in grams], [gram.fit[1:] for gram in grams]
        )
        return ExactSolution.normalised(stacked, products, skews, centring)


class ExactProblem(Problem):
    n_passes = 1

    def __init__(self, grams: list[CentredGram], context: RowContext | None) -> None:
        self.grams, self.context = grams, context
        self.names = [gram.sampled.kernel.view_name for gram in grams]
        self.samples = [gram.sampled.columns for gram in grams]

    @classmethod
    def of(cls, kernels: list[SampledKernel], context: RowContext | None) -> "ExactProblem":
        context = context and replace(context, source=in_memory(context.source))

        def centred(view: int) -> CentredGram:
            rows = None
            if context is not None:
                design, table = context.design, context.source
                rows = (
                    design.weights(table)[:, view],
                    design.regressors(table, view),
                    design.mean_weight,
                )
            return CentredGram(kernels[view], kernels[view].against_sample(slice(None)), rows)

        work = 1000 * len(kernels[0].numbers) ** 2
        return cls(map_in_process(centred, range(len(kernels)), work=work), context)

    def whiten(self, goal: Goal) -> WhitenedViews:
        smoothers = [
            gram.smoother(penalty) for gram, penalty in zip(self.grams, goal.c, strict=True)
        ]
        return SmoothedViews(smoothers, self.grams, self.context)

    def projections(self, solution: Solution) -> list[Projection]:
        assert isinstance(solution, ExactSolution)
        return [
            kernel_projection(
                gram.sampled.kernel,
                gram.sampled.reference(slice(None)),
                weights.copy(),
                np.einsum("n,nk->k", gram.fit[0], weights),
            )
            for gram, weights in zip(self.grams, solution.split(0), strict=True)
        ]

    def training_scores(self, solution: Solution) -> list[Scored]:
        assert isinstance(solution, ExactSolution)
        return list(map(Scored, solution.split(1)))

    def regression(self, solution: Solution, sources: Sequence[Source]) -> Regression | None:
        """All the rows are in memory already."""
        return super().regression(solution, [gram.sampled.sample for gram in self.grams])
