"""Blocks of rows to search, and their float32 copies, whose products bound their distances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling, a_few_rows, robust_origin
from distmv._linalg.sparse import Compressed, compressed, from_row, sparse_products
from distmv._utils.arrays import Array, HoldsArrays, Rows, spans
from distmv._utils.caching import cached_property

# The bound on a sum's rounding grows with its length, so wide rows are summed in panels.
PANEL_COLUMNS = 1024


@dataclass(frozen=True)
class Points(HoldsArrays):
    """A block of dense or sparse rows that starts at global row `first`.

    Rows with the same number in `copies` are never each other's neighbours.
    """

    rows: Rows
    first: int
    copies: Array

    @classmethod
    def of(cls, rows: Rows, first: int, copies: Array) -> "Points":
        """Sparse rows must be float64, with sorted indices."""
        if not sp.issparse(rows):
            rows = np.require(rows, np.result_type(rows.dtype, np.float32), ["C", "W"])
        return cls(rows, first, copies.astype(np.int64))

    def __len__(self) -> int:
        return len(self.copies)

    @cached_property
    def _compressed(self) -> Compressed:
        return compressed(self.rows)

    def operand(self, span: slice) -> Any:
        """These rows as compiled loops take them."""
        return from_row(self._compressed, span.start) if sp.issparse(self.rows) else self.rows[span]

    def take(self, positions: Any) -> "Points":
        return Points(self.rows[positions], self.first, self.copies[positions])


class Rounded:
    """Points in float32, near the origin and of about unit size, ready for their products."""

    def __init__(self, points: Points, scaling: Scaling | None = None) -> None:
        self.points, self.scaling = points, scaling or self._own_scaling(points.rows)
        with np.errstate(over="ignore"):
            self.rows, norms, terms = self._rounded(points.rows)
            self.slack = float((terms + 16) * np.finfo(np.float32).eps)
            # Half of each squared norm, less the worst rounding of a product.
            self.halves = norms * ((1 - self.slack) / 2) - 1e-36
        beyond = self.halves > 1e30  # too far for float32, so it is measured against everything
        self.halves[beyond] = -np.inf
        self._clear(beyond)

    @staticmethod
    def of(points: Points, scaling: Scaling | None = None) -> "Rounded":
        return (_SparseRounded if sp.issparse(points.rows) else Rounded)(points, scaling)

    def _own_scaling(self, rows: Rows) -> Scaling:
        return unit_scaling(rows)

    def _rounded(self, rows: Rows) -> tuple[Rows, Array, int]:
        """The scaled rows, their squared norms, and the most roundings in a product."""
        scaled = self.scaling(rows, np.float32)
        panels = [scaled[:, panel] for panel in spans(rows.shape[1], PANEL_COLUMNS)]
        norms = sum(np.einsum("ij,ij->i", panel, panel) for panel in panels)
        return scaled, np.asarray(norms), panels[0].shape[1] + len(panels) - 1

    def _clear(self, marked: Array) -> None:
        self.rows[marked] = 0

    def tile_width(self, height: int) -> int:
        return max(height, 2**18 // height)

    def multiply(self, down: slice, others: Any, across: slice, out: Array) -> None:
        first, *rest = spans(self.rows.shape[1], PANEL_COLUMNS)
        matmul(self.rows[down, first], others.rows[across, first].T, out)
        for panel in rest:
            out += matmul(self.rows[down, panel], others.rows[across, panel].T)

    def ceilings(self, span: slice) -> Array:
        """Half of each squared norm, plus the worst rounding of a product."""
        halves = self.halves[span]
        return np.where(halves > -np.inf, (halves + 1e-36) * (1 + 3 * self.slack) + 1e-36, np.inf)


class _SparseRounded(Rounded):
    """Its origin stays at zero. An offset then costs time, but no accuracy."""

    def _own_scaling(self, rows: Rows) -> Scaling:
        return _to_unit_size(np.zeros(1), rows.data[:: 1 + rows.nnz // 64])

    def _rounded(self, rows: Rows) -> tuple[Rows, Array, int]:
        scaled = (rows * self.scaling.factor[0]).astype(np.float32)
        return scaled, scaled.power(2).sum(axis=1), np.diff(rows.indptr).max(initial=0)

    def _clear(self, marked: Array) -> None:
        self.rows.data[np.repeat(marked, np.diff(self.rows.indptr))] = 0

    @cached_property
    def _compressed(self) -> Compressed:
        return compressed(self.rows)

    @cached_property
    def _by_columns(self) -> dict[tuple[int, int], Compressed]:
        return {}

    def tile_width(self, height: int) -> int:
        return 2048  # the same for any queries, so that `_by_columns` serves them all

    def multiply(self, down: slice, others: Any, across: slice, out: Array) -> None:
        if (key := (across.start, across.stop)) not in others._by_columns:
            others._by_columns[key] = compressed(others.rows[across].tocsc())
        rows, nothing = from_row(self._compressed, down.start), np.zeros(max(out.shape))
        sparse_products(rows, others._by_columns[key], nothing, nothing, out)


def unit_scaling(rows: Array) -> Scaling:
    """Brings most dense rows near the origin, and to about unit size."""
    origin = robust_origin(rows)
    return _to_unit_size(origin, a_few_rows(rows) - origin)


def _to_unit_size(origin: Array, offsets: Array) -> Scaling:
    extent = float(np.abs(offsets).max(initial=0))
    return Scaling(origin, np.full(len(origin), 1 / max(extent or 1, 1e-150)))
