"""Where rows come from, and how they are cut into blocks."""

import math
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.system import CPU_COUNT
from dask.task_spec import Task

from distmv._blocks.execution import computed
from distmv._utils.arrays import Rows, plain_rows, spans
from distmv._utils.limits import MOST_BLOCKS, within_limit

BLOCK_BYTES = 32 * 2**20
# Work is counted in float32 operations, of which a core does about 10¹¹ a second.
TASK_WORK = 3e10
THREAD_WORK = 3e8
# Touching a byte of input takes as long as this many operations.
WORK_PER_BYTE = 30
_MOST_BLOCKS_FOR_BALANCE = 256
LEAST_ROWS_IN_MEMORY = 256


class Reader(ABC):
    """Rows that a task fetches for itself, in any range, whatever the chunks behind them."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int  # ranges that are multiples of this waste no reading
    entries_per_row: float | None = None  # set where `read` gives sparse rows
    columns: list[str] | None = None
    index: "Reader | None" = None  # the row IDs
    identity: Any = None  # readers of IDs with the same identity give the same IDs
    encoded: "Reader | None" = None  # of IDs: gives bytes that are equal only if the IDs are

    @abstractmethod
    def read(self, rows: slice) -> Rows: ...

    def to_dask(self, block_rows: int | None = None) -> da.Array:
        """A Dask array of these rows, from which `plain_source` recovers the reader."""
        if block_rows is None:
            block_rows = in_chunks(int(BLOCK_BYTES // row_bytes(self)), self.chunk_rows)
        within_limit("The number of chunks", self.shape[0] // block_rows, MOST_BLOCKS)
        blocks = list(spans(self.shape[0], block_rows)) or [slice(0, 0)]
        name = fresh_name("read")
        keys = [(name, number, *[0] * (len(self.shape) - 1)) for number in range(len(blocks))]
        graph = {key: Task(key, self.read, rows) for key, rows in zip(keys, blocks, strict=True)}
        chunks = (heights(blocks), *[(size,) for size in self.shape[1:]])
        meta = empty_like_chunks(len(self.shape), self.dtype, self.entries_per_row is not None)
        array = da.Array(graph, name, chunks, meta=meta)
        array.distmv_reader = (name, self)  # type: ignore[attr-defined]
        return array if self.index is None else marked(array, self.index, columns=self.columns)


class MarkedLayer(MaterializedLayer):
    """A layer that says which samples its rows are. Every array that derives from it holds it."""

    edges: list[int]  # the first row of each chunk, and the number of rows
    ids: Any
    origin: Any
    columns: list[str] | None


def marked(array: da.Array, ids: Any, origin: Any = None, columns: Any = None) -> da.Array:
    """Give IDs to an array that distmv has just made, in place."""
    plain = array.dask.layers[array.name]
    layer = MarkedLayer(dict(plain), plain.annotations, plain.collection_annotations)
    layer.edges = np.cumsum((0, *array.chunks[0])).tolist()
    layer.ids, layer.origin, layer.columns = ids, origin, columns
    array.dask = HighLevelGraph({**array.dask.layers, array.name: layer}, array.dask.dependencies)
    # Persisting replaces the graph, so the array that it gives must be marked afresh.
    array.__dask_postpersist__ = partial(_marked_again, weakref.ref(array), array.name, layer)  # type: ignore[method-assign]
    return array


def _marked_again(reference: Any, name: str, layer: MarkedLayer) -> tuple[Any, tuple[Any, ...]]:
    rebuild, arguments = da.Array.__dask_postpersist__(array := reference())
    if array.name != name:  # assigning into an array renames it
        return rebuild, arguments

    def rebuild_marked(*given: Any, **options: Any) -> da.Array:
        return marked(rebuild(*given, **options), layer.ids, layer.origin, layer.columns)

    return rebuild_marked, arguments


# A NumPy array, a SciPy CSR array, a Reader, or a Dask array with known chunks.
Source: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Derivation:
    """Lazy tables that `function(state, blocks, numbers)` makes together, row by row.

    `numbers` is a range of the rows of `inputs`, or an array of them. A pass over such tables can
    then make each block in the task that uses it, and a sample needs only its own rows.
    """

    function: Callable[[Any, list[Rows], Any], list[Rows]]
    state: Any
    inputs: Sequence[Source]

    def mark(self, tables: Sequence[da.Array]) -> None:
        for place, table in enumerate(tables):
            table.distmv_derivation = (table.name, self, place)  # type: ignore[attr-defined]


def derivation_of(sources: Sequence[Source]) -> tuple[Derivation, list[int]] | None:
    """That from which all of these come, and the place of each among its tables."""
    marks: list[Any] = [getattr(source, "distmv_derivation", None) for source in sources]
    pairs = zip(marks, sources, strict=True)
    if not marks or not all(mark and mark[:2] == (own.name, marks[0][1]) for mark, own in pairs):
        return None
    return marks[0][1], [mark[2] for mark in marks]


def fresh_name(prefix: str) -> str:
    """A key that no cached result can answer."""
    return f"{prefix}-{uuid.uuid4().hex}"


def empty_like_chunks(n_dimensions: int, dtype: Any, sparse: bool) -> Rows:
    empty = np.empty((0,) * n_dimensions, dtype)
    return sp.csr_array(empty) if sparse else empty


def empty_rows(source: Source) -> Rows:
    empty = np.empty((0, *source.shape[1:]), source.dtype)
    return sp.csr_array(empty) if is_sparse(source) else empty


def heights(blocks: Sequence[slice]) -> tuple[int, ...]:
    return tuple(rows.stop - rows.start for rows in blocks)


def is_lazy(source: Source) -> bool:
    return isinstance(source, Reader | da.Array)


def is_sparse(source: Source) -> bool:
    if isinstance(source, Reader):
        return source.entries_per_row is not None
    return bool(sp.issparse(source._meta if is_lazy(source) else source))


def as_dask(source: Source) -> da.Array:
    if isinstance(source, Reader):
        return source.to_dask()
    if isinstance(source, da.Array):
        return source
    rows = max(1, int(BLOCK_BYTES // row_bytes(source)))
    chunks = (rows, *source.shape[1:])
    return da.from_array(source, chunks, fresh_name("rows"), asarray=False)  # type: ignore[no-any-return]


def as_array(source: Source) -> Any:
    """A source that can be sliced and computed with: a Dask array in the place of a reader."""
    return source.to_dask() if isinstance(source, Reader) else source


def plain_source(source: Source) -> Source:
    """The cheapest form of a source to cut into blocks."""
    name, reader = getattr(source, "distmv_reader", (None, None))
    if reader is not None and name == source.name:  # assigning into an array renames it
        source = reader
    if isinstance(source, Reader) and source.chunk_rows * row_bytes(source) > 2 * BLOCK_BYTES:
        return source.to_dask()  # read each huge chunk once, then share it out
    return source


def row_bytes(source: Source) -> float:
    """The mean size of a row, whatever the chunks. A sparse Dask array is read once to tell."""
    if isinstance(source, da.Array) and is_sparse(source) and _counted_entries(source) is None:
        counts = source.map_blocks(_count_entries, chunks=(1,) * source.ndim, meta=np.empty((0, 0)))
        entries = computed(counts)[0].sum() / max(source.shape[0], 1)
        source.distmv_entries = (source.name, float(entries))  # type: ignore[attr-defined]
    return _likely_row_bytes(source)


def _count_entries(chunk: Rows) -> Rows:
    return np.array([[plain_rows(chunk).size]])


def _counted_entries(source: Source) -> float | None:
    name, entries = getattr(source, "distmv_entries", (None, None))
    return entries if name and name == source.name else getattr(source, "entries_per_row", None)


def _likely_row_bytes(source: Source) -> float:
    """As `row_bytes`, but with a guess for a pass. It may shape blocks, but never a result."""
    entries = _counted_entries(source)
    if sp.issparse(source):
        entries = source.nnz / max(source.shape[0], 1)
    if entries is not None:
        return float(8 + (source.dtype.itemsize + 4) * entries)
    size = float(max(math.prod(source.shape[1:]) * source.dtype.itemsize, 1))
    if isinstance(source, da.Array) and is_sparse(source):  # its density is unknown until it runs
        return min(size, BLOCK_BYTES / max(*source.chunks[0], 1))
    return size


def scaled_row_bytes(source: Source, dtype: Any) -> float:
    """The size of a row once it is converted to `dtype`."""
    growth = np.dtype(dtype).itemsize / source.dtype.itemsize
    return float(row_bytes(source) * (max(growth, 1) if is_sparse(source) else growth))


def total_work(sources: Sequence[Source], row_work: float) -> float:
    return float(
        sources[0].shape[0] * (row_work + WORK_PER_BYTE * sum(map(_likely_row_bytes, sources)))
    )


def task_count(work: float) -> int:
    """How many tasks share this work. It is the same on every machine, and so is the rounding."""
    if work < 2 * THREAD_WORK:
        return 1
    count = max(min(10 * work / TASK_WORK, 16), min(work / TASK_WORK, 1024))
    return 2 * math.ceil(count / 2)


def plan_blocks(
    sources: Sequence[Source], row_work: float, *, extra_bytes: float = 0, least_rows: int = 1
) -> list[slice]:
    """Row ranges that fit the byte budget, cut finer where that spreads heavy work.

    `extra_bytes` is the output of one row. Blocks are not cut below `least_rows` for balance.
    """
    n_rows = sources[0].shape[0]
    size = extra_bytes + sum(map(_likely_row_bytes, sources))
    work = total_work(sources, row_work)
    for_balance = min(work / TASK_WORK, _MOST_BLOCKS_FOR_BALANCE)
    for_balance = max(for_balance, min(work / THREAD_WORK, CPU_COUNT))
    count = max(math.ceil(n_rows * size / BLOCK_BYTES), int(min(for_balance, n_rows / least_rows)))
    if all(isinstance(source, np.ndarray) for source in sources) and extra_bytes < size / 2:
        count = min(count, math.ceil(n_rows / LEAST_ROWS_IN_MEMORY))  # such blocks are no copies
    if count > CPU_COUNT:
        count += -count % CPU_COUNT
    step = max(1, math.ceil(n_rows / max(count, 1)))
    read = derived[0].inputs if (derived := derivation_of(sources)) else sources
    chunk = max((s.chunk_rows for s in read if isinstance(s, Reader)), default=1)
    # Blocks that split a chunk each read all of it, which matters only where reading dominates.
    if step >= 4 * chunk or row_work < 10 * WORK_PER_BYTE * size:
        step = in_chunks(step, chunk)
    within_limit("The number of blocks", n_rows // step, MOST_BLOCKS)
    return list(spans(n_rows, step)) or [slice(0, 0)]


def in_chunks(rows: int, chunk_rows: int) -> int:
    return max(rows // chunk_rows, 1) * chunk_rows
