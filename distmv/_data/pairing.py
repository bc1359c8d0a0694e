"""Checks that the rows of several tables are the same samples, in the same order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import Reader
from distmv._data.views import View, as_source, is_instance, is_row_count
from distmv._utils.arrays import Array


def require_paired(views: Sequence[View]) -> None:
    """Refuse views whose rows cannot be the same samples in the same order."""
    for view in views[1:]:
        if view.n_rows != views[0].n_rows:
            raise ValueError(
                f"{views[0].name} has {views[0].n_rows} rows but {view.name} has {view.n_rows}."
            )
    indexed = [view for view in views if view.index is not None]
    for view in indexed[1:]:
        if not _same_index(indexed[0].index, view.index):
            raise ValueError(
                f"The indexes of {indexed[0].name} and {view.name} differ, so their rows do not "
                "pair up. Align them first, or pass plain arrays to pair rows by position."
            )


def _same_index(first: Any, second: Any) -> bool:
    if all(is_instance(index, "pandas", "Index") for index in (first, second)):
        return bool(first.equals(second))
    if any(isinstance(index, Reader) for index in (first, second)) and (
        first is second or is_row_count(first) or is_row_count(second)
    ):
        return True
    return bool(reduce_rows(_blocks_equal, min, [as_source(first), as_source(second)]))


def _blocks_equal(_: None, blocks: list[Array], rows: slice) -> bool:
    return bool(np.array_equal(blocks[0], blocks[1]))
