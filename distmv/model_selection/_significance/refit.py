"""The test that refits a small study on all of its rows, under every rearrangement.

Once two views are whitened under a penalty, the singular values of their product are the fit's
objectives. The statistic for the k-th component sums over those from the k-th on. The earlier
directions are left out before the rows are rearranged, or their signal would count as chance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from distmv._blocks.runner import in_memory
from distmv._cca.tuning.sample import are_usual, reordered
from distmv._data.views import View
from distmv._estimators.searching import search_support
from distmv._utils.arrays import Array
from distmv.model_selection._significance.pvalues import best_of, rearranged
from distmv.model_selection._significance.strata import Flips, Layout, Moves, Stratum

# A view keeps all its axes if it has this few, and rows to spare. Others keep leading ones.
MOST_AXES, _LEADING_AXES = 128, 64
# Axes are dropped from the end while they hold less than this share of a whitened view's weight.
_NEGLIGIBLE = 0.005
# Whitened views whose kernels agree this closely give the same test.
_ALIKE = 0.98
# Views this narrow need no penalty. Wilks' statistic then leads, and the rest have a low weight.
_FEW_AXES, _BESIDE_WILKS = 10, 1 / 8


def refit_pvalues(
    estimator: Any, views: list[View], layout: Layout, count: int, n_permutations: int, seed: int
) -> Array:
    """Of the first `count` components, allowing for every scaling and penalty of the fit."""
    grams = search_support(estimator).precomputed(len(views))
    views = [View(view.name, in_memory(view.source)) for view in views]
    numbers = np.arange(views[0].n_rows)
    # One row that is coded -9999 in every view would pass for a relation.
    if plain := [view.source for view, is_gram in zip(views, grams, strict=True) if not is_gram]:
        numbers = numbers[are_usual(plain)]
    features = _features(estimator, views, numbers, seed)
    pilots = [scalings[-1][0] for scalings in features]
    strata = layout.strata(numbers, pilots, count)
    fits = [_Fits.of(features, stratum, count) for stratum in strata]
    weights = np.concatenate([fit.weights for fit in fits])

    def pvalues(moves: list[Moves], components: range) -> Array:
        statistics = [
            fit.statistics(own, components, n_permutations, [seed, 3, position])
            for position, (fit, own) in enumerate(zip(fits, moves, strict=True))
        ]
        return best_of(np.concatenate(statistics, axis=1), weights)

    found = pvalues([stratum.moves for stratum in strata], range(count))
    if count > 1:
        # What the earlier components leave is uncorrelated under chance, but need not be
        # independent: its spread may differ between the clusters that they found.
        flipped = pvalues([stratum.flips for stratum in strata], range(1, count))
        found[1:] = np.maximum(found[1:], flipped)
    return found


def _features(
    estimator: Any, views: list[View], numbers: Array, seed: int
) -> list[list[tuple[Array, Array]]]:
    """For each view and scaling, the rows' features and the penalties that a fit may choose.

    Each view is shown in an order of its own. Landmarks have larger features than other rows, so
    views that shared them would seem related.
    """
    rng, grams = np.random.default_rng([seed, 4]), search_support(estimator).precomputed(len(views))
    orders = [rng.permutation(numbers) for _ in views]
    shuffled = [
        reordered(view.name, view.source, order, is_gram)
        for view, order, is_gram in zip(views, orders, grams, strict=True)
    ]
    return [
        [(proxy.features[np.argsort(order)] * proxy.factor, proxy.penalties) for proxy in scalings]
        for scalings, order in zip(estimator._proxies(shuffled), orders, strict=True)
    ]


@dataclass(frozen=True)
class _Fits:
    """For each setting and each pair of views, all their components' scores in order.

    The first setting has the weakest penalties.
    """

    scores: list[list[tuple[Array, Array]]]
    n_views: int
    freedom: int

    @classmethod
    def of(cls, views: list[list[tuple[Array, Array]]], stratum: Stratum, count: int) -> "_Fits":
        options = [[_whitened(*scaling, stratum, count) for scaling in own] for own in views]
        pairs = list(combinations(range(len(views)), 2))
        scores = [[_paired(own[i], own[j]) for i, j in pairs] for own in _settings(options)]
        return cls(scores, len(views), stratum.freedom)

    @property
    def is_narrow(self) -> bool:
        widths = np.array([[scores.shape[1] for scores in pair] for pair in self.scores[0]])
        return bool(widths.max() <= _FEW_AXES and widths.sum(axis=1).max() <= 0.75 * self.freedom)

    @property
    def weights(self) -> Array:
        others = _BESIDE_WILKS if self.is_narrow else 1.0
        return np.array([1.0] + [others] * (len(self.scores) - 1))

    def statistics(self, moves: Moves, components: range, count: int, seed: list[int]) -> Array:
        """Of shape (1 + count, settings, components)."""
        pairs, flips = list(combinations(range(self.n_views), 2)), isinstance(moves, Flips)
        measures = [_wilks if self.is_narrow else _fourth_powers]
        measures += [_fourth_powers] * (len(self.scores) - 1)

        def statistic(draws: list[Array]) -> Array:
            def moved(scores: Array, view: int) -> Array:
                if view == 0:
                    return scores[None]
                draw = draws[view - 1]
                return scores * draw[:, :, None] if flips else scores.take(draw, axis=0)

            sums = [
                [
                    _by_component(measure, moved(first, i).mT @ moved(second, j), components)
                    for (i, j), (first, second) in zip(pairs, setting, strict=True)
                ]
                for measure, setting in zip(measures, self.scores, strict=True)
            ]
            return np.moveaxis(np.array(sums), 2, 0)

        tables = [pair for setting in self.scores for pair in setting]
        shape = self.n_views, len(tables[0][0]), max(t.shape[1] for pair in tables for t in pair)
        work = sum(b.size * (100 + 2 * a.shape[1] * len(components)) for a, b in tables)
        sums = rearranged(statistic, moves, shape, count, seed, work)
        # Both views' later scores lack the directions of the earlier ones, and so agree more.
        degrees = np.array([1 if measure is _wilks else 2 for measure in measures])[:, None, None]
        sums[0] *= (1 - np.array(components) / self.freedom) ** degrees
        spreads = sums.std(axis=0)
        return np.asarray((sums / np.where(spreads > 0, spreads, 1)).sum(axis=2))


def _by_component(measure: Callable[[Array], Array], products: Array, components: range) -> Array:
    """A measure of each product's singular values, with the directions before each left out."""
    products = products.mT if products.shape[1] < products.shape[2] else products
    later = (products[:, k:, k:] for k in components)
    return np.column_stack([measure(part.mT.copy() @ part) for part in later])


def _wilks(squares: Array) -> Array:
    """-Σ log(1 - r²), which stays finite where a correlation rounds to 1."""
    return np.asarray(-np.linalg.slogdet(np.eye(squares.shape[1]) - 0.9999 * squares)[1])


def _fourth_powers(squares: Array) -> Array:
    """Σ r⁴ also favours strong components, and suits any penalty and needs no factorisation."""
    return np.asarray(np.einsum("bij,bij->b", squares, squares), np.float64)


def _whitened(features: Array, penalties: Array, stratum: Stratum, count: int) -> list[Array]:
    """The stratum's units, whitened under a weak, a middling and a strong one of the penalties."""
    units = stratum.units(features)
    if 2 * units.shape[1] <= len(units):
        axes, singular, _ = np.linalg.svd(units, full_matrices=False)
        values, floor = singular**2, 1e-22
    else:
        values, axes = np.linalg.eigh(units @ units.T)
        values, axes, floor = values[::-1], axes[:, ::-1], 1e-12
    if values[0] <= 0:
        return [np.zeros((len(units), 1))] * 3
    # The penalties are on the scale of the rows.
    values = values * features.var(axis=0).sum() * len(features) / values.sum()
    rank = int((values > floor * values[0]).sum())
    rank = rank if rank <= min(stratum.freedom / 2, MOST_AXES) else min(rank, _LEADING_AXES)
    ridges = np.r_[np.minimum(np.sort(penalties), 1e6 * values[0]), 1e6 * values[0]]
    shares = values[:rank] / (values[:rank] + ridges[:, None])
    shares /= shares[:, :1]
    # Views that fill their space agree fully in any order, so such penalties tell nothing. If all
    # of the fit's do that, an unlimited one stands in for them.
    has_room = shares.sum(axis=1) <= 0.6 * stratum.freedom
    shares = shares[:-1] if has_room[-2] else shares[-1:]
    sizes = np.log(shares.sum(axis=1))
    weak = int(np.argmax(has_room[: len(shares)]))
    middle = int(np.abs(sizes - (sizes[weak] + sizes[-1]) / 2).argmin())
    kept = [_trimmed(shares[level], count) for level in (weak, middle, -1)]
    return [axes[:, : len(weights)] * np.sqrt(weights) for weights in kept]


def _trimmed(shares: Array, count: int) -> Array:
    """Without the last axes, if they matter to none of `count` components."""
    if len(shares) <= count:
        return shares
    tails = np.cumsum(shares[::-1] ** 2)[::-1]
    return shares[: max(int((tails > _NEGLIGIBLE * tails[count - 1]).sum()), count)]


def _settings(options: list[list[list[Array]]]) -> list[list[Array]]:
    """Distinct choices of one option for each view, from those by view, scaling and penalty."""
    for scalings in options:
        distinct: list[Array] = []
        for level, own in product(range(3), scalings):
            same = next((other for other in distinct if _alike(other, own[level])), None)
            if same is None:
                distinct.append(own[level])
            else:
                own[level] = same
    if len(options) == 2:
        choices = list(product(*options))
    else:
        choices = [tuple(own[end] for own in options) for end in (0, -1)]
    settings = [[own[level] for own in choice] for choice in choices for level in range(3)]
    return list({tuple(map(id, setting)): setting for setting in settings}.values())


def _alike(first: Array, second: Array) -> bool:
    norms = [np.linalg.norm((own**2).sum(axis=0)) for own in (first, second)]  # columns are ⊥
    return bool(((first.T @ second) ** 2).sum() >= _ALIKE * norms[0] * norms[1])


def _paired(first: Array, second: Array) -> tuple[Array, Array]:
    left, _, right = np.linalg.svd(first.T @ second)
    return (first @ left).astype(np.float32), (second @ right.T).astype(np.float32)
