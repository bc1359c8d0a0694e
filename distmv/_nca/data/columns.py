"""Measures the columns of a table, so that neither outliers nor rounding set their scale."""

from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, reduce_rows
from distmv._data.summary import summarise_views
from distmv._data.views import View, require_finite
from distmv._linalg.columns import ColumnStats, Scaling
from distmv._nca.data.cleaning import Cleaner, no_bounds
from distmv._utils.arrays import Array, Rows, dense, tiles

_ORDERED_ROWS = 3000
# A bulk needs this many values other than the median, such as those of a sparse column.
_LEAST_BULK = 10
# The bounds lie this many widths beyond the bulk: 11.5 deviations from a normal column's mean.
_BOUND_WIDTHS = 4
# The most that rounding moves a total of many terms, relative to its size.
_DOUBLE_ROUNDING, _SINGLE_ROUNDING = 1000 * np.finfo(float).eps, 4 * float(np.finfo("f4").eps)
# How far, in log odds, the whole table's outliers sway the verdict on one column's.
_POOLED_EVIDENCE = 2


@dataclass(frozen=True)
class Columns:
    cleaner: Cleaner | None  # None where no cell is ever changed
    scaling: Scaling  # standardises the cleaned columns, and turns constant ones to 0

    @property
    def varies(self) -> Array:
        return self.scaling.factor > 0

    @property
    def deviation(self) -> Array:
        """0 for a constant column."""
        factor = self.scaling.factor
        return np.divide(1, factor, out=np.zeros(len(factor)), where=factor > 0)


def measure_columns(
    view: View, numbers: Array, labels: Array, *, fills_gaps: bool, bounded: bool
) -> tuple[Columns, Rows]:
    """Also gives the sample: the rows `numbers`, whose class numbers are `labels`."""
    if fills_gaps:
        (sample,) = gather_rows([view.source], numbers)
    else:
        (summary,) = summarise_views([view], numbers)
        stats, sample = summary.stats, summary.sample
    some = sample[:_ORDERED_ROWS]
    medians, bounds, evidence, rounding = _examine(some, labels[:_ORDERED_ROWS])
    filler = Cleaner(no_bounds(view.width), 0 * evidence, medians, fills_gaps)
    if fills_gaps:
        stats = reduce_rows(_filled_stats, add, [view.source], (filler, view.name))
    scaling, cleaner = stats.coarse_scaling(), filler if fills_gaps else None
    varies = stats.varies & (stats.deviation > rounding)

    # Outliers that the sample missed still show in the deviation of all rows.
    widths = (bounds[1] - bounds[0]) / (2 * _BOUND_WIDTHS + 1)
    if (wild := evidence.any(axis=0) | (varies & (stats.deviation > 2 * widths))).any():
        pooled = np.clip(evidence.sum(), -_POOLED_EVIDENCE, _POOLED_EVIDENCE)
        units = np.where((evidence + pooled >= 0) & np.isfinite(widths), widths, 0)
        tamer = Cleaner(bounds, units, medians, fills_gaps)
        tamed = ColumnStats.of(np.clip(dense(tamer(some)[:, wild]), *bounds[:, wild]))
        shift, factor, robust = scaling.shift.copy(), scaling.factor.copy(), tamed.coarse_scaling()
        shift[wild], factor[wild] = robust.shift, robust.factor
        scaling, cleaner = Scaling(shift, factor), tamer if bounded else cleaner
    scaling = Scaling(scaling.shift, scaling.factor * varies)
    return Columns(cleaner and cleaner.with_regression(some, scaling.factor), scaling), sample


@stage("checking the data")
def _filled_stats(state: tuple[Cleaner, str], blocks: list[Rows], rows: slice) -> ColumnStats:
    filler, name = state
    require_finite(filled := filler(blocks[0]), name, rows.start)
    return ColumnStats.of(filled)


def _examine(sample: Rows, labels: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's median, bounds, `_evidence` for each bound, and size of rounding errors."""
    n_rows, width = sample.shape
    medians, rounding, evidence = np.zeros(width), np.zeros(width), np.zeros((2, width))
    bounds, examined = no_bounds(width), np.arange(width)
    if sp.issparse(sample):
        sample = sample.tocsc()
        examined = examined[np.diff(sample.indptr) >= min(_LEAST_BULK, n_rows / 2)]
    for tile in tiles(len(examined), 8 * n_rows):
        chosen = examined[tile]
        values = np.array(dense(sample[:, chosen]).T, np.float64, order="C")
        values[np.isinf(values)] = np.nan  # the pass over all rows refuses them
        ordered = np.sort(values, axis=1)
        counts = n_rows - np.isnan(ordered).sum(axis=1)
        medians[chosen] = middle = np.nan_to_num(ordered[np.arange(len(chosen)), counts // 2])
        rounding[chosen] = slack = _rounding(ordered, middle, sample.dtype == np.float32)
        bounds[:, chosen] = low, high = _bounds(ordered, counts, middle, slack)
        for side, beyond in enumerate((values < low[:, None], values > high[:, None])):
            for j in np.flatnonzero(beyond.any(axis=1)):
                outward = (2 * side - 1) * values[j]
                evidence[side, chosen[j]] = _evidence(outward, int(beyond[j].sum()), labels)
    return medians, bounds, evidence, rounding


def _rounding(ordered: Array, medians: Array, single: bool) -> Array:
    """How far a column may vary and still be a constant, such as a total of shares."""
    some = np.nan_to_num(ordered[:, :: 1 + ordered.shape[1] // 16])
    with np.errstate(over="ignore", invalid="ignore"):
        was_single = (some == some.astype(np.float32)).all(axis=1) & (some % 1 != 0).any(axis=1)
        # Such a total less 1 is tiny, and yet has no digits finer than those of 1.
        is_residue = (np.abs(some) < _DOUBLE_ROUNDING).all(axis=1) & some.any(axis=1)
        is_residue &= (np.ldexp(some, 56) % 1 == 0).all(axis=1)
    relative = np.where(single | was_single, _SINGLE_ROUNDING, _DOUBLE_ROUNDING)
    return np.where(is_residue, _DOUBLE_ROUNDING, relative * np.abs(medians))


def _bounds(ordered: Array, counts: Array, medians: Array, rounding: Array) -> Array:
    """The bulk runs between the outer deciles, or less far if the quartiles show those to be wild.

    Values equal to the median are passed over, or a column that is mostly zero would have no width.
    """
    below = (ordered < (medians - 4 * rounding)[:, None]).sum(axis=1)
    others = below + (ordered > (medians + 4 * rounding)[:, None]).sum(axis=1)
    ranks = (np.array([[0.1], [0.25], [0.75], [0.9]]) * others).astype(np.intp)
    places = np.minimum(ranks + (ranks >= below) * (counts - others), ordered.shape[1] - 1)
    quantiles = ordered[np.arange(len(ordered)), places]
    low, lower = np.minimum(quantiles[:2], medians)
    upper, high = np.maximum(quantiles[2:], medians)
    reach = _BOUND_WIDTHS * (upper - lower)
    low, high = np.maximum(low, lower - reach), np.minimum(high, upper + reach)
    reach = _BOUND_WIDTHS * (high - low)
    return np.where(others >= _LEAST_BULK, [low - reach, high + reach], no_bounds(1))


def _evidence(outward: Array, n_outliers: int, labels: Array) -> float:
    """The log odds that a column's largest values continue its tail, and are no random errors.

    A tail's classes are like those of the rows just within it, and errors' like those of all rows.
    """
    edge = labels[np.argsort(-outward, kind="stable")[: n_outliers + max(len(labels) // 20, 5)]]
    outliers = edge[:n_outliers]
    anywhere = np.bincount(labels)[outliers] / len(labels)
    at_edge = (np.bincount(edge)[outliers] - 1) / (len(edge) - 1)
    return float(np.log(0.2 + 0.8 * at_edge / anywhere).sum()) or 1e-9
