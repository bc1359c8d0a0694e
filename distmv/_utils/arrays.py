"""Array types, and the byte budget that sizes every tile."""

import sys
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Rows of one view held in memory: a NumPy array or a SciPy CSR array.
Rows: TypeAlias = Any

TILE_BYTES = 8 * 2**20
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class HoldsArrays:
    """Reports the size of its fields, by which Dask decides what to spill and where to run."""

    def __sizeof__(self) -> int:
        return held_bytes(list(vars(self).values()))


def held_bytes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(held_bytes, value))
    if sp.issparse(value):
        return held_bytes([value.data, value.indices, value.indptr])
    return int(value.nbytes) if isinstance(value, np.ndarray) else sys.getsizeof(value)


def spans(total: int, step: int) -> Iterator[slice]:
    """Cut `range(total)` into slices of at most `step`."""
    for start in range(0, total, step):
        yield slice(start, min(start + step, total))


def within(ranges: list[slice], step: int) -> list[slice]:
    """Cut each range into slices of at most `step`."""
    return [
        slice(start, min(start + step, rows.stop))
        for rows in ranges
        for start in range(rows.start, rows.stop, step)
    ]


def tiles(total: int, row_bytes: float, budget: int = TILE_BYTES) -> Iterator[slice]:
    """Cut `range(total)` into slices whose rows fit in `budget` bytes."""
    return spans(total, max(1, int(budget // max(row_bytes, 1))))


def loop_order(rows: Array) -> Literal["F", "K"]:
    """NumPy is slow along rows of a few entries, so a narrow tile is walked down its columns."""
    return "F" if rows.shape[1] < 8 else "K"


def dense(rows: Rows) -> Array:
    return np.asarray(rows.toarray() if sp.issparse(rows) else rows)


def plain_rows(data: Any) -> Rows:
    """In-memory data as a NumPy array, or as a CSR array with one entry for each position."""
    if sp.issparse(data):
        data = sp.csr_array(data)
        if not data.has_canonical_format:
            data = data.copy()
            data.sum_duplicates()
        return data
    if np.ma.is_masked(data):
        return data.astype(np.float64).filled(np.nan)
    return np.asarray(data)


def stack_rows(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def bytes_per_row(rows: Rows) -> float:
    """The size of one row once it is converted to float64."""
    if sp.issparse(rows):
        return float(12 * rows.nnz / max(rows.shape[0], 1))
    return float(8 * rows.shape[1])


def float_type(dtype: Any) -> np.dtype[Any]:
    """The type of results for input of this type: float32 stays, all else is float64."""
    return _SINGLE if dtype == _SINGLE else _DOUBLE


def slices_of(sizes: list[int]) -> list[slice]:
    """Consecutive slices of the given sizes."""
    stops = np.cumsum(sizes).tolist()
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def stack_tables(blocks: list[list[Rows]]) -> list[Rows]:
    """Blocks that each hold rows of several tables, as one such block."""
    return [stack_rows(list(parts)) for parts in zip(*blocks, strict=True)]
