"""The lowest eigenpairs of a graph operator, from a random block.

They are packed near zero, where plain iteration never finds them. A graph of low dimension is
factorised cheaply, and Lanczos iteration runs on its inverse. Any other has a short diameter, so
a Chebyshev filter converges. Either way the residuals are measured against the eigenvalues.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from distmv._linalg.blas import matmul
from distmv._linalg.lanczos import Operator, leading_eigenpairs
from distmv._manifold.operators import GraphOperator
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled

TOLERANCE = 1e-4
_ROUNDING = 1e-14
_WIDEST_RANGE = 1e7
_LARGEST_DENSE = 300
# A factor holds a few dense blocks as wide as the graph: about 1 GB at this width.
_WIDEST_FACTOR = 6000
_FILTER_GAIN, _HIGHEST_DEGREE, _MOST_PRODUCTS = 1e3, 1000, 30_000


@dataclass(frozen=True)
class Spectrum:
    """Eigenpairs beyond the trivial ones, of which each piece of the graph has one."""

    values: Array
    vectors: Array
    degrees: Array
    subgraphs: Array  # the piece of each row
    residual: float  # the worst, as a share of its eigenvalue


def lowest_eigenpairs(operator: GraphOperator, count: int, seed: int) -> Spectrum:
    # With neighbours close together in memory, everything sparse runs up to twice as fast.
    order = csgraph.reverse_cuthill_mckee(operator.matrix, symmetric_mode=not operator.is_factor)
    matrix, back = operator.matrix[order][:, order], np.argsort(order)
    found = _in_order(
        replace(operator, matrix=matrix, degrees=operator.degrees[order]), count, seed
    )
    return replace(
        found,
        vectors=found.vectors[back],
        degrees=operator.degrees,
        subgraphs=found.subgraphs[back],
    )


def _in_order(operator: GraphOperator, count: int, seed: int) -> Spectrum:
    links = abs(operator.matrix)
    n_subgraphs, subgraphs = csgraph.connected_components(links, directed=False)
    size, rng = len(subgraphs), np.random.default_rng(seed)
    count = min(count, size - n_subgraphs)
    lengths = np.sqrt(operator.degrees / np.bincount(subgraphs, operator.degrees)[subgraphs])
    trivial = sp.csr_array((lengths, (subgraphs, np.arange(size))))
    sums = links.T @ (links @ np.ones(size)) if operator.is_factor else links @ np.ones(size)
    bound = float(sums.max())
    problem = _Deflated(operator, trivial, count, bound)

    if size <= max(_LARGEST_DENSE, 5 * count):
        lifted = (operator.whole() + 2 * bound * trivial.T @ trivial).toarray()
        pairs = problem.ritz(scipy.linalg.eigh(lifted, subset_by_index=(0, count - 1))[1])
    else:
        pairs = _iterate(problem, links, subgraphs, rng)
    return Spectrum(pairs[0][:count], pairs[1][:, :count], operator.degrees, subgraphs, pairs[2])


def _iterate(
    problem: "_Deflated", links: Any, subgraphs: Array, rng: np.random.Generator
) -> "_Pairs":
    """By the route that looks cheaper for this graph."""
    operator, (width, diameter) = problem.operator, _extent(links, subgraphs)
    width *= 1 + operator.is_factor  # the product links neighbours' neighbours
    factor_cost = width**3 if width <= _WIDEST_FACTOR else math.inf
    # The Laplacian has eigenvalues near 1 / diameter², and the others near the square of that.
    products = 10 * diameter if np.ptp(operator.degrees) else 10 * diameter**2
    product_cost = links.nnz * (1 + operator.is_factor) * (problem.count + 6)
    if products * product_cost < factor_cost:
        pairs = problem.by_filter(rng, min(2 * factor_cost / product_cost, _MOST_PRODUCTS))
        if pairs[2] <= TOLERANCE or factor_cost == math.inf:
            return pairs
    return problem.by_inverse(rng)


def _extent(links: Any, subgraphs: Array) -> tuple[float, float]:
    """The widest level, and the number of levels, of a search across the largest piece."""
    inside = np.flatnonzero(subgraphs == np.bincount(subgraphs).argmax())
    # In Cuthill-McKee order, a piece's first row lies at its far end.
    levels = csgraph.dijkstra(links, directed=False, indices=inside[0], unweighted=True)[inside]
    widths = np.bincount(levels.astype(np.int64))
    return float(widths.max()), float(len(widths))


_Pairs = tuple[Array, Array, float]  # values, vectors, and the worst residual


@dataclass
class _Deflated:
    operator: GraphOperator
    trivial: Any
    count: int
    bound: float  # no eigenvalue is higher

    def times(self, block: Array) -> Array:
        matrix = self.operator.matrix
        return np.asarray(
            matrix.T @ (matrix @ block) if self.operator.is_factor else matrix @ block
        )

    def deflate(self, block: Array) -> Array:
        if self.trivial.shape[0] > 1:
            return np.asarray(block - self.trivial.T @ (self.trivial @ block))
        unit = self.trivial.data[:, None]  # one piece needs no sparse product, nor its layout
        return matmul(unit, matmul(unit.T, block), block.copy("K"), scale=-1, add=True)

    def ritz(self, block: Array) -> _Pairs:
        basis = scipy.linalg.qr(self.deflate(block), mode="economic", check_finite=False)[0]
        image = self.times(basis)
        values, mix = scipy.linalg.eigh(matmul(basis.T, image), check_finite=False)
        vectors = matmul(basis, mix)
        wanted = np.maximum(values[: self.count], 0)
        residuals = np.linalg.norm(matmul(image, mix) - vectors * values, axis=0)[: self.count]
        scales = np.maximum(wanted, 0.01 * wanted[-1]) + self.bound * _ROUNDING / TOLERANCE
        return np.maximum(values, 0), vectors, float((residuals / scales).max())

    def by_inverse(self, rng: np.random.Generator) -> _Pairs:
        # A solve costs the same for each vector, so few are best. Pieces may repeat eigenvalues.
        shift, width = self.bound * _ROUNDING, min(self.count + 1, 3 * self.trivial.shape[0])
        pairs = self._shift_and_invert(shift, width, rng)
        # The inverse of a further null vector, as on a flat sheet, drowns the others in rounding.
        if pairs[0][-1] > _WIDEST_RANGE * (pairs[0][0] + shift):
            return self._shift_and_invert(1e-4 * pairs[0][-1], self.count + 1, rng)
        return pairs

    def _shift_and_invert(self, shift: float, width: int, rng: np.random.Generator) -> _Pairs:
        size = self.trivial.shape[1]
        shifted = (self.operator.whole() + shift * sp.eye_array(size)).tocsc()
        factor = splu(
            shifted,
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            relax=1,
            panel_size=4,
            options={"SymmetricMode": True, "Equil": False},
        )

        def inverse(block: Array) -> Array:
            return self.deflate(factor.solve(self.deflate(block)))

        vectors = leading_eigenpairs(inverse, size, self.count, rng, None, TOLERANCE / 2, width)[1]
        return self.ritz(inverse(vectors))  # one more step clears the rough part of the error

    def by_filter(self, rng: np.random.Generator, budget: float) -> _Pairs:
        size, spent = self.trivial.shape[1], 0
        highest = leading_eigenpairs(self.times, size, 1, rng, tolerance=1e-2)[0][0]
        top = min(1.03 * highest, self.bound)
        pairs = self.ritz(rng.standard_normal((size, self.count + max(6, self.count // 3))))
        while pairs[2] > TOLERANCE and spent < budget:
            cut = min(max(pairs[0][-1], top * _ROUNDING), top / 2)
            growth = math.acosh((top + cut) / (top - cut))
            degree = min(math.ceil(math.acosh(_FILTER_GAIN) / growth), _HIGHEST_DEGREE)
            pairs = self.ritz(_chebyshev(self.times, pairs[1], cut, top, degree))
            spent += degree
        return pairs


def _chebyshev(times: Operator, block: Array, low: float, high: float, degree: int) -> Array:
    """Apply the polynomial that stays within ±1 on [low, high] and grows fastest below it."""
    centre, radius = (high + low) / 2, (high - low) / 2
    previous, current = block, (times(block) - centre * block) / radius
    for _ in range(degree - 1):
        following = times(current)
        _recur(following, current, previous, centre, 2 / radius)
        previous, current = current, following
    return current


@compiled
def _recur(image: Array, current: Array, previous: Array, centre: float, gain: float) -> None:
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            image[i, j] = gain * (image[i, j] - centre * current[i, j]) - previous[i, j]
