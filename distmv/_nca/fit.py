"""A whole NCA fit: the plan, the start, the ascent, and a sweep over data of any size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.graph import Immediate
from distmv._blocks.memory import LOOP_BYTES, Plan, require_memory
from distmv._blocks.patterns import read_blocks, reduce_blocks, share
from distmv._blocks.progress import progress_bar, stage, with_progress
from distmv._blocks.runner import count_tasks, gather_rows, graph_for
from distmv._blocks.sources import BLOCK_BYTES, scaled_row_bytes, task_count
from distmv._blocks.threads import single_threaded_blas
from distmv._data.labels import encode
from distmv._data.summary import sample_row_numbers
from distmv._data.views import View
from distmv._knn.search import require_room_for_neighbors
from distmv._nca.ascent import AscentSettings, AscentState, ascend
from distmv._nca.columns import measure_columns
from distmv._nca.objective import Objective, evaluation_work
from distmv._nca.rows import MOST_KEPT_BYTES, LabelledRows, Preparation, lies_on_grid
from distmv._nca.start import (
    SAMPLE_ROWS,
    choose_start,
    column_weightings,
    given_start,
    start_directions,
)
from distmv._utils.arrays import Array, Rows, spans, stack_tables

AUTO_NEIGHBORS = 30
# Growing with the columns, the penalty stays the same if each of them is given twice.
_ALPHA_PER_COLUMN = 0.15
# One exact evaluation at this much work takes about as long as a truncated one and its search.
_AUTO_EXACT_WORK = 2e9
_ALWAYS_EXACT_ROWS = 1500
_MOST_FLOAT64_WORK = 1e8
# Small partitions would be a trap: their neighbours lie too far apart to teach the right metric.
PARTITION_ROWS, _LEAST_PARTITION_ROWS, _PARTITION_BYTES = 100_000, 5000, 128 * 2**20
# A partition takes rows from this many evenly spaced places, since files are often sorted by class.
_STRIPES = 64
_PARTITION_STEPS = 5
_USUAL_EVALUATIONS = 60


@dataclass(frozen=True)
class NCAPlan(Plan):
    n_neighbors: int | None
    n_partitions: int  # 1 where the objective is summed over all rows at once
    n_ascent_rows: int
    dtype: Any


def plan_nca(view: View, n_components: int, solver: str, n_neighbors: int | None) -> NCAPlan:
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

    client = 8.0 * 35 * n_components * view.width  # L-BFGS keeps about that many copies of the map
    task = (
        3 * BLOCK_BYTES
        + LOOP_BYTES
        + ascent_rows * (16 * n_components + 40)
        + 16.0 * n_components * view.width
    )
    task += 32.0 * view.width * start_directions(view.width, n_components)
    if swept:
        task += client + ascent_rows * (2 * size + 24 * (count or 0))
    remedy = "Lower n_components" + (', or use solver="truncated".' if solver == "exact" else ".")
    work = f"NCA from {view.width:,} columns to {n_components:,} on {n_rows:,} rows"
    require_memory(work, remedy, here=client, per_task=task)
    require_room_for_neighbors(ascent_rows, count or 0, [view.source])
    per_step = 2 * task_count(evaluation_work(ascent_rows, n_components, count))
    tasks = (
        2 * count_tasks([view.source], 0) + _USUAL_EVALUATIONS * per_step + 2 * n_partitions * swept
    )
    slight = max(exact_work, _projection_work(view, n_rows, n_components)) <= _MOST_FLOAT64_WORK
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


def _projection_work(view: View, n_rows: int, n_components: int) -> float:
    """There and back. With few components, reading the rows costs more than multiplying them."""
    return n_rows * scaled_row_bytes(view.source, np.float32) * (n_components + 20)


class NCAFit:
    """The data of one fit, summarised and standardised."""

    def __init__(
        self,
        view: View,
        labels: View,
        classes: Array,
        n_components: int,
        plan: NCAPlan,
        settings: AscentSettings,
        fills_gaps: bool,
    ) -> None:
        self.data, self.n_components, self.plan = [view.source, labels.source], n_components, plan
        self.settings, self.n_rows, seed = settings, view.n_rows, settings.seed
        affordable = int(BLOCK_BYTES / scaled_row_bytes(view.source, np.float32))
        self._numbers = sample_row_numbers(
            view.n_rows, min(SAMPLE_ROWS, max(affordable, 300)), seed
        )
        (self._labels,) = gather_rows(self.data[1:], self._numbers)
        textbook = settings.alpha == 0
        self.columns, self._sample = measure_columns(
            view,
            self._numbers,
            encode(classes, self._labels),
            fills_gaps=fills_gaps,
            bounded=not textbook,
        )
        if not (varies := self.columns.varies).any():
            raise ValueError(f"Every row of {view.name} is the same, so no metric can be learned.")
        if settings.alpha is None:
            self.settings = replace(settings, alpha=_ALPHA_PER_COLUMN * int(varies.sum()))
        without_copies = not (textbook or lies_on_grid(self._sample))
        self._preparation = Preparation(self.columns, classes, plan.dtype, without_copies)
        self.scaling = self.columns.scaling

        step_work = evaluation_work(plan.n_ascent_rows, n_components, plan.n_neighbors)
        step_work += _projection_work(view, plan.n_ascent_rows, n_components)
        ascent_rows = None
        if plan.n_partitions > 1:
            ascent_rows = np.sort(sample_row_numbers(view.n_rows, plan.n_ascent_rows, seed))
        new_graph = partial(graph_for, self.data, step_work, repeats=settings.max_iter)
        self._rows = LabelledRows(self.data, self._preparation, new_graph, ascent_rows)

    def start(self, init: str | Array) -> AscentState:
        deviation = self.columns.deviation
        weightings = column_weightings(deviation)
        if isinstance(init, str):
            sample = self._preparation(self._sample, self._labels)
            start = choose_start(
                init, self.n_components, self._rows, sample, weightings, self.settings.seed
            )
        else:
            start = given_start(init * deviation, weightings)
        return AscentState(start.transformation, start.weights)

    def run(
        self,
        ascent: AscentState,
        report: Callable[[AscentState], None],
        save: Callable[[AscentState], None] | None,
    ) -> AscentState:
        """Go on from `ascent`. `report` hears of each iteration, and `save` of every advance."""
        swept = self.plan.n_partitions > 1
        settings = replace(self.settings, max_iter=self.settings.max_iter - swept)
        objective = Objective(self._rows, logarithm=settings.logarithm, dtype=self.plan.dtype)
        keep = save or (lambda ascent: None)
        with (
            progress_bar("NCA", settings.max_iter, ascent.n_iter) as advance,
            single_threaded_blas(),  # BLAS threads that spin between steps would slow the tasks
        ):

            def after_step(ascent: AscentState) -> None:
                keep(ascent)
                report(ascent)
                if advance is not None:
                    advance(1)

            keep(ascend(objective, ascent, settings, after_step))
        if swept and ascent.n_swept < self.plan.n_partitions:
            del objective, self._rows
            self._sweep(ascent, save)
            report(ascent)
        return ascent

    def _sweep(self, ascent: AscentState, save: Callable[[AscentState], None] | None) -> None:
        """Every partition takes a few steps from the same map, and the map becomes their mean."""
        count = self.plan.n_partitions
        edges = np.linspace(0, self.n_rows, _STRIPES * count + 1).astype(np.int64).tolist()
        settings = replace(self.settings, max_iter=_PARTITION_STEPS)
        state = (AscentState(ascent.transformation, ascent.weights), self._preparation, settings)
        # The stripes of a Dask array wait in memory for their partition, so they go in batches.
        batch = 8 if isinstance(self.data[0], da.Array) else 32 if save else 1024
        todo = range(ascent.n_swept, count)
        for part in with_progress("NCA partitions", list(spans(len(todo), batch))):
            stripes = [i for first in todo[part] for i in range(first, len(edges) - 1, count)]
            graph = graph_for(self.data, math.inf)
            reads = read_blocks(graph, self.data, [slice(*edges[i : i + 2]) for i in stripes])
            partitions = reads.grouped(list(spans(len(stripes), _STRIPES)))
            reached = reduce_blocks(_ascend_partition, add, share(graph, state), partitions)
            ascent.sweep_sums = ascent.sweep_sums + reached.compute()
            ascent.n_swept += len(todo[part])
            if ascent.n_swept == count:
                value, ascent.perplexity, *flat = ascent.sweep_sums / count
                ascent.transformation = np.reshape(flat, ascent.transformation.shape)
                ascent.curve.append(float(value))
            if save is not None:
                save(ascent)


@stage("NCA partitions")
def _ascend_partition(
    state: tuple[AscentState, Preparation, AscentSettings], stripes: list[list[Rows]]
) -> Array:
    """The value, the perplexity and the flattened map that a partition reaches."""
    start, preparation, settings = state
    rows = LabelledRows(stack_tables(stripes), preparation, Immediate)
    objective = Objective(rows, logarithm=settings.logarithm, dtype=preparation.dtype)
    reached = ascend(objective, replace(start, curve=[]), settings)
    return np.concatenate([[reached.curve[-1], reached.perplexity], reached.transformation.ravel()])
