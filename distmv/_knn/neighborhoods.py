"""Brings each row together with its neighbours' rows, wherever those are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.pairs import fetch_rows
from distmv._blocks.patterns import Blocks, map_blocks, read_blocks, split_blocks
from distmv._blocks.sources import Source, plan_blocks, row_bytes
from distmv._data.views import View
from distmv._knn.heaps import Nearest
from distmv._knn.search import nearest_rows, scaled_rows, sparse_entries
from distmv._linalg.sparse import compressed, from_row, sparse_local_grams
from distmv._utils.arrays import Array, HoldsArrays, Rows, dense, float_type, tiles
from distmv._utils.jit import compiled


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
        gains = np.ones(width) if factor is None else factor
        rows = rows if sp.issparse(rows) else _floats(rows)
        size = count * max(count, width * sp.issparse(rows)) + width
        for tile in tiles(queries.shape[0], 8 * size, 2**21):
            table, positions = rows, self.positions[tile]
            if sp.issparse(rows):
                table = _floats(rows[positions.ravel()])
                positions = np.arange(positions.size).reshape(positions.shape)
            yield local_grams(_floats(queries[tile]), table, positions, gains)


def _floats(rows: Rows) -> Array:
    return np.require(dense(rows), float_type(rows.dtype), ["C", "W"])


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
    nearest = nearest_rows(graph, view, count, queries, factor)
    size = sum(map(row_bytes, tables))
    step = max(nearest.ranges[0].stop, 1)
    if size * view.n_rows > 2 * sources.BLOCK_BYTES:
        step = max(int(2 * sources.BLOCK_BYTES / (size * count)), 1)
    ordered = split_blocks(ordered_part, nearest, step)
    if not tables:
        return map_blocks(_assemble, ordered, np.empty(0, np.int64), [])
    wanted = map_blocks(_wanted, ordered)
    fetched = fetch_rows(wanted, read_blocks(graph, tables, plan_blocks(tables, 0)))
    return map_blocks(_assemble, ordered, wanted, fetched)


def ordered_part(found: Nearest, part: slice) -> tuple[Array, Array]:
    """The squared distances and row numbers of some of the rows, nearest first."""
    return Nearest(found.distances[part], found.numbers[part]).in_order()


def _wanted(ordered: tuple[Array, Array]) -> Array:
    return np.flatnonzero(np.bincount(ordered[1].ravel()))


def _assemble(ordered: tuple[Array, Array], wanted: Array, tables: list[Rows]) -> Neighborhoods:
    positions = np.zeros(int(wanted.max(initial=0)) + 1, np.int64)
    positions[wanted] = np.arange(len(wanted))
    return Neighborhoods(*ordered, positions[ordered[1]] if tables else ordered[1], tables)


@compiled
def local_grams(queries: Array, rows: Array, neighbors: Array, factor: Array) -> Array:
    """For the scaled offsets from each query to its k neighbours, their k × k products."""
    count, width = neighbors.shape[1], rows.shape[1]
    grams, offsets = np.empty((len(neighbors), count, count)), np.empty((count, width))
    for i in range(len(neighbors)):
        for a in range(count):
            row = neighbors[i, a]
            for k in range(width):
                offsets[a, k] = (np.float64(rows[row, k]) - queries[i, k]) * factor[k]
            for b in range(a + 1):
                total = 0.0
                for k in range(width):
                    total += offsets[a, k] * offsets[b, k]
                grams[i, a, b] = grams[i, b, a] = total
    return grams
