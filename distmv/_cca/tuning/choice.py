"""Searches the scalings and penalties, and says what held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.threads import single_threaded_blas
from distmv._cca.problem import Goal, Ridge
from distmv._cca.tuning.held_out import Candidate, HeldOut
from distmv._cca.tuning.proxies import EXPONENTS, Proxy
from distmv._cca.tuning.sample import TuningSample
from distmv._projections.scores import weighted_correlations
from distmv._utils.arrays import Array
from distmv._utils.notices import ChanceWarning, warn

# Candidates tie if they are within this many standard errors of the best, or this close to it.
_TIE_ERRORS, _TIE = 0.5, 0.001
# Smaller studies take the stronger penalty on a tie. Larger ones may have rare clusters to lose.
_MOST_ROWS_FOR_CAUTION = 1000
# In standard errors. It is more than a test would ask, since the best of many is judged, and
# folds that train on each other's rows agree by chance.
_CLEAR_OF_CHANCE = 3.5
_STEPS = (-1.0, -0.5, 0.5, 1.0)


@dataclass(frozen=True)
class Tuning:
    c: list[Ridge | float | None]
    scale: list[bool]
    correlations: Array | None = None  # held out, or None if nothing was tried
    holds_out: bool = True
    # If only a sample was tried, about how many independent rows the whole study has.
    independent_rows: float = 0

    @property
    def typed_c(self) -> list[float | None]:
        """As a user would give them."""
        return [float(c.penalty) if isinstance(c, Ridge) else c for c in self.c]

    def warn_of_chance(self, first_correlation: float, ranks: Sequence[int]) -> None:
        """All the rows may show what a sample could not, if that is twice what noise could give."""
        if self.holds_out or self.correlations is None:
            return
        if first_correlation * math.sqrt(self.independent_rows) > 2 * np.sqrt(ranks).sum():
            return
        warn(
            f"The first component correlates at {self.correlations[0]:.2f} on held-out rows, "
            "which is no better than chance. These views may share nothing that this model can "
            "find, however high correlations_ is. permutation_test gives a p-value.",
            ChanceWarning,
        )


def choose(proxies: list[list[Proxy]], sample: TuningSample, goal: Goal) -> Tuning:
    with single_threaded_blas():
        search = _Search(proxies, sample, goal)
        best = search.run()
    outcome = search.held_out.outcomes[best]
    holds_out = _is_clear_of_chance(outcome.first_products, sample, len(proxies))
    if not holds_out and sample.share < 1:  # what a sample cannot see, all the rows may show
        best = Candidate((0,) * len(proxies), (0.0,) * len(proxies))
        search.held_out.evaluate([best])
        outcome = search.held_out.outcomes[best]
    chosen = [view[number] for view, number in zip(proxies, best.proxies, strict=True)]
    c = [
        proxy.ridge(exponent) if isinstance(proxy.c, str) else proxy.c
        for proxy, exponent in zip(chosen, best.exponents, strict=True)
    ]
    scale = [proxy.scale for proxy in chosen]
    weights = sample.weights[sample.held_out]
    scores = outcome.scores / np.sqrt(np.where(weights > 0, weights, np.inf)).T[:, None]
    correlations = weighted_correlations(list(scores.mT), weights)
    return Tuning(c, scale, correlations, holds_out, sample.independent_rows)


class _Search:
    """All views alike on a coarse grid, then each view on its own around the best."""

    def __init__(self, proxies: list[list[Proxy]], sample: TuningSample, goal: Goal) -> None:
        self.proxies, self.views = proxies, range(len(proxies))
        self.held_out = HeldOut(proxies, sample, goal)
        self.is_joint = goal.criterion.needs_rows(len(proxies))
        self.is_cautious = len(sample.numbers) < _MOST_ROWS_FOR_CAUTION or self.is_joint
        self.free = np.array([isinstance(view[0].c, str) for view in proxies])
        self.complexity: dict[Candidate, int] = {}

    def run(self) -> Candidate:
        alike = [
            tuple(max(len(view) - 1, 0) * (view[0].scale != scale) for view in self.proxies)
            for scale in (False, True)
        ]
        exponents = EXPONENTS[EXPONENTS >= -1] if self.is_joint else EXPONENTS
        self._try(0, [c for chosen in alike for e in exponents for c in self._level(chosen, e)])
        start = self._best()
        self._try(0, [self._moved(start, self.views, step) for step in _STEPS[1:3]])
        moves = [self._moves(start, view) for view in self.views]
        self._try(1, [move for own in moves for move in own])
        bests = [self._best([start, *own]) for own in moves]
        combined = zip(*[(b.proxies[v], b.exponents[v]) for v, b in enumerate(bests)], strict=True)
        self._try(1, [Candidate(*combined)])
        return self._best()

    def _try(self, complexity: int, candidates: Sequence[Candidate]) -> None:
        self.complexity = dict.fromkeys(candidates, complexity) | self.complexity
        self.held_out.evaluate(candidates)

    def _candidate(self, chosen: Sequence[int], exponents: Array) -> Candidate:
        return Candidate(tuple(chosen), tuple(np.round(exponents * self.free, 2).tolist()))

    def _level(self, chosen: tuple[int, ...], exponent: float) -> list[Candidate]:
        """With three or more views, c also weighs them, and only the same c weighs them alike."""
        shifts = [np.zeros(len(chosen))]
        if len(chosen) > 2 and not self.is_joint:
            pairs = zip(self.proxies, chosen, strict=True)
            sizes = np.log10([view[number].mean_diagonal for view, number in pairs])
            shifts.append(sizes.mean() - sizes)
        return [self._candidate(chosen, exponent + shift) for shift in shifts]

    def _moved(self, start: Candidate, views: Sequence[int], step: float) -> Candidate:
        steps = np.array([step * (view in views) for view in self.views])
        return self._candidate(start.proxies, start.exponents + steps)

    def _moves(self, start: Candidate, view: int) -> list[Candidate]:
        moves = [] if self.is_joint else [self._moved(start, [view], step) for step in _STEPS]
        if len(self.proxies[view]) > 1:
            flipped = [1 - n if v == view else n for v, n in enumerate(start.proxies)]
            other = Candidate(tuple(flipped), start.exponents)
            steps = (0,) if self.is_joint else (-2, -1, 0, 1, 2)
            moves += [self._moved(other, [view], step) for step in steps]
        return moves

    def _best(self, among: Sequence[Candidate] | None = None) -> Candidate:
        outcomes, among = self.held_out.outcomes, among or list(self.complexity)
        top = max((outcomes[candidate] for candidate in among), key=lambda o: o.score)
        gaps = top.influence - np.array([outcomes[candidate].influence for candidate in among])
        errors = gaps.std(axis=1) / math.sqrt(gaps.shape[1])
        tied = gaps.mean(axis=1) <= np.maximum(_TIE_ERRORS * errors, _TIE)

        def reluctance(candidate: Candidate) -> tuple[float, ...]:
            exponents = np.array(candidate.exponents)
            penalty = -exponents.sum() if self.is_cautious else np.abs(exponents).sum()
            return self.complexity[candidate], sum(candidate.proxies), penalty

        return min((c for c, is_tied in zip(among, tied, strict=True) if is_tied), key=reluctance)


def _is_clear_of_chance(products: Array, sample: TuningSample, n_views: int) -> bool:
    """By the standard error of independent rows, or of their units if that is larger."""
    correlation, n_rows = float(products.mean()), len(products)
    units, error = sample.units[sample.held_out], 1 / math.sqrt(n_rows * math.comb(n_views, 2))
    if np.bincount(units).max() > 1:
        error = max(
            error, float(np.linalg.norm(np.bincount(units, products - correlation))) / n_rows
        )
    return bool(math.atanh(np.clip(correlation, 0, 1 - 1e-12)) > _CLEAR_OF_CHANCE * error)
