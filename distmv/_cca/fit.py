"""From views and settings to a problem that a criterion can solve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._cca.features.base import FeatureSpace
from distmv._cca.features.columns import ColumnSpace
from distmv._cca.features.landmarks import LandmarkSpace
from distmv._cca.features.sketch import SketchSpace
from distmv._cca.plan import KernelPlan, plan_kernel_fit
from distmv._cca.solvers.exact import ExactProblem
from distmv._cca.solvers.streamed import StreamedProblem
from distmv._data.summary import sample_row_numbers, summarise_views
from distmv._data.views import View
from distmv._kernels.sampled import KernelSettings, SampledKernel, choose_kernel
from distmv._utils.arrays import Array


@dataclass(frozen=True)
class FitSettings:
    kernels: list[KernelSettings]
    solver: str
    landmarks: Array | None
    seed: int

    def plan(self, views: Sequence[View]) -> KernelPlan:
        for view, settings in zip(views, self.kernels, strict=True):
            if settings.kind.is_precomputed and view.n_rows != view.width:
                raise ValueError(
                    f"{view.name} is a precomputed kernel, so it must be square in fit, not "
                    f"{view.n_rows} × {view.width}."
                )
        return plan_kernel_fit(views, self.kernels, self.solver, self.landmarks)


def sample_kernels(
    views: Sequence[View], settings: FitSettings, plan: KernelPlan
) -> list[SampledKernel]:
    """ViewSummary the views and settle each one's kernel. Landmarks lead the sample."""
    n_rows = views[0].n_rows
    if plan.whole_kernels:
        numbers = np.arange(n_rows)
    else:
        numbers = sample_row_numbers(n_rows, plan.sample_size, settings.seed)
        if settings.landmarks is not None:
            others = numbers[~np.isin(numbers, settings.landmarks)]
            numbers = np.concatenate([settings.landmarks, others])[: plan.sample_size]
    summaries = summarise_views(
        views, numbers, [kernel.kind.is_precomputed for kernel in settings.kernels]
    )
    return map_in_process(
        lambda i: choose_kernel(settings.kernels[i], views[i], summaries[i], numbers),
        range(len(views)),
        work=1000 * len(numbers) ** 2,
    )


def feature_spaces(
    views: Sequence[View], kernels: Sequence[SampledKernel], plan: KernelPlan
) -> list[FeatureSpace]:
    def space(view: int) -> FeatureSpace:
        sampled, source, rank = kernels[view], views[view].source, plan.ranks[view]
        return (
            ColumnSpace(sampled, source) if rank is None else LandmarkSpace(sampled, source, rank)
        )

    work = 4.0 * max(rank or 0 for rank in plan.ranks) ** 3
    spaces = map_in_process(space, range(len(kernels)), work=work)
    if plan.solver != "randomized":
        return spaces
    return [
        SketchSpace(view, sampled, space) if isinstance(space, LandmarkSpace) else space
        for view, sampled, space in zip(views, kernels, spaces, strict=True)
    ]


def build_problem(
    views: Sequence[View], kernels: list[SampledKernel], plan: KernelPlan
) -> ExactProblem | StreamedProblem:
    if plan.whole_kernels:
        return ExactProblem.of(kernels)
    names, samples = [view.name for view in views], [kernel.columns for kernel in kernels]
    return StreamedProblem.of(feature_spaces(views, kernels, plan), names, samples)
