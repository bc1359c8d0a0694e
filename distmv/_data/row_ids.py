"""What is known of which sample each row is, and how that travels with a lazy array."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.ordering.frames import Evaluation
from distmv._blocks.ordering.lineage import Lineage, Numbers
from distmv._blocks.sources import Source, as_dask, is_lazy


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of the IDs of one or more tables, whose rows are numbered in turn."""

    tables: tuple[Any, ...]
    numbers: Numbers


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a table's rows came from, for what its IDs alone do not say."""

    other_ids: tuple[Any, ...] = ()  # of further arrays that it combines, row by row
    stores: tuple[Any, ...] = ()  # the IDs of all that it derives from, if its own are not known
    reordered: bool = False  # whether those stores' rows were seen to be put in another order
    evaluations: frozenset[Evaluation] = frozenset()
    has_unique_ids: bool = True

    @property
    def has_chance_order(self) -> bool:
        return not all(evaluation.repeatable for evaluation in self.evaluations)


PLAIN = Origin()


def trace(array: da.Array, name: str) -> tuple[Any, Origin]:
    """The IDs of a Dask array's rows, or None, and their origin."""
    lineage = Lineage(array)
    if lineage.has_frame_shuffle():
        raise ValueError(
            f"{name} is an array from a Dask frame that was merged, sorted or shuffled, so its "
            "rows come in another order each time. Pass the frame's columns themselves, such as "
            "frame[columns], or persist the frame before taking arrays from it."
        )
    if not (marks := lineage.marks):
        return None, PLAIN
    origins = [mark.origin or PLAIN for mark in marks]
    evaluations = frozenset().union(*[origin.evaluations for origin in origins])
    unique = all(origin.has_unique_ids for origin in origins)
    found = [_selected(lineage, numbers) for numbers in lineage.rows() or ()]
    tables = [frozenset(map(identity, whole_ids(ids))) for ids in found]
    # Rows of one table that are combined with each other, as in differences, are new samples.
    if found and all(ids is not None for ids in found):
        selections = [t for t, ids in zip(tables, found, strict=True) if isinstance(ids, Selection)]
        if all(tables.count(table) == 1 for table in selections):
            return found[0], Origin(tuple(found[1:]), (), False, evaluations, unique)
    stores = [ids for mark in marks for ids in whole_ids(mark.ids)]
    stores += [ids for origin in origins for ids in origin.stores]
    reordered = lineage.is_reordered() or any(origin.reordered for origin in origins)
    return None, Origin((), tuple(stores), reordered, evaluations, unique)


def _selected(lineage: Lineage, numbers: Numbers) -> Any:
    starts, marks = lineage.starts, lineage.marks
    if not len(numbers):
        return None
    ends = (numbers[0], numbers[-1]) if isinstance(numbers, range) else numbers
    first, last = np.searchsorted(starts, [np.min(ends), np.max(ends)], "right") - 1
    tables, start = tuple(mark.ids for mark in marks[first : last + 1]), starts[first]
    if any(ids is None for ids in tables):
        return None
    if not isinstance(numbers, range):
        return Selection(tables, numbers - start)
    if numbers == range(start, starts[first + 1]):
        return tables[0]
    return Selection(tables, range(numbers.start - start, numbers.stop - start, numbers.step))


def whole_ids(ids: Any) -> list[Any]:
    """The IDs of the whole tables from which these were selected."""
    if isinstance(ids, Selection):
        return [whole for table in ids.tables for whole in whole_ids(table)]
    return [] if ids is None else [ids]


def identity(ids: Any) -> Any:
    """Equal for IDs that are known to be the same without reading them."""
    return getattr(ids, "identity", None) or id(ids)


def readable(ids: Any) -> Any:
    """IDs as a pandas index or a source, or None."""
    if not isinstance(ids, Selection):
        return ids
    numbers = ids.numbers
    rows = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
    tables = [as_dask(id_source(table)) for table in ids.tables]
    return da.concatenate(tables)[rows]


def id_source(ids: Any) -> Source:
    return ids if is_lazy(ids := readable(ids)) else np.asarray(ids)
