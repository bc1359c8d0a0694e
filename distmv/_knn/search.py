"""Exact nearest neighbours as tasks over pairs of blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.memory import require_memory
from distmv._blocks.pairs import reduce_against, round_robin
from distmv._blocks.patterns import Blocks, map_blocks, read_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.sources import Source
from distmv._data.views import View, require_finite
from distmv._knn.heaps import Nearest
from distmv._knn.index import SearchIndex, search_pairs
from distmv._knn.points import Points
from distmv._knn.wide import is_wide, nearest_of_wide
from distmv._utils.arrays import Array, Rows, dense, spans
from distmv._utils.limits import MOST_NEIGHBORS, within_limit

# A tree wins while the rows are many for the dimension.
_WIDEST_TREE = 8
_TREE_WORK_PER_NEIGHBOR = 3e4
_QUERIES_TO_REPAY_A_TREE = 100
_MOST_BLOCKS_FOR_BALANCE = 64
# Each meeting rounds both its blocks again, which outweighs the products of fewer rows.
_LEAST_BALANCED_ROWS = 256
# A term of a sparse product costs as much as this many dense operations.
_SPARSE_TERM_WORK = 150
_DENSEST_SPARSE = 0.12


@dataclass(frozen=True)
class PointSet:
    """Rows to search: `blocks(plan)` gives the `Points` of each range in the plan."""

    n_rows: int
    width: int
    blocks: Callable[[list[slice]], Blocks]
    entries: float | None = None  # in each row, where the rows stay sparse

    def plan(self, least_blocks: float = 1, extra_bytes: float = 0) -> list[slice]:
        size = 4 * self.width if self.entries is None else 12 * self.entries
        fitting = self.n_rows * (size + 8 + extra_bytes) / sources.BLOCK_BYTES
        count = math.ceil(max(fitting, least_blocks, 1))
        return list(spans(self.n_rows, max(math.ceil(self.n_rows / count), 1))) or [slice(0, 0)]


def sparse_entries(source: Source) -> float | None:
    """The entries in each row, if they are so few that a search is faster on sparse rows."""
    if not sources.is_sparse(source) or source.shape[1] <= _WIDEST_TREE:
        return None
    entries = _entries(source)
    return entries if entries < _DENSEST_SPARSE * source.shape[1] else None


def _entries(source: Source) -> float:
    size = source.dtype.itemsize + 4 * sources.is_sparse(source)
    return float(sources.row_bytes(source) / size)


def point_set(
    graph: Graph, view: View, factor: Array | None = None, *, among: Source | None = None
) -> PointSet:
    """The rows of a view, to be sought among themselves or `among` those of another source."""
    outside = among is not None
    sparse = sparse_entries(among if outside else view.source) is not None

    def blocks(plan: list[slice]) -> Blocks:
        read = read_blocks(graph, [view.source], plan)
        return map_blocks(
            _points, share(graph, factor), read, read.rows, view.name, sparse, outside
        )

    return PointSet(view.n_rows, view.width, blocks, _entries(view.source) if sparse else None)


@stage("finding neighbours")
def _points(
    factor: Array | None, blocks: list[Rows], rows: slice, name: str, sparse: bool, outside: bool
) -> Points:
    _require_measurable(blocks[0], name, rows.start)
    return scaled_points(blocks[0], rows, factor, sparse=sparse, outside=outside)


def _require_measurable(block: Rows, name: str, first_row: int) -> None:
    values = block.data[None] if sp.issparse(block) else block
    if values.dtype.kind == "f" and not np.einsum("ij,ij->", values, values).item() < 1e300:
        require_finite(block, name, first_row)
        if np.abs(values).max().item() > 1e150:
            raise ValueError(f"{name} has values too large to square. Rescale it.")


def scaled_points(
    block: Rows, rows: slice, factor: Array | None, *, sparse: bool, outside: bool = False
) -> Points:
    """A block times `factor`. Rows from `outside` are not among those that they are sought in."""
    numbers = np.arange(rows.start, rows.stop)
    scaled = scaled_rows(block, factor, sparse=sparse)
    return Points.of(scaled, rows.start, -1 - numbers if outside else numbers)


def scaled_rows(block: Rows, factor: Array | None, *, sparse: bool) -> Rows:
    """Rows times `factor`, in the layout that is asked for. Sparse ones are float64."""
    if not sparse:
        return dense(block) if factor is None else dense(block) * factor
    rows = sp.csr_array(block, dtype=np.float64)
    if not rows.has_sorted_indices:
        rows = rows.sorted_indices()
    if factor is not None:
        rows.data = rows.data * factor[rows.indices]
    return rows


def require_enough_rows(count: int, available: int) -> None:
    if count > available:
        raise ValueError(
            f"n_neighbors={count}, but there are only {available} rows to choose from."
        )


def uses_tree(n_rows: int, width: int) -> bool:
    return width <= _WIDEST_TREE and n_rows > 100 * 3**width


def search_work(n_rows: int, width: int, count: int, entries: float | None = None) -> float:
    """Operations for one query, among dense rows or sparse ones with so many `entries` each."""
    product = 2 * width if entries is None else _SPARSE_TERM_WORK * (entries**2 / width + 1)
    scanning = 0 if uses_tree(n_rows, width) else n_rows * (product + 30)
    return scanning + count * _TREE_WORK_PER_NEIGHBOR


def work_among(source: Source, count: int) -> float:
    """`search_work` for the rows of a source."""
    return search_work(source.shape[0], source.shape[1], count, sparse_entries(source))


def nearest_rows(
    graph: Graph, view: View, count: int, queries: View | None, factor: Array | None = None
) -> Blocks:
    """The `Nearest` of each block of the queries, which by default are the view's own rows."""
    if queries is None and is_wide(view.source):
        _require_measurable(view.source, view.name, 0)
        return nearest_of_wide(graph, scaled_rows(view.source, factor, sparse=False), count)
    asking = None if queries is None else point_set(graph, queries, factor, among=view.source)
    return nearest_blocks(point_set(graph, view, factor), count, asking)


def nearest_blocks(points: PointSet, count: int, queries: PointSet | None = None) -> Blocks:
    """The `Nearest` of each block of the queries, which by default are the points."""
    asking = queries or points
    tree = uses_tree(points.n_rows, points.width) and asking.n_rows > _QUERIES_TO_REPAY_A_TREE
    work = asking.n_rows * search_work(points.n_rows, points.width, count, points.entries)
    tasks = sources.task_count(work)
    if queries is None and not tree:
        # An even number of blocks, of which each pair is one task.
        n_blocks = min(2 * math.ceil(math.sqrt(tasks / 2)), _MOST_BLOCKS_FOR_BALANCE)
        n_blocks = max(min(n_blocks, points.n_rows // _LEAST_BALANCED_ROWS), 4)
        blocks = points.blocks(points.plan(1 if tasks == 1 else n_blocks, 16 * count))
        return round_robin(_meet, blocks, map_blocks(_meet_itself, blocks, count))
    indexes = map_blocks(SearchIndex.of, points.blocks(points.plan()), tree)
    blocks = asking.blocks(asking.plan(tasks, 16 * count))
    return reduce_against(SearchIndex.nearest, add, indexes, blocks, count)


def _meet_itself(points: Points, count: int) -> Nearest:
    found = Nearest.empty(len(points), count)
    search_pairs(points, points, found, found)
    return found


@stage("finding neighbours")
def _meet(left: Points, right: Points, ours: Nearest, theirs: Nearest) -> list[Nearest]:
    found = [ours.copy(), theirs.copy()]
    search_pairs(left, right, *found)
    return found


def require_room_for_neighbors(n_queries: int, count: int, queries: Sequence[Source]) -> None:
    """The neighbours of rows in memory are all held at once, as they are found and then sorted."""
    within_limit("n_neighbors", count, MOST_NEIGHBORS)
    if not any(map(sources.is_lazy, queries)):
        work = f"Finding {count:,} neighbours for each of {n_queries:,} rows"
        require_memory(work, "Lower n_neighbors.", here=32.0 * n_queries * count)
