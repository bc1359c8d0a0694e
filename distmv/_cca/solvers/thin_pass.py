"""The pass that multiplies a few vectors by all the covariance blocks: Φᵢᵀ [Φ₁V₁ Φ₂V₂ ...].

It costs rank × (columns + vectors) for each row, where the moments cost rank², and its partial
results are as thin as the vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import resumable_reduce_rows
from distmv._blocks.sources import Source, is_sparse, plan_blocks, row_bytes
from distmv._cca.features.base import FactoredFeatures, RawFeatures
from distmv._cca.features.remote_rows import RemoteRows, merge_remote_rows, remote_rows
from distmv._data.folds import RowFolds
from distmv._data.views import RowContext, design_of, with_context
from distmv._linalg.blas import matmul, times
from distmv._linalg.moments import Centring
from distmv._linalg.partialling import RowDesign
from distmv._utils.arrays import Array, Rows, bytes_per_row, slices_of, spans, within
from distmv._utils.scratch import scratch

_COLUMN_TILE_BYTES, _LEAST_TILE_ROWS = 8 * 2**20, 128
# A term of a sparse product costs as much as this many dense float32 operations.
_SPARSE_TERM_WORK = 25
_LARGEST_SMALL_RESULT = 4 * 2**20


@dataclass(frozen=True)
class Products:
    """Of one set of rows, with its features centred."""

    centring: Centring
    blocks: list[list[Array]]  # blocks[i][j] = ΦᵢᵀΦⱼVⱼ


@dataclass(frozen=True)
class _Multipliers:
    """One view's scores, `g(x) @ coefficients - offset`, for the vectors of all the sets."""

    raw: RawFeatures
    coefficients: Array
    offset: Array
    places: Array  # of those scores among the columns that every view is multiplied by
    watched: bool


@dataclass(frozen=True)
class _State:
    views: list[_Multipliers]
    sets: list[slice]  # each one's columns. The last is 1 in the rows of the set.
    design: RowDesign | None  # whose regressors then stand in for that 1


def thin_work(raw_work: float, entries: float, n_vectors: int, n_views: int) -> float:
    """Operations for one row of one view, given those of its raw features and their number."""
    return raw_work + 2 * entries * n_vectors * (1 + n_views)


def thin_pass(
    maps: Sequence[FactoredFeatures],
    sources: Sequence[Source],
    vectors: list[list[Array]],
    folds: RowFolds | None,
    *,
    context: RowContext | None = None,
    stripes: list[slice] | None = None,
    watched: Sequence[bool] | None = None,
) -> tuple[list[Products], list[RemoteRows]]:
    """`vectors[s][i]` are view i's for the set s: all rows, or else the rows outside fold s.

    Only the `stripes` are read, if any are given. Also gives the `watched` views' remote rows.
    """
    n_views, design = len(maps), design_of(context)
    assert not (folds and context), "each fold has a preparation of its own"
    last = design.n_columns if design else 1
    widths = [width for block in vectors for width in [*[v.shape[1] for v in block], last]]
    columns = np.reshape(np.array(slices_of(widths), object), (len(vectors), n_views + 1))
    multipliers, work = [], 0.0
    for view, features in enumerate(maps):
        stacked = np.hstack([block[view] for block in vectors])
        raw, coefficients = features.raw, features.transform(stacked, transpose=True)
        coefficients = coefficients.astype(raw.dtype)
        offset = matmul(features.origin[None], coefficients.astype(np.float64))[0]
        places = np.r_[tuple(columns[:, view])]
        multipliers.append(
            _Multipliers(raw, coefficients, offset, places, bool(watched and watched[view]))
        )
        work += thin_work(
            raw.row_work,
            product_entries(sources[view], features.size, raw.row_work == 0),
            len(places),
            n_views,
        )
    state = _State(multipliers, [slice(row[0].start, row[-1].stop) for row in columns], design)
    tables = [*sources, folds.source] if folds else with_context(sources, context)
    plan = plan_blocks(tables, work)
    if stripes is not None:
        plan = within(stripes, plan[0].stop)
    small = 8 * sum(widths) * sum(features.size for features in maps) <= _LARGEST_SMALL_RESULT
    sums, totals, remote = resumable_reduce_rows(
        _thin_block, _merge, tables, state, row_work=work, plan=plan, small_results=small
    )
    if design is not None:
        parts = zip(maps, sums, totals[[places[0] for places in design.places]], strict=True)
        sums = [f.transform(s - np.outer(f.origin, total)) for f, s, total in parts]
        return [_partialled(sums, totals, columns[0], design)], remote
    sums = [f.transform(s - np.outer(f.origin, totals)) for f, s in zip(maps, sums, strict=True)]
    return [_centred(sums, totals, row) for row in columns], remote


def product_entries(source: Source, size: int, on_columns: bool) -> float:
    """What a row's raw features count for in a thin product, in dense float32 entries."""
    if on_columns and is_sparse(source):
        return _SPARSE_TERM_WORK * row_bytes(source) / (4 + int(source.dtype.itemsize))
    return size * (2.0 if on_columns else 1.0)


def _centred(sums: list[Array], totals: Array, columns: Sequence[slice]) -> Products:
    *parts, ones = columns
    count = round(totals[ones.start])
    means = [view_sums[:, ones.start] / count for view_sums in sums]
    blocks = [
        [view_sums[:, part] - np.outer(mean, totals[part]) for part in parts]
        for view_sums, mean in zip(sums, means, strict=True)
    ]
    return Products(Centring.plain(count, means), blocks)


def _partialled(
    sums: list[Array], totals: Array, columns: Sequence[slice], design: RowDesign
) -> Products:
    """`totals` are the products of the regressors with the scores and with themselves."""
    *parts, last = columns
    gram = totals[:, last]
    fits = design.fits(gram, [view_sums[:, last].T for view_sums in sums])
    of_scores = design.fits(gram, [totals[:, part] for part in parts])
    blocks = [
        [
            own[:, part] - own[:, last] @ other - fit.T @ (totals[:, part] - gram @ other)
            for part, other in zip(parts, of_scores, strict=True)
        ]
        for own, fit in zip(sums, fits, strict=True)
    ]
    return Products(Centring.of(design, gram, fits), blocks)


@stage("iterating")
def _thin_block(state: _State, blocks: list[Rows], rows: slice) -> list[Any]:
    views, width, n_rows = state.views, state.sets[-1].stop, rows.stop - rows.start
    readers = [view.raw.reader(f"raw features {i}") for i, view in enumerate(views)]
    sums, totals = [np.zeros((len(view.coefficients), width)) for view in views], np.zeros(width)
    if (design := state.design) is not None:
        totals = np.zeros((design.n_columns, width))
    nearest: list[list[Array]] = [[] for _ in views]
    step = min(
        view.raw.tile_rows
        or max(int(_COLUMN_TILE_BYTES / (bytes_per_row(block) or 1)), _LEAST_TILE_ROWS)
        for view, block in zip(views, blocks, strict=False)
    )
    for tile in spans(n_rows, min(step, 2**14)):
        targets = scratch("targets", (tile.stop - tile.start, width), np.float64)
        values = [read(block[tile]) for read, block in zip(readers, blocks, strict=False)]
        for view, raw, found in zip(views, values, nearest, strict=True):
            targets[:, view.places] = times(raw, view.coefficients) - view.offset
            if view.watched:
                found.append(raw.max(axis=1))
        if design is not None:
            roots, regressors = design.scaled(blocks[-1][tile])
            targets[:, -design.n_columns :] = regressors
            for number, view in enumerate(views):
                targets[:, view.places] *= roots[:, [number]]
            matmul(regressors.T, targets, totals, add=True)
            for number, (raw, view_sums) in enumerate(zip(values, sums, strict=True)):
                _add_product(raw, roots[:, [number]] * targets, view_sums)
            continue
        for fold, columns in enumerate(state.sets):
            targets[:, columns.stop - 1] = 1
            if len(blocks) > len(views):
                folds = blocks[-1][tile]  # a number beyond the last fold's marks a gap
                targets[(folds == fold) | (folds == len(state.sets)), columns] = 0
        if any(view.raw.dtype == np.float32 for view in views):
            targets[:] = targets.astype(np.float32)  # every view must see the same values
        totals += targets.sum(axis=0)
        for raw, view_sums in zip(values, sums, strict=True):
            _add_product(raw, targets, view_sums)
    return [sums, totals, list(map(remote_rows, nearest, blocks, [rows] * len(views)))]


def _add_product(raw: Rows, targets: Array, sums: Array) -> None:
    if sp.issparse(raw):
        sums += raw.T @ targets
    elif raw.dtype == sums.dtype:
        matmul(raw.T, targets, sums, add=True)
    else:
        sums += matmul(raw.T, targets, scratch("thin product", sums.shape, raw.dtype))


def _merge(first: list[Any], second: list[Any]) -> list[Any]:
    sums = list(map(np.add, first[0], second[0]))
    return [sums, first[1] + second[1], merge_remote_rows(first[2], second[2])]
