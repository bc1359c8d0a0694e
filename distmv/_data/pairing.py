"""Checks that the rows of several tables are the same samples, in the same order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distmv._blocks.ordering.lineage import same_numbers
from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import Reader
from distmv._data.row_ids import PLAIN, Selection, id_source, identity, whole_ids
from distmv._data.views import View, is_instance, is_row_count
from distmv._utils.arrays import Array

_REMEDY = (
    "Join stores by ID with open_views([...], join=), merge frames before taking views from them, "
    "or pass plain arrays to pair rows by position."
)


def require_paired(views: Sequence[View]) -> None:
    """Refuse views whose rows cannot be the same samples in the same order."""
    for view in views[1:]:
        if view.n_rows != views[0].n_rows:
            have_ids = view.index is not None and views[0].index is not None
            raise ValueError(
                f"{views[0].name} has {views[0].n_rows} rows but {view.name} has {view.n_rows}."
                + f" {_REMEDY}" * have_ids
            )
    if any(view.origin is not PLAIN for view in views):
        _require_one_evaluation(views)
        _require_one_order_of_stores(views)
    claims = [
        (view.name, ids)
        for view in views
        for ids in (view.index, *view.origin.other_ids)
        if ids is not None
    ]
    # A mere count of rows agrees with any store, so it cannot stand for the others.
    claims.sort(key=lambda claim: is_row_count(claim[1]))
    for name, ids in claims[1:]:
        if not _same_ids(claims[0][1], ids):
            raise ValueError(
                f"The indexes of {_both(claims[0][0], name)} differ, so their rows do not pair "
                f"up. {_REMEDY}"
            )


def _both(first: str, second: str) -> str:
    return f"the arrays that make up {first}" if first == second else f"{first} and {second}"


def _require_one_evaluation(views: Sequence[View]) -> None:
    """Rows in an order of chance pair with those of the same run, or else by their IDs."""
    for view in views:
        if not view.origin.has_chance_order:
            continue
        for other in views:
            by_ids = view.has_unique_ids and other.has_unique_ids
            if other.origin.evaluations != view.origin.evaluations and not by_ids:
                raise ValueError(
                    f"{view.name} comes from a Dask frame that was merged, sorted or shuffled, so "
                    f"its rows have no fixed order, and no unique IDs pair them with {other.name}. "
                    "Take both from that one frame, or set a unique ID as the index of each."
                )


def _require_one_order_of_stores(views: Sequence[View]) -> None:
    """Rows that cannot be traced are taken to be in the order of their stores."""
    for view in views:
        if not view.origin.stores or view.origin.reordered:
            continue
        first = view.origin.stores[0]
        for other in views:
            if other.origin.reordered or _is_reordered(other.index):
                continue
            for ids in (*other.origin.stores, *whole_ids(other.index)):
                comparable = isinstance(ids, Reader) or ids.shape == first.shape
                if comparable and not _same_ids(first, ids):
                    raise ValueError(
                        f"The indexes of the stores behind {_both(view.name, other.name)} differ, "
                        f"and nothing shows that their rows were put in one order. {_REMEDY}"
                    )


def _is_reordered(ids: Any) -> bool:
    return isinstance(ids, Selection) and bool((np.diff(ids.numbers) < 0).any())


def _same_ids(first: Any, second: Any) -> bool:
    if _known_same(first, second):
        return True
    if all(is_instance(ids, "pandas", "Index") for ids in (first, second)):
        return bool(first.equals(second))
    for count, ids in ((first, second), (second, first)):
        if is_row_count(count) and all(hasattr(table, "identity") for table in whole_ids(ids)):
            return True
    sources = [id_source(first), id_source(second)]
    encoded = [getattr(source, "encoded", None) for source in sources]
    forms = [encoded, sources] if all(encoded) else [sources]
    if sources[0].shape != sources[1].shape or not any(
        reduce_rows(_blocks_equal, min, form) for form in forms
    ):
        return False
    if isinstance(first, Reader) and isinstance(second, Reader) and first.identity:
        second.identity = first.identity  # later calls need not read them again
    return True


def _known_same(first: Any, second: Any) -> bool:
    if isinstance(first, Selection) and isinstance(second, Selection):
        return (
            len(first.tables) == len(second.tables)
            and all(map(_known_same, first.tables, second.tables))
            and same_numbers(first.numbers, second.numbers)
        )
    return bool(identity(first) == identity(second))


def _blocks_equal(_: None, blocks: list[Array], rows: slice) -> bool:
    if {block.dtype.kind for block in blocks} == {"O", "U"}:  # a store holds objects as their text
        blocks = [block.astype(str) for block in blocks]
    return bool(np.array_equal(blocks[0], blocks[1]))
