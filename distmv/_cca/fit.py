"""From views and settings to a problem that a criterion can solve."""

from collections.abc import Sequence

from distmv._cca.features.spaces import SampledViews
from distmv._cca.plan import FitSettings, KernelPlan
from distmv._cca.problem import Problem
from distmv._cca.solvers.exact import ExactProblem
from distmv._cca.solvers.iterative import IterativeProblem
from distmv._cca.solvers.moment_pass import sum_moments
from distmv._cca.solvers.streamed import StreamedProblem
from distmv._data.folds import RowFolds
from distmv._data.views import View, design_of
from distmv._linalg.moments import Moments
from distmv._utils.arrays import Array


def build_problem(views: Sequence[View], settings: FitSettings, plan: KernelPlan) -> Problem:
    sampled = SampledViews(views, settings, plan)
    if plan.whole_kernels:
        return ExactProblem.of(sampled.kernels, sampled.context)
    if plan.solver == "iterative":
        return IterativeProblem(sampled)
    (sums,) = adapted_moment_sums(sampled)
    sizes, context = [space.features.size for space in sampled.spaces], sampled.context
    moments = Moments.from_sums(sums, sizes, design_of(context))
    return StreamedProblem(
        sampled.spaces, moments, sampled.names, sampled.samples, sampled.n_passes, context
    )


def adapted_moment_sums(sampled: SampledViews, folds: RowFolds | None = None) -> list[Array]:
    """The sums of each fold, or of all rows, on landmarks that miss no cluster."""
    while True:
        maps = [space.features for space in sampled.spaces]
        sources = [space.source for space in sampled.spaces]
        sums, remote = sum_moments(
            maps, sources, folds, context=sampled.context, watched=sampled.adaptive
        )
        sampled.n_passes += 1
        if not sampled.adapt(remote):
            return sums
