"""Patterns over pairs of blocks. Their arguments follow the rules of `patterns.py`."""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.patterns import (
    Blocks,
    Pending,
    gather_blocks,
    map_blocks,
    node_of,
    read_blocks,
    reduce_blocks,
)
from distmv._blocks.runner import graph_for, rows_within
from distmv._blocks.sources import Source, heights, plan_blocks
from distmv._utils.arrays import Array, stack_tables
from distmv._utils.limits import MOST_BLOCKS, within_limit


def read_pairs(
    sources: Sequence[Source], references: Sequence[Source], pair_work: float, output_bytes: float
) -> tuple[Blocks, Blocks]:
    """Blocks of both in one graph, sized for every row of `sources` to meet every reference row."""
    row_work = references[0].shape[0] * pair_work
    graph = graph_for([*sources, *references], sources[0].shape[0] * row_work)
    return (
        read_blocks(graph, sources, plan_blocks(sources, row_work, extra_bytes=output_bytes)),
        read_blocks(graph, references, plan_blocks(references, 0)),
    )


def reduce_against(
    function: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    references: Blocks,
    queries: Blocks,
    *arguments: Any,
) -> Blocks:
    """For each block of queries, `function(reference, query, *arguments)` merged over the rest."""
    within_limit(
        "The number of pairs of blocks", len(references.nodes) * len(queries.nodes), MOST_BLOCKS
    )
    nodes = [
        reduce_blocks(function, merge, references, Pending(queries.graph, query), *arguments).node
        for query in queries.nodes
    ]
    return Blocks(queries.graph, queries.ranges, nodes)


def round_robin(meet: Callable[..., Sequence[Any]], blocks: Blocks, states: Blocks) -> Blocks:
    """Each pair of blocks meets once, and both take their states on to their next meeting.

    `meet(first, second, first_state, second_state)` returns the two new states.
    """
    within_limit("The number of pairs of blocks", math.comb(len(blocks.nodes), 2), MOST_BLOCKS)
    graph, latest = blocks.graph, list(states.nodes)
    for i, j in _rounds(len(latest)):
        both = graph.task(meet, blocks.nodes[i], blocks.nodes[j], latest[i], latest[j])
        latest[i], latest[j] = graph.inline(getitem, both, 0), graph.inline(getitem, both, 1)
    return map_blocks(_unchanged, Blocks(graph, blocks.ranges, latest))


def _unchanged(value: Any) -> Any:
    return value


def _rounds(n_blocks: int) -> Iterator[tuple[int, int]]:
    """All pairs, in the fewest rounds within which no block meets twice."""
    odd = n_blocks - 1 + n_blocks % 2
    for total in range(odd):
        for i in range(odd):
            j = (total - i) % odd
            if i < j:
                yield i, j
            elif i == j and odd < n_blocks:  # the one left over meets the last
                yield i, odd


def fetch_rows(wanted: Blocks, tables: Blocks) -> Blocks:
    """For each block of sorted global row numbers, those rows of each table, wherever they are."""
    graph, held = tables.graph, map_blocks(list, tables)
    nodes = [
        gather_blocks(
            stack_tables, map_blocks(rows_within, Pending(graph, numbers), held, held.rows)
        )
        for numbers in wanted.nodes
    ]
    return Blocks(graph, wanted.ranges, [pending.node for pending in nodes])


def map_tiles(
    function: Callable[..., Array],
    down: Blocks,
    across: Blocks,
    dtype: Any,
    *arguments: Any,
    mirrored: bool,
) -> da.Array:
    """The lazy matrix of the tiles `function(down block, across block, *arguments)`.

    On the diagonal of a block against itself, `across block` is None. With `mirrored`, the tiles
    below the diagonal are the transposes of those above it.
    """
    within_limit("The number of tiles", len(down.nodes) * len(across.nodes), MOST_BLOCKS)
    graph, constants = down.graph, list(map(node_of, arguments))
    grid = {
        (i, j): graph.task(function, x, None if across is down and i == j else y, *constants)
        for i, x in enumerate(down.nodes)
        for j, y in enumerate(across.nodes)
        if i <= j or not mirrored
    }
    if mirrored:  # a chunk of an array may be no other task's input
        above = {(i, j): tile for (i, j), tile in grid.items() if i < j}
        grid |= {(i, j): graph.task(_unchanged, tile) for (i, j), tile in above.items()}
        grid |= {(j, i): graph.task(np.transpose, tile) for (i, j), tile in above.items()}
    rows = [[grid[i, j] for j in range(len(across.nodes))] for i in range(len(down.nodes))]
    return graph.array(rows, (heights(down.ranges), heights(across.ranges)), dtype)
