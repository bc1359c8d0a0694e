"""In-place matrix products that release the GIL.

SciPy's Python wrappers hold the GIL and copy strided input, and NumPy has no triangular or
accumulating product. These call SciPy's own BLAS, which also keeps NumPy's second thread pool
from competing with it. Triangular matrices are lower triangular throughout.
"""

import ctypes
from functools import cache, lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba.extending import get_cython_function_address

from distmv._utils.arrays import Array, Rows, spans

# Below this many multiplications, NumPy is on one thread and quicker to call.
_SMALL_PRODUCT = 2**17


@cache
def routine_address(name: str, kind: str) -> int:
    """`kind` is "f" or "d", for float32 or float64."""
    module = "cython_lapack" if name in ("potrf", "trtri", "syevx") else "cython_blas"
    prefix = {"f": "s", "d": "d"}[kind]
    return int(get_cython_function_address(f"scipy.linalg.{module}", prefix + name))


@cache
def _routine(name: str, kind: str, n_arguments: int) -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(routine_address(name, kind))


def _call(name: str, dtype: Any, *arguments: Any) -> None:
    """Call a Fortran routine; a matrix stands for its pointer and its leading dimension."""
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != dtype or not _is_column_major(argument):
                raise TypeError(f"{name} needs {dtype} matrices with one contiguous axis")
            (height, width), stride = argument.shape, argument.strides[1] // argument.itemsize
            leading = max(stride if width > 1 else 1, height, 1)
            pointers += argument.ctypes.data, _pointer(leading, "i")
        elif isinstance(argument, int | float):
            pointers.append(_pointer(argument, "i" if isinstance(argument, int) else dtype.char))
        else:
            pointers.append(argument)
    _routine(name, dtype.char, len(pointers))(*pointers)


@lru_cache(maxsize=4096)
def _pointer(value: float, kind: str) -> Any:
    """Fortran takes every number by reference, and never writes to these."""
    kinds: dict[str, Any] = {"i": ctypes.c_int, "f": ctypes.c_float, "d": ctypes.c_double}
    return ctypes.byref(kinds[kind](value))


def _is_column_major(matrix: Array) -> bool:
    (height, width), (down, across) = matrix.shape, matrix.strides
    size = matrix.itemsize
    return matrix.size == 0 or bool(
        (height == 1 or down == size)
        and (width == 1 or (across >= height * size and across % size == 0))
    )


def _operand(matrix: Array) -> tuple[Array, bool]:
    """The matrix as Fortran sees it, and whether that is its transpose."""
    if _is_column_major(matrix):
        return matrix, False
    return (matrix if _is_column_major(matrix.T) else np.ascontiguousarray(matrix)).T, True


def _flag(transposed: bool) -> bytes:
    return b"T" if transposed else b"N"


def _triangle(transposed: bool) -> bytes:
    return b"U" if transposed else b"L"


def matmul(
    a: Array, b: Array, out: Array | None = None, *, scale: float = 1.0, add: bool = False
) -> Array:
    """`out = scale * a @ b`, or `out += ...` with `add`."""
    if a.shape[1] != b.shape[0] or (out is not None and out.shape != (len(a), b.shape[1])):
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
    plain = scale == 1 and not add and (out is None or out.dtype == a.dtype == b.dtype)
    if plain and a.size * b.shape[1] < _SMALL_PRODUCT:
        return np.matmul(a, b, out=out)
    if out is None:
        out = np.empty((a.shape[0], b.shape[1]), np.result_type(a, b))
    if not _is_column_major(out) and _is_column_major(out.T):
        return matmul(b.T, a.T, out.T, scale=scale, add=add).T
    left, flip_left = _operand(a.astype(out.dtype, copy=False))
    right, flip_right = _operand(b.astype(out.dtype, copy=False))
    _call(
        "gemm", out.dtype, _flag(flip_left), _flag(flip_right), *out.shape, a.shape[1],
        float(scale), left, right, float(add), out,
    )  # fmt: skip
    return out


def add_gram(rows: Array, out: Array, scale: float = 1.0) -> None:
    """Add `scale * rows @ rows.T` to the lower triangle of the column-major `out`."""
    operand, flipped = _operand(rows)
    _call("syrk", out.dtype, b"L", _flag(flipped), *rows.shape, float(scale), operand, 1.0, out)


def mirror(matrix: Array) -> None:
    """Copy the lower triangle onto the upper, in strips that stay in cache."""
    for strip in spans(len(matrix), 64):
        corner = np.tril(matrix[strip, strip])
        matrix[strip, strip] = corner + np.tril(corner, -1).T
        matrix[strip, strip.stop :] = matrix[strip.stop :, strip].T


def _triangular(name: str, lower: Array, target: Array, transpose: bool) -> Array:
    factor, flipped = _operand(lower)
    # A row-major target is its own transpose to Fortran, so the factor acts from the right.
    from_right = not _is_column_major(target)
    operand = target.T if from_right else target
    _call(
        name, target.dtype, b"R" if from_right else b"L", _triangle(flipped),
        _flag(flipped ^ transpose ^ from_right), b"N", *operand.shape, 1.0, factor, operand,
    )  # fmt: skip
    return target


def triangular_multiply(lower: Array, target: Array, *, transpose: bool = False) -> Array:
    """Overwrite `target` with `lower @ target`, or with `lower.T @ target`."""
    return _triangular("trmm", lower, target, transpose)


def triangular_solve(lower: Array, target: Array, *, transpose: bool = False) -> Array:
    """Overwrite `target` with `lower⁻¹ target`, or with `lower⁻ᵀ target`."""
    return _triangular("trsm", lower, target, transpose)


def cholesky(matrix: Array) -> bool:
    """Overwrite the lower triangle with its factor; false if it is not positive definite."""
    operand, flipped = (matrix, False) if _is_column_major(matrix) else (matrix.T, True)
    status = ctypes.c_int(0)
    _call("potrf", matrix.dtype, _triangle(flipped), len(matrix), operand, ctypes.byref(status))
    return status.value == 0


def invert_triangular(lower: Array) -> Array:
    """Overwrite a factor that has no zero on its diagonal with its inverse."""
    operand, flipped = (lower, False) if _is_column_major(lower) else (lower.T, True)
    status = ctypes.byref(ctypes.c_int(0))
    _call("trtri", lower.dtype, _triangle(flipped), b"N", len(lower), operand, status)
    return lower


def leading_eigenvectors(matrix: Array, count: int) -> Array:
    """Those of the largest eigenvalues, in falling order. It overwrites the float64 matrix."""
    size, found, status = len(matrix), ctypes.c_int(0), ctypes.c_int(0)
    vectors, values = np.zeros((size, count), order="F"), np.empty(size)
    work, whole = np.empty(40 * size), np.empty(6 * size, np.int32)
    places = [
        ctypes.c_void_p(part.ctypes.data) for part in (values, work, whole, whole[5 * size :])
    ]
    _call(
        "syevx", matrix.dtype, b"V", b"I", b"L", size, _operand(matrix)[0], 0.0, 0.0,
        size - count + 1, size, 0.0, ctypes.byref(found), places[0], vectors, places[1], len(work),
        *places[2:], ctypes.byref(status),
    )  # fmt: skip
    return vectors[:, ::-1]


def times(rows: Rows, matrix: Array) -> Array:
    """`rows @ matrix`, in the precision of the rows."""
    matrix = matrix.astype(rows.dtype, copy=False)
    return np.asarray(rows @ matrix) if sp.issparse(rows) else matmul(rows, matrix)
