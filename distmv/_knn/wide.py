"""The neighbours of a few rows with very many columns, in tasks that each take some columns.

Tasks over pairs of row blocks would round each row many times, and measure it from main memory.
Here one pass in float32 bounds all the distances, and a second measures the pairs that may count.
"""

from operator import add

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.patterns import Blocks, gather_blocks, read_blocks, reduce_blocks, share
from distmv._blocks.sources import Source, task_count
from distmv._knn.heaps import Nearest
from distmv._knn.points import PANEL_COLUMNS, unit_scaling
from distmv._linalg.blas import add_gram, mirror
from distmv._linalg.columns import Scaling
from distmv._utils.arrays import Array, spans
from distmv._utils.jit import compiled

_MOST_ROWS, _LEAST_COLUMNS_PER_ROW = 1500, 8
_CACHED_ENTRIES = 2**16


def is_wide(source: Source) -> bool:
    """Whether its rows' products with each other are small beside the rows."""
    if not isinstance(source, np.ndarray):
        return False
    n_rows, width = map(int, source.shape)
    return n_rows <= _MOST_ROWS and width > max(_LEAST_COLUMNS_PER_ROW * n_rows, PANEL_COLUMNS)


def nearest_of_wide(graph: Graph, rows: Array, count: int) -> Blocks:
    """One block, with the `Nearest` of all the rows among each other."""
    n_rows, width = rows.shape
    step = -(-width // min(task_count(float(rows.size) * (n_rows + 200)), 8))
    strips = read_blocks(graph, [rows.T], list(spans(width, step)))
    gram = reduce_blocks(_gram, add, strips, strips.rows, share(graph, unit_scaling(rows)))
    pairs = gather_blocks(_candidates, gram, count, width)
    found = gather_blocks(_nearest, pairs, reduce_blocks(_measure, add, strips, pairs), count)
    return Blocks(graph, [slice(0, n_rows)], [found.node])


def _gram(strip: list[Array], columns: slice, scaling: Scaling) -> Array:
    """The lower triangle. Rounding grows with a sum's length, so float32 sums only a panel."""
    rows, scaling = strip[0].T, scaling.of_columns(columns)
    total, part = (np.zeros((len(rows),) * 2, dtype, "F") for dtype in (np.float64, np.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        for panel in spans(rows.shape[1], PANEL_COLUMNS):
            add_gram(scaling.of_columns(panel)(rows[:, panel], np.float32), part)
            total += part
            part[:] = 0
    return total


def _candidates(gram: Array, count: int, width: int) -> tuple[int, Array, Array]:
    """The number of rows, and the pairs of which one may be among the other's nearest."""
    mirror(gram := gram.copy())
    with np.errstate(invalid="ignore"):
        norms = gram.diagonal() + gram.diagonal()[:, None]
        slack = (PANEL_COLUMNS + 16) * np.finfo(np.float32).eps * norms + 1e-36 * width
        squares = norms - 2 * gram
        ceilings = np.where(np.isfinite(norms), squares + slack, np.inf)
        np.fill_diagonal(ceilings, np.inf)
        is_beyond = squares - slack > np.partition(ceilings, count - 1)[:, [count - 1]]
    first, second = np.nonzero(np.triu(~(is_beyond & is_beyond.T), 1))
    return len(gram), first, second


def _measure(strip: list[Array], pairs: tuple[int, Array, Array]) -> Array:
    (n_rows, first, second), rows = pairs, strip[0].T
    squares = np.zeros(len(first))
    for panel in spans(rows.shape[1], max(_CACHED_ENTRIES // n_rows // 16, 4) * 16):
        _add_squares(np.array(rows[:, panel], np.float64, order="C"), first, second, squares)
    return squares


@compiled
def _add_squares(rows: Array, first: Array, second: Array, squares: Array) -> None:
    for pair in range(len(squares)):
        i, j, total = first[pair], second[pair], 0.0
        for k in range(rows.shape[1]):
            total += (rows[i, k] - rows[j, k]) ** 2
        squares[pair] += total


def _nearest(pairs: tuple[int, Array, Array], squares: Array, count: int) -> Nearest:
    n_rows, first, second = pairs
    table = np.full((n_rows, n_rows), np.inf)
    table[first, second] = table[second, first] = squares
    numbers = np.argsort(table, kind="stable")[:, count - 1 :: -1].copy()  # the worst on top
    return Nearest(np.take_along_axis(table, numbers, axis=1), numbers)
