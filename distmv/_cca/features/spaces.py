"""The first pass of a kernel fit, and the kernels and feature spaces that its sample gives."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._cca.features.base import FeatureSpace
from distmv._cca.features.columns import ColumnSpace
from distmv._cca.features.landmarks import LandmarkSpace
from distmv._cca.features.remote_rows import MOST_TYPICALLY_UNEXPLAINED, RemoteRows, missed_clusters
from distmv._cca.features.sketch import SketchSpace
from distmv._cca.plan import FitSettings, KernelPlan
from distmv._data.summary import ViewSummary, sample_row_numbers, summarise_views
from distmv._data.views import View
from distmv._kernels.sampled import SampledKernel, choose_kernel
from distmv._utils.arrays import Array
from distmv._utils.caching import cached_property

# Clusters that the first landmarks missed may take this share of them, in this many rounds.
_MOST_JOINED_SHARE, _MOST_ROUNDS = 0.1, 3


class SampledViews:
    """Each view's kernel. Landmarks lead the sample, and `start_rows` are a larger one."""

    def __init__(self, views: Sequence[View], settings: FitSettings, plan: KernelPlan) -> None:
        self.views, self.settings, self.plan = views, settings, plan
        self.sources = [view.source for view in views]
        self.names, self.context = [view.name for view in views], views[0].context
        self.n_passes, self._rounds, self._joined = 0, 0, np.empty(0, np.int64)
        self._draw()

    def _draw(self) -> None:
        views, settings, plan = self.views, self.settings, self.plan
        n_rows, leading = views[0].n_rows, self._joined
        numbers = np.arange(n_rows if plan.whole_kernels else 0)
        if not plan.whole_kernels:
            leading = leading if settings.landmarks is None else settings.landmarks
            drawn = sample_row_numbers(n_rows, plan.sample_size, settings.seed)
            numbers = _led_by(leading, drawn, plan.sample_size)
        size, self.start_numbers = len(numbers), numbers
        if plan.start_size > size:
            drawn = sample_row_numbers(n_rows, plan.start_size, [settings.seed, 1])
            self.start_numbers = _led_by(numbers, drawn, plan.start_size)
        columns = [numbers if kernel.kind.is_precomputed else None for kernel in settings.kernels]
        if self.context and all(plan.on_columns) and not plan.start_size:  # any sample will do
            summaries = list(map(ViewSummary, self.context.stats, self.context.samples))
        else:
            summaries = summarise_views(views, self.start_numbers, columns)
            self.n_passes += 1
        self.start_rows = [summary.sample for summary in summaries]

        def kernel(view: int) -> SampledKernel:
            summary = summaries[view]
            if plan.start_size > size:
                summary = replace(summary, sample=summary.sample[:size].copy())
            return choose_kernel(settings.kernels[view], views[view], summary, numbers)

        self.kernels = map_in_process(kernel, range(len(views)), work=1000 * size**2)
        self.samples = [kernel.columns for kernel in self.kernels]
        vars(self).pop("spaces", None)

    @cached_property
    def spaces(self) -> list[FeatureSpace]:
        def space(view: int) -> FeatureSpace:
            if self.plan.on_columns[view]:
                return ColumnSpace(self.kernels[view], self.sources[view])
            return LandmarkSpace(self.kernels[view], self.sources[view], self.plan.ranks[view])

        pairs = zip(self.plan.ranks, self.plan.on_columns, strict=True)
        work = 4.0 * max(0 if on_columns else rank for rank, on_columns in pairs) ** 3
        spaces = map_in_process(space, range(len(self.views)), work=work)
        if self.plan.solver != "randomized":
            return spaces
        self.n_passes += 3
        return [
            SketchSpace(view, sampled, space) if isinstance(space, LandmarkSpace) else space
            for view, sampled, space in zip(self.views, self.kernels, spaces, strict=True)
        ]

    @property
    def adaptive(self) -> list[bool]:
        """For each view, whether a pass should look for rows that its landmarks miss."""
        free = self.settings.landmarks is None and self._rounds < _MOST_ROUNDS
        return [
            free
            and isinstance(space, LandmarkSpace)
            and space.features.kernel.decays
            and space.left_out(space.variance) < MOST_TYPICALLY_UNEXPLAINED
            for space in self.spaces
        ]

    def adapt(self, remote: list[RemoteRows]) -> bool:
        """Give landmarks to the clusters among these rows. True if the pass must be made again."""
        missed: dict[int, None] = {}
        for space, rank, rows in zip(self.spaces, self.plan.ranks, remote, strict=True):
            if isinstance(space, LandmarkSpace):
                room = math.ceil(_MOST_JOINED_SHARE * rank) - len(self._joined) - len(missed)
                missed |= dict.fromkeys(missed_clusters(space.features, rows, room))
        if missed:
            self._joined, self._rounds = np.r_[self._joined, list(missed)], self._rounds + 1
            self._draw()
        return bool(missed)


def _led_by(leading: Array, numbers: Array, size: int) -> Array:
    return np.concatenate([leading, numbers[~np.isin(numbers, leading)]])[:size]
