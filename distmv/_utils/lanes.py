"""A cache line of floats as one value in compiled loops: 16 of float32, or 8 of float64.

Numba vectorises only loops, and so keeps in memory a short row that could stay in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from distmv._utils.arrays import Array
from distmv._utils.jit import compiled_helper

LINE_BYTES = 64


def line_table(n_rows: int, dtype: Any) -> Array:
    """Zeros, of which each row is one cache line."""
    memory = np.zeros((n_rows + 1) * LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return np.asarray(memory[start : start + n_rows * LINE_BYTES].view(dtype).reshape(n_rows, -1))


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        vector = ir.VectorType(element, 8 * LINE_BYTES // kind.dtype.bitwidth)
        super().__init__(manager, kind, vector)  # type: ignore[no-untyped-call]


def _line(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, values[0])
    lanes = context.get_value_type(_Lanes(signature.args[0].dtype))
    return builder.gep(table.data, [builder.mul(values[1], values[1].type(lanes.count))]), lanes


def _load(typing_context: Any, table: Any, row: Any) -> Any:
    """A row of a `line_table`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, lanes = _line(context, builder, signature, values)
        return builder.load(builder.bitcast(pointer, lanes.as_pointer()), align=4)

    return _Lanes(table.dtype)(table, types.intp), generate


def _store(typing_context: Any, table: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, lanes = _line(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, lanes.as_pointer()), align=4)

    return types.none(table, types.intp, _Lanes(table.dtype)), generate


def _prefetch(typing_context: Any, table: Any, row: Any) -> Any:
    """Start to bring a row into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(_line(context, builder, signature, values)[0], cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # to read, as data

    return types.none(table, types.intp), generate


def _times(typing_context: Any, factor: Any, value: Any) -> Any:
    """Lane by lane, or by one number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = values
        if factor != value:
            zeros = ir.Constant(ir.VectorType(cgutils.int32_t, second.type.count), None)
            first = builder.insert_element(second, first, cgutils.int32_t(0))
            first = builder.shuffle_vector(first, first, zeros)
        return builder.fmul(first, second, flags=("contract",))

    return value(value if factor == value else value.dtype, value), generate


def _plus(typing_context: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=("contract",))

    return first(first, first), generate


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
prefetch: Any = intrinsic(_prefetch)
times: Any = intrinsic(_times)
_sum: Any = intrinsic(_plus)


@compiled_helper
def plus_multiple(total: Any, factor: Any, value: Any) -> Any:
    return _sum(total, times(factor, value))
