"""Which rows form each graph, and what the fit will need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from distmv._blocks.memory import LOOP_BYTES, Plan, reading_bytes, require_memory
from distmv._blocks.runner import (
    count_blocks,
    count_tasks,
)
from distmv._blocks.sources import BLOCK_BYTES, row_bytes, task_count
from distmv._data.views import View
from distmv._knn.search import search_work, uses_tree
from distmv._manifold.reading import require_square
from distmv._manifold.settings import GraphSettings
from distmv._manifold.spectra import LARGEST_HELD_AFFINITY

# The whole graph is built while it fits a 1 GB worker, and its search takes about a minute.
_MOST_AUTO_ROWS, _MOST_AUTO_SEARCH_WORK = 250_000, 1e13
_TREE_LANDMARKS, _LANDMARK_ENTRIES, _LEAST_LANDMARKS = 20_000, 4e6, 500


@dataclass(frozen=True)
class ManifoldPlan(Plan):
    graph_rows: int


def plan_manifold(
    views: Sequence[View], settings: Sequence[GraphSettings], solver: str, n_landmarks: int | None
) -> ManifoldPlan:
    """A given graph needs no search, and a sample would lose its edges, so it is solved whole."""
    pairs, n_rows = list(zip(views, settings, strict=True)), views[0].n_rows
    given = [(view, graph) for view, graph in pairs if graph.is_given]
    task = client = 0.0
    for view, graph in given:
        require_square(view)
        task = max(task, n_rows * (10 * row_bytes(view.source) + 100.0 * graph.n_components))
        client += n_rows * 50.0 * graph.n_components
    remedy = "Keep fewer neighbours of each row, in a sparse matrix."
    require_memory(f"A given graph of {n_rows:,} rows", remedy, here=client, per_task=task)
    plan = ManifoldPlan("full", 3, 0, LOOP_BYTES, n_rows, tasks=0, ranks=[])
    if built := [(view, graph) for view, graph in pairs if not graph.is_given]:
        plan = _plan_searches([v for v, _ in built], [g for _, g in built], solver, n_landmarks)
    return replace(
        plan,
        client_bytes=plan.client_bytes + client,
        task_bytes=max(plan.task_bytes, task + LOOP_BYTES)
        + reading_bytes([v.source for v in views]),
        tasks=plan.tasks + sum(3 * count_tasks([view.source], 0) for view, _ in given),
        ranks=[graph.n_components for graph in settings],
    )


def _plan_searches(
    views: Sequence[View], settings: Sequence[GraphSettings], solver: str, n_landmarks: int | None
) -> ManifoldPlan:
    n_rows, widest = views[0].n_rows, max(view.width for view in views)
    all_pairs = any(graph.all_pairs for graph in settings)
    if n_landmarks is None:
        n_landmarks = min(_TREE_LANDMARKS, max(int(_LANDMARK_ENTRIES / widest), _LEAST_LANDMARKS))
        n_landmarks //= 1 if uses_tree(n_landmarks, widest) else 2
        n_landmarks = min(n_landmarks, LARGEST_HELD_AFFINITY) if all_pairs else n_landmarks
    if solver == "auto":
        work = n_rows * sum(search_work(n_rows, view.width, 10) for view in views)
        most = LARGEST_HELD_AFFINITY if all_pairs else _MOST_AUTO_ROWS
        cheap = n_rows <= most and work <= _MOST_AUTO_SEARCH_WORK
        solver = "full" if cheap or n_rows <= n_landmarks else "landmark"
    size = n_rows if solver == "full" else min(n_rows, n_landmarks)
    graph_bytes = max(
        size * 100.0 * (graph.rule.n_neighbors + graph.n_components) for graph in settings
    )
    if all_pairs:
        graph_bytes += 8.0 * min(size, LARGEST_HELD_AFFINITY) ** 2 + 16.0 * size * widest
    client = sum(size * 50.0 * graph.n_components for graph in settings)
    task = 3 * BLOCK_BYTES + graph_bytes
    # Every block meets every other, and local fits fetch their neighbours' rows as well.
    held = sum(
        n_rows * row_bytes(view.source) * (2 if graph.rule.method == "laplacian" else 8)
        for view, graph in zip(views, settings, strict=True)
    )
    if solver == "landmark":  # their graph is solved where they are gathered
        landmarks = 20.0 * size * sum(view.width for view in views)
        client, task, held = client + graph_bytes + landmarks, 3 * BLOCK_BYTES + landmarks, 0
    remedy = 'Use solver="landmark", with few enough n_landmarks.'
    require_memory(f"A graph of {size:,} rows", remedy, here=client, per_task=task)
    sources = [view.source for view in views]
    tasks = count_tasks(sources, 0)
    if solver == "full":  # a task for each pair of blocks, and a few for each block
        for view in views:
            tasks += 2 * task_count(n_rows * search_work(n_rows, view.width, 10))
            tasks += 10 * count_blocks([view.source], 0)
    else:
        tasks += (1 + len(views)) * count_tasks(sources, search_work(size, widest, 30))
    passes = 3 if solver == "full" else 2
    return ManifoldPlan(
        solver, passes, client, task + LOOP_BYTES, size, held_bytes=held, tasks=tasks, ranks=[]
    )
