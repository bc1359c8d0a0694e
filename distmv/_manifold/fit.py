"""Manifold CCA's problem: each view's features are the lowest eigenvectors of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.memory import LOOP_BYTES, Plan, require_memory
from distmv._blocks.runner import (
    count_blocks,
    count_tasks,
    gather_rows,
    persisted,
    take_rows,
)
from distmv._blocks.snapshots import derived, is_worth_copying, lazy_copy
from distmv._blocks.sources import BLOCK_BYTES, Source, as_dask, is_lazy, row_bytes, task_count
from distmv._cca.features.columns import ColumnFeatures
from distmv._cca.problem import Goal, Problem, Solution, WhitenedViews
from distmv._cca.solvers.moment_pass import stream_moments
from distmv._cca.solvers.streamed import WhitenedMoments
from distmv._data.summary import ViewSummary, distinct_rows, sample_row_numbers, summarise_views
from distmv._data.views import RowContext, View
from distmv._kernels.catalogue import RBF
from distmv._kernels.sampled import KernelSettings, choose_kernel
from distmv._knn.search import search_work, uses_tree
from distmv._linalg.columns import Scaling
from distmv._linalg.moments import Moments
from distmv._manifold.extension import GraphProjection
from distmv._manifold.spectra import LARGEST_HELD_AFFINITY, GraphRule, SolvedGraph, spectra
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._projections.regression import Scored
from distmv._utils.arrays import Array, dense

# The whole graph is built while it fits a 1 GB worker, and its search takes about a minute.
_MOST_AUTO_ROWS, _MOST_AUTO_SEARCH_WORK = 250_000, 1e13
_TREE_LANDMARKS, _LANDMARK_ENTRIES, _LEAST_LANDMARKS = 20_000, 4e6, 500
_SAMPLED_ROWS = 2000
_LEAST_KEPT = 0.3


@dataclass(frozen=True)
class GraphSettings:
    rule: GraphRule
    least_components: int
    n_components: int
    all_pairs: bool
    gamma: float | None
    scale: bool | None  # None until the fit has chosen
    has_units: str | None = None  # as in `KernelSettings`


@dataclass(frozen=True)
class ManifoldPlan(Plan):
    graph_rows: int


def plan_manifold(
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
        solver,
        passes,
        client,
        task + LOOP_BYTES,
        size,
        held_bytes=held,
        tasks=tasks,
        ranks=[graph.n_components for graph in settings],
    )


@dataclass(frozen=True)
class _Basis:
    """One view's smooth functions on its distinct rows, and each function's roughness."""

    rule: GraphRule
    reference: Source
    squared_radii: Array
    vectors: Array  # orthonormal: the functions times √degrees
    functions: Array
    eigenvalues: Array
    penalties: Array
    gains: Array  # by which the functions extend to new rows

    @classmethod
    def of(cls, rule: GraphRule, reference: Source, solved: SolvedGraph, least: int) -> "_Basis":
        spectrum = solved.spectrum
        count, roots = len(spectrum.values), np.sqrt(spectrum.degrees)[:, None]
        gains = np.ones(count)
        if rule.method == "laplacian":
            # Nyström's extension divides by what an eigenvector keeps of itself in a step of the
            # walk. Where that is little, new rows would get noise, so such vectors are left out.
            own_share = 1 / float(spectrum.degrees.mean() + 1) if rule.kernel else 0.0
            kept, floor = 1 - spectrum.values + own_share, min(2 * own_share or 1, _LEAST_KEPT)
            count = min(max(int((kept >= floor).sum()), least), count)
            gains = 1 / np.maximum(kept[:count], floor / 2)
        values = spectrum.values[:count]
        # Which piece a row is in may be shared too. It counts as rough, to come after the rest.
        largest = np.argsort(-np.bincount(spectrum.subgraphs), kind="stable")[:-1][:count]
        marks = np.column_stack([roots, roots * (spectrum.subgraphs[:, None] == largest)])
        vectors = np.hstack([spectrum.vectors[:, :count], np.linalg.qr(marks)[0][:, 1:]])
        penalties = np.r_[np.maximum(values / (values[-1] or 1), 1e-14), np.ones(len(largest))]
        gains = np.r_[gains, np.ones(len(largest))]
        return cls(
            rule,
            reference,
            solved.squared_radii[:, None],
            vectors,
            vectors / roots,
            spectrum.values,
            penalties,
            gains,
        )

    def extension(self) -> GraphProjection:
        """The map to all the functions."""
        return self.projection(np.eye(len(self.gains)))

    def projection(self, weights: Array, offset: Array | float = 0) -> GraphProjection:
        tables = [self.functions @ mix - offset for mix in (weights, self.gains[:, None] * weights)]
        tables.append(self.squared_radii)
        if is_lazy(self.reference):
            return GraphProjection(self.rule, as_dask(self.reference), *map(lazy_copy, tables))
        return GraphProjection(self.rule, self.reference, *tables)


@dataclass
class GraphProblem(Problem):
    names: list[str]
    samples: list[ViewSummary | None]
    bases: list[_Basis]
    features: list[Source]  # the functions on all the training rows
    coupled: Moments  # what the joint problem is solved on
    scored: Moments  # of `features`
    context: RowContext | None

    def whiten(self, goal: Goal) -> WhitenedViews:
        """B = (1 - c) C + c Λ, where the eigenvalues Λ are rescaled to the trace of C."""
        blocks = []
        for view, (basis, view_c) in enumerate(zip(self.bases, goal.c, strict=True)):
            assert view_c is not None
            covariance = self.coupled.products[view][view]
            penalties = basis.penalties * covariance.trace() / basis.penalties.sum()
            blocks.append((1 - view_c) * covariance + np.diag(view_c * penalties))
        return WhitenedMoments([], self.coupled, blocks, self.scored)

    def projections(self, solution: Solution) -> list[Projection]:
        parts = zip(self.bases, solution.weights, self.scored.means, strict=True)
        return [basis.projection(weights, mean @ weights) for basis, weights, mean in parts]

    def training_scores(self, solution: Solution) -> list[Scored]:
        parts = zip(
            self.features, solution.weights, self.scored.means, solution.effects, strict=True
        )
        return [
            Scored(features, LinearProjection(Scaling.identity(len(w)), w, mean @ w), effects)
            for features, w, mean, effects in parts
        ]

    def embeddings(self, solution: Solution, views: Sequence[View]) -> list[Any]:
        """The training scores, lazy for a lazy view."""
        return [self._embedding(i, view, solution.weights[i]) for i, view in enumerate(views)]

    def _embedding(self, number: int, view: View, weights: Array) -> Any:
        features, offset = self.features[number], self.scored.means[number] @ weights
        if not is_lazy(features):
            scores = features @ weights - offset
            return lazy_copy(scores) if is_lazy(view.source) else scores

        def scores_of(rows: Source) -> Any:
            if rows is view.source:
                return features @ weights - offset
            return self.bases[number].extension().apply(View(view.name, rows)) @ weights - offset

        return derived(scores_of, view.source)


def manifold_problem(
    views: Sequence[View], settings: Sequence[GraphSettings], plan: ManifoldPlan, seed: int
) -> GraphProblem:
    n_rows, whole = views[0].n_rows, plan.graph_rows == views[0].n_rows
    affordable = max(int(BLOCK_BYTES / max(row_bytes(view.source) for view in views)), 200)
    n_sampled = min(_SAMPLED_ROWS, affordable)
    numbers = sample_row_numbers(
        n_rows, n_sampled if whole else max(n_sampled, plan.graph_rows), seed
    )
    summaries, context = summarise_views(views, numbers), views[0].context
    rules = [
        settled_rule(*given, numbers) for given in zip(views, settings, summaries, strict=True)
    ]

    graphed = [
        view if whole else View(view.name, dense(summary.sample[: plan.graph_rows]))
        for view, summary in zip(views, summaries, strict=True)
    ]
    counted = None
    if context is not None:
        (table,) = gather_rows(
            [context.source], np.arange(n_rows) if whole else numbers[: plan.graph_rows]
        )
        counted = context.design.weights(table) > 0
        context = replace(context, source=table) if whole else context
    bases, places = graph_bases(graphed, rules, settings, seed, counted)
    if whole:
        features = [basis.functions[place] for basis, place in zip(bases, places, strict=True)]
        # On the eigenvectors themselves, two identical views give the plain spectral embedding.
        vectors = [basis.vectors[place] for basis, place in zip(bases, places, strict=True)]
        if context is not None:
            roots = np.sqrt(context.design.weights(context.source))
            vectors = [roots[:, [view]] * own for view, own in enumerate(vectors)]
        coupled = scored = _moments(features, context)
        if not any(map(len, scored.centring.effects)):
            coupled = replace(scored, products=[[a.T @ b for b in vectors] for a in vectors])
    else:
        maps = [basis.extension() for basis in bases]
        features = [extend.apply(view) for extend, view in zip(maps, views, strict=True)]
        if all(map(is_worth_copying, features)):  # `embedding_` then needs no second search
            features = persisted(*features)
        coupled = scored = _moments(features, context)
    samples: list[ViewSummary | None] = [
        ViewSummary(summary.stats, summary.sample[:n_sampled]) for summary in summaries
    ]
    names = [view.name for view in views]
    return GraphProblem(names, samples, bases, features, coupled, scored, context)


def graph_bases(
    views: Sequence[View],
    rules: Sequence[GraphRule],
    settings: Sequence[GraphSettings],
    seed: int,
    counted: Array | None = None,
) -> tuple[list[_Basis], Sequence[Array]]:
    """Each view's functions, and the place of each row among their rows.

    `counted` marks the rows of each view that its graph is to have. The others get any place.
    """
    marks = [None] * len(views) if counted is None else list(counted.T)
    distinct, places = zip(*map(_distinct_rows, views, rules, marks), strict=True)
    found = spectra(distinct, rules, [graph.n_components for graph in settings], seed)
    bases = [
        _Basis.of(rule, view.source, solved, graph.least_components)
        for rule, view, solved, graph in zip(rules, distinct, found, settings, strict=True)
    ]
    return bases, places


def _moments(features: list[Source], context: RowContext | None) -> Moments:
    widths = [functions.shape[1] for functions in features]
    return stream_moments(
        [ColumnFeatures(Scaling.identity(width)) for width in widths], features, context
    )


def settled_rule(
    view: View, settings: GraphSettings, found: ViewSummary, numbers: Array
) -> GraphRule:
    rule = replace(settings.rule, factor=1 / found.stats.deviation if settings.scale else None)
    if not settings.all_pairs:
        return rule
    affinity = KernelSettings(
        RBF, {"gamma": settings.gamma}, True, settings.scale, has_units=settings.has_units
    )
    return replace(rule, kernel=choose_kernel(affinity, view, found, numbers).kernel)


def _distinct_rows(view: View, rule: GraphRule, counted: Array | None) -> tuple[View, Array]:
    if counted is not None and not counted.all():
        kept = View(view.name, take_rows(view.source, np.flatnonzero(counted)))
        distinct, places = _distinct_rows(kept, rule, None)
        return distinct, places[np.cumsum(counted) - 1]
    distinct, places = distinct_rows(view)
    if distinct.n_rows <= (1 if rule.kernel else rule.n_neighbors):
        raise ValueError(
            f"{view.name} has only {distinct.n_rows} distinct rows in its graph, too few for each "
            f"to have {rule.n_neighbors} neighbours. Lower n_neighbors, or use KCCA for it."
        )
    return distinct, places
