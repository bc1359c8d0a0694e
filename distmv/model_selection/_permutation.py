"""Which components are more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.execution import computed
from distmv._data.confounds import confound_design, without_confounds
from distmv._estimators.searching import search_support
from distmv._utils.arrays import Array
from distmv._utils.limits import MOST_PERMUTATIONS, within_limit
from distmv._utils.parameters import integer, seed_of
from distmv.model_selection._folds import Fold, SearchData
from distmv.model_selection._significance import component_pvalues

# More held-out rows or groups than this would add time but hardly any power.
_MOST_HELD_OUT = 100_000


@dataclass(frozen=True)
class PermutationResult:
    """What `permutation_test` found. Each parameter below is also an attribute.

    Parameters
    ----------
    pvalues : ndarray of shape (latent_dimensions,)
        The k-th is the p-value for the claim that the views share at least k dimensions. They never
        fall with k, and the least possible is `1 / (n_permutations + 1)`.
    correlations : ndarray of shape (latent_dimensions,)
        Each component's mean pairwise correlation on the held-out rows, net of any confounds.

    Examples
    --------
    Count the components that are more than chance.

    >>> import numpy as np
    >>> from distmv.model_selection import PermutationResult
    >>> result = PermutationResult(np.array([0.001, 0.4]), np.array([0.8, 0.05]))
    >>> int((result.pvalues < 0.05).sum())
    1
    """

    pvalues: Array
    correlations: Array


def permutation_test(
    estimator: Any,
    views: Sequence[Any],
    *,
    groups: Any = None,
    confounds: Any = None,
    n_permutations: int = 999,
    random_state: Any = 0,
) -> PermutationResult:
    """Test how many of a model's components are more than chance.

    The model is fitted once, on a random half of the rows. The scores of the other half are then
    compared with the same scores in shuffled orders. At most 100,000 rows or groups are held out.

    Parameters
    ----------
    estimator : multi-view estimator
        The model to test, which is copied and not changed. Its parameters must not have been tuned
        on these rows.
    views : list of array-like of shape (n_rows, n_columns)
        Two or more tables that describe the same samples, row by row. They may be lazy.
    groups : array-like of shape (n_rows,), default=None
        The group of each row, where rows are not independent, such as those of one subject. A group
        is held out whole, and tested by its mean scores. At least eight groups are needed.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        What the views may share without its counting, such as site or age. It is regressed out of
        the views and of the scores. Text, and numbers with few distinct values, are categories, and
        other numbers enter as cubic splines.
    n_permutations : int, default=999
        The number of shuffles. The least possible p-value is `1 / (n_permutations + 1)`.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the split and the shuffles. An integer makes the result repeatable.

    Returns
    -------
    PermutationResult
        Its `pvalues` and held-out `correlations` have shape (latent_dimensions,). The k-th p-value
        is for the claim that the views share at least k dimensions.

    Notes
    -----
    The k-th pair of scores carries a little of the earlier components, so its correlation is no
    valid statistic; [1]_ describes this problem. The test uses the weakest canonical pair among the
    first k held-out columns, and studentises its product as in [2]_. With more than two views it
    sums over their pairs, so it does not see what `KTCCA` finds beyond pairs.

    References
    ----------
    .. [1] A. M. Winkler, O. Renaud, S. M. Smith and T. E. Nichols (2020). Permutation inference for
       canonical correlation analysis. NeuroImage 220, 117065.
    .. [2] C. J. DiCiccio and J. P. Romano (2017). Robust permutation tests for correlation and
       regression coefficients. Journal of the American Statistical Association 112(519), 1211-1220.

    Examples
    --------
    Two views share one dimension, so only the first of two components is significant.

    >>> import numpy as np
    >>> from distmv.model_selection import permutation_test
    >>> from distmv.nonparametric import KCCA
    >>> rng = np.random.default_rng(0)
    >>> shared = rng.standard_normal((300, 1))
    >>> views = [shared + rng.standard_normal((300, 4)) for _ in range(2)]
    >>> result = permutation_test(KCCA(2), views)
    >>> result.pvalues < 0.01
    array([ True, False])
    >>> print(result.correlations[0].round(2))
    0.75
    """
    if not (support := search_support(estimator)).takes_views:
        raise TypeError(f"estimator must be a multi-view model, not {type(estimator).__name__}.")
    count, seed = integer("n_permutations", n_permutations), seed_of(random_state)
    within_limit("n_permutations", count, MOST_PERMUTATIONS)
    data, groups = SearchData.of(support, views, None, groups)
    units = None if groups is None else np.unique(groups, return_inverse=True)[1]
    fold = _halves(data.study.n_rows, units, seed)
    design = np.ones((len(fold.test), 1))
    if confounds is not None:
        given = data.study.views
        basis = confound_design(confounds, given[0])
        design, pairs = (
            basis.at(fold.test.numbers()),
            zip(given, support.precomputed(len(given)), strict=True),
        )
        data = data.with_sources(
            [view.source if gram else without_confounds(view, basis) for view, gram in pairs]
        )
    train, test = (data.cut(rows, fold.train, support) for rows in (fold.train, fold.test))
    model = support.for_fold(fold.train).fit(*train.arguments())
    scores = computed(*model.transform(*test.arguments()))
    held_units = None if units is None else units[fold.test.numbers()]
    return PermutationResult(*component_pvalues(scores, design, held_units, count, seed))


def _halves(n_rows: int, units: Array | None, seed: int) -> Fold:
    n_units = n_rows if units is None else int(units.max()) + 1
    if n_units < 8:
        kind = "rows" if units is None else "groups"
        raise ValueError(
            f"There are only {n_units} {kind}, too few to permute. If they are sites or batches, "
            "pass them as confounds."
        )
    held = np.zeros(n_units, bool)
    size = min(n_units // 2, _MOST_HELD_OUT)
    held[np.random.default_rng([seed, 1]).choice(n_units, size, replace=False)] = True
    held = held if units is None else held[units]
    return Fold.of(np.flatnonzero(~held), np.flatnonzero(held))
