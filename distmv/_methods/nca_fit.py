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
from distmv._blocks.progress import progress_bar, stage, with_progress
from distmv._blocks.runner import gather_rows, graph_for
from distmv._blocks.sources import BLOCK_BYTES, Source, scaled_row_bytes
from distmv._blocks.threads import single_threaded_blas
from distmv._data.survey import sample_numbers, survey
from distmv._data.views import View
from distmv._methods.nca_ascent import AscentSettings, Progress, ascend
from distmv._methods.nca_objective import Objective, evaluation_work
from distmv._methods.nca_rows import MOST_KEPT_BYTES, LabelledRows, Preparation, choose_preparation
from distmv._methods.nca_start import (
    SAMPLE_ROWS,
    choose_start,
    column_weightings,
    given_start,
    start_directions,
)
from distmv._numerics.arrays import Array, Rows, spans, stack_rows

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


@dataclass(frozen=True)
class NCAPlan(Plan):
    n_neighbors: int | None
    n_partitions: int  # 1 where the objective is summed over all rows at once
    climbed_rows: int
    dtype: Any


def plan_nca(view: View, depth: int, solver: str, n_neighbors: int | None) -> NCAPlan:
    n_rows, size = view.n_rows, scaled_row_bytes(view.source, np.float32)
    exact_work = evaluation_work(n_rows, depth, None)
    if solver == "auto":
        cheap = exact_work <= _AUTO_EXACT_WORK or n_rows <= _ALWAYS_EXACT_ROWS
        solver = "exact" if cheap else "truncated"
    fitting = int(_PARTITION_BYTES / (size + 16 * depth))
    partition = min(PARTITION_ROWS, max(fitting, _LEAST_PARTITION_ROWS))
    swept = solver == "truncated" and n_rows > 2 * partition
    n_partitions, climbed = (math.ceil(n_rows / partition), partition) if swept else (1, n_rows)
    fewest_rows = climbed // 2 if swept else climbed  # of any partition
    count = None if solver == "exact" else min(n_neighbors or AUTO_NEIGHBORS, fewest_rows - 1)

    client = 8.0 * 35 * depth * view.width  # L-BFGS keeps about that many copies of the map
    task = 3 * BLOCK_BYTES + LOOP_BYTES + climbed * (16 * depth + 40) + 16.0 * depth * view.width
    task += 32.0 * view.width * start_directions(view.width, depth)
    if swept:
        task += client + climbed * (2 * size + 24 * (count or 0))
    remedy = "Lower n_components" + (', or use solver="truncated".' if solver == "exact" else ".")
    work = f"NCA from {view.width:,} columns to {depth:,} on {n_rows:,} rows"
    require_memory(work, remedy, here=client, per_task=task)
    slight = max(exact_work, _projection_work(view, n_rows, depth)) <= _MOST_FLOAT64_WORK
    dtype = np.float64 if slight else np.float32
    kept = climbed * size if climbed * size <= MOST_KEPT_BYTES and not swept else 0
    return NCAPlan(
        solver, 2 + swept, client, task, count, n_partitions, climbed, dtype, held_bytes=2 * kept
    )


def _projection_work(view: View, n_rows: int, depth: int) -> float:
    """There and back. With few components, reading the rows costs more than multiplying them."""
    return n_rows * scaled_row_bytes(view.source, np.float32) * (depth + 20)


class NCAFit:
    """The data of one fit, surveyed and standardised."""

    def __init__(
        self,
        view: View,
        labels: View,
        classes: Array,
        depth: int,
        plan: NCAPlan,
        settings: AscentSettings,
    ) -> None:
        self.data, self.depth, self.plan = [view.source, labels.source], depth, plan
        self.settings, self.n_rows, seed = settings, view.n_rows, settings.seed
        affordable = int(BLOCK_BYTES / scaled_row_bytes(view.source, np.float32))
        self._numbers = sample_numbers(view.n_rows, min(SAMPLE_ROWS, max(affordable, 300)), seed)
        (self._survey,) = survey([view], self._numbers)
        stats = self._survey.stats
        if not stats.varies.any():
            raise ValueError(f"Every row of {view.name} is the same, so no metric can be learned.")
        if settings.alpha is None:
            self.settings = replace(settings, alpha=_ALPHA_PER_COLUMN * int(stats.varies.sum()))
        self._preparation = choose_preparation(
            self._survey, classes, plan.dtype, textbook=settings.alpha == 0
        )
        self.scaling = self._preparation.scaling

        step_work = evaluation_work(plan.climbed_rows, depth, plan.n_neighbors)
        step_work += _projection_work(view, plan.climbed_rows, depth)
        climbed = None
        if plan.n_partitions > 1:
            climbed = np.sort(sample_numbers(view.n_rows, plan.climbed_rows, seed))
        new_graph = partial(graph_for, self.data, step_work, repeats=settings.max_iter)
        self._rows = LabelledRows(self.data, self._preparation, new_graph, climbed)

    def start(self, init: str | Array) -> Progress:
        deviation = 1 / self.scaling.factor
        weightings = column_weightings(deviation, self._survey.stats.varies)
        if isinstance(init, str):
            (labels,) = gather_rows(self.data[1:], self._numbers)
            sample = self._preparation(self._survey.sample, labels)
            start = choose_start(
                init, self.depth, self._rows, sample, weightings, self.settings.seed
            )
        else:
            start = given_start(init * deviation, weightings)
        return Progress(start.transformation, start.weights)

    def run(
        self,
        progress: Progress,
        report: Callable[[Progress], None],
        save: Callable[[Progress], None] | None,
    ) -> Progress:
        """Go on from `progress`. `report` hears of each iteration, and `save` of every advance."""
        swept = self.plan.n_partitions > 1
        settings = replace(self.settings, max_iter=self.settings.max_iter - swept)
        objective = Objective(self._rows, logarithm=settings.logarithm, dtype=self.plan.dtype)
        keep = save or (lambda progress: None)
        with (
            progress_bar("NCA", settings.max_iter, progress.n_iter) as advance,
            single_threaded_blas,  # BLAS threads that spin between steps would slow the tasks
        ):

            def after_step(progress: Progress) -> None:
                keep(progress)
                report(progress)
                if advance is not None:
                    advance(1)

            keep(ascend(objective, progress, settings, after_step))
        if swept and progress.n_swept < self.plan.n_partitions:
            del objective, self._rows
            self._sweep(progress, save)
            report(progress)
        return progress

    def _sweep(self, progress: Progress, save: Callable[[Progress], None] | None) -> None:
        """Every partition takes a few steps from the same map, and the map becomes their mean."""
        count = self.plan.n_partitions
        edges = np.linspace(0, self.n_rows, _STRIPES * count + 1).astype(np.int64).tolist()
        settings = replace(self.settings, max_iter=_PARTITION_STEPS)
        state = (Progress(progress.transformation, progress.weights), self._preparation, settings)
        # The pieces of a Dask array wait in memory for their partition, so they go in batches.
        batch = 8 if isinstance(self.data[0], da.Array) else 32 if save else 1024
        todo = range(progress.n_swept, count)
        for part in with_progress("NCA partitions", list(spans(len(todo), batch))):
            stripes = [i for first in todo[part] for i in range(first, len(edges) - 1, count)]
            graph = graph_for(self.data, math.inf)
            pieces = graph.blocks(self.data, [slice(*edges[i : i + 2]) for i in stripes])
            shared = graph.value(state)
            parts = (
                graph.task(_climb_partition, shared, pieces[own])
                for own in spans(len(pieces), _STRIPES)
            )
            progress.sweep_sums = progress.sweep_sums + graph.compute(graph.merged(add, parts))
            progress.n_swept += len(todo[part])
            if progress.n_swept == count:
                value, progress.perplexity, *flat = progress.sweep_sums / count
                progress.transformation = np.reshape(flat, progress.transformation.shape)
                progress.curve.append(float(value))
            if save is not None:
                save(progress)


@stage("NCA partitions")
def _climb_partition(
    state: tuple[Progress, Preparation, AscentSettings], pieces: list[list[Rows]]
) -> Array:
    """The value, the perplexity and the flattened map that a partition reaches."""
    start, preparation, settings = state
    data: list[Source] = [stack_rows(list(parts)) for parts in zip(*pieces, strict=True)]
    rows = LabelledRows(data, preparation, Immediate)
    objective = Objective(rows, logarithm=settings.logarithm, dtype=preparation.dtype)
    reached = ascend(objective, replace(start, curve=[]), settings)
    return np.concatenate([[reached.curve[-1], reached.perplexity], reached.transformation.ravel()])
