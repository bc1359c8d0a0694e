"""The fitted map that is linear in a view's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._blocks.sources import WORK_PER_BYTE, plan_blocks, total_work
from distmv._data.views import View, require_finite
from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows, float_type, loop_order, spans
from distmv._utils.caching import cached_property
from distmv._utils.scratch import scratch

_LINEAR_TILE_BYTES = 2**20
_SMALL_PRODUCT, _LEAST_SHARED_PRODUCT = 2**13, 2**20
# Scores are of about unit size, so a shift that adds this much to them costs three digits.
_LARGEST_FOLDED_SHIFT = 1e3


@dataclass
class LinearProjection(Projection):
    """`scaling(x) @ weights - offset`."""

    scaling: Scaling
    weights: Array
    offset: Array

    @property
    def row_work(self) -> float:
        return 2.0 * self.weights.size

    @cached_property
    def _prepared(self) -> tuple[Array, Array, bool]:
        """The map as `x @ weights - offset`, and whether the shift is small enough for that."""
        if self.scaling.is_identity:
            return self.weights, self.offset, True
        weights, shift = self.weights * self.scaling.factor[:, None], self.scaling.shift
        mild = np.einsum("j,jk->k", np.abs(shift), np.abs(weights)).max() <= _LARGEST_FOLDED_SHIFT
        return weights, self.offset + np.einsum("j,jk->k", shift, weights), bool(mild)

    def __call__(self, rows: Rows, out: Array | None = None) -> Array:
        weights, offset, mild = self._prepared
        if out is None:
            out = np.empty((rows.shape[0], len(offset)), float_type(rows.dtype))
        if not isinstance(rows, np.ndarray):
            out[:] = rows @ weights - offset
            return out
        direct = mild and rows.dtype == np.float64
        if len(rows) * weights.size < _SMALL_PRODUCT and mild:
            np.subtract(rows @ weights, offset, out=out)
            return out
        # A direct product reads the rows once, so only its output needs to stay in cache.
        width = len(offset) if direct else max(weights.shape)
        least = min(max(2 * len(offset), 4), 64)  # each tile reads all the weights
        for tile in spans(len(rows), max(_LINEAR_TILE_BYTES // (8 * width), least)):
            if direct:
                scores = matmul(rows[tile], weights, out[tile])
                np.subtract(scores, offset, out=scores, order=loop_order(scores))
            else:
                scaled = scratch("scaled rows", rows[tile].shape, np.float64)
                scores = matmul(self.scaling(rows[tile], out=scaled), self.weights)
                np.subtract(scores, self.offset, out=out[tile], order=loop_order(scores))
        return out

    def checked(self, rows: Rows, name: str, first_row: int, out: Array | None = None) -> Array:
        if rows.shape[1] <= 4 * len(self.offset):
            require_finite(rows, name, first_row)
            return self(rows, out)
        with np.errstate(invalid="ignore"):  # bad values come through, and the output is smaller
            scores = self(rows, out)
        if not np.isfinite(scores).all():
            require_finite(rows, name, first_row)
        return scores

    def apply(self, view: View) -> Any:
        """In memory it is bound by copying, so each part is written straight to its place."""
        rows = view.source
        if not isinstance(rows, np.ndarray):
            return super().apply(view)
        if len(rows) * self.weights.size < _LEAST_SHARED_PRODUCT:
            return self.checked(rows, view.name, 0)
        out = np.empty((len(rows), len(self.offset)), float_type(rows.dtype))
        row_work = self.row_work + WORK_PER_BYTE * out[0].nbytes
        plan = plan_blocks([rows], row_work)
        map_in_process(
            lambda part: self.checked(rows[part], view.name, part.start, out[part]),
            plan,
            work=total_work([rows], row_work) / len(plan),
        )
        return out
