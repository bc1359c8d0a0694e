"""The first pass of a fit: it checks every value, sums the columns and draws a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, reduce_rows, rows_within
from distmv._blocks.sources import is_lazy
from distmv._data.views import View, require_finite
from distmv._linalg.columns import ColumnStats
from distmv._utils.arrays import Array, Rows, stack_rows

_WIDEST_SMALL_STATS = 100_000

_Partial = tuple[list[ColumnStats], list[list[Rows]]]


@dataclass(frozen=True)
class ViewSummary:
    stats: ColumnStats
    sample: Rows  # for a Gram matrix, only the sampled rows' columns

    def has_mixed_units(self, ratio: float) -> bool:
        """Whether spreads differ so much. A column that seldom changes is narrow in any unit."""
        if self.stats.spread_ratio < ratio:
            return False
        some = self.sample[:: 1 + self.sample.shape[0] // 200]
        changes = np.asarray((some[1:] != some[:-1]).mean(axis=0)).ravel()
        deviations = self.stats.deviation[self.stats.varies & (changes > 0.2)]
        return bool(len(deviations) and deviations.max() >= ratio * deviations.min())


def sample_row_numbers(n_rows: int, size: int, seed: int | list[int]) -> Array:
    """Distinct global row numbers in random order, so that every prefix is a sample too."""
    return np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False)


def stripes(n_rows: int, size: int, count: int) -> list[slice]:
    """About `size` of the rows, in runs from evenly spaced places, since files are often sorted."""
    starts = (n_rows * stripe // count for stripe in range(count))
    return [slice(start, start + size // count) for start in starts]


def summarise_views(
    views: Sequence[View], numbers: Array, columns: Sequence[Array | None] | None = None
) -> list[ViewSummary]:
    """Column statistics and the rows `numbers` of each view. A Gram matrix keeps `columns`."""
    sources, names = [view.source for view in views], [view.name for view in views]
    columns = columns or [None] * len(views)
    # From rows in memory the sample is one copy, where the pass would gather it in pieces.
    is_plain = all(kept is None for kept in columns)
    direct, context = is_plain and not any(map(is_lazy, sources)), views[0].context
    if context and is_plain:  # prepared views have been checked, and have their statistics
        return list(map(ViewSummary, context.stats, gather_rows(sources, numbers)))
    order = np.argsort(numbers[:0] if direct else numbers)
    narrow = sum(view.width for view in views) <= _WIDEST_SMALL_STATS
    state = (numbers[order], [] if context else names, columns)
    stats, parts = reduce_rows(
        _summarise_block, _merge_summaries, sources, state, small_results=narrow
    )
    stats = context.stats if context else stats
    if direct:
        return [
            ViewSummary(view_stats, source[numbers])
            for view_stats, source in zip(stats, sources, strict=True)
        ]
    restore = slice(None) if (order[1:] > order[:-1]).all() else np.argsort(order)
    return [
        ViewSummary(view_stats, stack_rows(list(picked))[restore])
        for view_stats, picked in zip(stats, zip(*parts, strict=True), strict=True)
    ]


@stage("checking the data")
def _summarise_block(
    state: tuple[Array, list[str], list[Array | None]], blocks: list[Rows], rows: slice
) -> _Partial:
    numbers, names, columns = state
    with np.errstate(invalid="ignore", over="ignore"):
        stats = [ColumnStats.of(block) for block in blocks[: len(names)]]
    for block, name, block_stats in zip(blocks, names, stats, strict=False):
        if not np.isfinite(block_stats.products).all():
            require_finite(block, name, rows.start)
            raise ValueError(f"{name} has values too large to square. Rescale it.")
    picked = rows_within(numbers, blocks, rows)
    return stats, [[p if c is None else p[:, c] for p, c in zip(picked, columns, strict=True)]]


def _merge_summaries(first: _Partial, second: _Partial) -> _Partial:
    return [a + b for a, b in zip(first[0], second[0], strict=True)], first[1] + second[1]
