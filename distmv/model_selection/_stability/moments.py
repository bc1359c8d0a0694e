"""Resamples a linear model from one pass, which sums the moments of each bucket.

A resample's moments are a weighted sum of those, and they give both its weights and its loadings.
The problem is that of `_cca/problem.py`, solved for many small matrices at a time.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import lapack

from distmv._blocks.progress import stage
from distmv._blocks.runner import map_in_process, reduce_rows
from distmv._blocks.sources import plan_blocks
from distmv._blocks.threads import single_threaded_blas
from distmv._cca.problem import Ridge
from distmv._data.study import Study
from distmv._estimators.searching import search_support
from distmv._linalg.blas import invert_triangular, leading_eigenvectors
from distmv._linalg.partialling import regressor_basis
from distmv._preparation.blocks import BlockReader
from distmv._preparation.learning import column_origins
from distmv._preparation.regressors import Regressors, checked_weights
from distmv._utils.arrays import Array, Rows, dense, slices_of, spans
from distmv.model_selection._stability.resamples import MOST_BUCKETS, Buckets, matching
from distmv.nonparametric._kernel_model import KernelModel

_BUCKET_BYTES, _BATCH_BYTES, _TILE_BYTES = 96 * 2**20, 2 * 2**20, 2 * 2**20
_LEAST_BUCKETS, _RESAMPLES_PER_TASK, _LEAST_SHARED_SIZE = 64, 34, 40
# Of a column's variance. It lets columns that depend on each other be factorised.
_LEAST_PENALTY = 1e-11


def affordable_buckets(model: Any, study: Study) -> int:
    """How many buckets' moments can be kept, or 0 if moments do not make this fitted model."""
    if not isinstance(model, KernelModel) or not search_support(model).keeps("fit", "transform"):
        return 0
    views, plan = study.views, model._plan(study.views)
    is_linear = all(own.is_linear for own in model._treatments(len(views)))
    needs_rows = model._goal(len(views)).criterion.needs_rows(len(views))
    if not is_linear or needs_rows or not (plan.whole_kernels or all(plan.on_columns)):
        return 0
    width = _n_terms(model) + sum(view.width for view in views)
    count = min(_BUCKET_BYTES // (4 * width * (width + 1)), MOST_BUCKETS)
    return count if count >= _LEAST_BUCKETS else 0


def _regressors(model: KernelModel) -> Regressors | None:
    return model.preparation_.regressors if model.preparation_ else None


def _n_terms(model: KernelModel) -> int:
    """1 and the confounds' regressors."""
    return 1 + (regressors.size if (regressors := _regressors(model)) else 0)


def resample_moments(
    model: KernelModel, study: Study, buckets: Buckets, draws: Array
) -> tuple[list[Array], list[Array]] | None:
    """Each view's loadings, and those of every resample. None if the views have gaps."""
    views = study.views
    sources = BlockReader.sources(views, study.confounds, study.annotations.get("sample_weight"))
    parts = slices_of([_n_terms(model), *[view.width for view in views]])
    width = parts[-1].stop
    state = _Pass(buckets, _regressors(model), column_origins(sources[: len(views)]), parts)
    # A block's sums are then no larger than its rows.
    plan = plan_blocks(sources, 4.0 * width**2, least_rows=buckets.count * width // 2)
    sums = reduce_rows(_bucket_sums, add, sources, state, row_work=4.0 * width**2, plan=plan)
    if np.isnan(total := sums.sum(axis=0, keepdims=True)).any():
        return None
    solver = _Solver(model, [view.width for view in views], total, study.n_rows)
    step = max(_BATCH_BYTES // (8 * width**2), 1)

    def task(some: slice) -> list[list[Array]]:
        totals = draws[some].astype(float) @ sums  # it reads all the sums, so it serves many solves
        return [solver.resampled(totals[batch]) for batch in spans(len(totals), step)]

    tasks, work = list(spans(len(draws), _RESAMPLES_PER_TASK)), 4.0 * sums.size + 100 * width**3
    with single_threaded_blas():
        batches = map_in_process(task, tasks, work=_RESAMPLES_PER_TASK * work)
    found = [batch for own in batches for batch in own]
    return solver.loadings, list(map(np.concatenate, zip(*found, strict=True)))


@dataclass(frozen=True)
class _Pass:
    buckets: Buckets
    regressors: Regressors | None
    origins: list[Array]
    parts: list[slice]  # of f


@stage("summing moments")
def _bucket_sums(state: _Pass, blocks: list[Rows], rows: slice) -> Array:
    """For each bucket, the packed triangle of Σ w f fᵀ, for f = (1, regressors, all columns)."""
    (terms, *parts), regressors = state.parts, state.regressors
    views, others, width = blocks[: len(parts)], blocks[len(parts) :], parts[-1].stop
    expanded: Any = regressors and regressors.expanded(others, rows.start)
    roots = None
    if len(others) > (len(regressors.terms) if regressors else 0):
        roots = np.sqrt(checked_weights(others[-1], rows.start))[:, None]
    order = np.argsort(numbers := state.buckets.at(rows), kind="stable")
    sizes = np.bincount(numbers, minlength=state.buckets.count)
    packed, sums = _packed_places(width), np.zeros((len(sizes), width * (width + 1) // 2))
    for tile in spans(len(order), max(_TILE_BYTES // (8 * width), 256)):
        chosen, values = order[tile], np.empty((tile.stop - tile.start, width))
        values[:, 0] = 1
        if regressors is not None:
            values[:, 1 : terms.stop] = expanded[chosen] @ regressors.basis
        for view, origin, part in zip(views, state.origins, parts, strict=True):
            np.subtract(dense(view[chosen]), origin, out=values[:, part])
        if roots is not None:
            values *= roots[chosen]
        present, starts = np.unique(numbers[chosen], return_index=True)
        for bucket, (start, stop) in zip(present, pairwise([*starts, len(chosen)]), strict=True):
            sums[bucket] += (values[start:stop].T @ values[start:stop]).take(packed)
    return sums


def _packed_places(width: int) -> Array:
    return np.flatnonzero(np.tri(width, dtype=bool))


class _Solver:
    """Each array has the resamples along its first axis."""

    def __init__(self, model: KernelModel, widths: list[int], total: Array, n_rows: int) -> None:
        self._mean_weight = float(total[0, 0]) / n_rows
        self._c, self._scale, self._n_terms = model.c_, model.scale_, _n_terms(model)
        self._parts, goal = slices_of(widths), model._goal(len(widths))
        self._count, self._coupling = goal.count, goal.criterion.coupling(len(widths))
        places = np.zeros((width := self._n_terms + sum(widths), width), np.intp)
        places.flat[_packed_places(width)] = np.arange(total.size)
        self._places = np.maximum(places, places.T)
        correlations, deviations, _ = self._net(total)
        # The fit's scores, and theirs alone, give the loadings that the intervals go around.
        self._own = [correlations[:, part, part] for part in self._parts]
        self.loadings = [
            _loadings(own, weights * (1 if scale else deviations[0, part, None]))[0]
            for own, weights, scale, part in zip(
                self._own, model.weights, self._scale, self._parts, strict=True
            )
        ]

    def resampled(self, packed: Array) -> list[Array]:
        """Each view's loadings, matched to the fit's."""
        correlations, deviations, counts = self._net(packed)
        weights = self._weights(correlations, deviations, counts)
        found, agreements = [], []
        full = zip(self._parts, self._own, self.loadings, weights, strict=True)
        for part, own, reference, vectors in full:
            found.append(_loadings(correlations[:, part, part], vectors))
            agreements.append(reference.T @ _normalised(own, vectors))
        for number, agreement in enumerate(np.stack(agreements, axis=1)):
            order, signs = matching(agreement, is_joint=False)
            for loadings, view_signs in zip(found, signs, strict=True):
                loadings[number] = loadings[number][:, order] * view_signs
        return [loadings.astype(np.float32) for loadings in found]

    def _net(self, packed: Array) -> tuple[Array, Array, Array]:
        """The columns' correlations and deviations net of the confounds, and the counts."""
        terms, columns = slice(self._n_terms), slice(self._n_terms, None)
        gram, crossed, products = (
            packed.take(self._places[pair], axis=1)
            for pair in ((terms, terms), (terms, columns), (columns, columns))
        )
        counts, squares = gram[:, :1, 0], np.einsum("bjj->bj", products).copy()
        floor = np.maximum(1e-13 * squares, 1e-9 * (squares - crossed[:, 0] ** 2 / counts))
        inverses = 1 / counts[..., None]
        if self._n_terms > 1:
            mixes = (regressor_basis(own, self._mean_weight) for own in gram)
            inverses = np.array([mix @ mix.T for mix in mixes])
        products -= crossed.mT @ (inverses @ crossed)
        squares = np.einsum("bjj->bj", products)
        squares = np.where(squares > floor, squares, np.inf)
        products *= (gains := squares**-0.5)[:, None]
        products *= gains[..., None]
        return products, np.sqrt(np.where(gains > 0, squares, 0) / counts), counts

    def _weights(self, correlations: Array, deviations: Array, counts: Array) -> list[Array]:
        """On the standardised columns."""
        whiteners = []
        for part, c, scale in zip(self._parts, self._c, self._scale, strict=True):
            variances = 1.0 * (deviations[:, part] > 0) if scale else deviations[:, part] ** 2
            ridge = Ridge.of(c, variances.sum(axis=1, keepdims=True))
            penalties = ridge.penalty / (counts * np.where(variances > 0, variances, 1))
            blocks = ridge.variance * correlations[:, part, part]
            np.einsum("bjj->bj", blocks)[:] += penalties + _LEAST_PENALTY * ridge.variance
            whiteners.append(_inverse_factors(blocks))

        def coupled(i: int, j: int) -> Array:
            products = correlations[:, self._parts[i], self._parts[j]]
            return np.asarray(whiteners[i] @ products @ whiteners[j].mT)

        view_weights, with_itself = self._coupling
        if len(whiteners) == 2 and not with_itself:
            near, far = sorted((0, 1), key=lambda view: whiteners[view].shape[1])
            across = coupled(near, far)
            vectors = _leading(across @ across.mT, self._count)
            directions = [vectors, across.mT @ vectors][:: 1 if near == 0 else -1]
        else:
            joint = np.zeros_like(correlations)
            for i, j in combinations_with_replacement(range(len(whiteners)), 2):
                if with_itself or i != j:
                    joint[:, self._parts[i], self._parts[j]] = block = coupled(i, j)
                    joint[:, self._parts[j], self._parts[i]] = block.mT
            roots = np.repeat(np.sqrt(view_weights), [own.shape[1] for own in whiteners])
            joint *= roots
            stacked = joint @ _leading(roots[:, None] * joint, self._count)
            directions = [stacked[:, part] for part in self._parts]
        return [own.mT @ vectors for own, vectors in zip(whiteners, directions, strict=True)]


def _inverse_factors(matrices: Array) -> Array:
    """L⁻¹ for each matrix LLᵀ. Calls that release the GIL repay their cost only on larger ones."""
    factors = np.linalg.cholesky(matrices)
    if matrices.shape[1] < _LEAST_SHARED_SIZE:
        return np.array([lapack.dtrtri(own.T)[0].T for own in factors])
    for own in factors:
        invert_triangular(own)
    return np.asarray(factors)


def _leading(matrices: Array, count: int) -> Array:
    return np.array([leading_eigenvectors(matrix, count) for matrix in matrices])


def _normalised(correlations: Array, weights: Array) -> Array:
    """The weights whose scores have variance 1."""
    variances = (weights * (correlations @ weights)).sum(axis=-2, keepdims=True)
    return np.asarray(weights / np.sqrt(np.where(variances > 0, variances, np.inf)))


def _loadings(correlations: Array, weights: Array) -> Array:
    return np.asarray((correlations @ _normalised(correlations, weights)).clip(-1, 1))
