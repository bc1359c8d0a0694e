"""The data of a search, and its lazy subsets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from distmv._blocks.runner import map_rows
from distmv._blocks.sources import Source, as_array, is_sparse
from distmv._data.folds import FoldRows, ListedRows, RowSelection
from distmv._data.labels import group_names
from distmv._data.study import Study
from distmv._data.views import View, is_instance
from distmv._estimators.searching import SearchSupport, search_support
from distmv._utils.arrays import Array, Rows, plain_rows

# The study's annotations that are keyword arguments, and the methods that get their rows' part.
_ROW_ARGUMENTS = {"groups": ("fit",), "sample_weight": ("fit", "score")}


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
    # By position, the views that were given as frames, for an estimator that picks columns by name.
    frames: dict[int, Any] = field(default_factory=dict)
    fit_settings: dict[str, Any] = field(default_factory=dict)  # the same for all rows
    field_ids: dict[int, Any] = field(default_factory=dict)  # by position, such as a field's times

    @classmethod
    def of(
        cls, support: SearchSupport, X: Any, y: Any, groups: Any, **by_row: Any
    ) -> tuple[Self, Array | None]:
        """Also gives each row's group, which a fit is shown only after `with_hints`."""
        if support.takes_views:
            study = Study.of_views(X, y=y, groups=groups, **by_row)
        else:
            study = Study.of_labelled(X, y, groups=groups, **by_row)
        if study.confounds and not support.takes_views:
            raise ValueError("confounds are for multi-view models, and this one takes a table.")
        tables = (X.values() if isinstance(X, Mapping) else X) if support.takes_views else [X]
        is_mudata = is_instance(X, "mudata", "MuData")
        given = enumerate(tables) if support.needs_frames and not is_mudata else ()
        frames = {i: table for i, table in given if is_instance(table, "pandas", "DataFrame")}
        ids = {i: v.index for i, v in enumerate(study.views) if v.grid and v.index is not None}
        names = None if groups is None else group_names(study.annotations["groups"])
        return cls(study.without("groups"), support.takes_views, frames, {}, ids), names

    def with_hints(self, groups: Array | None, serial: Any) -> Self:
        """With what a fit needs to make sound folds of its own."""
        added = {} if groups is None else {"groups": View("groups", groups)}
        study = replace(self.study, annotations=self.study.annotations | added)
        return replace(
            self, study=study, fit_settings={} if serial == "auto" else {"serial": serial}
        )

    def with_sources(self, sources: list[Source]) -> Self:
        return replace(self, study=self.study.with_sources(sources))

    def cut(self, rows: RowSelection, train: RowSelection, support: SearchSupport) -> Self:
        """These rows. A precomputed kernel also keeps only the columns of the training rows."""
        sources = self.study.take(rows).sources
        for position in np.flatnonzero(support.precomputed(len(self.study.views))):
            if (view := self.study.views[position]).width != self.study.n_rows:
                raise ValueError(f"The precomputed kernel or graph of {view.name} must be square.")
            gram = sources[position]
            sources[position] = map_rows(
                _columns,
                [gram],
                train.numbers(),
                row_shape=(len(train),),
                dtype=gram.dtype,
                sparse=is_sparse(gram),
            )
        frames = {i: frame.iloc[rows.numbers()] for i, frame in self.frames.items()}
        ids = {i: index[rows.numbers()] for i, index in self.field_ids.items()}
        return replace(self.with_sources(sources), frames=frames, field_ids=ids)

    def shaped_like_cut(self, n_rows: int, support: SearchSupport) -> list[View]:
        """Views of the shape that `cut` gives so many training rows, with nothing gathered."""
        views = self.study.views
        return [
            View(view.name, as_array(view.source)[:n_rows, : n_rows if is_gram else None])
            for view, is_gram in zip(views, support.precomputed(len(views)), strict=False)
        ]

    def arguments(self) -> tuple[Any, ...]:
        """X, and y if there is one, as a user would pass them."""
        views = list(map(self._as_given, range(len(self.study.views))))
        labels = [as_array(self.study.labels.source)] if "y" in self.study.annotations else []
        return (self.study.by_view(views) if self.takes_views else views[0], *labels)

    def _as_given(self, position: int) -> Any:
        values, frame = as_array(self.study.views[position].source), self.frames.get(position)
        if not self.takes_views:
            return values if frame is None else frame
        if (grid := self.study.views[position].grid) is not None:
            return grid.field(values, self.field_ids.get(position))
        if frame is None or not isinstance(values, np.ndarray) or values.shape != frame.shape:
            return values
        return type(frame)(values, frame.index, frame.columns)  # `with_sources` may change values

    def keywords(self, method: str) -> dict[str, Any]:
        """The other arguments of that method, for these rows."""
        confounds = {"confounds": list(self.study.confounds)} if self.study.confounds else {}
        return (
            (self.fit_settings if method == "fit" else {})
            | confounds
            | {
                name: as_array(table.source)
                for name, table in self.study.annotations.items()
                if method in _ROW_ARGUMENTS.get(name, ())
            }
        )

    def call(self, model: Any, method: str) -> Any:
        """The model's own "fit", "score" or "transform", on these rows. Scores come in a list."""
        support = search_support(model)
        if self.takes_views and not support.needs_frames:
            # Ours take views as they are, and so learn the names and grids with no copy.
            data: tuple[Any, ...] = (self.study.by_view(list(map(_named, self.study.views))),)
        else:
            data = self.arguments()[: 1 if method == "transform" else None]
        found = support.call(method, *data, **self.keywords(method))
        if method != "transform" or not self.takes_views:
            return found
        scores = found.values() if isinstance(found, Mapping) else found
        return [own.data if is_instance(own, "xarray", "DataArray") else own for own in scores]


def _named(view: View) -> View:
    """A precomputed kernel that was cut has lost some of the columns that it names."""
    columns = view.columns if view.columns and len(view.columns) == view.width else None
    return View(view.name, view.source, columns, grid=view.grid)


def require_enough_units(n_rows: int, members: Array | None, verb: str) -> None:
    """`members` are any groups, numbered from 0."""
    if (n_units := n_rows if members is None else members.max() + 1) < 8:
        kind = "rows" if members is None else "groups"
        raise ValueError(
            f"There are only {n_units} {kind}, too few to {verb}. If they are sites or batches, "
            "pass them as confounds."
        )


def _columns(numbers: Array, blocks: list[Rows], rows: slice) -> Rows:
    return plain_rows(blocks[0][:, numbers])
