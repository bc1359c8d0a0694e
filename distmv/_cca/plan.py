"""Chooses a kernel model's solver and ranks from the shape of the data alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from distmv._blocks.execution import active_client
from distmv._blocks.memory import LOOP_BYTES, Plan, reading_bytes, require_memory
from distmv._blocks.runner import count_blocks, count_tasks
from distmv._blocks.sources import BLOCK_BYTES, row_bytes
from distmv._cca.costs import Costs
from distmv._data.views import View
from distmv._kernels.sampled import KernelSettings
from distmv._utils.arrays import Array

AUTO_RANK = 2000
# The moments grow with the square of the summed ranks, so more views get fewer landmarks each.
_AUTO_TOTAL_RANK, _LEAST_AUTO_RANK = 4000, 200
_AUTO_LANDMARK_BYTES = 64 * 2**20
# About 5 s on two cores: two views of 6,000 rows.
_AUTO_EXACT_WORK = 2.1e11
# The most features of one view whose covariance is formed unasked.
_WIDEST_COVARIANCE = 4096
# Sampled rows beyond the landmarks: they measure the residual and widen the sample for `predict`.
_SPARE_ROWS = 1000
_TUNED_ROWS, CRITERION_SAMPLE_BYTES = 8000, 128 * 2**20

# The iterative solver's sample, whose covariance is then within about half in every direction.
_START_ROWS_PER_FEATURE, _LEAST_ROWS_PER_FEATURE = 12, 4
_START_BYTES, _LEAST_START_ROWS = 192 * 2**20, 4000
# Each warm-up reads this many times the rows of the one before, and at most a third of all.
_WARM_UP_GROWTH, _MOST_WARM_UPS = 4, 3
# A warm-up takes its rows from this many places.
STRIPES = 64
_START_TASKS = 10
# The passes that it takes with no sample's covariance, and those allowed for weak components.
_SLOW_PASSES, _SPARE_PASSES = 10, 2
# A direct solve that takes less than this, some seconds, is not worth an approximation.
_ALWAYS_DIRECT_WORK = 1e12


@dataclass(frozen=True)
class FitSettings:
    kernels: list[KernelSettings]
    solver: str
    landmarks: Array | None
    seed: int
    block_size: int  # the vectors that an iterative pass would multiply
    criterion_passes: int  # by a criterion that needs more of the rows than their moments

    def scaled(self, scale: Sequence[bool]) -> "FitSettings":
        pairs = zip(self.kernels, scale, strict=True)
        return replace(self, kernels=[replace(kernel, scale=flag) for kernel, flag in pairs])

    def plan(self, views: Sequence[View]) -> "KernelPlan":
        """Plan the fit, and refuse one that cannot fit in memory."""
        for view, settings in zip(views, self.kernels, strict=True):
            if settings.kind.is_precomputed and view.n_rows != view.width:
                raise ValueError(
                    f"{view.name} is a precomputed kernel, so it must be square in fit, not "
                    f"{view.n_rows} × {view.width}."
                )
        plan = (planner := _Planner(views, self)).plan()
        work = f"A fit on {sum(plan.ranks):,} features in all"
        remedy = 'Use solver="iterative", or a lower rank, such as rank=500.'
        if plan.whole_kernels:
            work = f"The exact solver on {views[0].n_rows:,} rows"
            remedy = 'Use solver="nystroem", whose memory does not grow with the rows.'
        elif plan.solver == "iterative":
            remedy = "Ask for fewer components, or a lower rank."
        per_task = 0 if plan.whole_kernels else plan.task_bytes - LOOP_BYTES
        require_memory(work, remedy, here=plan.client_bytes, per_task=per_task)
        return planner.with_overheads(plan)


@dataclass(frozen=True, kw_only=True)
class KernelPlan(Plan):
    on_columns: list[bool]  # where the columns themselves are the features
    sample_size: int
    whole_kernels: bool = False  # the n × n route
    # For the iterative solver:
    start_size: int = 0  # the rows of its larger sample
    start_rank: int = 0  # the most landmarks of a view in the solve on those; 0 for a random start
    sampled_covariances: Sequence[bool] = ()  # the views that the sample can precondition
    warm_up_rows: Sequence[int] = ()
    pass_work: float = 0


class _Planner:
    def __init__(self, views: Sequence[View], settings: FitSettings) -> None:
        self.views, self.settings, self.n_rows = views, settings, views[0].n_rows
        self.kinds = [kernel.kind for kernel in settings.kernels]
        self.data_bytes = [row_bytes(view.source) for view in views]
        # Only the sampled columns of a Gram matrix are kept.
        self.kept_bytes = sum(compress(self.data_bytes, [not k.is_precomputed for k in self.kinds]))
        affordable = int(_AUTO_LANDMARK_BYTES / (self.kept_bytes or 1))
        self.affordable = max(min(_AUTO_TOTAL_RANK // len(views), affordable), _LEAST_AUTO_RANK)

    def plan(self) -> KernelPlan:
        solver, n_rows = self.settings.solver, self.n_rows
        linear = [kind.is_linear for kind in self.kinds]
        widest = n_rows if solver == "exact" else min(n_rows, _WIDEST_COVARIANCE)
        narrow = [
            flag and view.width <= widest for view, flag in zip(self.views, linear, strict=True)
        ]
        if solver == "auto":
            work = sum(n_rows**2 * (n_rows / 3 + size / 8) for size in self.data_bytes)
            cheap = work <= _AUTO_EXACT_WORK or n_rows <= AUTO_RANK
            solver = (
                "exact"
                if all(narrow) or (cheap and self.settings.landmarks is None)
                else "nystroem"
            )
            if (solver == "nystroem" or all(narrow)) and (
                narrow != linear or self._iterating_wins(linear)
            ):
                solver = "iterative"
        if solver == "exact" and not all(narrow):
            return self._whole_kernels()
        return self._iterative(linear) if solver == "iterative" else self._direct(solver, narrow)

    def with_overheads(self, plan: KernelPlan) -> KernelPlan:
        """Beside the solver: libraries, the copies of a tuning sample, and a criterion's sample."""
        n_rows, is_streamed = self.n_rows, not plan.whole_kernels
        client = LOOP_BYTES + 3 * min(min(n_rows, _TUNED_ROWS) * self.kept_bytes, BLOCK_BYTES)
        task = reading_bytes([view.source for view in self.views])
        task += 1.5 * BLOCK_BYTES * (plan.solver == "randomized" or not is_streamed)
        if self.settings.criterion_passes and is_streamed:
            client += 2 * min(8 * n_rows * sum(plan.ranks), CRITERION_SAMPLE_BYTES)
            task += BLOCK_BYTES
        return replace(
            plan, client_bytes=plan.client_bytes + client, task_bytes=plan.task_bytes + task
        )

    def _costs(self, on_columns: list[bool]) -> Costs:
        def rank(view: View, kernel: KernelSettings, columns: bool) -> int:
            if columns:
                return view.width
            if self.settings.landmarks is not None:
                return len(self.settings.landmarks)
            return min(self.n_rows, kernel.rank or min(AUTO_RANK, self.affordable))

        ranks = list(map(rank, self.views, self.settings.kernels, on_columns))
        return Costs([view.source for view in self.views], self.kinds, ranks, on_columns)

    def _sample_size(self, costs: Costs) -> int:
        largest = max(rank or _SPARE_ROWS for rank in costs.landmark_ranks)
        return min(self.n_rows, largest + min(_SPARE_ROWS, self.affordable))

    def _whole_kernels(self) -> KernelPlan:
        n_rows, n_views, size = self.n_rows, len(self.views), self.n_rows * sum(self.data_bytes)
        return KernelPlan(
            solver="exact",
            passes=1,
            client_bytes=n_views * 8.0 * n_rows**2 + 3 * size,
            task_bytes=2 * min(BLOCK_BYTES, size) + size,
            tasks=count_tasks([view.source for view in self.views], 0),
            ranks=[n_rows] * n_views,
            on_columns=[False] * n_views,
            sample_size=n_rows,
            whole_kernels=True,
        )

    def _direct(self, solver: str, on_columns: list[bool]) -> KernelPlan:
        sample_size = self._sample_size(costs := self._costs(on_columns))
        client, task = costs.moment_bytes(self.n_rows, sample_size * self.kept_bytes)
        passes, held, tasks = 2, 0.0, costs.light_tasks(0) + costs.moment_tasks()
        if solver == "randomized":  # the sketch and its test matrix, which a cluster spreads out
            passes, held = 5, 3.0 * costs.itemsize * self.n_rows * sum(costs.ranks)
            client += 0 if active_client() else held
            pairs = count_blocks(costs.sources, 100.0 * self.n_rows) * count_blocks(
                costs.sources, 0
            )
            tasks = 3 * tasks + 2 * len(self.views) * pairs
        if self.settings.criterion_passes:
            tasks += self.settings.criterion_passes * count_tasks(costs.sources, costs.thin_work(8))
        return KernelPlan(
            solver,
            passes,
            client,
            task,
            held_bytes=held,
            tasks=tasks,
            ranks=costs.ranks,
            on_columns=on_columns,
            sample_size=sample_size,
        )

    def _iterative(self, on_columns: list[bool]) -> KernelPlan:
        sample_size = self._sample_size(costs := self._costs(on_columns))
        n_rows, ranks = self.n_rows, costs.ranks
        kept_bytes = self.kept_bytes + 8 * sample_size * sum(k.is_precomputed for k in self.kinds)
        most_rows = max(min(n_rows, int(_START_BYTES / kept_bytes)), sample_size)
        widest = min(most_rows // _LEAST_ROWS_PER_FEATURE, _WIDEST_COVARIANCE)
        sampled = [rank <= widest for rank in ranks]
        start_rank = 0
        if all(compress(sampled, on_columns)):
            start_rank = max(min(max(_AUTO_TOTAL_RANK // len(ranks), _LEAST_AUTO_RANK), widest), 1)
        start = _leading(costs, start_rank)
        largest = max([*(start.ranks if start_rank else []), *compress(ranks, sampled), 0])
        start_size = min(
            max(_START_ROWS_PER_FEATURE * largest, _LEAST_START_ROWS, sample_size), most_rows
        )
        well_started = bool(start_rank) and all(sampled)
        sizes = (start_size * _WARM_UP_GROWTH ** (1 + level) for level in range(_MOST_WARM_UPS))
        warm_ups = [size for size in sizes if well_started and 3 * size <= n_rows]

        formed = [replace(costs, ranks=[largest])] + [start] * bool(start_rank)
        needs = [part.moment_bytes(start_size, sample_size * kept_bytes) for part in formed]
        client, task = np.max(needs, axis=0).tolist()
        thin = 8.0 * sum(ranks) * self.settings.block_size * (1 + len(ranks))
        client += 3 * start_size * kept_bytes + 12 * thin
        client += 40.0 * sum(rank**2 for rank in costs.landmark_ranks if rank > start_rank)
        row_work = costs.thin_work(self.settings.block_size)
        passes = 1 if warm_ups else 2 if well_started else _SLOW_PASSES
        per_pass = costs.light_tasks(row_work)
        tasks = costs.light_tasks(0) + (passes + 2 * self.settings.criterion_passes) * per_pass
        return KernelPlan(
            "iterative",
            1 + passes,
            client,
            task + 4 * thin,
            ranks=ranks,
            on_columns=on_columns,
            tasks=tasks
            + _START_TASKS
            + sum(max(STRIPES, per_pass * size // n_rows) for size in warm_ups),
            sample_size=sample_size,
            start_size=start_size,
            start_rank=start_rank,
            sampled_covariances=sampled,
            warm_up_rows=warm_ups,
            pass_work=n_rows * (row_work + costs.read_work),
        )

    def _iterating_wins(self, on_columns: list[bool]) -> bool:
        costs = self._costs(on_columns)
        direct = self.n_rows * (costs.moment_work + costs.read_work) + 3.0 * sum(
            rank**3 for rank in costs.ranks
        )
        if direct < _ALWAYS_DIRECT_WORK:
            return False
        if self.settings.criterion_passes:  # its optimum may lie outside the subspace
            return sum(costs.ranks) > 3 * _WIDEST_COVARIANCE
        plan = self._iterative(on_columns)
        start = _leading(costs, plan.start_rank) if not all(plan.sampled_covariances) else costs
        passes = plan.passes - 1 + _SPARE_PASSES
        return (
            direct
            > plan.start_size * start.moment_work
            + 3.0 * sum(rank**3 for rank in start.ranks)
            + passes * plan.pass_work
        )


def _leading(costs: Costs, most: int) -> Costs:
    """With at most so many landmarks in each view."""
    pairs = zip(costs.ranks, costs.on_columns, strict=True)
    return replace(costs, ranks=[rank if columns else min(rank, most) for rank, columns in pairs])
