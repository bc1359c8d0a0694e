"""Fitted maps from the rows of one view to its scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import map_in_process, map_rows, reduce_rows
from distmv._blocks.sources import WORK_PER_BYTE, plan_blocks, total_work
from distmv._data.views import View, require_finite
from distmv._numerics.arrays import Array, Rows, float_type, loop_order, spans, tiles
from distmv._numerics.blas import matmul
from distmv._numerics.caching import cached_property
from distmv._numerics.columns import Scaling
from distmv._numerics.kernels import Kernel, KernelAgainst
from distmv._numerics.paired import PairedStats

# float32 rounds each kernel value by about 1e-7, which weights of this length keep below 1e-4.
_LONGEST_FLOAT32_WEIGHTS = 1e3
_KERNEL_TILE_BYTES = 2 * 2**20
_REFERENCE_TILE_ROWS = 2048
_LINEAR_TILE_BYTES = 2**20
_SMALL_PRODUCT, _LEAST_SHARED_PRODUCT = 2**13, 2**20
# Scores are of about unit size, so a shift that adds this much to them costs three digits.
_LARGEST_FOLDED_SHIFT = 1e3


class Projection(ABC):
    weights: Any  # (n_inputs, n_outputs)

    @abstractmethod
    def apply(self, view: View) -> Any:
        """The outputs for a whole view: lazy if it is."""


class BlockProjection(Projection):
    """A projection that is small enough to send to every block."""

    def __getstate__(self) -> dict[str, Any]:
        """What a subclass caches as `_prepared` is quicker to compute again than to send."""
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    @property
    def n_outputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    @abstractmethod
    def row_work(self) -> float: ...

    @abstractmethod
    def __call__(self, rows: Rows) -> Array:
        """The outputs for finite rows, in `float_type(rows.dtype)`."""

    def checked(self, rows: Rows, name: str, first_row: int) -> Array:
        """The outputs for any rows of a view, or an error that names one that is not finite."""
        require_finite(rows, name, first_row)
        return self(rows)

    def apply(self, view: View) -> Any:
        return map_rows(
            _project_block,
            [view.source],
            (self, view.name),
            row_shape=(self.n_outputs,),
            dtype=float_type(view.source.dtype),
            row_work=self.row_work,
        )


@stage("transforming")
def _project_block(state: tuple[BlockProjection, str], blocks: list[Rows], rows: slice) -> Array:
    projection, name = state
    return projection.checked(blocks[0], name, rows.start)


def paired_stats(scores: Sequence[View]) -> PairedStats:
    """The means and products of the views' scores, in one pass."""
    names = [own.name for own in scores]
    return reduce_rows(_paired_block, add, [own.source for own in scores], names)


@stage("scoring")
def _paired_block(names: list[str], blocks: list[Rows], rows: slice) -> PairedStats:
    for block, name in zip(blocks, names, strict=True):
        require_finite(block, name, rows.start)
    return PairedStats.of(blocks)


@dataclass
class LinearProjection(BlockProjection):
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
        for tile in spans(len(rows), max(_LINEAR_TILE_BYTES // (8 * width), 4)):
            if direct:
                scores = matmul(rows[tile], weights, out[tile])
                np.subtract(scores, offset, out=scores, order=loop_order(scores))
            else:
                scores = matmul(self.scaling(rows[tile]), self.weights)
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


@dataclass
class KernelProjection(BlockProjection):
    """`k(x, reference) @ weights - offset`."""

    kernel: Kernel
    reference: Rows
    weights: Array
    offset: Array
    float32_kernel: bool  # whether the kernel's values are accurate in float32

    @property
    def row_work(self) -> float:
        return len(self.weights) * (self.kernel.pair_work(self.reference) + 2 * len(self.offset))

    @cached_property
    def _prepared(self) -> dict[Any, list[tuple[KernelAgainst, Array]]]:
        return {}

    def _prepare(self, result_type: Any) -> list[tuple[KernelAgainst, Array]]:
        if result_type not in self._prepared:
            short = np.linalg.norm(self.weights, axis=0).max() < _LONGEST_FLOAT32_WEIGHTS
            dtype = result_type if self.float32_kernel and short else np.float64
            self._prepared[result_type] = [
                (self.kernel.against(self.reference[part], dtype), self.weights[part].astype(dtype))
                for part in spans(len(self.weights), _REFERENCE_TILE_ROWS)
            ]
        return self._prepared[result_type]

    def __call__(self, rows: Rows, dtype: Any = None) -> Array:
        scores = np.empty((rows.shape[0], len(self.offset)), dtype or float_type(rows.dtype))
        parts = self._prepare(scores.dtype)
        first = parts[0][1]
        for tile in spans(len(scores), max(_KERNEL_TILE_BYTES // first[:, 0].nbytes, 512)):
            total = np.zeros(scores[tile].shape, first.dtype)
            for against, weights in parts:
                matmul(against(rows[tile]).T, weights, total, add=True)
            scores[tile] = total - self.offset
        return scores


def kernel_projection(
    kernel: Kernel, reference: Rows, weights: Array, offset: Array
) -> BlockProjection:
    """The map with these coefficients on `reference`. A linear kernel needs only the columns."""
    if kernel.name != "linear":
        return KernelProjection(kernel, reference, weights, offset, kernel.suits_float32(reference))
    on_columns = np.zeros((reference.shape[1], weights.shape[1]))
    for tile in tiles(reference.shape[0], 8 * reference.shape[1]):
        matmul(kernel.scaling(reference[tile]).T, weights[tile], on_columns, add=True)
    return LinearProjection(kernel.scaling, on_columns, offset)
