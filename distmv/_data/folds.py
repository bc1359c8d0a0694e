"""A split of the rows into folds, as one number for each row."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distmv._blocks.runner import filter_rows, take_rows
from distmv._blocks.sources import Reader, Source
from distmv._utils.arrays import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RowFolds:
    """A row with the number `n_folds` lies in a gap: it is neither held out nor trained on."""

    source: Source
    n_folds: int

    def take(self, numbers: Array) -> "RowFolds":
        """The folds of these rows."""
        if isinstance(self.source, ComputedFolds):
            return RowFolds(self.source.at(numbers), self.n_folds)
        return RowFolds(self.source[numbers], self.n_folds)


@dataclass(frozen=True)
class ComputedFolds(Reader):
    """Folds worked out from row numbers, so that nothing is held for each row."""

    n_rows: int
    n_folds: int
    chunk_rows = 1

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_rows,)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return np.min_scalar_type(self.n_folds)

    def read(self, rows: slice) -> Array:
        return self.at(np.arange(rows.start, rows.stop))

    @abstractmethod
    def at(self, numbers: Array) -> Array:
        """The folds of the rows with these numbers."""

    @abstractmethod
    def count_before(self, fold: int, numbers: Array) -> Array:
        """How many rows of the fold come before each of these row numbers."""

    def gap_rows_before(self, numbers: Array) -> Array:
        return np.zeros_like(numbers)


@dataclass(frozen=True)
class ShuffledFolds(ComputedFolds):
    """Each run of `n_folds` rows has one row in every fold, rotated by a hash of the run's number.

    The folds are then of equal size, and balanced however the rows are sorted.
    """

    seed: int

    def at(self, numbers: Array) -> Array:
        runs, places = np.divmod(numbers.astype(np.uint64), np.uint64(self.n_folds))
        bits = (runs + np.uint64((self.seed << 40) % 2**63)) * _MIXER
        for shift in (32, 29):
            bits = (bits ^ bits >> np.uint64(shift)) * _MIXER
        return np.asarray((places + (bits >> np.uint64(32))) % np.uint64(self.n_folds), self.dtype)

    def count_before(self, fold: int, numbers: Array) -> Array:
        runs, places = np.divmod(numbers, self.n_folds)
        first = self.at(runs * self.n_folds).astype(np.int64)
        return np.asarray(runs + ((fold - first) % self.n_folds < places))


@dataclass(frozen=True)
class BlockFolds(ComputedFolds):
    """Contiguous blocks, dealt to the folds in turn, with `gap` rows between one and the next."""

    n_blocks: int
    gap: int

    @property
    def _length(self) -> int:
        """Of a block. Rounded up, so that no gap follows the last one."""
        return -(-(self.n_rows + self.gap) // self.n_blocks) - self.gap

    def at(self, numbers: Array) -> Array:
        blocks, places = np.divmod(numbers.astype(np.int64), self._length + self.gap)
        folds = np.where(places < self._length, blocks % self.n_folds, self.n_folds)
        return folds.astype(self.dtype)

    def count_before(self, fold: int, numbers: Array) -> Array:
        period = self._length + self.gap
        rounds, places = np.divmod(numbers.astype(np.int64), period * self.n_folds)
        return np.asarray(rounds * self._length + np.clip(places - fold * period, 0, self._length))

    def gap_rows_before(self, numbers: Array) -> Array:
        blocks, places = np.divmod(numbers.astype(np.int64), self._length + self.gap)
        return np.asarray(blocks * self.gap + np.maximum(places - self._length, 0))


class RowSelection(Protocol):
    """Some of the rows, in their order."""

    def __len__(self) -> int: ...

    def count_before(self, numbers: Array) -> Array:
        """How many of them come before each of these row numbers."""

    def numbers(self) -> Array: ...

    def take(self, source: Source) -> Source:
        """Those rows of a source: lazy if it is."""


@dataclass(frozen=True)
class ListedRows:
    listed: Array  # sorted

    def __len__(self) -> int:
        return len(self.listed)

    def count_before(self, numbers: Array) -> Array:
        return np.searchsorted(self.listed, numbers)

    def numbers(self) -> Array:
        return self.listed

    def take(self, source: Source) -> Source:
        return take_rows(source, self.listed)


@dataclass(frozen=True)
class FoldRows:
    """The rows inside one of the computed folds, or those of all the others."""

    folds: ComputedFolds
    fold: int
    inside: bool

    def __len__(self) -> int:
        return int(self.count_before(np.array([self.folds.n_rows]))[0])

    def count_before(self, numbers: Array) -> Array:
        within = self.folds.count_before(self.fold, numbers)
        return within if self.inside else numbers - within - self.folds.gap_rows_before(numbers)

    def numbers(self) -> Array:
        return np.flatnonzero(self._marks(slice(0, self.folds.n_rows)))

    def take(self, source: Source) -> Source:
        return filter_rows(source, self._marks, self.count_before)

    def _marks(self, rows: slice) -> Array:
        folds = self.folds.read(rows)
        return np.asarray(((folds == self.fold) == self.inside) & (folds < self.folds.n_folds))
