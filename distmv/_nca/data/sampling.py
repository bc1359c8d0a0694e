"""Samples and partitions of the rows, in which a row still meets some of its classmates."""

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.pairs import fetch_rows
from distmv._blocks.patterns import Blocks, KeptBlocks, read_blocks
from distmv._blocks.runner import in_memory
from distmv._blocks.sources import plan_blocks
from distmv._data.summary import sample_row_numbers
from distmv._nca.data.table import LabelledTable
from distmv._utils.arrays import Array, spans
from distmv._utils.caching import cached_property

# Where random rows would hold fewer of a class than this, they are drawn in runs of this many.
_RUN = 8
_MANY_CLASSES = 30
_HELD_OUT_ROWS = 1000  # further folds are tried until they hold this many
# A partition takes rows from this many evenly spaced places, since files are often sorted by class.
_STRIPES = 64


class RowOrder:
    def __init__(self, table: LabelledTable, seed: int) -> None:
        self.table, self.n_rows, self.seed = table, table.view.n_rows, seed

    def sample(self, size: int, least_used: int) -> Array:
        """Row numbers of which every prefix, from `least_used` rows on, is a sample too."""
        if self._parts_classmates(min(size, least_used)):
            return self._with_classmates[:size]
        return sample_row_numbers(self.n_rows, size, self.seed)

    def gathers_partitions(self, count: int) -> bool:
        return self._parts_classmates(self.n_rows // count)

    def partitions(self, graph: Graph, count: int, wanted: range) -> Blocks:
        """For each `wanted` one of `count` partitions, a list of its parts."""
        data = self.table.sources
        if self.gathers_partitions(count):
            parts = np.array_split(self._with_classmates, count)
            numbers = KeptBlocks(list(spans(len(wanted), 1)), [np.sort(parts[i]) for i in wanted])
            rows = fetch_rows(numbers.into(graph), read_blocks(graph, data, plan_blocks(data, 0)))
            return rows.grouped(rows.ranges)
        edges = np.linspace(0, self.n_rows, _STRIPES * count + 1).astype(np.int64).tolist()
        stripes = [i for first in wanted for i in range(first, len(edges) - 1, count)]
        reads = read_blocks(graph, data, [slice(*edges[i : i + 2]) for i in stripes])
        return reads.grouped(list(spans(len(stripes), _STRIPES)))

    def _parts_classmates(self, n_drawn: int) -> bool:
        """Whether so many random rows would leave most rows with few classmates."""
        return n_drawn < self.n_rows and self.has_few_classmates(n_drawn)

    def has_few_classmates(self, n_drawn: int) -> bool:
        """Whether the classes are many, and small among at most so many random rows."""
        sizes = np.sort(self.table.sizes)
        typical = sizes[np.searchsorted(np.cumsum(sizes), self.n_rows / 2)]
        return bool(typical * min(n_drawn / self.n_rows, 1) < _RUN and len(sizes) >= _MANY_CLASSES)

    @cached_property
    def _with_classmates(self) -> Array:
        """All row numbers, in shuffled runs of classmates."""
        labels, sizes = in_memory(self.table.numbers), self.table.sizes
        shuffled = (rng := np.random.default_rng(self.seed)).permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        n_runs, owners = -(-sizes // _RUN), labels[by_class]
        runs = (np.cumsum(n_runs) - n_runs)[owners] + np.arange(len(labels)) % n_runs[owners]
        return np.asarray(by_class[np.argsort(rng.permutation(n_runs.sum())[runs], kind="stable")])


def has_small_classes(labels: Array) -> bool:
    """Whether most rows are in one of many small classes, as in re-identification."""
    sizes = np.bincount(labels)
    return bool(np.count_nonzero(sizes) >= _MANY_CLASSES and np.median(sizes[labels]) <= _RUN)


def split_sample(labels: Array, n_train: int) -> list[tuple[Array, Array]]:
    """Training and held-out rows of a shuffled sample. Small classes are held out whole."""
    numbers = np.arange(len(labels))
    if has_small_classes(labels):
        _, firsts, owners = np.unique(labels, return_index=True, return_inverse=True)
        turns = np.argsort(np.argsort(firsts))[owners]
    else:
        turns = np.argsort(np.argsort(labels, kind="stable"))
    # Rows take turns, so that each fold has its share of every class.
    period = round(len(labels) / spare) if (spare := len(labels) - n_train) > _HELD_OUT_ROWS else 3
    n_folds = min(-(-_HELD_OUT_ROWS * period // len(labels)), period)
    held = [turns % period == fold for fold in range(n_folds)]
    return [(numbers[~marks][:n_train], numbers[marks]) for marks in held]
