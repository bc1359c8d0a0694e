"""Tunes a kernel model: on a sample's proxies, then for wide linear views on all the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distmv._cca.fit import build_problem
from distmv._cca.plan import FitSettings
from distmv._cca.problem import Goal
from distmv._cca.tuning.choice import Tuning, choose
from distmv._cca.tuning.proxies import MOST_COLUMNS, Proxy, kernel_proxies
from distmv._cca.tuning.sample import TuningSample, reordered, training_rows, tuning_sample
from distmv._data.folds import ListedRows
from distmv._data.study import Study
from distmv._data.summary import sample_row_numbers
from distmv._data.views import View
from distmv._projections.scores import weighted_correlations
from distmv._utils.notices import collected_warnings

_LEAST_ROWS, _MOST_ROWS, _ROWS_PER_COLUMN, _LONG_ROWS = 3000, 8000, 8, 100_000
_TOTAL_RANK, _LEAST_RANK = 600, 120
# With more rows than this for each column, no penalty of ordinary size matters.
_AMPLE_ROWS_PER_COLUMN = 20
_WIDE_EXPONENTS = (-0.5, 0.5, 1.25, 2.0)
_SCORING_TOLERANCE = 1e-3


def proxy_rank(n_rows: int, n_views: int, count: int) -> int:
    """Its eigendecompositions must cost no more than the fit does."""
    share = 1.5 if n_rows >= _LONG_ROWS else 1 if n_rows >= 1000 else 0.6
    return max(int(share * _TOTAL_RANK / n_views), _LEAST_RANK, 6 * count)


def tune_kernels(study: Study, settings: FitSettings, goal: Goal, serial: bool | str) -> Tuning:
    """`goal.c` is "auto", and a kernel's `scale` is None, where they are to be chosen."""
    kernels, views, n_rows = settings.kernels, study.views, study.n_rows
    if "auto" not in goal.c and all(kernel.scale is not None for kernel in kernels):
        return Tuning(list(goal.c), [bool(kernel.scale) for kernel in kernels])
    widths = [view.width * k.kind.is_linear for view, k in zip(views, kernels, strict=True)]
    size = max(_ROWS_PER_COLUMN * min(max(widths), MOST_COLUMNS), _LEAST_ROWS)
    size = _MOST_ROWS if n_rows >= _LONG_ROWS and not all(widths) else size
    grams = [kernel.kind.is_precomputed for kernel in kernels]
    sample = tuning_sample(study, grams, size, serial, settings.seed)
    rank = proxy_rank(n_rows, len(views), goal.count)
    try:
        proxies = sample and kernel_proxies(sample.views, kernels, goal.c, rank)
    except ValueError:  # a sample may lack what the view has. If that does too, the fit says so.
        proxies = None
    if not sample or not proxies or not all(view[0].mean_diagonal > 0 for view in proxies):
        c = [None if isinstance(value, str) else value for value in goal.c]
        return Tuning(c, [kernel.scale is not False for kernel in kernels])
    proxies = [[replace(p, mean_weight=sample.mean_weight) for p in view] for view in proxies]
    tuning = choose(proxies, sample, goal)
    wide = [
        isinstance(c, str)
        and min(width, n_rows) > MOST_COLUMNS
        and n_rows < _AMPLE_ROWS_PER_COLUMN * width
        for width, c in zip(widths, goal.c, strict=True)
    ]
    if not any(wide) or any(grams) or goal.criterion.needs_rows(len(views)):
        return tuning
    chosen = [
        next(proxy for proxy in view if proxy.scale == scale) if is_wide else None
        for view, scale, is_wide in zip(proxies, tuning.scale, wide, strict=True)
    ]
    return _on_all_rows(study, sample, settings.scaled(tuning.scale), goal, tuning, chosen)


def _on_all_rows(
    study: Study,
    sample: TuningSample,
    settings: FitSettings,
    goal: Goal,
    tuning: Tuning,
    wide: Sequence[Proxy | None],
) -> Tuning:
    """No proxy of low rank shows how much a wide view overfits. Its penalties share passes."""
    penalties = [tuning.c] + [
        [c if proxy is None else proxy.ridge(e) for c, proxy in zip(tuning.c, wide, strict=True)]
        for e in _WIDE_EXPONENTS
    ]
    train = study.take(ListedRows(training_rows(study, sample))).views
    settings = replace(settings, solver="auto", landmarks=None)
    held = sample.folds[0][1]
    test = [view.source[held] for view in sample.views]
    with collected_warnings():
        problem = build_problem(train, settings, settings.plan(train))
        problem.tolerance = _SCORING_TOLERANCE
        solutions = problem.solve_each([replace(goal, c=c) for c in penalties])
    found = []
    for solution in solutions:
        scores = [f(rows) for f, rows in zip(problem.projections(solution), test, strict=True)]
        if (design := sample.design) is not None:
            tables = [sample.table[held]] * len(scores)
            scores = list(
                map(design.residual, tables, range(len(scores)), scores, solution.effects)
            )
        found.append(weighted_correlations(scores, sample.weights[held]))
    best = int(np.argmax(np.mean(found, axis=1)))
    holds_out = tuning.holds_out or found[best][0] * np.sqrt(test[0].shape[0]) > 3
    return Tuning(penalties[best], tuning.scale, found[best], bool(holds_out))


def proxies_in_order(views: Sequence[View], settings: FitSettings, goal: Goal) -> list[list[Proxy]]:
    """Those of all the rows of views in memory."""
    n_rows, kernels = views[0].n_rows, settings.kernels
    order = sample_row_numbers(n_rows, n_rows, settings.seed)
    shuffled = [
        reordered(view.name, view.source, order, kernel.kind.is_precomputed)
        for view, kernel in zip(views, kernels, strict=True)
    ]
    found = kernel_proxies(shuffled, kernels, goal.c, proxy_rank(n_rows, len(views), goal.count))
    restored = {id(p.features): p.features[np.argsort(order)] for view in found for p in view}
    return [[replace(p, features=restored[id(p.features)]) for p in view] for view in found]
