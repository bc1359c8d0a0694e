"""Runs a finished graph on threads or on a cluster, with progress and clean interruption."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from distmv._blocks.progress import progress_bar
from distmv._blocks.threads import SharedSetting, single_threaded_blas

# A task has one core, so in-memory work within it is not spread out again.
inside_task = ContextVar("inside_task", default=False)
_LARGE_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"
_MOST_MARKERS = 200

Nodes = dict[Any, Any]


def _allow_large_graphs() -> Callable[[], None]:
    """Landmarks and their factors reach the workers as one graph node, which outlives any worker.

    Their size does not grow with the rows, so Dask's advice on large graphs does not apply.
    """
    (stack := ExitStack()).enter_context(dask.config.set({_LARGE_GRAPH_WARNING: "512 MiB"}))
    return stack.close


_large_graphs_allowed = SharedSetting(_allow_large_graphs)


def active_client() -> Any:
    """The `distributed.Client` that is the active scheduler, or None."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if type(owner).__module__.startswith("distributed") else None


def compute(nodes: Nodes, key: Any, steps: list[Any], label: str, *, in_process: bool) -> Any:
    """The value of `key`. `steps` are the keys of the tasks by which progress is measured."""
    client = None if in_process else active_client()
    if inside_task.get() or len(steps) < 2:
        return _compute(nodes, key, client, in_process)
    if client is not None:
        steps = steps[:: 1 + len(steps) // _MOST_MARKERS]
    with progress_bar(label, len(steps)) as advance:
        if advance is None:
            return _compute(nodes, key, client, in_process)
        if client is not None:
            return _watched(client, nodes, key, steps, advance)
        counted = set(steps)
        counter = (None, None, None, lambda done, *_: advance(int(done in counted)), None)
        return _compute(nodes, key, None, in_process, counter)


def _compute(nodes: Nodes, key: Any, client: Any, in_process: bool, *callbacks: Any) -> Any:
    if client is None:
        scheduler = None if in_process else get_scheduler()
        if scheduler in (None, dask.threaded.get):
            return _on_threads(nodes, key, callbacks=callbacks)
        with single_threaded_blas():
            return scheduler(nodes, key)
    with _large_graphs_allowed:  # `compute` also works within a task
        return Delayed(key, cull(nodes, [key])[0]).compute(optimize_graph=False)


def _on_threads(nodes: Any, keys: Any, callbacks: Sequence[Any] = (), **options: Any) -> Any:
    """Dask's threaded scheduler, on threads that end with the call.

    Dask's own pool would stay, and be dead in a forked child, which would wait on it for ever.
    """
    # Left to itself, Dask takes the user's callbacks out of a global, which threads would lose.
    callbacks = [*callbacks, *([] if inside_task.get() else Callback.active)]
    with ExitStack() as stack:
        stack.enter_context(single_threaded_blas())
        if (pool := dask.config.get("pool", None)) is None:
            n_threads = dask.config.get("num_workers", None) or CPU_COUNT
            pool = dask.threaded.ContextAwareThreadPoolExecutor(n_threads)
            stack.push(
                lambda kind, *_: pool.shutdown(kind is not KeyboardInterrupt, cancel_futures=True)
            )
        return dask.threaded.get(nodes, keys, pool=pool, callbacks=callbacks, **options)


def scheduler_options() -> dict[str, Any]:
    """Keywords for any `compute` or `persist` of a Dask collection that distmv itself calls."""
    return {"scheduler": _on_threads} if get_scheduler() in (None, dask.threaded.get) else {}


def computed(*values: Any) -> tuple[Any, ...]:
    """`dask.compute`, which leaves no threads behind."""
    return tuple(dask.base.compute(*values, **scheduler_options()))


def submit(client: Any, nodes: Nodes, keys: list[Any]) -> list[Any]:
    """A future for each key."""
    with _large_graphs_allowed:
        return list(client.get(cull(nodes, keys)[0], keys, sync=False))


def _watched(
    client: Any, nodes: Nodes, key: Any, steps: list[Any], advance: Callable[[int], Any]
) -> Any:
    """Waits on tiny tasks that follow the steps, since a step's own future holds its result."""
    from distributed import as_completed

    markers = {(f"after-{step[0]}", step[1]): TaskRef(step) for step in steps}
    tasks = {marker: Task(marker, _nothing, step) for marker, step in markers.items()}
    result, *following = futures = submit(client, nodes | tasks, [key, *markers])
    try:
        for future in as_completed([result, *following]):
            if future is result:
                break
            advance(1)
        return result.result()
    finally:
        client.cancel(futures)


def _nothing(value: Any) -> None:
    return None


def is_infrastructure_fault(error: BaseException) -> bool:
    """Whether the cluster or the storage failed, which says nothing of the work that was asked."""
    while True:
        from_dask = any(k.__module__.startswith("distributed.") for k in type(error).__mro__)
        if from_dask or isinstance(error, OSError | CancelledError):
            return True
        if isinstance(error, MemoryError) and not isinstance(error, ValueError):  # not a refusal
            return True
        if (cause := error.__cause__) is None:
            break
        error = cause
    # A closed client, and workers that have all gone, raise only plain errors.
    client = active_client()
    return client is not None and (client.status != "running" or not client.nthreads())
