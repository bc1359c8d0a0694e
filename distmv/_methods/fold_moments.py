"""Cross-validation from one pass: a training set's sums are the total less its fold's."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import graph_for
from distmv._blocks.sources import total_work
from distmv._data.views import View
from distmv._methods.features import Features
from distmv._methods.kernel_fit import FitSettings, lift_views, sample_kernels
from distmv._methods.problem import Solution
from distmv._methods.streamed import StreamedProblem, moment_blocks, moment_work, score_products
from distmv._numerics.arrays import Array, Rows
from distmv._numerics.moments import Moments, add_sums, moment_sums
from distmv._numerics.paired import mean_correlations


class FoldMoments:
    """Landmarks come from all the rows, but each view's on its own: they know no pairing."""

    @staticmethod
    def suits(folds: Sequence[tuple[Array, Array]], n_rows: int) -> bool:
        """Whether every row is held out just once, and is in all the other training sets."""

        def covers(*parts: Array) -> bool:
            return bool((np.bincount(np.concatenate(parts), minlength=n_rows) == 1).all())

        return covers(*[test for _, test in folds]) and all(covers(*fold) for fold in folds)

    def __init__(self, views: Sequence[View], settings: FitSettings, tests: list[Array]) -> None:
        plan = settings.plan(views)
        self._lifts = lift_views(views, sample_kernels(views, settings, plan), plan)
        self._names = [view.name for view in views]
        maps, sources = [lift.features for lift in self._lifts], [view.source for view in views]
        self._sizes = [feature_map.size for feature_map in maps]
        self.solve_work = float(sum(self._sizes) ** 3)

        fold_of = np.empty(views[0].n_rows, np.min_scalar_type(len(tests)))
        for fold, test in enumerate(tests):
            fold_of[test] = fold
        graph = graph_for(sources, total_work(sources, moment_work(maps)))
        shared, ranges = graph.value(maps), moment_blocks(maps, sources)
        blocks = [graph.task(list, own) for own in graph.blocks([*sources, fold_of], ranges)]
        totals = [
            graph.merged(add_sums, (graph.task(_sums, shared, own, then=(fold,)) for own in blocks))
            for fold in range(len(tests))
        ]
        self._sums: list[Array] = graph.compute(graph.task(list, totals))
        self._total = reduce(add_sums, self._sums)

    def split(self, fold: int) -> tuple[StreamedProblem, Callable[[Solution], float]]:
        """The problem of the rows outside the fold, and the score of a solution inside it."""
        inside = self._sums[fold]
        train, test = (
            Moments.from_sums(own, self._sizes) for own in (self._total - inside, inside)
        )
        return StreamedProblem(self._lifts, train, self._names, []), partial(_score, test)


@stage("summing moments")
def _sums(maps: list[Features], blocks: list[Rows], fold: int) -> Array:
    inside = np.flatnonzero(blocks[-1] == fold)
    return moment_sums(maps, [block[inside] for block in blocks[:-1]])


def _score(moments: Moments, solution: Solution) -> float:
    return float(mean_correlations(score_products(moments, solution.weights)).mean())
