"""Least squares from scores back to the columns of the views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import Source, plan_blocks, total_work
from distmv._data.outliers import Bulk
from distmv._data.summary import ViewSummary, stripes
from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows, tiles, within
from distmv._utils.caching import cached_property

# A pass may cost about a second, or take this many rows, beyond which more change no coefficient.
_PASS_WORK, _LEAST_ROWS, _STRIPES = 1e11, 100_000, 64


@dataclass(frozen=True)
class Scored:
    """Scores, or rows and the map that gives their scores."""

    source: Source
    projection: Projection | None = None


@dataclass(frozen=True)
class Regression:
    """Centred products over the training rows, from which the fit for any set of views follows."""

    score_products: Array  # (n_views, n_components, n_views, n_components)
    column_products: list[Array]  # for each view, (n_views, n_components, n_columns)
    means: list[Array]
    score_means: Array | None = None  # (n_views, n_components), or None for zeros

    @classmethod
    def of(
        cls, sources: Sequence[Source], summaries: Sequence[ViewSummary], scored: Sequence[Scored]
    ) -> "Regression":
        """Rows with a gross outlier, such as a code of -9999, are left out."""
        samples = {id(s): own.sample for s, own in zip(sources, summaries, strict=True)}
        is_whole = all(
            own.sample.shape == s.shape for s, own in zip(sources, summaries, strict=True)
        )
        if is_whole and all(id(own.source) in samples for own in scored):  # nothing need be read
            scored = [replace(own, source=samples[id(own.source)]) for own in scored]
            sources = [own.sample for own in summaries]
        tables = list({id(s): s for s in [*sources, *(own.source for own in scored)]}.values())
        place = {id(table): number for number, table in enumerate(tables)}
        state = _Pass(
            [
                (place[id(s)], Bulk.of(summary))
                for s, summary in zip(sources, summaries, strict=True)
            ],
            [(place[id(own.source)], own.projection) for own in scored],
        )
        count = (scored[0].projection.weights if scored[0].projection else scored[0].source).shape[
            1
        ]
        work = sum(own.projection.row_work for own in scored if own.projection)
        work += 4 * len(scored) * count * sum(source.shape[1] for source in sources)
        n_rows, plan = sources[0].shape[0], plan_blocks(tables, work)
        if n_rows > (most := max(int(n_rows * _PASS_WORK / total_work(tables, work)), _LEAST_ROWS)):
            plan = within(stripes(n_rows, most, _STRIPES), plan[0].stop)
        gram, *crossed = reduce_rows(_products, _add, tables, state, row_work=work, plan=plan)
        shape, score_means = (len(scored), count), gram[-1, :-1] / gram[-1, -1]
        return cls(
            (gram[:-1, :-1] - np.outer(score_means, gram[-1, :-1])).reshape(*shape, *shape),
            [(part[:-1] - np.outer(score_means, part[-1])).reshape(*shape, -1) for part in crossed],
            [
                bulk.origin + part[-1] / gram[-1, -1]
                for (_, bulk), part in zip(state.views, crossed, strict=True)
            ],
            score_means.reshape(shape),
        )

    def onto(self, view: int, given: list[int]) -> LinearProjection:
        """The map from the mean of the `given` views' scores to the columns of `view`."""
        if (key := (view, *given)) not in self._maps:
            self._maps[key] = self._solve(view, given)
        return self._maps[key]

    @cached_property
    def _maps(self) -> dict[tuple[int, ...], LinearProjection]:
        return {}

    def _solve(self, view: int, given: list[int]) -> LinearProjection:
        gram = self.score_products[given][:, :, given].mean(axis=(0, 2))
        inverse = np.linalg.pinv(gram, rcond=1e-12, hermitian=True)
        weights = matmul(inverse, self.column_products[view][given].mean(axis=0))
        middle = 0 if self.score_means is None else self.score_means[given].mean(axis=0) @ weights
        return LinearProjection(Scaling.identity(len(gram)), weights, middle - self.means[view])


@dataclass(frozen=True)
class _Pass:
    """Each part with the place of its rows among the blocks."""

    views: list[tuple[int, Bulk]]
    scores: list[tuple[int, Projection | None]]


@stage("regressing the columns")
def _products(state: _Pass, blocks: list[Rows], rows: slice) -> list[Array]:
    """The products of [scores, 1] with themselves, then with each view's columns."""
    kept = np.logical_and.reduce([bulk.holds(blocks[place]) for place, bulk in state.views])
    scores = [blocks[place] if f is None else f(blocks[place]) for place, f in state.scores]
    design = np.column_stack([*scores, np.ones(len(kept))])
    design[~kept] = 0
    products = [matmul(design.T, design)]
    for place, bulk in state.views:
        block = blocks[place]
        if sp.issparse(block):
            products.append(np.asarray(block.T @ design).T)
            continue
        products.append(np.zeros((design.shape[1], block.shape[1])))
        for tile in tiles(len(block), 8 * block.shape[1]):
            columns = block[tile] - bulk.origin if bulk.origin.any() else block[tile]
            matmul(design[tile].T, columns, products[-1], add=True)
    return products


def _add(first: list[Array], second: list[Array]) -> list[Array]:
    return list(map(np.add, first, second))
