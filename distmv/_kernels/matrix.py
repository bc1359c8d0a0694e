"""The kernel between two sets of rows, as a lazy array in square tiles."""

import math
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.pairs import map_tiles
from distmv._blocks.patterns import Blocks, map_blocks, read_blocks, share
from distmv._data.views import View, finite_rows
from distmv._kernels.base import Kernel
from distmv._utils.arrays import Array, Rows, float_type, spans

# Up to this size half of a symmetric matrix is mirrored, for which a quarter may wait in memory.
_MIRRORED_BYTES = 2 * 2**30


def kernel_matrix(kernel: Kernel, left: View, right: View) -> da.Array:
    dtype = np.result_type(*[float_type(view.source.dtype) for view in (left, right)])
    graph = Graph()
    down = _finite_blocks(graph, left)
    across = down if right is left else _finite_blocks(graph, right)
    small = left.n_rows**2 * dtype.itemsize <= _MIRRORED_BYTES
    mirrored = right is left and kernel.surely_symmetric and small
    return map_tiles(_tile, down, across, dtype, share(graph, kernel), dtype, mirrored=mirrored)


def _finite_blocks(graph: Graph, view: View) -> Blocks:
    fitting = sources.BLOCK_BYTES / sources.row_bytes(view.source)
    if isinstance(view.source, np.ndarray):  # its blocks are no copies
        fitting = max(fitting, sources.LEAST_ROWS_IN_MEMORY)
    side = max(int(min(math.sqrt(sources.BLOCK_BYTES / 8), fitting)), 1)
    blocks = read_blocks(graph, [view.source], list(spans(view.n_rows, side)) or [slice(0, 0)])
    return map_blocks(finite_rows, view.name, blocks, blocks.rows)


def _tile(left: Rows, right: Rows | None, kernel: Kernel, dtype: Any) -> Array:
    """The kernel between two blocks, or of `left` with itself."""
    others = left if right is None else right
    out = np.empty((left.shape[0], others.shape[0]), dtype)
    if out.size == 0:
        return out
    if not kernel.surely_symmetric:  # it is called as k(rows, reference)
        kernel.against(others, dtype)(left, out.T)
        return out
    kernel = kernel.accurate_near(left, dtype)
    if (against := kernel.against(left, dtype)).is_accurate:
        against(others, out)
    else:
        out[:] = kernel.against(left, np.float64)(others)
    if right is None and kernel.decays:
        np.fill_diagonal(out, 1)
    return out
