"""What an NCA fit will do, and the memory that it needs, from the table's shape."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.memory import LOOP_BYTES, Plan, reading_bytes, require_memory
from distmv._blocks.runner import count_tasks
from distmv._blocks.snapshots import LARGEST_COPY_BYTES
from distmv._blocks.sources import BLOCK_BYTES, row_bytes, scaled_row_bytes, task_count
from distmv._data.views import View
from distmv._knn.search import require_room_for_neighbors
from distmv._nca.data.rows import MOST_KEPT_BYTES
from distmv._nca.objective import AUTO_NEIGHBORS, evaluation_work
from distmv._nca.start import start_directions

# One exact evaluation at this much work takes about as long as a truncated one and its search.
_AUTO_EXACT_WORK = 2e9
_ALWAYS_EXACT_ROWS = 1500
_MOST_FLOAT64_WORK = 1e8
# Small partitions would be a trap: their neighbours lie too far apart to teach the right metric.
PARTITION_ROWS, _LEAST_PARTITION_ROWS, _PARTITION_BYTES = 100_000, 5000, 128 * 2**20
_USUAL_EVALUATIONS = 60
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS = 20_000, 300
_TRIAL_BYTES = 60 * 2**20  # for the fits and polls by which held-out rows judge


@dataclass(frozen=True)
class NCAPlan(Plan):
    n_neighbors: int | None
    n_partitions: int  # 1 where the objective is summed over all rows at once
    n_ascent_rows: int
    dtype: Any


def plan_nca(
    view: View, n_components: int, solver: str, n_neighbors: int | None, *, keeps_rows: bool
) -> NCAPlan:
    n_rows, size = view.n_rows, scaled_row_bytes(view.source, np.float32)
    exact_work = evaluation_work(n_rows, n_components, None)
    if solver == "auto":
        cheap = exact_work <= _AUTO_EXACT_WORK or n_rows <= _ALWAYS_EXACT_ROWS
        solver = "exact" if cheap else "truncated"
    fitting = int(_PARTITION_BYTES / (size + 16 * n_components))
    partition = min(PARTITION_ROWS, max(fitting, _LEAST_PARTITION_ROWS))
    swept = solver == "truncated" and n_rows > 2 * partition
    n_partitions, ascent_rows = (math.ceil(n_rows / partition), partition) if swept else (1, n_rows)
    fewest_rows = ascent_rows // 2 if swept else ascent_rows  # of any partition
    count = None if solver == "exact" else min(n_neighbors or AUTO_NEIGHBORS, fewest_rows - 1)

    optimiser = 8.0 * 35 * n_components * view.width  # L-BFGS keeps so many copies of the map
    start = 32.0 * view.width * start_directions(view.width, n_components)
    client = optimiser + start + _client_bytes(view, n_components, keeps_rows)
    lists = 0 if count is None else 4 * (count + 70)  # with the sampled far rows
    task = 3 * BLOCK_BYTES + LOOP_BYTES + start + 16.0 * n_components * view.width
    task += reading_bytes([view.source]) + ascent_rows * (24 * n_components + 100 + lists)
    if swept:
        task += optimiser + ascent_rows * (2 * size + 16 * (count or 0))
    remedy = "Lower n_components" + (', or use solver="truncated".' if solver == "exact" else ".")
    work = f"NCA from {view.width:,} columns to {n_components:,} on {n_rows:,} rows"
    require_room_for_neighbors(ascent_rows, count or 0, [view.source])
    require_memory(work, remedy, here=client, per_task=task)
    per_step = 2 * task_count(evaluation_work(ascent_rows, n_components, count))
    tasks = (
        2 * count_tasks([view.source], 0) + _USUAL_EVALUATIONS * per_step + 2 * n_partitions * swept
    )
    slight = max(exact_work, projection_work(view, n_rows, n_components)) <= _MOST_FLOAT64_WORK
    dtype = np.float64 if slight else np.float32
    kept = ascent_rows * size if ascent_rows * size <= MOST_KEPT_BYTES and not swept else 0
    return NCAPlan(
        solver,
        2 + swept,
        client,
        task,
        count,
        n_partitions,
        ascent_rows,
        dtype,
        held_bytes=2 * kept,
        tasks=tasks,
        ranks=[n_components],
    )


def projection_work(view: View, n_rows: int, n_components: int) -> float:
    """There and back. With few components, reading the rows costs more than multiplying them."""
    return n_rows * scaled_row_bytes(view.source, np.float32) * (n_components + 20)


def sample_size(view: View) -> int:
    """The most rows that the calling process gathers, for the start and for tuning."""
    affordable = int(BLOCK_BYTES / scaled_row_bytes(view.source, np.float32))
    return min(_SAMPLE_ROWS, max(affordable, _LEAST_SAMPLE_ROWS))


def _client_bytes(view: View, n_components: int, keeps_rows: bool) -> float:
    """Apart from the map and its start: the sample in its several forms, and any voters' index."""
    sample = min(sample_size(view), view.n_rows) * (
        4.5 * row_bytes(view.source) + 16 * n_components
    )
    n_voters = view.n_rows * min(LARGEST_COPY_BYTES / (4 * n_components * view.n_rows), 1)
    return LOOP_BYTES + _TRIAL_BYTES + sample + keeps_rows * n_voters * (24 * n_components + 80)
