"""The pass that sums the second moments of all the views' features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.patterns import compute_together, map_blocks, read_blocks, reduce_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.runner import graph_for, resumable_reduce_rows
from distmv._blocks.sources import Source, plan_blocks, total_work
from distmv._cca.features.base import Features
from distmv._cca.features.remote_rows import RemoteRows, merge_remote_rows, remote_rows
from distmv._data.folds import RowFolds
from distmv._data.views import RowContext, design_of, with_context
from distmv._linalg.moments import Moments, add_sums, moment_sums
from distmv._linalg.partialling import RowDesign
from distmv._utils.arrays import Array, Rows

_State = tuple[Sequence[Features], Sequence[bool], RowDesign | None]


def moment_work(maps: Sequence[Features]) -> float:
    """Operations for one row of the pass."""
    return float(sum(m.row_work for m in maps) + sum(m.size for m in maps) ** 2)


def least_block_rows(n_features: int) -> int:
    """A block's sums take as long to store and merge as a thousand rows take to compute."""
    return 4 * n_features + 2048


def stream_moments(
    maps: Sequence[Features], sources: Sequence[Source], context: RowContext | None = None
) -> Moments:
    (sums,), _ = sum_moments(maps, sources, context=context)
    return Moments.from_sums(sums, [each.size for each in maps], design_of(context))


def sum_moments(
    maps: Sequence[Features],
    sources: Sequence[Source],
    folds: RowFolds | None = None,
    *,
    context: RowContext | None = None,
    watched: Sequence[bool] | None = None,
    least_rows: int | None = None,
    graph: Graph | None = None,
) -> tuple[list[Array], list[RemoteRows]]:
    """The packed sums of each fold, or of all rows; and the remote rows of the `watched` views."""
    work, sources = moment_work(maps), with_context(sources, context)
    state = maps, watched or [False] * len(maps), design_of(context)
    least_rows = least_rows or least_block_rows(sum(feature_map.size for feature_map in maps))
    plan = plan_blocks(sources, work, least_rows=least_rows)
    if folds is None:
        sums, remote = resumable_reduce_rows(
            _block_sums, _merge_sums, sources, state, row_work=work, plan=plan, graph=graph
        )
        return [sums], remote
    graph = graph or graph_for(sources, total_work(sources, work))
    shared = share(graph, state)
    blocks = map_blocks(list, read_blocks(graph, [*sources, folds.source], plan))
    totals = compute_together(
        [
            reduce_blocks(_fold_sums, _merge_sums, shared, blocks, blocks.rows, fold)
            for fold in range(folds.n_folds)
        ]
    )
    return [sums for sums, _ in totals], reduce(merge_remote_rows, [rows for _, rows in totals])


@dataclass
class _Watched:
    """Landmark features that note each row's largest kernel value as they are written."""

    features: Any
    nearest: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size, self.precision = self.features.size, self.features.precision

    def write(self, rows: Rows, out: Array) -> None:
        self.features.write(rows, out, self.nearest)


@stage("summing moments")
def _block_sums(state: _State, blocks: list[Rows], rows: slice | Array) -> list[Any]:
    maps: list[Any] = [_Watched(m) if watch else m for m, watch in zip(*state[:2], strict=True)]
    sums, pairs = moment_sums(maps, blocks, state[2]), zip(maps, blocks, strict=False)
    return [sums, [remote_rows(getattr(m, "nearest", []), block, rows) for m, block in pairs]]


@stage("summing moments")
def _fold_sums(state: _State, blocks: list[Rows], rows: slice, fold: int) -> list[Any]:
    inside = np.flatnonzero(blocks[-1] == fold)
    return _block_sums(state, [block[inside] for block in blocks[:-1]], rows.start + inside)


def _merge_sums(first: list[Any], second: list[Any]) -> list[Any]:
    return [add_sums(first[0], second[0]), merge_remote_rows(first[1], second[1])]
