"""A split of the rows into folds, as one number for each row."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distmv._blocks.runner import filter_rows, take_rows
from distmv._blocks.sources import Reader, Source
from distmv._utils.arrays import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RowFolds:
    source: Source
    n_folds: int

    def take(self, numbers: Array) -> "RowFolds":
        """The folds of these rows."""
        if isinstance(self.source, ShuffledFolds):
            return RowFolds(self.source.at(numbers), self.n_folds)
        return RowFolds(self.source[numbers], self.n_folds)


@dataclass(frozen=True)
class ShuffledFolds(Reader):
    """Folds worked out from row numbers, so that nothing is held for each row.

    Each run of `n_folds` rows has one row in every fold, by a rotation that a hash of the run's
    number gives. The folds are then of equal size, and balanced however the rows are sorted.
    """

    n_rows: int
    n_folds: int
    seed: int
    chunk_rows = 1

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_rows,)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return np.min_scalar_type(self.n_folds)

    def at(self, numbers: Array) -> Array:
        runs, places = np.divmod(numbers.astype(np.uint64), np.uint64(self.n_folds))
        bits = (runs + np.uint64((self.seed << 40) % 2**63)) * _MIXER
        for shift in (32, 29):
            bits = (bits ^ bits >> np.uint64(shift)) * _MIXER
        return np.asarray((places + (bits >> np.uint64(32))) % np.uint64(self.n_folds), self.dtype)

    def read(self, rows: slice) -> Array:
        return self.at(np.arange(rows.start, rows.stop))

    def count_before(self, fold: int, numbers: Array) -> Array:
        """How many rows of the fold come before each of these row numbers."""
        runs, places = np.divmod(numbers, self.n_folds)
        first = self.at(runs * self.n_folds).astype(np.int64)
        return np.asarray(runs + ((fold - first) % self.n_folds < places))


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
    """The rows inside one of the shuffled folds, or those outside it."""

    folds: ShuffledFolds
    fold: int
    inside: bool

    def __len__(self) -> int:
        return int(self.count_before(np.array([self.folds.n_rows]))[0])

    def count_before(self, numbers: Array) -> Array:
        within = self.folds.count_before(self.fold, numbers)
        return within if self.inside else numbers - within

    def numbers(self) -> Array:
        return np.flatnonzero(self._marks(slice(0, self.folds.n_rows)))

    def take(self, source: Source) -> Source:
        return filter_rows(source, self._marks, self.count_before)

    def _marks(self, rows: slice) -> Array:
        return np.asarray((self.folds.read(rows) == self.fold) == self.inside)
