"""The data of a search, and its lazy subsets."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from distmv._blocks.memory import require_memory
from distmv._blocks.runner import in_memory, map_rows
from distmv._blocks.sources import Source, as_array, is_lazy
from distmv._data.folds import FoldRows, ListedRows, RowFolds, RowSelection, ShuffledFolds
from distmv._data.study import Study
from distmv._data.views import View, is_instance
from distmv._estimators.searching import SearchSupport
from distmv._utils.arrays import Array, Rows, dense
from distmv._utils.limits import MOST_FOLDS, within_limit
from distmv._utils.parameters import integer

# Longer data gets folds that tasks work out from row numbers, so the client holds no list.
_MOST_LISTED_ROWS = 200_000


@dataclass(frozen=True)
class Fold:
    train: RowSelection
    test: RowSelection

    @classmethod
    def of(cls, train: Array, test: Array) -> "Fold":
        """From sorted row numbers."""
        return cls(ListedRows(train), ListedRows(test))

    def identity(self) -> Any:
        """What a checkpoint knows the fold by."""
        if isinstance(self.test, FoldRows):
            return repr(self.test)
        return {"train": self.train.numbers(), "test": self.test.numbers()}


@dataclass(frozen=True)
class SearchData:
    """A study, and the form in which an estimator takes it."""

    study: Study
    takes_views: bool
    frame: Any = None  # X as it was given, for a pipeline that picks columns by name

    @classmethod
    def of(cls, support: SearchSupport, X: Any, y: Any, groups: Any) -> tuple[Self, Array | None]:
        """Also gives each row's group, which no fit is shown."""
        if support.takes_views:
            study = Study.of_views(X, y=y, groups=groups)
        else:
            study = Study.of_labelled(X, y, groups=groups)
        frame = X if support.needs_frames and is_instance(X, "pandas", "DataFrame") else None
        names = None if groups is None else _group_names(study.annotations["groups"])
        return cls(study.without("groups"), support.takes_views, frame), names

    def with_sources(self, sources: list[Source]) -> Self:
        return replace(self, study=self.study.with_sources(sources))

    def cut(self, rows: RowSelection, train: RowSelection, support: SearchSupport) -> Self:
        """These rows. A precomputed kernel also keeps only the columns of the training rows."""
        sources = self.study.take(rows).sources
        for position in np.flatnonzero(support.precomputed(len(self.study.views))):
            if self.study.views[position].width != self.study.n_rows:
                raise ValueError(f"The precomputed kernel of view {position} must be square.")
            gram = sources[position]
            sources[position] = map_rows(
                _columns, [gram], train.numbers(), row_shape=(len(train),), dtype=gram.dtype
            )
        frame = None if self.frame is None else self.frame.iloc[rows.numbers()]
        return replace(self.with_sources(sources), frame=frame)

    def shaped_like_cut(self, n_rows: int, support: SearchSupport) -> list[View]:
        """Views of the shape that `cut` gives so many training rows, with nothing gathered."""
        views = self.study.views
        return [
            View(view.name, as_array(view.source)[:n_rows, : n_rows if is_gram else None])
            for view, is_gram in zip(views, support.precomputed(len(views)), strict=False)
        ]

    def arguments(self) -> tuple[Any, ...]:
        """X, and y if there is one, as a user would pass them."""
        arrays, n_views = list(map(as_array, self.study.sources)), len(self.study.views)
        views, labels = arrays[:n_views], arrays[n_views:]
        if self.takes_views:
            return (views, *labels)
        return (views[0] if self.frame is None else self.frame, *labels)


def _columns(numbers: Array, blocks: list[Rows], rows: slice) -> Array:
    return dense(blocks[0][:, numbers])


def _group_names(groups: View) -> Array:
    names: Array = in_memory(groups.source)
    pandas = sys.modules.get("pandas")  # only its users have its kinds of missing value
    if (missing := np.flatnonzero(pandas.isna(names) if pandas else names != names)).size:
        raise ValueError(f"groups has a missing value at row {missing[0]}.")
    return names


def make_folds(
    cv: Any, support: SearchSupport, study: Study, groups: Array | None, seed: int
) -> list[Fold]:
    """An integer `cv` shuffles, since rows are often sorted. It keeps groups whole."""
    if (
        (cv is None or isinstance(cv, Integral))
        and groups is None
        and study.n_rows > _MOST_LISTED_ROWS
    ):
        n_folds = within_limit(
            "The number of folds", integer("cv", 5 if cv is None else cv, 2), MOST_FOLDS
        )
        shuffled = ShuffledFolds(study.n_rows, n_folds, seed)
        return [
            Fold(*(FoldRows(shuffled, k, inside) for inside in (False, True)))
            for k in range(n_folds)
        ]
    labels = in_memory(study.labels.source) if "y" in study.annotations else None
    if cv is None or isinstance(cv, Integral):
        kinds = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        kind = kinds[support.learns_classes]
        cv = kind(5 if cv is None else cv, shuffle=True, random_state=seed)
    splitter, arguments = check_cv(cv), (np.empty((study.n_rows, 0)), labels, groups)
    if hasattr(splitter, "get_n_splits"):
        n_folds = within_limit("The number of folds", splitter.get_n_splits(*arguments), MOST_FOLDS)
        work = f"Keeping {n_folds:,} folds of {study.n_rows:,} rows"
        require_memory(work, "Use fewer folds.", here=4.0 * n_folds * study.n_rows)
    splits = splitter.split(*arguments)
    folds = [Fold.of(*[_row_numbers(part, study.n_rows) for part in split]) for split in splits]
    if not folds:
        raise ValueError("cv gave no folds. Was it an iterator that had already been used?")
    return folds


def _row_numbers(part: Any, n_rows: int) -> Array:
    numbers = np.sort(np.arange(n_rows, dtype=np.min_scalar_type(-n_rows - 1))[part])
    if numbers.size == 0:
        raise ValueError("cv gave a fold with no rows.")
    return np.asarray(numbers, np.promote_types(numbers.dtype, np.int32))


def as_partition(folds: Sequence[Fold], study: Study) -> RowFolds | None:
    """Each row's fold, if every row is held out just once and is in all the other training sets."""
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
