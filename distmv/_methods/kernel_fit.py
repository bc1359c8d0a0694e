"""From views and settings to a problem that a criterion can solve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._data.survey import sample_numbers, survey
from distmv._data.views import View
from distmv._methods.exact import ExactProblem
from distmv._methods.features import ColumnLift, LandmarkLift, Lift
from distmv._methods.kernel_choice import KernelSettings, SampledKernel, choose_kernel
from distmv._methods.kernel_plan import KernelPlan, plan_kernel_fit
from distmv._methods.sketch import SketchLift
from distmv._methods.streamed import StreamedProblem
from distmv._numerics.arrays import Array


@dataclass(frozen=True)
class FitSettings:
    kernels: list[KernelSettings]
    solver: str
    landmarks: Array | None
    seed: int

    def plan(self, views: Sequence[View]) -> KernelPlan:
        for view, settings in zip(views, self.kernels, strict=True):
            if settings.name == "precomputed" and view.n_rows != view.width:
                raise ValueError(
                    f"{view.name} is a precomputed kernel, so it must be square in fit, not "
                    f"{view.n_rows} × {view.width}."
                )
        return plan_kernel_fit(views, self.kernels, self.solver, self.landmarks)


def sample_kernels(
    views: Sequence[View], settings: FitSettings, plan: KernelPlan
) -> list[SampledKernel]:
    """Survey the views and settle each one's kernel. Landmarks lead the sample."""
    n_rows = views[0].n_rows
    if plan.whole_kernels:
        numbers = np.arange(n_rows)
    else:
        numbers = sample_numbers(n_rows, plan.sample_size, settings.seed)
        if settings.landmarks is not None:
            others = numbers[~np.isin(numbers, settings.landmarks)]
            numbers = np.concatenate([settings.landmarks, others])[: plan.sample_size]
    surveys = survey(views, numbers, [own.name == "precomputed" for own in settings.kernels])
    return map_in_process(
        lambda i: choose_kernel(settings.kernels[i], views[i], surveys[i], numbers),
        range(len(views)),
        work=1000 * len(numbers) ** 2,
    )


def lift_views(
    views: Sequence[View], kernels: Sequence[SampledKernel], plan: KernelPlan
) -> list[Lift]:
    def lift(view: int) -> Lift:
        sampled, source, rank = kernels[view], views[view].source, plan.ranks[view]
        return ColumnLift(sampled, source) if rank is None else LandmarkLift(sampled, source, rank)

    work = 4.0 * max(rank or 0 for rank in plan.ranks) ** 3
    lifts = map_in_process(lift, range(len(kernels)), work=work)
    if plan.solver != "randomized":
        return lifts
    return [
        SketchLift(view, sampled, own) if isinstance(own, LandmarkLift) else own
        for view, sampled, own in zip(views, kernels, lifts, strict=True)
    ]


def build_problem(
    views: Sequence[View], kernels: list[SampledKernel], plan: KernelPlan
) -> ExactProblem | StreamedProblem:
    if plan.whole_kernels:
        return ExactProblem.of(kernels)
    names, samples = [view.name for view in views], [kernel.columns for kernel in kernels]
    return StreamedProblem.of(lift_views(views, kernels, plan), names, samples)
