"""Kernel functions on tiles of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._numerics.arrays import Array, Rows, bytes_per_row, dense, spans, tiles
from distmv._numerics.columns import Scaling
from distmv._numerics.jit import LOG2_E
from distmv._numerics.kernel_loops import (
    additive_distances,
    gaussian_from_products,
    scale_both_ways,
)
from distmv._numerics.products import DenseProducts, SparseProducts

PRODUCT_KERNELS = ("linear", "poly", "polynomial", "sigmoid", "cosine", "rbf")
CHI_SQUARED_KERNELS = ("chi2", "additive_chi2")
DECAYING_KERNELS = ("rbf", "laplacian", "chi2")
GAMMA_KERNELS = (*DECAYING_KERNELS, "poly", "polynomial", "sigmoid")
KERNEL_NAMES = (*PRODUCT_KERNELS, "laplacian", *CHI_SQUARED_KERNELS, "precomputed")

# A callable may build a rows × rows × columns temporary, so its tiles allow for one.
_CALLABLE_BYTES = 16 * 2**20
_CACHE_BYTES = 2**17


@dataclass(frozen=True)
class Kernel:
    """A kernel on scaled rows. `name` is one of `KERNEL_NAMES`, or "callable"."""

    name: str
    scaling: Scaling
    owner: str  # the view, as errors name it
    gamma: float = 1.0
    degree: float = 3.0
    coef0: float = 1.0
    function: Callable[..., Any] | None = None
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def surely_semidefinite(self) -> bool:
        if self.name in ("poly", "polynomial"):
            return self.coef0 >= 0 and float(self.degree).is_integer()
        return self.name in ("linear", "cosine", *DECAYING_KERNELS)

    def pair_work(self, reference: Rows) -> float:
        """Operations for one kernel value."""
        if self.name == "precomputed":
            return 100.0
        if self.name in PRODUCT_KERNELS:
            return 50 + bytes_per_row(reference) * (5 if sp.issparse(reference) else 0.25)
        return float(100 + reference.shape[1] * (100 if self.name == "callable" else 8))

    def suits_float32(self, reference: Rows) -> bool:
        """Whether float32 gives values near 1e-6 of the truth, around these rows."""
        return self.name in DECAYING_KERNELS and self.against(reference, np.float32).is_accurate

    def against(self, reference: Rows, dtype: Any = np.float64) -> "KernelAgainst":
        """Prepare k(reference, ·). A precomputed kernel's reference is column numbers."""
        if self.name in PRODUCT_KERNELS:
            return _ProductKernel(self, reference, dtype)
        if self.name == "precomputed":
            return _PrecomputedKernel(self, reference, dtype)
        if self.name == "callable":
            return _CallableKernel(self, reference, dtype)
        return _AdditiveKernel(self, reference, dtype)

    def reference(self, rows: Rows, positions: Array | slice) -> Rows:
        """Some of the training rows, in the form that `against` takes."""
        if self.name == "precomputed":
            return np.arange(rows.shape[1])[positions]
        everyone = isinstance(positions, slice) and positions == slice(None)
        return rows if everyone else rows[positions]  # the same object marks a symmetric matrix

    def diagonal(self, rows: Rows) -> Array:
        """k(x, x) for each training row."""
        if self.name in DECAYING_KERNELS:
            return np.ones(rows.shape[0])
        return np.concatenate(
            [
                self.against(self.reference(rows, span))(rows[span]).diagonal()
                for span in spans(rows.shape[0], 64)
            ]
        )

    def with_gamma_from(self, rows: Rows) -> "Kernel":
        """The median rule for kernels that decay; else the gamma that makes ‖x‖² 1 on average."""
        if self.name in ("laplacian", "chi2"):
            distances = _AdditiveKernel(self, rows, np.float64).distances(rows)
            rounding = np.zeros(1)
        else:
            distances = replace(self, name="linear").against(rows)(rows)
            norms = distances.diagonal().copy()
            if self.name != "rbf":
                return replace(self, gamma=1 / float(norms.mean() or 1))
            distances *= -2
            distances += norms
            distances += norms[:, None]
            rounding = 1e-12 * norms
        # Copies of a row say nothing of the scale.
        pairs = distances[np.tri(len(distances), k=-1, dtype=bool) & (distances > rounding)]
        median = float(np.median(pairs, overwrite_input=True)) if pairs.size else 1.0
        return replace(self, gamma=1 / median)


class KernelAgainst:
    """k(reference, ·), with the work that depends on the reference alone done once."""

    def __init__(self, kernel: Kernel, reference: Rows, dtype: Any) -> None:
        self.kernel, self.reference, self.dtype = kernel, reference, np.dtype(dtype)

    @property
    def is_accurate(self) -> bool:
        """Whether its precision suffices around the reference."""
        return True

    def __call__(self, rows: Rows, out: Array | None = None) -> Array:
        """The kernel values, of shape (n_reference, n_rows). `out` must be C-contiguous."""
        if out is None:
            out = np.empty((self.reference.shape[0], rows.shape[0]), self.dtype)
        self._fill(rows, out)
        return out

    def _fill(self, rows: Rows, out: Array) -> None:
        raise NotImplementedError


class _PrecomputedKernel(KernelAgainst):
    def _fill(self, rows: Rows, out: Array) -> None:
        for tile in spans(rows.shape[0], 128):
            out[:, tile] = dense(rows[tile][:, self.reference]).T


class _CallableKernel(KernelAgainst):
    def _fill(self, rows: Rows, out: Array) -> None:
        kernel = self.kernel
        assert kernel.function is not None
        side = max(16, math.isqrt(_CALLABLE_BYTES // (8 * rows.shape[1])))
        for down in spans(len(out), side):
            reference = kernel.scaling(self.reference[down])
            for across in spans(rows.shape[0], side):
                scaled = kernel.scaling(rows[across])
                values = np.asarray(kernel.function(scaled, reference, **kernel.params))
                if values.shape != (len(scaled), len(reference)):
                    raise ValueError(
                        f"The kernel of {kernel.owner} returned shape {values.shape} for blocks "
                        f"of {len(scaled)} and {len(reference)} rows. It must take two whole "
                        "blocks X and Y and return shape (len(X), len(Y))."
                    )
                if not np.isfinite(values).all():
                    raise ValueError(f"The kernel of {kernel.owner} returned NaN or infinity.")
                out[down, across] = values.T


class _AdditiveKernel(KernelAgainst):
    def distances(self, rows: Rows, out: Array | None = None) -> Array:
        """`gamma` times the L1 or chi-squared distance: both scale as the rows do."""
        if out is None:
            out = np.empty((self.reference.shape[0], rows.shape[0]), self.dtype)
        scaling = self.kernel.scaling.times(self.kernel.gamma)
        chi_squared = self.kernel.name in CHI_SQUARED_KERNELS
        for across in tiles(rows.shape[0], 8 * rows.shape[1]):
            columns = np.ascontiguousarray(scaling(rows[across], self.dtype).T)
            if chi_squared and columns.min() < 0:
                raise ValueError(
                    f"{self.kernel.owner} has negative values, which the {self.kernel.name!r} "
                    "kernel does not take."
                )
            for down in tiles(len(out), 8 * max(columns.shape)):
                part = np.empty_like(out[down, across], order="C")
                reference = scaling(self.reference[down], self.dtype)
                additive_distances(reference, columns, chi_squared, part)
                out[down, across] = part
        return out

    def _fill(self, rows: Rows, out: Array) -> None:
        np.negative(self.distances(rows, out), out=out)
        if self.kernel.name != "additive_chi2":
            np.exp(out, out=out)


class _ProductKernel(KernelAgainst):
    """Functions of x·y and the two norms. `gamma` is folded into the rows."""

    def __init__(self, kernel: Kernel, reference: Rows, dtype: Any) -> None:
        super().__init__(kernel, reference, dtype)
        # exp(-γ‖x - y‖²) = 2^(u·v - ‖u‖²/2 - ‖v‖²/2) for u = x √(2γ log₂e)
        stretch = 2 * LOG2_E if kernel.name == "rbf" else 1
        scaling = kernel.scaling.times(math.sqrt(stretch * kernel.gamma))
        layout = SparseProducts if sp.issparse(reference) else DenseProducts
        self._products = layout(scaling, reference, self.dtype)

    @property
    def is_accurate(self) -> bool:
        if self.kernel.name != "rbf" or self.dtype != np.float32:
            return True
        return bool(self._products.norms.max() < 100)  # large norms cancel badly

    def _fill(self, rows: Rows, out: Array) -> None:
        self._finish(out, self._products.fill(rows, out))

    def _finish(self, products: Array, norms: Array) -> None:
        kernel = self.kernel
        if kernel.name == "rbf":
            gaussian_from_products(products, self._products.norms / 2, norms / 2)
        elif kernel.name == "cosine":
            down, across = (np.where(n > 0, n, 1) ** -0.5 for n in (self._products.norms, norms))
            scale_both_ways(products, down, across)
        elif kernel.name == "sigmoid":
            products += kernel.coef0
            np.tanh(products, out=products)
        elif kernel.name != "linear":
            products += kernel.coef0
            with np.errstate(invalid="ignore", over="ignore"):
                _raise_to(products, kernel.degree)
                finite = np.isfinite(products.sum(dtype=np.float64))
            if not finite:
                raise ValueError(
                    f"The polynomial kernel of {kernel.owner} overflows or is undefined at "
                    f"degree={kernel.degree}, gamma={kernel.gamma:.3g}, coef0={kernel.coef0}."
                )


def _raise_to(values: Array, degree: float) -> None:
    if degree not in range(1, 9):
        np.power(values, degree, out=values)
        return
    for tile in tiles(len(values), values[0].nbytes, _CACHE_BYTES):  # 20 times faster than pow
        base = values[tile].copy()
        for _ in range(int(degree) - 1):
            values[tile] *= base
