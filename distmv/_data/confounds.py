"""Accepts confounds in any container, as one vector for each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.sources import as_array, is_sparse
from distmv._data.labels import as_labels
from distmv._data.views import View, as_table, is_frame, is_instance, is_row_count


@dataclass(frozen=True)
class Confound(View):
    """A vector, of numbers, dates or labels. `columns` holds its name, if it has one."""

    is_categorical: bool = False


def as_confounds(confounds: Any) -> list[Confound]:
    if confounds is None:
        return []
    if isinstance(confounds, list | tuple):
        if confounds and all(isinstance(column, Confound) for column in confounds):
            return list(confounds)
        confounds = np.array(
            confounds, dtype=object
        )  # NumPy would turn numbers beside text to text
    if isinstance(confounds, Mapping):
        return [_confound(values, str(name)) for name, values in confounds.items()]
    is_table = is_instance(confounds, "polars", "DataFrame")
    if is_table or (is_frame(confounds) and confounds.ndim == 2):
        if len(set(names := list(confounds.columns))) < len(names):
            raise ValueError(f"confounds has two columns of the same name, among {names}.")
        is_named = not is_row_count(confounds.columns)
        return [_confound(confounds[name], str(name) if is_named else None) for name in names]
    table = as_table(confounds, "confounds")
    if len(shape := table.source.shape) == 1:
        name = getattr(confounds, "name", None) if is_frame(confounds) else None
        return [_confound(confounds, None if name is None else str(name))]
    if len(shape) != 2 or is_sparse(table.source):
        raise ValueError(f"confounds must be a dense table or a vector, and has shape {shape}.")
    values, names = as_array(table.source), table.columns or [None] * shape[1]
    return [
        _confound(replace(table, source=values[:, place]), name, place)
        for place, name in enumerate(names)
    ]


def _confound(values: Any, name: str | None, place: int | None = None) -> Confound:
    is_categorical = str(getattr(values, "dtype", None)) == "category"
    title = "confounds" if place is None else f"column {place} of confounds"
    table = as_labels(values, title if name is None else f"the confound {name!r}")
    table = replace(table, columns=None if name is None else [name])
    return Confound(**vars(table), is_categorical=is_categorical)
