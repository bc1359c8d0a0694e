"""Runs a finished graph on threads or on a cluster, with progress and clean interruption."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.optimization import cull
from dask.task_spec import Task, TaskRef

from distmv._blocks.progress import progress_bar
from distmv._blocks.threads import single_threaded_blas

# A task has one core, so in-memory work within it is not spread out again.
inside_task = ContextVar("inside_task", default=False)
# Landmarks and their factors reach the workers as one graph node, which outlives any worker.
# Their size does not grow with the rows, so Dask's advice on large graphs does not apply.
_BROADCAST_LIMIT = {"distributed.admin.large-graph-warning-threshold": "512 MiB"}
_MOST_MARKERS = 200

Nodes = dict[Any, Any]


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
        counter = Callback(posttask=lambda done, *_: advance(int(done in counted)))
        with counter:
            return _compute(nodes, key, None, in_process)


def _compute(nodes: Nodes, key: Any, client: Any, in_process: bool) -> Any:
    if client is None:
        scheduler = None if in_process else get_scheduler()
        with single_threaded_blas:
            return (scheduler or dask.threaded.get)(nodes, key)
    with dask.config.set(_BROADCAST_LIMIT):  # `compute` also works within a task
        return Delayed(key, cull(nodes, [key])[0]).compute(optimize_graph=False)


def submit(client: Any, nodes: Nodes, keys: list[Any]) -> list[Any]:
    """A future for each key."""
    with dask.config.set(_BROADCAST_LIMIT):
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
