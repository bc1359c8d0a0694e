"""The rows on which a fit tunes itself, and their folds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, in_memory, reduce_rows
from distmv._blocks.sources import row_bytes
from distmv._data.labels import group_names
from distmv._data.outliers import LEAST_CLUSTER, Bulk
from distmv._data.serial import measure_dependence
from distmv._data.study import Study
from distmv._data.summary import ViewSummary, stripes, summarise_views
from distmv._data.views import View, design_of, with_context
from distmv._linalg.columns import ColumnStats
from distmv._linalg.partialling import RowDesign
from distmv._utils.arrays import Array, Rows
from distmv._utils.fingerprints import fingerprints, mixed, row_hashes

N_FOLDS, LEAST_ROWS = 5, 15
# Folds are scored until this many rows have been held out. More would sharpen no choice.
_ENOUGH_HELD_OUT = 600
_SAMPLE_BYTES, _LEAST_SAMPLE = 128 * 2**20, 300
# Longer data is sampled from stripes, which spares it a pass.
MOST_HASHED_ROWS, _STRIPES = 200_000, 32
_IDLE = ~np.uint64(0)  # the hash of a row that counts for nothing, and so comes last


@dataclass(frozen=True)
class TuningSample:
    """In an order that their values decide, so that the order of the study changes nothing."""

    views: list[View]  # in memory. A Gram matrix has only these rows' columns.
    numbers: Array  # in the study
    folds: list[tuple[Array, Array]]  # training and held-out positions
    units: Array  # rows of one unit depend on each other
    share: float  # of the study's rows
    independent_rows: float  # in the study, if it is larger and that can be told; else 0
    design: RowDesign | None
    table: Array  # which that reads
    has_outliers: bool  # in every fold's training rows

    @property
    def held_out(self) -> Array:
        return np.concatenate([test for _, test in self.folds])

    @property
    def mean_weight(self) -> float:
        return 1.0 if self.design is None else float(self.design.weights(self.table).max(1).mean())

    @property
    def weights(self) -> Array:
        """For each row and view, as shares of the mean."""
        if self.design is None:
            return np.ones((len(self.numbers), len(self.views)))
        return self.design.weights(self.table) / self.mean_weight


def tuning_sample(
    study: Study, grams: Sequence[bool], size: int, serial: bool | str, seed: int
) -> TuningSample | None:
    """None if there is nothing to learn from, or a bad value that the fit itself will name."""
    n_rows, groups = study.n_rows, study.annotations.get("groups")
    if n_rows < LEAST_ROWS:
        return None
    plain = [view for view, is_gram in zip(study.views, grams, strict=True) if not is_gram]
    affordable = _SAMPLE_BYTES / (sum(row_bytes(view.source) for view in plain) or 1)
    size = min(size, max(int(affordable), _LEAST_SAMPLE))
    serial = serial if groups is None or serial is True else False
    numbers, tables, table, lag = _sampled_rows(study.views, grams, size, serial, seed)
    if len(numbers) < LEAST_ROWS:
        return None
    if not all(np.isfinite(t.data if sp.issparse(t) else t).all() for t in tables):
        return None
    design = design_of(study.views[0].context)
    hashed = [rows for rows, is_gram in zip(tables, grams, strict=True) if not is_gram]
    hashes = _hashes(design, [table] if design else hashed or [numbers[:, None]], seed)
    order = np.argsort(hashes, kind="stable")
    units = np.unique(hashes[order], return_inverse=True)[1]
    if units[-1] + 1 < len(units) and _are_categories(int(units[-1]) + 1, hashed):
        units = np.arange(len(order))
    if groups is not None:
        names = np.unique(group_names(groups, numbers[order]), return_inverse=True)[1]
        units = np.random.default_rng(seed).permutation(names.max() + 1)[names]
    if not units.any():
        return None
    folds = _contiguous_folds(order, lag) if lag else _dealt_folds(units)
    parts = zip(study.views, tables, grams, strict=True)
    views = [reordered(view.name, rows, order, is_gram) for view, rows, is_gram in parts]
    # The fit will have a gross outlier, but no correlation can be measured beside one.
    plain = [view for view, is_gram in zip(views, grams, strict=True) if not is_gram]
    usual = are_usual([view.source for view in plain]) if plain else np.ones(len(order), bool)
    if not usual.all():
        odd = np.flatnonzero(~usual)
        folds = [(np.union1d(train, odd), test[usual[test]]) for train, test in folds]
    held = np.cumsum([len(test) for _, test in folds])
    return TuningSample(
        views,
        numbers[order],
        folds[: 1 + int(np.searchsorted(held, _ENOUGH_HELD_OUT))],
        order // (2 * lag) if lag else units,
        min(size / n_rows, 1),
        n_rows / max(lag, 1) * (size < n_rows and groups is None),
        design,
        table[order],
        not usual.all(),
    )


def _sampled_rows(
    views: Sequence[View], grams: Sequence[bool], size: int, serial: bool | str, seed: int
) -> tuple[Array, list[Rows], Array, int]:
    """Their numbers, values and context, and the lag beyond which rows are independent."""
    n_rows, context = views[0].n_rows, views[0].context
    if n_rows <= size and not any(grams):  # one read serves all that follows
        sources = with_context([view.source for view in views], context)
        whole = gather_rows(sources, np.arange(n_rows))
        views = [View(view.name, rows) for view, rows in zip(views, whole, strict=False)]
        context = context and replace(context, source=whole[-1])
    lag = measure_dependence(views, serial, seed)
    if n_rows <= size:
        numbers = np.arange(n_rows)
    elif lag or n_rows > MOST_HASHED_ROWS:
        numbers = np.r_[tuple(stripes(n_rows, size, _STRIPES))]
    else:
        plain = [view.source for view, is_gram in zip(views, grams, strict=True) if not is_gram]
        sources = [context.source] if context else plain or [np.arange(n_rows)[:, None]]
        hashes = reduce_rows(_hash_block, add, sources, (seed, design_of(context)))
        numbers = _by_lowest_hash(np.concatenate(hashes), size)
    if any(grams):
        columns = [numbers if is_gram else None for is_gram in grams]
        tables = [summary.sample for summary in summarise_views(views, numbers, columns)]
        tables += gather_rows([context.source], numbers) if context else []
    else:
        tables = gather_rows(with_context([view.source for view in views], context), numbers)
    if context is None:
        return numbers, tables, np.empty((len(numbers), 0)), lag
    kept = np.flatnonzero(context.design.weights(tables[-1]).any(axis=1))
    rows = [
        reordered("", t, kept, is_gram).source for t, is_gram in zip(tables, grams, strict=False)
    ]
    return numbers[kept], rows, tables[-1][kept], lag


def _hashes(design: RowDesign | None, tables: Sequence[Rows], seed: int) -> Array:
    if design is None:
        return row_hashes(tables, seed)
    counts = design.weights(tables[0]).any(axis=1)
    return np.where(counts, mixed(design.marks(tables[0]) + np.uint64(seed)), _IDLE)


def reordered(name: str, table: Rows, order: Array, is_gram: bool) -> View:
    return View(name, table[order][:, order] if is_gram else table[order])


def training_rows(study: Study, sample: TuningSample) -> Array:
    """All the study's rows that say nothing of those that the sample's first fold holds out."""
    train, test = sample.folds[0]
    kept = np.ones(study.n_rows, bool)
    kept[sample.numbers] = False
    kept[sample.numbers[train]] = True
    if (groups := study.annotations.get("groups")) is not None:
        names = in_memory(groups.source)
        kept &= ~np.isin(names, names[sample.numbers[test]])
    return np.flatnonzero(kept)


def _dealt_folds(units: Array) -> list[tuple[Array, Array]]:
    n_folds = min(N_FOLDS, int(units.max()) + 1)
    masks = (units % n_folds == fold for fold in range(n_folds))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def _contiguous_folds(places: Array, lag: int) -> list[tuple[Array, Array]]:
    """Blocks of the series, with a gap on both sides. The middle ones come first."""
    length = len(places) / N_FOLDS
    gap, folds = min(lag, math.ceil(length / 2)), []
    for fold in np.argsort(np.abs(np.arange(N_FOLDS) - N_FOLDS // 2), kind="stable"):
        outside = np.abs(places + 0.5 - (fold + 0.5) * length) - length / 2
        folds.append((np.flatnonzero(outside > gap), np.flatnonzero(outside <= 0)))
    return folds


@stage("sampling")
def _hash_block(
    state: tuple[int, RowDesign | None], blocks: list[Rows], rows: slice
) -> list[Array]:
    return [_hashes(state[1], blocks, state[0])]


def _by_lowest_hash(hashes: Array, size: int) -> Array:
    """A sample that no order of the rows can change. Each copy of a row has its own chance."""
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    copies = (np.arange(len(order)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    keys = np.where(ordered == _IDLE, _IDLE, mixed(ordered + copies))
    return np.sort(order[np.argsort(keys)[:size]])


def are_usual(tables: Sequence[Rows]) -> Array:
    is_far = ~np.array([Bulk.of(ViewSummary(ColumnStats.of(t), t)).holds(t) for t in tables])
    in_all = is_far.all(axis=0)
    return np.asarray(~is_far.any(axis=0) | (in_all & (in_all.sum() >= LEAST_CLUSTER)))


def _are_categories(n_distinct: int, tables: Sequence[Rows]) -> bool:
    """Whether equal rows are a coincidence of few values, and not copies of one sample."""
    in_one_view = max((len(np.unique(fingerprints(rows))) for rows in tables), default=n_distinct)
    return n_distinct <= LEAST_ROWS or in_one_view < 0.8 * n_distinct
