"""Kernel matrices of any size."""

from collections.abc import Callable
from typing import Any

import dask.array as da

from distmv._blocks import sources
from distmv._data.views import as_view, require_columns
from distmv._kernels.base import Kernel
from distmv._kernels.catalogue import CallableKernel, kernel_class
from distmv._kernels.matrix import kernel_matrix
from distmv._knn.metrics import METRICS
from distmv._linalg.columns import Scaling
from distmv._manifold.geodesics import geodesic_matrix
from distmv._utils.parameters import choice, integer, number, positive, unless

__all__ = ["geodesic_kernel", "pairwise_kernels"]


def pairwise_kernels(
    X: Any, Y: Any = None, metric: str | Callable[..., Any] = "linear", **params: Any
) -> da.Array:
    """Compute the kernel between the rows of two tables, as a lazy array in tiles.

    Parameters
    ----------
    X : array-like of shape (n_x, n_columns)
        The first table: a NumPy, Dask, Zarr or xarray array, a frame or a sparse matrix.
    Y : array-like of shape (n_y, n_columns), default=None
        The second table. None takes `X` again.
    metric : str or callable, default="linear"
        The kernel: "linear", "rbf", "laplacian", "poly" (or "polynomial"), "sigmoid", "cosine",
        "chi2" or "additive_chi2", as in scikit-learn. "precomputed" returns `X` itself. A callable
        `k(X, Y, **params)` takes whole blocks of shapes (a, n_columns) and (b, n_columns), and
        returns shape (a, b).
    **params : dict
        The kernel's parameters. The defaults are scikit-learn's: `gamma` is `1 / n_columns` (1 for
        "chi2"), `degree` is 3 and `coef0` is 1. Unlike in the estimators, nothing is centred, and
        `gamma` does not adapt to the data.

    Returns
    -------
    Dask array of shape (n_x, n_y)
        The kernel's value for each pair of rows. It is float32 if both inputs are.

    Examples
    --------
    >>> import numpy as np
    >>> from distmv.kernels import pairwise_kernels
    >>> X = np.array([[0.0], [1.0], [3.0]])
    >>> pairwise_kernels(X, metric="rbf", gamma=0.5).compute().round(2)
    array([[1.  , 0.61, 0.01],
           [0.61, 1.  , 0.14],
           [0.01, 0.14, 1.  ]])
    """
    left = as_view(X, "X")
    if metric == "precomputed":
        return sources.as_dask(left.source)
    right = left if Y is None else as_view(Y, "Y")
    require_columns(right, left.width, left.columns, "X")
    return left.with_ids(kernel_matrix(_kernel(metric, params, left.width), left, right))  # type: ignore[no-any-return]


def geodesic_kernel(
    X: Any, n_neighbors: int = 10, *, queries: Any = None, metric: str = "euclidean"
) -> da.Array:
    """Compute Isomap's kernel, which measures distance along the surface that the rows lie on.

    Each value is minus half the squared length of the shortest path between two rows, through the
    graph of nearest neighbours [1]_. Give the result to a kernel model with `kernel="precomputed"`,
    which centres it and keeps its positive part.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The training rows, through which the paths run.
    n_neighbors : int, default=10
        How many of its nearest rows each row is linked to.
    queries : array-like of shape (n_queries, n_columns), default=None
        The rows at which the paths start, such as new rows for `transform`. None takes the training
        rows.
    metric : {"euclidean", "cosine", "correlation"}, default="euclidean"
        The distance that chooses the neighbours, and is the length of each edge, as in
        scikit-learn's `Isomap`.

    Returns
    -------
    Dask array of shape (n_queries, n_rows)
        The kernel between each query and each training row.

    References
    ----------
    .. [1] J. B. Tenenbaum, V. de Silva and J. C. Langford (2000). A global geometric framework for
       nonlinear dimensionality reduction. Science 290(5500), 2319-2323.

    Examples
    --------
    The ends of a half circle are 2 apart in a straight line, but π apart along it.

    >>> import numpy as np
    >>> from distmv.kernels import geodesic_kernel
    >>> angles = np.linspace(0, np.pi, 100)
    >>> X = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> kernel = geodesic_kernel(X, n_neighbors=2).compute()
    >>> print(np.sqrt(-2 * kernel[0, -1]).round(2))
    3.14
    """
    given, count = as_view(X, "X"), integer("n_neighbors", n_neighbors)
    asking = None if queries is None else as_view(queries, "queries")
    if asking is not None:
        require_columns(asking, given.width, given.columns, "X")
    matrix = geodesic_matrix(given, count, asking, choice("metric", metric, METRICS))
    return (asking or given).with_ids(matrix)  # type: ignore[no-any-return]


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
