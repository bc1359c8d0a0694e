"""What the iterative solver learns from a sample: where to start, and how to precondition."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from distmv._blocks.runner import gather_rows, graph_for
from distmv._blocks.sources import TASK_WORK
from distmv._cca.criteria.eigen import joint_eigenpairs
from distmv._cca.features.base import DerivedSpace, FeatureSpace
from distmv._cca.features.columns import ColumnSpace
from distmv._cca.features.landmarks import LandmarkSpace
from distmv._cca.features.remote_rows import isolated_landmarks
from distmv._cca.features.spaces import SampledViews
from distmv._cca.problem import Goal
from distmv._cca.solvers.moment_pass import moment_work, sum_moments
from distmv._cca.solvers.preconditioners import (
    DeflatedDiagonal,
    LandmarkCovariance,
    Preconditioner,
    SampleCovariance,
)
from distmv._cca.solvers.streamed import StreamedProblem
from distmv._cca.solvers.subspace import block_size
from distmv._data.folds import RowFolds
from distmv._data.views import RowContext, design_of
from distmv._linalg.moments import Moments, add_sums
from distmv._utils.arrays import Array, Rows

# The sample's moments are summed in blocks of about this many rows for each feature. They are
# smaller than a whole pass would use, since many workers would else wait for one or two.
_ROWS_PER_FEATURE = 1.25
_MOST_ISOLATED_LANDMARKS = 8
# A start needs no more digits than the sample has.
_START_TOLERANCE = 3e-3


class SampleStart:
    def __init__(self, sampled: SampledViews, folds: RowFolds | None) -> None:
        self.sampled, self.spaces = sampled, sampled.spaces
        self._rows, self._context = sampled.start_rows, sampled.context
        if self._context is not None:
            (table,) = gather_rows([self._context.source], sampled.start_numbers)
            self._context = replace(self._context, source=table)
        self._sums: list[Array] = []
        if rank := sampled.plan.start_rank:
            self._maps = [space.on_sample(rank) for space in self.spaces]
            sample_folds = folds and folds.take(sampled.start_numbers)
            self._sums = self._summed(self._maps, self._rows, sample_folds, self._context)
        self._total = self._moments(None) if self._sums else None
        self.preconditioners = list(map(self._preconditioner, range(len(self.spaces))))

    def _summed(
        self, maps: list[Any], rows: list[Rows], folds: RowFolds | None, context: RowContext | None
    ) -> list[Array]:
        least = int(_ROWS_PER_FEATURE * sum(feature_map.size for feature_map in maps)) + 1024
        work = rows[0].shape[0] * moment_work(maps)
        # The sample is in memory, but its work belongs where the data's does.
        graph = graph_for(self.sampled.sources if work > 2 * TASK_WORK else rows, work)
        return sum_moments(
            maps,
            rows,
            folds,
            context=context,
            least_rows=least * (folds.n_folds if folds else 1),
            graph=graph,
        )[0]

    def _moments(self, without_fold: int | None) -> Moments:
        kept = (sums for fold, sums in enumerate(self._sums) if fold != without_fold)
        return Moments.from_sums(
            reduce(add_sums, kept),
            [feature_map.size for feature_map in self._maps],
            design_of(self._context),
        )

    def _is_whole(self, view: int) -> bool:
        """Whether the sample's moments have all of this view's features."""
        return self._total is not None and self._maps[view].size == self.spaces[view].features.size

    def _preconditioner(self, view: int) -> Preconditioner:
        space, rows = self.spaces[view], self._rows[view]
        if self._total is not None and self._is_whole(view):
            return SampleCovariance(space, self._total.products[view][view], self._total.count)
        if self.sampled.plan.sampled_covariances[view]:
            (sums,) = self._summed([space.on_sample(space.features.size)], [rows], None, None)
            moments = Moments.from_sums(sums, [space.features.size])
            return SampleCovariance(space, moments.products[0][0], moments.count)
        if isinstance(space, LandmarkSpace):
            return LandmarkCovariance(space)
        assert isinstance(space, ColumnSpace)
        return DeflatedDiagonal(space, rows, self.sampled.settings.seed)

    def skews(self, view: int, vectors: Array) -> Array:
        """What orients these directions, as in the direct solver but on a sample."""
        if self._total is not None and self._is_whole(view):
            return np.asarray(self._total.skews[view] @ vectors)
        spreads, scores = self.spaces[view].sample_spreads, self.spaces[view].sample_scores(vectors)
        return np.asarray((spreads - spreads.mean()) @ scores / (np.abs(spreads).sum() or 1))

    def vectors(self, goal: Goal, fold: int | None) -> tuple[list[Array], list[Array]]:
        """For the rows outside a fold: each view's start, and directions to keep in any case."""
        sizes, count = [space.features.size for space in self.spaces], block_size(goal)
        pinned = [
            isolated_landmarks(space.features, _MOST_ISOLATED_LANDMARKS)
            if isinstance(space, LandmarkSpace) and space.features.kernel.decays
            else np.empty((size, 0))
            for space, size in zip(self.spaces, sizes, strict=True)
        ]
        if self._total is None:
            rng = np.random.default_rng([self.sampled.settings.seed, 2])
            return [
                rng.standard_normal((size, count)) * _units(space)
                for space, size in zip(self.spaces, sizes, strict=True)
            ], pinned
        spaces = [
            DerivedSpace(space, features, rows)
            for space, features, rows in zip(self.spaces, self._maps, self._rows, strict=True)
        ]
        moments = self._total if fold is None else self._moments(fold)
        whitened = StreamedProblem(spaces, moments, self.sampled.names, []).whiten(goal)
        whitened.tolerance = _START_TOLERANCE
        found = joint_eigenpairs(
            whitened, count, self.sampled.settings.seed, *goal.criterion.coupling(len(sizes))
        )[1]

        def padded(coordinates: list[Array]) -> list[Array]:
            weights = map(whitened.feature_weights, range(len(sizes)), coordinates)
            return [
                np.pad(w, ((0, size - len(w)), (0, 0)))
                for w, size in zip(weights, sizes, strict=True)
            ]

        if goal.criterion.subspace_size(goal.count) and min(whitened.sizes) >= goal.count:
            # What it finds need not show in any pair of views.
            optimum = padded(goal.criterion(whitened, goal.count))
            pinned = list(map(np.hstack, zip(pinned, optimum, strict=True)))
        return padded(found), pinned


def _units(space: FeatureSpace) -> Array | float:
    """Random weights on standardised columns, so that no column's unit hides the others."""
    if not isinstance(space, ColumnSpace):
        return 1.0
    return np.asarray(np.where(space.variances > 0, space.variances, np.inf)[:, None] ** -0.5)
