"""Keeps the results of a fit's passes, so that a rerun of the fit replays them and goes on."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._utils.arrays import held_bytes

Entry = dict[str, Any]  # a digest of its `inputs`, and the `result` of its first `n_blocks`
# Every save writes all the entries, so a large journal is saved only now and then.
_ALWAYS_SAVED_BYTES, _WORK_PER_SAVE = 16 * 2**20, 10

_active: ContextVar["Journal | None"] = ContextVar("journal", default=None)


class Journal:
    def __init__(self, entries: list[Entry], save: Callable[[list[Entry]], None]) -> None:
        self._entries, self._save, self._position = entries, save, 0
        self._next_save = 0.0

    def resume(self, inputs: Any) -> Entry:
        """The next entry. If the fit has taken another path, even by rounding, the rest is void."""
        digest = hashlib.sha256()
        _digest_into(digest, inputs)
        known = [entry["inputs"] for entry in self._entries[self._position : self._position + 1]]
        if known != [digest.hexdigest()]:
            fresh = {"inputs": digest.hexdigest(), "n_blocks": 0, "result": None}
            self._entries[self._position :] = [fresh]
        self._position += 1
        return self._entries[self._position - 1]

    def record(self, entry: Entry, n_blocks: int, result: Any) -> None:
        entry.update(n_blocks=n_blocks, result=result)
        small = held_bytes([entry["result"] for entry in self._entries]) <= _ALWAYS_SAVED_BYTES
        if small or time.monotonic() >= self._next_save:
            start = time.monotonic()
            self._save(self._entries)
            self._next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - start)


@contextmanager
def journalled(journal: Journal | None) -> Iterator[None]:
    token = _active.set(journal)
    try:
        yield
    finally:
        _active.reset(token)


def resumed(inputs: Any, n_blocks: int, step: int, advance: Callable[[Any, slice], Any]) -> Any:
    """The total of a pass, where `advance(total, blocks)` adds some blocks to it, or to None.

    The total is made of lists, arrays and numbers. Under a journal it is kept every `step` blocks.
    """
    if (journal := _active.get()) is None:
        return advance(None, slice(0, n_blocks))
    entry = journal.resume(inputs)
    while (done := entry["n_blocks"]) < n_blocks:
        blocks = slice(done, min(done + step, n_blocks))
        with journalled(None):  # tasks inherit this context
            total = advance(entry["result"], blocks)
        journal.record(entry, blocks.stop, total)
    return entry["result"]


def resumed_step(inputs: Any, work: Callable[[], Any]) -> Any:
    """`resumed` for work that cannot be kept in parts."""
    return resumed(inputs, 1, 1, lambda *_: work())


def _digest_into(digest: Any, value: Any) -> None:
    """Functions are passed over: the checkpoint itself knows whether those have changed."""
    if sp.issparse(value):
        value = [value.data, value.indices, value.indptr]
    elif is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple):
        for item in value:
            _digest_into(digest, item)
    elif isinstance(value, np.ndarray):
        digest.update(np.ascontiguousarray(value).data)
    elif isinstance(value, int | float | str | slice):
        digest.update(repr(value).encode())
