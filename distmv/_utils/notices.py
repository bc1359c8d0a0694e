"""Warnings that point at the caller's line, or that travel back with a task's result."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_Notices = list[tuple[str, type[Warning]]]
_collecting: ContextVar[_Notices | None] = ContextVar("collecting", default=None)


class ChanceWarning(UserWarning):
    """Nothing that a fit found holds out better than chance."""


@contextmanager
def collected_warnings() -> Iterator[_Notices]:
    """Holds back this thread's `warn` calls. `warnings.catch_warnings` is not thread-safe."""
    notices: _Notices = []
    token = _collecting.set(notices)
    try:
        yield notices
    finally:
        _collecting.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (notices := _collecting.get()) is not None:
        notices.append((message, category))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("distmv."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
