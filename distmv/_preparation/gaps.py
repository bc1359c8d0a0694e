"""Finds the missing cells of a block, and fills them from the same row's other cells.

The columns follow a factor model, of covariance LLᵀ + Ψ and precision Ψ⁻¹ - UUᵀ. A fill is the
cell's expected value under it. It never draws on another view, which would link the two.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._data.views import require_finite
from distmv._linalg.blas import matmul
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._utils.arrays import Array, Rows, float_type
from distmv._utils.jit import compiled

_MOST_FACTORS, _LEAST_UNIQUE_SHARE = 10, 0.02


@dataclass(frozen=True)
class Gaps:
    """The missing cells of the rows that have the view, in row order."""

    zeroed: Rows  # a copy of the block, with 0 for every NaN
    rows: Array
    columns: Array
    places: Array  # among the stored values
    shares: Array  # of each row's cells. It is 1 if the row lacks the view.

    @classmethod
    def of(cls, block: Rows, name: str, first_row: int, *, allowed: bool) -> "Gaps":
        dtype, (n_rows, width) = float_type(block.dtype), block.shape
        zeroed = block.astype(dtype) if sp.issparse(block) else np.array(block, dtype, order="C")
        places = np.flatnonzero(np.isnan(stored_values(zeroed))) if allowed else np.empty(0, int)
        stored_values(zeroed)[places] = 0
        require_finite(zeroed, name, first_row)
        if sp.issparse(block):
            rows = np.searchsorted(block.indptr, places, "right") - 1
            columns = block.indices[places].astype(np.int64)
        else:
            rows = places // width
            columns = places - rows * width
        shares = np.bincount(rows, minlength=n_rows) / width
        kept = shares[rows] < 1 if shares.max(initial=0) == 1 else slice(None)
        return cls(zeroed, rows[kept], columns[kept], places[kept], shares)


def stored_values(rows: Rows) -> Array:
    return np.asarray(rows.data if sp.issparse(rows) else rows.reshape(-1))


def factor_model(standardised: Array, gaps: Gaps, weights: Array) -> tuple[Array, Array]:
    """U and Ψ, from centred rows of unit variance with 0 in the gaps, which it fills."""
    (n_rows, width), shares = standardised.shape, weights[:, None] / weights.sum()
    observed = 1 - np.bincount(gaps.columns, shares[gaps.rows, 0], width)
    noise_edge = (1 + np.sqrt(width / n_rows)) ** 2
    count = min(_MOST_FACTORS, width - 1, n_rows // 4)
    mix, unique = np.zeros((width, 0)), np.ones(width)
    for is_filled in (False, True)[: (count > 0) * (1 + (len(gaps.rows) > 0))]:
        # Gaps shrink each covariance. Until they are filled, that is undone by its expected share.
        gains = 1 if is_filled else 1 / np.maximum(observed, 0.1)
        scaled = standardised * np.sqrt(shares) * gains
        excess = (np.einsum("ij,ij->j", scaled, scaled) - standardised.any(axis=0))[:, None]
        values, axes = leading_eigenpairs(
            lambda x: matmul(scaled.T, matmul(scaled, x)) - excess * x,  # noqa: B023
            width,
            count,
            np.random.default_rng(0),
        )
        strong = values > noise_edge
        level = max(standardised.any(axis=0).sum() - values[strong].sum(), 0) / (
            width - strong.sum()
        )
        loadings = axes[:, strong] * np.sqrt(values[strong] - level)
        unique = np.maximum(
            1 - np.square(loadings).sum(axis=1), max(level / 2, _LEAST_UNIQUE_SHARE)
        )
        mix = loadings / unique[:, None]
        mix = np.linalg.solve(np.linalg.cholesky(np.eye(mix.shape[1]) + loadings.T @ mix), mix.T).T
        standardised.reshape(-1)[gaps.places] = 0
        fills = fill(gaps, np.zeros(len(gaps.rows)), standardised @ mix, mix, unique)
        standardised.reshape(-1)[gaps.places] = fills
    return np.ascontiguousarray(mix), unique


def fill(gaps: Gaps, expected: Array, evidence: Array, mix: Array, unique: Array) -> Array:
    """The cells' values. `evidence` is Uᵀ(x - expected) for each row, with x = 0 in the gaps."""
    if mix.shape[1] == 0:
        return expected
    values = expected.copy()
    _add_conditional_means(
        values, gaps.rows, gaps.columns, evidence, np.ascontiguousarray(mix), unique
    )
    return values


@compiled
def _add_conditional_means(
    values: Array, rows: Array, columns: Array, evidence: Array, mix: Array, unique: Array
) -> None:
    """Ψₘ Uₘ (I - Uₘᵀ Ψₘ Uₘ)⁻¹ t for each row's missing cells m, by elimination."""
    size = mix.shape[1]
    system, solution, start = np.empty((size, size)), np.empty(size), 0
    while start < len(rows):
        system[:] = 0
        for a in range(size):
            system[a, a], solution[a] = 1, evidence[rows[start], a]
        stop = start
        while stop < len(rows) and rows[stop] == rows[start]:
            column = columns[stop]
            for a in range(size):
                solution[a] += values[stop] * mix[column, a]
                scaled = unique[column] * mix[column, a]
                for b in range(a + 1):
                    system[a, b] -= scaled * mix[column, b]
            stop += 1
        for a in range(size - 1, 0, -1):
            for b in range(a):
                ratio = system[a, b] / system[a, a]
                solution[b] -= ratio * solution[a]
                for c in range(b + 1):
                    system[b, c] -= ratio * system[a, c]
        for a in range(size):
            for b in range(a):
                solution[a] -= system[a, b] * solution[b]
            solution[a] /= system[a, a]
        for cell in range(start, stop):
            for a in range(size):
                values[cell] += unique[columns[cell]] * mix[columns[cell], a] * solution[a]
        start = stop


@compiled
def expected_values(rows: Array, columns: Array, regressors: Array, effects: Array) -> Array:
    """`regressors @ effects.T`, at these cells only."""
    values = np.zeros(len(rows))
    for cell in range(len(rows)):
        for term in range(regressors.shape[1]):
            values[cell] += regressors[rows[cell], term] * effects[columns[cell], term]
    return values
