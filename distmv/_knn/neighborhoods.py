"""Brings each row together with its neighbours' rows, wherever those are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.pairs import fetch_rows
from distmv._blocks.patterns import Blocks, map_blocks, read_blocks, split_blocks
from distmv._blocks.sources import Source, plan_blocks, row_bytes
from distmv._data.views import View
from distmv._knn.heaps import Nearest
from distmv._knn.search import nearest_blocks, point_set, scaled_rows, sparse_entries
from distmv._linalg.sparse import compressed, from_row, sparse_local_grams
from distmv._utils.arrays import Array, HoldsArrays, Rows, dense, tiles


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
            parts = [
                compressed(scaled_rows(block, factor, sparse=True)) for block in (queries, rows)
            ]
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


def neighborhood_blocks(
    graph: Graph,
    view: View,
    count: int,
    factor: Array | None,
    tables: list[Source],
    queries: View | None = None,
) -> Blocks:
    """The `Neighborhoods` of each block of the queries, among the rows of `view`.

    `factor` scales the columns, and `tables` have one row for each row of the view.
    """
    asking = None if queries is None else point_set(graph, queries, factor, among=view.source)
    nearest = nearest_blocks(point_set(graph, view, factor), count, asking)
    size = sum(map(row_bytes, tables))
    step = max(nearest.ranges[0].stop, 1)
    if size * view.n_rows > 2 * sources.BLOCK_BYTES:
        step = max(int(2 * sources.BLOCK_BYTES / (size * count)), 1)
    ordered = split_blocks(ordered_part, nearest, step)
    if not tables:
        return map_blocks(_assemble, ordered, np.empty(0), [])
    wanted = map_blocks(_wanted, ordered)
    fetched = fetch_rows(wanted, read_blocks(graph, tables, plan_blocks(tables, 0)))
    return map_blocks(_assemble, ordered, wanted, fetched)


def ordered_part(found: Nearest, part: slice) -> tuple[Array, Array]:
    """The squared distances and row numbers of some of the rows, nearest first."""
    return Nearest(found.distances[part], found.numbers[part]).in_order()


def _wanted(ordered: tuple[Array, Array]) -> Array:
    return np.flatnonzero(np.bincount(ordered[1].ravel()))


def _assemble(ordered: tuple[Array, Array], wanted: Array, tables: list[Rows]) -> Neighborhoods:
    return Neighborhoods(*ordered, np.searchsorted(wanted, ordered[1]), tables)


def local_grams(differences: Array) -> Array:
    """For offsets (n, k, n_columns) from each row to its neighbours, their k × k products."""
    return np.asarray(differences @ differences.transpose(0, 2, 1))
