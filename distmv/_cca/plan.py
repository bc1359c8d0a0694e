"""Chooses a kernel model's solver and ranks from the shape of the data alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from distmv._blocks.execution import active_client
from distmv._blocks.memory import LOOP_BYTES, Plan, require_memory
from distmv._blocks.sources import BLOCK_BYTES, row_bytes
from distmv._cca.solvers.streamed import least_block_rows
from distmv._data.views import View
from distmv._kernels.sampled import KernelSettings
from distmv._utils.arrays import Array

AUTO_RANK = 2000
# The moments grow with the square of the summed ranks, so more views get fewer landmarks each.
_AUTO_TOTAL_RANK, _LEAST_AUTO_RANK = 4000, 200
_AUTO_LANDMARK_BYTES = 64 * 2**20
# About 5 s on two cores: two views of 6,000 rows.
_AUTO_EXACT_WORK = 2.1e11
_WIDEST_AUTO_COLUMNS = 4096
# Sampled rows beyond the landmarks: they measure the residual and widen the sample for `predict`.
_SPARE_ROWS = 1000
_MOST_WAITING_SUMS = 6


@dataclass(frozen=True)
class KernelPlan(Plan):
    whole_kernels: bool  # the n × n route
    ranks: list[int | None]  # None where the columns themselves are the features
    sample_size: int


def plan_kernel_fit(
    views: Sequence[View], settings: Sequence[KernelSettings], solver: str, landmarks: Array | None
) -> KernelPlan:
    """Plan the fit, and refuse one that cannot fit in memory."""
    n_rows = views[0].n_rows
    widest = n_rows if solver == "exact" else min(n_rows, _WIDEST_AUTO_COLUMNS)
    on_columns = [
        kernel.kind.is_linear and view.width <= widest
        for view, kernel in zip(views, settings, strict=True)
    ]
    data_bytes = [row_bytes(view.source) for view in views]
    if solver == "auto":
        work = sum(n_rows**2 * (n_rows / 3 + size / 8) for size in data_bytes)
        cheap = landmarks is None and (work <= _AUTO_EXACT_WORK or n_rows <= AUTO_RANK)
        solver = "exact" if cheap or all(on_columns) else "nystroem"

    if solver == "exact" and not all(on_columns):
        need = len(views) * 8.0 * n_rows**2 + 3 * n_rows * sum(data_bytes)
        remedy = 'Use solver="nystroem", whose memory does not grow with the rows.'
        require_memory(f"The exact solver on {n_rows:,} rows", remedy, here=need)
        task = 2 * min(BLOCK_BYTES, n_rows * sum(data_bytes)) + n_rows * sum(data_bytes)
        return KernelPlan(solver, 1, need, task, True, [n_rows] * len(views), n_rows)

    # Only the sampled columns of a Gram matrix are kept.
    kept_bytes = sum(
        b for b, s in zip(data_bytes, settings, strict=True) if not s.kind.is_precomputed
    )
    affordable = min(_AUTO_TOTAL_RANK // len(views), int(_AUTO_LANDMARK_BYTES / (kept_bytes or 1)))
    auto_rank = min(AUTO_RANK, max(affordable, _LEAST_AUTO_RANK))
    asked = [
        min(n_rows, kernel.rank or auto_rank) if landmarks is None else len(landmarks)
        for kernel in settings
    ]
    ranks = [None if columns else rank for rank, columns in zip(asked, on_columns, strict=True)]
    largest = max(rank or _SPARE_ROWS for rank in ranks)
    sample_size = min(n_rows, largest + min(_SPARE_ROWS, max(affordable, _LEAST_AUTO_RANK)))

    sizes = [rank or view.width for rank, view in zip(ranks, views, strict=True)]
    squares, total = sum(size**2 for size in sizes), sum(sizes)
    client = 14.0 * total**2 + 40.0 * squares + 3 * sample_size * kept_bytes
    itemsize = 4 if all(kernel.kind.decays for kernel in settings) else 8
    task = itemsize * (1.5 * total**2 + squares) + 2 * largest * kept_bytes + 3 * BLOCK_BYTES
    # Some blocks' sums wait to be merged. A worker that is short of room spills those.
    n_blocks = n_rows * max(sum(data_bytes) / BLOCK_BYTES, 1 / least_block_rows(total))
    peak = task + LOOP_BYTES + min(n_blocks / 2, _MOST_WAITING_SUMS) * itemsize * total**2 / 2
    passes, held = 2, 0.0
    if solver == "randomized":  # the sketch and its test matrix, which a cluster spreads out
        passes, held = 5, 3.0 * itemsize * n_rows * total
        client += 0 if active_client() else held
    remedy = 'Use solver="nystroem" with a lower rank, such as rank=500.'
    require_memory(f"A fit on {total:,} features in all", remedy, here=client, per_task=task)
    return KernelPlan(solver, passes, client, peak, False, ranks, sample_size, held_bytes=held)
