"""The last step of a long fit, in which every partition of the rows has its say."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import add

import dask.array as da
import numpy as np

from distmv._blocks.graph import Immediate
from distmv._blocks.patterns import reduce_blocks, share
from distmv._blocks.progress import stage, with_progress
from distmv._blocks.runner import graph_for
from distmv._nca.ascent import AscentSettings, AscentState, ascend
from distmv._nca.data.rows import LabelledRows, Preparation
from distmv._nca.data.sampling import RowOrder
from distmv._nca.objective import Objective
from distmv._utils.arrays import Array, Rows, spans, stack_tables

# Further steps refine what each partition has of its own, which a mean of many cancels anyway.
_PARTITION_STEPS, _STEPS_AMONG_MANY, _MANY_PARTITIONS = 5, 3, 20


def sweep(
    order: RowOrder,
    count: int,
    preparation: Preparation,
    settings: AscentSettings,
    ascent: AscentState,
    save: Callable[[AscentState], None] | None,
) -> None:
    """Every partition takes a few steps from the same map, and the map becomes their mean."""
    steps = _PARTITION_STEPS if count < _MANY_PARTITIONS else _STEPS_AMONG_MANY
    data, settings = order.table.sources, replace(settings, max_iter=steps)
    start = AscentState(ascent.transformation, ascent.weights, anchor=ascent.anchor)
    state = (start, preparation, settings)
    # Gathered rows, and a Dask array's, wait in memory for their partition, so they go in batches.
    waits = isinstance(data[0], da.Array) or order.gathers_partitions(count)
    batch, todo = 8 if waits else 32 if save else 1024, range(ascent.n_swept, count)
    for part in with_progress("NCA partitions", list(spans(len(todo), batch))):
        partitions = order.partitions(graph := graph_for(data, math.inf), count, todo[part])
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
    state: tuple[AscentState, Preparation, AscentSettings], parts: list[list[Rows]]
) -> Array:
    """The value, the perplexity and the flattened map that a partition reaches."""
    start, preparation, settings = state
    rows = LabelledRows(stack_tables(parts), preparation, Immediate)
    objective = Objective(rows, logarithm=settings.logarithm, dtype=preparation.dtype)
    reached = ascend(objective, replace(start, curve=[]), settings)
    return np.concatenate([[reached.curve[-1], reached.perplexity], reached.transformation.ravel()])
