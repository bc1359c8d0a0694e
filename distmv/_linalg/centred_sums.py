"""Means and sums of products about them, which merge across blocks without losing digits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from distmv._utils.arrays import Array


@dataclass(frozen=True)
class CentredSums(ABC):
    count: float  # of the rows, or their total weight
    mean: Array
    products: Array  # Σ product(x - mean)

    @abstractmethod
    def product(self, deviation: Array) -> Array:
        """One row's term in `products`."""

    def __add__(self, other: Self) -> Self:
        """The pooled sums, by the update of Chan, Golub and LeVeque."""
        count, gap = self.count + other.count, other.mean - self.mean
        between = self.product(gap) * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return type(self)(count, mean, self.products + other.products + between)


def merge_by_key(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return first | second | {key: first[key] + second[key] for key in first.keys() & second.keys()}
