"""Map over pairs of blocks: every row of one source against every row of another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.runner import block_tasks, collect, graph_for
from distmv._blocks.sources import Source, is_lazy, plan_blocks
from distmv._numerics.arrays import Array


@dataclass(frozen=True)
class PairSteps:
    """The steps of a pair map. The first two are block functions."""

    prepare_rows: Callable[..., Any]
    prepare_reference: Callable[..., Any]
    meet: Callable[[Any, Any, Any], Any]  # (state, prepared rows, prepared reference)
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any, Any], Array]  # (state, merged)


def map_against(
    steps: PairSteps,
    sources: Sequence[Source],
    references: Sequence[Source],
    state: Any,
    *,
    row_shape: tuple[int, ...],
    dtype: Any,
    pair_work: float,
    extra_bytes: float = 0,
) -> Any:
    """One output row for each row of `sources`: a Dask array if they are lazy, else NumPy."""
    row_work = references[0].shape[0] * pair_work
    plan = plan_blocks(sources, row_work, extra_bytes=extra_bytes + 8 * int(np.prod(row_shape)))
    graph = graph_for([*sources, *references], sources[0].shape[0] * row_work)
    shared = graph.value(state)
    their_plan = plan_blocks(references, 0)
    others = list(block_tasks(graph, steps.prepare_reference, references, shared, their_plan))
    parts = []
    for own in block_tasks(graph, steps.prepare_rows, sources, shared, plan):
        met = (graph.task(steps.meet, shared, own, other) for other in others)
        parts.append(graph.task(steps.finish, shared, graph.merged(steps.merge, met)))
    return collect(graph, parts, plan, row_shape, dtype, lazy=any(map(is_lazy, sources)))
