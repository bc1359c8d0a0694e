"""The truncated objective's sum over each point's list of neighbours. See `softmax` for the terms.

A point has too few coordinates for the compiler to vectorise a loop over them. So points are padded
to whole vectors, and the two innermost loops are written as vector instructions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from distmv._nca.pairs.softmax import FAR, differentiate, weight_of
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled

_LANES, _LINE_BYTES = 8, 64
_FLAGS = ("contract",)


def zero_vectors(shape: tuple[int, ...], dtype: Any) -> Array:
    """Rows of at least this width, in whole vectors of which none spans two lines of the cache."""
    width = shape[1] + -shape[1] % _LANES
    room = np.zeros(shape[0] * width + _LINE_BYTES, dtype)
    first = -room.ctypes.data % _LINE_BYTES // room.itemsize
    return room[first : first + shape[0] * width].reshape(shape[0], width)


def as_vectors(points: Array) -> Array:
    padded = zero_vectors(points.shape, points.dtype)
    padded[:, : points.shape[1]] = points
    return padded


class _Row:
    """Emits reads and writes of one row of a C-ordered matrix, a vector at a time."""

    def __init__(self, context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> None:
        array, self.builder = context.make_array(kind)(context, builder, matrix), builder
        self.width = builder.extract_value(array.shape, 1)
        self.vector = ir.VectorType(context.get_data_type(kind.dtype), _LANES)
        self._start = builder.gep(array.data, [builder.mul(row, self.width)])

    @contextmanager
    def each_vector(self) -> Iterator[Any]:
        zero, step = self.width.type(0), self.width.type(_LANES)
        with cgutils.for_range_slice(self.builder, zero, self.width, step) as (column, _):
            yield column

    def _place(self, column: Any) -> Any:
        return self.builder.bitcast(
            self.builder.gep(self._start, [column]), self.vector.as_pointer()
        )

    def __getitem__(self, column: Any) -> Any:
        return self.builder.load(self._place(column), align=4)

    def __setitem__(self, column: Any, value: Any) -> None:
        self.builder.store(value, self._place(column), align=4)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), _LANES)(lanes))


def _squared_distance(typing_context: Any, points: Any, i: Any, j: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ours, theirs = (_Row(context, builder, points, values[0], row) for row in values[1:])
        sums = cgutils.alloca_once_value(builder, ours.vector(None))
        with ours.each_vector() as k:
            gap = builder.fsub(ours[k], theirs[k])
            square = builder.fmul(gap, gap, flags=_FLAGS)
            builder.store(builder.fadd(builder.load(sums), square, flags=_FLAGS), sums)
        total = builder.load(sums)
        for step in (4, 2, 1):
            total = builder.fadd(
                total, _shuffled(builder, total, [n ^ step for n in range(_LANES)])
            )
        return builder.extract_element(total, ir.IntType(32)(0))

    return points.dtype(points, numba.intp, numba.intp), generate


def _add_force(typing_context: Any, points: Any, out: Any, i: Any, j: Any, slope: Any) -> Any:
    """Add `slope * (points[i] - points[j])` to `out[i]`, and take it from `out[j]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ours, theirs = (_Row(context, builder, points, values[0], row) for row in values[2:4])
        pulled, pushed = (_Row(context, builder, out, values[1], row) for row in values[2:4])
        first = builder.insert_element(ours.vector(None), values[4], ir.IntType(32)(0))
        slopes = _shuffled(builder, first, [0] * _LANES)
        with ours.each_vector() as k:
            force = builder.fmul(slopes, builder.fsub(ours[k], theirs[k]))
            pulled[k] = builder.fadd(pulled[k], force)
            pushed[k] = builder.fsub(pushed[k], force)
        return context.get_dummy_value()

    return numba.void(points, out, numba.intp, numba.intp, points.dtype), generate


squared_distance: Any = intrinsic(_squared_distance)
add_force: Any = intrinsic(_add_force)


@compiled
def listed_pairs(
    points: Array,
    labels: Array,
    log_weights: Array,
    start: int,
    neighbors: Array,
    log_counts: Array,
    logarithm: bool,
    out: Array,
) -> tuple[float, float]:
    """As `all_pairs`, among each point's listed neighbours (-1 for none), `as_vectors`."""
    real, count = points.dtype.type, neighbors.shape[1]
    values, their_labels = np.empty(count, points.dtype), np.empty(count, labels.dtype)
    felt, rounding = np.empty(count, np.uint32), real(np.finfo(points.dtype).eps)
    terms, perplexities, stand_for = 0.0, 0.0, log_counts.copy()
    for row in range(len(neighbors)):
        i = start + row
        for place in range(count):
            j = max(neighbors[row, place], 0)
            values[place], their_labels[place] = squared_distance(points, i, j), labels[j]
        for place in range(count):
            values[place] = values[place] if neighbors[row, place] >= 0 else real(FAR)
        for place in range(count if len(log_weights) else 0):
            stand_for[place] = log_counts[place] + log_weights[neighbors[row, place]]
        label, weight = labels[i], weight_of(log_weights, i)
        term, perplexity = differentiate(values, their_labels, label, logarithm, stand_for, weight)
        terms, perplexities = terms + term, perplexities + perplexity
        negligible, n_felt = real(0), np.uint64(0)
        for place in range(count):
            negligible += abs(values[place]) * rounding
        for place in range(count):
            felt[n_felt] = place
            n_felt += np.uint64(abs(values[place]) > negligible)
        for entry in range(n_felt):
            add_force(points, out, i, neighbors[row, felt[entry]], values[felt[entry]])
    return terms, perplexities
