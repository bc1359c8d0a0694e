"""One BLAS thread for each running task."""

import threading
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController


@cache
def _pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas(AbstractContextManager[None]):
    """Holds while any thread is inside. Plain contexts would race on exit."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._limiter = _pools().limit(limits=1)
                _yield_control()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._limiter.restore_original_limits()
                _yield_control()


def _yield_control() -> None:
    """Let any thread set the next limit. threadpoolctl keeps that right until a `with` ends."""
    with _pools().limit(limits=None):
        pass


single_threaded_blas = _SingleThreadedBlas()
