"""The pass that regresses every column on the confounds, over the cells that are observed."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._data.outliers import Bulk
from distmv._linalg.blas import matmul
from distmv._preparation.blocks import BlockReader
from distmv._preparation.gaps import Gaps
from distmv._utils.arrays import Array, Rows, stack_rows, tiles
from distmv._utils.fingerprints import mixed
from distmv._utils.jit import compiled
from distmv._utils.scratch import scratch

_TILE_BYTES = 2**20


@dataclass(frozen=True)
class Request:
    reader: BlockReader
    origins: list[Array]  # near each column's values, so that no sum squares an offset
    sample_size: int
    seed: int
    # The columns whose gaps this pass accounts for. Many categories and columns take several.
    columns: slice
    bulks: list[Bulk] | None  # rows outside these are left out


@dataclass(frozen=True)
class Sample:
    """The rows of lowest hash among those that count. Their values are as they came."""

    hashes: Array
    rows: Rows
    regressors: Array
    weights: Array

    def lowest(self, size: int, other: "Sample") -> "Sample":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        joined = [stack_rows(list(pair)) for pair in pairs]
        kept = np.argsort(joined[0])[:size]
        return Sample(*[part[kept] for part in joined])


@dataclass(frozen=True)
class ViewSums:
    """Weighted sums, with d = (1, regressors) and x measured from its origin."""

    gram: Array  # Σ d dᵀ over the rows that have the view
    lost: Array  # for each column, Σ e eᵀ over its gaps, for the expanded confounds e
    crossed: Array  # Σ d xᵀ
    squares: Array
    most_gaps: float
    sample: Sample


@dataclass(frozen=True)
class StudySums:
    views: list[ViewSums]
    overlaps: (
        Array  # the weight of the rows that each pair of views has, or one view with any other
    )
    n_idle: int  # cells of rows × views that count for nothing
    has_complete_rows: bool
    weight: float  # of all the rows
    sample_size: int

    def __add__(self, other: "StudySums") -> "StudySums":
        views = [
            ViewSums(
                a.gram + b.gram,
                a.lost + b.lost,
                a.crossed + b.crossed,
                a.squares + b.squares,
                max(a.most_gaps, b.most_gaps),
                a.sample.lowest(self.sample_size, b.sample),
            )
            for a, b in zip(self.views, other.views, strict=True)
        ]
        overlaps, n_idle = self.overlaps + other.overlaps, self.n_idle + other.n_idle
        return StudySums(
            views,
            overlaps,
            n_idle,
            self.has_complete_rows or other.has_complete_rows,
            self.weight + other.weight,
            self.sample_size,
        )


@stage("checking the data")
def study_sums(request: Request, blocks: list[Rows], rows: slice) -> StudySums:
    block = request.reader(blocks, rows.start)
    paired = block.paired_weights
    hashes = mixed(np.arange(rows.start, rows.stop, dtype=np.uint64) + np.uint64(request.seed))
    design, views = np.column_stack([np.ones(len(paired)), block.regressors]), []
    for view, gaps in enumerate(block.gaps):
        is_usual = request.bulks[view].holds(blocks[view]) if request.bulks else True
        weights = block.weights[:, view] * is_usual
        counted = np.flatnonzero(paired[:, view] * is_usual)
        kept = counted[np.argsort(hashes[counted])[: request.sample_size]]
        sample = Sample(hashes[kept], blocks[view][kept], block.regressors[kept], weights[kept])
        weighted, expanded = weights[:, None] * design, block.expanded
        first, last, _ = request.columns.indices(gaps.zeroed.shape[1])
        shape = (max(last - first, 0) * request.reader.allows_missing, *[expanded.shape[1]] * 2)
        lost = np.zeros(shape)
        if len(gaps.rows):
            parts = expanded.indptr, expanded.indices, expanded.data
            add_outer_products(lost, gaps.rows, gaps.columns - first, weights, *parts)
        crossed, squares = shifted_products(gaps, request.origins[view], weighted)
        most = float(gaps.shares[counted].max(initial=0))
        views.append(ViewSums(weighted.T @ design, lost, crossed, squares, most, sample))
    overlaps = paired.T @ (1.0 * (paired > 0))
    return StudySums(
        views,
        overlaps,
        int((paired == 0).sum()),
        bool(paired.all(axis=1).any()),
        float(block.weights.max(axis=1).sum()),
        request.sample_size,
    )


def shifted_products(gaps: Gaps, origin: Array, weighted: Array) -> tuple[Array, Array]:
    """Σ w d xᵀ and Σ w x² over the observed cells, from the rows w d, where d starts with 1."""
    rows = gaps.zeroed
    if sp.issparse(rows):
        rows = rows.astype(np.float64, copy=False)
        return (rows.T @ weighted).T, rows.power(2).T @ weighted[:, 0]
    width = rows.shape[1]
    crossed, squares = np.zeros((weighted.shape[1], width)), np.zeros(width)
    for tile in tiles(len(rows), 8 * width, _TILE_BYTES):
        shifted = scratch("shifted rows", rows[tile].shape, np.float64)
        np.subtract(rows[tile], origin, out=shifted)
        cells = slice(*np.searchsorted(gaps.rows, (tile.start, tile.stop)))
        shifted.reshape(-1)[gaps.places[cells] - tile.start * width] = 0
        matmul(weighted[tile].T, shifted, crossed, add=True)
        squares += weighted[tile, 0] @ np.square(shifted, out=shifted)
    return crossed, squares


@compiled
def add_outer_products(
    out: Array,
    rows: Array,
    columns: Array,
    weights: Array,
    starts: Array,
    places: Array,
    values: Array,
) -> None:
    for cell in range(len(rows)):
        row, column = rows[cell], columns[cell]
        if 0 <= column < len(out):
            for a in range(starts[row], starts[row + 1]):
                weighted = weights[row] * values[a]
                for b in range(starts[row], starts[row + 1]):
                    out[column, places[a], places[b]] += weighted * values[b]
