"""Which components are more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from distmv._data.confounds import confound_design, without_confounds
from distmv._estimators.searching import search_support
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer, seed_of
from distmv.model_selection._folds import Fold, SearchData
from distmv.model_selection._significance import component_pvalues

# More held-out rows or groups than this would add time but hardly any power.
_MOST_HELD_OUT = 100_000


@dataclass(frozen=True)
class PermutationResult:
    """For each component, its p-value and its mean pairwise correlation on the held-out rows."""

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
    """Test each component: one fit on half of the rows, then permutations of the others' scores.

    The k-th p-value is for the claim that the views share at least k dimensions.

    Parameters
    ----------
    estimator : a multi-view model, whose parameters were not tuned on these rows
    views : list of arrays of shape (n_rows, n_columns)
    groups : array of shape (n_rows,), or None
        Rows that are not independent, such as those of one subject. They are held out together,
        and tested by their mean.
    confounds : array or frame of shape (n_rows,) or (n_rows, n_confounds), or None
        What the views may share without counting, such as site or age.
    n_permutations : int
    random_state : int, RandomState or None
    """
    if not (support := search_support(estimator)).takes_views:
        raise TypeError(f"estimator must be a multi-view model, not {type(estimator).__name__}.")
    count, seed = integer("n_permutations", n_permutations), seed_of(random_state)
    data, groups = SearchData.of(support, views, None, groups)
    units = None if groups is None else np.unique(groups, return_inverse=True)[1]
    fold = _halves(data.study.n_rows, units, seed)
    design = np.ones((len(fold.test), 1))
    if confounds is not None:
        given = data.study.views
        basis = confound_design(confounds, given[0])
        design, pairs = (
            basis.at(fold.test),
            zip(given, support.precomputed(len(given)), strict=True),
        )
        data = data.with_sources(
            [view.source if gram else without_confounds(view, basis) for view, gram in pairs]
        )
    train, test = (data.cut(rows, fold.train, support) for rows in (fold.train, fold.test))
    model = support.for_fold(fold.train).fit(*train.arguments())
    scores = dask.base.compute(*model.transform(*test.arguments()))
    held_units = None if units is None else units[fold.test]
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
    return Fold(np.flatnonzero(~held), np.flatnonzero(held))
