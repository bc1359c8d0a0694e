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
from distmv._cca.criteria.eigen import PairwiseCCA
from distmv._cca.problem import Goal, Problem, Solution, WhitenedViews
from distmv._cca.solvers.grams import CentredGram, Smoother
from distmv._cca.solvers.paired import paired_components
from distmv._data.views import RowContext
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import matmul
from distmv._linalg.moments import Centring
from distmv._projections.base import Projection
from distmv._projections.kernel import kernel_projection
from distmv._projections.regression import Regression, Scored
from distmv._utils.arrays import Array


@dataclass(frozen=True)
class ExactSolution(Solution):
    """Each view's weights stacked on its training scores, so that both are scaled alike."""

    @classmethod
    def of(cls, grams: list[CentredGram], weights: list[Array], scores: list[Array]) -> Solution:
        stacked = []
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
        return cls.normalised(stacked, products, skews, centring)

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
        return ExactSolution.of(self.grams, weights, scores)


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

    def solve(self, goal: Goal) -> Solution:
        if isinstance(goal.criterion, PairwiseCCA) and len(self.grams) == 2:
            found = paired_components(
                self.grams, goal.c, goal.count, goal.criterion.seed, self.tolerance
            )
            if found is not None:
                return ExactSolution.of(self.grams, *found)
        return super().solve(goal)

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
