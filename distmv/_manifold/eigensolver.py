"""The lowest eigenpairs of a graph operator, from a random block.

They are packed near zero, where plain iteration never finds them. A graph of low dimension is
factorised cheaply, and Lanczos iteration runs on its inverse. Any other has a short diameter, so
a Chebyshev filter converges. Either way the residuals are measured against the eigenvalues.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from distmv._linalg.blas import matmul
from distmv._linalg.chebyshev import PANEL, ChebyshevFilter, degree_for
from distmv._linalg.cholesky.dissection import search_pieces
from distmv._linalg.cholesky.factor import SOLVED_AT_ONCE, Elimination
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._linalg.sparse import compressed
from distmv._manifold.operators import GraphOperator
from distmv._utils.arrays import Array

_ROUNDING = 1e-14
_WIDEST_RANGE = 1e7
_LARGEST_DENSE = 300
# A factor holds a few dense blocks as wide as the graph: about 1 GB at this width.
_WIDEST_FACTOR = 8000
# It takes as long as the filter does for width³ / this many entries of the matrix.
_FACTOR_SPEED = 30
# While the filter's cut is still falling towards the wanted eigenvalues, short rounds are best.
_EARLY_GAIN, _FILTER_GAIN, _HIGHEST_DEGREE, _MOST_PRODUCTS = 1e2, 1e4, 3000, 30_000


def tolerance(size: int) -> float:
    """The share of its eigenvalue that a residual may have, in a graph of so many rows.

    At 1% the scores still correlate with the exact ones at 0.9999. Small graphs can afford more.
    """
    return float(np.clip(2e-7 * size, 1e-4, 1e-2))


@dataclass(frozen=True)
class Spectrum:
    """Eigenpairs beyond the trivial ones, of which each piece of the graph has one."""

    values: Array
    vectors: Array
    degrees: Array
    subgraphs: Array  # the piece of each row
    residual: float  # the worst, as a share of its eigenvalue

    def at(self, places: Array) -> "Spectrum":
        """On the rows in these places."""
        vectors, degrees = self.vectors.take(places, axis=0), self.degrees[places]
        return Spectrum(self.values, vectors, degrees, self.subgraphs[places], self.residual)


def _search(links: Any, roots: Array | None = None) -> tuple[Array, Array, Array]:
    pointers, columns, _ = compressed(links)
    roots = np.arange(links.shape[0]) if roots is None else roots
    return search_pieces(pointers, columns, np.ascontiguousarray(roots, np.uint32))


def local_order(links: Any) -> tuple[Array, Array]:
    """Rows in an order in which neighbours are close in memory, and each row's place in it."""
    order = _search(links)[0]
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return order, places


def lowest_eigenpairs(operator: GraphOperator, count: int, seed: int) -> Spectrum:
    """It is about twice as fast on rows in their `local_order`."""
    size, rng = len(operator.degrees), np.random.default_rng(seed)
    bound, subgraphs, levels = _extent(operator)
    count = min(count, size - int(subgraphs.max()) - 1)
    lengths = np.sqrt(operator.degrees / np.bincount(subgraphs, operator.degrees)[subgraphs])
    trivial = sp.csr_array((lengths, (subgraphs, np.arange(size))))
    problem = _Deflated(operator, trivial, count, bound, tolerance(size))

    if size <= max(_LARGEST_DENSE, 5 * count):
        lifted = (operator.whole() + 2 * bound * trivial.T @ trivial).toarray()
        pairs = problem.ritz(scipy.linalg.eigh(lifted, subset_by_index=(0, count - 1))[1])
    else:
        widths = np.bincount(levels[subgraphs == np.bincount(subgraphs).argmax()])
        pairs = _iterate(problem, float(widths.max()), len(widths), rng)
    values, vectors = pairs.values[:count], pairs.vectors[:, :count]
    return Spectrum(values, vectors, operator.degrees, subgraphs, float(pairs.errors.max()))


def _extent(operator: GraphOperator) -> tuple[float, Array, Array]:
    """A bound on the eigenvalues, each row's piece, and its steps from one end of that piece."""
    matrix, ones = operator.matrix, np.ones(len(operator.degrees))
    sizes = sp.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    sums = sizes.T @ (sizes @ ones) if operator.is_factor else sizes @ ones
    links = sizes + sizes.T if operator.is_factor else sizes
    _, subgraphs, levels = _search(links, _search(links)[0][::-1])
    return float(sums.max()), subgraphs, levels


def _iterate(
    problem: "_Deflated", width: float, diameter: int, rng: np.random.Generator
) -> "_Pairs":
    """By the route that looks cheaper, given the widest level of a search and their number."""
    operator = problem.operator
    width *= 1 + operator.is_factor  # the product links neighbours' neighbours
    factor_cost = width**3 / _FACTOR_SPEED if width <= _WIDEST_FACTOR else math.inf
    # The Laplacian has eigenvalues near 1 / diameter², and the others near the square of that.
    products = 10 * diameter if np.ptp(operator.degrees) else 10 * diameter**2
    product_cost = operator.matrix.nnz * (1 + operator.is_factor) * problem.n_panels
    if products * product_cost < factor_cost:
        pairs = problem.by_filter(rng, min(2 * factor_cost / product_cost, _MOST_PRODUCTS))
        if pairs.errors.max() <= problem.tolerance or factor_cost == math.inf:
            return pairs
    return problem.by_inverse(rng)


class _Pairs(NamedTuple):
    values: Array
    vectors: Array
    residuals: Array
    errors: Array  # the lengths of the wanted residuals, as shares of their eigenvalues


@dataclass
class _Deflated:
    operator: GraphOperator
    trivial: Any
    count: int
    bound: float  # no eigenvalue is higher
    tolerance: float

    @property
    def n_panels(self) -> int:
        """Of the filtered block. The last wanted vector needs some others behind it."""
        return math.ceil((self.count + max(6, self.count // 3)) / PANEL)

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
        residuals = matmul(basis, mix * values, matmul(image, mix), scale=-1, add=True)
        wanted = np.maximum(values[: self.count], 0)
        scales = np.maximum(wanted, 0.01 * wanted[-1]) + self.bound * _ROUNDING / self.tolerance
        lengths = np.sqrt(np.einsum("ij,ij->j", residuals, residuals))[: self.count]
        return _Pairs(np.maximum(values, 0), vectors, residuals, lengths / scales)

    def by_inverse(self, rng: np.random.Generator) -> _Pairs:
        # Pieces may repeat eigenvalues, of which a block finds no more copies than it is wide.
        width = SOLVED_AT_ONCE if self.trivial.shape[0] < 3 else self.count + 1
        shift, elimination = self.bound * _ROUNDING, Elimination.of(self.operator.whole())
        pairs = self._shift_and_invert(elimination, shift, width, rng)
        # The inverse of a further null vector, as on a flat sheet, drowns the others in rounding.
        if (last := pairs.values[-1]) > _WIDEST_RANGE * (pairs.values[0] + shift):
            return self._shift_and_invert(elimination, 1e-4 * last, self.count + 1, rng)
        return pairs

    def _shift_and_invert(
        self, elimination: Elimination, shift: float, width: int, rng: np.random.Generator
    ) -> _Pairs:
        while (factor := elimination.factor(shift)) is None:  # rounding has outweighed the shift
            if not (shift := 100 * shift) < self.bound:
                raise ValueError("A graph's operator is not finite. Raise lle_reg.")

        def inverse(block: Array) -> Array:
            return self.deflate(factor.solve(self.deflate(block)))

        size = self.trivial.shape[1]
        vectors = leading_eigenpairs(
            inverse, size, self.count, rng, None, self.tolerance / 2, width
        )[1]
        return self.ritz(inverse(vectors))  # one more step clears the rough part of the error

    def by_filter(self, rng: np.random.Generator, budget: float) -> _Pairs:
        matrix, size, spent = self.operator.matrix, self.trivial.shape[1], 0
        second = matrix.T.tocsr() if self.operator.is_factor else sp.eye_array(size, format="csr")
        polynomial = ChebyshevFilter(second, matrix)
        highest = leading_eigenpairs(self.times, size, 1, rng, tolerance=1e-2, width=4)[0][0]
        top = min(1.03 * highest, self.bound)
        pairs = self.ritz(rng.standard_normal((size, PANEL * self.n_panels)))
        while pairs.errors.max() > self.tolerance and spent < budget:
            values, block, residuals, errors = pairs
            cut = min(max(values[-1], top * _ROUNDING), top / 2)
            # No vector may swamp the others, and the last wanted one needs to gain only so much.
            gain = _FILTER_GAIN if errors.max() < 0.3 else _EARLY_GAIN
            degree = min(
                degree_for(gain, 0, cut, top),
                degree_for(2 * errors.max() / self.tolerance, values[self.count - 1], cut, top),
                _HIGHEST_DEGREE,
            )
            rest = slice(np.argmax(errors > self.tolerance / 10) // PANEL * PANEL, None)
            block[:, rest] += polynomial.corrections(
                residuals[:, rest], values[rest], cut, top, degree
            )
            pairs, spent = self.ritz(block), spent + degree
        return pairs
