"""A study: the views of one call, and what is known of their rows, checked against each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distmv._blocks.sources import Source
from distmv._data.confounds import Confound, as_confounds
from distmv._data.containers.grids import Grid
from distmv._data.containers.unpacking import unpacked, with_flat_fields
from distmv._data.folds import RowSelection
from distmv._data.labels import as_labels
from distmv._data.pairing import require_paired
from distmv._data.row_ids import PLAIN
from distmv._data.views import View, as_view, is_instance


@dataclass(frozen=True)
class Study:
    """Tables whose rows are the same samples in the same order. Each has its name and row IDs."""

    given_views: list[View | None]  # None for a view that is absent
    # One value for each row, by the name of its argument, such as "y" or "groups".
    annotations: dict[str, View]
    confounds: Sequence[Confound] = ()
    keys: list[Any] | None = None  # of `given_views`, if they came in a dict or a MuData

    @classmethod
    def of_views(
        cls,
        views: Any,
        *,
        allow_absent: bool = False,
        keys: Sequence[Any] | None = None,
        grids: Sequence[Grid | None] | None = None,
        row_dimension: str | None = None,
        **annotations: Any,
    ) -> "Study":
        """From a list, a dict or a MuData. An annotation of None is left out.

        New rows for a fitted model are read by its `keys` and `grids`.
        """
        found, named = unpacked(views, keys)
        for name, data in named.items():
            if data is None and not allow_absent:
                raise ValueError(f"{name} is None, but every view is needed here.")
        study = cls.of(with_flat_fields(named, grids, row_dimension), annotations)
        return study if found is None else replace(study, keys=found)

    @classmethod
    def with_scores(
        cls, views: Any, scores: Any, **annotations: Any
    ) -> tuple["Study", list[View | None]]:
        """The views, and for each its scores, or None if either is absent."""
        scored = cls.of_views(scores, allow_absent=True)
        arrays = scores.values() if isinstance(scores, Mapping) else scores
        rows = (own.dims[0] for own in arrays if is_instance(own, "xarray", "DataArray"))
        study = cls.of_views(
            views, allow_absent=True, row_dimension=next(rows, None), **annotations
        )
        found = scored.given_views
        if study.keys is not None and scored.keys is not None:
            if not set(study.keys) & set(scored.keys):
                raise ValueError(
                    f"The views are {study.keys}, but the scores are of {scored.keys}."
                )
            found = list(map(scored.by_view(found).get, study.keys))
        if len(found) != (count := len(study.given_views)):
            raise ValueError(f"There are {count} views but {len(found)} arrays of scores.")
        return study, [
            view
            and own
            and cls.of({view.name: view, f"the scores of {view.name}": own}, {}).views[1]
            for view, own in zip(study.given_views, found, strict=True)
        ]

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

    def by_view(self, values: Sequence[Any]) -> Any:
        """One value for each of `given_views`, as those came: a list, or a dict without None."""
        if self.keys is None:
            return list(values)
        pairs = zip(self.keys, values, strict=True)
        return {key: value for key, value in pairs if value is not None}

    def without(self, annotation: str) -> "Study":
        kept = {name: table for name, table in self.annotations.items() if name != annotation}
        return replace(self, annotations=kept)

    def with_sources(self, sources: Sequence[Source]) -> "Study":
        """The same names on other rows, with a source for each of `tables`, and no row IDs."""
        pairs = zip(self.tables, sources, strict=True)
        bare: dict[str, Any] = {"index": None, "partitions": None, "origin": PLAIN}
        bare["is_anndata"] = False
        tables: Iterator[Any] = (replace(table, source=source, **bare) for table, source in pairs)
        views = [view and next(tables) for view in self.given_views]
        annotations = {name: next(tables) for name in self.annotations}
        return Study(views, annotations, list(tables), self.keys)

    def take(self, rows: RowSelection) -> "Study":
        """These rows, lazily where they are lazy."""
        taken = self.with_sources([rows.take(source) for source in self.sources])
        if (context := self.views[0].context) is None:
            return taken
        weight = context.total_weight * len(rows) / self.n_rows
        context = replace(context, source=rows.take(context.source), total_weight=weight)
        return replace(taken, given_views=[replace(view, context=context) for view in taken.views])
