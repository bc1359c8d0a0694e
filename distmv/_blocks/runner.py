"""Whole passes over aligned sources, with the choice of their blocks and of where they run.

A block function is called as `function(state, blocks, rows)`: the broadcast state, one block of
each source, and the range of global row numbers. It must not write to its input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.base import persist

from distmv._blocks.execution import inside_task, scheduler_options
from distmv._blocks.graph import FAN_IN, Graph, Immediate
from distmv._blocks.journal import resumed
from distmv._blocks.patterns import map_blocks, read_blocks, reduce_blocks, row_ranges, share
from distmv._blocks.progress import stage
from distmv._blocks.sources import (
    TASK_WORK,
    THREAD_WORK,
    Reader,
    Source,
    derivation_of,
    empty_rows,
    is_lazy,
    is_sparse,
    plan_blocks,
    row_bytes,
    total_work,
)
from distmv._utils.arrays import Array, Rows, slices_of, spans, stack_tables
from distmv._utils.notices import collected_warnings, warn

Result = TypeVar("Result")
BlockFunction = Callable[[Any, list[Rows], slice], Result]

# In-memory input goes to a cluster only for work that repays sending it: about 5 s of one core,
# and more arithmetic for each byte than the byte takes to travel.
_CLUSTER_WORK = 5e11
_TRANSFER_FACTOR = 20
# Enough for a few hundred workers, and seconds of the scheduler's time.
MOST_TASKS_IN_A_PASS = 2048
# Under a checkpoint, a long pass is kept after each step. All workers wait at the end of one.
_WORK_PER_STEP, _MOST_STEPS = 1e13, 16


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
    small_results: bool = False,
    graph: Graph | None = None,
) -> Result:
    """Apply `function` to every block, and merge the results in row order.

    `small_results` can wait in memory, to be merged many at a time.
    """
    plan = plan or plan_blocks(sources, row_work)
    graph = graph or graph_for(sources, total_work(sources, row_work) if len(plan) > 1 else 0)
    shared, run = share(graph, state), blocks_per_task(sources, len(plan))
    if run > 1:
        runs = row_ranges(graph, plan).grouped(list(spans(len(plan), run)))
        arguments: tuple[Any, ...] = (shared, share(graph, sources), runs, function, merge)
        function = stage(getattr(function, "stage", "working"))(partial(_reduce_run))
    else:
        blocks = read_blocks(graph, sources, plan)
        arguments = (shared, blocks, blocks.rows)
    result: Result = reduce_blocks(
        function, merge, *arguments, pairwise=not small_results
    ).compute()
    return result


def blocks_per_task(sources: Sequence[Source], n_blocks: int) -> int:
    """Where tasks read for themselves, a long pass gives each a run of blocks, one at a time."""
    reads_itself = all(isinstance(source, Reader) for source in sources)
    return math.ceil(n_blocks / MOST_TASKS_IN_A_PASS) if reads_itself else 1


def _reduce_run(
    state: Any,
    readers: list[Reader],
    run: list[slice],
    function: BlockFunction[Result],
    merge: Callable[[Any, Any], Any],
) -> Result:
    parts = (function(state, [reader.read(rows) for reader in readers], rows) for rows in run)
    return reduce(merge, parts)


def resumable_reduce_rows(
    function: BlockFunction[Result],
    merge: Callable[[Any, Any], Any],
    sources: Sequence[Source],
    state: Any,
    *,
    row_work: float,
    plan: Sequence[slice] | None = None,
    **options: Any,
) -> Result:
    """`reduce_rows` of results that a checkpoint can keep: lists, arrays and numbers."""
    ranges = plan or plan_blocks(sources, row_work)

    def advance(total: Any, blocks: slice) -> Any:
        part = reduce_rows(
            function, merge, sources, state, row_work=row_work, plan=ranges[blocks], **options
        )
        return part if total is None else merge(total, part)

    n_steps = min(math.ceil(total_work(sources, row_work) / _WORK_PER_STEP), _MOST_STEPS)
    step = math.ceil(len(ranges) / max(n_steps, 1))
    result: Result = resumed([state, ranges], len(ranges), step, advance)
    return result


def map_rows(
    function: BlockFunction[Array],
    sources: Sequence[Source],
    state: Any,
    *,
    row_shape: tuple[int, ...],
    dtype: Any,
    row_work: float = 0,
    sparse: bool = False,
) -> Any:
    """One output row for each input row: a Dask array if any source is lazy, else in memory.

    `sparse` outputs are taken to be about as large as the first source's rows.
    """
    output_bytes = np.dtype(dtype).itemsize * math.prod(row_shape)
    output_bytes = int(row_bytes(sources[0])) if sparse else output_bytes
    plan = plan_blocks(sources, row_work, extra_bytes=output_bytes)
    graph = graph_for(sources, total_work(sources, row_work) if len(plan) > 1 else 0)
    blocks = read_blocks(graph, sources, plan)
    outputs = map_blocks(function, share(graph, state), blocks, blocks.rows)
    return outputs.to_array(row_shape, dtype, lazy=any(map(is_lazy, sources)), sparse=sparse)


def gather_rows(sources: Sequence[Source], numbers: Array) -> list[Rows]:
    """The rows with these global numbers, in the order given, from each source."""
    if not any(map(is_lazy, sources)):
        return [source[numbers] for source in sources]
    if not len(numbers):
        return [empty_rows(source) for source in sources]
    if derived := derivation_of(sources):
        derivation, places = derived
        inputs = gather_rows(derivation.inputs, numbers)
        tables = derivation.function(derivation.state, inputs, numbers)
        return [tables[place] for place in places]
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


def filter_rows(
    source: Source, marks: Callable[[slice], Array], count_before: Callable[[Array], Array]
) -> Source:
    """As `take_rows`, for rows that each task marks for itself, so that no list of them is held."""
    if not is_lazy(source):
        return source[np.flatnonzero(marks(slice(0, source.shape[0])))]
    blocks = read_blocks(Graph(), [source], plan_blocks([source], 0))
    edges = count_before(np.array([*[rows.start for rows in blocks.ranges], source.shape[0]]))
    kept = replace(
        map_blocks(_marked, blocks, blocks.rows, marks), ranges=slices_of(np.diff(edges).tolist())
    )
    return kept.to_array(source.shape[1:], source.dtype, lazy=True, sparse=is_sparse(source))


def _marked(blocks: list[Rows], rows: slice, marks: Callable[[slice], Array]) -> Rows:
    return blocks[0][np.flatnonzero(marks(rows))]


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


def count_blocks(sources: Sequence[Source], row_work: float, least_rows: int = 1) -> int:
    return len(plan_blocks(sources, row_work, least_rows=least_rows))


def count_tasks(
    sources: Sequence[Source], row_work: float, least_rows: int = 1, *, small_results: bool = False
) -> int:
    """About how many tasks `reduce_rows` adds to those of its sources."""
    if not any(map(is_lazy, sources)) and total_work(sources, row_work) < 2 * THREAD_WORK:
        return 0
    n_blocks = count_blocks(sources, row_work, least_rows)
    n_parts = math.ceil(n_blocks / blocks_per_task(sources, n_blocks))
    merges = math.ceil((n_parts - 1) / (FAN_IN - 1)) if small_results else n_parts - 1
    # A block's edge within a chunk of a Dask array takes a task on each side.
    cuts = sum(2 * (n_blocks - 1) for source in sources if isinstance(source, da.Array))
    return 1 + n_parts + merges + cuts
