"""The fitted map that is linear in a kernel against reference rows."""

from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.pairs import read_pairs, reduce_against
from distmv._blocks.patterns import map_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.sources import is_lazy
from distmv._data.views import View, finite_rows
from distmv._kernels.base import Kernel, KernelAgainst
from distmv._linalg.blas import matmul
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows, float_type, spans, tiles
from distmv._utils.caching import cached_property
from distmv._utils.scratch import scratch

# float32 rounds each kernel value by about 1e-7, which weights of this length keep below 1e-4.
_LONGEST_FLOAT32_WEIGHTS = 1e3
_KERNEL_TILE_BYTES = 2 * 2**20
_REFERENCE_TILE_ROWS = 2048
# A longer reference is met block by block, and so never sent whole to one task.
_LONGEST_SHARED_REFERENCE = 2**14


@dataclass
class KernelProjection(Projection):
    """`k(x, reference) @ weights - offset`. The reference and the weights may be lazy."""

    kernel: Kernel
    reference: Any
    weights: Any
    offset: Array
    float32_kernel: bool  # whether the kernel's values are accurate in float32

    @property
    def row_work(self) -> float:
        return len(self.weights) * (self.kernel.pair_work(self.reference) + 2 * len(self.offset))

    @cached_property
    def _prepared(self) -> dict[Any, list[tuple[KernelAgainst, Array]]]:
        return {}

    def _kernel_type(self, result_type: Any) -> Any:
        short = np.linalg.norm(self.weights, axis=0).max() < _LONGEST_FLOAT32_WEIGHTS
        return result_type if self.float32_kernel and short else np.float64

    def _prepare(self, result_type: Any) -> list[tuple[KernelAgainst, Array]]:
        if result_type not in self._prepared:
            dtype = self._kernel_type(result_type)
            self._prepared[result_type] = [
                (self.kernel.against(self.reference[part], dtype), self.weights[part].astype(dtype))
                for part in spans(len(self.weights), _REFERENCE_TILE_ROWS)
            ]
        return self._prepared[result_type]

    def __call__(self, rows: Rows, dtype: Any = None) -> Array:
        scores = np.empty((rows.shape[0], len(self.offset)), dtype or float_type(rows.dtype))
        parts = self._prepare(scores.dtype)
        first = parts[0][1]
        tile_rows = max(_KERNEL_TILE_BYTES // first[:, 0].nbytes, 512)
        for tile in spans(len(scores), tile_rows):
            total = np.zeros(scores[tile].shape, first.dtype)
            for against, weights in parts:
                values = scratch("kernel values", (len(weights), len(total)), first.dtype)
                matmul(against(rows[tile], values).T, weights, total, add=True)
            scores[tile] = total - self.offset
        return scores

    def apply(self, view: View, dtype: Any = None) -> Any:
        tables = [self.reference, self.weights]
        shareable = self.weights.shape[0] <= _LONGEST_SHARED_REFERENCE
        if shareable and dtype is None and not any(map(is_lazy, tables)):
            return super().apply(view)
        dtype = np.dtype(dtype or float_type(view.source.dtype))
        pair_work = 50 + 2 * (len(self.kernel.scaling.shift) + len(self.offset))
        blocks, references = read_pairs([view.source], tables, pair_work, 8 * len(self.offset))
        hollow = replace(self, reference=None, weights=None, offset=np.zeros_like(self.offset))
        sums = reduce_against(
            _against_part,
            add,
            map_blocks(list, references),
            map_blocks(finite_rows, view.name, blocks, blocks.rows),
            share(blocks.graph, hollow),
            dtype if self.float32_kernel else np.float64,
        )
        scores = map_blocks(_less_offset, sums, self.offset, dtype)
        return scores.to_array(self.offset.shape, dtype, lazy=is_lazy(view.source))


class RoughKernelProjection(KernelProjection):
    """For sums over the rows of a fit whose own passes were in float32."""

    def _kernel_type(self, result_type: Any) -> Any:
        return np.float32


@stage("kernel products")
def _against_part(part: list[Rows], rows: Rows, hollow: KernelProjection, dtype: Any) -> Array:
    return replace(hollow, reference=part[0], weights=part[1])(rows, dtype)


def _less_offset(total: Array, offset: Array, dtype: Any) -> Array:
    return (total - offset).astype(dtype)


def kernel_projection(kernel: Kernel, reference: Rows, weights: Array, offset: Array) -> Projection:
    """The map with these coefficients on `reference`. A linear kernel needs only the columns."""
    if not kernel.is_linear:
        return KernelProjection(kernel, reference, weights, offset, kernel.suits_float32(reference))
    on_columns = np.zeros((reference.shape[1], weights.shape[1]))
    for tile in tiles(reference.shape[0], 8 * reference.shape[1]):
        matmul(kernel.scaling(reference[tile]).T, weights[tile], on_columns, add=True)
    return LinearProjection(kernel.scaling, on_columns, offset)
