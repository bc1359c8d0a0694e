"""Learns each view's preparation from the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import gather_rows, reduce_rows
from distmv._blocks.sources import Source, is_sparse, row_bytes
from distmv._data.outliers import Bulk
from distmv._data.summary import ViewSummary
from distmv._data.views import View
from distmv._linalg.columns import ColumnStats
from distmv._linalg.partialling import FEWEST_ROWS
from distmv._preparation.blocks import BlockReader
from distmv._preparation.columns import ColumnPreparation, Treatment
from distmv._preparation.factors import factor_model
from distmv._preparation.gaps import Gaps
from distmv._preparation.observed import ObservedSums, column_batches
from distmv._preparation.sums import Request, StudySums, ViewSums, study_sums
from distmv._utils.arrays import Array, Rows, dense

_SAMPLE_ROWS, _LEAST_SAMPLE, _SAMPLE_BYTES = 2000, 200, 32 * 2**20
_ORIGIN_ROWS, _ORIGIN_CELLS = 64, 2**17
# A sparse view up to this width is treated as the dense one would be, a block at a time.
_WIDEST_DENSIFIED = 4096


@dataclass(frozen=True)
class LearnedView:
    preparation: ColumnPreparation
    stats: ColumnStats  # of the prepared columns
    sample: Rows  # of prepared rows that count
    most_gaps: float


def learn_views(
    views: Sequence[View],
    sources: Sequence[Source],
    reader: BlockReader,
    treatments: Sequence[Treatment],
    seed: int,
) -> tuple[list[LearnedView], StudySums]:
    """A gross outlier stays in the fit, but may not shift the rows of its site, or any fill."""
    learned, sums = _learn(views, sources, reader, treatments, seed, None)
    if not (reader.regressors or reader.allows_missing) or any(t.is_gram for t in treatments):
        return learned, sums
    bulks = []
    for own, view_sums in zip(learned, sums.views, strict=True):
        gaps = Gaps.of(rows := view_sums.sample.rows, "", 0, allowed=True)
        filled = gaps.with_cells(_origin(rows[:_ORIGIN_ROWS])[gaps.columns])
        bulks.append(Bulk.of(ViewSummary(own.stats, filled)))
    if not any(len(bulk.suspects) for bulk in bulks):
        return learned, sums
    pairs = zip(learned, _learn(views, sources, reader, treatments, seed, bulks)[0], strict=True)
    return [replace(robust, stats=own.stats) for own, robust in pairs], sums


def _learn(
    views: Sequence[View],
    sources: Sequence[Source],
    reader: BlockReader,
    treatments: Sequence[Treatment],
    seed: int,
    bulks: list[Bulk] | None,
) -> tuple[list[LearnedView], StudySums]:
    """One pass, unless the columns with gaps and the categories are both many."""
    affordable = int(_SAMPLE_BYTES / sum(row_bytes(view.source) for view in views))
    size = min(_SAMPLE_ROWS, max(affordable, _LEAST_SAMPLE))
    origins, widest = column_origins(sources[: len(views)]), max(view.width for view in views)
    basis = reader.basis
    batches = column_batches(widest, len(basis), len(views))
    fits: list[list[Array]] = [[] for _ in views]
    sums = None
    for columns in batches if reader.allows_missing else [slice(0, widest)]:
        request = Request(reader, origins, size, seed, columns, bulks)
        work = sum(
            4.0 * basis.shape[1] * view.width + 60 * row_bytes(view.source) for view in views
        )
        if sums is None or any(own.observed.n_gaps for own in sums.views):
            sums = reduce_rows(study_sums, add, sources, request, row_work=work)
            _require_overlaps(views, sums)
        row_weight = sums.weight / views[0].n_rows
        for own, view_sums in zip(fits, sums.views, strict=True):
            own.append(_least_squares(view_sums.observed, columns, basis, row_weight))
    assert sums is not None
    parts = zip(views, treatments, sums.views, origins, map(np.hstack, fits), strict=True)
    return [_learned(*part, reader) for part in parts], sums


def column_origins(sources: Sequence[Source]) -> list[Array]:
    """A point near each table's rows, to measure them from. No sum then squares an offset."""
    head = gather_rows(sources, np.arange(min(_ORIGIN_ROWS, sources[0].shape[0])))
    return list(map(_origin, head))


def _origin(rows: Rows) -> Array:
    if sp.issparse(rows):
        return np.zeros(rows.shape[1])
    if np.isfinite(few := rows[:: min(1 + rows.size // _ORIGIN_CELLS, 8)]).all():
        rows = few  # wide rows are slow to sort
    ordered = np.sort(np.where(np.isfinite(rows), rows, np.nan).astype(np.float64), axis=0)
    middles = np.isfinite(ordered).sum(axis=0) // 2
    return np.asarray(np.nan_to_num(ordered[middles, np.arange(rows.shape[1])]))


def _require_overlaps(views: Sequence[View], sums: StudySums) -> None:
    if not any(own.observed.gram[0, 0] for own in sums.views):
        raise ValueError("No row counts: each is all NaN, or has a sample_weight of 0.")
    for view, own in zip(views, sums.views, strict=True):
        if own.observed.gram[0, 0] == 0:
            raise ValueError(f"{view.name} has no observed value in any row that counts.")
    for i, j in combinations(range(len(views)), 2):
        if sums.overlaps[i, j] == 0:
            raise ValueError(f"{views[i].name} and {views[j].name} have no row in common.")


def _least_squares(sums: ObservedSums, columns: slice, basis: Array, row_weight: float) -> Array:
    """For each column: its observed share, plain mean and variance, residual variance, then fit."""
    crossed, squares = sums.crossed[:, columns].T, sums.squares[columns]
    patchy = np.flatnonzero(sums.lost[:, 0, 0])
    grams = sums.grams(basis, patchy)
    firsts = np.tile(sums.gram[0], (len(crossed), 1))
    firsts[patchy] = grams[:, 0]
    shares = firsts[:, 0] / sums.gram[0, 0]
    counts = np.where(shares > 1e-12, firsts[:, 0], np.inf)
    mean = crossed[:, 0] / counts
    centred, squares = (
        crossed - mean[:, None] * firsts,
        np.maximum(squares - mean * crossed[:, 0], 0),
    )
    fit = centred @ _supported_inverse(sums.gram[None], basis, row_weight)[0].T
    inverses = _supported_inverse(grams, basis, row_weight)
    fit[patchy] = (inverses @ centred[patchy, :, None])[..., 0]
    residual = np.maximum(squares - np.vecdot(fit, centred), 0)
    fit[:, 0] += mean
    return np.vstack([shares, mean, squares / counts, residual / counts, fit.T])


def _supported_inverse(grams: Array, basis: Array, row_weight: float) -> Array:
    """Least squares along the directions that enough rows support, and the smoothest fit elsewhere.

    A view may be absent for all the old, or at one site. A free spline would run wild there.
    """
    totals = np.maximum(grams[:, :1, :1], 1e-12 * row_weight)
    means = grams[:, :1, 1:] / totals
    values, vectors = np.linalg.eigh(grams[:, 1:, 1:] - totals * means.mT @ means)
    terms = basis[1:, 1:] @ vectors
    is_weak = values < np.minimum(FEWEST_ROWS * row_weight, totals[:, 0] / 2)
    system = row_weight * is_weak[..., None] * (terms.mT @ terms)
    system += np.maximum(values, 0)[..., None] * np.eye(values.shape[1])
    spread = np.concatenate([-means @ vectors, vectors], axis=1)
    inverse = spread @ np.linalg.solve(system, spread.mT)
    inverse[:, :1, :1] += 1 / totals
    return np.asarray(inverse)


def _learned(
    view: View, treatment: Treatment, sums: ViewSums, origin: Array, fit: Array, reader: BlockReader
) -> LearnedView:
    (shares, plain_mean, variance, residual, mean), effects = fit[:5], fit[5:]
    mean, plain_mean, is_observed = mean + origin, plain_mean + origin, shares > 1e-12
    if treatment.is_gram and (is_observed & (shares < 1 - 1e-9)).any():
        raise ValueError(
            f"{view.name} is precomputed, so only whole rows and their columns may be NaN."
        )
    if not treatment.is_gram and not is_observed.all():
        column = int(np.argmin(is_observed))
        title = repr(view.columns[column]) if view.columns else column
        raise ValueError(f"Column {title} of {view.name} has no observed value. Drop it.")
    is_narrow = not is_sparse(view.source) or view.width <= _WIDEST_DENSIFIED
    subtracts = bool(len(effects)) and is_narrow and not treatment.keeps_values
    subtracts &= not (treatment.is_linear and is_sparse(view.source))
    is_explained = residual <= 1e-9 * variance
    residual[is_explained] = 0
    is_residual = subtracts or treatment.is_linear
    centre, spread = (mean, residual) if is_residual else (plain_mean, variance)
    stats = ColumnStats(total := sums.observed.gram[0, 0], centre, total * spread)
    if not stats.varies.any() and variance.any():
        raise ValueError(f"The confounds explain all of {view.name}.")

    sample, has_gaps, basis = sums.sample, reader.allows_missing, reader.basis
    gaps = Gaps.of(sample.rows, view.name, 0, allowed=has_gaps)
    lowest = np.full(view.width, -np.inf)
    if treatment.is_gram:  # a new row's gap is then refused
        mean, effects = np.where(is_observed, np.nan, 0), np.zeros_like(effects)
    elif treatment.keeps_values:  # such a kernel may take no negative value
        lowest[dense(gaps.zeroed.min(axis=0)).ravel() >= 0] = 0
    explained = np.flatnonzero(is_explained) if subtracts else np.empty(0, int)
    nothing = np.empty((view.width, 0)), np.ones(view.width)
    preparation = ColumnPreparation(mean, effects, subtracts, explained, *nothing, lowest)
    if has_gaps and is_narrow and not treatment.is_gram:
        flat = Gaps.of(dense(sample.rows), view.name, 0, allowed=True)
        gains = np.where(residual > 0, residual, np.inf) ** -0.5
        standardised = flat.zeroed - sample.expanded @ (basis @ np.vstack([mean, effects]))
        standardised *= gains
        standardised[flat.rows, flat.columns] = 0
        mix, unique = factor_model(standardised, flat, sample.weights)
        preparation = replace(
            preparation,
            mix=mix * gains[:, None],
            unique=unique / np.where(gains > 0, gains, 1) ** 2,
        )
    most_gaps = 0.0 if treatment.is_linear or treatment.is_gram else sums.most_gaps
    return LearnedView(preparation, stats, preparation(gaps, sample.expanded, basis), most_gaps)
