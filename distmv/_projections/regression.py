"""Least squares from scores back to the columns of the views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import map_rows, reduce_rows
from distmv._blocks.sources import Source, plan_blocks, total_work
from distmv._data.outliers import LEAST_CLUSTER, Bulk
from distmv._data.summary import ViewSummary, stripes
from distmv._data.views import RowContext, View, design_of, with_context
from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling
from distmv._linalg.moments import Moments
from distmv._linalg.partialling import RowDesign
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._projections.scores import is_absent
from distmv._utils.arrays import Array, Rows, float_type, tiles, within
from distmv._utils.caching import cached_property

# A pass may cost about a second, or take this many rows, beyond which more change no coefficient.
_PASS_WORK, _LEAST_ROWS, _STRIPES = 1e11, 100_000, 64
# A far row with scores this large in every view is one that a component stands for.
_FAR_SCORE = 5


@dataclass(frozen=True)
class Scored:
    """Scores, or rows and the map that gives their scores."""

    source: Source
    projection: Projection | None = None
    effects: Array | None = None  # of any confounds, which are yet to be removed


@dataclass(frozen=True)
class Regression:
    """Covariances over the training rows, from which the fit for any set of views follows."""

    score_products: Array  # (n_views, n_components, n_views, n_components)
    column_products: list[Array]  # for each view, (n_views, n_components, n_columns)
    means: list[Array]
    score_means: Array | None = None  # (n_views, n_components), or None for zeros

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        summaries: Sequence[ViewSummary],
        scored: Sequence[Scored],
        context: RowContext | None,
    ) -> "Regression":
        """A gross outlier, such as a code of -9999, is left out. A far cluster is not."""
        samples = {id(s): own.sample for s, own in zip(sources, summaries, strict=True)}
        is_whole = all(
            own.sample.shape == s.shape for s, own in zip(sources, summaries, strict=True)
        )
        if (
            is_whole and not context and all(id(own.source) in samples for own in scored)
        ):  # nothing need be read
            scored = [replace(own, source=samples[id(own.source)]) for own in scored]
            sources = [own.sample for own in summaries]
        tables = list({id(s): s for s in [*sources, *(own.source for own in scored)]}.values())
        place = {id(table): number for number, table in enumerate(tables)}
        state = _Pass(
            [
                (place[id(s)], Bulk.of(summary))
                for s, summary in zip(sources, summaries, strict=True)
            ],
            [(place[id(own.source)], own.projection, own.effects) for own in scored],
            design_of(context),
        )
        tables = with_context(tables, context)
        count = (scored[0].projection.weights if scored[0].projection else scored[0].source).shape[
            1
        ]
        work = sum(own.projection.row_work for own in scored if own.projection)
        work += 4 * len(scored) * count * sum(source.shape[1] for source in sources)
        n_rows, plan = sources[0].shape[0], plan_blocks(tables, work)
        if n_rows > (most := max(int(n_rows * _PASS_WORK / total_work(tables, work)), _LEAST_ROWS)):
            plan = within(stripes(n_rows, most, _STRIPES), plan[0].stop)
        usual, far, n_far = reduce_rows(_products, _add, tables, state, row_work=work, plan=plan)
        gram, *crossed = map(np.add, usual, far) if n_far >= LEAST_CLUSTER else usual
        # Each view's scores end with a 1, so each pair is centred on the rows that it has.
        gram = gram.reshape(len(scored), count + 1, len(scored), count + 1)
        counts = np.maximum(gram[:, -1:, :, -1:], 1e-300)
        means = gram[:, :-1, :, -1:] / counts
        crossed = [
            part.reshape(len(scored), count + 1, -1) / counts[:, :, view]
            for view, part in enumerate(crossed)
        ]
        return cls(
            gram[:, :-1, :, :-1] / counts - means * means.transpose(2, 3, 0, 1),
            [part[:, :-1] - means[:, :, view] * part[:, -1:] for view, part in enumerate(crossed)],
            [bulk.origin + crossed[view][view, -1] for view, (_, bulk) in enumerate(state.views)],
            np.einsum("iki->ik", means[..., 0]).copy(),
        )

    def without_columns(self, views: Sequence[int]) -> "Regression":
        """These views then have no estimates."""
        kept = [slice(0 if view in views else None) for view in range(len(self.means))]
        products = [own[..., part] for own, part in zip(self.column_products, kept, strict=True)]
        means = [own[part] for own, part in zip(self.means, kept, strict=True)]
        return replace(self, column_products=products, means=means)

    @classmethod
    def of_moments(
        cls, moments: Moments, scalings: Sequence[Scaling], weights: Sequence[Array]
    ) -> "Regression":
        """With no pass, where the features are the scaled columns, and all views have every row."""
        views = range(len(weights))
        crossed = [
            np.array([matmul(weights[i].T, moments.products[i][j]) for i in views]) / moments.count
            for j in views
        ]
        spreads = [1 / np.where(own.factor, own.factor, np.inf) for own in scalings]
        parts = zip(scalings, moments.means, spreads, strict=True)
        return cls(
            np.stack([part @ own for part, own in zip(crossed, weights, strict=True)], axis=2),
            [part * spread for part, spread in zip(crossed, spreads, strict=True)],
            [scaling.shift + mean * spread for scaling, mean, spread in parts],
        )

    def estimates(self, scores: dict[int, Source], *, has_gaps: bool) -> list[Any]:
        """Of every view's columns, from the scores of some. With gaps, a row of NaN is absent."""
        return [self.estimate(view, scores, has_gaps) for view in range(len(self.means))]

    def estimate(self, view: int, scores: dict[int, Source], has_gaps: bool) -> Any:
        if not len(self.means[view]):
            return None
        first, *others = tables = list(scores.values())
        if not has_gaps:
            mean = sum(others, first) / len(tables) if others else first
            return self.onto(view, list(scores)).apply(View("scores", mean))
        width, dtype = len(self.means[view]), float_type(np.result_type(*[t.dtype for t in tables]))
        state = self, view, list(scores), dtype
        return map_rows(_estimate_block, tables, state, row_shape=(width,), dtype=dtype)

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


def _estimate_block(
    state: tuple[Regression, int, list[int], Any], blocks: list[Array], rows: slice
) -> Array:
    regression, view, given, dtype = state
    has_view = np.column_stack([~is_absent(block, "scores", rows.start) for block in blocks])
    out = np.full((len(has_view), len(regression.means[view])), np.nan, dtype)
    patterns, places = np.unique(np.packbits(has_view, axis=1), axis=0, return_inverse=True)
    for number in range(len(patterns)):
        alike = np.flatnonzero(places.ravel() == number)
        if len(present := np.flatnonzero(has_view[alike[0]])):
            mean = np.mean([blocks[place][alike] for place in present], axis=0)
            out[alike] = regression.onto(view, [given[place] for place in present])(mean)
    return out


@dataclass(frozen=True)
class _Pass:
    """Each part with the place of its rows among the blocks."""

    views: list[tuple[int, Bulk]]
    scores: list[tuple[int, Projection | None, Array | None]]
    design: RowDesign | None


@stage("regressing the columns")
def _products(state: _Pass, blocks: list[Rows], rows: slice) -> list[Any]:
    """The sums of the usual rows, those of far rows that the scores single out, and their count."""
    is_usual = np.logical_and.reduce([bulk.holds(blocks[place]) for place, bulk in state.views])
    weights, table = np.ones((len(is_usual), len(state.views))), blocks[-1]
    if state.design is not None:
        weights = state.design.weights(table)
    parts, is_far = [], ~is_usual
    for view, (place, projection, effects) in enumerate(state.scores):
        scores = blocks[place] if projection is None else projection(blocks[place])
        if state.design is not None and effects is not None:
            scores = state.design.residual(table, view, scores, effects)
        parts += [scores * (is_counted := weights[:, [view]] > 0), is_counted]
        is_far[is_far] = np.abs(scores[is_far]).max(axis=1) > _FAR_SCORE
    design, far = np.hstack(parts, dtype=np.float64), np.flatnonzero(is_far)
    usual = _sums(state, blocks, design, weights * is_usual[:, None])
    if not len(far):
        return [usual, [0.0] * len(usual), 0]
    return [usual, _sums(state, [b[far] for b in blocks], design[far], weights[far]), len(far)]


def _sums(state: _Pass, blocks: list[Rows], design: Array, weights: Array) -> list[Array]:
    """The products of every view's [scores, 1] with themselves, then with each view's columns."""
    products = [matmul(design.T, design * weights.max(axis=1, keepdims=True))]
    for view, (place, bulk) in enumerate(state.views):
        weighted = design * weights[:, [view]]
        block = blocks[place]
        if sp.issparse(block):
            products.append(np.asarray(block.T @ weighted).T)
            continue
        products.append(np.zeros((design.shape[1], block.shape[1])))
        for tile in tiles(len(block), 8 * block.shape[1]):
            columns = block[tile] - bulk.origin if bulk.origin.any() else block[tile]
            matmul(weighted[tile].T, columns, products[-1], add=True)
    return products


def _add(first: list[Any], second: list[Any]) -> list[Any]:
    return [*[list(map(np.add, first[i], second[i])) for i in (0, 1)], first[2] + second[2]]
