"""Leading eigenpairs by randomised block Lanczos iteration."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array

Operator = Callable[[Array], Array]

# Each residual must fall below this share of its own eigenvalue.
TOLERANCE = 1e-7
_ROUNDING = 1e-13
_NULL_DIRECTION = 1e-11


def leading_eigenpairs(
    operator: Operator,
    size: int,
    count: int,
    rng: np.random.Generator,
    metric: Operator | None = None,
    tolerance: float = TOLERANCE,
    width: int | None = None,
    metric_scale: float = math.inf,
) -> tuple[Array, Array]:
    """The `count` largest solutions of `operator(metric(x)) = value * x`.

    Both maps are symmetric, and `metric` (the identity if None) is semidefinite. The basis grows
    until every residual passes or the space is exhausted, so the result has always converged.
    Below its image, `metric` may stack other linear images, which only `operator` reads.
    It grows by `width` vectors, which is also the most copies of an eigenvalue that it is sure of.
    `metric_scale` bounds the size of the metric's rounding, where that is less than its norm.

    Returns
    -------
    values : (at most count,), descending. Fewer only where the metric has a lower rank.
    vectors : (size, len(values)), orthonormal in the metric.
    """
    # Reading a matrix costs more than multiplying it by a few more vectors, which save steps.
    width = min(size, width or 8 * math.ceil((count + min(count, 10) + 4) / 8))
    if metric is None and size <= 16 * width:  # the basis would span most of the space
        return _dense_leading(operator(np.eye(size)), count)

    basis = _Basis(size, metric, metric_scale)
    basis.extend(rng.standard_normal((size, width)))
    projected = np.empty((0, 0))
    next_check = count
    while len(projected) < basis.count:
        start, stop = len(projected), basis.count
        image = operator(basis.weighted[:, start:stop])
        coefficients = basis.project_out(image)
        projected = np.pad(projected, (0, stop - start))
        projected[start:] = coefficients.T
        basis.extend(image)
        if stop < next_check and basis.count > stop:
            continue
        values, mix = _dense_leading(projected, count)
        coupling = matmul(basis.weighted[:size, stop : basis.count].T, image)
        residuals = np.linalg.norm(matmul(coupling, mix[start:]), axis=0)
        allowed = tolerance * np.abs(values) + _ROUNDING * abs(values[0])
        if (residuals <= allowed).all():
            return values, matmul(basis.vectors[:, :stop], mix)
        # A check costs as much as a step, so it waits while the goal is far off.
        next_check = int(stop * (1.4 if (residuals > 1e3 * allowed).any() else 1.08))
    return np.empty(0), np.empty((size, 0))


def _dense_leading(lower: Array, count: int) -> tuple[Array, Array]:
    size = len(lower)
    wanted = (max(size - count, 0), size - 1)
    values, vectors = scipy.linalg.eigh(lower, subset_by_index=wanted, check_finite=False)
    if len(values) < min(count, size):  # bisection can lose members of a tight cluster
        values, vectors = scipy.linalg.eigh(lower, driver="evd", check_finite=False)
    return values[::-1][:count], np.ascontiguousarray(vectors[:, ::-1][:, :count])


class _Basis:
    """Vectors V that are orthonormal in a metric M, beside `weighted` = M V."""

    def __init__(self, size: int, metric: Operator | None, most_scale: float) -> None:
        self.metric, self._most_scale = metric, most_scale
        self.count = 0
        self.vectors = self.weighted = np.empty((size, 0), order="F")
        self._metric_scale = 0.0

    def project_out(self, block: Array) -> Array:
        """Remove the basis from `block` in place, and return the coefficients removed."""
        coefficients = matmul(self.weighted[: len(block), : self.count].T, block)
        matmul(self.vectors[:, : self.count], coefficients, block, scale=-1, add=True)
        return coefficients

    def extend(self, block: Array) -> None:
        """Append what is new in `block`, less any direction that the metric cannot see."""
        block = scipy.linalg.qr(block, mode="economic", check_finite=False)[0]
        self.project_out(block)
        weighted = block if self.metric is None else self.metric(block)
        products = matmul(block.T, weighted[: len(block)])
        lengths, directions = scipy.linalg.eigh(products, check_finite=False)
        self._metric_scale = max(min(self._metric_scale, self._most_scale), lengths[-1])
        visible = np.flatnonzero(lengths > _NULL_DIRECTION * self._metric_scale)[::-1]
        visible = visible[: len(block) - self.count]
        normaliser = directions[:, visible] / np.sqrt(lengths[visible])

        new = slice(self.count, self.count + len(visible))
        if new.stop > self.vectors.shape[1]:
            capacity = min(4 * new.stop, len(block))
            self.vectors = self._grown(self.vectors, (len(block), capacity))
            shape = len(weighted), capacity
            self.weighted = (
                self.vectors if self.metric is None else self._grown(self.weighted, shape)
            )
        matmul(block, normaliser, self.vectors[:, new])
        if self.metric is not None:
            matmul(weighted, normaliser, self.weighted[:, new])
        self.count = new.stop

    def _grown(self, columns: Array, shape: tuple[int, int]) -> Array:
        grown = np.empty(shape, order="F")
        grown[: len(columns), : self.count] = columns[:, : self.count]
        return grown


def leading_eigenvectors_of_many(
    operator: Operator, shape: tuple[int, ...], count: int, n_steps: int
) -> Array:
    """Rough eigenvectors of many symmetric maps, by so many steps of Lanczos on all at once.

    `operator` maps arrays of this `shape`, whose last axis holds each map's vector. The result has
    the `count` leading vectors before that axis, with zeros where a map has too few.
    """
    *batch, size = shape
    n_steps = min(n_steps, size)
    basis = np.zeros((*batch, n_steps, size))
    projected = np.zeros((*batch, *[max(n_steps, count)] * 2))
    vector, least = np.broadcast_to(np.cos(np.arange(size) ** 2.0), shape), np.zeros((*batch, 1))
    for step in range(n_steps):
        length = np.sqrt(np.vecdot(vector, vector))[..., None]
        np.divide(vector, length, out=basis[..., step, :], where=length > least)
        vector, known = operator(basis[..., step, :]), basis[..., : step + 1, :]
        for _ in range(2):  # twice is enough
            along = (known @ vector[..., None]).mT
            vector -= (along @ known)[..., 0, :]
            projected[..., step, : step + 1] += along[..., 0, :]
        least = np.maximum(least, _NULL_DIRECTION * np.abs(projected[..., step, step, None]))
    mix = np.linalg.eigh(projected)[1][..., :n_steps, : -count - 1 : -1]
    return np.asarray(mix.mT @ basis)
