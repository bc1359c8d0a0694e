"""Lengths of shortest paths through a neighbour graph."""

from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.patterns import gather_blocks, map_blocks, row_ranges, share, split_blocks
from distmv._data.views import View
from distmv._knn.copies import distinct_rows
from distmv._knn.heaps import Nearest
from distmv._knn.metrics import distances_of, unit_view
from distmv._knn.neighborhoods import ordered_part
from distmv._knn.search import (
    nearest_rows,
    require_enough_rows,
    require_room_for_neighbors,
)
from distmv._linalg.sparse import listed_matrix
from distmv._utils.arrays import Array, spans, stack_rows

# A sparse matrix would drop an edge of length 0, from a query to its copy.
_SHORTEST_EDGE = 1e-300


def _edges(found: Nearest, n_rows: int, metric: str) -> Any:
    lengths = np.maximum(distances_of(found.distances, metric), _SHORTEST_EDGE)
    return listed_matrix(found.numbers, lengths, n_rows)


def _connected_graph(parts: list[Nearest], metric: str) -> Any:
    """The symmetric graph of edge lengths, which must be in one piece."""
    n_rows = sum(len(found.numbers) for found in parts)
    chosen = stack_rows([_edges(found, n_rows, metric) for found in parts])
    n_subgraphs, subgraphs = csgraph.connected_components(chosen, directed=False)
    if n_subgraphs > 1:
        sizes = sorted(np.bincount(subgraphs).tolist(), reverse=True)[:8]
        raise ValueError(
            f"The neighbour graph of X is in {n_subgraphs} pieces, the largest of {sizes} rows, "
            "and no path leads from one to another. Raise n_neighbors."
        )
    return chosen.maximum(chosen.T).tocsr()


def _kernel_from_rows(graph: Any, places: Array, rows: slice) -> Array:
    """`places` gives each training row's node, which it shares with its copies."""
    return _kernel(csgraph.dijkstra(graph, indices=places[rows])[:, places])


def _kernel_from_queries(
    graph: Any, places: Array, nearest: tuple[Array, Array], metric: str, squared_tolerance: float
) -> Array:
    """Each query joins the graph by edges that only leave it, so no path runs through another."""
    size = graph.shape[0]
    distances, numbers = nearest
    # A copy of a row keeps that row's own paths.
    copies = distances[:, :1] <= squared_tolerance
    joins = Nearest(np.where(copies, 0, distances), np.where(copies, numbers[:, :1], numbers))
    joined = sp.vstack([graph, _edges(joins, size, metric)], format="csr")
    joined.resize((joined.shape[0],) * 2)
    return _kernel(csgraph.dijkstra(joined, indices=np.arange(size, joined.shape[0]))[:, places])


def _kernel(lengths: Array) -> Array:
    return np.asarray(-0.5 * lengths**2)


def geodesic_matrix(
    training: View, n_neighbors: int, queries: View | None, metric: str
) -> da.Array:
    """Isomap's kernel between the queries, or else the training rows, and the training rows."""
    require_room_for_neighbors(training.n_rows, n_neighbors, [training.source])
    remedy = "Drop it, or use Euclidean distance."
    distinct = distinct_rows(unit_view(training, metric, remedy, np.float64))
    view, places = distinct.view, distinct.places
    require_enough_rows(n_neighbors, view.n_rows - 1)
    graph = Graph()
    columns = share(graph, places)
    links = gather_blocks(_connected_graph, nearest_rows(graph, view, n_neighbors, None), metric)
    step = max(min(sources.BLOCK_BYTES // (8 * training.n_rows), 256), 1)
    if queries is None:
        rows = row_ranges(graph, list(spans(training.n_rows, step)))
        values = map_blocks(_kernel_from_rows, links, columns, rows)
    else:
        queries = unit_view(queries, metric, remedy, np.float64)
        nearest = nearest_rows(graph, view, n_neighbors, queries)
        ordered = split_blocks(ordered_part, nearest, step)
        values = map_blocks(
            _kernel_from_queries, links, columns, ordered, metric, distinct.squared_tolerance
        )
    matrix: da.Array = values.to_array((training.n_rows,), float, lazy=True)
    return matrix
