"""Temporary arrays that a task uses again from tile to tile.

Dask starts its workers so that every array above 128 KiB goes back to the system when it is freed.
A new array for each tile would fault its pages in afresh, which takes a fifth of a pass.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distmv._utils.arrays import Array

_thread = threading.local()


@contextmanager
def reusing_scratch() -> Iterator[None]:
    """Within it, this thread's `scratch` arrays share their memory by purpose."""
    outer, _thread.buffers = getattr(_thread, "buffers", None), {}
    try:
        yield
    finally:
        _thread.buffers = outer


def scratch(purpose: str, shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array, which is valid until the next call with the same purpose."""
    if (buffers := getattr(_thread, "buffers", None)) is None:
        return np.empty(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if purpose not in buffers or buffers[purpose].size < size:
        buffers[purpose] = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, buffers[purpose])
