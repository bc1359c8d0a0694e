"""Manifold CCA's problem: each view's features are the lowest eigenvectors of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.runner import (
    gather_rows,
    persisted,
)
from distmv._blocks.snapshots import derived, is_worth_copying, lazy_copy
from distmv._blocks.sources import BLOCK_BYTES, Source, is_lazy, row_bytes
from distmv._cca.features.columns import ColumnFeatures
from distmv._cca.problem import Goal, Problem, Solution, WhitenedViews
from distmv._cca.solvers.moment_pass import stream_moments
from distmv._cca.solvers.streamed import WhitenedMoments
from distmv._data.summary import ViewSummary, sample_row_numbers, summarise_views
from distmv._data.views import RowContext, View
from distmv._kernels.catalogue import RBF
from distmv._kernels.sampled import KernelSettings, choose_kernel
from distmv._linalg.columns import ColumnStats, Scaling
from distmv._linalg.moments import Moments
from distmv._manifold.bases import Basis, neighbor_bases
from distmv._manifold.given import GivenGraph
from distmv._manifold.plan import ManifoldPlan
from distmv._manifold.settings import GraphSettings
from distmv._manifold.spectra import GraphRule
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._projections.regression import Regression, Scored
from distmv._utils.arrays import Array, dense

_SAMPLED_ROWS = 2000


@dataclass
class GraphProblem(Problem):
    names: list[str]
    samples: list[ViewSummary | None]
    views: Sequence[View]
    bases: list[Basis]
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

    def regression(self, solution: Solution, sources: Sequence[Source]) -> Regression | None:
        """A given graph has no columns to predict, but its scores can predict others'."""
        given = [i for i, view in enumerate(self.views) if isinstance(view, GivenGraph)]
        if len(given) == len(sources):
            return None
        tables = [self.features[i] if i in given else rows for i, rows in enumerate(sources)]
        found = super().regression(solution, tables)
        return found and found.without_columns(given)

    def embeddings(self, solution: Solution) -> list[Any]:
        """The training scores, lazy for a lazy view."""
        return [self._embedding(i, view, solution.weights[i]) for i, view in enumerate(self.views)]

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
    counted = None
    if context is not None:
        (table,) = gather_rows(
            [context.source], np.arange(n_rows) if whole else numbers[: plan.graph_rows]
        )
        counted = context.design.weights(table) > 0
        context = replace(context, source=table) if whole else context
    built = [i for i, graph in enumerate(settings) if not graph.is_given]
    solved = neighbor_bases(
        [
            views[i]
            if whole
            else View(views[i].name, dense(summaries[i].sample[: plan.graph_rows]))
            for i in built
        ],
        [settled_rule(views[i], settings[i], summaries[i], numbers) for i in built],
        [settings[i].sizes for i in built],
        seed,
        [None if counted is None else counted[:, i] for i in built],
    )
    bases, places = zip(
        *[(v.basis, slice(None)) if isinstance(v, GivenGraph) else solved.pop(0) for v in views],
        strict=True,
    )
    features = [
        basis.functions[place] if whole or graph.is_given else basis.extension().apply(view)
        for basis, place, view, graph in zip(bases, places, views, settings, strict=True)
    ]
    if not whole and all(map(is_worth_copying, features)):  # `embedding_` then needs no search
        features = persisted(*features)
    coupled = scored = _moments(features, context)
    if whole and not any(map(len, scored.centring.effects)):
        # On the eigenvectors themselves, two identical views give the plain spectral embedding.
        vectors = [basis.vectors[place] for basis, place in zip(bases, places, strict=True)]
        if context is not None:
            roots = np.sqrt(context.design.weights(context.source))
            vectors = [roots[:, [view]] * own for view, own in enumerate(vectors)]
        coupled = replace(scored, products=[[a.T @ b for b in vectors] for a in vectors])
    samples: list[ViewSummary | None] = [
        ViewSummary(ColumnStats.of(own), own[numbers[:n_sampled]])
        if graph.is_given
        else ViewSummary(summary.stats, summary.sample[:n_sampled])
        for summary, own, graph in zip(summaries, features, settings, strict=True)
    ]
    names = [view.name for view in views]
    return GraphProblem(names, samples, views, list(bases), features, coupled, scored, context)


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
