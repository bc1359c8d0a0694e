"""The kernel between two sets of rows, as a lazy array in square tiles."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.base import compute
from dask.system import CPU_COUNT

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.runner import graph_for, map_in_process
from distmv._data.views import View, require_finite
from distmv._numerics.arrays import Array, Rows, float_type, spans
from distmv._numerics.columns import Scaling, a_few_rows, robust_origin
from distmv._numerics.kernels import DECAYING_KERNELS, PRODUCT_KERNELS, Kernel
from distmv._numerics.products import LEAST_MIRRORED_WIDTH

# Up to this size half of a symmetric matrix is mirrored, for which a quarter may wait in memory.
_MIRRORED_BYTES = 2 * 2**30
_MOST_ROWS_AT_ONCE = 2048
_MILD_EXPONENT = 100


class _InMemoryMatrix(da.Array):
    """Computed by itself, it is written straight into one array, where Dask would join copies."""

    shortcut: tuple[str, Callable[[], Array | None]]

    def compute(self, **options: Any) -> Any:
        name, direct = self.shortcut
        values = None if options or name != self.name else direct()  # assigning into it renames it
        return compute(self, traverse=False, **options)[0] if values is None else values


def kernel_matrix(kernel: Kernel, left: View, right: View) -> da.Array:
    dtype = np.result_type(*[float_type(view.source.dtype) for view in (left, right)])
    graph = Graph()
    shared, (heights, downs) = graph.value(kernel), _tile_edges(graph, left)
    widths, acrosses = (heights, downs) if right is left else _tile_edges(graph, right)
    parts = [
        [graph.task(_tile, shared, x, y, then=(dtype, 0 if x is y else None)) for y in acrosses]
        for x in downs
    ]
    small = left.n_rows**2 * dtype.itemsize <= _MIRRORED_BYTES
    if right is left and kernel.name != "callable" and small and len(parts) > 1:
        parts = [
            [
                graph.task(_placed, parts[min(i, j)][max(i, j)], then=(i > j,))
                for j in range(len(parts))
            ]
            for i in range(len(parts))
        ]
    if sources.is_lazy(left.source) or sources.is_lazy(right.source):
        return graph.array(parts, (heights, widths), dtype)
    matrix: Any = graph.array(parts, (heights, widths), dtype, kind=_InMemoryMatrix)
    matrix.shortcut = matrix.name, partial(_in_one_array, kernel, left, right, dtype)
    return matrix  # type: ignore[no-any-return]


def _in_one_array(kernel: Kernel, left: View, right: View, dtype: Any) -> Array | None:
    """The whole matrix on this process's threads, or None where the tiles' graph serves better."""
    X, Y, n_rows = left.source, right.source, left.n_rows
    pair_work = kernel.pair_work(X) + sources.WORK_PER_BYTE * dtype.itemsize
    work = n_rows * right.n_rows * pair_work
    tasks = sources.task_count(work)
    if tasks > 1 and (kernel.name not in PRODUCT_KERNELS or not graph_for([X, Y], work).in_process):
        return None
    for view in [left] if right is left else [left, right]:
        require_finite(view.source, view.name, 0)
    out = np.empty((n_rows, right.n_rows), dtype)
    mirrored = right is left and not sp.issparse(X) and left.width >= LEAST_MIRRORED_WIDTH
    if tasks == 1 or (mirrored and n_rows <= _MOST_ROWS_AT_ONCE):  # BLAS shares out its product
        return _tile(kernel, X, Y, dtype, 0 if right is left else None, out)
    if mirrored:
        pairs = list(combinations_with_replacement(spans(n_rows, _tile_side(left)), 2))
        map_in_process(partial(_both_sides, kernel, X, out), pairs, work=work / len(pairs))
        return out
    # Each strip prepares all of Y again, so they are few.
    step = math.ceil(n_rows / min(tasks, CPU_COUNT))
    step = step if sp.issparse(X) else min(step, _tile_side(left))
    map_in_process(
        lambda rows: _tile(kernel, X[rows], Y, dtype, rows.start if X is Y else None, out[rows]),
        list(spans(n_rows, step)),
        work=work / tasks,
    )
    return out


def _both_sides(kernel: Kernel, X: Array, out: Array, pair: tuple[slice, slice]) -> None:
    down, across = pair
    if down == across:
        rows = X[down]
        out[down, down] = _tile(kernel, rows, rows, out.dtype, 0)
        return
    out[down, across] = tile = _tile(kernel, X[down], X[across], out.dtype, None)
    _transpose(tile, out[across, down])


def _tile_side(view: View) -> int:
    fitting = sources.BLOCK_BYTES / sources.row_bytes(view.source)
    if isinstance(view.source, np.ndarray):  # its blocks are no copies
        fitting = max(fitting, sources.LEAST_ROWS_IN_MEMORY)
    return max(int(min(math.sqrt(sources.BLOCK_BYTES / 8), fitting)), 1)


def _tile_edges(graph: Graph, view: View) -> tuple[tuple[int, ...], list[Any]]:
    plan = list(spans(view.n_rows, _tile_side(view))) or [slice(0, 0)]
    blocks = zip(graph.blocks([view.source], plan), plan, strict=True)
    return sources.heights(plan), [graph.task(_finite, b, then=(view.name, r)) for b, r in blocks]


def _finite(blocks: list[Rows], name: str, rows: slice) -> Rows:
    require_finite(blocks[0], name, rows.start)
    return blocks[0]


def _placed(tile: Array, mirrored: bool) -> Array:
    return _transpose(tile, np.empty(tile.shape[::-1], tile.dtype)) if mirrored else tile


def _transpose(tile: Array, out: Array) -> Array:
    for strip in spans(len(tile), 16):  # few enough rows to share the cache at any stride
        out[:, strip] = tile[strip].T
    return out


def _is_far_out(kernel: Kernel, rows: Rows, dtype: Any) -> bool:
    """Whether an RBF kernel would lose digits to the rows' distance from the origin."""
    if dtype == np.float32:
        return True
    some = a_few_rows(rows).astype(np.float64)
    return bool(kernel.gamma * np.einsum("ij,ij->i", some, some).max() > _MILD_EXPONENT)


def _tile(
    kernel: Kernel,
    left: Rows,
    right: Rows,
    dtype: Any,
    diagonal: int | None,
    out: Array | None = None,
) -> Array:
    """The rows of `left` are those of `right` from number `diagonal` on, unless that is None."""
    if out is None:
        out = np.empty((left.shape[0], right.shape[0]), dtype)
    if out.size == 0:
        return out
    if kernel.name == "callable":  # it is called as k(rows, reference)
        kernel.against(right, dtype)(left, out.T)
        return out
    if kernel.name == "laplacian" or (kernel.name == "rbf" and _is_far_out(kernel, left, dtype)):
        kernel = replace(kernel, scaling=Scaling(robust_origin(left), kernel.scaling.factor))
    if (against := kernel.against(left, dtype)).is_accurate:
        against(right, out)
    else:
        out[:] = kernel.against(left, np.float64)(right)
    if diagonal is not None and kernel.name in DECAYING_KERNELS:
        np.fill_diagonal(out[:, diagonal:], 1)
    return out
