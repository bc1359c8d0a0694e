"""The DATA of a command: stores as they are, or files, which are imported for the time being."""

import re
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

import distmv
from distmv._data.row_ids import id_source
from distmv._data.views import as_table
from distmv._importers.metadata import import_record, open_column
from distmv._importers.table_options import join_of
from distmv.cli._files import ONLY_FOR_FILES, for_model, import_settings, is_store, named_files
from distmv.cli._matching import (
    every_view,
    fitted_columns,
    in_fitted_order,
    is_multi_view,
    matching_views,
    view_origins,
)

_FEW_CATEGORIES = 12  # so few numbers enter a model as categories in any case
_NUMBER_OR_DATE = re.compile(
    r"[-+]?\d+([.,]\d+)?|\d{1,4}[-./ ](\d\d?|[A-Z][a-z]{2})[-./ ]\d{1,4}( [\d:]+)?"
)


@contextmanager
def open_data(
    arguments: Namespace, options: dict[str, Any], model: Any, *, needs_labels: bool = False
) -> Iterator["Data"]:
    """What the command line leaves unsaid of the columns is as it was in the model's fit."""
    label = arguments.label_column or (
        getattr(model, "label_column_", None) if needs_labels else None
    )
    confounds, groups = _confound_names(arguments, model), None
    if hasattr(arguments, "groups") and getattr(arguments, "bootstrap", True) is not None:
        groups = arguments.groups or getattr(model, "groups_column_", None)
    settings, kinds = import_settings(arguments), set(map(is_store, arguments.data))
    if len(kinds) > 1:
        raise ValueError("DATA mixes stores and files. Import the files first.")
    if kinds == {True}:
        for name in ONLY_FOR_FILES:
            if settings[name] not in (None, False, [], "."):
                flag = "--" + name.replace("_", "-").removesuffix("s" if "col" in name else "")
                raise ValueError(f"{flag} is for files. Pass it when you import them.")
        yield Data(arguments.data, arguments, options, model, label, confounds, groups)
        return
    files = named_files(arguments.data)
    settings["label_column"] = None if "labels" in files else label
    settings["metadata_columns"] = [
        *arguments.metadata_columns,
        *confounds,
        *filter(None, [groups]),
    ]
    settings["missing"] = arguments.missing or getattr(model, "missing", "error")
    if fitted := fitted_columns(model):
        wanted = {name for names in fitted for name in names or ()} if all(fitted) else set()
        settings = for_model(files, settings, model, wanted)
    if settings["id_column"] in settings["metadata_columns"]:
        settings["metadata_columns"].remove(settings["id_column"])
    with tempfile.TemporaryDirectory() as folder:
        distmv.import_files(store := str(Path(folder, "data")), files, **settings)
        yield Data([store], arguments, {}, model, label, confounds, groups)


def _confound_names(arguments: Namespace, model: Any) -> list[str]:
    if given := getattr(arguments, "confounds", None):
        return [name for words in given for name in re.split(r",(?! )", words)]
    known = getattr(model, "confound_names_in_", None)
    return [] if known is None else list(map(str, known))


class Data:
    def __init__(
        self,
        stores: list[str],
        arguments: Namespace,
        options: dict[str, Any],
        model: Any,
        label: str | None,
        confounds: list[str],
        groups: str | None,
    ) -> None:
        self._stores, self._options, self._model = stores, options, model
        self._join = join_of(arguments.keep_common, arguments.keep_all)
        self._label, self.confounds, self.groups = label, confounds, groups
        self._is_label_given = arguments.label_column is not None
        records = [import_record(store, options) for store in stores]
        names = records[0].get("id_column"), arguments.id_column, getattr(model, "id_column_", None)
        self.id_column = next((name for name in names if name not in (None, "column0")), None)
        self.label_column = label or next(
            filter(None, (r.get("label_column") for r in records)), None
        )
        self.allows_gaps = arguments.keep_all or any(r.get("missing") == "allow" for r in records)
        found = [distmv.describe(store, storage_options=options) for store in stores]
        self._has_labels = any(each.labels is not None for each in found)
        self._held = [list(each.names) for each in found]
        self._origins = view_origins(stores, self._held)
        stored = {own: found[store].columns[name] for own, (store, name) in self._origins.items()}
        self._open(stored, arguments.views, arguments.absent_chunks)

    def _open(self, stored: dict[str, Any], chosen: list[str] | None, absent_chunks: str) -> None:
        model, fitted = self._model, fitted_columns(self._model)
        if chosen:
            matches = [None if name == "-" else name for name in chosen]
        else:
            matches = matching_views(model, stored) if fitted else every_view(stored)
        if not is_multi_view(model) and len(matches) != 1:
            raise ValueError(f"NCA takes one view. Choose among {matches} with --views.")
        if fitted and len(matches) != len(fitted):
            raise ValueError(
                f"The model has {len(fitted)} views, not {len(matches)}. Name them with --views, "
                "with - for an absent one."
            )
        if not (present := list(filter(None, matches))):
            raise ValueError("No view was given.")
        opened = self._open_views(present, absent_chunks)
        ids = as_table(opened[0], "").index
        self.ids, self.n_rows = None if ids is None else id_source(ids), opened[0].shape[0]
        arrays, known = dict(zip(present, opened, strict=True)), getattr(model, "view_names_", [])
        self.names: list[str] = []
        self.views: list[Any] = []
        self.columns: list[list[str] | None] = []
        for place, name in enumerate(matches):
            given, wanted = stored.get(name or ""), fitted[place] if fitted else None
            self.views.append(name and in_fitted_order(arrays[name], name, given, wanted))
            self.columns.append(list(wanted) if wanted else given)
            is_own = name is not None and matches.count(name) == 1 and (chosen or not known)
            self.names.append(str(name) if is_own else known[place] if known else f"view_{place}")

    def _open_views(self, wanted: list[str], absent_chunks: str) -> list[Any]:
        """`open_views` gives a view for each store that has the name. -1 is for unlisted ones."""
        origins = [self._origins.get(name, (-1, name)) for name in wanted]
        names = list(dict.fromkeys(name for _, name in origins))
        keys = [
            (store, name)
            for name in names
            for store in [n for n, held in enumerate(self._held) if name in held] or [-1]
        ]
        views = distmv.open_views(
            self._stores,
            names,
            join=self._join,
            absent_chunks=absent_chunks,
            storage_options=self._options,
        )
        if len(views) > len(keys):
            raise ValueError(f"Several of the stores have one of {wanted}. Give only one of them.")
        return [views[keys.index(origin)] for origin in origins]

    @property
    def input(self) -> Any:
        """The first argument of the model's methods."""
        return self.views if is_multi_view(self._model) else self.views[0]

    def labels(self, *, needed: bool) -> Any:
        if not (needed or self._is_label_given or self._has_labels):
            return None
        names = [self._label] if self._label else []
        if self._has_labels and not self._is_label_given:  # the store may have forgotten their name
            names.append("labels")
        if not names:
            raise ValueError("The data has no labels. Name their column with --label.")
        for name in names[:-1]:
            with suppress(ValueError):
                return open_column(self._stores, name, self._join, self._options)
        return open_column(self._stores, names[-1], self._join, self._options)

    def design(self, *, with_groups: bool) -> dict[str, Any]:
        """The keywords `confounds` and `groups`, where there are any."""
        design = {"confounds": self._whole_columns(self.confounds)} if self.confounds else {}
        for name in self.confounds:
            _refuse_quantity_as_text(name, design["confounds"][name])
        if with_groups and self.groups is not None:
            design["groups"] = self._whole_columns([self.groups])[self.groups]
        return design

    def _whole_columns(self, names: list[str]) -> Any:
        frame = distmv.open_metadata(
            self._stores, names, join=self._join, storage_options=self._options
        )
        if len(gaps := np.argwhere(frame.isna().to_numpy())):
            row, name = frame.index[gaps[0, 0] :][:1].tolist()[0], frame.columns[gaps[0, 1]]
            raise ValueError(
                f"The column {name!r} has no value in the row {row!r}. Fill it in, or leave that "
                "row out of the metadata and import with --keep-common."
            )
        return frame


def _refuse_quantity_as_text(name: str, values: Any) -> None:
    """One stray cell would make a category of each age. Digits alone are codes, and may be text."""
    texts = [value for value in values.unique() if isinstance(value, str)]
    others = [text for text in texts if not _NUMBER_OR_DATE.fullmatch(text)]
    if len(texts) > _FEW_CATEGORIES and 5 * len(others) < len(texts):
        for text in (*others, *filterfalse(str.isdigit, texts)):
            raise ValueError(
                f"The confound {name!r} holds numbers or dates, but was stored as text because of "
                f"cells such as {text!r}. Write them like 1.5 or 2021-03-04, or pass --decimal. If "
                "its values are categories, start each with a letter."
            )
