"""What many workers would gain: times each task on a small cluster, and replays the graphs."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from distributed import SchedulerPlugin

from benchmarks.harness import Result, measure_on

IDEAL_WORKERS = 100


class TaskLog(SchedulerPlugin):
    """Each graph's tasks, and the bytes of their results that went to another worker."""

    name = "task log"

    def __init__(self) -> None:
        self.graphs: list[dict[str, Any]] = []

    def start(self, scheduler) -> None:
        self.scheduler = scheduler

    def update_graph(self, scheduler, **_) -> None:
        self.graphs.append({"start": time.time(), "stop": time.time(), "tasks": {}, "moved": 0})

    def transition(self, key, start, finish, *_, **event) -> None:
        if (start, finish) != ("processing", "memory"):
            return
        graph, task = self.graphs[-1], self.scheduler.tasks[key]
        spans = [s for s in event.get("startstops", ()) if s["action"] == "compute"]
        inputs = [dependency.key for dependency in task.dependencies]
        graph["tasks"][key] = sum(s["stop"] - s["start"] for s in spans), inputs
        graph["stop"] = time.time()
        # At worst, every result is needed by a task on another worker.
        graph["moved"] += task.get_nbytes()


def makespan(tasks: dict[Any, tuple[float, list[Any]]], n_workers: int) -> float:
    """Of a graph on workers that start a task once its inputs exist, and move data at no cost."""
    waiting, users = {}, defaultdict(list)
    for key, (_, inputs) in tasks.items():
        waiting[key] = sum(needed in tasks for needed in inputs)
        for needed in inputs:
            users[needed].append(key)
    order = {key: number for number, key in enumerate(tasks)}
    ready = [(0.0, order[key], key) for key, count in waiting.items() if not count]
    free, available, end = [0.0] * n_workers, defaultdict(float), 0.0
    while ready:
        since, _, key = heapq.heappop(ready)
        stop = max(since, heapq.heappop(free)) + tasks[key][0]
        heapq.heappush(free, stop)
        end = max(end, stop)
        for user in users[key]:
            waiting[user] -= 1
            available[user] = max(available[user], stop)
            if not waiting[user]:
                heapq.heappush(ready, (available[user], order[user], user))
    return end


def _take_log(dask_scheduler) -> list[dict[str, Any]]:
    graphs = dask_scheduler.plugins[TaskLog.name].graphs
    dask_scheduler.remove_plugin(TaskLog.name)
    return graphs


def replayed(client: Any, work: Callable[[], Any]) -> Result:
    """One run. All the time in which no graph is running counts as the client's, and as serial."""
    client.register_plugin(TaskLog())
    result = measure_on(client, work)
    graphs = client.run_on_scheduler(_take_log)
    serial = result.seconds - sum(graph["stop"] - graph["start"] for graph in graphs)
    one, many = (
        serial + sum(makespan(graph["tasks"], n_workers) for graph in graphs)
        for n_workers in (1, IDEAL_WORKERS)
    )
    return result.scored(
        result.output,
        client_s=round(serial, 2),
        one_worker_s=round(one, 1),
        ideal_workers_s=round(many, 2),
        gain=round(one / many, 1),
        tasks=sum(len(graph["tasks"]) for graph in graphs),
        results_mb=round(sum(graph["moved"] for graph in graphs) / 2**20),
    )
