"""Turns rows into units that are alike under chance, and draws random rearrangements of them.

Independent rows, or a series, make one stratum. Grouped rows make two: the groups' means, and the
differences within groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from distmv._utils.arrays import Array
from distmv.model_selection._significance.design import Design

_MOST_FILTER_LAGS = 4
_LEAST_FLIPPED_BLOCKS = 16


class Moves(Protocol):
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """`count` rearrangements, each a row with an entry for every unit."""


@dataclass(frozen=True)
class Shuffles:
    """Orders in which each unit stays in its cell, since cells may differ in their variances."""

    cells: Array

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if not self.cells.any():
            return np.array([rng.permutation(len(self.cells)) for _ in range(count)])
        shuffled = np.argsort(self.cells + rng.random((count, len(self.cells))), axis=1)
        return shuffled[:, np.argsort(np.argsort(self.cells))]


@dataclass(frozen=True)
class Shifts:
    """Orders that cut a series once and swap its two blocks, forwards or backwards."""

    n_units: int

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        starts, steps = rng.integers(self.n_units, size=(count, 1)), rng.choice([-1, 1], (count, 1))
        return np.asarray((starts + steps * np.arange(self.n_units)) % self.n_units)


@dataclass(frozen=True)
class Flips:
    """Signs, the same for all the units of a block. Each unit keeps its partner."""

    blocks: Array

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        signs = 1 - 2 * rng.integers(2, size=(count, self.blocks.max() + 1)).astype(np.float32)
        return np.asarray(signs[:, self.blocks])


@dataclass(frozen=True)
class Residuals:
    """Removes a design's span from columns."""

    basis: Array  # orthonormal

    @classmethod
    def of(cls, design: Array) -> "Residuals":
        values, vectors = np.linalg.eigh(design.T @ design)
        kept = values > 1e-11 * max(values[-1], 1)
        return cls(design @ (vectors[:, kept] / np.sqrt(values[kept])))

    def __call__(self, values: Array) -> Array:
        return np.asarray(values - self.basis @ (self.basis.T @ values))

    def of_columns(self, values: Array, roots: Array | float = 1.0) -> Array:
        """`roots` scale the rows, as they did those of the design."""
        return _beyond_rounding(lambda centred: self(roots * centred), values)

    def uncorrelated(self) -> tuple[Array, Callable[[Array], Array]]:
        """Theil's residuals, which give up a row for each regressor, and the rows that they keep.

        Plain residuals of two views lack the same directions, so they agree more by chance than
        rearranged ones do. These have the same sums of products, and lack none.
        """
        n_rows, rank = self.basis.shape
        dropped = scipy.linalg.qr(self.basis.T, mode="r", pivoting=True)[1][:rank]
        kept = np.setdiff1d(np.arange(n_rows), dropped)
        left, singular, right = np.linalg.svd(self.basis[dropped])
        spread = self.basis[kept] @ (right.T / (1 + singular)) @ left.T

        def reduce(values: Array) -> Array:
            plain = self(values)
            return np.asarray(plain[kept] - spread @ plain[dropped])

        return kept, reduce


@dataclass(frozen=True)
class Stratum:
    reduce: Callable[[Array], Array]  # from rows to units
    freedom: int
    moves: Moves
    flips: Flips  # these stay valid where the views are uncorrelated, but not independent

    def units(self, values: Array) -> Array:
        return _beyond_rounding(self.reduce, values)


def _beyond_rounding(reduce: Callable[[Array], Array], values: Array) -> Array:
    """The reduced columns, with 0 for one of which only rounding is left."""
    values = np.asarray(values, np.float64)
    left = reduce(centred := values - values.mean(axis=0))
    floor = 1e-7 * np.linalg.norm(centred, axis=0) + 1e-13 * np.linalg.norm(values, axis=0)
    return np.asarray(left * (np.linalg.norm(left, axis=0) > floor))


@dataclass(frozen=True)
class Layout:
    """How a study's rows are related, apart from what is tested."""

    design: Design | None
    groups: Array | None  # numbered from 0
    length: int  # the lag beyond which rows are independent, or 0
    more_regressors: Array | None = None  # of the rows that are tested

    @property
    def unit(self) -> str:
        return "groups" if self.groups is not None else "blocks" if self.length else "rows"

    def regressors(self, numbers: Array) -> Array:
        return np.ones((len(numbers), 1)) if self.design is None else self.design.at(numbers)

    def strata(self, numbers: Array, views: Sequence[Array], count: int) -> list[Stratum]:
        """Those strata of these rows that can test `count` components. `views` are of them too."""
        design = self.regressors(numbers)
        if self.more_regressors is not None:
            design = np.hstack([design, self.more_regressors])
        if self.groups is not None:
            members = np.unique(self.groups[numbers], return_inverse=True)[1]
            strata = _group_strata(design, self._keys(numbers), members)
        elif self.length:
            strata = [_series_stratum(design, numbers, views, self.length)]
        else:
            strata = [_exchangeable(design, self._keys(numbers))]
        if (freedom := max(stratum.freedom for stratum in strata)) < count + 2:
            raise ValueError(
                f"The {len(numbers)} rows that are tested leave {freedom} degrees of freedom, too "
                f"few to test {count} components."
            )
        return [stratum for stratum in strata if stratum.freedom >= count + 2]

    def _keys(self, numbers: Array) -> list[tuple[Array, bool]]:
        return [] if self.design is None else self.design.keys(numbers)


def _exchangeable(design: Array, keys: list[tuple[Array, bool]]) -> Stratum:
    residuals = Residuals.of(design)
    n_rows, rank = residuals.basis.shape
    # Centring alone commutes with a shuffle, which is then exact for any distribution.
    kept, reduce = (np.arange(n_rows), residuals) if rank == 1 else residuals.uncorrelated()
    cells = _cells([(ranks[kept], is_category) for ranks, is_category in keys], len(kept))
    return Stratum(reduce, n_rows - rank, Shuffles(cells), Flips(np.arange(len(kept))))


def _cells(keys: list[tuple[Array, bool]], n_units: int) -> Array:
    """Cross the keys' categories, or ranges of their values, for as long as cells stay large."""
    cells = np.zeros(n_units, np.int64)
    for key, is_category in keys if n_units else []:
        if not is_category:
            n_ranges = int(np.clip(n_units // (10 * (cells.max() + 1)), 1, 8))
            key = np.searchsorted(np.quantile(key, np.arange(1, n_ranges) / n_ranges), key)
        finer = np.unique(cells * (key.max() + 1) + key, return_inverse=True)[1]
        cells = finer if finer.max() < n_units / 3 else cells
    return cells


def _group_strata(design: Array, keys: list[tuple[Array, bool]], members: Array) -> list[Stratum]:
    sizes, firsts = np.bincount(members), np.unique(members, return_index=True)[1]
    means = sp.csr_array((1 / sizes[members], (members, np.arange(len(members)))))
    # A small group's mean varies more in every view, so groups swap with those of a like size.
    keys = [(key[firsts], kind) for key, kind in keys if (key == key[firsts][members]).all()]
    between = _exchangeable(means @ design, [*keys, (sizes, False)])

    def centred(values: Array) -> Array:
        return np.asarray(values - (means @ values)[members])

    residuals = Residuals.of(centred(design))
    rank = residuals.basis.shape[1]
    kept, reduce = residuals.uncorrelated() if rank else (np.arange(len(members)), residuals)
    # Flipping a group whole leaves its rows free to depend on each other in any way.
    flips = Flips(members[kept])
    return [
        replace(between, reduce=lambda values: between.reduce(means @ values)),
        Stratum(lambda v: reduce(centred(v)), len(members) - len(sizes) - rank, flips, flips),
    ]


def _series_stratum(design: Array, numbers: Array, views: Sequence[Array], length: int) -> Stratum:
    """One autoregressive filter for all views takes out most of the dependence.

    Shifts keep the rest. Without the filter, a few slow swings would carry all the weight, and a
    trend's removal would take the same ones from every view.
    """
    order = min(length, _MOST_FILTER_LAGS, len(numbers) // 20)
    ends = np.flatnonzero(numbers[order:] - numbers[: len(numbers) - order] == order) + order
    residuals, products = Residuals.of(design), np.zeros((order + 1, order + 1))
    for view in views:
        left = residuals(view)
        lagged = np.array([left[ends - lag].ravel() for lag in range(order + 1)])
        products += lagged @ lagged.T / max(np.vdot(left, left), 1e-300)
    weights = np.r_[1, -np.linalg.lstsq(products[1:, 1:], products[1:, 0], rcond=1e-6)[0]]

    def filtered(values: Array) -> Array:
        return np.asarray(sum(weight * values[ends - lag] for lag, weight in enumerate(weights)))

    # The filter may all but cancel the constant, which must still be removed.
    plain = _exchangeable(np.c_[filtered(design), np.ones(len(ends))], [])
    n_units = len(plain.flips.blocks)
    blocks = np.arange(n_units) // min(length, n_units // _LEAST_FLIPPED_BLOCKS + 1)
    return Stratum(
        lambda values: plain.reduce(filtered(values)), plain.freedom, Shifts(n_units), Flips(blocks)
    )
