"""CP decomposition by alternating least squares, of a tensor that is known only by its action."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array

_POWER_STEPS = 12


class Tensor(ABC):
    """A factor holds one vector to a column. Its image is what contractions need of it."""

    def image(self, mode: int, factor: Array) -> Array:
        return factor

    def gram(self, factor: Array, image: Array) -> Array:
        return matmul(factor.T, factor)

    @abstractmethod
    def contract(self, mode: int, images: Sequence[Array]) -> Array:
        """The tensor times each component's vectors in all the other modes."""


def others(mode: int, arrays: Sequence[Array]) -> Array:
    """The elementwise product of all the arrays but one."""
    return np.asarray(math.prod(array for other, array in enumerate(arrays) if other != mode))


def khatri_rao(factors: Sequence[Array]) -> Array:
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor).reshape(-1, factor.shape[1])
    return product


@dataclass
class RowTensor(Tensor):
    """Σₙ h₁ₙ ⊗ h₂ₙ ⊗ ..., for each mode's vectors h as the columns of an array."""

    vectors: list[Array]

    def image(self, mode: int, factor: Array) -> Array:
        return matmul(self.vectors[mode].T, factor)

    def contract(self, mode: int, images: Sequence[Array]) -> Array:
        return matmul(self.vectors[mode], others(mode, images))


@dataclass
class DenseTensor(Tensor):
    entries: Array

    def contract(self, mode: int, images: Sequence[Array]) -> Array:
        unfolded = np.moveaxis(self.entries, mode, 0).reshape(self.entries.shape[mode], -1)
        return matmul(unfolded, khatri_rao([*images[:mode], *images[mode + 1 :]]))


@dataclass(frozen=True)
class Decomposition:
    factors: list[Array]  # of unit length, the heaviest component first
    fit: float  # ‖T‖² - ‖T - approximation‖²
    n_iter: int
    converged: bool


class _Factors:
    """Unit vectors in every mode, with their images and Gram matrices."""

    def __init__(self, tensor: Tensor, start: Sequence[Array]) -> None:
        self.tensor = tensor
        self.factors, self.images, self.grams = list(start), list(start), list(start)
        for mode, factor in enumerate(start):
            self.set(mode, factor)

    def set(self, mode: int, factor: Array) -> Array:
        """Returns the lengths that were divided out."""
        image = self.tensor.image(mode, factor)
        gram = self.tensor.gram(factor, image)
        lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
        inverse = 1 / np.where(lengths > 0, lengths, np.inf)
        self.factors[mode], self.images[mode] = factor * inverse, image * inverse
        self.grams[mode] = gram * inverse * inverse[:, None]
        return np.asarray(lengths)


def alternate(tensor: Tensor, start: Sequence[Array], max_iter: int, tol: float) -> Decomposition:
    state, fit, sweeps, converged = _Factors(tensor, start), 0.0, 0, False
    nudge = 1e-12 * np.eye(start[0].shape[1])  # components may coincide
    while sweeps < max_iter and not converged:
        for mode in range(len(start)):
            inverse = np.linalg.inv(others(mode, state.grams) + nudge)
            weights = state.set(mode, matmul(tensor.contract(mode, state.images), inverse))
        previous, fit = fit, float(weights @ others(-1, state.grams) @ weights)
        sweeps, converged = sweeps + 1, fit - previous <= tol * fit
    order = np.argsort(-weights, kind="stable")
    return Decomposition([factor[:, order] for factor in state.factors], fit, sweeps, converged)


def best_of_pool(tensor: Tensor, pool: Sequence[Array], count: int) -> list[Array]:
    """Climb from each candidate to a rank-one optimum, then take those that add most fit."""
    state = _Factors(tensor, pool)
    for step in range(_POWER_STEPS * len(pool)):
        mode = step % len(pool)
        overlaps = state.set(mode, tensor.contract(mode, state.images))
    gram = others(-1, state.grams)
    chosen = []
    for _ in range(count):  # Gram-Schmidt on the rank-one tensors, pivoting on the gain
        novelty = gram.diagonal()
        gains = np.where(novelty > 0.05, overlaps**2 / np.maximum(novelty, 0.05), -1)
        if gains[best := int(gains.argmax())] < 0:
            break
        chosen.append(best)
        shares = gram[best] / gram[best, best]
        overlaps, gram = overlaps - shares * overlaps[best], gram - np.outer(shares, gram[best])
    # Where the optima are too few, the pool's first candidates make up the number.
    spare = slice(len(chosen), count)
    return [
        np.hstack([a[:, chosen], b[:, spare]]) for a, b in zip(state.factors, pool, strict=True)
    ]
