"""AscentState bars for long work, in a terminal or a notebook but never in a log."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import dask.config

Step = TypeVar("Step")
Function = TypeVar("Function", bound=Callable[..., Any])
DELAY_SECONDS = 2
_showing = ContextVar("showing", default=False)


def stage(label: str) -> Callable[[Function], Function]:
    """Names the bar of a graph that mostly runs this function."""

    def named(function: Function) -> Function:
        function.stage = label  # type: ignore[attr-defined]
        return function

    return named


def _wanted() -> bool:
    """Dask's setting `distmv.progress` decides, if it is set."""
    if _in_a_workers_task():  # nobody sees it, and to watch its futures would block the thread
        return False
    setting = dask.config.get("distmv.progress", None)
    if setting is not None:
        return str(setting).lower() not in ("false", "0", "no", "off")
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _in_a_workers_task() -> bool:
    worker = sys.modules.get("distributed.worker")
    return worker is not None and hasattr(worker.thread_state, "execution_state")


def _bar_class() -> Any:
    """tqdm's, without the monitor thread and the process lock that would outlive the bar."""
    has_widgets = "ipykernel" in sys.modules and find_spec("ipywidgets") is not None
    base = import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
    return type("Bar", (base,), {"monitor_interval": 0, "_lock": threading.RLock()})


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], Any] | None]:
    """A function that advances the bar, or None if there is none. Only the outermost shows."""
    if _showing.get() or not _wanted():
        yield None
        return
    token = _showing.set(True)
    try:
        with _bar_class()(
            desc=f"distmv: {label}",
            total=total,
            initial=done,
            delay=DELAY_SECONDS,
            leave=False,
            smoothing=0,
            bar_format="{l_bar}{bar}| {elapsed}, {remaining} left",
        ) as bar:
            yield bar.update
    finally:
        _showing.reset(token)


def with_progress(label: str, steps: Sequence[Step]) -> Iterator[Step]:
    """The steps of a loop, under one bar. A single step keeps its own bars."""
    with progress_bar(label, len(steps)) if len(steps) > 1 else nullcontext() as advance:
        for step in steps:
            yield step
            if advance is not None:
                advance(1)
