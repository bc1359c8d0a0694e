"""Chooses each view's scaling by how well the smooth functions of a sample's graph hold out."""

from collections.abc import Sequence
from dataclasses import replace
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import in_memory, reduce_rows
from distmv._cca.problem import Goal
from distmv._cca.tuning.choice import Tuning, choose
from distmv._cca.tuning.proxies import Proxy, scalings
from distmv._cca.tuning.sample import MOST_HASHED_ROWS, tuning_sample
from distmv._data.study import Study
from distmv._data.summary import ViewSummary, summarise_views
from distmv._data.views import RowContext, View
from distmv._linalg.columns import ColumnStats
from distmv._linalg.partialling import RowDesign
from distmv._manifold.bases import Basis, neighbor_bases
from distmv._manifold.fit import settled_rule
from distmv._manifold.given import GivenGraph, counted_rows
from distmv._manifold.settings import GraphSettings
from distmv._manifold.spectra import LARGEST_HELD_AFFINITY
from distmv._utils.arrays import Array, Rows
from distmv._utils.fingerprints import row_hashes
from distmv._utils.notices import collected_warnings

# A graph is solved for each scaling, so the sample is a small share of a long study.
_LEAST_ROWS, _MOST_ROWS, _SHARE = 1000, 8000, 0.125
_LEAST_PENALTY = 1e-6
# In standard deviations. It is no round number, so that round values lie clear of the steps.
_HASHED_STEP = 0.00137


def tune_graphs(
    study: Study, settings: Sequence[GraphSettings], goal: Goal, serial: bool | str, seed: int
) -> Tuning:
    untuned = Tuning(list(goal.c), [bool(g.scale) and not g.is_given for g in settings])
    if all(graph.scale is not None for graph in settings):
        return untuned
    size = int(np.clip(_SHARE * study.n_rows, _LEAST_ROWS, _MOST_ROWS))
    size = min(size, LARGEST_HELD_AFFINITY) if any(g.all_pairs for g in settings) else size
    context, (views, given) = _with_coarse_marks(study.views), _as_tables(study.views)
    study = replace(study, given_views=[replace(view, context=context) for view in views])
    if (sample := tuning_sample(study, [False] * len(settings), size, serial, seed)) is None:
        return untuned
    try:
        proxies = _proxies(sample.views, settings, given, goal, seed, sample.weights > 0)
    except ValueError:  # a sample may lack what the view has. If that does too, the fit says so.
        return untuned
    return choose(proxies, sample, goal)


def whole_proxies(
    views: Sequence[View], settings: Sequence[GraphSettings], goal: Goal, seed: int
) -> list[list[Proxy]]:
    """Those of all the rows of prepared views in memory."""
    tables, given = _as_tables(views)
    return _proxies(tables, settings, given, goal, seed, counted_rows(views))


def _as_tables(views: Sequence[View]) -> tuple[list[View], dict[int, Basis]]:
    """A sample of a given graph would have few edges, so its functions stand in for its columns."""
    given: dict[int, Basis] = {i: v.basis for i, v in enumerate(views) if isinstance(v, GivenGraph)}
    sources = [given[i].functions if i in given else view.source for i, view in enumerate(views)]
    return [View(view.name, rows) for view, rows in zip(views, sources, strict=True)], given


def _with_coarse_marks(views: Sequence[View]) -> RowContext | None:
    """Marks decide the sample and its folds. With these, rounding parts no row from its copies."""
    n_rows, context = views[0].n_rows, views[0].context
    if n_rows > MOST_HASHED_ROWS:
        return context
    stats = [own.stats for own in summarise_views(views, np.empty(0, np.int64))]
    hashed = [i for i, view in enumerate(views) if not isinstance(view, GivenGraph)]
    marks = np.arange(n_rows, dtype=np.uint64)
    if hashed:
        gains = [stats[i].varies / (_HASHED_STEP * stats[i].deviation) for i in hashed]
        hashes = reduce_rows(_coarse_hashes, add, [views[i].source for i in hashed], gains)
        marks = np.concatenate(hashes) >> np.uint64(12)
    if context is None:
        design, ones = RowDesign(0, [0.0] * len(views)), np.ones((n_rows, len(views)))
        table = design.table(ones, 0 * ones, marks, ones[:, :0])
        return RowContext(table, design, n_rows, False, True, stats, [])
    design, table = context.design, in_memory(context.source)
    table = design.table(design.weights(table), design.gaps(table), marks, design.confounds(table))
    return replace(context, source=table)


def _coarse_hashes(gains: list[Array], blocks: list[Rows], rows: slice) -> list[Array]:
    scaled = [block * gain for block, gain in zip(blocks, gains, strict=True)]
    return [row_hashes([t.tocsr().rint() if sp.issparse(t) else np.rint(t) for t in scaled], 0)]


def _proxies(
    views: Sequence[View],
    settings: Sequence[GraphSettings],
    given: dict[int, Basis],
    goal: Goal,
    seed: int,
    counted: Array,
) -> list[list[Proxy]]:
    """A graph knows one view only, so held-out rows can be in it without betraying their pairs.

    A view whose basis is `given` holds the values of those functions.
    """
    numbers = np.arange(views[0].n_rows)
    summaries = [ViewSummary(ColumnStats.of(view.source), view.source) for view in views]
    tried = [
        (view, replace(graph, scale=scale))
        for view, graph in enumerate(settings)
        for scale in ([] if view in given else scalings(graph.scale, summaries[view]))
    ]
    with collected_warnings():  # the fit gives those that still hold
        found = neighbor_bases(
            [views[view] for view, _ in tried],
            [settled_rule(views[view], graph, summaries[view], numbers) for view, graph in tried],
            [graph.sizes for _, graph in tried],
            seed,
            [counted[:, view] for view, _ in tried],
        )
    proxies: list[list[Proxy]] = [[] for _ in views]
    for view, basis in given.items():
        proxies[view].append(_proxy(False, views[view].source, basis, goal.c[view]))
    for (view, graph), (basis, places) in zip(tried, found, strict=True):
        features = basis.functions[places]
        proxies[view].append(_proxy(bool(graph.scale), features, basis, goal.c[view]))
    return proxies


def _proxy(scale: bool, features: Array, basis: Basis, c: float) -> Proxy:
    """Dividing each function by the root of its roughness makes that penalty a plain ridge."""
    penalties = np.maximum(basis.penalties, _LEAST_PENALTY)
    factor = np.sqrt(penalties.sum() / penalties / (len(features) * features.var(axis=0).sum()))
    return Proxy(scale, features, factor, 1.0, 0.0, c)
