"""Whole passes over aligned sources, with the choice of their blocks and of where they run.

A block function is called as `function(state, blocks, rows)`: the broadcast state, one block of
each source, and the range of global row numbers. It must not write to its input.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from dask.base import persist

from distmv._blocks.execution import inside_task, scheduler_options
from distmv._blocks.graph import Graph, Immediate
from distmv._blocks.patterns import map_blocks, read_blocks, reduce_blocks, share
from distmv._blocks.sources import (
    TASK_WORK,
    THREAD_WORK,
    Source,
    is_lazy,
    is_sparse,
    plan_blocks,
    total_work,
)
from distmv._utils.arrays import Array, Rows, stack_tables
from distmv._utils.notices import collected_warnings, warn

Result = TypeVar("Result")
BlockFunction = Callable[[Any, list[Rows], slice], Result]

# In-memory input goes to a cluster only for work that repays sending it: about 5 s of one core,
# and more arithmetic for each byte than the byte takes to travel.
_CLUSTER_WORK = 5e11
_TRANSFER_FACTOR = 20


def graph_for(sources: Sequence[Source], work: float, *, repeats: int = 1) -> Graph:
    """Where to run `work` operations on these sources, `repeats` times over."""
    if any(map(is_lazy, sources)):
        return Graph()
    if work < 2 * THREAD_WORK or inside_task.get():
        return Immediate()
    worth_sending = work * repeats >= max(_CLUSTER_WORK, _TRANSFER_FACTOR * total_work(sources, 0))
    return Graph(in_process=not worth_sending or work < 2 * TASK_WORK)


def reduce_rows(
    function: BlockFunction[Result],
    merge: Callable[[Any, Any], Any],
    sources: Sequence[Source],
    state: Any = None,
    *,
    row_work: float = 0,
    plan: Sequence[slice] | None = None,
) -> Result:
    """Apply `function` to every block, and merge the results in row order."""
    plan = plan or plan_blocks(sources, row_work)
    graph = graph_for(sources, total_work(sources, row_work) if len(plan) > 1 else 0)
    blocks = read_blocks(graph, sources, plan)
    result: Result = reduce_blocks(
        function, merge, share(graph, state), blocks, blocks.rows
    ).compute()
    return result


def map_rows(
    function: BlockFunction[Array],
    sources: Sequence[Source],
    state: Any,
    *,
    row_shape: tuple[int, ...],
    dtype: Any,
    row_work: float = 0,
) -> Any:
    """One output row for each input row: a Dask array if any source is lazy, else NumPy."""
    output_bytes = np.dtype(dtype).itemsize * math.prod(row_shape)
    plan = plan_blocks(sources, row_work, extra_bytes=output_bytes)
    graph = graph_for(sources, total_work(sources, row_work) if len(plan) > 1 else 0)
    blocks = read_blocks(graph, sources, plan)
    outputs = map_blocks(function, share(graph, state), blocks, blocks.rows)
    return outputs.to_array(row_shape, dtype, lazy=any(map(is_lazy, sources)))


def gather_rows(sources: Sequence[Source], numbers: Array) -> list[Rows]:
    """The rows with these global numbers, in the order given, from each source."""
    if not any(map(is_lazy, sources)):
        return [source[numbers] for source in sources]
    order = np.argsort(numbers, kind="stable")
    wanted = numbers[order]
    plan = [
        rows
        for rows in plan_blocks(sources, 0)
        if np.searchsorted(wanted, rows.start) < np.searchsorted(wanted, rows.stop)
    ]
    blocks = read_blocks(Graph(), sources, plan)
    picked = map_blocks(rows_within, share(blocks.graph, wanted), blocks, blocks.rows).compute()
    return [rows[np.argsort(order)] for rows in stack_tables(picked)]


def take_rows(source: Source, numbers: Array) -> Source:
    """The rows with these sorted global numbers: a copy if in memory, else lazy."""
    if not is_lazy(source):
        return source[numbers]
    blocks = plan_blocks([source], 0)
    edges = np.searchsorted(numbers, [*[rows.start for rows in blocks], source.shape[0]]).tolist()
    graph = Graph()
    parts = []
    for number, (block, rows) in enumerate(
        zip(graph.blocks([source], blocks), blocks, strict=True)
    ):
        counts = np.bincount(numbers[edges[number] : edges[number + 1]] - rows.start)
        layers = np.packbits(counts > np.arange(counts.max(initial=0))[:, None], axis=1)
        parts.append(graph.task(_taken, block, layers))
    chunks = (tuple(np.diff(edges).tolist()), *[(size,) for size in source.shape[1:]])
    return graph.array([[part] for part in parts], chunks, source.dtype, sparse=is_sparse(source))


def _taken(blocks: list[Rows], layers: Array) -> Rows:
    """`layers` are bit masks, one for each time that a row is taken, to keep the graph small."""
    return blocks[0][np.sort(np.nonzero(np.unpackbits(layers, axis=1))[1])]


def rows_within(numbers: Array, blocks: list[Rows], rows: slice) -> list[Rows]:
    """The rows of each block that are among the sorted global `numbers`."""
    low, high = np.searchsorted(numbers, (rows.start, rows.stop))
    return [block[numbers[low:high] - rows.start] for block in blocks]


def map_in_process(
    function: Callable[[Any], Result], items: Sequence[Any], *, work: float
) -> list[Result]:
    """`function` of each in-memory item, on this process's threads if `work` each repays it."""
    if len(items) == 1 or work < THREAD_WORK or inside_task.get():
        return [function(item) for item in items]
    graph = Graph(in_process=True)
    tasks = [graph.task(_with_warnings, function, graph.value(item)) for item in items]
    results = graph.compute(graph.task(list, tasks))
    for _, notices in results:
        for notice in notices:
            warn(*notice)
    return [result for result, _ in results]


def _with_warnings(function: Callable[[Any], Any], item: Any) -> tuple[Any, list[Any]]:
    with collected_warnings() as notices:
        return function(item), notices


def persisted(*arrays: Any) -> list[Any]:
    """Compute lazy arrays once, and keep their blocks where they ran."""
    return (
        list(persist(*arrays, **scheduler_options())) if any(map(is_lazy, arrays)) else list(arrays)
    )


def in_memory(source: Source) -> Rows:
    """All the rows of a source that is known to be small, such as a vector of labels."""
    if not is_lazy(source):
        return source
    return stack_tables(
        map_blocks(list, read_blocks(Graph(), [source], plan_blocks([source], 0))).compute()
    )[0]
