"""Climbs the penalised NCA objective with SciPy's optimisers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.optimize

from distmv._nca.objective import Evaluation, Objective
from distmv._utils.arrays import Array

# The optimisers' first step has length 1, which this makes a tenth of the map.
_FIRST_STEP = 0.1
# Neighbours change fastest at first, so each set of them serves more steps than the last.
_FIRST_ROUND, _ROUND_GROWTH = 5, 3
# A round that halts having gained less than this for each row needs no further search.
_SETTLED_GAIN = 0.01
# One step that gains nothing may only be a poor line search.
_IDLE_STEPS = 2
# What a multiple of the anchor is charged, as a share of what any other map that far from it is.
_COST_OF_SCALING = 1e-3


@dataclass(frozen=True)
class AscentSettings:
    logarithm: bool
    optimizer: str
    max_iter: int
    tol: float
    alpha: float | None  # None until held-out rows have chosen it
    n_neighbors: int | None  # None for the exact objective
    seed: int


@dataclass
class AscentState:
    """A fit so far. The map acts on standardised columns."""

    transformation: Array
    weights: Array
    curve: list[float] = field(default_factory=list)  # at the start, then after each iteration
    perplexity: float = 0.0
    outcome: str = "running"  # then "converged", "stalled" or "out of iterations"
    n_swept: int = 0  # partitions done, and the sum of what they reached
    sweep_sums: Any = 0.0
    alpha: float | None = None  # as held-out rows chose it
    kept: Array | None = None  # the columns that the map acts on, if it leaves some out
    anchor: Array | None = None  # the map towards which the penalty pulls, if that is not 0

    @property
    def n_iter(self) -> int:
        return max(len(self.curve) - 1, 0)


def ascend(
    objective: Objective,
    ascent: AscentState,
    settings: AscentSettings,
    report: Callable[[AscentState], None] = lambda ascent: None,
) -> AscentState:
    """Advance `ascent` until it ends, and report it after each iteration."""
    truncated = settings.n_neighbors is not None
    steps, last = _FIRST_ROUND if truncated else settings.max_iter, None
    while ascent.outcome == "running":
        before = ascent.n_iter
        if settings.n_neighbors is not None:
            seed = [settings.seed, before]
            objective.find_neighbors(ascent.transformation, settings.n_neighbors, seed)
        current = _Round(objective, ascent, settings, report)
        if last is not None:
            # Rounds grow fast while most of their gain outlives their neighbours.
            held = current.first_value - last.first_value > 0.5 * (last.value - last.first_value)
            steps = _ROUND_GROWTH * steps if held else steps + _FIRST_ROUND
        outcome, last = current.run(min(steps, settings.max_iter - before)), current
        # A halt is final unless new neighbours might lead on from it.
        gain = current.value - current.first_value
        settled = not truncated or gain <= _SETTLED_GAIN * objective.rows.n_rows
        if outcome != "running" and settled:
            ascent.outcome = outcome
        elif ascent.n_iter >= settings.max_iter:
            ascent.outcome = "out of iterations"
    return ascent


class _Round:
    """One run of the optimiser on an objective that does not change."""

    def __init__(
        self,
        objective: Objective,
        ascent: AscentState,
        settings: AscentSettings,
        report: Callable[[AscentState], None],
    ) -> None:
        self.objective, self.ascent, self.settings = objective, ascent, settings
        self.report = report
        size = float(np.linalg.norm(ascent.transformation / ascent.weights))
        self.unit = _FIRST_STEP * size or 1.0
        self.idle_steps = 0
        self._last: tuple[Array, Evaluation] | None = None
        self.start = self._point(ascent.transformation)
        self.anchor = None if ascent.anchor is None else self._point(ascent.anchor)
        self.value = self.first_value = -self._loss(self.start)[0]
        self._record(self.start)
        if not ascent.curve:
            ascent.curve.append(self.value)

    def _point(self, transformation: Array) -> Array:
        return np.asarray((transformation / self.ascent.weights).ravel() / self.unit)

    def _map(self, point: Array) -> Array:
        return point.reshape(-1, len(self.ascent.weights)) * self.unit * self.ascent.weights

    def _evaluate(self, point: Array) -> Evaluation:
        if self._last is None or not np.array_equal(point, self._last[0]):
            self._last = point.copy(), self.objective(self._map(point))
        return self._last[1]

    def _loss(self, point: Array) -> tuple[float, Array]:
        found, decay = self._evaluate(point), (self.settings.alpha or 0) * self.unit**2
        slope = (found.gradient * self.ascent.weights).ravel() * self.unit
        penalty, pull = self._penalty(point)
        return decay * penalty - found.value, 2 * decay * pull - slope

    def _penalty(self, point: Array) -> tuple[float, Array]:
        """A squared distance from 0 or from the anchor, and half of its gradient."""
        away = pull = point if self.anchor is None else point - self.anchor
        if self.anchor is not None:  # else the map would warp in order to grow
            along = np.sum(away * self.anchor) / np.sum(np.square(self.anchor))
            pull = away - (1 - _COST_OF_SCALING) * along * self.anchor
        return float(np.sum(away * pull)), pull

    def _record(self, point: Array) -> None:
        self.ascent.perplexity = self._evaluate(point).perplexity / self.objective.rows.n_rows

    def _after_step(self, intermediate_result: Any) -> None:
        point, value = intermediate_result.x, -float(intermediate_result.fun)
        self.ascent.transformation = self._map(point)
        self.ascent.curve.append(value)
        self._record(point)
        self.report(self.ascent)
        gain, self.value = value - self.value, value
        idle = gain <= self.settings.tol * max(abs(value), 1)
        self.idle_steps = self.idle_steps + 1 if idle else 0
        if self.idle_steps == _IDLE_STEPS:
            raise StopIteration

    def run(self, steps: int) -> str:
        if steps == 0:
            return "running"
        lbfgs = self.settings.optimizer == "lbfgs"
        result = scipy.optimize.minimize(
            self._loss,
            self.start,
            jac=True,
            method="L-BFGS-B" if lbfgs else "CG",
            callback=self._after_step,
            options={"maxiter": steps, "gtol": 1e-12} | ({"ftol": 0} if lbfgs else {}),
        )
        if self.idle_steps == _IDLE_STEPS or result.success:
            return "converged"
        if result.nit >= steps:
            return "running"
        # A line search also fails at the top, where rounding hides what is left to gain.
        promised = _FIRST_STEP * float(np.linalg.norm(result.jac))
        return "stalled" if promised > 1e-3 * self.objective.rows.n_rows else "converged"
