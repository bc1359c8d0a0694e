"""The rows that an NCA objective is summed over, scaled once and kept where the work runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.patterns import (
    Blocks,
    KeptBlocks,
    map_blocks,
    read_blocks,
    reduce_blocks,
    share,
)
from distmv._blocks.runner import rows_within
from distmv._blocks.sources import Source
from distmv._data.labels import encode
from distmv._knn.points import Points
from distmv._linalg.columns import Scaling
from distmv._nca.data.columns import Columns
from distmv._utils.arrays import (
    Array,
    HoldsArrays,
    Rows,
    dense,
    slices_of,
    spans,
    stack_tables,
)
from distmv._utils.fingerprints import fingerprints

# More than this is read again for each use, so that memory stays flat.
MOST_KEPT_BYTES = 512 * 2**20
_MOST_GRID_LEVELS = 32


@dataclass(frozen=True)
class Block(HoldsArrays):
    rows: Rows  # scaled; sparse rows are not fully centred, which no distance can tell
    labels: Array
    copies: Array
    log_weights: Array = field(default_factory=lambda: np.empty(0))  # base 2; empty if all are 1

    @property
    def weights(self) -> Array:
        return np.exp2(self.log_weights) if len(self.log_weights) else np.ones(len(self.labels))

    def points(self, rows: slice = slice(0, None)) -> Points:
        return Points.of(self.rows[rows], rows.start, self.copies[rows])

    def take(self, rows: Any) -> "Block":
        log_weights = self.log_weights[rows] if len(self.log_weights) else self.log_weights
        return Block(self.rows[rows], self.labels[rows], self.copies[rows], log_weights)


@dataclass(frozen=True)
class Preparation:
    """Turns rows of X, y and any weights into a `Block`."""

    columns: Columns
    classes: Array
    dtype: Any
    # Whether a row's exact copies are left out with it. Else they make its class trivial to guess.
    without_copies: bool
    kept: Array | None = None  # the numbers of the columns, if some are left out

    @property
    def deviation(self) -> Array:
        return self.columns.deviation if self.kept is None else self.columns.deviation[self.kept]

    def __call__(self, tables: list[Rows], first: int = 0) -> Block:
        (rows, labels, *weights), scaling = tables, self.columns.scaling
        rows = rows if self.columns.cleaner is None else self.columns.cleaner(rows)
        numbers = np.arange(first, first + len(labels))
        # A chance collision of 32 bits only drops one pair.
        copies = fingerprints(rows) >> 32 if self.without_copies else numbers
        if self.kept is not None:
            rows = rows[:, self.kept]
            scaling = Scaling(scaling.shift[self.kept], scaling.factor[self.kept])
        if sp.issparse(rows):
            offset = np.abs(scaling.shift * scaling.factor) > 1
            scaled = scaling.keeping_sparse(rows, offset).astype(self.dtype)
        else:
            scaled = scaling(rows, self.dtype)
        log_weights = np.log2(weights[0] if weights else []).astype(self.dtype)
        return Block(scaled, encode(self.classes, labels), copies.astype(np.int32), log_weights)


def lies_on_grid(sample: Rows) -> bool:
    """On a coarse grid, copies are separate observations, and may be a row's only near mates."""
    sample = sample[:1000]
    return sample.shape[0] > 2.5 * len(np.unique(fingerprints(sample))) and all(
        len(np.unique(column)) <= _MOST_GRID_LEVELS for column in dense(sample[:, :1000]).T
    )


def _prepare_block(preparation: Preparation, reads: list[list[Rows]], rows: slice) -> Block:
    return preparation(stack_tables(reads), rows.start)


class LabelledRows:
    """Blocks of prepared rows: those of `data` (X, y and any weights), or its sorted `numbers`."""

    def __init__(
        self,
        data: list[Source],
        preparation: Preparation,
        new_graph: Callable[[], Graph],
        numbers: Array | None = None,
    ) -> None:
        self.data, self.preparation, self.new_graph = data, preparation, new_graph
        self.numbers = numbers
        self.n_rows = data[0].shape[0] if numbers is None else len(numbers)
        self.width = len(preparation.deviation)
        self.row_bytes = sources.scaled_row_bytes(data[0], preparation.dtype)
        # Block edges come from the shape alone, since even rounding steers the optimiser.
        size = max(self.row_bytes, sources.row_bytes(data[0]))
        count = math.ceil(data[0].shape[0] * size / sources.BLOCK_BYTES)
        self._reads = list(spans(data[0].shape[0], math.ceil(data[0].shape[0] / count)))
        self._groups = self._grouped_reads()
        self.plan = slices_of([sum(map(self._selected, group)) for group in self._groups])
        self._kept: KeptBlocks | None = None
        self._keeps = self.n_rows * self.row_bytes <= MOST_KEPT_BYTES
        if self._keeps:
            self._kept = self.blocks(new_graph()).persist()

    def _selected(self, rows: slice) -> int:
        if self.numbers is None:
            return int(rows.stop - rows.start)
        return int(np.diff(np.searchsorted(self.numbers, (rows.start, rows.stop)))[0])

    def _grouped_reads(self) -> list[list[slice]]:
        """Reads that keep only a few rows each are joined into full blocks."""
        groups: list[list[slice]] = []
        room = 0
        for rows in filter(self._selected, self._reads):
            if (size := self._selected(rows)) > room:
                groups.append([])
                room = self._reads[0].stop
            groups[-1].append(rows)
            room -= size
        return groups

    def blocks(self, graph: Graph) -> Blocks:
        """The `Block` of each range in `plan`."""
        if self._kept is not None:
            return self._kept.into(graph)
        reads = read_blocks(graph, self.data, [rows for group in self._groups for rows in group])
        if self.numbers is not None:
            reads = map_blocks(rows_within, share(graph, self.numbers), reads, reads.rows)
        joined = reads.grouped(slices_of(list(map(len, self._groups))), self.plan)
        preparation = share(graph, self.preparation)
        return map_blocks(_prepare_block, preparation, joined, joined.rows, inline=not self._keeps)

    def total(self, function: Callable[[Any, Block], Any], state: Any) -> Any:
        """The sum of `function(state, block)` over the blocks."""
        graph = self.new_graph()
        return reduce_blocks(function, np.add, share(graph, state), self.blocks(graph)).compute()
