"""Process-wide settings that threads share, such as one BLAS thread for each running task."""

import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController


class WhileAnyThread(AbstractContextManager[None], ABC):
    """A setting that holds while any thread is inside. Plain contexts would race on exit."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    def __enter__(self) -> None:
        with self.lock:
            if self.holders == 0:
                self.begin()
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                self.end()


@cache
def _pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas(WhileAnyThread):
    def begin(self) -> None:
        self._limiter = _pools().limit(limits=1)
        _yield_control()

    def end(self) -> None:
        self._limiter.restore_original_limits()
        _yield_control()


def _yield_control() -> None:
    """Let any thread set the next limit. threadpoolctl keeps that right until a `with` ends."""
    with _pools().limit(limits=None):
        pass


single_threaded_blas = _SingleThreadedBlas()
