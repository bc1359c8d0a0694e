"""The plain NCA objective as a function."""

from functools import partial
from typing import Any

import numpy as np

from distmv._blocks.runner import graph_for
from distmv._data.labels import find_classes
from distmv._data.study import Study
from distmv._data.summary import summarise_views
from distmv._linalg.columns import Scaling
from distmv._nca.objective import Objective, evaluation_work
from distmv._nca.rows import LabelledRows, Preparation
from distmv._utils.arrays import Array, float_type
from distmv._utils.parameters import choice, integer, matrix

OBJECTIVES = ("l1", "kl")


def nca_objective(
    A: Any, X: Any, y: Any, *, objective: str = "l1", n_neighbors: int | None = None
) -> tuple[float, Array]:
    """The objective that NCA maximises, with no penalty, and its gradient by `A`.

    Parameters
    ----------
    A : array of shape (n_components, n_columns)
    X : array of shape (n_rows, n_columns)
        Pairs are computed in float32 if this is float32, else in float64.
    y : array of shape (n_rows,)
    objective : {"l1", "kl"}
        Σ pᵢ or Σ log pᵢ. A row with no classmate among its neighbours adds nothing.
    n_neighbors : int or None
        Restricts each row's softmax to this many nearest rows under `A`.

    Returns
    -------
    value : float
    gradient : array of the shape of `A`
    """
    study, logarithm = Study.of_labelled(X, y), choice("objective", objective, OBJECTIVES) == "kl"
    (view,), labels = study.views, study.labels
    transformation = matrix("A", A, view.width)
    if view.n_rows < 2:
        raise ValueError(f"X has {view.n_rows} rows, but neighbours need at least two.")
    if n_neighbors is not None:
        n_neighbors = min(integer("n_neighbors", n_neighbors), view.n_rows - 1)
    mean = summarise_views([view], np.empty(0, np.int64))[0].stats.mean
    centring = Scaling(mean, np.ones(view.width))
    preparation = Preparation(centring, find_classes(labels)[0], np.float64, without_copies=False)
    data, dtype = [view.source, labels.source], float_type(view.source.dtype)
    work = evaluation_work(view.n_rows, len(transformation), n_neighbors)
    rows = LabelledRows(data, preparation, partial(graph_for, data, work))
    function = Objective(rows, logarithm=logarithm, dtype=dtype)
    if n_neighbors is not None:
        function.find_neighbors(transformation, n_neighbors)
    found = function(transformation)
    return float(found.value), found.gradient.astype(dtype)
