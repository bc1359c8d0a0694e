"""Lengths of shortest paths through a neighbour graph."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from distmv._numerics.arrays import Array, stack_rows
from distmv._numerics.graph_operators import listed_matrix
from distmv._numerics.heaps import Nearest

# A sparse matrix would drop an edge of length 0, from a query to its copy.
_SHORTEST_EDGE = 1e-300


def _edges(found: Nearest, n_rows: int) -> Any:
    lengths = np.maximum(np.sqrt(found.distances), _SHORTEST_EDGE)
    return listed_matrix(found.numbers, lengths, n_rows)


def connected_graph(parts: list[Nearest]) -> Any:
    """The symmetric graph of edge lengths, which must be in one piece."""
    n_rows = sum(len(found.numbers) for found in parts)
    chosen = stack_rows([_edges(found, n_rows) for found in parts])
    n_pieces, pieces = csgraph.connected_components(chosen, directed=False)
    if n_pieces > 1:
        sizes = sorted(np.bincount(pieces).tolist(), reverse=True)[:8]
        raise ValueError(
            f"The neighbour graph of X is in {n_pieces} pieces, the largest of {sizes} rows, and "
            "no path leads from one to another. Raise n_neighbors."
        )
    return chosen.maximum(chosen.T).tocsr()


def kernel_from_rows(graph: Any, places: Array, rows: slice) -> Array:
    """`places` gives each training row's node, which it shares with its copies."""
    return _kernel(csgraph.dijkstra(graph, indices=places[rows])[:, places])


def kernel_from_queries(graph: Any, places: Array, found: Nearest, part: slice) -> Array:
    """Each query joins the graph by edges that only leave it, so no path runs through another."""
    size = graph.shape[0]
    distances, numbers = Nearest(found.distances[part], found.numbers[part]).in_order()
    # A copy of a row keeps that row's own paths.
    copies = distances[:, :1] == 0
    own = Nearest(np.where(copies, 0, distances), np.where(copies, numbers[:, :1], numbers))
    joined = sp.vstack([graph, _edges(own, size)], format="csr")
    joined.resize((joined.shape[0],) * 2)
    return _kernel(csgraph.dijkstra(joined, indices=np.arange(size, joined.shape[0]))[:, places])


def _kernel(lengths: Array) -> Array:
    return np.asarray(-0.5 * lengths**2)
