"""Class labels: checked block by block, and numbered in sorted order."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from distmv._blocks.runner import gather_rows, in_memory, reduce_rows
from distmv._blocks.sources import as_array
from distmv._data.views import View, as_table
from distmv._utils.arrays import Array
from distmv._utils.notices import warn


def as_labels(y: Any, name: str) -> View:
    """A vector with one value for each row."""
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, dtype=object)  # NumPy would turn a NaN among strings into "nan"
    source = (table := as_table(y, name)).source
    if len(source.shape) == 2 and source.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one.",
            DataConversionWarning,
        )
        source = as_array(source)[:, 0]
    if len(source.shape) != 1:
        raise ValueError(f"{name} should be a 1d array of labels, not of shape {source.shape}.")
    return replace(table, source=source, columns=None)


def group_names(groups: View, numbers: Array | None = None) -> Array:
    """The group of each row, or of those with these numbers. A missing one is refused."""
    source = groups.source
    names: Array = in_memory(source) if numbers is None else gather_rows([source], numbers)[0]
    pandas = sys.modules.get("pandas")  # only its users have its kinds of missing value
    if (missing := np.flatnonzero(pandas.isna(names) if pandas else names != names)).size:
        row = missing[0] if numbers is None else numbers[missing].min()
        raise ValueError(f"groups has a missing value at row {row}.")
    return names


def find_classes(labels: View) -> tuple[Array, Array]:
    """The sorted classes and their sizes. Missing and continuous labels are refused."""
    return reduce_rows(_count_classes, _merge_classes, [labels.source], labels.name)


def encode(classes: Array, block: Array) -> Array:
    return np.searchsorted(classes, _comparable(block)).astype(np.int32)


def _comparable(block: Array) -> Array:
    return np.array(block.tolist()) if block.dtype.kind in "OT" else block


def _count_classes(name: str, blocks: list[Array], rows: slice) -> tuple[Array, Array]:
    block = blocks[0]
    if block.dtype.kind == "O":
        text = any(isinstance(label, str) for label in block)
        for row, label in enumerate(block, rows.start):
            if not isinstance(label, str if text else int | float | np.number | np.bool_):
                raise ValueError(f"{name} has a missing or mistyped label at row {row}: {label!r}.")
    block = _comparable(block)
    if block.dtype.kind in "fc":
        if (missing := np.flatnonzero(~np.isfinite(block))).size:
            raise ValueError(
                f"{name} has a missing label (NaN or infinity) at row {rows.start + missing[0]}."
            )
        if (odd := np.flatnonzero(block != np.round(block.real))).size:
            raise ValueError(
                f"Unknown label type: continuous. {name} has {block[odd[0]]} at row "
                f"{rows.start + odd[0]}, but labels must be whole numbers or text."
            )
    return np.unique(block, return_counts=True)


def _merge_classes(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    classes, positions = np.unique(np.concatenate([first[0], second[0]]), return_inverse=True)
    return classes, np.bincount(positions, np.concatenate([first[1], second[1]])).astype(np.int64)
