"""Permutation p-values of held-out scores, valid beyond the first component.

The k-th pair of scores carries a little of the earlier components, so its correlation is no valid
statistic. The k-th canonical pair among the first k columns has had those taken out. Its product
is studentised, which keeps the level where both views' variances move together, as by site.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import map_in_process
from distmv._linalg.covariance import PairedStats, mean_correlations
from distmv._utils.arrays import Array, spans
from distmv._utils.jit import compiled

_PERMUTATIONS_PER_TASK = 125


def component_pvalues(
    scores: Sequence[Array], design: Array, units: Array | None, n_permutations: int, seed: int
) -> tuple[Array, Array]:
    """P-values and correlations, once the columns of `design` are regressed out of the scores."""
    correlations = mean_correlations(PairedStats.of(_residuals(scores, design)[0]).products)
    if units is not None:
        members = np.unique(units, return_inverse=True)[1]
        means = sp.csr_array((1 / np.bincount(members)[members], (members, np.arange(len(units)))))
        scores, design = [means @ view for view in scores], means @ design
    residuals, freedom = _residuals(scores, design)
    n_units, count = residuals[0].shape
    if freedom < count + 2:
        raise ValueError(
            f"{n_units} held-out {'rows' if units is None else 'groups'} leave {freedom} degrees "
            f"of freedom, too few to test {count} components."
        )
    pairs = list(combinations(range(len(residuals)), 2))
    variates = [_last_canonical_pairs(residuals[i], residuals[j]) for i, j in pairs]

    def statistic(orders: Sequence[Array]) -> Array:
        parts = zip(pairs, variates, strict=True)
        return np.asarray(sum(_squared_t(*pair, orders[i], orders[j]) for (i, j), pair in parts))

    # Residuals that lack the same directions correlate more by chance than permuted ones do.
    unmoved = np.arange(n_units)
    observed = statistic([unmoved] * len(residuals)) * freedom / (n_units - 1)

    def exceedances(batch: slice) -> Array:
        rng, total = np.random.default_rng([seed, 2, batch.start]), np.zeros(count)
        for _ in range(batch.start, batch.stop):
            orders = [unmoved, *[rng.permutation(n_units) for _ in residuals[1:]]]
            total += statistic(orders) >= observed * (1 - 1e-9)
        return total

    batches = list(spans(n_permutations, _PERMUTATIONS_PER_TASK))
    work = _PERMUTATIONS_PER_TASK * n_units * len(pairs) * (1000 + 30 * count)
    as_extreme = np.sum(map_in_process(exceedances, batches, work=work), axis=0)
    pvalues = (1 + as_extreme) / (1 + n_permutations)
    # k dimensions are shared only if k - 1 are.
    return np.maximum.accumulate(pvalues), correlations


def _residuals(scores: Sequence[Array], design: Array) -> tuple[list[Array], int]:
    stacked = np.hstack(scores, dtype=np.float64)
    coefficients, _, rank, _ = np.linalg.lstsq(design, stacked, rcond=1e-9)
    left = stacked - design @ coefficients
    left *= np.linalg.norm(left, axis=0) > 1e-7 * np.linalg.norm(stacked, axis=0)  # else rounding
    return np.hsplit(left, len(scores)), len(design) - int(rank)


def _last_canonical_pairs(first: Array, second: Array) -> tuple[Array, Array]:
    """For each k, the weakest canonical pair of the first k columns; 0 if they lack that rank."""
    (left, left_scale), (right, right_scale) = np.linalg.qr(first), np.linalg.qr(second)
    overlap, mixes = left.T @ right, np.zeros((2, first.shape[1], first.shape[1]))
    pivots = np.abs([left_scale.diagonal(), right_scale.diagonal()])
    for k in range(1, first.shape[1] + 1):
        if (pivots[:, k - 1] <= 1e-9 * pivots[:, 0]).any():
            break
        u, _, vt = np.linalg.svd(overlap[:k, :k])
        mixes[:, :k, k - 1] = u[:, -1], vt[-1]
    return left @ mixes[0], right @ mixes[1]


@compiled
def _squared_t(first: Array, second: Array, first_order: Array, second_order: Array) -> Array:
    """(Σ ab)² / Σ (ab)² for each column, with the rows of each in the order given."""
    sums, squares = np.zeros(first.shape[1]), np.full(first.shape[1], 1e-300)
    for row in range(len(first)):
        i, j = first_order[row], second_order[row]
        for k in range(first.shape[1]):
            product = first[i, k] * second[j, k]
            sums[k] += product
            squares[k] += product * product
    for k in range(len(sums)):
        sums[k] = sums[k] ** 2 / squares[k]
    return sums
