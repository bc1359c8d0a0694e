"""Cross-validation from one pass: a training set's sums are the total less its fold's."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from distmv._blocks.memory import require_room_on_workers
from distmv._blocks.patterns import compute_together, map_blocks, read_blocks, reduce_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.runner import graph_for
from distmv._blocks.sources import total_work
from distmv._cca.features.base import Features
from distmv._cca.fit import FitSettings, feature_spaces, sample_kernels
from distmv._cca.problem import Solution
from distmv._cca.solvers.streamed import StreamedProblem, moment_blocks, moment_work, score_products
from distmv._data.views import View
from distmv._linalg.covariance import mean_correlations
from distmv._linalg.moments import Moments, add_sums, moment_sums
from distmv._utils.arrays import Array, Rows


class FoldMoments:
    """Landmarks come from all the rows, but each view's on its own: they know no pairing."""

    def __init__(self, views: Sequence[View], settings: FitSettings, tests: list[Array]) -> None:
        require_room_on_workers(plan := settings.plan(views), [view.source for view in views])
        self._spaces = feature_spaces(views, sample_kernels(views, settings, plan), plan)
        self._names = [view.name for view in views]
        maps, sources = [space.features for space in self._spaces], [view.source for view in views]
        self._sizes = [feature_map.size for feature_map in maps]
        self.solve_work = float(sum(self._sizes) ** 3)

        fold_of = np.empty(views[0].n_rows, np.min_scalar_type(len(tests)))
        for fold, test in enumerate(tests):
            fold_of[test] = fold
        graph = graph_for(sources, total_work(sources, moment_work(maps)))
        shared, ranges = share(graph, maps), moment_blocks(maps, sources)
        blocks = map_blocks(list, read_blocks(graph, [*sources, fold_of], ranges))
        self._sums: list[Array] = compute_together(
            [reduce_blocks(_sums, add_sums, shared, blocks, fold) for fold in range(len(tests))]
        )
        self._total = reduce(add_sums, self._sums)

    def split(self, fold: int) -> tuple[StreamedProblem, Callable[[Solution], float]]:
        """The problem of the rows outside the fold, and the score of a solution inside it."""
        inside = self._sums[fold]
        train, test = (
            Moments.from_sums(sums, self._sizes) for sums in (self._total - inside, inside)
        )
        return StreamedProblem(self._spaces, train, self._names, []), partial(_score, test)


@stage("summing moments")
def _sums(maps: list[Features], blocks: list[Rows], fold: int) -> Array:
    inside = np.flatnonzero(blocks[-1] == fold)
    return moment_sums(maps, [block[inside] for block in blocks[:-1]])


def _score(moments: Moments, solution: Solution) -> float:
    return float(mean_correlations(score_products(moments, solution.weights)).mean())
