"""Fitted maps from the rows of one view to its scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import map_rows, reduce_rows
from distmv._data.views import View, require_finite
from distmv._numerics.arrays import Array, Rows, float_type, spans, tiles
from distmv._numerics.blas import matmul
from distmv._numerics.columns import Scaling
from distmv._numerics.kernels import Kernel, KernelAgainst
from distmv._numerics.paired import PairedStats

# float32 rounds each kernel value by about 1e-7, which weights of this length keep below 1e-4.
_LONGEST_FLOAT32_WEIGHTS = 1e3
_KERNEL_TILE_BYTES = 2 * 2**20
_REFERENCE_TILE_ROWS = 2048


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

    def apply(self, view: View) -> Any:
        return map_rows(
            _project_block,
            [view.source],
            (self, view.name),
            row_shape=(self.n_outputs,),
            dtype=float_type(view.source.dtype),
            row_work=self.row_work,
        )


def _project_block(state: tuple[BlockProjection, str], blocks: list[Rows], rows: slice) -> Array:
    projection, name = state
    if not isinstance(projection, LinearProjection):
        require_finite(blocks[0], name, rows.start)
        return projection(blocks[0])
    with np.errstate(invalid="ignore"):  # bad values come through, and the output is far smaller
        scores = projection(blocks[0])
    if not np.isfinite(scores).all():
        require_finite(blocks[0], name, rows.start)
    return scores


def paired_stats(scores: Sequence[View]) -> PairedStats:
    """The means and products of the views' scores, in one pass."""
    names = [own.name for own in scores]
    return reduce_rows(_paired_block, add, [own.source for own in scores], names)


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

    def __call__(self, rows: Rows) -> Array:
        scores = np.empty((rows.shape[0], len(self.offset)), float_type(rows.dtype))
        if sp.issparse(rows):
            weights = self.weights * self.scaling.factor[:, None]
            scores[:] = rows @ weights - (self.scaling.shift @ weights + self.offset)
            return scores
        if rows.dtype == np.float64 and not self.scaling.shift.any():
            matmul(rows, self.weights * self.scaling.factor[:, None], scores)
            return np.subtract(scores, self.offset, out=scores) if self.offset.any() else scores
        for tile in tiles(len(rows), 8 * max(self.weights.shape), _KERNEL_TILE_BYTES):
            scores[tile] = matmul(self.scaling(rows[tile]), self.weights) - self.offset
        return scores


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
