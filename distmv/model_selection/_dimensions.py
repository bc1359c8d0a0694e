"""Ranks candidates that differ in their number of components, which a mean correlation cannot."""

from typing import Any

import numpy as np
from scipy import stats

from distmv._utils.arrays import Array
from distmv.model_selection._evaluate import Outcome
from distmv.model_selection._splitting import Split

# The chance, over all the candidates, of taking a last component of noise for a real one.
_LEVEL = 0.05


def sets_dimensions(candidates: list[dict[str, Any]]) -> bool:
    names = (name for params in candidates for name in params)
    return any(name.rpartition("__")[2] == "latent_dimensions" for name in names)


def rank_by_dimensions(
    outcomes: list[list[Outcome]], split: Split, scores: Array
) -> dict[str, Any]:
    """Columns of `cv_results_`, from each candidate's outcomes and mean score.

    Those whose last component holds out come first, the largest leading. The others follow, the
    smallest leading. The score orders those of one size.
    """
    counts, last = np.full(len(outcomes), np.inf), np.full(len(outcomes), np.nan)
    holds = np.zeros(len(outcomes), bool)
    for number, row in enumerate(outcomes):
        found = [o.correlations for o in row if o.correlations is not None and not o.error]
        if len(found) == len(row):
            of_last = np.array([by_pair[:, -1] for by_pair in found])
            of_last = np.nan_to_num(of_last)  # a pair of views with no row in a fold
            counts[number], last[number] = found[0].shape[1], of_last.mean()
            holds[number] = _is_above_chance(of_last, split, _LEVEL / len(outcomes))
    columns = {"mean_last_correlation": last, "last_holds_out": holds}
    if len(set(counts[np.isfinite(counts)])) < 2:
        return columns
    keys = np.c_[np.where(holds, -counts, counts), -np.nan_to_num(scores, nan=-np.inf)]
    places = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return columns | {"rank_test_score": stats.rankdata(places, method="min").astype(np.int32)}


def _is_above_chance(correlations: Array, split: Split, level: float) -> bool:
    """From one component's held-out correlations, of shape (n_folds, n_pairs)."""
    n_folds, n_pairs = correlations.shape
    tests = [fold.test for fold in split.folds]
    n_held_out = min(
        sum(len(test) - 1 for test in tests), len(tests[0]) + len(split.folds[0].train)
    )
    by_fold = correlations.mean(axis=1)
    # Each fold trains on the others' rows, which at most doubles the variance of their mean.
    bound = stats.norm.isf(level) * np.sqrt(2 / (n_held_out * n_pairs))
    needed = bound * np.sqrt(split.rows_per_unit)
    if n_folds > 1:  # rows that are less alike than feared show as folds that agree
        error = by_fold.std(ddof=1) * np.sqrt(2 / n_folds)
        needed = min(needed, max(bound, stats.t.isf(level, n_folds - 1) * error))
    return bool(by_fold.mean() > needed)
