"""Stochastic neighbours, pᵢⱼ ∝ exp(-‖zᵢ - zⱼ‖²), in loops that vectorise.

Points arrive multiplied by `BASE_TWO`, which makes pᵢⱼ ∝ 2^(-distance). Distances come from
differences, not from products, so float32 keeps its digits however far apart the classes are.
Two points of the same `copies` number, such as a point and itself, are never neighbours.
A point of weight w stands for w such copies. `log_weights` are in base 2, and empty if all are 1.
"""

import math

import numpy as np

from distmv._knn.boxes import padded_width
from distmv._utils.arrays import Array
from distmv._utils.jit import LOG2_E, compiled, compiled_helper, exp2, multiply_add, smaller

BASE_TWO = math.sqrt(LOG2_E)
FAR = 1e37
# A strip of rows meets a panel of points at a time, which keeps both in the first-level cache.
_STRIP, _PANEL = 8, 512
# Smaller classes than this are not worth a vector loop each.
_LEAST_VECTOR_CLASS = 12


def as_columns(points: Array) -> Array:
    """Points as the columns of an array of 2 + 4k rows, the steps in which distances are summed."""
    n_components = points.shape[1]
    columns = np.zeros((padded_width(n_components), len(points)), points.dtype)
    columns[:n_components] = points.T
    return columns


@compiled_helper
def _distances(points: Array, own_copies: Array, columns: Array, copies: Array, out: Array) -> None:
    """Squared distances from a strip of `points` to all `columns`."""
    far = out.dtype.type(FAR)
    for low in range(0, len(copies), _PANEL):
        high = min(low + _PANEL, len(copies))
        z0, z1, others = columns[0, low:high], columns[1, low:high], copies[low:high]
        for row in range(len(points)):
            sums, x0, x1, copy = out[row, low:high], points[row, 0], points[row, 1], own_copies[row]
            for j in range(len(sums)):
                distance = (x0 - z0[j]) ** 2 + (x1 - z1[j]) ** 2
                sums[j] = far if others[j] == copy else distance
        for k in range(2, len(columns), 4):
            z0, z1 = columns[k, low:high], columns[k + 1, low:high]
            z2, z3 = columns[k + 2, low:high], columns[k + 3, low:high]
            for row in range(len(points)):
                sums = out[row, low:high]
                x0, x1 = points[row, k], points[row, k + 1]
                x2, x3 = points[row, k + 2], points[row, k + 3]
                for j in range(len(sums)):
                    sums[j] += (
                        (x0 - z0[j]) ** 2
                        + (x1 - z1[j]) ** 2
                        + (x2 - z2[j]) ** 2
                        + (x3 - z3[j]) ** 2
                    )


@compiled_helper
def differentiate(
    values: Array, labels: Array, label: int, logarithm: bool, log_counts: Array, weight: float
) -> tuple[float, float]:
    """Turn one point's distances into the objective's derivatives by them, in place.

    Returns the point's term, pᵢ or log pᵢ, and its perplexity, all times its `weight`. With no
    classmate the term is 0. If there are `log_counts`, entry j stands for 2^log_counts[j] points.
    """
    for j in range(len(log_counts)):
        values[j] -= log_counts[j]
    real = values.dtype.type
    far, zero = real(FAR), real(0)
    nearest, nearest_mate = far, far
    for j in range(len(values)):
        nearest = smaller(nearest, values[j])
        nearest_mate = smaller(nearest_mate, values[j] if labels[j] == label else far)
    if nearest == far:
        values[:] = zero
        return 0.0, 0.0
    has_mate = nearest_mate < far
    if not has_mate:
        nearest_mate = nearest

    # Classmates are measured from the nearest of them, so that log pᵢ never underflows.
    mates, others, mate_powers, other_powers = zero, zero, zero, zero
    for j in range(len(values)):
        is_mate = labels[j] == label
        power = (nearest_mate if is_mate else nearest) - values[j]
        values[j] = chance = exp2(power)
        as_mate = chance if is_mate else zero
        as_other = chance - as_mate
        mates += as_mate
        others += as_other
        mate_powers += as_mate * power
        other_powers += as_other * power

    gap = np.float64(nearest) - nearest_mate
    handicap = 2.0**gap
    total = others + handicap * mates
    share = handicap * mates / total
    entropy = math.log2(total) - (other_powers + handicap * (mate_powers + gap * mates)) / total
    for j in range(len(log_counts)):
        entropy += values[j] * log_counts[j] * (handicap if labels[j] == label else 1) / total
    term, on_mates, on_others = 0.0, zero, zero
    if has_mate:
        term = math.log(mates / total) + gap / LOG2_E if logarithm else share
        slope = weight if logarithm else weight * share
        on_mates, on_others = real(-slope * others / total / mates), real(slope / total)
    for j in range(len(values)):
        values[j] *= on_mates if labels[j] == label else on_others
    return weight * term, weight * 2.0**entropy


@compiled_helper
def weight_of(log_weights: Array, point: int) -> float:
    return float(2.0 ** np.float64(log_weights[point])) if len(log_weights) else 1.0


@compiled_helper
def _pull(weights: Array, columns: Array, first: int, count: int, out: Array) -> None:
    """Add wᵢⱼ (zᵢ - zⱼ) to each point i of a strip, and take it from each point j."""
    zero, n_components = out.dtype.type(0), len(out)
    strip = np.zeros((n_components, _STRIP), out.dtype)
    for k in range(n_components):
        for row in range(count):
            strip[k, row] = columns[k, first + row]
    pulls = np.zeros((n_components, _STRIP))
    for low in range(0, columns.shape[1], _PANEL):
        high = min(low + _PANEL, columns.shape[1])
        for row in range(0, _STRIP, 4):
            w0, w1 = weights[row, low:high], weights[row + 1, low:high]
            w2, w3 = weights[row + 2, low:high], weights[row + 3, low:high]
            for k in range(n_components):
                z, pushed = columns[k, low:high], out[k, low:high]
                x0, x1, x2, x3 = (
                    strip[k, row],
                    strip[k, row + 1],
                    strip[k, row + 2],
                    strip[k, row + 3],
                )
                s0, s1, s2, s3 = zero, zero, zero, zero
                for j in range(len(z)):
                    g0, g1, g2, g3 = z[j] - x0, z[j] - x1, z[j] - x2, z[j] - x3
                    s0, s1 = multiply_add(w0[j], g0, s0), multiply_add(w1[j], g1, s1)
                    s2, s3 = multiply_add(w2[j], g2, s2), multiply_add(w3[j], g3, s3)
                    push = multiply_add(w1[j], g1, multiply_add(w0[j], g0, pushed[j]))
                    pushed[j] = multiply_add(w3[j], g3, multiply_add(w2[j], g2, push))
                pulls[k, row] += s0
                pulls[k, row + 1] += s1
                pulls[k, row + 2] += s2
                pulls[k, row + 3] += s3
    for k in range(n_components):
        for row in range(count):
            out[k, first + row] -= pulls[k, row]


@compiled_helper
def _aligned(like: Array, height: int) -> Array:
    """Zeros as wide as `like`, padded so that every row starts on a vector boundary."""
    return np.zeros((height, (like.shape[1] + 15) // 16 * 16), like.dtype)


@compiled
def all_pairs(
    given: Array,
    labels: Array,
    copies: Array,
    log_weights: Array,
    start: int,
    stop: int,
    logarithm: bool,
    n_components: int,
) -> tuple[float, float, Array]:
    """The summed terms and perplexities of the points from `start` to `stop`, among all points.

    `given` comes from `as_columns`. Also returns Σⱼ (wᵢⱼ + wⱼᵢ)(zᵢ - zⱼ) over those terms, for the
    first `n_components` coordinates, as the columns of an array.
    """
    n_points = given.shape[1]
    columns, values = _aligned(given, len(given)), _aligned(given, _STRIP)
    pulls, points = _aligned(given, n_components), np.zeros((_STRIP, len(given)), given.dtype)
    for k in range(len(given)):
        for j in range(n_points):
            columns[k, j] = given[k, j]
    terms, perplexities = 0.0, 0.0
    for first in range(start, stop, _STRIP):
        count = min(_STRIP, stop - first)
        for row in range(count):
            for k in range(len(columns)):
                points[row, k] = columns[k, first + row]
        _distances(points[:count], copies[first : first + count], columns, copies, values)
        for row in range(count):
            label, weight = labels[first + row], weight_of(log_weights, first + row)
            term, perplexity = differentiate(
                values[row, :n_points], labels, label, logarithm, log_weights, weight
            )
            terms, perplexities = terms + term, perplexities + perplexity
        values[count:] = 0
        _pull(values, columns, first, count, pulls)
    return terms, perplexities, pulls[:, :n_points]


@compiled
def class_votes(queries: Array, columns: Array, class_edges: Array, out: Array) -> Array:
    """Σⱼ 2^(nearest - distance) over each class, whose points lie together in `columns`.

    `out` starts at zero. Returns each query's `nearest` distance.
    """
    real = columns.dtype.type
    values, reaches = np.empty((_STRIP, columns.shape[1]), columns.dtype), np.empty(len(queries))
    nobody, copies = np.ones(_STRIP, np.int32), np.zeros(columns.shape[1], np.int32)
    labels = np.repeat(np.arange(out.shape[1]), class_edges[1:] - class_edges[:-1]).astype(
        np.uint32
    )
    for first in range(0, len(queries), _STRIP):
        strip = queries[first : first + _STRIP]
        _distances(strip, nobody, columns, copies, values)
        for row in range(len(strip)):
            weights, votes, nearest = values[row], out[first + row], real(np.inf)
            for j in range(len(weights)):
                nearest = smaller(nearest, weights[j])
            for j in range(len(weights)):
                weights[j] = exp2(nearest - weights[j])
            reaches[first + row] = nearest
            if len(weights) < _LEAST_VECTOR_CLASS * len(votes):
                for j in range(len(weights)):
                    votes[labels[j]] += weights[j]
                continue
            for label in range(len(votes)):
                members, total = weights[class_edges[label] : class_edges[label + 1]], real(0)
                for j in range(len(members)):
                    total += members[j]
                votes[label] = total
    return reaches
