"""How far from 0 chance alone takes a held-out correlation.

For unrelated scores a and b, the variance of Σ aᵢbᵢ is Σ E[aᵢaⱼ] E[bᵢbⱼ] over all pairs of rows, as
in Bartlett's formula. Only the pairs within a group, or close in a series, add to those with i = j.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import special

from distmv._utils.arrays import Array
from distmv.model_selection._significance.strata import Layout, Residuals

_LEVEL = 0.95


def null_bound(scores: Sequence[Array], weights: Array, numbers: Array, layout: Layout) -> Array:
    """Of the mean over the pairs of views. `scores` are net of the design, and 0 where absent.

    `weights` are by view and row. Uneven ones leave fewer rows in effect.
    """
    regressors, variances = layout.regressors(numbers), []
    for i, j in combinations(range(len(scores)), 2):
        if (both := (weights[i] > 0) & (weights[j] > 0)).sum() < 2:
            continue
        pair = [scores[view][both] - scores[view][both].mean(axis=0) for view in (i, j)]
        first, second = (own / np.maximum(own.std(axis=0), 1e-300) for own in pair)
        freedom = max(len(first) - Residuals.of(regressors[both]).basis.shape[1], 1)
        excess = _related_pairs(first, second, numbers[both], layout) / len(first)
        unevenness = np.square(weights[i, both] / weights[i, both].mean()).mean()
        variances.append(np.maximum(1 + excess, 1) * unevenness / freedom)
    spread = np.sqrt(np.sum(variances, axis=0)) / max(len(variances), 1)
    return np.asarray(np.minimum(special.ndtri((1 + _LEVEL) / 2) * spread, 1))


def _related_pairs(first: Array, second: Array, numbers: Array, layout: Layout) -> Array:
    """The sum over i ≠ j, for standardised scores."""
    total = np.zeros(first.shape[1])
    if layout.groups is not None:
        members = np.unique_inverse(layout.groups[numbers])[1]
        sizes = np.bincount(members)
        within = [
            np.array([np.square(np.bincount(members, c)).sum() - c @ c for c in own.T])
            for own in (first, second)
        ]
        return np.asarray(within[0] * within[1] / max(sizes @ (sizes - 1), 1))
    for lag in range(1, min(layout.length, len(numbers) // 4) + 1):
        near = np.flatnonzero(numbers[lag:] - numbers[:-lag] == lag)
        a, b = (np.einsum("ij,ij->j", own[near], own[near + lag]) for own in (first, second))
        total += 2 * a * b / max(len(near), 1)
    return total
