"""Temporary arrays that a task uses again from tile to tile.

Dask starts its workers so that every array above 128 KiB goes back to the system when it is freed.
A new array for each tile would fault its pages in afresh, which takes a fifth of a pass.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from distmv._utils.arrays import Array

_buffers: ContextVar[dict[str, Array] | None] = ContextVar("buffers", default=None)


@contextmanager
def reusing_scratch() -> Iterator[None]:
    """Within it, this thread's `scratch` arrays share their memory by purpose."""
    token = _buffers.set({})
    try:
        yield
    finally:
        _buffers.reset(token)


def scratch(purpose: str, shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array, which is valid until the next call with the same purpose."""
    if (buffers := _buffers.get()) is None:
        return np.empty(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if purpose not in buffers or buffers[purpose].size < size:
        buffers[purpose] = np.empty(size, np.uint8)
    return buffers[purpose][:size].view(dtype).reshape(shape)
