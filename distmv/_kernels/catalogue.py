"""Every kernel. To add one, write its class here and list it in `KERNELS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distmv._kernels.base import Kernel, KernelAgainst
from distmv._kernels.families import AdditiveKernel, ProductKernel, inverse_median
from distmv._kernels.inner_products import InnerProducts
from distmv._kernels.loops import gaussian_from_products, raise_to, scale_both_ways
from distmv._linalg.columns import ColumnStats, Scaling, a_few_rows, robust_origin
from distmv._utils.arrays import Array, Rows, dense, spans
from distmv._utils.jit import LOG2_E
from distmv._utils.parameters import choice

# A callable may build a rows × rows × columns temporary, so its tiles allow for one.
_CALLABLE_BYTES = 16 * 2**20
# An RBF exponent is a difference of squared norms, which cancel badly beyond this size.
_LARGEST_ACCURATE_NORM = 100


class Linear(ProductKernel):
    """x·y"""

    name = "linear"
    is_linear = surely_semidefinite = True

    @classmethod
    def column_scaling(cls, stats: ColumnStats, sample: Rows, center: bool, scale: bool) -> Scaling:
        """Centring the columns is what centring the kernel does anyway."""
        scaling = super().column_scaling(stats, sample, True, scale)
        return Scaling(scaling.shift, scaling.factor * stats.varies)

    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        """The products are the values."""


class Cosine(ProductKernel):
    """x·y / (‖x‖ ‖y‖)"""

    name = "cosine"
    surely_semidefinite = True

    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        down, across = (np.where(n > 0, n, 1) ** -0.5 for n in (products.norms, row_norms))
        scale_both_ways(values, down, across)


@dataclass(frozen=True)
class Polynomial(ProductKernel):
    """(gamma x·y + coef0) ** degree"""

    name = "poly"
    gamma: float
    degree: float
    coef0: float

    @property
    def stretch(self) -> float:
        return self.gamma

    @property
    def surely_semidefinite(self) -> bool:
        return self.coef0 >= 0 and float(self.degree).is_integer()

    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        values += self.coef0
        with np.errstate(invalid="ignore", over="ignore"):
            raise_to(values, self.degree)
            finite = np.isfinite(values.sum(dtype=np.float64))
        if not finite:
            raise ValueError(
                f"The polynomial kernel of {self.view_name} overflows or is undefined at "
                f"degree={self.degree}, gamma={self.gamma:.3g}, coef0={self.coef0}."
            )


@dataclass(frozen=True)
class Sigmoid(ProductKernel):
    """tanh(gamma x·y + coef0)"""

    name = "sigmoid"
    gamma: float
    coef0: float

    @property
    def stretch(self) -> float:
        return self.gamma

    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        values += self.coef0
        np.tanh(values, out=values)


@dataclass(frozen=True)
class RBF(ProductKernel):
    """exp(-gamma ‖x - y‖²) = 2^(u·v - ‖u‖²/2 - ‖v‖²/2), for u = x √(2 gamma log₂e)"""

    name = "rbf"
    decays = True
    gamma: float

    @property
    def stretch(self) -> float:
        return 2 * LOG2_E * self.gamma

    @classmethod
    def origin(cls, stats: ColumnStats, sample: Rows, center: bool) -> Array:
        return robust_origin(sample)

    def gamma_from(self, sample: Rows) -> float:
        distances = self.gram(sample)
        norms = distances.diagonal().copy()
        distances *= -2
        distances += norms
        distances += norms[:, None]
        return inverse_median(distances, 1e-12 * norms)

    def accurate_near(self, rows: Rows, dtype: Any) -> Self:
        if dtype != np.float32:
            some = a_few_rows(rows).astype(np.float64)
            if self.gamma * np.einsum("ij,ij->i", some, some).max() <= _LARGEST_ACCURATE_NORM:
                return self
        return replace(self, scaling=Scaling(robust_origin(rows), self.scaling.factor))

    def is_accurate(self, products: InnerProducts) -> bool:
        return products.dtype != np.float32 or bool(products.norms.max() < _LARGEST_ACCURATE_NORM)

    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        gaussian_from_products(values, products.norms / 2, row_norms / 2)


@dataclass(frozen=True)
class _ExponentialOfDistance(AdditiveKernel):
    decays = True
    gamma: float

    @property
    def stretch(self) -> float:
        return self.gamma

    def finish(self, distances: Array) -> None:
        np.exp(np.negative(distances, out=distances), out=distances)


class Laplacian(_ExponentialOfDistance):
    """exp(-gamma Σ |x - y|)"""

    name = "laplacian"
    chi_squared = False

    def accurate_near(self, rows: Rows, dtype: Any) -> Self:
        return replace(self, scaling=Scaling(robust_origin(rows), self.scaling.factor))


class ChiSquared(_ExponentialOfDistance):
    """exp(-gamma Σ (x - y)² / (x + y))"""

    name = "chi2"
    keeps_values = True
    chi_squared = True

    @classmethod
    def default_gamma(cls, n_columns: int) -> float:
        return 1.0


class AdditiveChiSquared(AdditiveKernel):
    """-Σ (x - y)² / (x + y)"""

    name = "additive_chi2"
    keeps_values = True
    chi_squared = True

    def finish(self, distances: Array) -> None:
        np.negative(distances, out=distances)


class Precomputed(Kernel):
    """Row i of the view holds k(xᵢ, ·) for every training row."""

    name = "precomputed"
    keeps_values = True
    is_precomputed, surely_symmetric = True, False

    @classmethod
    def column_scaling(cls, stats: ColumnStats, sample: Rows, center: bool, scale: bool) -> Scaling:
        return Scaling.identity(0)

    def pair_work(self, reference: Rows) -> float:
        return 100.0

    def reference(self, rows: Rows, positions: Array | slice) -> Rows:
        return np.arange(rows.shape[1])[positions]

    def against(self, reference: Rows, dtype: Any = np.float64) -> KernelAgainst:
        def fill(rows: Rows, out: Array) -> None:
            for tile in spans(rows.shape[0], 128):
                out[:, tile] = dense(rows[tile][:, reference]).T

        return KernelAgainst(len(reference), dtype, fill)


@dataclass(frozen=True)
class CallableKernel(Kernel):
    """A user's `function(X, Y, **keywords)` on whole blocks of rows."""

    name = "callable"
    keeps_values = True
    surely_symmetric = False
    function: Callable[..., Any]
    keywords: dict[str, Any]

    @classmethod
    def origin(cls, stats: ColumnStats, sample: Rows, center: bool) -> Array:
        """It may need counts or bits, as Tanimoto's does."""
        return np.zeros(len(stats.mean))

    def pair_work(self, reference: Rows) -> float:
        return float(100 + 100 * reference.shape[1])

    def against(self, reference: Rows, dtype: Any = np.float64) -> KernelAgainst:
        def fill(rows: Rows, out: Array) -> None:
            side = max(16, math.isqrt(_CALLABLE_BYTES // (8 * rows.shape[1])))
            for down in spans(len(out), side):
                scaled = self.scaling(reference[down])
                for across in spans(rows.shape[0], side):
                    out[down, across] = self._checked(self.scaling(rows[across]), scaled).T

        return KernelAgainst(reference.shape[0], dtype, fill)

    def _checked(self, X: Array, Y: Array) -> Array:
        values = np.asarray(self.function(X, Y, **self.keywords))
        if values.shape != (len(X), len(Y)):
            raise ValueError(
                f"The kernel of {self.view_name} returned shape {values.shape} for blocks of "
                f"{len(X)} and {len(Y)} rows. It must take two whole blocks X and Y and return "
                "shape (len(X), len(Y))."
            )
        if not np.isfinite(values).all():
            raise ValueError(f"The kernel of {self.view_name} returned NaN or infinity.")
        return values


# The kernels that users can name.
KERNELS: dict[str, type[Kernel]] = {
    "linear": Linear,
    "poly": Polynomial,
    "polynomial": Polynomial,
    "sigmoid": Sigmoid,
    "cosine": Cosine,
    "rbf": RBF,
    "laplacian": Laplacian,
    "chi2": ChiSquared,
    "additive_chi2": AdditiveChiSquared,
    "precomputed": Precomputed,
}


def kernel_class(parameter: str, value: Any) -> type[Kernel]:
    """The class for what a user gave as the kernel: a name or a callable."""
    return CallableKernel if callable(value) else KERNELS[choice(parameter, value, list(KERNELS))]
