"""Measures of fitted scores, computed block by block. A None among the scores is passed over."""

from itertools import permutations
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.runner import persisted, reduce_rows
from distmv._blocks.sources import as_array
from distmv._data.containers.labelling import with_column_labels
from distmv._data.study import Study
from distmv._data.views import View, require_columns
from distmv._estimators.docstrings import fill_docstring
from distmv._preparation.regressors import Regressors
from distmv._projections.loadings import ScoreFit, fit_to_scores
from distmv._projections.scores import score_correlations
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer
from distmv.neighbors import kneighbors

__all__ = ["correlations", "explained_variance", "loadings", "retrieval_recall"]

_SCORES = """
    scores : list or dict of array-like of shape (n_rows, n_components)
        The scores of each view, as `transform` gives them, in memory or lazy. A None is passed
        over, and at least two arrays are needed.
"""


_VIEWS_AND_SCORES = """
    views : list or dict of array-like of shape (n_rows, n_columns), or MuData
        The views, in memory or lazy, with None for an absent one. NaN is a gap: each column is
        measured on the rows in which it is observed, and which have scores.
    scores : list or dict of array-like of shape (n_rows, n_components)
        The scores of the same rows in each view, as `transform` gives them.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        Variables to regress out of the columns and the scores first, as in the model's fit.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts.
"""


def _score_views(scores: Any) -> list[View]:
    present = Study.of_views(scores, allow_absent=True).views
    if len(present) < 2 or present[0].n_rows < 2:
        raise ValueError("Scores of at least two views and two rows are needed.")
    for view in present:
        require_columns(view, present[0].width, None, present[0].name)
    return present


@fill_docstring(scores=_SCORES)
def correlations(scores: Any, by_pair: bool = False) -> Array:
    """Compute each component's correlation between the views.

    Parameters
    ----------
    $scores
    by_pair : bool, default=False
        Whether to give a row for each pair of the views that are present, and not their mean. The
        pairs are in the order of `itertools.combinations`: (0, 1), (0, 2), (1, 2) for three views.

    Returns
    -------
    ndarray of shape (n_components,), or (n_pairs, n_components) with `by_pair`
        Pearson's correlation of each component. A row of NaN lacks that view, and is left out of
        its pairs. A pair with no two rows in common has NaN, and is left out of the mean.

    Examples
    --------
    The first columns rise together, and the second columns go opposite ways.

    >>> import numpy as np
    >>> from distmv.metrics import correlations
    >>> first = np.array([[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]])
    >>> second = np.array([[10.0, 3.0], [20.0, 2.0], [30.0, 1.0]])
    >>> correlations([first, second]).round(2)
    array([ 1., -1.])
    >>> correlations([first, second, first], by_pair=True).round(2)
    array([[ 1., -1.],
           [ 1.,  1.],
           [ 1., -1.]])
    """
    found = score_correlations(_score_views(scores))
    return found if by_pair else np.nanmean(found, axis=0)


@fill_docstring(scores=_SCORES)
def retrieval_recall(scores: Any, k: int) -> float:
    """Measure how often a row's scores in one view find the same row in another.

    Parameters
    ----------
    $scores
    k : int
        How many of the nearest rows in the other view are looked at, by Euclidean distance.

    Returns
    -------
    float
        The share of rows whose partner is among those `k`, as a mean over all ordered pairs of
        views. The best is 1, and chance gives `k / n_rows`.

    Examples
    --------
    The last two of four rows are swapped in the second view, so each finds its partner only second.

    >>> import numpy as np
    >>> from distmv.metrics import retrieval_recall
    >>> first = np.array([[0.0], [5.0], [10.0], [11.0]])
    >>> second = first[[0, 1, 3, 2]]
    >>> retrieval_recall([first, second], k=1), retrieval_recall([first, second], k=2)
    (0.5, 1.0)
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


@fill_docstring(views_and_scores=_VIEWS_AND_SCORES)
def loadings(views: Any, scores: Any, *, confounds: Any = None, sample_weight: Any = None) -> Any:
    """Compute the correlation of each view's columns with its scores.

    Loadings show which columns a component follows, whatever the kernel.

    Parameters
    ----------
    $views_and_scores

    Returns
    -------
    list or dict of arrays of shape (n_columns, n_components)
        One array for each view, or None if the view or its scores are absent. A constant column has
        loadings of 0. A field's are on its grid, with the components last. Those of an AnnData, or
        of named columns in a dict, are a frame.

    Examples
    --------
    The first column rises with the score, the second falls, and the third is constant.

    >>> import numpy as np
    >>> from distmv.metrics import loadings
    >>> view = np.array([[1.0, 6.0, 7.0], [2.0, 4.0, 7.0], [3.0, 2.0, 7.0]])
    >>> scores = np.array([[-1.0], [0.0], [1.0]])
    >>> loadings([view], [scores])[0].round(2).ravel()
    array([ 1., -1.,  0.])
    """
    study, fits = _fits(views, scores, confounds, sample_weight)
    found: list[Any] = []
    for view, fit in zip(study.given_views, fits, strict=True):
        found.append(fit and fit.loadings)
        if view and fit and (study.keys or view.grid or view.is_anndata):
            found[-1] = with_column_labels(view, fit.loadings)
    return study.by_view(found)


@fill_docstring(views_and_scores=_VIEWS_AND_SCORES)
def explained_variance(
    views: Any, scores: Any, *, confounds: Any = None, sample_weight: Any = None
) -> Any:
    """Compute the share of each view's variance that each component adds to those before it.

    The columns are regressed on the view's own scores, one more at a time. They count in their own
    units, so standardise them first if all are to count alike.

    Parameters
    ----------
    $views_and_scores

    Returns
    -------
    list or dict of ndarray of shape (n_components,)
        One array for each view, or None if the view or its scores are absent. Its sum is the share
        that all the components explain together. They are shares of what any confounds leave.

    Examples
    --------
    The first score is the first column, which has four fifths of the variance. The second score
    repeats it, and so adds nothing.

    >>> import numpy as np
    >>> from distmv.metrics import explained_variance
    >>> view = np.array([[2.0, 1.0], [2.0, -1.0], [-2.0, 1.0], [-2.0, -1.0]])
    >>> explained_variance([view], [view[:, [0, 0]]])[0].round(2)
    array([0.8, 0. ])
    """
    study, fits = _fits(views, scores, confounds, sample_weight)
    return study.by_view([fit and fit.explained_variance for fit in fits])


def _fits(
    views: Any, scores: Any, confounds: Any, sample_weight: Any
) -> tuple[Study, list[ScoreFit | None]]:
    study, scored = Study.with_scores(
        views, scores, confounds=confounds, sample_weight=sample_weight
    )
    weights = study.annotations.get("sample_weight")
    regressors = Regressors.of(study.confounds, weights) if study.confounds else None
    return study, [
        fit_to_scores(view, own, regressors, study.confounds, weights) if view and own else None
        for view, own in zip(study.given_views, scored, strict=True)
    ]
