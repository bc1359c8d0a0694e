"""A Chebyshev polynomial of a sparse matrix, which magnifies its lowest eigenvectors.

For a vector x with the residual r = Mx - θx, the result is T(θ) x plus a correction that is linear
in r. Only the correction is computed, in float32, so its rounding shrinks with the residual.
"""

from typing import Any

import numpy as np

from distmv._linalg.sparse import Compressed, compressed
from distmv._utils.arrays import Array, spans
from distmv._utils.jit import compiled, compiled_helper
from distmv._utils.lanes import LINE_BYTES, line_table, load, plus_multiple, prefetch, store, times

# So many vectors are filtered at once, for the price of one.
PANEL = LINE_BYTES // 4
_AHEAD = 64  # a row of the vectors is asked for so many entries before it is needed


def _growth_rates(values: Any, low: float, high: float) -> Any:
    return np.arccosh(1 + 2 * np.maximum(low - values, 0) / (high - low))


def degree_for(gain: float, value: float, low: float, high: float) -> int:
    """Of the polynomial that stays within ±1 on [low, high], and has this `gain` at `value`."""
    return int(np.ceil(np.arccosh(gain) / (_growth_rates(value, low, high) + 1e-9)))


class ChebyshevFilter:
    def __init__(self, second: Any, first: Any) -> None:
        """For the semidefinite M = `second @ first`, of two CSR matrices."""
        self._first, self._second = map(_padded, (first, second))
        self._size = first.shape[0]

    def corrections(
        self, residuals: Array, values: Array, low: float, high: float, degree: int
    ) -> Array:
        """What to add to the vectors, for the polynomial that stays within ±1 on [low, high]."""
        lengths = np.maximum(np.linalg.norm(residuals, axis=0), 1e-300)
        growth = np.cosh(np.arange(degree + 1)[:, None] * _growth_rates(values, low, high))
        growth /= growth[-1]
        growth[0] /= 2
        found = np.empty(residuals.shape)
        for panel in spans(len(values), PANEL):
            width, gains = panel.stop - panel.start, line_table(degree, np.float32)
            tables = tuple(np.split(line_table(4 * self._size, np.float32), 4))  # on huge pages
            gains[:, :width] = growth[:-1, panel]
            tables[0][:, :width] = residuals[:, panel] / lengths[panel]
            _recur(self._first, self._second, tables, gains, low, -4 / (high - low))
            found[:, panel] = tables[1][:, :width] * lengths[panel]
        return found


def _padded(matrix: Any) -> Compressed:
    pointers, columns, values = compressed(matrix)
    return pointers, np.pad(columns, (0, _AHEAD)), values.astype(np.float32)


@compiled_helper
def _plus_row(total: Any, matrix: Compressed, row: int, table: Array) -> Any:
    pointers, columns, values = matrix
    for place in range(pointers[row], pointers[row + 1]):
        prefetch(table, columns[place + np.uint64(_AHEAD)])
        total = plus_multiple(total, values[place], load(table, columns[place]))
    return total


@compiled
def _recur(
    first: Compressed, second: Compressed, tables: Any, gains: Array, low: float, step: float
) -> None:
    """The three-term recurrence, on differences, in which a tiny `low` is not lost beside 1."""
    residuals, current, change, inner = tables
    zero = times(0.0, load(gains, 0))
    for k in range(len(gains)):
        gain = load(gains, k)
        for i in range(len(current)):
            store(inner, i, _plus_row(zero, first, i, current))
        for i in range(len(current)):
            own = load(current, i)
            force = plus_multiple(times(-low, own), gain, load(residuals, i))
            moved = plus_multiple(load(change, i), step, _plus_row(force, second, i, inner))
            store(change, i, moved)
            store(current, i, plus_multiple(own, 1.0, moved))
