"""Regresses confounds out of views, block by block."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from distmv._blocks.runner import in_memory, map_rows, reduce_rows
from distmv._blocks.sources import Source, as_dask, is_sparse
from distmv._data.labels import encode, find_classes
from distmv._data.pairing import require_paired
from distmv._data.views import View, as_table, is_frame, require_finite
from distmv._utils.arrays import Array, Rows, dense, float_type

_FEW_LEVELS, _MOST_LEVELS = 12, 1000


@dataclass(frozen=True)
class Design:
    """Each confound's values, and how to expand them into regressors."""

    columns: list[Array]
    expanders: list[Callable[[Array], Array]]

    def at(self, rows: Any) -> Array:
        return _expand(self.expanders, [column[rows] for column in self.columns])


def _expand(expanders: list[Callable[[Array], Array]], values: list[Array]) -> Array:
    return np.hstack([expand(column) for expand, column in zip(expanders, values, strict=True)])


def confound_design(confounds: Any, view: View) -> Design:
    """Indicators for categories. Splines for quantities, whose effects need not be linear."""
    is_table = is_frame(confounds) and confounds.ndim == 2
    parts = [confounds[name] for name in confounds.columns] if is_table else [confounds]
    given = [as_table(part, "confounds") for part in parts]
    require_paired([view, *given])
    tables = [in_memory(table.source) for table in given]
    columns = [
        _as_numbers(column) for table in tables for column in table.reshape(len(table), -1).T
    ]
    return Design(columns, list(map(_expander, columns)))


def _as_numbers(values: Array) -> Array:
    """Dates, and numbers that a mixed table holds as objects, as floats. Text stays."""
    if values.dtype.kind == "O" and isinstance(values[0], datetime.date):
        values = values.astype("datetime64[s]")
    if values.dtype.kind in "Mm":
        return np.asarray((values - values[0]) / np.timedelta64(1, "D"))
    is_number = values.dtype.kind == "O" and not any(isinstance(value, str) for value in values)
    return values.astype(np.float64) if is_number else values


def _expander(values: Array) -> Callable[[Array], Array]:
    if values.dtype.kind in "iuf":
        require_finite(values[:, None], "confounds", 0)
        levels = np.unique(values)
        # Whole numbers may be codes, so they count as categories while each has rows enough.
        codes = (levels == np.round(levels)).all() and len(levels) <= min(len(values) / 10, 100)
        if len(levels) > _FEW_LEVELS and not codes:
            knots = np.quantile(levels, [0, 0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1])
            return partial(_splines, knots)
    else:
        levels = find_classes(View("confounds", values))[0]
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"A confound has {len(levels):,} categories. Pass such a one as groups.")
    return partial(_indicators, levels)


def _splines(knots: Array, values: Array) -> Array:
    return dense(BSpline.design_matrix(values.astype(np.float64), knots, 3, extrapolate=True))


def _indicators(levels: Array, values: Array) -> Array:
    return np.asarray(encode(levels, values)[:, None] == np.arange(len(levels)), np.float64)


def without_confounds(view: View, design: Design) -> Source:
    """The view less its regression on the design, so that no component is spent on a confound."""
    source = as_dask(view.source) if is_sparse(view.source) else view.source  # the result is dense
    sources = [source, *design.columns]
    sums = reduce_rows(_normal_equations, add, sources, (design.expanders, view.name))
    gram, products = np.hsplit(sums, [len(sums)])
    state = design.expanders, np.linalg.pinv(gram, 1e-12, hermitian=True) @ products
    dtype = float_type(source.dtype)
    return map_rows(_residual_block, sources, state, row_shape=(view.width,), dtype=dtype)


def _normal_equations(state: tuple[list[Any], str], blocks: list[Rows], rows: slice) -> Array:
    require_finite(blocks[0], state[1], rows.start)
    regressors = _expand(state[0], blocks[1:])
    return np.hstack([regressors.T @ regressors, (blocks[0].T @ regressors).T])


def _residual_block(state: tuple[list[Any], Array], blocks: list[Rows], rows: slice) -> Array:
    fitted = _expand(state[0], blocks[1:]) @ state[1]
    return np.asarray(dense(blocks[0]) - fitted, float_type(blocks[0].dtype))
