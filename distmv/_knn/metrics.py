"""Cosine and correlation distance, as half the squared distance between rows of unit length."""

from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.memory import require_memory
from distmv._blocks.runner import map_rows, reduce_rows
from distmv._blocks.sources import is_lazy, is_sparse, row_bytes
from distmv._data.containers.annotated import rows_or_absent
from distmv._data.views import View
from distmv._utils.arrays import Array, Rows, dense, float_type
from distmv._utils.jit import compiled

EUCLIDEAN = "euclidean"
METRICS = (EUCLIDEAN, "cosine", "correlation")
_WORK_PER_BYTE = 30


def distances_of(squares: Array, metric: str) -> Array:
    """From the squared distances between rows that `unit_view` or `unit_rows` gave."""
    return np.sqrt(squares) if metric == EUCLIDEAN else squares / 2


def unit_rows(block: Rows, metric: str, dtype: Any) -> tuple[Rows, Array, Array]:
    """The rows at unit length, then the mean that each has lost, and the length that it had.

    Cells that are not finite stay as they are. A row of length 0 has no direction, and becomes 0.
    """
    centres, (n_rows, width) = metric == "correlation", block.shape
    if sp.issparse(block) and not centres:
        rows = sp.csr_array(block, dtype=dtype, copy=True)
        values, pointers = rows.data, rows.indptr.astype(np.int64)
    else:
        rows = np.array(dense(block), dtype, order="C")
        values, pointers = rows.reshape(-1), np.arange(n_rows + 1) * width
    means, lengths = np.zeros((2, n_rows))
    _normalise(values, pointers, width, centres, means, lengths)
    return rows, means, lengths


@compiled
def _normalise(
    values: Array, pointers: Array, width: int, centres: bool, means: Array, lengths: Array
) -> None:
    for i in range(len(lengths)):
        row = values[pointers[i] : pointers[i + 1]]
        # Measuring from a cell of the row keeps a constant row exactly constant.
        origin, total, extent, n_gaps = 0.0, 0.0, 0.0, 0
        for j in range(len(row) * centres):
            if np.isfinite(row[j]):
                origin = np.float64(row[j])
                break
        for j in range(len(row)):
            shifted = row[j] - origin if np.isfinite(row[j]) else 0.0
            total, extent = total + shifted, extent + abs(shifted)
            n_gaps += not np.isfinite(row[j])
        if n_gaps == width:
            lengths[i] = np.nan
            continue
        shift, squares = total / (width - n_gaps) * centres, 0.0
        gain = 1 / extent if extent > 1e-300 else 0.0  # so that no square overflows or vanishes
        for j in range(len(row)):
            squares += ((row[j] - origin - shift) * gain) ** 2 if np.isfinite(row[j]) else 0.0
        means[i], lengths[i] = origin + shift, extent * np.sqrt(squares * width / (width - n_gaps))
        gain = 1 / lengths[i] if lengths[i] > 0 else 0.0
        for j in range(len(row)):
            row[j] = (row[j] - origin - shift) * gain if np.isfinite(row[j]) else row[j]


def unit_view(view: View, metric: str, undirected: str, dtype: Any = None) -> View:
    """The view with rows of unit length, lazily if it is lazy.

    `undirected` says what becomes of a row with no direction: "absent" makes it NaN, and "apart"
    puts it at right angles to all others, in one more column. Other text is an error's remedy.
    """
    if metric == EUCLIDEAN:
        return view
    if view.width < 2:
        raise ValueError(f"{view.name} has one column, and {metric} distance needs two or more.")
    source, dtype = view.source, np.dtype(dtype or float_type(view.source.dtype))
    sparse = is_sparse(source) and metric == "cosine"
    if not sparse and not is_lazy(source):
        work = f"Taking the {metric} distance in {view.name}, whose rows it makes dense,"
        size = 2.0 * view.n_rows * view.width * dtype.itemsize
        require_memory(work, "Pass a lazy array, or fewer columns.", here=size)
    rows = map_rows(
        _unit_block,
        [source],
        (view.name, metric, undirected, dtype),
        row_shape=(view.width + (undirected == "apart"),),
        dtype=dtype,
        row_work=_WORK_PER_BYTE * row_bytes(source),
        sparse=sparse,
    )
    return View(view.name, rows, view.columns)


def _unit_block(state: tuple[str, str, str, Any], blocks: list[Rows], rows: slice) -> Rows:
    name, metric, undirected, dtype = state
    unit, _, lengths = unit_rows(blocks[0], metric, dtype)
    if undirected == "apart":
        marks = (lengths[:, None] == 0).astype(dtype)
        if sp.issparse(unit):
            return sp.hstack([unit, sp.csr_array(marks)], format="csr")
        return np.hstack([unit, marks])
    if lengths.all():
        return unit
    if undirected == "absent":
        return rows_or_absent(unit, np.where(lengths == 0, -1, np.arange(len(lengths))))
    raise ValueError(
        f"Row {rows.start + np.argmax(lengths == 0)} of {name} is "
        f"{'all zeros' if metric == 'cosine' else 'constant'}, so it has no {metric} distance to "
        f"any other. {undirected}"
    )


def mean_row_size(view: View, metric: str, weights: View | None) -> list[float]:
    """The mean and the length that `unit_rows` takes from a row, on average."""
    sources = [table.source for table in (view, weights) if table is not None]
    count, *sums = reduce_rows(_summed_sizes, add, sources, metric)
    return [float(total / count) for total in sums]


def _summed_sizes(metric: str, blocks: list[Rows], rows: slice) -> Array:
    _, means, lengths = unit_rows(blocks[0], metric, float_type(blocks[0].dtype))
    weights = (lengths > 0) * (blocks[1] if len(blocks) > 1 else 1.0)
    return np.array([weights.sum(), weights @ means, weights @ np.nan_to_num(lengths)])
