"""Chooses each view's scaling by how well the smooth functions of a sample's graph hold out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distmv._cca.problem import Goal
from distmv._cca.tuning.choice import Tuning, choose
from distmv._cca.tuning.proxies import Proxy, scalings
from distmv._cca.tuning.sample import tuning_sample
from distmv._data.study import Study
from distmv._data.summary import ViewSummary
from distmv._data.views import View
from distmv._linalg.columns import ColumnStats
from distmv._manifold.fit import GraphSettings, graph_bases, settled_rule
from distmv._manifold.spectra import LARGEST_HELD_AFFINITY
from distmv._utils.arrays import Array
from distmv._utils.notices import collected_warnings

# A graph is solved for each scaling, so the sample is a small share of a long study.
_LEAST_ROWS, _MOST_ROWS, _SHARE = 1000, 8000, 0.125
_LEAST_PENALTY = 1e-6


def tune_graphs(
    study: Study, settings: Sequence[GraphSettings], goal: Goal, serial: bool | str, seed: int
) -> Tuning:
    untuned = Tuning(list(goal.c), [bool(graph.scale) for graph in settings])
    if all(graph.scale is not None for graph in settings):
        return untuned
    size = int(np.clip(_SHARE * study.n_rows, _LEAST_ROWS, _MOST_ROWS))
    size = min(size, LARGEST_HELD_AFFINITY) if any(g.all_pairs for g in settings) else size
    if (sample := tuning_sample(study, [False] * len(settings), size, serial, seed)) is None:
        return untuned
    try:
        proxies = graph_proxies(sample.views, settings, goal, seed, sample.weights > 0)
    except ValueError:  # a sample may lack what the view has. If that does too, the fit says so.
        return untuned
    return choose(proxies, sample, goal)


def graph_proxies(
    views: Sequence[View],
    settings: Sequence[GraphSettings],
    goal: Goal,
    seed: int,
    counted: Array | None = None,
) -> list[list[Proxy]]:
    """A graph knows one view only, so held-out rows can be in it without betraying their pairs."""
    numbers = np.arange(views[0].n_rows)
    summaries = [ViewSummary(ColumnStats.of(view.source), view.source) for view in views]
    tried = [
        (view, replace(graph, scale=scale))
        for view, graph in enumerate(settings)
        for scale in scalings(graph.scale, summaries[view])
    ]
    with collected_warnings():  # the fit gives those that still hold
        rules = [settled_rule(views[view], g, summaries[view], numbers) for view, g in tried]
        which, graphs = map(list, zip(*tried, strict=True))
        counted = None if counted is None else counted[:, which]
        found = graph_bases([views[view] for view in which], rules, graphs, seed, counted)
    proxies: list[list[Proxy]] = [[] for _ in views]
    for (view, graph), basis, places in zip(tried, *found, strict=True):
        # Dividing each function by the root of its roughness makes that penalty a plain ridge.
        features, penalties = basis.functions[places], np.maximum(basis.penalties, _LEAST_PENALTY)
        factor = np.sqrt(penalties.sum() / penalties / (len(places) * features.var(axis=0).sum()))
        proxies[view].append(Proxy(bool(graph.scale), features, factor, 1.0, 0.0, goal.c[view]))
    return proxies
