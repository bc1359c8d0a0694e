"""Each row's nearest rows so far. Ties go to the lower row number."""

from dataclasses import dataclass

import numpy as np

from distmv._utils.arrays import Array, HoldsArrays
from distmv._utils.jit import compiled, compiled_helper

_NOBODY = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Nearest(HoldsArrays):
    """For each row, a heap of squared distances and row numbers, with the worst on top."""

    distances: Array
    numbers: Array

    @classmethod
    def empty(cls, n_rows: int, count: int) -> "Nearest":
        return cls(np.full((n_rows, count), np.inf), np.full((n_rows, count), _NOBODY))

    def copy(self) -> "Nearest":
        return Nearest(self.distances.copy(), self.numbers.copy())

    def __add__(self, other: "Nearest") -> "Nearest":
        merged = self.copy()
        _offer_all(merged.distances, merged.numbers, other.distances, other.numbers)
        return merged

    def listed(self) -> Array:
        """The row numbers in no order, with -1 where there are too few."""
        return np.where(self.numbers == _NOBODY, -1, self.numbers)

    def in_order(self) -> tuple[Array, Array]:
        """Squared distances and row numbers, nearest first, with -1 where there are too few."""
        ordered = self.copy()
        _sort_heaps(ordered.distances, ordered.numbers)
        return ordered.distances, ordered.listed()


@compiled_helper
def offer(distances: Array, numbers: Array, row: int, size: int, new: float, number: int) -> None:
    """Replace the top of a heap of `size` entries, if the new entry beats it."""
    if new > distances[row, 0] or (new == distances[row, 0] and number >= numbers[row, 0]):
        return
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            a, b = distances[row, child], distances[row, child + 1]
            child += (b > a) | ((b == a) & (numbers[row, child + 1] > numbers[row, child]))
        worse = distances[row, child]
        if worse < new or (worse == new and numbers[row, child] <= number):
            break
        distances[row, place], numbers[row, place] = worse, numbers[row, child]
        place = child
    distances[row, place], numbers[row, place] = new, number


@compiled
def _offer_all(distances: Array, numbers: Array, new: Array, new_numbers: Array) -> None:
    for row in range(len(new)):
        for place in range(new.shape[1]):
            number = new_numbers[row, place]
            if number != _NOBODY:
                offer(distances, numbers, row, distances.shape[1], new[row, place], number)


@compiled
def _sort_heaps(distances: Array, numbers: Array) -> None:
    for row in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            worst, number = distances[row, 0], numbers[row, 0]
            offer(distances, numbers, row, last, distances[row, last], numbers[row, last])
            distances[row, last], numbers[row, last] = worst, number
