"""The data of a search, and its lazy subsets."""

import sys
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from distmv._blocks.runner import map_rows, take_rows
from distmv._blocks.sources import Source, as_array
from distmv._data.labels import as_labels
from distmv._data.views import View, as_view, as_views, is_instance
from distmv._utils.arrays import Array, Rows, dense
from distmv.neighbors import NeighborhoodComponentsAnalysis
from distmv.nonparametric._base import MultiViewEstimator
from distmv.nonparametric._kernel_model import KernelModel

NCA = NeighborhoodComponentsAnalysis


@dataclass(frozen=True)
class Fold:
    """Sorted row numbers."""

    train: Array
    test: Array


@dataclass(frozen=True)
class Data:
    views: list[View]
    labels: View | None
    multi_view: bool
    frame: Any = None  # X as it was given, for a pipeline that picks columns by name

    @classmethod
    def of(cls, estimator: Any, X: Any, y: Any) -> "Data":
        estimator = _innermost(estimator)
        if isinstance(estimator, MultiViewEstimator):
            views = as_views(X)
            return cls(views, None if y is None else as_labels(y, views[0]), True)
        view = as_view(X, "X")
        named = is_instance(X, "pandas", "DataFrame") and not isinstance(estimator, NCA)
        return cls([view], as_labels(y, view), False, X if named else None)

    @property
    def n_rows(self) -> int:
        return self.views[0].n_rows

    @property
    def sources(self) -> list[Source]:
        return [view.source for view in (*self.views, self.labels) if view is not None]

    def with_sources(self, sources: list[Source]) -> "Data":
        pairs = zip([*self.views, self.labels], sources, strict=False)
        parts = [
            View(view.name, source, view.columns) for view, source in pairs if view is not None
        ]
        return replace(self, views=parts[: len(self.views)], labels=self.labels and parts[-1])

    def cut(self, rows: Array, train: Array, estimator: Any) -> "Data":
        """These rows. A precomputed kernel also keeps only the columns of the training rows."""
        sources = [take_rows(source, rows) for source in self.sources]
        for position, is_gram in enumerate(gram_views(estimator, len(self.views))):
            if is_gram:
                if self.views[position].width != self.n_rows:
                    raise ValueError(f"The precomputed kernel of view {position} must be square.")
                gram = sources[position]
                sources[position] = map_rows(
                    _columns, [gram], train, row_shape=train.shape, dtype=gram.dtype
                )
        frame = None if self.frame is None else self.frame.iloc[rows]
        return replace(self.with_sources(sources), frame=frame)

    def shaped_like_cut(self, n_rows: int, estimator: Any) -> list[View]:
        """Views of the shape that `cut` gives so many training rows, with nothing gathered."""
        grams = gram_views(estimator, len(self.views))
        return [
            View(view.name, as_array(view.source)[:n_rows, : n_rows if is_gram else None])
            for view, is_gram in zip(self.views, grams, strict=False)
        ]

    def arguments(self) -> tuple[Any, ...]:
        """X, and y if there is one, as a user would pass them."""
        arrays = [as_array(source) for source in self.sources]
        views, labels = arrays[: len(self.views)], arrays[len(self.views) :]
        if self.multi_view:
            return (views, *labels)
        return (views[0] if self.frame is None else self.frame, *labels)


def _innermost(estimator: Any) -> Any:
    """The model itself, where a search is cross-validated in its turn."""
    return _innermost(estimator.estimator) if hasattr(estimator, "estimator") else estimator


def gram_views(estimator: Any, n_views: int) -> list[bool]:
    estimator = _innermost(estimator)
    kernel = estimator.kernel if isinstance(estimator, KernelModel) else None
    kernels = kernel if isinstance(kernel, list | tuple) else [kernel] * n_views
    return [isinstance(name, str) and name == "precomputed" for name in kernels][:n_views]


def _columns(numbers: Array, blocks: list[Rows], rows: slice) -> Array:
    return dense(blocks[0][:, numbers])


def in_memory(vector: View) -> Array:
    return np.asarray(as_array(vector.source))


def group_names(groups: Any, data: Data) -> Array:
    names = in_memory(as_labels(groups, data.views[0], "groups"))
    pandas = sys.modules.get("pandas")  # only its users have its kinds of missing value
    if (missing := np.flatnonzero(pandas.isna(names) if pandas else names != names)).size:
        raise ValueError(f"groups has a missing value at row {missing[0]}.")
    return names


def make_folds(cv: Any, estimator: Any, data: Data, groups: Any, seed: int) -> list[Fold]:
    """An integer `cv` shuffles, since rows are often sorted. It keeps groups whole."""
    labels = data.labels and in_memory(data.labels)
    if groups is not None:
        groups = group_names(groups, data)
    if cv is None or isinstance(cv, Integral):
        by_class = is_classifier(estimator) or isinstance(estimator, NCA)
        kinds = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        kind = kinds[by_class]
        cv = kind(5 if cv is None else cv, shuffle=True, random_state=seed)
    splits = check_cv(cv).split(np.empty((data.n_rows, 0)), labels, groups)
    folds = [Fold(*[_row_numbers(part, data.n_rows) for part in split]) for split in splits]
    if not folds:
        raise ValueError("cv gave no folds. Was it an iterator that had already been used?")
    return folds


def _row_numbers(part: Any, n_rows: int) -> Array:
    numbers = np.sort(np.arange(n_rows, dtype=np.min_scalar_type(-n_rows - 1))[part])
    if numbers.size == 0:
        raise ValueError("cv gave a fold with no rows.")
    return np.asarray(numbers, np.promote_types(numbers.dtype, np.int32))
