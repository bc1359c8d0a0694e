"""Exact nearest neighbours."""

from typing import Any

import numpy as np

from distmv._blocks.patterns import map_blocks
from distmv._blocks.runner import graph_for
from distmv._blocks.sources import is_lazy
from distmv._data.views import as_view, require_columns
from distmv._knn.heaps import Nearest
from distmv._knn.metrics import METRICS, distances_of, unit_view
from distmv._knn.search import (
    nearest_rows,
    require_enough_rows,
    require_room_for_neighbors,
    work_among,
)
from distmv._utils.arrays import Array
from distmv._utils.parameters import choice, integer


def kneighbors(
    X: Any, n_neighbors: int, *, queries: Any = None, metric: str = "euclidean"
) -> tuple[Any, Any]:
    """Find the rows of `X` that are nearest to each query, exactly.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The rows to search among: a NumPy, Dask, Zarr or xarray array, a frame or a sparse matrix.
    n_neighbors : int
        How many neighbours to find for each query.
    queries : array-like of shape (n_queries, n_columns), default=None
        The rows to find neighbours for. None asks about the rows of `X`, and a row is then not its
        own neighbour.
    metric : {"euclidean", "cosine", "correlation"}, default="euclidean"
        The distance. "cosine" is 1 minus the cosine of the angle between two rows, and
        "correlation" is the same after each row has lost its mean. A row with no direction, such
        as one of zeros, is at distance 0 from others of its kind, and 1 from the rest.

    Returns
    -------
    distances : array of shape (n_queries, n_neighbors)
        The distances to the neighbours, nearest first.
    indices : array of int, of shape (n_queries, n_neighbors)
        Their row numbers in `X`, with ties going to the lower one. Both arrays are lazy if the
        queries are: compute them in one call of `dask.compute`, to search only once.

    Examples
    --------
    >>> import numpy as np
    >>> from distmv.neighbors import kneighbors
    >>> X = np.array([[0.0], [1.0], [5.0]])
    >>> kneighbors(X, 2, queries=np.array([[4.0]]))
    (array([[1., 3.]]), array([[2, 1]]))
    >>> kneighbors(X, 1)[1].ravel()
    array([1, 0, 1])
    """
    view, count = as_view(X, "X"), integer("n_neighbors", n_neighbors)
    asking = view if queries is None else as_view(queries, "queries")
    require_columns(asking, view.width, view.columns, "X")
    require_enough_rows(count, view.n_rows - (queries is None))
    require_room_for_neighbors(asking.n_rows, count, [asking.source])
    with_ids, metric = asking.with_ids, choice("metric", metric, METRICS)
    view = unit_view(view, metric, "apart", np.float64)
    asking = view if queries is None else unit_view(asking, metric, "apart", np.float64)
    work = asking.n_rows * work_among(view.source, count)
    graph = graph_for([view.source, asking.source], work)
    nearest = nearest_rows(graph, view, count, None if queries is None else asking)
    both = map_blocks(_packed, nearest, metric).to_array(
        (2 * count,), np.float64, lazy=is_lazy(asking.source)
    )
    both = with_ids(both)
    return both[:, :count].copy(), both[:, count:].astype(np.int64)


def _packed(found: Nearest, metric: str) -> Array:
    """Distances beside row numbers, which float64 holds exactly."""
    squares, numbers = found.in_order()
    return np.hstack([distances_of(squares, metric), numbers])
