"""Extends functions on a graph's rows to new rows. A copy of a graph row gets that row's values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks import sources
from distmv._blocks.patterns import gather_blocks, map_blocks, read_blocks, read_whole, share
from distmv._blocks.runner import graph_for
from distmv._blocks.sources import is_lazy
from distmv._data.views import View
from distmv._knn.index import SearchIndex
from distmv._knn.neighborhoods import Neighborhoods, neighborhood_blocks
from distmv._knn.search import scaled_points, sparse_entries, uses_tree, work_among
from distmv._linalg.sparse import listed_matrix
from distmv._manifold.local_fits import barycentric_weights
from distmv._manifold.spectra import GraphRule
from distmv._projections.base import Projection
from distmv._projections.kernel import KernelProjection
from distmv._utils.arrays import Array, Rows, bytes_per_row, dense, float_type, spans
from distmv._utils.caching import cached_property

_TILE_ROWS = 16_384


@dataclass
class GraphProjection(Projection):
    """Scores from the graph's distinct rows, `reference`, which may be lazy.

    `embedding` has the scores of those rows, and a new row's are a weighted mean of its neighbours'
    `extension`. For the Laplacian, Nyström's extension divides each eigenvector by its eigenvalue
    of D⁻¹W.
    """

    rule: GraphRule
    reference: Any
    embedding: Any
    extension: Any
    squared_radii: Any  # (n_rows, 1): within this squared distance, a row would choose a new one

    @property
    def n_outputs(self) -> int:
        return int(self.embedding.shape[1])

    @property
    def row_work(self) -> float:
        n_rows, width = self.reference.shape
        all_pairs = n_rows * (50 + 2 * width) if self.rule.kernel else 0
        return work_among(self.reference, self._count) + all_pairs

    @property
    def _count(self) -> int:
        """The Laplacian looks further, for the rows that would choose the new one.

        In the low dimensions where a tree serves, those are all near.
        """
        further = 2 if uses_tree(*self.reference.shape) else 3
        count = self.rule.n_neighbors * (further if self.rule.method == "laplacian" else 1)
        return 1 if self.rule.kernel else int(min(count, self.reference.shape[0]))

    @property
    def _stays_sparse(self) -> bool:
        return sparse_entries(self.reference) is not None

    @cached_property
    def _prepared(self) -> SearchIndex:
        everyone = slice(0, self.reference.shape[0])
        points = scaled_points(
            self.reference, everyone, self.rule.factor, sparse=self._stays_sparse
        )
        return SearchIndex.of(points, uses_tree(*self.reference.shape))

    def __call__(self, rows: Rows) -> Array:
        scores = np.empty((rows.shape[0], self.n_outputs), float_type(rows.dtype))
        tables = [self.embedding, self.extension, self.squared_radii, self.reference]
        sparse = self._stays_sparse
        size = bytes_per_row(rows) if sparse else 8 * rows.shape[1]
        step = max(min(_TILE_ROWS, int(sources.BLOCK_BYTES / max(size, 1))), 1)
        for tile in spans(len(scores), step):
            queries = scaled_points(rows[tile], tile, self.rule.factor, sparse=sparse, outside=True)
            distances, numbers = self._prepared.nearest(queries, self._count).in_order()
            near = Neighborhoods(distances, numbers, numbers, tables)
            scores[tile] = _extend(self.rule, near, [rows[tile]])
        return scores

    def apply(self, view: View) -> Any:
        reference, rule = self.reference, self.rule
        made_dense = sp.issparse(reference) and not self._stays_sparse
        too_wide = made_dense and 8 * np.prod(reference.shape) > sources.BLOCK_BYTES
        if not is_lazy(reference) and not too_wide:
            return super().apply(view)
        graph = graph_for([view.source, reference], view.n_rows * self.row_work)
        tables = [self.embedding, self.extension, self.squared_radii] + [reference] * (
            rule.method != "laplacian"
        )
        training = View("the training rows", sources.plain_source(reference))
        near = neighborhood_blocks(graph, training, self._count, rule.factor, tables, view)
        if rule.kernel is not None:  # every row is a neighbour
            everyone = gather_blocks(list, read_whole(graph, [*tables, reference]))
            near = map_blocks(_among, near, everyone)
        queries = read_blocks(graph, [view.source], near.ranges)
        scores = map_blocks(_extend, share(graph, rule), near, queries)
        dtype = float_type(view.source.dtype)
        return scores.to_array((self.n_outputs,), dtype, lazy=is_lazy(view.source))


def _among(near: Neighborhoods, tables: list[Rows]) -> Neighborhoods:
    return Neighborhoods(near.distances, near.numbers, near.numbers, tables)


def _extend(rule: GraphRule, near: Neighborhoods, blocks: list[Rows]) -> Array:
    (queries,), (embedding, extension, squared_radii, *rows) = blocks, near.tables
    if queries.shape[0] == 0:
        return np.empty((0, embedding.shape[1]), float_type(queries.dtype))
    settled = near.distances[:, 0] <= rule.squared_tolerance
    if rule.kernel is not None:
        with_ones = np.column_stack([extension, np.ones(len(extension))])
        product = KernelProjection(
            rule.kernel, rows[0], with_ones, np.zeros(with_ones.shape[1]), False
        )
        sums = product(queries, np.float64)
        settled |= sums[:, -1] == 0  # so far out that only the nearest row would count
        scores = sums[:, :-1] / np.where(settled, 1, sums[:, -1])[:, None]
    else:
        if rule.method == "laplacian":  # as in training, each end that chooses an edge adds half
            chosen = np.arange(near.positions.shape[1]) < rule.n_neighbors
            weights = 1.0 * chosen + (near.distances <= squared_radii[near.positions, 0])
            weights /= weights.sum(axis=1, keepdims=True)
        else:
            grams = near.grams(queries, rows[0], rule.factor)
            weights = np.concatenate([barycentric_weights(tile, rule.lle_reg) for tile in grams])
        scores = dense(listed_matrix(near.positions, weights, len(extension)) @ extension)
    scores[settled] = embedding[near.positions[settled, 0]]
    return np.asarray(scores, float_type(queries.dtype))
