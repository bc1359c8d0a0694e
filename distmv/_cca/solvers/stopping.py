"""When the iterative solver has made enough passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._cca.solvers.subspace import Approximation
from distmv._utils.arrays import Array
from distmv._utils.notices import warn

MOST_PASSES = 200
# However many rows there are, no pass is made for less than these shares of a correlation and of
# the variance that it leaves unexplained.
_LEAST_GAIN, _LEAST_SHARE_OF_UNEXPLAINED = 0.002, 0.015
# Of what a step promises, about this share is left after it, given a sample's covariance.
_LEFT_AFTER_A_STEP = 0.25
# Passes of about a third of a second go on to the limit of the arithmetic.
_CHEAP_PASS_WORK, _MOST_CHEAP_PASSES = 3e10, 60
_ROUGH_SHORTFALL = 8
_EXHAUSTED = {"float32": 1e-7, "float64": 1e-11}


@dataclass(frozen=True)
class Progress:
    """Of each component of one goal."""

    correlations: Array
    errors: Array  # squared angles to the solution
    ends_with_a_step: bool

    @classmethod
    def of(cls, found: Approximation, count: int, ends_with_a_step: bool) -> "Progress":
        correlations = np.maximum(np.abs(found.correlations[:count]), 1e-9)
        return cls(correlations, found.errors[:count], ends_with_a_step)


class StoppingRule:
    """Met once another pass promises less than the correlations' sampling error, on average."""

    def __init__(
        self, n_rows: float, sizes: Sequence[int], precisions: Sequence[str], pass_work: float
    ) -> None:
        self._n_rows, self._features_per_row = n_rows, min(float(np.mean(sizes)) / n_rows, 1)
        self._exhausted = max(_EXHAUSTED[precision] for precision in precisions)
        self._is_cheap = pass_work <= _CHEAP_PASS_WORK
        self._worst_errors: list[float] = []

    def is_met(self, goals: Sequence[Progress], is_rough: bool) -> bool:
        """Called once after each pass. A rough solution need only rank its goals."""
        shortfall, errors = max(map(self._shortfall, goals)), self._worst_errors
        errors.append(max(float(goal.errors.max(initial=0)) for goal in goals))
        if is_rough and shortfall <= _ROUGH_SHORTFALL:
            return True
        if errors[-1] < self._exhausted or (shortfall <= 1 and not self._is_worth_polishing()):
            return True
        if len(errors) >= MOST_PASSES:
            from sklearn.exceptions import ConvergenceWarning  # workers do without scikit-learn

            warn(
                f"The iterative solver did not converge in {len(errors)} passes: another promises "
                f"{shortfall:.2g} times the sampling error. Raise c, or use another solver.",
                ConvergenceWarning,
            )
        return len(errors) >= MOST_PASSES

    def _is_worth_polishing(self) -> bool:
        errors = self._worst_errors
        stalled = len(errors) > 8 and min(errors[-8:]) > 0.5 * min(errors[:-8])
        return self._is_cheap and len(errors) < _MOST_CHEAP_PASSES and not stalled

    def _shortfall(self, goal: Progress) -> float:
        """What another pass promises to add to the correlations, in units of what is negligible."""
        correlations, unexplained = goal.correlations, 1 - goal.correlations**2
        # A weak component's direction is itself uncertain, by about features / rows.
        overfit = np.minimum(self._features_per_row * unexplained / correlations, correlations)
        error = np.maximum(unexplained / math.sqrt(self._n_rows), 0.02 * overfit)
        promised = goal.errors * correlations
        if goal.ends_with_a_step:
            least = np.minimum(
                _LEAST_GAIN * correlations, _LEAST_SHARE_OF_UNEXPLAINED * unexplained
            )
            promised, error = _LEFT_AFTER_A_STEP * promised, np.maximum(error, least)
        return float(np.mean(promised / np.maximum(error, 1e-4))) if len(promised) else 0.0
