"""Settings that hold only while distmv works, such as one BLAS thread for each running task."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController


class SharedSetting(AbstractContextManager[None]):
    """A process-wide setting that holds while any thread is inside. Plain contexts race on exit."""

    def __init__(self, change: Callable[[], Callable[[], object]]) -> None:
        """`change` makes the setting, and returns the function that undoes it."""
        self._change, self._lock = change, threading.Lock()
        self._holders: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._undo = self._change()
            self._holders.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            if not self._holders:
                self._undo()

    def _forget_other_threads(self) -> None:
        """A forked child has only the thread that forked."""
        self._lock, held = threading.Lock(), bool(self._holders)
        self._holders = [thread for thread in self._holders if thread == threading.get_ident()]
        if held and not self._holders:
            self._undo()


@cache
def _blas_pools(*, per_thread: bool) -> Any:
    """MKL, and OpenBLAS on OpenMP, keep a limit for each thread. The others have one for all."""
    pools = ThreadpoolController().select(user_api="blas")
    paths = [
        pool["filepath"]
        for pool in pools.info()
        if per_thread == (pool["internal_api"] == "mkl" or pool.get("threading_layer") == "openmp")
    ]
    return pools.select(filepath=paths)


def _limit_shared_pools() -> Callable[[], None]:
    pools = _blas_pools(per_thread=False)

    def let_any_thread_set_the_next() -> None:
        with pools.limit(limits=None):  # threadpoolctl keeps that right until a `with` ends
            pass

    def undo() -> None:
        limiter.restore_original_limits()
        let_any_thread_set_the_next()

    limiter = pools.limit(limits=1)
    let_any_thread_set_the_next()
    return undo


_shared_pools_limited = SharedSetting(_limit_shared_pools)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    pools = _blas_pools(per_thread=True)
    with _shared_pools_limited, pools.limit(limits=1) if len(pools) else nullcontext():
        yield
