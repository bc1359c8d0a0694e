"""Accepts every kind of array and frame as a view."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from distmv._blocks.ordering.frames import Partitions, with_fixed_order
from distmv._blocks.sources import MarkedLayer, Reader, Source, is_lazy, marked, plain_source
from distmv._data.containers.annotated import matrix_of
from distmv._data.containers.grids import Grid
from distmv._data.row_ids import PLAIN, Origin, trace
from distmv._linalg.columns import ColumnStats
from distmv._linalg.partialling import RowDesign
from distmv._utils.arrays import Rows, plain_rows


@dataclass(frozen=True)
class RowContext:
    """What the prepared views of a fit share: how their rows count, and what is known of them."""

    source: Source
    design: RowDesign  # which reads it
    total_weight: float  # of the view that has most
    has_idle_rows: bool  # whose weight is 0 in some view
    has_complete_rows: bool
    stats: list[ColumnStats]  # for each view, of its observed cells
    samples: list[Rows]  # for each view, some of the rows that count


@dataclass(frozen=True)
class View:
    """A two-dimensional numeric source, with what its container said about it."""

    name: str  # as errors name it
    source: Source
    columns: list[str] | None = None
    index: Any = None  # the row IDs: a pandas index, a source or a `Selection`
    partitions: Partitions | None = None  # a Dask frame's, whose index has a type and divisions
    origin: Origin = PLAIN
    context: RowContext | None = None
    grid: Grid | None = None  # of a field, whose results go back on it
    is_anndata: bool = False  # if so, its results are frames

    @property
    def n_rows(self) -> int:
        return int(self.source.shape[0])

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    @property
    def has_unique_ids(self) -> bool:
        has_ids = self.index is not None and not is_row_count(self.index)
        return has_ids and self.origin.has_unique_ids

    def with_ids(self, result: Any) -> Any:
        """A new result with one row for each of these. If it is lazy, it takes their IDs along."""
        if not isinstance(result, da.Array):
            return result
        ids = None if is_row_count(self.index) else self.index
        return result if ids is None and self.origin is PLAIN else marked(result, ids, self.origin)


def is_instance(value: Any, module: str, *names: str) -> bool:
    """`isinstance` for a library that need not be installed, or imported."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, n) for n in names))


def as_table(data: Any, name: str) -> View:
    """Any array-like with its IDs and its columns' names, whatever its shape and type."""
    if type(data) is np.ndarray:
        return View(name, data)
    if isinstance(data, View):
        return replace(data, name=name)
    if is_instance(data, "anndata", "AnnData"):
        table, columns = as_table(matrix_of(data, name), name), _names(data.var_names)
        return View(name, table.source, columns, data.obs_names, is_anndata=True)
    if is_instance(data, "dask.dataframe", "DataFrame", "Series", "Index"):
        return _lazy_frame(data, name)
    columns, index, origin = _column_names(data), None, PLAIN
    if is_instance(data, "xarray", "DataArray"):
        index, data = data.indexes.get(data.dims[0]) if data.ndim else None, data.data
    elif is_frame(data):
        index = data.index
    elif is_instance(data, "zarr", "Array"):
        from distmv._data.zarr_rows import ZarrRows  # Zarr is slow to import

        data = ZarrRows(data)
    if isinstance(data, da.Array) and data.ndim:
        if any(math.isnan(size) for size in data.shape):
            data = data.copy().compute_chunk_sizes()
        if isinstance(layer := data.dask.layers.get(data.name), MarkedLayer):
            ids, origin, columns = layer.ids, layer.origin or PLAIN, columns or layer.columns
        else:
            ids, origin = trace(data, name)
        index = ids if index is None else index
    source = plain_source(data) if isinstance(data, da.Array | Reader) else plain_rows(data)
    if isinstance(source, Reader):
        columns, index = columns or source.columns, source.index if index is None else index
    return View(name, source, columns, index, None, origin)


def _lazy_frame(frame: Any, name: str) -> View:
    frame, evaluations = with_fixed_order(frame)
    parts = Partitions.of(_plainly_typed(frame))
    counts = parts.index_counts
    index = sys.modules["pandas"].RangeIndex(sum(parts.heights)) if counts else parts.ids()
    origin = Origin(evaluations=evaluations, has_unique_ids=parts.index_is_unique)
    return View(name, parts.values(), _column_names(frame), index, parts, origin)


def _column_names(data: Any) -> list[str] | None:
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return list(data.column_names)
    if is_instance(data, "polars", "DataFrame") or (is_frame(data) and data.ndim == 2):
        return _names(data.columns)
    if is_instance(data, "xarray", "DataArray") and data.ndim == 2:
        return _names(data.indexes.get(data.dims[1]))
    return None


def as_view(data: Any, name: str) -> View:
    if type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind == "f":
        return View(name, data)  # the usual case, for which the checks below outlast a small call
    if isinstance(data, View):
        return replace(data, name=name)
    if is_frame(data) and data.ndim == 2:
        table = as_table(_numeric_frame(data, name), name)
        if not is_lazy(table.source):  # a sparse frame has become a bare matrix
            table = replace(table, columns=_names(data.columns), index=data.index)
    else:
        table = as_table(data, name)
    source = table.source
    if len(source.shape) != 2:
        raise ValueError(
            f"{name} must have two dimensions (rows, columns), not shape {source.shape}. "
            "Reshape your data: use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if source.shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={source.shape}) while a minimum of 1 is required."
        )
    return replace(table, source=_numeric(source, name))


def _plainly_typed(frame: Any) -> Any:
    """A Dask column of categories or nullable numbers, in the NumPy type of its values."""
    dtype = getattr(frame, "dtype", None)
    dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    if dtype is None or dtype.kind not in "biuf":
        return frame
    return frame.astype(getattr(dtype, "numpy_dtype", dtype))


def is_row_count(index: Any) -> bool:
    """Whether this is the index that pandas gives where there are no names."""
    return is_instance(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1)


def best_identified(views: Sequence[View]) -> View:
    """Of views whose rows are paired, the first with IDs, or else with an index at all."""
    if len(views) == 1:
        return views[0]
    return min(views, key=lambda view: (view.index is None, is_row_count(view.index)))


def _names(index: Any) -> list[str] | None:
    return None if index is None or is_row_count(index) else [str(name) for name in index]


def is_frame(data: Any) -> bool:
    return any(is_instance(data, m, "DataFrame", "Series") for m in ("pandas", "dask.dataframe"))


def _numeric_frame(frame: Any, name: str) -> Any:
    types = list(frame.dtypes)
    for column, dtype in zip(frame.columns, types, strict=True):
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} has a column {column!r} of type {dtype}, not of numbers.")
    if hasattr(frame, "sparse"):
        if all(dtype.fill_value == 0 for dtype in types):
            return frame.sparse.to_coo()
    elif all(isinstance(dtype, np.dtype) for dtype in types):
        return frame.astype(np.result_type(*types)) if len(set(types)) > 1 else frame
    return frame.astype(np.float64)  # nullable columns: a missing value becomes NaN


def _numeric(source: Source, name: str) -> Source:
    if source.dtype.kind in "biuf":
        return source
    if source.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has type {source.dtype}.")
    if source.dtype.kind != "O" or not isinstance(source, np.ndarray):
        raise ValueError(f"{name} has type {source.dtype}; a view must hold numbers.")
    try:
        return source.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None


def require_columns(
    view: View, width: int, columns: Sequence[str] | None, other: str = "the fit"
) -> None:
    """Refuse a view whose columns are not those of the fit."""
    if view.width != width:
        raise ValueError(f"{view.name} has {view.width} columns, but {other} has {width}.")
    if columns is not None and view.columns is not None:
        for position, (given, fitted) in enumerate(zip(view.columns, columns, strict=True)):
            if given != fitted:
                raise ValueError(
                    f"Column {position} of {view.name} is {given!r}, but {fitted!r} in {other}."
                )


def require_finite(block: Rows, name: str, first_row: int) -> None:
    values = block if isinstance(block, np.ndarray) else block.data
    if values.dtype.kind != "f" or math.isfinite(np.einsum(values, range(values.ndim), ())):
        return
    if np.isfinite(values).all():  # only their sum overflowed
        return
    if sp.issparse(block):
        entry = np.flatnonzero(~np.isfinite(values))[0]
        row, column = np.searchsorted(block.indptr, entry, "right") - 1, block.indices[entry]
    else:
        row, column = np.argwhere(~np.isfinite(values))[0]
    place = f"at row {first_row + row}, column {column}"
    if not np.isnan(block[row, column]):
        raise ValueError(f"{name} contains infinity {place}.")
    raise ValueError(f'{name} contains NaN {place}. Only a model with missing="allow" takes gaps.')


def with_context(sources: Sequence[Source], context: RowContext | None) -> list[Source]:
    """The sources of a pass, whose last block is then the context's."""
    return [*sources, context.source] if context else list(sources)


def design_of(context: RowContext | None) -> RowDesign | None:
    return None if context is None else context.design


def finite_rows(name: str, blocks: list[Rows], rows: slice) -> Rows:
    """The block function that checks a view's rows and passes them on."""
    require_finite(blocks[0], name, rows.start)
    return blocks[0]
