"""How loops are compiled, and an exponential that vectorises inside them."""

import inspect
import math
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, is_jitted, overload

Function = TypeVar("Function", bound=Callable[..., Any])

LOG2_E = math.log2(math.e)
_LONGEST_WAIT_SECONDS = 30
_LAYOUT_FLAGS = 0x0503  # C-contiguous, Fortran-contiguous, aligned and writeable
# Sums may be reordered so that they vectorise, but infinity and NaN keep their meaning.
_OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


def compiled_helper(function: Function) -> Function:
    """A function that only compiled code calls, and so is cached as a part of that."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def compiled(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the machine code on disk."""
    by_types: dict[Any, Callable[..., Any]] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if (key := _type_key(arguments)) not in by_types:
            by_types[key] = _compile(function, tuple(map(numba.typeof, arguments)))
        return by_types[key](*arguments)

    return cast(Function, call)


def _type_key(value: Any) -> Any:
    """Tells apart what `numba.typeof` does, in a hundredth of its time."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
    return tuple(map(_type_key, value)) if isinstance(value, tuple) else type(value)


def _compile(function: Any, types: tuple[Any, ...]) -> Any:
    """Workers that start together wait for one of them to compile, and then read its code."""
    # Numba names its files after the function, and watches only the function's own source file.
    # A name for each version and each signature keeps out stale code and racing writers.
    identity = zlib.crc32(f"{types}{_source_with_helpers(function.__module__)}".encode())
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{identity:x}"
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(named)
        with _in_turn(Path(dispatcher.stats.cache_path, named.__qualname__)):
            dispatcher.compile(types)
    except (RuntimeError, OSError):  # no folder is writable, as on many clusters
        return numba.njit(**_OPTIONS)(function)
    return dispatcher


@cache
def _source_with_helpers(module_name: str) -> str:
    module = sys.modules[module_name]
    helpers = {value.__module__ for value in vars(module).values() if is_jitted(value)}
    others = sorted({__name__, *helpers} - {module_name})
    return inspect.getsource(module) + "".join(map(_source_with_helpers, others))


@contextmanager
def _in_turn(stem: Path) -> Iterator[None]:
    if (done := Path(f"{stem}.done")).exists():
        yield
        return
    from filelock import FileLock  # only a first run needs it

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # without the lock, work is only repeated
            stack.enter_context(FileLock(f"{stem}.lock", timeout=_LONGEST_WAIT_SECONDS))
        yield
        done.touch()


def compiled_by_type(choose: Function) -> Function:
    """For use in compiled loops: `choose` gets the arguments' types, and returns the function."""
    overload(choose, jit_options=_OPTIONS, strict=False)(choose)
    return choose


def exp2(power: Any) -> Any:
    """`2 ** power` for `power` <= 0. Compiled code flushes results near underflow to 0."""
    return np.exp2(power)


@overload(exp2, jit_options={"fastmath": {"contract"}})
def _compiled_exp2(power: Any) -> Any:
    real: Any
    whole: Any
    if power == numba.float32:
        real, whole, mantissa, bias, floor, degree = np.float32, np.int32, 23, 127, -100, 5
    else:
        real, whole, mantissa, bias, floor, degree = np.float64, np.int64, 52, 1023, -900, 11
    # 2^f = 1 + f q(f) on [-1/2, 1/2], which makes 2^0 exactly 1.
    quotient = np.polynomial.Chebyshev.interpolate(
        lambda f: math.log(2) * np.exp2(f / 2) * np.sinc(f * math.log(2) / 2j / np.pi).real,
        degree - 1,
        domain=[-0.5, 0.5],
    )
    terms = tuple(real(t) for t in quotient.convert(kind=np.polynomial.Polynomial).coef[::-1])
    # Adding this rounds to an integer and leaves the biased exponent in the low bits.
    rounder = real(1.5 * 2**mantissa + bias)

    def implementation(power: Any) -> Any:
        rounded = real(power + rounder)
        fraction = power - (rounded - rounder)
        series = terms[0]
        for index in range(1, degree):
            series = series * fraction + terms[index]
        scale = whole(rounded.view(whole) << mantissa).view(real)
        return (series * fraction + real(1)) * scale if power > real(floor) else real(0)

    return implementation


def _smaller(typing_context: Any, first: Any, second: Any) -> Any:
    """The minimum of two floats that are not NaN. Unlike `min`, it vectorises in a loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered("<", *values, flags=flags), *values, flags=flags)

    return first(first, first), generate


def _multiply_add(typing_context: Any, first: Any, second: Any, third: Any) -> Any:
    """`a * b + c` as one instruction, even where the compiler would rather share `a * b`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        shape = ir.FunctionType(kind, [kind] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [kind], shape)
        return builder.call(function, values, fastmath=("reassoc", "nsz", "contract"))

    return first(first, first, first), generate


smaller: Any = intrinsic(_smaller)
multiply_add: Any = intrinsic(_multiply_add)
