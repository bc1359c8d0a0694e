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
from distmv._utils.jit import compiled, compiled_helper

_MOST_FACTORS, _LEAST_UNIQUE_SHARE = 10, 0.02
# A narrow view may have as many factors as columns, which is any covariance at all.
_WIDEST_UNRESTRICTED, _ROUNDS, _LEAST_VARIANCE = 128, 6, 1e-4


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
    few, (n_rows, width) = _few_factors(standardised, gaps, weights), standardised.shape
    if not 1 < width <= min(_WIDEST_UNRESTRICTED, n_rows / 4):
        return few
    free = _unrestricted(standardised, gaps, weights)
    # A column's variance given the others. The free model's is flattered by its many parameters.
    errors = [1 / (1 / unique - np.square(mix).sum(axis=1)) for mix, unique in (few, free)]
    varies, flattery = standardised.any(axis=0), (n_rows / (n_rows - width)) ** 2
    return free if flattery * errors[1] @ varies < errors[0] @ varies else few


def _refill(standardised: Array, gaps: Gaps, mix: Array, unique: Array) -> None:
    standardised.reshape(-1)[gaps.places] = 0
    fills = fill(gaps, np.zeros(len(gaps.rows)), standardised @ mix, mix, unique)
    standardised.reshape(-1)[gaps.places] = fills


def _unrestricted(standardised: Array, gaps: Gaps, weights: Array) -> tuple[Array, Array]:
    """By expectation maximisation, from the present fills."""
    shares, width = weights / weights.sum(), standardised.shape[1]
    missing, errors = np.bincount(gaps.columns, shares[gaps.rows], width), np.full(width, 0.1)
    for _ in range(_ROUNDS if len(gaps.rows) else 1):
        covariance = standardised.T @ (shares[:, None] * standardised)
        values, axes = np.linalg.eigh(covariance + np.diag(missing * errors + _LEAST_VARIANCE))
        mix, unique = axes * np.sqrt(1 / values[0] - 1 / values), np.full(width, values[0])
        errors = 1 / (np.square(axes) @ (1 / values))
        _refill(standardised, gaps, mix, unique)
    return mix, unique


def _few_factors(standardised: Array, gaps: Gaps, weights: Array) -> tuple[Array, Array]:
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
        _refill(standardised, gaps, mix, unique)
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
    """(Ψₘ⁻¹ - UₘUₘᵀ)⁻¹ Uₘt = ΨₘUₘ (I - UₘᵀΨₘUₘ)⁻¹ t for a row's gaps m, by the smaller system."""
    size = mix.shape[1]
    system, target, solution, start = np.empty((size, size)), np.empty(size), np.empty(size), 0
    while start < len(rows):
        stop = start
        for a in range(size):
            target[a] = evidence[rows[start], a]
        while stop < len(rows) and rows[stop] == rows[start]:
            for a in range(size):
                target[a] += values[stop] * mix[columns[stop], a]
            stop += 1
        count = stop - start
        if count <= size:
            for a in range(count):
                solution[a] = _dot(mix[columns[start + a]], target)
                for b in range(a + 1):
                    system[a, b] = -_dot(mix[columns[start + a]], mix[columns[start + b]])
                system[a, a] += 1 / unique[columns[start + a]]
            _solve(system, solution, count)
            for a in range(count):
                values[start + a] += solution[a]
        else:
            system[:] = 0
            for a in range(size):
                system[a, a] = 1
                for column in columns[start:stop]:
                    for b in range(a + 1):
                        system[a, b] -= unique[column] * mix[column, a] * mix[column, b]
            _solve(system, target, size)
            for cell in range(start, stop):
                values[cell] += unique[columns[cell]] * _dot(mix[columns[cell]], target)
        start = stop


@compiled_helper
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


@compiled_helper
def _solve(lower: Array, vector: Array, size: int) -> None:
    """In place, by elimination, for the leading block of a symmetric matrix."""
    for a in range(size - 1, 0, -1):
        for b in range(a):
            ratio = lower[a, b] / lower[a, a]
            vector[b] -= ratio * vector[a]
            for c in range(b + 1):
                lower[b, c] -= ratio * lower[a, c]
    for a in range(size):
        for b in range(a):
            vector[a] -= lower[a, b] * vector[b]
        vector[a] /= lower[a, a]


@compiled
def expected_values(rows: Array, columns: Array, regressors: Array, effects: Array) -> Array:
    """`regressors @ effects.T`, at these cells only."""
    values = np.zeros(len(rows))
    for cell in range(len(rows)):
        for term in range(regressors.shape[1]):
            values[cell] += regressors[rows[cell], term] * effects[columns[cell], term]
    return values
