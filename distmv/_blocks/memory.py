"""Refuses work that cannot fit in memory, before it starts."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import psutil
from dask.utils import format_bytes

from distmv._blocks.execution import active_client
from distmv._blocks.sources import BLOCK_BYTES, Source, is_lazy, is_sparse

_ALWAYS_FITS = 128 * 2**20
_SMALLEST_CONTAINER = 2**30
# A worker process with its libraries, and what the first compiled loop and product add to it.
_WORKER_BYTES, LOOP_BYTES = 100 * 2**20, 90 * 2**20


@dataclass(frozen=True)
class Plan:
    """What a fit will do, as far as the shape of the data tells.

    An estimator's `plan` method returns one. Each parameter below is also an attribute, and all
    sizes are estimates.

    Parameters
    ----------
    solver : str
        The solver that the fit will use, which is never "auto".
    passes : int
        How many times the fit reads the data. The steps of an iterative fit may read it again.
    client_bytes : float
        The peak memory that the fit needs in the process that calls it.
    task_bytes : float
        The peak memory of one task. A worker runs one task on each of its threads.
    tasks : int
        The number of tasks that the fit adds to those of its input.
    ranks : list of int
        The number of features of each view: its landmarks, its columns or its eigenvectors.
    held_bytes : float, default=0
        The memory that all the workers together hold between tasks.

    Examples
    --------
    Only the shapes of these lazy views are read. With landmarks, a hundred times the rows need
    no more memory.

    >>> from distmv.datasets import make_shared_signal
    >>> from distmv.nonparametric import KCCA
    >>> model = KCCA(kernel="rbf", rank=500, solver="nystroem")
    >>> small, large = (model.plan(make_shared_signal(n)[0]) for n in (10**6, 10**8))
    >>> large.solver, large.passes
    ('nystroem', 2)
    >>> large.worker_bytes == small.worker_bytes
    True
    """

    solver: str
    passes: int
    client_bytes: float
    task_bytes: float
    tasks: int = field(kw_only=True)
    ranks: list[int] = field(kw_only=True)
    held_bytes: float = field(default=0, kw_only=True)  # by all the workers, between tasks

    @property
    def worker_bytes(self) -> float:
        """The peak of a worker with one thread, among those of the active client, or alone."""
        client = active_client()
        n_workers = 1 if client is None else max(len(client.nthreads()), 1)
        return _WORKER_BYTES + self.task_bytes + self.held_bytes / n_workers


def reading_bytes(sources: Sequence[Source]) -> float:
    """What a worker needs beyond its blocks: a reader's libraries, and copies of sparse rows."""
    libraries = max(getattr(source, "library_bytes", 0) for source in sources)
    return float(libraries + 2 * BLOCK_BYTES * any(is_lazy(s) and is_sparse(s) for s in sources))


class TooLargeError(MemoryError, ValueError):
    """The parameters ask for more memory than there is."""


def require_memory(work: str, remedy: str, *, here: float = 0, per_task: float = 0) -> None:
    """Check the bytes that `work` needs in this process, and in each task."""
    if max(here, per_task) < _ALWAYS_FITS:
        return
    local = _local_limit(max(here, per_task))
    _require(work, here, local, "this process", remedy)
    _require(work, per_task, _worker_limit() or local, "a worker", remedy)


def require_room_on_workers(plan: Plan, sources: Sequence[Source]) -> None:
    """A worker that runs short pauses or restarts, and then meets the same task again."""
    if any(map(is_lazy, sources)) and (limit := _worker_limit()):
        remedy = "Give the workers more memory, or ask for a smaller model."
        remedy += " More workers would share a part of it." * (plan.held_bytes > 0)
        _require(
            f"This fit, by the {plan.solver!r} solver,",
            plan.worker_bytes,
            limit,
            "a worker",
            remedy,
        )


def _require(work: str, need: float, limit: float, place: str, remedy: str) -> None:
    if need > limit:
        raise TooLargeError(
            f"{work} needs {format_bytes(int(need))} of memory, but {place} has "
            f"{format_bytes(int(limit))}. {remedy}"
        )


def _local_limit(need: float) -> float:
    limits = [psutil.virtual_memory().available]
    if need > _SMALLEST_CONTAINER:  # the import alone takes as long as a small fit
        from distributed.system import memory_limit  # knows the limits of containers and queues

        limits.append(memory_limit())
    if sys.platform == "linux":
        process = psutil.Process()
        limits += [process.rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return float(min(limit for limit in limits if limit > 0))


def _worker_limit() -> float | None:
    if (client := active_client()) is None:
        return None
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return min(filter(None, (worker["memory_limit"] for worker in workers)), default=None)
