"""The matrices of AnnData, in memory or in a file, and the join of a MuData's modalities."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.sources import (
    BLOCK_BYTES,
    Reader,
    Source,
    as_dask,
    empty_like_chunks,
    fresh_name,
    is_lazy,
    is_sparse,
)
from distmv._utils.arrays import Array, Rows, float_type, plain_rows, spans, stack_rows
from distmv._utils.extras import require

_COLUMNS_PER_READ = 256
# Opens the root of a Zarr store or an HDF5 file. A task calls it, as no open file can be sent.
Opener = Callable[[], AbstractContextManager[Any]]


def open_hdf5(path: str) -> Any:
    try:
        return require("h5py", "anndata").File(path, "r")
    except OSError as error:
        raise OSError(f"{path} cannot be read as an .h5ad or .h5mu file: {error}") from error


class AnnDataRows(Reader):
    """A dense or sparse matrix, at the path `name` in its file."""

    is_remote = False
    library_bytes = 110 * 2**20  # of anndata, pandas and h5py, in each worker

    def __init__(self, opener: Opener, name: str, absent_chunks: str = "fill") -> None:
        self.opener, self.name, self.absent_chunks = opener, name, absent_chunks
        with opener() as root:
            if hasattr(matrix := root[name], "shape"):
                self.layout, self.chunk_rows = "dense", (matrix.chunks or [1])[0]
            else:
                n_entries, matrix = matrix["data"].shape[0], _sparse_matrix(matrix)
                self.layout, self.chunk_rows = matrix.format, 1
                self.entries_per_row = n_entries / max(matrix.shape[0], 1)
            self.shape, self.dtype = tuple(map(int, matrix.shape)), matrix.dtype

    def read(self, rows: slice) -> Rows:
        from distmv._data.zarr_rows import read_written  # Zarr is slow to import

        with self.opener() as root:
            stored = root[self.name]
            if self.layout == "dense":
                read = lambda: np.asarray(stored[rows])  # noqa: E731
                return read_written(read, lambda: stored, rows, self.absent_chunks)
            matrix = _sparse_matrix(stored)
            if self.layout == "csr":
                return plain_rows(matrix[rows])
            # Stored by columns, it must be read whole for any rows, but not all at once.
            strips = spans(self.shape[1], _COLUMNS_PER_READ)
            return plain_rows(stack_rows([matrix[:, strip][rows].T for strip in strips]).T)


def _sparse_matrix(group: Any) -> Any:
    return require("anndata.io", "anndata").sparse_dataset(group)


def matrix_of(annotated: Any, name: str) -> Any:
    """An AnnData's `X`. That of a backed one stays in its file."""
    if (matrix := annotated.X) is None:
        raise ValueError(f"{name} is an AnnData with no X. Pass one of its layers or obsm.")
    stored = getattr(matrix, "group", matrix)
    if not annotated.isbacked or not hasattr(stored, "file"):  # anndata reads a subset at once
        return matrix
    path = str(Path(stored.file.filename).resolve())  # workers may start in another folder
    return AnnDataRows(partial(open_hdf5, path), stored.name)


def joined_ids(order: Any, modalities: Mapping[str, Any], how: str) -> Any:
    """The modalities' IDs, in the `order` of their MuData. All are pandas indexes."""
    first, *others = modalities.values()
    if all(first.equals(ids) for ids in others) and not first.is_unique:
        return first
    for name, ids in modalities.items():
        if not ids.is_unique:
            raise ValueError(
                f"view {name!r} has the ID {ids[ids.duplicated()][0]!r} more than once, so it "
                "cannot be joined. Call obs_names_make_unique() on it."
            )
    common = reduce(lambda a, b: a.intersection(b, sort=False), others, first)
    every = reduce(lambda a, b: a.union(b, sort=False), others, first)
    if how == "exact" and len(common) < len(every):
        sizes = {name: len(ids) for name, ids in modalities.items()}
        raise ValueError(
            f"The modalities do not have the same IDs. They have {sizes} rows, with {len(common)} "
            'in common. Pass join="inner" to keep only those, or join="outer" to keep all.'
        )
    if not len(kept := every if how == "outer" else common):
        raise ValueError(f"No ID is in all of the modalities {list(modalities)}.")
    known = order[order.isin(kept)].unique()  # a modality may have changed since the last update
    return known.append(kept[~kept.isin(known)]).rename(order.name)


def on_ids(source: Source, own: Any, joined: Any) -> Source:
    """A table with the IDs `own`, with a row for each of `joined`. Those that it lacks are NaN."""
    if own.equals(joined):
        return source
    numbers = own.get_indexer(joined)
    if not is_lazy(source):
        return rows_or_absent(source, numbers)
    # An absent row is first a copy of the row before it, which its block has at hand.
    latest = np.maximum.accumulate(np.where(numbers >= 0, np.arange(len(numbers)), 0))
    rows = as_dask(source)[numbers[latest].clip(0)]
    if (numbers >= 0).all():
        return rows
    dtype, sparse = float_type(source.dtype), is_sparse(source)
    edges = np.cumsum(rows.chunks[0])
    if sparse:  # a row of NaN is full
        cost = np.cumsum(numbers < 0) * (dtype.itemsize + 4) * source.shape[1] // BLOCK_BYTES
        edges = np.union1d(edges, np.flatnonzero(np.diff(cost)) + 1)
    rows = rows.rechunk((tuple(np.diff(edges, prepend=0).tolist()), -1))
    held = as_dask(numbers[:, None] >= 0).rechunk((rows.chunks[0], 1))
    meta = empty_like_chunks(2, dtype, sparse)
    return rows.map_blocks(_held_rows, held, dtype, name=fresh_name("joined"), meta=meta)


def _held_rows(block: Rows, held: Array, dtype: Any) -> Rows:
    numbers = np.where(held[:, 0], np.arange(len(held)), -1)
    return rows_or_absent(plain_rows(block), numbers).astype(dtype, copy=False)


def rows_or_absent(table: Rows, numbers: Array) -> Rows:
    """The rows with these numbers, and a row of NaN for each -1."""
    if (numbers >= 0).all():
        return table[numbers]
    absent = np.full((1, table.shape[1]), np.nan, float_type(table.dtype))
    last = sp.csr_array(absent) if sp.issparse(table) else absent
    return stack_rows([table.astype(absent.dtype, copy=False), last])[numbers]
