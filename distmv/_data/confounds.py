"""Regresses confounds out of views, block by block."""

import datetime
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.interpolate import BSpline

from distmv._blocks.runner import in_memory, map_rows, reduce_rows
from distmv._blocks.sources import Source, as_dask, is_sparse
from distmv._data.labels import encode, find_classes
from distmv._data.pairing import require_paired
from distmv._data.views import View, as_table, is_frame, require_finite
from distmv._utils.arrays import Array, Rows, dense, float_type

_FEW_LEVELS, _MOST_LEVELS = 12, 1000
# The least-norm fit then leaves to indicators only what the spline beside them cannot give.
_BESIDE_A_SPLINE = 0.01


@dataclass(frozen=True)
class _Terms:
    """The regressors of one confound: an indicator for each level, a cubic spline, or both."""

    levels: Array | None
    knots: Array | None

    def __call__(self, values: Array) -> list[Rows]:
        parts = []
        if self.knots is not None:
            spline = BSpline.design_matrix(values.astype(float), self.knots, 3, extrapolate=True)
            parts.append(spline)
        if self.levels is not None:
            places = np.minimum(encode(self.levels, values), len(self.levels) - 1)
            marks = (self.levels[places] == values) * (_BESIDE_A_SPLINE if parts else 1.0)
            shape = len(values), len(self.levels)
            parts.append(sp.csr_array((marks, places, np.arange(len(values) + 1)), shape))
        return parts


@dataclass(frozen=True)
class Design:
    """Each confound's values, and how to expand them into regressors."""

    columns: list[Array]
    terms: list[_Terms]

    @property
    def has_categories(self) -> list[bool]:
        return [own.levels is not None for own in self.terms]

    def at(self, rows: Any) -> Array:
        return dense(_expand(self.terms, [column[rows] for column in self.columns]))


def _expand(terms: list[_Terms], values: list[Array]) -> Rows:
    parts = [part for own, column in zip(terms, values, strict=True) for part in own(column)]
    return sp.hstack(parts, format="csr")


def confound_design(confounds: Any, view: View) -> Design:
    """Indicators for categories. Splines for quantities, whose effects need not be linear."""
    is_table = is_frame(confounds) and confounds.ndim == 2
    parts = [confounds[name] for name in confounds.columns] if is_table else [confounds]
    given = [as_table(part, "confounds") for part in parts]
    require_paired([view, *given])
    columns, terms = [], []
    for part, table in zip(parts, given, strict=True):
        is_categorical = str(getattr(part, "dtype", None)) == "category"
        for column in in_memory(table.source).reshape(view.n_rows, -1).T:
            columns.append(_as_labels(column) if is_categorical else _as_numbers(column))
            terms.append(_terms(columns[-1], is_categorical))
    return Design(columns, terms)


def _as_labels(values: Array) -> Array:
    """Categories that are no numbers, such as ranges or dates, as text. A gap stays one."""
    if values.dtype.kind in "biuf":
        return values
    return np.where(values == values, values.astype(str).astype(object), None)  # type: ignore[call-overload,no-any-return]


def _as_numbers(values: Array) -> Array:
    """Dates, and numbers that a mixed table holds as objects, as floats. Text stays."""
    if values.dtype.kind == "O" and isinstance(values[0], datetime.date):
        values = values.astype("datetime64[s]")
    if values.dtype.kind in "Mm":
        return np.asarray((values - values[0]) / np.timedelta64(1, "D"))
    is_number = values.dtype.kind == "O" and not any(isinstance(value, str) for value in values)
    return values.astype(np.float64) if is_number else values


def _terms(values: Array, is_categorical: bool) -> _Terms:
    if values.dtype.kind in "iuf":
        require_finite(values[:, None], "confounds", 0)
        levels = np.unique(values)
        if len(levels) > _FEW_LEVELS and not is_categorical:
            knots = np.quantile(levels, [0, 0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1])
            return _Terms(levels if _may_be_codes(levels, len(values)) else None, knots)
    else:
        levels = find_classes(View("confounds", values))[0]
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"A confound has {len(levels):,} categories. Pass such a one as groups.")
    return _Terms(levels, None)


def _may_be_codes(levels: Array, n_rows: int) -> bool:
    """Whole numbers that recur. Those that count up from 0 or 1 need recur less."""
    rows_each = 2 if levels[0] in (0, 1) else 3
    return len(levels) <= min(n_rows / rows_each, _MOST_LEVELS) and not (levels % 1).any()


def without_confounds(view: View, design: Design) -> Source:
    """The view less its regression on the design, so that no component is spent on a confound."""
    source = as_dask(view.source) if is_sparse(view.source) else view.source  # the result is dense
    sources = [source, *design.columns]
    sums = reduce_rows(_normal_equations, add, sources, (design.terms, view.name))
    gram, products = np.hsplit(sums, [len(sums)])
    state = design.terms, np.linalg.pinv(gram, 1e-12, hermitian=True) @ products
    dtype = float_type(source.dtype)
    return map_rows(_residual_block, sources, state, row_shape=(view.width,), dtype=dtype)


def _normal_equations(state: tuple[list[Any], str], blocks: list[Rows], rows: slice) -> Array:
    require_finite(blocks[0], state[1], rows.start)
    regressors = _expand(state[0], blocks[1:])
    return np.hstack([dense(regressors.T @ regressors), dense(regressors.T @ blocks[0])])


def _residual_block(state: tuple[list[Any], Array], blocks: list[Rows], rows: slice) -> Array:
    fitted = _expand(state[0], blocks[1:]) @ state[1]
    return np.asarray(dense(blocks[0]) - fitted, float_type(blocks[0].dtype))
