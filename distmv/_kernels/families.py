"""The two fast ways to evaluate a kernel: from inner products, and from sums over columns."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from distmv._kernels.base import Kernel, KernelAgainst
from distmv._kernels.inner_products import InnerProducts, inner_products
from distmv._kernels.loops import additive_distances
from distmv._linalg.columns import ColumnStats, Scaling, robust_origin
from distmv._utils.arrays import Array, Rows, bytes_per_row, tiles


class ProductKernel(Kernel):
    """A function of x·y and the two squared norms, and so one matrix product."""

    @property
    def stretch(self) -> float:
        """What x·y is multiplied by. Its root is folded into the rows, where it costs nothing."""
        return 1.0

    @abstractmethod
    def finish(self, values: Array, products: InnerProducts, row_norms: Array) -> None:
        """Turn the stretched products in `values` into kernel values, in place."""

    def is_accurate(self, products: InnerProducts) -> bool:
        return True

    def pair_work(self, reference: Rows) -> float:
        return 50 + bytes_per_row(reference) * (5 if sp.issparse(reference) else 0.25)

    def against(self, reference: Rows, dtype: Any = np.float64) -> KernelAgainst:
        scaling = self.scaling.times(math.sqrt(self.stretch))
        products = inner_products(scaling, reference, np.dtype(dtype))

        def fill(rows: Rows, out: Array) -> None:
            row_norms = products.fill(rows, out)
            self.finish(out, products, row_norms)

        return KernelAgainst(reference.shape[0], dtype, fill, self.is_accurate(products))

    def gamma_from(self, sample: Rows) -> float:
        """The gamma that makes ‖x‖² 1 on average."""
        return 1 / float(self.gram(sample).diagonal().mean() or 1)

    def gram(self, rows: Rows) -> Array:
        """The plain inner products of the scaled rows."""
        out = np.empty((rows.shape[0],) * 2)
        inner_products(self.scaling, rows, out.dtype).fill(rows, out)
        return out


class AdditiveKernel(Kernel):
    """A function of Σ |x - y|, or with `chi_squared` of Σ (x - y)² / (x + y)."""

    chi_squared: ClassVar[bool]

    @property
    def stretch(self) -> float:
        """What the distance is multiplied by. Both distances scale as the rows do."""
        return 1.0

    @abstractmethod
    def finish(self, distances: Array) -> None:
        """Turn the stretched distances into kernel values, in place."""

    @classmethod
    def origin(cls, stats: ColumnStats, sample: Rows, center: bool) -> Array:
        return np.zeros(len(stats.mean)) if cls.chi_squared else robust_origin(sample)

    def pair_work(self, reference: Rows) -> float:
        return float(100 + 8 * reference.shape[1])

    def against(self, reference: Rows, dtype: Any = np.float64) -> KernelAgainst:
        def fill(rows: Rows, out: Array) -> None:
            self.finish(self._distances(self.scaling.times(self.stretch), reference, rows, out))

        return KernelAgainst(reference.shape[0], dtype, fill)

    def gamma_from(self, sample: Rows) -> float:
        out = np.empty((sample.shape[0],) * 2)
        return inverse_median(self._distances(self.scaling, sample, sample, out), np.zeros(1))

    def _distances(self, scaling: Scaling, reference: Rows, rows: Rows, out: Array) -> Array:
        for across in tiles(rows.shape[0], 8 * rows.shape[1]):
            columns = np.ascontiguousarray(scaling(rows[across], out.dtype).T)
            if self.chi_squared and columns.min() < 0:
                raise ValueError(
                    f"{self.view_name} has negative values, which the {self.name!r} kernel does "
                    "not take."
                )
            for down in tiles(len(out), 8 * max(columns.shape)):
                part = np.empty_like(out[down, across], order="C")
                scaled = scaling(reference[down], out.dtype)
                additive_distances(scaled, columns, self.chi_squared, part)
                out[down, across] = part
        return out


def inverse_median(distances: Array, rounding: Array) -> float:
    """The median rule for gamma. Copies of a row, at `rounding` or less, say nothing of scale."""
    pairs = distances[np.tri(len(distances), k=-1, dtype=bool) & (distances > rounding)]
    return 1 / float(np.median(pairs, overwrite_input=True)) if pairs.size else 1.0
