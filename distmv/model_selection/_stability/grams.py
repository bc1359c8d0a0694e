"""Resamples an exact kernel model from its kernel matrices, which are formed once.

A resample is a weight on each row. Its scores come from a part of each matrix, and one product with
the columns then gives the loadings of many resamples. The columns keep the full fit's scaling.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.runner import in_memory, map_in_process
from distmv._blocks.threads import single_threaded_blas
from distmv._cca.features.spaces import SampledViews
from distmv._cca.problem import Goal
from distmv._cca.solvers.exact import ExactProblem, ExactSolution
from distmv._cca.solvers.grams import CentredGram
from distmv._data.study import Study
from distmv._estimators.searching import search_support
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import matmul
from distmv._linalg.partialling import regressor_basis
from distmv._projections.loadings import beyond_rounding
from distmv._utils.arrays import Array, Rows, dense, spans, tiles
from distmv._utils.notices import collected_warnings
from distmv.model_selection._stability.resamples import Buckets, matching
from distmv.nonparametric._kernel_model import KernelModel

# Each thread holds its own matrices.
_MOST_ROWS, _RESAMPLES_PER_TASK, _TOLERANCE = 3000, 20, 1e-5


def resample_grams(
    model: Any, study: Study, buckets: Buckets, draws: Array
) -> tuple[list[Array], list[Array]] | None:
    """Each view's loadings, and those of every resample. None if a resample must be refitted."""
    if (resampler := _Resampler.of(model, study)) is None:
        return None
    members = buckets.at(slice(0, study.n_rows))
    tasks = [draws[some][:, members] for some in spans(len(draws), _RESAMPLES_PER_TASK)]
    work = _RESAMPLES_PER_TASK * study.n_rows * (300.0 * study.n_rows + 20 * study.views[0].width)
    with single_threaded_blas():
        try:
            batches = map_in_process(resampler, tasks, work=work)
        except ValueError:  # some resample has too low a rank
            return None
        full = resampler.loadings(resampler.weights[None], resampler.scores[None])
    return [own[0] for own in full], list(map(np.concatenate, zip(*batches, strict=True)))


@dataclass(frozen=True)
class _Resampler:
    goal: Goal
    kernels: list[SampledKernel]
    grams: list[Array]
    weights: Array
    regressors: Array  # 1 and the confounds'
    scores: Array  # the full fit's, as views × rows × components

    @classmethod
    def of(cls, model: Any, study: Study) -> "_Resampler | None":
        if not isinstance(model, KernelModel) or study.n_rows > _MOST_ROWS:
            return None
        goal, treatments = model._goal(n_views := len(study.views)), model._treatments(n_views)
        plan = model._plan(study.views)
        # A nonlinear kernel would change with the effects that each resample learns.
        is_fixed = not study.confounds or all(own.is_linear for own in treatments)
        is_plain = search_support(model).keeps("fit", "transform") and plan.whole_kernels
        has_columns = not any(own.is_gram for own in treatments)
        if not (is_fixed and is_plain and has_columns) or goal.criterion.needs_rows(n_views):
            return None
        views, regressors = model._prepare(study)[1].views, np.ones((study.n_rows, 1))
        weights = regressors[:, 0]
        if (context := views[0].context) is not None:
            design, table = context.design, in_memory(context.source)
            if design.gaps(table).any():
                return None
            weights, regressors = design.weights(table)[:, 0], design.regressors(table, 0)
        with collected_warnings():
            kernels = SampledViews(views, model._settings(views).scaled(model.scale_), plan).kernels
        grams = [kernel.against_sample(slice(None)) for kernel in kernels]
        scores = np.array([in_memory(own) for own in model._scores(study)], np.float64)
        return cls(replace(goal, c=model.c_), kernels, grams, weights, regressors, scores)

    def __call__(self, counts: Array) -> list[Array]:
        weights = counts * self.weights
        with collected_warnings():  # the full fit has given any that is about the study
            scores = np.array([self._scores(own) for own in weights])
        return [own.astype(np.float32) for own in self.loadings(weights, scores)]

    def _scores(self, weights: Array) -> Array:
        """Those of one resample, matched to the full fit's, and 0 in the rows that it lacks."""
        rows = np.flatnonzero(weights)
        design = weights[rows], self.regressors[rows], float(weights.mean())
        pairs = zip(self.kernels, self.grams, strict=True)
        grams = [CentredGram(own, gram[rows].take(rows, axis=1), design) for own, gram in pairs]
        problem = ExactProblem(grams, None)
        problem.tolerance = _TOLERANCE
        solution = problem.solve(self.goal)
        assert isinstance(solution, ExactSolution)
        scores, shares = np.zeros(self.scores.shape), weights[:, None] / weights.sum()
        scores[:, rows] = solution.split(1)
        reference = self.scores - (shares * self.scores).sum(axis=1, keepdims=True)
        spreads = np.sqrt((shares * reference**2).sum(axis=1))[..., None]
        order, signs = matching((shares * reference).mT @ scores / (spreads + 1e-300), False)
        return np.asarray(scores[..., order] * signs[:, None])

    def loadings(self, weights: Array, scores: Array) -> list[Array]:
        """Each view's, for many weightings and their scores, which are net of the regressors."""
        weighted = weights[..., None] * self.regressors
        bases = np.zeros(weighted.shape)
        for own, rows, basis in zip(weights, weighted, bases, strict=True):
            mix = regressor_basis(rows.T @ self.regressors, own.mean())
            basis[:, : mix.shape[1]] = rows @ mix
        return [
            _loadings(kernel.sample, weights, bases, own)
            for kernel, own in zip(self.kernels, scores.swapaxes(0, 1), strict=True)
        ]


def _loadings(rows: Rows, weights: Array, bases: Array, scores: Array) -> Array:
    """Each array has the weightings along its first axis, and the rows along its second."""
    lengths = np.sqrt(np.einsum("bn,bnk,bnk->bk", weights, scores, scores))[:, None]
    directions = np.concatenate([bases, weights[..., None] * scores / (lengths + 1e-300)], axis=2)
    stacked, n_terms = directions.mT.reshape(-1, rows.shape[0]), bases.shape[2]
    out = np.empty((len(weights), rows.shape[1], scores.shape[2]))
    rows = rows if isinstance(rows, np.ndarray) else rows.tocsc()
    for tile in tiles(rows.shape[1], 8 * sum(stacked.shape), 2**21):
        columns = dense(rows[:, tile]).astype(np.float64)
        columns -= columns.mean(axis=0)
        along = matmul(stacked, columns).reshape(len(weights), -1, columns.shape[1])
        squares = matmul(weights, np.square(columns, out=columns))
        net = beyond_rounding(squares - np.square(along[:, :n_terms]).sum(axis=1), 1e-9 * squares)
        out[:, tile] = (along[:, n_terms:] / np.sqrt(net)[:, None]).mT
    return out.clip(-1, 1)
