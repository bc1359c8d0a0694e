"""The iterative solver: a start from a sample, then passes that multiply only thin matrices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._cca.features.base import kernel_residuals
from distmv._cca.features.remote_rows import RemoteRows
from distmv._cca.features.spaces import SampledViews
from distmv._cca.plan import STRIPES
from distmv._cca.problem import Goal, Problem, Ridge, Solution, WhitenedViews, solve_whitened
from distmv._cca.solvers.preconditioners import Inverse
from distmv._cca.solvers.start import SampleStart
from distmv._cca.solvers.stopping import Progress, StoppingRule
from distmv._cca.solvers.streamed import scored_features
from distmv._cca.solvers.subspace import (
    Approximation,
    Subspace,
    WhitenedSubspace,
    block_size,
    independent,
)
from distmv._cca.solvers.thin_pass import thin_pass
from distmv._data.folds import RowFolds
from distmv._data.summary import stripes
from distmv._linalg.blas import matmul
from distmv._linalg.moments import Moments
from distmv._projections.base import Projection
from distmv._projections.regression import Scored
from distmv._utils.arrays import Array

# The subspace restarts at this many blocks, or sooner if the views are very wide.
_MOST_BLOCKS, _SUBSPACE_BYTES = 10, 256 * 2**20
_ROUGH_TOLERANCE = 1e-3


class Iteration:
    """Solves for all rows, or for the rows outside each fold. All goals and folds share passes."""

    def __init__(self, sampled: SampledViews, folds: RowFolds | None = None) -> None:
        self.sampled, self.folds = sampled, folds
        self._start = SampleStart(sampled, folds)

    def run(self, goals: Sequence[Goal], *, is_rough: bool = False) -> list[list[WhitenedSubspace]]:
        """For each fold and each goal, whitened views within which the solution lies."""
        while (found := self._attempt(goals, is_rough)) is None:
            self._start = SampleStart(self.sampled, self.folds)
        return found

    def _attempt(
        self, goals: Sequence[Goal], is_rough: bool
    ) -> list[list[WhitenedSubspace]] | None:
        """None if the first whole pass has changed the landmarks."""
        sampled, n_rows = self.sampled, self.sampled.views[0].n_rows
        # Among equals the middle goal, since a grid's ends are far from each other.
        widest = max([goals[len(goals) // 2], *goals], key=block_size)
        sets = range(self.folds.n_folds) if self.folds else [None]
        work = float(sum(sampled.plan.ranks)) ** 3 / 4
        starts, pinned = zip(
            *map_in_process(partial(self._start.vectors, widest), sets, work=work), strict=True
        )
        solver = _Solver(sampled, self._start, goals, n_rows * (1 - (len(sets) > 1) / len(sets)))
        vectors = list(map(solver.joined, starts, pinned))
        for size in sampled.plan.warm_up_rows if solver.can_step else []:
            subspaces = self._extended(None, vectors, stripes=stripes(n_rows, size, STRIPES))[0]
            found = solver.approximate(subspaces)
            stepped = [list(map(s.stepped, row)) for s, row in zip(subspaces, found, strict=True)]
            vectors = [
                solver.joined(solver.merged(blocks), kept)
                for blocks, kept in zip(stepped, pinned, strict=True)
            ]

        subspaces, remote = self._extended(None, vectors, watched=sampled.adaptive)
        sampled.n_passes += 1
        if sampled.adapt(remote):
            return None
        previous: list[list[Approximation]] = [[] for _ in sets]
        while not solver.is_done(found := solver.approximate(subspaces), is_rough):
            vectors = list(map(solver.next_vectors, subspaces, found))
            previous = list(map(solver.make_room, subspaces, found, previous, pinned))
            self._extended(subspaces, vectors)
            sampled.n_passes += 1
        return [
            [solver.whitened(subspace, *pair) for pair in zip(goals, row, strict=True)]
            for subspace, row in zip(subspaces, found, strict=True)
        ]

    def _extended(
        self, subspaces: list[Subspace] | None, vectors: list[list[Array]], **options: Any
    ) -> tuple[list[Subspace], list[RemoteRows]]:
        maps: list[Any] = [space.features for space in self.sampled.spaces]
        products, remote = thin_pass(
            maps, self.sampled.sources, vectors, self.folds, context=self.sampled.context, **options
        )
        subspaces = subspaces or [Subspace([m.size for m in maps]) for _ in vectors]
        for subspace, block, found in zip(subspaces, vectors, products, strict=True):
            subspace.extend(block, found)
        return subspaces, remote


class _Solver:
    """The steps between passes."""

    def __init__(
        self, sampled: SampledViews, start: SampleStart, goals: Sequence[Goal], n_rows: float
    ) -> None:
        self.sampled, self.start, self.goals, self.n_rows = sampled, start, goals, n_rows
        self.spaces, self.block = sampled.spaces, max(map(block_size, goals))
        self.sizes = [space.features.size for space in self.spaces]
        self.covariances = [p.covariance for p in start.preconditioners if p.covariance is not None]
        self.can_step = len(self.covariances) == len(self.sizes)
        self._inverses = lru_cache(maxsize=4)(self._inverses_for)
        precisions = [space.features.precision for space in self.spaces]
        if sampled.context is not None:  # weights scale the moments, but not the sampling error
            self.n_rows = sampled.context.total_weight
        self._stopping = StoppingRule(n_rows, self.sizes, precisions, sampled.plan.pass_work)

    def ridges(self, goal: Goal) -> tuple[Ridge, ...]:
        pairs = zip(self.spaces, goal.c, strict=True)
        return tuple(Ridge.of(c, space.mean_diagonal(space.variance)) for space, c in pairs)

    def _inverses_for(self, ridges: tuple[Ridge, ...]) -> list[Inverse]:
        def inverse(view: int) -> Inverse:
            ridge = ridges[view]
            return self.start.preconditioners[view].inverse(
                ridge.penalty, ridge.variance * self.n_rows
            )

        return map_in_process(inverse, range(len(ridges)), work=min(max(self.sizes), 10_000) ** 3)

    def approximate(self, subspaces: list[Subspace]) -> list[list[Approximation]]:
        def of_goal(goal: Goal) -> list[Approximation]:
            inverses = self._inverses(ridges := self.ridges(goal))
            return [s.approximate(goal, ridges, inverses, self.n_rows) for s in subspaces]

        return list(map(list, zip(*map(of_goal, self.goals), strict=True)))

    def _independent(self, view: int, blocks: Sequence[Array], most: int) -> Array:
        """In the metric of their scores on the sample, which keeps rounding from mixing scales."""
        space, vectors = self.spaces[view], np.hstack(blocks)
        scores = space.sample_scores(vectors).astype(np.float64)
        scores -= scores.mean(axis=0)
        spreads = np.sqrt(getattr(space, "variances", space.variance / self.sizes[view]))
        weighted = np.reshape(spreads, (-1, 1)) * vectors  # for directions that the sample lacks
        gram = matmul(scores.T, scores) / len(scores) + 1e-6 * matmul(weighted.T, weighted)
        return independent(vectors, gram, most)

    def merged(self, by_goal: list[list[Array]]) -> list[Array]:
        """One block that serves all the goals, whose own blocks overlap much."""
        if len(by_goal) == 1:
            return by_goal[0]
        blocks = enumerate(zip(*by_goal, strict=True))
        return [self._independent(view, parts, 2 * self.block) for view, parts in blocks]

    def joined(self, start: list[Array], pinned: list[Array]) -> list[Array]:
        """The vectors of a first pass. A narrow view takes all its features at once."""
        return [
            np.eye(size) if size <= 2 * self.block else self._independent(view, parts, size)
            for view, (size, *parts) in enumerate(zip(self.sizes, start, pinned, strict=True))
        ]

    def next_vectors(self, subspace: Subspace, found: list[Approximation]) -> list[Array]:
        by_goal = [
            [independent(*pair, self.block) for pair in zip(a.steps, a.step_grams, strict=True)]
            for a in found
        ]
        pairs = zip(self.merged(by_goal), subspace.bases, strict=True)
        return [vectors[:, : max(len(basis) - basis.shape[1], 0)] for vectors, basis in pairs]

    def make_room(
        self,
        subspace: Subspace,
        found: list[Approximation],
        previous: list[Approximation],
        pinned: list[Array],
    ) -> list[Approximation]:
        """Restart on the last two approximations. Returns those that the next restart may use."""
        affordable = _SUBSPACE_BYTES // (8 * sum(self.sizes) * (1 + len(self.sizes)) * self.block)
        most = max(min(affordable, _MOST_BLOCKS), 3) * self.block * len(found)
        if max(basis.shape[1] for basis in subspace.bases) + self.block <= most:
            return found
        kept = []
        for view, basis in enumerate(subspace.bases):
            parts = [a.coordinates[view] for a in (*found, *previous)]
            parts = [np.pad(part, ((0, basis.shape[1] - len(part)), (0, 0))) for part in parts]
            whole = basis.shape[1] >= len(basis)
            parts.append(
                np.eye(len(basis), basis.shape[1]).T
                if whole
                else np.linalg.lstsq(basis, pinned[view])[0]
            )
            kept.append(np.hstack(parts))
        mixes = subspace.shrink(kept)
        return [
            replace(
                a, coordinates=[matmul(m.T, c) for m, c in zip(mixes, a.coordinates, strict=True)]
            )
            for a in found
        ]

    def is_done(self, found: list[list[Approximation]], is_rough: bool) -> bool:
        pairs = (pair for row in found for pair in zip(self.goals, row, strict=True))
        return self._stopping.is_met(
            [Progress.of(a, goal.count, self._steps_at_the_end(goal)) for goal, a in pairs],
            is_rough,
        )

    def _steps_at_the_end(self, goal: Goal) -> bool:
        return self.can_step and goal.criterion.subspace_size(goal.count) is None

    def whitened(self, subspace: Subspace, goal: Goal, found: Approximation) -> WhitenedSubspace:
        """Within the last approximation after its step, which needs no pass; else the subspace."""
        bases, moments = subspace.bases, subspace.moments()
        if self._steps_at_the_end(goal) and found.errors[: goal.count].max() > 1e-6:
            bases, moments = (
                subspace.stepped(found),
                subspace.stepped_moments(found, self.covariances),
            )
        skews = [self.start.skews(view, basis) for view, basis in enumerate(bases)]
        return WhitenedSubspace(
            self.spaces,
            bases,
            subspace.centring.means,
            Moments(subspace.centring.along(bases), moments, skews),
            self.ridges(goal),
            self.sampled.context,
        )


class IterativeProblem(Problem):
    def __init__(self, sampled: SampledViews) -> None:
        self._sampled, self._iteration, self.names = sampled, Iteration(sampled), sampled.names
        self.context = sampled.context

    def whiten(self, goal: Goal) -> WhitenedViews:
        return self._whiten_each([goal])[0]

    def _whiten_each(self, goals: Sequence[Goal]) -> list[WhitenedSubspace]:
        sampled = self._sampled
        (whitened,) = self._iteration.run(goals, is_rough=self.tolerance >= _ROUGH_TOLERANCE)
        self.spaces, self.samples, self.n_passes = sampled.spaces, sampled.samples, sampled.n_passes
        self._means = whitened[0].feature_means
        return whitened

    def solve_each(self, goals: Sequence[Goal]) -> list[Solution]:
        pairs = zip(self._whiten_each(goals), goals, strict=True)
        return [solve_whitened(whitened, goal, self.names) for whitened, goal in pairs]

    def residuals(self) -> Array:
        return kernel_residuals(self.spaces, [space.variance for space in self.spaces])

    def projections(self, solution: Solution) -> list[Projection]:
        parts = zip(self.spaces, solution.weights, self._means, strict=True)
        return [space.projection(weights, mean) for space, weights, mean in parts]

    def training_scores(self, solution: Solution) -> list[Scored]:
        return scored_features(self.spaces, solution, self._means)
