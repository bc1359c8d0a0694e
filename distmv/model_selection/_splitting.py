"""Splits the rows into folds, so that held-out rows are independent of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from distmv._blocks.memory import require_memory
from distmv._blocks.runner import in_memory
from distmv._blocks.sources import is_lazy
from distmv._data.folds import (
    BlockFolds,
    ComputedFolds,
    FoldRows,
    ListedRows,
    RowFolds,
    RowSelection,
    ShuffledFolds,
)
from distmv._data.labels import find_classes
from distmv._data.serial import measure_dependence
from distmv._data.study import Study
from distmv._estimators.searching import SearchSupport
from distmv._utils.arrays import Array
from distmv._utils.limits import MOST_FOLDS, within_limit
from distmv._utils.parameters import integer
from distmv.model_selection._folds import Fold

# Longer data gets folds that tasks work out from row numbers, so the client holds no list.
_MOST_LISTED_ROWS = 200_000
# A longer series can spare its gaps in all folds at once, which lets the folds share passes.
_LONG_SERIES = 20_000
# A long table may be sorted by class, so each fold takes blocks from all along it.
_LABELLED_BLOCKS = 500


@dataclass(frozen=True)
class Split:
    folds: list[Fold]
    rows_per_unit: float = 1.0  # how many rows, at most, tell as much as one independent row


def split_rows(
    cv: Any, support: SearchSupport, study: Study, groups: Array | None, serial: Any, seed: int
) -> Split:
    """An integer `cv` keeps groups whole, and shuffles unless neighbours depend on each other."""
    first_rows, units = (None, None) if groups is None else _in_order_of_appearance(groups)
    group_size = 1.0 if first_rows is None else study.n_rows / len(first_rows)
    if not is_fold_count(cv):
        return Split(_from_splitter(check_cv(cv), study, groups), group_size)
    n_folds = within_limit(
        "The number of folds", integer("cv", 5 if cv is None else cv, 2), MOST_FOLDS
    )
    # Dependence within a group does no harm, so one row stands for each.
    measured = study if first_rows is None else study.take(ListedRows(first_rows))
    # Dependence counts where two views have it. A table's partner is its labels, which may be text.
    tables = measured.views * (1 if support.takes_views else 2)
    lag = measure_dependence(tables, serial, seed) if measured.n_rows >= n_folds else 0
    by_class = "y" in study.annotations and support.learns_classes
    if groups is None and (computed := _computed_folds(study, n_folds, lag, by_class, seed)):
        folds = [
            Fold(FoldRows(computed, k, inside=False), FoldRows(computed, k, inside=True))
            for k in range(n_folds)
        ]
    elif lag:
        _require_room(n_folds, study.n_rows)
        classes = in_memory(measured.labels.source) if by_class else np.zeros(measured.n_rows)
        folds = _listed_blocks(classes, units, n_folds, lag)
    else:
        kinds = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        splitter = kinds[by_class](n_folds, shuffle=True, random_state=seed)
        folds = _from_splitter(splitter, study, groups)
    # The variance of a correlation grows by Σ ρ(k)², which is about half the lag or less.
    return Split(folds, group_size * max(lag / 2, 1))


def is_fold_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _in_order_of_appearance(groups: Array) -> tuple[Array, Array]:
    """Each group's first row, and each row's group as a position among those."""
    _, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
    return np.unique(first_rows[codes], return_inverse=True)


def _computed_folds(
    study: Study, n_folds: int, lag: int, by_class: bool, seed: int
) -> ComputedFolds | None:
    """None where the rows must be listed."""
    n_rows, n_blocks = study.n_rows, n_folds
    if n_rows <= (_LONG_SERIES if lag and not by_class else _MOST_LISTED_ROWS):
        return None
    if not lag:
        return ShuffledFolds(n_rows, n_folds, seed)
    if by_class:
        n_blocks *= max(_LABELLED_BLOCKS // n_folds, 1)
        if find_classes(study.labels)[1].min() < n_folds * n_rows / n_blocks:
            return None  # so small a class could lie within one fold
    return BlockFolds(n_rows, n_folds, n_blocks, min(lag, n_rows // (5 * n_blocks)))


def _listed_blocks(classes: Array, units: Array | None, n_folds: int, lag: int) -> list[Fold]:
    """Each fold holds out a stretch of every class, and does not train on the units beside it.

    The units are rows, or else groups, and `units` then gives each row's.
    """
    _, codes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    starts = np.cumsum(sizes) - sizes
    places = np.argsort(np.argsort(codes, kind="stable")) - starts[codes]  # within the class
    lengths = sizes[codes]
    gaps = np.minimum(lag, lengths // 10)
    folds = []
    for fold in range(n_folds):
        # Rotated by class, so that classes with fewer units than folds still fill every fold.
        block = (fold + np.where(lengths < n_folds, codes, 0)) % n_folds
        start, stop = lengths * block // n_folds, lengths * (block + 1) // n_folds
        parts = (
            (places < start - gaps) | (places >= stop + gaps),
            (places >= start) & (places < stop),
        )
        marks = [part if units is None else part[units] for part in parts]
        folds.append(Fold.of(*[_row_numbers(part, len(part)) for part in marks]))
    return folds


def _from_splitter(splitter: Any, study: Study, groups: Array | None) -> list[Fold]:
    labels = in_memory(study.labels.source) if "y" in study.annotations else None
    arguments = (np.empty((study.n_rows, 0)), labels, groups)
    if hasattr(splitter, "get_n_splits"):
        n_folds = within_limit("The number of folds", splitter.get_n_splits(*arguments), MOST_FOLDS)
        _require_room(n_folds, study.n_rows)
    splits = splitter.split(*arguments)
    folds = [Fold.of(*[_row_numbers(part, study.n_rows) for part in split]) for split in splits]
    if not folds:
        raise ValueError("cv gave no folds. Was it an iterator that had already been used?")
    return folds


def _require_room(n_folds: int, n_rows: int) -> None:
    work = f"Keeping {n_folds:,} folds of {n_rows:,} rows"
    require_memory(work, "Use fewer folds.", here=4.0 * n_folds * n_rows)


def _row_numbers(part: Any, n_rows: int) -> Array:
    numbers = np.sort(np.arange(n_rows, dtype=np.min_scalar_type(-n_rows - 1))[part])
    if numbers.size == 0:
        raise ValueError("cv gave a fold with no rows.")
    return np.asarray(numbers, np.promote_types(numbers.dtype, np.int32))


def as_partition(folds: Sequence[Fold], study: Study) -> RowFolds | None:
    """Each row's fold, if the folds are disjoint and each trains on all the others."""
    n_rows = study.n_rows
    if isinstance(first := folds[0].test, FoldRows):
        lazy = any(map(is_lazy, study.sources))
        return RowFolds(first.folds if lazy else first.folds.read(slice(0, n_rows)), len(folds))

    def cover(*parts: RowSelection) -> bool:
        numbers = np.concatenate([part.numbers() for part in parts])
        return bool((np.bincount(numbers, minlength=n_rows) == 1).all())

    if not cover(*[fold.test for fold in folds]) or not all(cover(f.train, f.test) for f in folds):
        return None
    fold_of = np.empty(n_rows, np.min_scalar_type(len(folds)))
    for number, fold in enumerate(folds):
        fold_of[fold.test.numbers()] = number
    return RowFolds(fold_of, len(folds))
