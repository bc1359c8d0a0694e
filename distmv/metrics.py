"""Measures of fitted scores, computed block by block. A None among the scores is passed over."""

from collections.abc import Sequence
from itertools import permutations
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.runner import persisted, reduce_rows
from distmv._blocks.sources import as_array
from distmv._data.pairing import require_paired
from distmv._data.study import Study
from distmv._data.views import View, require_columns, require_finite
from distmv._linalg.covariance import LoadingStats, mean_correlations
from distmv._projections.scores import paired_stats
from distmv._utils.arrays import Array, Rows
from distmv._utils.parameters import integer
from distmv.neighbors import kneighbors

__all__ = ["correlations", "loadings", "retrieval_recall"]


def _score_views(scores: Sequence[Any]) -> list[View]:
    present = Study.of_views(scores, allow_absent=True).views
    if len(present) < 2 or present[0].n_rows < 2:
        raise ValueError("Scores of at least two views and two rows are needed.")
    for view in present:
        require_columns(view, present[0].width, None, present[0].name)
    return present


def correlations(scores: Sequence[Any]) -> Array:
    """Each component's mean pairwise correlation, from arrays of shape (n_rows, n_components)."""
    return mean_correlations(paired_stats(_score_views(scores)).products)


def retrieval_recall(scores: Sequence[Any], k: int) -> float:
    """The share of rows whose partner in another view is among their `k` nearest scores there.

    Distances are Euclidean, and the share is the mean over all ordered pairs of views.
    """
    views = _score_views(scores)
    count = min(integer("k", k), views[0].n_rows)
    arrays = persisted(*[as_array(view.source) for view in views])
    found = [
        kneighbors(other, count, queries=queries)[1] for queries, other in permutations(arrays, 2)
    ]
    return float(reduce_rows(_hits, add, found) / (len(found) * views[0].n_rows))


def _hits(_: None, blocks: list[Array], rows: slice) -> int:
    partners = np.arange(rows.start, rows.stop)[:, None]
    return sum(int((block == partners).sum()) for block in blocks)


def loadings(views: Sequence[Any], scores: Sequence[Any]) -> list[Array | None]:
    """For each view, the correlation of each of its columns with each of its scores.

    Parameters
    ----------
    views : list of arrays of shape (n_rows, n_columns)
    scores : list of arrays of shape (n_rows, n_components)

    Returns
    -------
    list of arrays of shape (n_columns, n_components)
        A constant column has loadings of 0.
    """
    if len(views) != len(scores):
        raise ValueError(f"There are {len(views)} views but {len(scores)} arrays of scores.")
    pairs = zip(
        *[Study.of_views(arrays, allow_absent=True).given_views for arrays in (views, scores)],
        strict=True,
    )
    return [view and view_scores and _loadings(view, view_scores) for view, view_scores in pairs]


def _loadings(view: View, scores: View) -> Array:
    scores = View(f"the scores of {view.name}", scores.source, index=scores.index)
    require_paired([view, scores])
    names = [view.name, scores.name]
    return reduce_rows(_loading_block, add, [view.source, scores.source], names).loadings()


def _loading_block(names: list[str], blocks: list[Rows], rows: slice) -> LoadingStats:
    for block, name in zip(blocks, names, strict=True):
        require_finite(block, name, rows.start)
    return LoadingStats.of(*blocks)
