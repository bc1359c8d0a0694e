"""Kernel matrices of any size."""

from collections.abc import Callable
from typing import Any

import dask.array as da

from distmv._blocks import sources
from distmv._data.views import as_view, require_columns
from distmv._kernels.base import Kernel
from distmv._kernels.catalogue import CallableKernel, kernel_class
from distmv._kernels.matrix import kernel_matrix
from distmv._linalg.columns import Scaling
from distmv._manifold.geodesics import geodesic_matrix
from distmv._utils.parameters import integer, number, positive, unless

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
    asking = None if queries is None else as_view(queries, "queries")
    if asking is not None:
        require_columns(asking, given.width, given.columns, "X")
    return geodesic_matrix(given, count, asking)


def _kernel(metric: Any, params: dict[str, Any], width: int) -> Kernel:
    kind, unscaled = kernel_class("metric", metric), Scaling.identity(width)
    if kind is CallableKernel:
        return CallableKernel(unscaled, "X or Y", metric, params)
    if unknown := [key for key in params if key not in kind.parameter_names()]:
        raise ValueError(f"The {metric!r} kernel has no parameter {unknown[0]!r}.")
    values = {
        "gamma": unless(None, positive)("gamma", params.get("gamma")) or kind.default_gamma(width),
        "degree": positive("degree", params.get("degree", 3)),
        "coef0": number("coef0", params.get("coef0", 1)),
    }
    return kind(unscaled, "X or Y", **{name: values[name] for name in kind.parameter_names()})
