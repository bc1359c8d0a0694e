"""A task graph under construction. Other packages add to it only through the patterns."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, cast

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from distmv._blocks import execution
from distmv._blocks.execution import inside_task
from distmv._blocks.sources import (
    Reader,
    Source,
    derivation_of,
    empty_like_chunks,
    fresh_name,
    heights,
    plan_blocks,
)
from distmv._blocks.threads import single_threaded_blas
from distmv._utils.arrays import Rows, plain_rows, stack_rows
from distmv._utils.scratch import reusing_scratch

# Partial results merge in chains of this length: a chain holds one running total, where a
# binary tree holds one for each level.
FAN_IN = 16


class _Call:
    """A task's function, run on one BLAS thread and marked as being inside a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *inputs: Any) -> Any:
        token = inside_task.set(True)
        try:
            with single_threaded_blas(), reusing_scratch():
                return self.function(*inputs)
        finally:
            inside_task.reset(token)


class Graph:
    """Runs on Dask's active scheduler, or with `in_process` on this process's threads."""

    def __init__(self, *, in_process: bool = False) -> None:
        self.in_process = in_process
        self.nodes: dict[Any, Any] = {}
        self._futures: dict[Any, Any] = {}
        self._steps: list[Any] = []
        self._stages: Counter[str] = Counter()
        self._suffix = fresh_name("")
        self._numbers = itertools.count()

    def _key(self, label: str) -> Any:
        return (label.strip("_") + self._suffix, next(self._numbers))

    def value(self, value: Any) -> Any:
        """One node that carries `value` to every task that needs it."""
        key = self._key("state")
        self.nodes[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Add `function(*inputs)`. Inputs are nodes, constants, or lists of those."""
        key = self._key(getattr(getattr(function, "func", function), "__name__", "task"))
        self.nodes[key] = Task(key, _Call(function), *map(_as_input, inputs))
        self._steps.append(key)
        if label := getattr(function, "stage", None):
            self._stages[label] += 1
        return TaskRef(key)

    def inline(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """As `task`, but it runs within the task that uses it, and so never waits in memory."""
        return Task(None, _Call(function), *map(_as_input, inputs))

    def _minor(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """A task too quick to count as progress."""
        node = self.task(function, *inputs)
        del self._steps[-1:]
        return node

    def blocks(self, sources: Sequence[Source], plan: Sequence[slice]) -> list[Any]:
        """For each range in `plan`, an input that gives the list of the sources' rows."""
        # One table alone keeps its own tasks, which it may share with the others in a later graph.
        if len(sources) > 1 and (derived := derivation_of(sources)):
            derivation, places = derived
            state, inputs = self.value(derivation.state), self.blocks(derivation.inputs, plan)
            return [
                self.inline(_derive, derivation.function, state, block, rows, tuple(places))
                for block, rows in zip(inputs, plan, strict=True)
            ]
        arrays = {
            position: _with_row_chunks_only(source)
            for position, source in enumerate(sources)
            if isinstance(source, da.Array)
        }
        if arrays:  # optimised together, views cut from one array still read it once
            layers = HighLevelGraph.merge(*[array.__dask_graph__() for array in arrays.values()])
            keys = [array.__dask_keys__() for array in arrays.values()]
            self.nodes.update(da.Array.__dask_optimize__(layers, keys))
            # Optimising drops persisted blocks' futures, without which a cluster forgets them.
            for layer in layers.layers.values():
                if isinstance(layer, MaterializedLayer):
                    self._futures |= {k: v for k, v in layer.items() if isinstance(v, TaskRef)}
        columns = []
        for position, source in enumerate(sources):
            if position in arrays:
                columns.append(self._cut(arrays[position], plan))
            elif isinstance(source, Reader):
                columns.append([Task(None, source.read, rows) for rows in plan])
            else:
                columns.append([DataNode(None, _slice(source, rows)) for rows in plan])
        return [list(block) for block in zip(*columns, strict=True)]

    def _cut(self, array: da.Array, plan: Sequence[slice]) -> list[Any]:
        """Join and slice row chunks. Unlike `rechunk`, this takes sparse and empty chunks."""
        edges = np.cumsum((0, *array.chunks[0]))
        blocks = []
        for rows in plan:
            first = min(int(np.searchsorted(edges, rows.start, "right")) - 1, len(edges) - 2)
            last = max(int(np.searchsorted(edges, rows.stop, "left")), first + 1)
            parts = []
            for number in range(first, last):
                low, high = int(edges[number]), int(edges[number + 1])
                part = TaskRef((array.name, number, *[0] * (array.ndim - 1)))
                if rows.start > low or rows.stop < high:  # cut where the chunk is, then move it
                    within = slice(max(rows.start - low, 0), rows.stop - low)
                    part = self._minor(_part_of_chunk, part, within)
                parts.append(part)
            blocks.append(Task(None, _block, List(*parts)))
        return blocks

    def merged(
        self, merge: Callable[[Any, Any], Any], parts: Iterable[Any], *, pairwise: bool
    ) -> Any:
        """Combine partial results in their order, which makes the rounding reproducible."""
        totals: list[Any] = []
        if pairwise:
            for number, part in enumerate(parts):
                totals.append(self._minor(merge, totals.pop(), part) if number % FAN_IN else part)
        else:
            remaining = iter(parts)
            while group := list(itertools.islice(remaining, FAN_IN)):
                totals.append(self._minor(reduce, merge, group) if len(group) > 1 else group[0])
        return totals[0] if len(totals) == 1 else self.merged(merge, totals, pairwise=pairwise)

    def compute(self, result: Any) -> Any:
        label = max(self._stages, key=self._stages.__getitem__, default="working")
        return execution.compute(
            self.nodes, result.key, self._steps, label, in_process=self.in_process
        )

    def persist(self, parts: list[Any]) -> list[Any]:
        """Compute `parts` and keep them where they ran, for `held` to bring into later graphs."""
        if self.in_process or (client := execution.active_client()) is None:
            return list(self.compute(self.task(list, parts)))
        return execution.submit(client, self.nodes, [part.key for part in parts])

    def held(self, part: Any) -> Any:
        return part if isinstance(part, TaskRef) else self.value(part)

    def array(
        self,
        parts: list[list[Any]],
        chunks: Any,
        dtype: Any,
        *,
        sparse: bool = False,
    ) -> da.Array:
        """A lazy array whose chunk (i, j) is the task `parts[i][j]`, which nothing else uses."""
        name = fresh_name("distmv")
        nodes = self._futures | self.nodes
        for down, row in enumerate(parts):
            for across, part in enumerate(row):
                key = (name, down, across)[: 1 + len(chunks)]
                task = nodes.pop(part.key)
                nodes[key] = Task(key, task.func, *task.args)
        return da.Array(nodes, name, chunks, meta=empty_like_chunks(len(chunks), dtype, sparse))


class Immediate(Graph):
    """The same interface for small work in memory: each task is called as it is added."""

    def __init__(self) -> None:
        self.in_process, self._steps = True, []

    def value(self, value: Any) -> Any:
        return value

    def task(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(*inputs)

    inline = task

    def blocks(self, sources: Sequence[Source], plan: Sequence[slice]) -> list[Any]:
        return [[_slice(source, rows) for source in sources] for rows in plan]

    def compute(self, result: Any) -> Any:
        return result


def _with_row_chunks_only(array: da.Array) -> da.Array:
    if all(len(sizes) == 1 for sizes in array.chunks[1:]):
        return array
    chunks = (heights(plan_blocks([array], 0)), *array.shape[1:])
    return cast(da.Array, array.rechunk(chunks, method="tasks"))


def _slice(source: Rows, rows: slice) -> Rows:
    whole = rows == slice(0, source.shape[0])
    return source if whole else source[rows]  # a slice of a sparse matrix is a copy


def _as_input(item: Any) -> Any:
    if isinstance(item, list):
        return List(*map(_as_input, item))
    return item if isinstance(item, GraphNode | TaskRef) else DataNode(None, item)


def _derive(
    function: Callable[..., Any], state: Any, blocks: list[Rows], rows: slice, places: Sequence[int]
) -> list[Rows]:
    tables = function(state, blocks, rows)
    return [tables[place] for place in places]


def _block(chunks: list[Rows]) -> Rows:
    return stack_rows([plain_rows(chunk) for chunk in chunks])


def _part_of_chunk(chunk: Rows, rows: slice) -> Rows:
    return plain_rows(chunk)[rows].copy()  # a view would keep the whole chunk alive
