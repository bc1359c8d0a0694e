"""Held-out scores of many goals on all folds, from passes that they share.

Landmarks and kernel widths come from all the rows, but from one view each: they know no pairing.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._cca.features.spaces import SampledViews
from distmv._cca.fit import adapted_moment_sums
from distmv._cca.problem import Goal, Solution, WhitenedViews, solve_whitened
from distmv._cca.solvers.iterative import Iteration
from distmv._cca.solvers.streamed import StreamedProblem, score_products
from distmv._data.folds import RowFolds
from distmv._linalg.centred_sums import merge_by_key
from distmv._linalg.covariance import PairedStats, mean_correlations, pair_correlations
from distmv._linalg.moments import Moments, add_sums
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows

# From a goal to its held-out and its training score, and its held-out correlations by pair.
FoldScorer = Callable[[Goal], tuple[float, float, Array]]


class FoldMoments:
    """One pass: a training set's sums are the total less its fold's."""

    def __init__(self, sampled: SampledViews, folds: RowFolds) -> None:
        self._sampled, self._sums = sampled, adapted_moment_sums(sampled, folds)
        self._sizes = [space.features.size for space in sampled.spaces]
        self._total = reduce(add_sums, self._sums)
        self.solve_work = float(sum(self._sizes) ** 3)

    def scorer(self, fold: int) -> FoldScorer:
        inside = self._sums[fold]
        train, test = (
            Moments.from_sums(sums, self._sizes) for sums in (self._total - inside, inside)
        )
        problem = StreamedProblem(self._sampled.spaces, train, self._sampled.names, [])

        def scores(goal: Goal) -> tuple[float, float, Array]:
            solution = problem.solve(goal)
            return _scores(solution, score_products(test, solution.weights))

        return scores


class FoldIterations:
    """Every pass advances all the folds and goals, and a last one scores them all."""

    solve_work = 0.0

    def __init__(self, sampled: SampledViews, folds: RowFolds, goals: Sequence[Goal]) -> None:
        self._goals = list(goals)
        self._solutions = [
            [
                _attempt(whitened, goal, sampled.names)
                for whitened, goal in zip(row, goals, strict=True)
            ]
            for row in Iteration(sampled, folds).run(goals)
        ]
        weights = [
            [
                np.hstack(
                    [
                        np.empty((space.features.size, 0)),
                        *(s.weights[view] for s in row if isinstance(s, Solution)),
                    ]
                )
                for view, space in enumerate(sampled.spaces)
            ]
            for row in self._solutions
        ]
        maps = [
            [
                space.projection(w, np.zeros(len(w)))
                for space, w in zip(sampled.spaces, row, strict=True)
            ]
            if row[0].size
            else []
            for row in weights
        ]
        work = sum(projection.row_work for projection in max(maps, key=len))
        sources = [*sampled.sources, folds.source]
        self._held_out = reduce_rows(
            _held_out_block, merge_by_key, sources, maps, row_work=work, small_results=True
        )

    def scorer(self, fold: int) -> FoldScorer:
        def scores(goal: Goal) -> tuple[float, float, Array]:
            number = next(i for i, known in enumerate(self._goals) if known is goal)
            *before, solution = self._solutions[fold][: number + 1]
            if not isinstance(solution, Solution):
                raise solution
            first = sum(len(s.correlations) for s in before if isinstance(s, Solution))
            return _scores(solution, self._held_out[fold].products[..., first : first + goal.count])

        return scores


def _scores(solution: Solution, held_out: Array) -> tuple[float, float, Array]:
    """From the products of the held-out rows' scores."""
    test, train = mean_correlations(held_out).mean(), solution.correlations.mean()
    return float(test), float(train), pair_correlations(held_out)


def _attempt(whitened: WhitenedViews, goal: Goal, names: list[str]) -> Solution | ValueError:
    """One goal that cannot be met, such as too many components, must not fail the others."""
    try:
        return solve_whitened(whitened, goal, names)
    except ValueError as error:
        return error


@stage("scoring")
def _held_out_block(
    maps: list[list[Projection]], blocks: list[Rows], rows: slice
) -> dict[int, PairedStats]:
    stats = {}
    for fold, projections in enumerate(maps):
        if projections and len(inside := np.flatnonzero(blocks[-1] == fold)):
            pairs = zip(projections, blocks, strict=False)
            stats[fold] = PairedStats.of([project(block[inside]) for project, block in pairs])
    return stats
