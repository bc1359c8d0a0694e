"""How loops are compiled, and an exponential that vectorises inside them."""

import math
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])

LOG2_E = math.log2(math.e)
_LONGEST_WAIT_SECONDS = 30
# Sums may be reordered so that they vectorise, but infinity and NaN keep their meaning.
_OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


def compiled(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the machine code on disk."""
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, as on many clusters
        return cast(Function, numba.njit(**_OPTIONS)(function))
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        dispatcher.compile = partial(_compile_in_turn, dispatcher, dispatcher.compile)
    return cast(Function, dispatcher)


def _compile_in_turn(dispatcher: Any, compile_: Callable[[Any], Any], signature: Any) -> Any:
    """Workers that start together wait for one of them to compile, and then read its code."""
    code = dispatcher.py_func.__code__
    types = normalize_signature(signature)[0]
    source = Path(code.co_filename)  # which is no file if the package came as a zip archive
    identity = f"{types} {source.is_file() and source.stat().st_mtime} {numba.__version__}"
    stem = Path(dispatcher.stats.cache_path, code.co_name)
    mark = Path(f"{stem}-{zlib.crc32(identity.encode()):x}.done")
    if mark.exists():
        return compile_(signature)
    from filelock import FileLock  # only a first run needs it

    # Numba's own lock comes first, as it does where one loop calls another.
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # without the lock, work is only repeated
            stack.enter_context(FileLock(f"{stem}.lock", timeout=_LONGEST_WAIT_SECONDS))
        entry_point = compile_(signature)
        with suppress(OSError):
            mark.touch()
        return entry_point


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
