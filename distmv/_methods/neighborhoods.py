"""Brings each row together with its neighbours' rows, wherever those are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.runner import rows_within
from distmv._blocks.sources import Source, plan_blocks, row_bytes
from distmv._data.views import View
from distmv._methods.neighbor_search import neighbor_tasks, point_set, scaled_rows, sparse_entries
from distmv._numerics.arrays import Array, HoldsArrays, Rows, dense, spans, stack_rows, tiles
from distmv._numerics.graph_operators import local_grams
from distmv._numerics.heaps import Nearest
from distmv._numerics.sparse_loops import compressed, from_row, sparse_local_grams


@dataclass(frozen=True)
class Neighborhoods(HoldsArrays):
    """Some queries' neighbours, nearest first. Their entries in a table are at `positions`."""

    distances: Array  # squared
    numbers: Array
    positions: Array
    tables: list[Rows]

    def grams(self, queries: Rows, rows: Rows, factor: Array | None) -> Iterator[Array]:
        """`local_grams` of the queries in tiles, where `rows` is the table of neighbours' rows."""
        count, width = self.positions.shape[1], rows.shape[1]
        if sparse_entries(rows) is not None:
            parts = [compressed(scaled_rows(own, factor, sparse=True)) for own in (queries, rows)]
            for tile in tiles(queries.shape[0], 8 * count**2):
                yield sparse_local_grams(
                    from_row(parts[0], tile.start), parts[1], self.positions[tile]
                )
            return
        for tile in tiles(queries.shape[0], 8 * count * max(width, count), 2**21):
            offsets = dense(rows[self.positions[tile].ravel()]).astype(np.float64, copy=False)
            offsets = offsets.reshape(-1, count, width)
            offsets -= dense(queries[tile])[:, None]
            yield local_grams(offsets if factor is None else offsets * factor)


def neighborhood_tasks(
    graph: Graph,
    view: View,
    count: int,
    factor: Array | None,
    tables: list[Source],
    queries: View | None = None,
) -> tuple[list[slice], list[Any]]:
    """Ranges of the queries, and for each a node of `Neighborhoods` among the rows of `view`.

    `factor` scales the columns, and `tables` have one row for each row of the view.
    """
    asking = None if queries is None else point_set(graph, queries, factor, among=view.source)
    plan, nearest = neighbor_tasks(graph, point_set(graph, view, factor), count, asking)
    size = sum(map(row_bytes, tables))
    step = max(plan[0].stop, 1)
    if size * view.n_rows > 2 * sources.BLOCK_BYTES:
        step = max(int(2 * sources.BLOCK_BYTES / (size * count)), 1)
    table_plan = plan_blocks(tables, 0) if tables else []
    blocks = [graph.task(list, block) for block in graph.blocks(tables, table_plan)]
    ranges, nodes = [], []
    for rows, found in zip(plan, nearest, strict=True):
        for part in list(spans(rows.stop - rows.start, step)) or [slice(0, 0)]:
            ordered = graph.task(_ordered, found, then=(part,))
            wanted = graph.task(_wanted, ordered)
            pairs = zip(blocks, table_plan, strict=True)
            pieces = [graph.task(rows_within, wanted, block, then=(own,)) for block, own in pairs]
            ranges.append(slice(rows.start + part.start, rows.start + part.stop))
            nodes.append(graph.task(_assemble, ordered, wanted if tables else [], pieces))
    return ranges, nodes


def _ordered(found: Nearest, part: slice) -> tuple[Array, Array]:
    return Nearest(found.distances[part], found.numbers[part]).in_order()


def _wanted(ordered: tuple[Array, Array]) -> Array:
    return np.flatnonzero(np.bincount(ordered[1].ravel()))


def _assemble(
    ordered: tuple[Array, Array], wanted: Array, pieces: list[list[Rows]]
) -> Neighborhoods:
    tables = [stack_rows(list(parts)) for parts in zip(*pieces, strict=True)]
    return Neighborhoods(*ordered, np.searchsorted(wanted, ordered[1]), tables)
