"""Kernel matrices of any size."""

from collections.abc import Callable
from typing import Any

import dask.array as da

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._data.survey import distinct_rows
from distmv._data.views import as_view, require_columns
from distmv._methods import geodesics
from distmv._methods.kernel_matrix import kernel_matrix
from distmv._methods.neighbor_search import neighbor_tasks, point_set, require_enough_rows
from distmv._numerics.arrays import spans
from distmv._numerics.columns import Scaling
from distmv._numerics.kernels import GAMMA_KERNELS, KERNEL_NAMES, Kernel
from distmv._parameters import choice, integer, number, positive, unless

__all__ = ["geodesic_kernel", "pairwise_kernels"]


def pairwise_kernels(
    X: Any, Y: Any = None, metric: str | Callable[..., Any] = "linear", **params: Any
) -> da.Array:
    """The kernel between the rows of `X` and those of `Y`, as a lazy array in square tiles.

    Parameters
    ----------
    X : array of shape (n_x, n_columns)
    Y : array of shape (n_y, n_columns), or None for `X`
    metric : a kernel name of scikit-learn's, or `k(X, Y, **params)` on whole blocks of rows
    **params
        `gamma`, `degree` and `coef0` have scikit-learn's defaults.

    Returns
    -------
    Dask array of shape (n_x, n_y), float32 if both inputs are
    """
    left = as_view(X, "X")
    if metric == "precomputed":
        return sources.as_dask(left.source)
    right = left if Y is None else as_view(Y, "Y")
    require_columns(right, left.width, left.columns, "X")
    return kernel_matrix(_kernel(metric, params, left.width), left, right)


def geodesic_kernel(X: Any, n_neighbors: int = 10, *, queries: Any = None) -> da.Array:
    """Isomap's kernel: minus half the squared length of the shortest path between two rows.

    Use it with `kernel="precomputed"`, which centres it and keeps its positive part.

    Parameters
    ----------
    X : array of shape (n_rows, n_columns)
        The training rows. Paths run along edges from each to its `n_neighbors` nearest.
    queries : array of shape (n_queries, n_columns), or None for the training rows

    Returns
    -------
    Dask array of shape (n_queries, n_rows)
    """
    given, count = as_view(X, "X"), integer("n_neighbors", n_neighbors)
    view, places = distinct_rows(given)
    require_enough_rows(count, view.n_rows - 1)
    graph = Graph()
    points, columns = point_set(graph, view), graph.value(places)
    links = graph.task(geodesics.connected_graph, neighbor_tasks(graph, points, count)[1])
    step = max(min(sources.BLOCK_BYTES // (8 * given.n_rows), 256), 1)
    if queries is None:
        plan = list(spans(given.n_rows, step))
        parts = [graph.task(geodesics.kernel_from_rows, links, columns, then=(r,)) for r in plan]
    else:
        asking = as_view(queries, "queries")
        require_columns(asking, given.width, given.columns, "X")
        blocks = neighbor_tasks(graph, points, count, point_set(graph, asking, among=view.source))
        plan, parts = [], []
        for rows, found in zip(*blocks, strict=True):
            for part in list(spans(rows.stop - rows.start, step)) or [slice(0, 0)]:
                plan.append(part)
                inputs = links, columns, found
                parts.append(graph.task(geodesics.kernel_from_queries, *inputs, then=(part,)))
    return graph.array([[part] for part in parts], (sources.heights(plan), (given.n_rows,)), float)


def _kernel(metric: Any, params: dict[str, Any], width: int) -> Kernel:
    unscaled = Scaling.identity(width)
    if callable(metric):
        return Kernel("callable", unscaled, "X or Y", function=metric, params=params)
    name = choice("metric", metric, KERNEL_NAMES)
    taken = {"gamma": name in GAMMA_KERNELS, "degree": name.startswith("poly")}
    taken["coef0"] = taken["degree"] or name == "sigmoid"
    if unknown := [key for key in params if not taken.get(key)]:
        raise ValueError(f"The {name!r} kernel has no parameter {unknown[0]!r}.")
    gamma = unless(None, positive)("gamma", params.get("gamma"))
    return Kernel(
        name,
        unscaled,
        "X or Y",
        gamma or (1 / width if taken["gamma"] and name != "chi2" else 1),
        positive("degree", params.get("degree", 3)),
        number("coef0", params.get("coef0", 1)),
    )
