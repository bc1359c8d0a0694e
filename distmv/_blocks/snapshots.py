"""Lazy rows that must outlast their source: copied if small, and else checked when read."""

from collections.abc import Callable
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.patterns import Blocks, map_blocks, read_blocks
from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import (
    Source,
    as_dask,
    is_lazy,
    is_sparse,
    plain_source,
    plan_blocks,
    row_bytes,
)
from distmv._utils.arrays import Rows
from distmv._utils.fingerprints import fingerprints

LARGEST_COPY_BYTES = 256 * 2**20


def is_worth_copying(source: Source) -> bool:
    return bool(source.shape[0] * row_bytes(source) <= LARGEST_COPY_BYTES)


def snapshot(source: Source) -> Any:
    """A Dask array that gives the present values of a lazy source, or else raises."""
    if getattr(source, "distmv_snapshot", False):
        return source
    source = plain_source(source)
    if not is_worth_copying(source):
        return _marked(_checked(source))
    # Block by block, so that the rows are held only once.
    blocks = read_blocks(Graph(), [source], plan := plan_blocks([source], 0))
    copies = Blocks(Graph(), plan, map_blocks(_copied, blocks).compute())
    return _marked(_array_like(source, map_blocks(_unchanged, copies)))


def lazy_copy(rows: Rows) -> Any:
    """A snapshot of rows in memory. Dask copies dense ones."""
    return _marked(as_dask(rows))


def derived(compute: Callable[[Source], Any], source: Source) -> Any:
    """`compute(source)`, ready for `snapshot`.

    A result that is too large to copy checks its source, and not its own values, which are costly
    and may round differently on another machine.
    """
    result = compute(source)
    if not is_lazy(result) or is_worth_copying(result):
        return result
    return _marked(compute(_checked(source)))


def _marked(array: Any) -> Any:
    array.distmv_snapshot = True
    return array


def _checked(source: Source) -> Any:
    """The source with a check on each block."""
    plan = plan_blocks([source], 0)
    digests = reduce_rows(_listed_digest, add, [source], plan=plan)
    blocks = read_blocks(graph := Graph(), [source], plan)
    same = map_blocks(_require_same, blocks, blocks.rows, Blocks(graph, plan, digests))
    return _array_like(source, same)


def _array_like(source: Source, blocks: Blocks) -> Any:
    return blocks.to_array(source.shape[1:], source.dtype, lazy=True, sparse=is_sparse(source))


def _copied(blocks: list[Rows]) -> Rows:
    return blocks[0].copy()  # it may be a view of the user's array, or of a mapped file


def _unchanged(block: Rows) -> Rows:
    return block


def _digest(block: Rows) -> int:
    marks = fingerprints(block if block.ndim == 2 else block[:, None])
    return int((marks[None] @ np.arange(1, 2 * len(marks), 2, dtype=np.uint64))[0])


def _listed_digest(_: None, blocks: list[Rows], rows: slice) -> list[int]:
    return [_digest(blocks[0])]


def _require_same(blocks: list[Rows], rows: slice, digest: int) -> Rows:
    if blocks[0].shape[0] != rows.stop - rows.start or _digest(blocks[0]) != digest:
        raise ValueError(
            f"The training data has changed since the fit, in rows {rows.start:,} to "
            f"{rows.stop - 1:,}. The model is too large to hold a copy, so it reads them again. "
            "Restore the data, or fit again. A model written with distmv.save has its own copy."
        )
    return blocks[0]
