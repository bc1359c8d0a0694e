"""Lets a worker reuse freed memory for as long as our tasks keep coming.

Dask starts its workers with a setting that makes glibc return every array above 128 KiB to the
system as it is freed. Each tile then faults its pages in afresh, which takes a fifth of a pass.
"""

import ctypes
import os
import platform
import threading
from functools import cache
from typing import Any

from distmv._blocks.threads import WhileAnyThread

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DASKS = {_M_TRIM_THRESHOLD: 2**16, _M_MMAP_THRESHOLD: 2**17}
# Tiles are reused. Blocks still go back to the system, since holding them would raise the peak.
_OURS = {_M_TRIM_THRESHOLD: 2**25, _M_MMAP_THRESHOLD: 2**23 + 2**12}
# The next task reads its rows before it is counted as running.
_LINGER_SECONDS = 1.0


@cache
def _glibc() -> Any:
    """The C library, if it has Dask's setting and no other. A user's own choice stays."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("MALLOC_")}
    if settings != {"MALLOC_TRIM_THRESHOLD_": str(_DASKS[_M_TRIM_THRESHOLD])}:
        return None
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class _Reuse(WhileAnyThread):
    _timer: threading.Timer | None = None

    def begin(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if _glibc() is not None:
            _set(_OURS)

    def end(self) -> None:
        if _glibc() is not None:
            self._timer = threading.Timer(_LINGER_SECONDS, self._restore)
            self._timer.daemon = True
            self._timer.start()

    def _restore(self) -> None:
        with self.lock:
            if self.holders == 0:
                _set(_DASKS)
                _glibc().malloc_trim(0)


def _set(thresholds: dict[int, int]) -> None:
    for option, value in thresholds.items():
        _glibc().mallopt(option, value)


reusing_freed_memory = _Reuse()
