"""Notices rows that depend on their neighbours, as those of a time series do.

Neighbours in a series differ less than rows a few places apart. Both distances are short, and the
differences are clipped, so the rare steps of rows that are merely sorted by class count little.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import gather_rows, map_rows
from distmv._blocks.sources import Source, is_lazy, is_sparse
from distmv._blocks.threads import single_threaded_blas
from distmv._data.views import View
from distmv._linalg.sparse import listed_matrix
from distmv._utils.arrays import Array, Rows, dense, slices_of

_MOST_ROWS, _RUNS, _LEAST_ROWS = 2048, 4, 16
_MOST_COLUMNS, _MOST_AXES = 128, 24
_RARE = 0.03  # a column that is filled in a smaller share of the rows
# For all axes together, then for any one: the standard errors by which neighbours must be closer,
# and the least share by which they must be, since any study of many rows drifts a little.
_POOLED, _SINGLE = (2.6, 0.08), (4.0, 0.2)
_MOST_STEPS, _ROWS_PER_STEP = 30, 25


def contiguous_runs(n_rows: int, size: int) -> list[slice]:
    """All the rows, or evenly spaced stretches of `size` rows in all."""
    if n_rows <= size:
        return [slice(0, n_rows)]
    parts = [part for part in pairwise(np.arange(_RUNS + 1) * size // _RUNS) if part[0] < part[1]]
    gaps = [(n_rows - size) * (2 * k + 1) // (2 * len(parts)) for k in range(len(parts))]
    return [slice(int(a + gap), int(b + gap)) for (a, b), gap in zip(parts, gaps, strict=True)]


def measure_dependence(views: Sequence[View], serial: bool | str, seed: int) -> int:
    """`dependence_length` of views that may be lazy, from a few stretches of their rows."""
    if checked_serial(serial) is False:
        return 0
    runs = contiguous_runs(views[0].n_rows, _MOST_ROWS)
    sources = [_narrowed(view.source, seed) for view in views]
    if any(map(is_lazy, sources)):
        sources = gather_rows(sources, np.r_[tuple(runs)])
        runs = slices_of([run.stop - run.start for run in runs])
    return dependence_length([[source[run] for source in sources] for run in runs], serial, seed)


def dependence_length(runs: Sequence[Sequence[Rows]], serial: bool | str, seed: int) -> int:
    """The lag beyond which rows are about independent, or 0 if all of them are.

    Each run holds every view's rows for one stretch of the study. Dependence in only one view
    links it to no other by chance, so it does not count.
    """
    if (serial := checked_serial(serial)) is False:
        return 0
    forced = serial is True
    share = max(_MOST_ROWS // len(runs), _LEAST_ROWS)
    parts = [(run, rows) for run in runs for rows in contiguous_runs(run[0].shape[0], share)]
    stretches = np.repeat(np.arange(len(parts)), [rows.stop - rows.start for _, rows in parts])
    n_views, lengths = len(runs[0]), [0, 0]
    for view in range(n_views if len(stretches) >= _LEAST_ROWS else 0):
        if not forced and view == n_views - 1 and not any(lengths):
            break
        columns = _columns([run[view][rows] for run, rows in parts], seed)
        with single_threaded_blas():  # waking its threads takes longer than this work
            lengths.append(_view_length(columns, stretches))
    *_, second, first = sorted(lengths)
    return max(second or first, 1) if forced else second


def checked_serial(serial: bool | str) -> bool | str:
    if isinstance(serial, bool | np.bool_):
        return bool(serial)
    if not isinstance(serial, str) or serial != "auto":
        raise ValueError(f"serial must be True, False or 'auto', not {serial!r}.")
    return serial


def _some_columns(width: int, seed: int) -> Array:
    return np.sort(np.random.default_rng(seed).choice(width, _MOST_COLUMNS, replace=False))


def _narrow_block(chosen: Array, blocks: list[Rows], rows: slice) -> Array:
    return np.asarray(blocks[0][:, chosen])


def _narrowed(source: Source, seed: int) -> Source:
    """A wide lazy view is cut to the columns that are measured, before its rows travel."""
    if not is_lazy(source) or is_sparse(source) or source.shape[1] <= _MOST_COLUMNS:
        return source
    chosen = _some_columns(source.shape[1], seed)
    return map_rows(_narrow_block, [source], chosen, row_shape=chosen.shape, dtype=source.dtype)


def _columns(parts: list[Rows], seed: int) -> Array:
    """Some columns, standardised, with 0 for what is missing and no gross outlier."""
    n_rows = sum(part.shape[0] for part in parts)
    if (width := parts[0].shape[1]) > _MOST_COLUMNS:
        if sp.issparse(parts[0]):
            used, counts = np.unique(np.hstack([p.indices for p in parts]), return_counts=True)
            chosen = used[np.argsort(-counts, kind="stable")[:_MOST_COLUMNS]]
            if len(used) > _MOST_COLUMNS and np.sort(counts)[-_MOST_AXES] < _RARE * n_rows:
                # No column says enough on its own, as in a graph, so they are summed at random.
                targets = np.random.default_rng(seed).integers(_MOST_COLUMNS, size=(width, 1))
                sums = listed_matrix(targets, 1.0, _MOST_COLUMNS)
                parts, chosen = [part @ sums for part in parts], np.arange(_MOST_COLUMNS)
        else:
            chosen = _some_columns(width, seed)
        parts = [part[:, chosen] for part in parts]
    values = np.concatenate([dense(part) for part in parts], dtype=np.float64)
    if not (known := np.isfinite(values)).all():
        means = np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        values = np.where(known, values, means)
    ordered = np.sort(values[:: len(values) // 512 + 1], axis=0)
    trimmed = len(ordered) // 100 + 1
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    values = (np.clip(values, low, high) - low)[:, high > low] / (high - low)[high > low]
    values -= values.mean(axis=0)
    return np.asarray(values / np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)))


def _view_length(columns: Array, stretches: Array) -> int:
    if columns.shape[1] == 0:
        return 0
    # A fit whitens its view, so a quiet column or axis counts as much as a loud one.
    principal = _principal_axes(columns)
    if columns.shape[1] > _MOST_AXES:
        alike = np.einsum("ij,ij->j", columns[1:], columns[:-1])
        columns = columns[:, np.argsort(-alike)[:_MOST_AXES]]
    axes, n_principal = np.hstack([principal, columns]), principal.shape[1]
    if not _dependent_axes(axes, n_principal, stretches).any():
        return 0
    dependent = _dependent_axes(axes, n_principal, _cut_at_steps(principal, stretches))
    return _memory(axes[:, dependent]) if dependent.any() else 0


def _principal_axes(columns: Array) -> Array:
    is_tall = len(columns) >= columns.shape[1]
    values, vectors = np.linalg.eigh(columns.T @ columns if is_tall else columns @ columns.T)
    count = min(_MOST_AXES, len(columns) // 3, int((values > 1e-10 * values[-1]).sum()))
    values, vectors = values[-count:], vectors[:, -count:]
    axes = columns @ (vectors / np.sqrt(values)) if is_tall else vectors
    return np.asarray(axes * np.sqrt(len(columns)))


def _dependent_axes(axes: Array, n_pooled: int, stretches: Array) -> Array:
    """Marks the axes along which neighbours are closer than rows further apart in a stretch."""
    far = int(np.clip(len(axes) // 12, 4, 10))
    lags = (1, far - 1, far)
    squares = [(axes[lag:] - axes[:-lag]) ** 2 for lag in lags]
    caps = 2.5 * squares[0].mean(axis=0) + 1e-12
    clipped = [np.minimum(part / caps, 1) for part in squares]
    near, a, b = (np.column_stack([part, part[:, :n_pooled].mean(axis=1)]) for part in clipped)
    inside = [stretches[lag:] == stretches[:-lag] for lag in lags]
    n_near, n_far = inside[0].sum(), inside[1].sum() + inside[2].sum()
    if n_far == 0:
        return np.zeros(axes.shape[1], bool)
    apart = (inside[1] @ a + inside[2] @ b) / n_far
    gain = apart - inside[0] @ near / n_near
    # What a row adds to all of its differences cancels in the gain, as it does around this cycle.
    cycle = a[:-far] - b[far - 1 :] + a[far:] - b[: 1 - far]
    variances = cycle.var(axis=0) / 4
    # Few rows give uncertain variances, and some axis would pass on a lucky one.
    variances[:-1] = np.maximum(variances[:-1], variances[:-1].mean())
    error = np.sqrt(variances * (1 / n_near + 1 / n_far) * (1 + 12 / len(cycle)))
    dependent: Array = gain[:-1] > np.maximum(_SINGLE[0] * error, _SINGLE[1] * apart)[:-1]
    if not dependent.any() and gain[-1] > max(_POOLED[0] * error[-1], _POOLED[1] * apart[-1]):
        dependent[:n_pooled] = True
    return dependent


def _cut_at_steps(axes: Array, stretches: Array) -> Array:
    """Cut the stretches where their means change most. Sorted classes then show no dependence."""
    sums = np.vstack([np.zeros(axes.shape[1]), np.cumsum(axes, axis=0)])

    def best_cut(start: int, stop: int) -> tuple[float, int, int, int]:
        size, before = stop - start, np.arange(1, stop - start)
        excess = sums[start + 1 : stop] - sums[start]
        excess -= np.outer(before / size, sums[stop] - sums[start])
        gains = np.r_[0, np.einsum("ij,ij->i", excess, excess) * size / (before * (size - before))]
        return gains.max(), start, start + int(gains.argmax()), stop

    edges = [0, *(np.flatnonzero(np.diff(stretches)) + 1), len(axes)]
    cuts = [best_cut(*ends) for ends in pairwise(edges)]
    for _ in range(min(len(axes) // _ROWS_PER_STEP, _MOST_STEPS)):
        gain, start, middle, stop = best = max(cuts)
        if gain > 0:
            cuts.remove(best)
            cuts += [best_cut(start, middle), best_cut(middle, stop)]
    return np.searchsorted(sorted(cut[1] for cut in cuts), np.arange(len(axes)), "right")


def _memory(axes: Array) -> int:
    """The first lag at which the axes' mean autocorrelation has all but gone."""
    power = (np.abs(np.fft.rfft(axes, 2 * len(axes), axis=0)) ** 2).sum(axis=1)
    covariances = np.fft.irfft(power)[1 : len(axes) // 8 + 1]
    return int(np.argmax(np.r_[covariances < 0.1 * covariances[0], True][1:])) + 1
