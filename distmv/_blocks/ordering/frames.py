"""Between Dask frames and row sources."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from dask.task_spec import Alias, Task, TaskRef

from distmv._blocks.execution import active_client, computed
from distmv._blocks.ordering.exchange import Spill
from distmv._blocks.sources import as_dask, fresh_name, is_lazy
from distmv._utils.arrays import Array, slices_of
from distmv._utils.extras import require

# Dask's expressions after which the order of rows may depend on the run, or on the columns taken.
_UNORDERED = {
    *("ShuffleBase", "BaseSetIndexSortValues", "Merge", "JoinRecursive", "HashJoinP2P"),
    *("GroupByBase", "Unique", "ValueCounts", "Sample"),
}
_REDUCTIONS = {"Reduction", "TreeReduce"}
# These only look values up in their other input, whose order does not matter.
_LOOKUPS = {"Map", "MapAlign", "Isin"}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One run of a step whose order of rows is not fixed."""

    frame: Any
    repeatable: bool  # whether another run is sure to give the same order


# An evaluation lasts only while a result uses it. Until then, other calls see the same rows.
_in_use: weakref.WeakValueDictionary[Any, Evaluation] = weakref.WeakValueDictionary()


def _kinds(step: Any) -> set[str]:
    return {kind.__name__ for kind in type(step).__mro__}


def _last_unordered(expression: Any) -> Iterator[Any]:
    waiting, seen = [expression], set()
    while waiting:
        if (step := waiting.pop())._name in seen:
            continue
        seen.add(step._name)
        kinds = _kinds(step)
        if kinds & _UNORDERED and _has_partitions(step) and not _joins_small_table(step):
            yield step
        elif kinds & _LOOKUPS:
            waiting.append(step.frame)
        elif not kinds & _REDUCTIONS:
            waiting += step.dependencies()


def _has_partitions(expression: Any) -> bool:
    """Asks only the steps that know their partitions without computing any divisions."""
    asked = (s for s in expression.walk() if not s.dependencies() or "Repartition" in _kinds(s))
    return any(step.npartitions > 1 for step in asked)


def _joins_small_table(step: Any) -> bool:
    """Dask merges each partition with a table of one partition where it is, as pandas would."""
    if "Merge" not in _kinds(step) or getattr(step, "how", "left") not in ("left", "inner"):
        return False
    return not _has_partitions(step.right) and step.right.npartitions == 1


def with_fixed_order(frame: Any) -> tuple[Any, frozenset[Evaluation]]:
    """The frame with its shuffles evaluated once, for all the frames that share them."""
    collection = require("dask.dataframe.dask_expr", "frames").new_collection
    expression, evaluations = frame.expr, set()
    while steps := list(_last_unordered(expression)):
        step = min(steps, key=lambda step: len(list(step.walk())))  # one may be part of another
        evaluations.add(evaluation := _evaluate(collection(step)))
        expression = expression.substitute(step, evaluation.frame.expr)
    if any(True for _ in _last_unordered(expression.lower_completely())):  # as in aligning frames
        evaluation = _evaluate(collection(expression))
        return evaluation.frame, frozenset([evaluation])
    return collection(expression), frozenset(evaluations)


def _evaluate(frame: Any) -> Evaluation:
    client, step = active_client(), frame.expr
    if (known := _in_use.get(key := (step._name, client and client.id))) is not None:
        return known
    if client is not None:
        kept = frame.persist()
    else:
        spill, frame = Spill(), frame.optimize()
        handles = computed(*map(delayed(spill.put), frame.to_delayed(optimize_graph=False)))
        kept = require("dask.dataframe", "frames").from_map(
            spill.get, handles, meta=frame._meta, divisions=frame.divisions, enforce_metadata=False
        )
    if "Sample" in _kinds(step):
        repeatable = not list(_last_unordered(step.frame))
    else:
        by = step.by if "SortValues" in _kinds(step) else None
        repeatable = all(computed(*[delayed(_has_one_order)(p, by) for p in kept.to_delayed()]))
    return _in_use.setdefault(key, Evaluation(kept, repeatable))


def _has_one_order(part: Any, by: Any) -> bool:
    """Whether it is sorted without ties: by these columns, or else by an index with a name."""
    if by is not None:
        return set(by) <= set(part.columns) and not part.duplicated(by).any()
    index = _index(part)
    return None not in index.names and bool(index.is_unique and index.is_monotonic_increasing)


def _index(part: Any) -> Any:
    return getattr(part, "index", part)


@dataclass(frozen=True)
class Partitions:
    """A Dask frame's partitions. Its values and its index, if optimised apart, need not line up."""

    frame: Any
    parts: list[Delayed]
    heights: tuple[int, ...]
    index_counts: bool  # whether the index only counts the rows, perhaps from 0 again and again
    index_is_unique: bool  # within each partition, which is where a shuffle puts equal IDs

    @classmethod
    def of(cls, frame: Any) -> "Partitions":
        parts = (frame := frame.optimize()).to_delayed(optimize_graph=False)
        facts = computed(*map(delayed(_index_facts), parts))
        ends = [(0, -1), *[ends for height, _, ends in facts if height]]
        counts = None not in ends and all(b[0] in (0, a[1] + 1) for a, b in pairwise(ends))
        return cls(frame, parts, tuple(f[0] for f in facts), counts, all(f[1] for f in facts))

    def values(self) -> da.Array:
        return self._array(np.asarray, np.asarray(self.frame._meta))

    def ids(self) -> da.Array:
        return self._array(_ids, _ids(self.frame._meta))

    def _array(self, function: Callable[[Any], Array], empty: Array) -> da.Array:
        name, nodes = fresh_name("frame"), dict(self.parts[0].dask)
        # `from_delayed` gives its aliases their target's key, which breaks an array's optimiser.
        nodes |= {k: Alias(k, node.target) for k, node in nodes.items() if isinstance(node, Alias)}
        for number, part in enumerate(self.parts):
            key = (name, number, 0)[: 1 + empty.ndim]
            nodes[key] = Task(key, function, TaskRef(part.key))
        chunks = (self.heights, *[(size,) for size in empty.shape[1:]])
        return da.Array(nodes, name, chunks, meta=empty[:0])

    def index(self) -> Any:
        """The whole index, in memory."""
        first, *others = computed(*map(delayed(_index), self.parts))
        return first.append(others)


def _ids(part: Any) -> Array:
    return np.asarray(_index(part))


def _index_facts(part: Any) -> tuple[int, bool, tuple[int, int] | None]:
    """Its length, whether its index is unique, and the first and last number if that counts."""
    index, ends = _index(part), None
    if len(index) and index.name is None and index.dtype.kind == "i":
        numbers = np.asarray(index)
        if ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all():
            ends = int(numbers[0]), int(numbers[-1])
    return len(index), bool(index.is_unique), ends


def as_lazy_frame(values: da.Array, ids: Any, like: Partitions | None, columns: Any) -> Any:
    """`ids` are a pandas index, a source or None. `like` is the Dask frame that they come from."""
    frames, pandas = require("dask.dataframe", "frames"), require("pandas", "frames")
    if ids is None:
        return frames.from_dask_array(values, columns)
    if like is not None:
        values = values.rechunk({0: like.heights})
        id_blocks, no_ids = list(map(delayed(_index), like.parts)), like.frame._meta.index
    elif is_lazy(ids):
        ids = as_dask(ids).rechunk(values.chunks[:1])
        id_blocks, no_ids = list(ids.to_delayed()), np.empty(0, ids.dtype)
    else:
        id_blocks = [ids[rows] for rows in slices_of(list(values.chunks[0]))]
        no_ids = ids[:0]
    parts = [
        delayed(pandas.DataFrame)(block, block_ids, columns)
        for block, block_ids in zip(values.to_delayed().ravel(), id_blocks, strict=True)
    ]
    empty = pandas.DataFrame(np.empty((0, values.shape[1]), values.dtype), no_ids, columns)
    divisions = like.frame.divisions if like and like.frame.known_divisions else None
    return frames.from_delayed(parts, empty, divisions)
