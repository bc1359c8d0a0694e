"""One BLAS thread for each running task."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
_limiter: Any = None


@cache
def _pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _yield_control() -> None:
    """Let any thread set the next limit. threadpoolctl keeps that right until a `with` ends."""
    with _pools().limit(limits=None):
        pass


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS while any thread is inside. Overlapping plain limits would race on exit."""
    global _holders, _limiter
    with _lock:
        if _holders == 0:
            _limiter = _pools().limit(limits=1)
            _yield_control()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limiter.restore_original_limits()
                _yield_control()
