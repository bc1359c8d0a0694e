"""The test of held-out scores, valid beyond the first component.

The k-th pair of scores carries a little of the earlier components, so its correlation is no valid
statistic. The k-th canonical pair among the first k columns has had those taken out. Its product
is studentised, which keeps the level where both views' variances move together, as by site.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from distmv._utils.arrays import Array
from distmv._utils.jit import compiled
from distmv.model_selection._significance.pvalues import best_of, rearranged
from distmv.model_selection._significance.strata import Flips, Layout, Shuffles, Stratum

_MOST_REGRESSORS = 0.9  # as a share of the rows
_JOINT_SHARE = 0.25


def split_pvalues(
    scores: Sequence[Array], numbers: Array, layout: Layout, n_permutations: int, seed: int
) -> Array:
    """From the scores of the rows with these numbers, which the model has not seen."""
    strata = layout.strata(numbers, scores, scores[0].shape[1])

    def pvalues(strata: list[Stratum]) -> Array:
        statistics = [
            _statistics(scores, stratum, n_permutations, [seed, 2, position])
            for position, stratum in enumerate(strata)
        ]
        return best_of(np.stack(statistics, axis=1))

    found = pvalues(strata)
    if layout.length and len(found) > 1:
        # Later scores may be restless in the same stretches, which shifts would pull apart.
        flipped = pvalues([replace(stratum, moves=stratum.flips) for stratum in strata])
        found[1:] = np.maximum(found, flipped)[1:]
    return found


def beyond_interactions(
    scores: Sequence[Array], numbers: Array, layout: Layout, n_permutations: int, seed: int
) -> Array:
    """P-values that give a component no credit for being an earlier one times a confound.

    Removing a site's mean shifts a shared quantity by the same amount in every view, and a
    nonlinear model can find that product. It is 0 where too few rows are left to tell.
    """
    pvalues, confounds = np.zeros(scores[0].shape[1]), layout.regressors(numbers)[:, 1:]
    for k in range(1, len(pvalues)):
        earlier = [own[:, :k] / (own[:, :k].std(axis=0) + 1e-300) for own in scores]
        products = np.mean(earlier, axis=0)[:, :, None] * confounds[:, None]
        more = np.hstack([*earlier, products.reshape(len(numbers), -1)])
        if more.shape[1] + confounds.shape[1] > _MOST_REGRESSORS * len(numbers):
            break
        later, wider = [own[:, [k]] for own in scores], replace(layout, more_regressors=more)
        with suppress(ValueError):  # no stratum has room
            (pvalues[k],) = split_pvalues(later, numbers, wider, n_permutations, seed)
    return pvalues


def with_joint_product(
    pvalue: float, scores: Sequence[Array], numbers: Array, layout: Layout, count: int, seed: int
) -> float:
    """The first component's p-value, allowing also for a relation that no pair of views shows.

    The pairs' test and the product's share the level, by Bonferroni's rule.
    """
    first, *others = (own[:, :1] for own in scores)
    (joint,) = split_pvalues([first, np.prod(others, axis=0)], numbers, layout, count, seed)
    return min(pvalue / (1 - _JOINT_SHARE), float(joint) / _JOINT_SHARE, 1)


def _statistics(scores: Sequence[Array], stratum: Stratum, count: int, seed: list[int]) -> Array:
    units, moves = [stratum.units(view) for view in scores], stratum.moves
    pairs = list(combinations(range(len(units)), 2))
    variates = [_last_canonical_pairs(units[i], units[j]) for i, j in pairs]
    n_units, width = units[0].shape

    def of_orders(draws: list[Array]) -> Array:
        orders = [np.tile(np.arange(n_units), (len(draws[0]), 1)), *draws]
        parts = zip(pairs, variates, strict=True)
        return np.asarray(sum(_squared_t(*pair, orders[i], orders[j]) for (i, j), pair in parts))

    def of_signs(draws: list[Array]) -> Array:
        signs, parts = [np.ones(n_units), *draws], zip(pairs, sums, strict=True)
        return np.asarray(sum(((signs[i] * signs[j]) @ own) ** 2 for (i, j), own in parts))

    statistic = of_orders
    if isinstance(moves, Flips):
        sums = [_block_sums(first * second, moves.blocks) for first, second in variates]
        statistic, moves = of_signs, Flips(np.arange(n_units := len(sums[0])))
    elif isinstance(moves, Shuffles):
        moves = Shuffles(np.zeros(n_units))  # studentising does the work of cells, and is faster
    work = n_units * len(pairs) * (1000 + 30 * width)
    return rearranged(statistic, moves, (len(units), n_units, 4), count, seed, work)


def _block_sums(products: Array, blocks: Array) -> Array:
    """Each block's sum of products, in columns of length 1."""
    sums = np.column_stack([np.bincount(blocks, column) for column in products.T])
    return np.asarray(sums / (np.linalg.norm(sums, axis=0) + 1e-300))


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
def _squared_t(first: Array, second: Array, first_orders: Array, second_orders: Array) -> Array:
    """(Σ ab)² / Σ (ab)² for each column, with the rows of each in each of the orders given."""
    results = np.zeros((len(first_orders), first.shape[1]))
    for draw in range(len(results)):
        sums, squares = np.zeros(first.shape[1]), np.full(first.shape[1], 1e-300)
        for row in range(len(first)):
            i, j = first_orders[draw, row], second_orders[draw, row]
            for k in range(first.shape[1]):
                product = first[i, k] * second[j, k]
                sums[k] += product
                squares[k] += product * product
        for k in range(len(sums)):
            results[draw, k] = sums[k] ** 2 / squares[k]
    return results
