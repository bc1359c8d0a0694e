"""Fills a row's missing cells from its other cells.

The columns follow a factor model, of covariance LLᵀ + Ψ and precision Ψ⁻¹ - UUᵀ. A fill is the
cell's expected value under it. It never draws on another view, which would link the two.
"""

from typing import Any

import numpy as np

from distmv._linalg.blas import matmul
from distmv._linalg.factorisations import solve_small
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._preparation.gaps import Gaps
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled, compiled_helper

_MOST_FACTORS, _LEAST_UNIQUE_SHARE = 10, 0.02
# A narrow view may have as many factors as columns, which is any covariance at all.
_WIDEST_UNRESTRICTED, _ROUNDS, _LEAST_VARIANCE = 128, 6, 1e-4

# Uᵀ, Ψ, and UUᵀ if the view is narrow.
Precision = tuple[Array, Array, Array]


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
    standardised[gaps.rows, gaps.columns] = 0
    fill_residuals(standardised, gaps.starts, gaps.columns, precision_parts(mix, unique))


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


def precision_parts(mix: Array, unique: Array) -> Precision:
    products = mix @ mix.T if len(mix) <= _WIDEST_UNRESTRICTED else np.empty((0, 0))
    return np.array(mix.T, order="C"), np.array(unique), products


@compiled
def fill_residuals(residuals: Array, starts: Array, columns: Array, precision: Precision) -> None:
    """In place, for rows r of mean 0 that have 0 in their gaps m, by the smaller of two systems.

    The fills are (Ψₘ⁻¹ - UₘUₘᵀ)⁻¹ UₘUᵀr = ΨₘUₘ (I - UₘᵀΨₘUₘ)⁻¹ Uᵀr.
    """
    factors, unique, products = precision
    size = len(factors)
    system, target = np.empty((size, size)), np.empty(size)
    for row in range(len(residuals) if size else 0):
        first, count = starts[row], starts[row + 1] - starts[row]
        if len(products) and count <= size:
            for a in range(count):
                column = np.uint64(columns[first + a])
                target[a] = _dot(products, column, residuals, row)
                for b in range(a + 1):
                    system[a, b] = -products[column, np.uint64(columns[first + b])]
                system[a, a] += 1 / unique[column]
            solve_small(system, target, count)
            for a in range(count):
                residuals[row, columns[first + a]] = target[a]
        elif count:
            gaps = columns[first : first + count]
            for a in range(size):
                target[a] = _dot(factors, a, residuals, row)
                for b in range(a + 1):
                    total = 1.0 * (a == b)
                    for gap in gaps:
                        total -= unique[gap] * factors[a, gap] * factors[b, gap]
                    system[a, b] = total
            solve_small(system, target, size)
            for gap in gaps:
                for a in range(size):
                    residuals[row, gap] += unique[gap] * factors[a, gap] * target[a]


@compiled_helper
def _dot(first: Array, i: Any, second: Array, j: int) -> float:
    total = 0.0
    for place in range(first.shape[1]):
        total += first[np.uint64(i), place] * second[np.uint64(j), place]
    return total
