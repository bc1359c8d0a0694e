"""A study: the views of one call, and what is known of their rows, checked against each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distmv._blocks.sources import Source
from distmv._data.confounds import Confound, as_confounds
from distmv._data.folds import RowSelection
from distmv._data.labels import as_labels
from distmv._data.pairing import require_paired
from distmv._data.row_ids import PLAIN
from distmv._data.views import View, as_view


@dataclass(frozen=True)
class Study:
    """Tables whose rows are the same samples in the same order. Each has its name and row IDs."""

    given_views: list[View | None]  # None for a view that is absent
    # One value for each row, by the name of its argument, such as "y" or "groups".
    annotations: dict[str, View]
    confounds: Sequence[Confound] = ()

    @classmethod
    def of_views(cls, views: Any, *, allow_absent: bool = False, **annotations: Any) -> "Study":
        """From a list of views. An annotation of None is left out."""
        if type(views) is not list and (isinstance(views, str) or not isinstance(views, Sequence)):
            raise TypeError(f"views must be a list of arrays, not {type(views).__name__}.")
        named = {f"view {position}": data for position, data in enumerate(views)}
        for name, data in named.items():
            if data is None and not allow_absent:
                raise ValueError(f"{name} is None, but every view is needed here.")
        return cls.of(named, annotations)

    @classmethod
    def of_labelled(cls, X: Any, y: Any, **annotations: Any) -> "Study":
        """From one table and its labels."""
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        return cls.of({"X": X}, {"y": y, **annotations})

    @classmethod
    def of(cls, views: Mapping[str, Any], annotations: Mapping[str, Any]) -> "Study":
        """From tables by the names that errors are to give them."""
        given = {name: data for name, data in annotations.items() if data is not None}
        confounds = as_confounds(given.pop("confounds", None))
        study = cls(
            [None if data is None else as_view(data, name) for name, data in views.items()],
            {name: as_labels(data, name) for name, data in given.items()},
            confounds,
        )
        if not study.views:
            raise ValueError("No view was given.")
        require_paired(study.tables)
        return study

    @property
    def views(self) -> list[View]:
        """The views that are present."""
        return [view for view in self.given_views if view is not None]

    @property
    def labels(self) -> View:
        return self.annotations["y"]

    @property
    def tables(self) -> list[View]:
        """The views that are present, then the annotations and the confounds."""
        return [*self.views, *self.annotations.values(), *self.confounds]

    @property
    def sources(self) -> list[Source]:
        return [table.source for table in self.tables]

    @property
    def n_rows(self) -> int:
        return self.views[0].n_rows

    def without(self, annotation: str) -> "Study":
        kept = {name: table for name, table in self.annotations.items() if name != annotation}
        return replace(self, annotations=kept)

    def with_sources(self, sources: Sequence[Source]) -> "Study":
        """The same names on other rows, with a source for each of `tables`, and no row IDs."""
        pairs = zip(self.tables, sources, strict=True)
        bare: dict[str, Any] = {"index": None, "partitions": None, "origin": PLAIN}
        tables: Iterator[Any] = (replace(table, source=source, **bare) for table, source in pairs)
        views = [view and next(tables) for view in self.given_views]
        return Study(views, {name: next(tables) for name in self.annotations}, list(tables))

    def take(self, rows: RowSelection) -> "Study":
        """These rows, lazily where they are lazy."""
        taken = self.with_sources([rows.take(source) for source in self.sources])
        if (context := self.views[0].context) is None:
            return taken
        weight = context.total_weight * len(rows) / self.n_rows
        context = replace(context, source=rows.take(context.source), total_weight=weight)
        return replace(taken, given_views=[replace(view, context=context) for view in taken.views])
