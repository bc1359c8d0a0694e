"""The patterns from which every task graph is made: read, share, map, reduce, gather and split.

A pattern takes a function and its arguments. An argument that is `Blocks` gives each call the value
of one block, a `Pending` gives every call its one value, and anything else is a small constant.
A function must not write to its arguments. `pairs.py` has the patterns over pairs of blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distmv._blocks.graph import Graph
from distmv._blocks.sources import Source, heights
from distmv._utils.arrays import spans, stack_rows


@dataclass(frozen=True)
class Pending:
    """One value of a graph."""

    graph: Graph
    node: Any

    def compute(self) -> Any:
        return self.graph.compute(self.node)


@dataclass(frozen=True)
class Blocks:
    """One value of a graph for each range of rows."""

    graph: Graph
    ranges: Sequence[slice]
    nodes: Sequence[Any]

    @property
    def rows(self) -> "Blocks":
        """Each block's range, as its value."""
        return row_ranges(self.graph, self.ranges)

    def only(self) -> Pending:
        (node,) = self.nodes
        return Pending(self.graph, node)

    def grouped(self, groups: Sequence[slice], ranges: Sequence[slice] | None = None) -> "Blocks":
        """Runs of blocks as one, whose value is the list of theirs. `ranges` renumbers the rows."""
        if ranges is None:
            ranges = [slice(self.ranges[g][0].start, self.ranges[g][-1].stop) for g in groups]
        return Blocks(self.graph, ranges, [list(self.nodes[group]) for group in groups])

    def compute(self) -> list[Any]:
        return list(gather_blocks(list, self).compute())

    def persist(self) -> "KeptBlocks":
        return KeptBlocks(self.ranges, self.graph.persist(list(self.nodes)))

    def to_array(
        self, row_shape: tuple[int, ...], dtype: Any, *, lazy: bool, sparse: bool = False
    ) -> Any:
        """The blocks stacked into one array: a Dask array, or else computed now."""
        if not lazy:
            return stack_rows(self.compute())
        chunks = (heights(self.ranges), *[(size,) for size in row_shape])
        return self.graph.array([[node] for node in self.nodes], chunks, dtype, sparse=sparse)


@dataclass(frozen=True)
class KeptBlocks:
    """Computed blocks that stay where they ran, for later graphs."""

    ranges: Sequence[slice]
    values: list[Any]

    def into(self, graph: Graph) -> Blocks:
        return Blocks(graph, self.ranges, list(map(graph.held, self.values)))


def read_blocks(graph: Graph, sources: Sequence[Source], ranges: Sequence[slice]) -> Blocks:
    """For each range, the list of the sources' rows. Each task that uses a block reads it."""
    return Blocks(graph, ranges, graph.blocks(sources, ranges))


def read_whole(graph: Graph, sources: Sequence[Source]) -> Pending:
    return read_blocks(graph, sources, [slice(0, sources[0].shape[0])]).only()


def row_ranges(graph: Graph, ranges: Sequence[slice]) -> Blocks:
    """Blocks whose values are their ranges."""
    return Blocks(graph, ranges, ranges)


def share(graph: Graph, value: Any) -> Pending:
    """Send a large value once to each worker, where a constant would travel with every task."""
    return Pending(graph, graph.value(value))


def map_blocks(function: Callable[..., Any], *arguments: Any, inline: bool = False) -> Blocks:
    """One call for each block. With `inline`, it runs within each task that uses its result."""
    blocks = _first_blocks(arguments)
    add = blocks.graph.inline if inline else blocks.graph.task
    nodes = [add(function, *inputs) for inputs in _by_block(arguments, len(blocks.nodes))]
    return Blocks(blocks.graph, blocks.ranges, nodes)


def reduce_blocks(
    function: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    *arguments: Any,
    pairwise: bool = True,
) -> Pending:
    """One call for each block, with the results merged in the blocks' order.

    Unless `pairwise`, one task merges many results: the same sum, in fewer tasks and more memory.
    """
    graph = (blocks := _first_blocks(arguments)).graph
    parts = (graph.task(function, *inputs) for inputs in _by_block(arguments, len(blocks.nodes)))
    return Pending(graph, graph.merged(merge, parts, pairwise=pairwise))


def gather_blocks(function: Callable[..., Any], *arguments: Any) -> Pending:
    """One call in all, which gets the list of the blocks' values in the place of any `Blocks`."""
    graph = next(item.graph for item in arguments if isinstance(item, Blocks | Pending))
    inputs = [list(item.nodes) if isinstance(item, Blocks) else node_of(item) for item in arguments]
    return Pending(graph, graph.task(function, *inputs))


def split_blocks(function: Callable[[Any, slice], Any], blocks: Blocks, most_rows: int) -> Blocks:
    """Smaller blocks, each `function(value, part)` for a part of its block's own rows."""
    ranges, nodes = [], []
    for rows, node in zip(blocks.ranges, blocks.nodes, strict=True):
        for part in list(spans(rows.stop - rows.start, most_rows)) or [slice(0, 0)]:
            ranges.append(slice(rows.start + part.start, rows.start + part.stop))
            nodes.append(blocks.graph.task(function, node, part))
    return Blocks(blocks.graph, ranges, nodes)


def compute_together(values: Sequence[Pending]) -> list[Any]:
    """Several values of one graph, side by side."""
    graph = values[0].graph
    return list(graph.compute(graph.task(list, [value.node for value in values])))


def node_of(argument: Any) -> Any:
    return argument.node if isinstance(argument, Pending) else argument


def _first_blocks(arguments: Sequence[Any]) -> Blocks:
    return next(item for item in arguments if isinstance(item, Blocks))


def _by_block(arguments: Sequence[Any], n_blocks: int) -> Iterator[tuple[Any, ...]]:
    columns = [
        item.nodes if isinstance(item, Blocks) else [node_of(item)] * n_blocks for item in arguments
    ]
    return zip(*columns, strict=True)
