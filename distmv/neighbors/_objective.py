"""The plain NCA objective as a function."""

from functools import partial
from typing import Any

import numpy as np

from distmv._blocks.runner import graph_for
from distmv._data.labels import find_classes
from distmv._data.study import Study
from distmv._data.summary import summarise_views
from distmv._knn.search import require_room_for_neighbors
from distmv._linalg.columns import Scaling
from distmv._nca.data.columns import Columns
from distmv._nca.data.rows import LabelledRows, Preparation
from distmv._nca.objective import Objective, evaluation_work
from distmv._utils.arrays import Array, float_type
from distmv._utils.parameters import choice, integer, matrix

OBJECTIVES = ("l1", "kl")


def nca_objective(
    A: Any, X: Any, y: Any, *, objective: str = "l1", n_neighbors: int | None = None
) -> tuple[float, Array]:
    """Compute the objective of neighbourhood components analysis, and its gradient.

    Row i picks another row j with a probability in proportion to `exp(-‖A xᵢ - A xⱼ‖²)`, and pᵢ is
    the chance that it picks a classmate. This is the plain objective, without the penalty that
    `NeighborhoodComponentsAnalysis` subtracts. That class gives the reference.

    Parameters
    ----------
    A : array-like of shape (n_components, n_columns)
        The linear map at which to evaluate.
    X : array-like of shape (n_rows, n_columns)
        The data, in memory or lazy. Pairs are computed in float32 if it is float32, and otherwise
        in float64.
    y : array-like of shape (n_rows,)
        The class of each row, as whole numbers or text.
    objective : {"l1", "kl"}, default="l1"
        Whether to compute `Σ pᵢ` or `Σ log pᵢ`. A row with no classmate among its neighbours adds
        nothing to either.
    n_neighbors : int or None, default=None
        Each row picks among only this many nearest rows under `A`. None lets it pick among all.

    Returns
    -------
    value : float
        The objective, of which more is better.
    gradient : ndarray of shape (n_components, n_columns)
        Its derivative by each entry of `A`.

    Examples
    --------
    A map of zero lets each of four rows pick at random, so a third of them pick their classmate. A
    map that keeps the classes apart lets all four do so.

    >>> import numpy as np
    >>> from distmv.neighbors import nca_objective
    >>> X, y = np.array([[0.0], [1.0], [5.0], [6.0]]), np.array([0, 0, 1, 1])
    >>> [round(nca_objective([[a]], X, y)[0], 2) for a in (0, 1)]
    [1.33, 4.0]
    """
    study, logarithm = Study.of_labelled(X, y), choice("objective", objective, OBJECTIVES) == "kl"
    (view,), labels = study.views, study.labels
    transformation = matrix("A", A, view.width)
    if view.n_rows < 2:
        raise ValueError(f"X has {view.n_rows} rows, but neighbours need at least two.")
    if n_neighbors is not None:
        n_neighbors = min(integer("n_neighbors", n_neighbors), view.n_rows - 1)
        require_room_for_neighbors(view.n_rows, n_neighbors, [view.source])
    mean = summarise_views([view], np.empty(0, np.int64))[0].stats.mean
    centring = Columns(None, Scaling(mean, np.ones(view.width)))
    preparation = Preparation(centring, find_classes(labels)[0], np.float64, without_copies=False)
    data, dtype = [view.source, labels.source], float_type(view.source.dtype)
    work = evaluation_work(view.n_rows, len(transformation), n_neighbors)
    rows = LabelledRows(data, preparation, partial(graph_for, data, work))
    function = Objective(rows, logarithm=logarithm, dtype=dtype)
    if n_neighbors is not None:
        function.find_neighbors(transformation, n_neighbors)
    found = function(transformation)
    return float(found.value), found.gradient.astype(dtype)
