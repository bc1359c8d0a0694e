"""Products of scaled rows with a fixed set of them, and their squared norms."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._linalg.blas import add_gram, matmul, mirror
from distmv._linalg.columns import Scaling
from distmv._linalg.sparse import Compressed, compressed, sparse_products
from distmv._utils.arrays import TILE_BYTES, Array, Rows, spans
from distmv._utils.caching import cached_property
from distmv._utils.scratch import scratch

# Wider rows are scaled in panels of this many columns, which stay in cache for their product.
PANEL_COLUMNS = 2048
# From this many columns on, mirroring half of a symmetric product beats computing it.
LEAST_MIRRORED_WIDTH = 128
# Unshifted rows may lie this many times their spread from the origin, which costs three digits.
_MILD_OFFSET = 1e3


class DenseProducts:
    def __init__(self, scaling: Scaling, reference: Array, dtype: Any) -> None:
        self.scaling, self.reference, self.dtype = scaling, reference, dtype
        self._panels = list(spans(reference.shape[1], PANEL_COLUMNS))

    @cached_property
    def norms(self) -> Array:
        if len(self._panels) == 1:
            return _squared_norms(self._operand)
        parts = (_squared_norms(self._scaled(self.reference, panel)) for panel in self._panels)
        return np.asarray(sum(parts))

    @cached_property
    def _is_unscaled(self) -> bool:
        """Whether the reference enters as it is, which spares a copy of wide rows."""
        if len(self._panels) == 1 or not self.reference.dtype == self.dtype == np.float64:
            return False
        offset = np.square(self.scaling.shift * self.scaling.factor).sum()
        return bool(offset <= _MILD_OFFSET**2 * np.median(self.norms))

    @cached_property
    def _operand(self) -> Array:
        return self.reference if self._is_unscaled else self.scaling(self.reference, self.dtype)

    def _scaled(self, rows: Rows, panel: slice) -> Array:
        """Valid until the next call."""
        part = rows if len(self._panels) == 1 else rows[:, panel]
        return self.scaling.of_columns(panel)(part, out=scratch("panel", part.shape, self.dtype))

    def fill(self, rows: Rows, out: Array) -> Array:
        """Write the products, of shape (n_reference, n_rows), and return the rows' norms."""
        if rows is self.reference and rows.shape[1] >= LEAST_MIRRORED_WIDTH:
            self._fill_symmetric(out)
            self.norms = out.diagonal().copy()
            return self.norms
        if rows is self.reference:
            matmul(self._operand, self._operand.T, out)
            return self.norms
        norms = np.zeros(rows.shape[0], self.dtype)
        for tile in spans(len(norms), max(TILE_BYTES // self._panels[0].stop // 8, 1024)):
            part, offsets = rows[tile], 0.0
            for panel in self._panels:
                scaled = self._scaled(part, panel)
                norms[tile] += _squared_norms(scaled)
                if self._is_unscaled:  # u·(r - s)f = uf·r - uf·s
                    scaled *= self.scaling.factor[panel]
                    offsets += np.einsum("ij,j->i", scaled, self.scaling.shift[panel])
                matmul(self._operand[:, panel], scaled.T, out[:, tile], add=panel.start > 0)
            if self._is_unscaled:
                out[:, tile] -= offsets
        return norms

    def _fill_symmetric(self, out: Array) -> None:
        rows, factor = self.reference, self.scaling.factor
        out[:] = 0
        uniform = not self.scaling.shift.any() and not np.ptp(factor)
        if uniform and rows.dtype == self.dtype == np.float64:
            add_gram(rows, out.T, factor[0] ** 2)
        else:
            for panel in self._panels:
                add_gram(self._scaled(rows, panel), out.T)
        mirror(out.T)


def _squared_norms(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class SparseProducts:
    def __init__(self, scaling: Scaling, reference: Any, dtype: Any) -> None:
        self.scaling, self.reference, self.dtype = scaling, reference, dtype
        # Only a column that is mostly filled can have an offset that cancels.
        filled = np.bincount(reference.indices, minlength=reference.shape[1])
        self._filled = 2 * filled > reference.shape[0]
        self._shift = scaling.shift * scaling.factor * ~self._filled
        scaled, self.norms, self._offsets = self._prepare(reference)
        self._rows: Compressed = compressed(scaled)

    def _prepare(self, rows: Rows) -> tuple[Any, Array, Array]:
        """Scaled rows, their squared norms, and what the rest of the shift takes from products."""
        scaled = self.scaling.keeping_sparse(rows, self._filled)
        offsets = scaled @ self._shift - np.square(self._shift).sum() / 2
        norms = np.maximum(scaled.power(2).sum(axis=1) - 2 * offsets, 0)
        return scaled, norms.astype(self.dtype), offsets

    def fill(self, rows: Rows, out: Array) -> Array:
        """As for `DenseProducts`. The sums are in float64, whatever the type of `out`."""
        scaled, norms, offsets = self._prepare(rows)
        sparse_products(self._rows, compressed(scaled.tocsc()), self._offsets, offsets, out)
        return norms


InnerProducts = DenseProducts | SparseProducts


def inner_products(scaling: Scaling, reference: Rows, dtype: Any) -> InnerProducts:
    layout = SparseProducts if sp.issparse(reference) else DenseProducts
    return layout(scaling, reference, dtype)
