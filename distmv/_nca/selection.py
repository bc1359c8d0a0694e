"""Finds the columns that tell something of the classes, alone or together with others."""

import math
from dataclasses import replace

import numpy as np
import scipy.optimize
import scipy.sparse as sp
import scipy.special
import scipy.stats

from distmv._linalg.blas import matmul
from distmv._nca.data.rows import Block
from distmv._nca.pairs.softmax import FAR, differentiate, weight_of
from distmv._nca.start import class_sums
from distmv._utils.arrays import Array, Rows, dense, tiles
from distmv._utils.jit import LOG2_E, compiled

_FALSE_DISCOVERY_RATE = 0.05
_MOST_DENSE_CELLS, _MOST_BINS, _ROWS_PER_BIN = 2_000_000, 20, 25
# Columns are weighed together on as many rows as keep pairs × columns within this.
_JOINT_TERMS, _MOST_JOINT_ROWS, _WIDEST_JOINT = 4e8, 4000, 2000
_JOINT_STEPS = 20
# The slope of a useless column's weight is noise, of about √rows. The penalty is a multiple of it.
_NOISE_SLOPES = 1.0
_LEAST_WEIGHT = 0.1  # of the largest
# Relative to the mean, so that a column that is useful only with others can still be found.
_LEAST_RELEVANCE = 0.05


def useful_columns(block: Block) -> Array:
    """The sorted numbers of the columns that are useful alone, or that NCA gives a weight."""
    useful = useful_alone(block)
    if block.rows.shape[1] <= _WIDEST_JOINT and not useful.all():
        n_rows = min(int(math.sqrt(_JOINT_TERMS / len(useful))), _MOST_JOINT_ROWS)
        useful |= _joint_weights(_centred(block.take(slice(n_rows)))) > 0
    return np.flatnonzero(useful)


def useful_alone(block: Block) -> Array:
    """Marks the columns whose mean, spread or shape differs by class, and always the best one."""
    tests = [_analysis_of_variance(block.rows, block.labels)]
    if (width := block.rows.shape[1]) <= _WIDEST_JOINT:
        some = _centred(block.take(slice(_MOST_DENSE_CELLS // width)))
        tests.append(_analysis_of_variance(np.abs(some.rows), some.labels))
        tests.append(_test_of_histograms(some.rows, some.labels))
    pvalues = np.minimum(len(tests) * np.min(tests, axis=0), 1)
    useful = scipy.stats.false_discovery_control(pvalues) < _FALSE_DISCOVERY_RATE
    useful[np.min(tests, axis=0).argmin()] = True
    return np.asarray(useful)


def relevance(block: Block) -> Array:
    """Weights for the columns, of mean square 1, by how much of each the classes explain."""
    explained, (between, within) = _explained_shares(block.rows, block.labels)
    by_chance = between / (between + within)
    shares = np.maximum(explained - by_chance, 0)
    shares += _LEAST_RELEVANCE * shares.mean() or 1
    return np.asarray(np.sqrt(shares / shares.mean()))


def _centred(block: Block) -> Block:
    rows = dense(block.rows).astype(np.float32)
    rows -= rows.mean(axis=0, dtype=np.float64)
    return replace(block, rows=rows, log_weights=block.log_weights.astype(np.float32))


def _analysis_of_variance(rows: Rows, labels: Array) -> Array:
    """For each column, the p-value of the F test that all classes have one mean."""
    explained, freedom = _explained_shares(rows, labels)
    return np.asarray(scipy.special.betaincc(*freedom / 2, explained))


def _test_of_histograms(rows: Array, labels: Array) -> Array:
    """For each standardised column, the p-value of the G test that all classes share its shape."""
    classes, labels = np.unique(labels, return_inverse=True)
    n_bins, width = min(len(labels) // (_ROWS_PER_BIN * len(classes)), _MOST_BINS), rows.shape[1]
    if n_bins < 4:
        return np.ones(width)
    bins = np.minimum(n_bins * scipy.special.ndtr(rows), n_bins - 1).astype(np.int32)
    cells = (bins + n_bins * np.arange(width)) * len(classes) + labels[:, None]
    counts = np.bincount(cells.ravel(), minlength=width * n_bins * len(classes))
    counts = counts.reshape(width, n_bins, len(classes))
    in_bins = counts.sum(axis=2, keepdims=True)
    expected = in_bins * np.bincount(labels) / len(labels)
    freedom = np.maximum(((in_bins > 0).sum(axis=(1, 2)) - 1) * (len(classes) - 1), 1)
    statistic = 2 * scipy.special.rel_entr(counts, expected).sum(axis=(1, 2))
    return np.asarray(scipy.special.chdtrc(freedom, np.maximum(statistic, 0)))


def _explained_shares(rows: Rows, labels: Array) -> tuple[Array, Array]:
    """Each column's share of variance between classes; the degrees of freedom there and within."""
    classes, labels = np.unique(labels, return_inverse=True)
    sums = class_sums(rows, labels, len(classes))
    sums, sizes = sums[:, :-1], sums[:, -1:]
    squares = (rows.power(2) if sp.issparse(rows) else np.square(rows)).sum(axis=0, dtype=float)
    of_mean = sums.sum(axis=0) ** 2 / len(labels)
    total, between = squares - of_mean, (sums**2 / sizes).sum(axis=0) - of_mean
    explained = np.divide(between, total, out=np.zeros(len(total)), where=total > 1e-5 * squares)
    freedom = np.maximum([len(classes) - 1, len(labels) - len(classes)], 1)
    return np.clip(explained, 0, 1), freedom


def _joint_weights(block: Block) -> Array:
    """NCA with the distance Σₖ vₖ (xᵢₖ - xⱼₖ)², less a penalty on Σ vₖ that leaves most at 0."""
    (n_rows, width), squares = block.rows.shape, np.square(block.rows)
    penalty = _NOISE_SLOPES * math.sqrt(np.square(block.weights).sum())

    def loss(weights: Array) -> tuple[float, Array]:
        (used,) = np.nonzero(weights)
        points = block.rows[:, used] * np.sqrt(LOG2_E * weights[used], dtype=np.float32)
        norms, value, slope = np.einsum("ij,ij->i", points, points), 0.0, np.zeros(width)
        marks = block.labels, block.copies, block.log_weights
        for tile in tiles(n_rows, 4 * n_rows, 2**20):
            pairs = matmul(points[tile], points.T)
            value += _to_slopes(pairs, norms, tile.start, *marks)
            # A row's slopes sum to 0, so its own square drops out of Σⱼ wᵢⱼ (xᵢₖ - xⱼₖ)².
            slope += matmul(pairs.sum(axis=0)[None], squares)[0]
            slope -= 2 * np.einsum("ij,ij->j", block.rows[tile], matmul(pairs, block.rows))
        return (penalty * weights.sum() - value) / n_rows, (penalty - slope) / n_rows

    found = scipy.optimize.minimize(
        loss,
        np.full(width, min(4 / width, 1)),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0, np.inf),
        options={"maxiter": _JOINT_STEPS, "ftol": 1e-4},
    )
    return np.where(found.x > _LEAST_WEIGHT * found.x.max(), found.x, 0)


@compiled
def _to_slopes(
    products: Array, norms: Array, first: int, labels: Array, copies: Array, log_weights: Array
) -> float:
    """Turn inner products into the derivatives of Σ pᵢ by the distances, and return Σ pᵢ."""
    total, far, two = 0.0, np.float32(FAR), np.float32(2)
    for row in range(len(products)):
        values, own, weight = products[row], first + row, weight_of(log_weights, first + row)
        for j in range(len(values)):
            values[j] = far if copies[j] == copies[own] else norms[j] - two * values[j]
        total += differentiate(values, labels, labels[own], False, log_weights, weight)[0]
    return total
