"""Held-out correlations of many candidates at once.

One eigendecomposition of each proxy in each fold serves every penalty, which is then a diagonal.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._cca.problem import Goal
from distmv._cca.tuning.proxies import Proxy
from distmv._cca.tuning.sample import TuningSample
from distmv._linalg.blas import matmul
from distmv._linalg.lanczos import leading_eigenvectors_of_many
from distmv._linalg.partialling import regressor_basis
from distmv._utils.arrays import Array, slices_of

# A fit that reproduces this share of any target from its features' tail alone is swayed by it.
_MUCH_MEMORISED = 0.2
_TYPICAL_CORRELATION = 0.9


class Candidate(NamedTuple):
    """For each view, the number of its proxy and the exponent of its penalty."""

    proxies: tuple[int, ...]
    exponents: tuple[float, ...]


@dataclass(frozen=True)
class Outcome:
    scores: Array  # held out, of shape (views, components, rows)
    score: float
    influence: Array  # each held-out row's on the score, whose differences give standard errors
    first_products: Array  # each held-out row's term in what the first component shares


@dataclass(frozen=True)
class _Spectrum:
    """A proxy's principal axes in each fold, which is the first axis of each array."""

    values: Array
    axes: Array  # from the centred features to the principal coordinates
    held_out: list[Array]  # in those coordinates


class _Smoother(NamedTuple):
    """The eigenvalues of K (penalty + variance·K)⁻¹, for K = FFᵀ + σ²I."""

    on_axes: Array
    floor: Array  # off them
    unexplained: Array  # the share of any target that σ² does not reproduce


def _with_tails(smoothers: list[_Smoother], with_itself: bool) -> tuple[Array, Array]:
    """Factors on the gains in the joint eigenproblem, then on the coordinates that it gives.

    CCA's summed scores are an eigenvector of Σᵢ Sᵢ (ρ + Sᵢ)⁻¹, for which a rough ρ will do.
    """
    inner = [np.sqrt(s.unexplained) * np.ones_like(s.on_axes) for s in smoothers]
    if with_itself:
        return np.concatenate(inner, axis=-1), np.ones(1)
    tops = [s.on_axes.max(axis=-1, keepdims=True) for s in smoothers]
    rho = _TYPICAL_CORRELATION * (len(tops) - 1) * np.prod(np.power(tops, 1 / len(tops)), axis=0)
    outer = [rho / (rho + s.on_axes) for s in smoothers]
    parts = zip(inner, outer, smoothers, strict=True)
    inner = [a * np.sqrt(b / (rho + s.floor)) for a, b, s in parts]
    return np.concatenate(inner, axis=-1), np.concatenate(outer, axis=-1)


class HeldOut:
    def __init__(self, proxies: list[list[Proxy]], sample: TuningSample, goal: Goal) -> None:
        self._proxies, self._folds, self._goal = proxies, sample.folds, goal
        # On far more rows than the sample has, a fit memorises none.
        self._memorises = sample.share > 0.5
        self.outcomes: dict[Candidate, Outcome] = {}
        self._sample, self._roots = sample, np.sqrt(sample.weights)
        features = {id(p.features): (i, p.features) for i, view in enumerate(proxies) for p in view}
        self._parts = {key: self._split(*pair) for key, pair in features.items()}
        self._products: dict[tuple[int, int], Array] = {}
        self._crosses: dict[tuple[int, ...], Array] = {}
        flat = [proxy for view in proxies for proxy in view]
        work = 50.0 * len(self._folds) * max(proxy.factor.size for proxy in flat) ** 3
        spectra = iter(map_in_process(self._spectrum, flat, work=work))
        self._spectra = [[next(spectra) for _ in view] for view in proxies]

    def _split(self, view: int, features: Array) -> list[tuple[Array, Array]]:
        """Each fold's training and held-out rows, less the mean and confounds of the former."""
        regressors = np.ones((len(features), 1))
        if (design := self._sample.design) is not None:
            regressors = self._roots[:, [view]] * design.regressors(self._sample.table, view)
            features = self._roots[:, [view]] * features
        parts = [(features[train], features[test]) for train, test in self._folds]
        for part, rows in zip(parts, self._folds, strict=True):
            known = regressors[rows[0]]
            mix = regressor_basis(known.T @ known, 1)
            fit = mix @ (mix.T @ (known.T @ part[0]))
            for values, numbers in zip(part, rows, strict=True):
                matmul(regressors[numbers], fit, values, scale=-1, add=True)
            if self._sample.has_outliers:  # they shift each fold's mean, in all views alike
                roots = regressors[rows[1], :1]
                part[1][:] -= roots @ (roots.T @ part[1]) / (np.square(roots).sum() or 1)
        return parts

    def _product(self, first: Proxy, second: Proxy) -> Array:
        if (key := (id(first.features), id(second.features))) not in self._products:
            pairs = zip(self._parts[key[0]], self._parts[key[1]], strict=True)
            self._products[key] = np.stack([a.T @ b for (a, _), (b, _) in pairs])
        return self._products[key]

    def _spectrum(self, proxy: Proxy) -> _Spectrum:
        factor = proxy.factor[:, None]
        values, axes = np.linalg.eigh(self._product(proxy, proxy) * factor * factor.T)
        clear = values > 1e-14 * values[:, -1:]
        kept = slice(-max(clear.sum(axis=1).max(), 1), None)
        axes = (factor * axes * clear[:, None])[..., kept]
        pairs = zip(self._parts[id(proxy.features)], axes, strict=True)
        return _Spectrum((values * clear)[:, kept], axes, [test @ a for (_, test), a in pairs])

    def _cross(self, i: int, j: int, chosen: tuple[int, ...]) -> Array:
        """The training products of two views' principal coordinates."""
        if i > j:
            return self._cross(j, i, chosen).mT
        if (key := (i, j, chosen[i], chosen[j])) not in self._crosses:
            product = self._product(self._proxies[i][chosen[i]], self._proxies[j][chosen[j]])
            left, right = self._spectra[i][chosen[i]].axes, self._spectra[j][chosen[j]].axes
            self._crosses[key] = left.mT @ product @ right
        return self._crosses[key]

    def evaluate(self, candidates: Sequence[Candidate]) -> None:
        """Add these to `outcomes`."""
        batches = defaultdict(list)
        for candidate in dict.fromkeys(candidates):
            if candidate not in self.outcomes:
                batches[candidate.proxies, self._is_swayed(candidate)].append(candidate)
        size = sum(spectra[0].values.shape[1] for spectra in self._spectra)
        work = 2000.0 * len(self._folds) * size**2
        found = map_in_process(self._batch, list(batches.values()), work=work) if batches else []
        for batch, outcomes in zip(batches.values(), found, strict=True):
            self.outcomes.update(zip(batch, outcomes, strict=True))

    def _is_swayed(self, candidate: Candidate) -> bool:
        for view, number, exponent in zip(self._proxies, *candidate, strict=True):
            ridge = view[number].ridge(exponent)
            tail = ridge.variance * view[number].left_out
            if self._memorises and tail > _MUCH_MEMORISED * (
                ridge.penalty / view[number].mean_weight + tail
            ):
                return True
        return False

    def _batch(self, batch: list[Candidate]) -> list[Outcome]:
        """Of candidates that share their proxies. Arrays run over folds, candidates, then axes."""
        chosen, gains, smoothers = batch[0].proxies, [], []
        spectra = [view[number] for view, number in zip(self._spectra, chosen, strict=True)]
        for view, spectrum in enumerate(spectra):
            proxy = self._proxies[view][chosen[view]]
            ridges = [proxy.ridge(candidate.exponents[view]) for candidate in batch]
            penalty, variance = np.array([[r.penalty, r.variance] for r in ridges]).T[..., None]
            penalty /= proxy.mean_weight
            block = penalty + variance * (spectrum.values[:, None] + proxy.left_out)
            gains.append(np.where(block > 0, block, np.inf) ** -0.5)
            floor = proxy.left_out / np.maximum(penalty + variance * proxy.left_out, 1e-300)
            on_axes = (spectrum.values[:, None] + proxy.left_out) * gains[-1] ** 2
            smoothers.append(_Smoother(on_axes, floor, np.maximum(1 - variance * floor, 1e-9)))
        vectors = self._eigenvectors(
            chosen, spectra, gains, smoothers if self._is_swayed(batch[0]) else None
        )
        is_joint = self._goal.criterion.needs_rows(len(chosen))
        if is_joint:
            self._refine(chosen, spectra, gains, vectors)
        scores = []
        for spectrum, gain, vector in zip(spectra, gains, vectors, strict=True):
            weights = gain[:, :, None] * vector
            variances = np.einsum("fckr,fckr,fr->fck", weights, weights, spectrum.values)
            weights /= np.sqrt(np.where(variances > 0, variances, np.inf))[..., None]
            pairs = zip(weights, spectrum.held_out, strict=True)
            scores.append(np.concatenate([w @ rows.T for w, rows in pairs], axis=-1))
        ranks = np.array([spectrum.values.shape[1] for spectrum in spectra])
        # A strong penalty lets a generalised model lead with what is loud in one view alone, so
        # there the earlier components count for more.
        may_mislead = self._goal.criterion.coupling(len(chosen))[1] and not is_joint
        shares = np.arange(self._goal.count, 0, -1.0) ** may_mislead
        roots = self._roots[self._sample.held_out].T
        return _outcomes(np.stack(scores), roots, ranks, shares / shares.sum(), is_joint)

    def _eigenvectors(
        self,
        chosen: tuple[int, ...],
        spectra: list[_Spectrum],
        gains: list[Array],
        smoothers: list[_Smoother] | None,
    ) -> list[Array]:
        """Each view's whitened coordinates, of shape (folds, candidates, components, axes)."""
        count, views = self._goal.count, range(len(chosen))
        weights, with_itself = self._goal.criterion.coupling(len(chosen))
        if len(chosen) == 2 and not with_itself and smoothers is None:
            near, far = sorted(views, key=lambda view: gains[view].shape[-1])
            cross, squared = self._cross(near, far, chosen), gains[far] ** 2
            found = leading_eigenvectors_of_many(
                lambda x: ((x * gains[near]) @ cross * squared) @ cross.mT * gains[near],
                gains[near].shape,
                count,
                2 * count + 14,
            )
            there = (found * gains[near][:, :, None]) @ cross[:, None] * gains[far][:, :, None]
            return [found, there] if near == 0 else [there, found]
        parts = slices_of([gain.shape[-1] for gain in gains])
        joint = np.zeros((len(self._folds), parts[-1].stop, parts[-1].stop))
        for i, j in itertools.permutations(views, 2):
            joint[:, parts[i], parts[j]] = self._cross(i, j, chosen)
        plain = np.concatenate(gains, axis=-1)
        weighted = plain * np.repeat(np.sqrt(weights), [gain.shape[-1] for gain in gains])
        if smoothers is not None:
            inner, outer = _with_tails(smoothers, with_itself)
            weighted, plain, with_itself = weighted * inner, plain * outer, True
        own = with_itself * np.hstack([spectrum.values for spectrum in spectra])[:, None]
        found = leading_eigenvectors_of_many(
            lambda x: ((x * weighted) @ joint + x * weighted * own) * weighted,
            plain.shape,
            count,
            3 * count + 20,
        )
        found *= weighted[:, :, None]  # one more step serves views of weight 0
        found = (found @ joint[:, None] + found * own[:, None]) * plain[:, :, None]
        return [found[..., part] for part in parts]

    def _refine(
        self,
        chosen: tuple[int, ...],
        spectra: list[_Spectrum],
        gains: list[Array],
        vectors: list[Array],
    ) -> None:
        """Replace the eigenvectors by what the criterion makes of them on the training rows."""
        proxies = [view[number] for view, number in zip(self._proxies, chosen, strict=True)]
        for fold in range(len(self._folds)):
            pairs = zip(proxies, spectra, strict=True)
            rows = [(self._parts[id(p.features)][fold][0] @ s.axes[fold]).T for p, s in pairs]
            for number in range(gains[0].shape[1]):
                whitened = [g[fold, number, :, None] * r for g, r in zip(gains, rows, strict=True)]
                starts = [vector[fold, number].T for vector in vectors]
                factors = self._goal.criterion.on_rows(whitened, starts)
                for vector, factor in zip(vectors, factors, strict=True):
                    vector[fold, number] = factor.T


def _outcomes(
    given: Array, roots: Array, ranks: Array, shares: Array, is_joint: bool
) -> list[Outcome]:
    """From scores of shape (views, candidates, components, rows), times `roots` of weights."""
    units = (roots / _root_mean_square(roots))[:, None, None]
    scores = given - units * (given * units).mean(axis=-1, keepdims=True)
    # Else a narrow view would gain by spreading what it shares over all the components.
    counted = np.arange(scores.shape[2]) < ranks[:, None]
    scores *= counted[:, None, :, None] / _root_mean_square(scores)
    n_views, squares = len(scores), (scores**2).mean(axis=0)
    products = (n_views * scores.mean(axis=0) ** 2 - squares) / (n_views - 1)
    correlations = products.mean(axis=-1)
    terms, first = (
        products - correlations[..., None] * (squares - counted.mean(axis=0)[:, None]),
        products[:, 0],
    )
    if is_joint:  # what no pair shows. Studentised, so that a single row cannot make it.
        joint = np.prod(scores, axis=0)
        joint *= np.sign(joint.mean(axis=-1, keepdims=True)) / _root_mean_square(joint)
        n_pairs, terms = math.comb(n_views, 2), terms + joint / 2
        is_stronger = joint[:, 0].mean(axis=-1) > correlations[:, 0] * math.sqrt(n_pairs)
        first = np.where(is_stronger[:, None], joint[:, 0] / math.sqrt(n_pairs), first)
    influences = shares @ terms
    return list(map(Outcome, given.swapaxes(0, 1), influences.mean(axis=-1), influences, first))


def _root_mean_square(values: Array) -> Array:
    return np.asarray(np.sqrt((values**2).mean(axis=-1, keepdims=True)) + 1e-300)
