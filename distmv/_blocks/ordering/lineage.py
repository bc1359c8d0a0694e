"""Follows the rows of a Dask array back through its graph, to the layers that know their IDs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.core import flatten
from dask.task_spec import Alias, DataNode, List, Task, TaskRef

from distmv._blocks.sources import MarkedLayer
from distmv._utils.arrays import Array

# Rows, numbered through all the marked layers in turn.
Numbers = range | Array
# One block's rows: several lists where it combines arrays, and none where it has no marked rows.
_Block = list[Numbers]
_TAKES_BY_LAZY_INDEX = ("slice_with_int_dask_array", "vindex")
_FRAME_SHUFFLES = ("zpartd-", "shuffle-transfer-", "hash-join-transfer-")


class _UntracedError(Exception):
    """A step whose effect on the rows is not known."""


class Lineage:
    """`marks` are the marked layers behind an array, and `starts` number their first rows."""

    def __init__(self, array: da.Array) -> None:
        self._array, self._layers = array, array.dask.layers
        self._inputs = array.dask.dependencies
        self._blocks: dict[Any, _Block] = {}
        self._names = list(self._ancestors(array.name))
        marked = [name for name in self._names if isinstance(self._layers[name], MarkedLayer)]
        self.marks: list[MarkedLayer] = [self._layers[name] for name in marked]
        self.starts = np.cumsum([0, *[mark.edges[-1] for mark in self.marks]]).tolist()
        self._start_of = dict(zip(marked, self.starts, strict=False))

    def _ancestors(self, last: str) -> Iterator[str]:
        waiting, seen = [last], {last}
        while waiting:
            if (name := waiting.pop()) in self._layers:
                yield name
                if not isinstance(self._layers[name], MarkedLayer):
                    waiting += sorted(self._inputs[name] - seen)
                    seen |= self._inputs[name]

    def has_frame_shuffle(self) -> bool:
        """Whether it came from a Dask frame whose partitions fill in whatever order tasks end."""
        roots = (self._layers[n] for n in self._names if not self._inputs[n])
        return any(
            str(key[0] if isinstance(key, tuple) else key).startswith(_FRAME_SHUFFLES)
            for layer in roots
            if not isinstance(layer, MarkedLayer | Blockwise)
            for key in layer
        )

    def is_reordered(self) -> bool:
        """Whether a step is seen to put rows in another order."""
        for name in self._names:
            if name.startswith(_TAKES_BY_LAZY_INDEX):
                return True
            if name.startswith(("getitem", "shuffle")):
                keys = [key for key in self._layers[name] if key[0] == name and not any(key[2:])]
                if any((np.diff(rows) < 0).any() for rows in self._rows(sorted(keys)) or ()):
                    return True
        return False

    def rows(self) -> _Block | None:
        """The numbers of the array's rows, or None if they cannot be told."""
        by_column = np.array(self._array.__dask_keys__(), object).reshape(
            self._array.numblocks[0], -1, 1 + self._array.ndim
        )
        found = [self._rows(list(map(tuple, keys))) for keys in by_column.swapaxes(0, 1)]
        known = _distinct([rows for column in found for rows in column or ()])
        return known if known and all(len(rows) == len(self._array) for rows in known) else None

    def _rows(self, keys: list[Any]) -> _Block | None:
        try:
            return _stacked([self._block(key, key[0]) for key in keys])
        except (_UntracedError, RecursionError):
            return None

    def _block(self, key: Any, user: str) -> _Block:
        """`user` is the layer that refers to the key."""
        if key not in self._blocks:
            name, layer = self._find(key, user)
            if isinstance(layer, MarkedLayer):
                start, edges = self._start_of[name], layer.edges
                self._blocks[key] = [range(start + edges[key[1]], start + edges[key[1] + 1])]
            elif not self._inputs[name]:
                self._blocks[key] = []
            elif isinstance(layer, Blockwise):
                self._blocks[key] = self._blockwise(layer, name, key[1:])
            else:
                self._blocks[key] = self._task(layer[key], name)
        return self._blocks[key]

    def _find(self, key: Any, user: str) -> tuple[str, Any]:
        """The name of the layer that holds a key, and the layer."""
        if isinstance(key, tuple) and key[0] in self._layers:
            return key[0], self._layers[key[0]]
        for name in (user, *self._inputs[user]):
            if not isinstance(layer := self._layers[name], Blockwise) and key in layer:
                return name, layer
        raise _UntracedError

    def _n_rows(self, name: str) -> Any:
        shape = (self._layers[name].collection_annotations or {}).get("shape")
        return shape[0] if shape else None

    def _blockwise(self, layer: Any, name: str, place: tuple[int, ...]) -> _Block:
        if not place or name.startswith(("getitem", *_TAKES_BY_LAZY_INDEX)):
            raise _UntracedError
        places, found = dict(zip(layer.output_indices, place, strict=True)), []
        for source, axes in layer.indices:
            is_layer = axes and isinstance(source, str) and source in self._layers
            if not is_layer or axes[0] != layer.output_indices[0]:
                continue
            if self._n_rows(source) == self._n_rows(name):  # else it is broadcast, or resized
                counts = zip(axes, layer.numblocks[source], strict=True)
                key = (source, *[places.get(axis, 0) % count for axis, count in counts])
                try:
                    found += self._block(key, name)
                except _UntracedError:  # such as each row's sum, beside the rows themselves
                    continue
        if not found:
            raise _UntracedError
        return _distinct(found)

    def _task(self, task: Any, name: str) -> _Block:
        """Replays on row numbers the tasks that slice, rechunk, take and concatenate."""
        if isinstance(task, Alias | TaskRef):
            return self._block(task.target if isinstance(task, Alias) else task.key, name)
        if isinstance(task, tuple) and isinstance(task[0], str):
            return self._block(task, name)
        if isinstance(task, Task):
            task = (task.func, *task.args)
        if not isinstance(task, tuple):
            raise _UntracedError
        function, arguments = getattr(task[0], "__name__", ""), task[1:]
        if function in ("getitem", "_getitem"):
            index = self._constant(arguments[1], name)
            index = index[1] if function == "_getitem" else index
            first = index[0] if isinstance(index, tuple) and index else index
            return [_taken(rows, first) for rows in self._task(arguments[0], name)]
        if function == "concatenate3":
            return _stacked([self._beside(_items(row), name) for row in _items(arguments[0])])
        if function == "concatenate_arrays":
            parts, order = _items(arguments[0]), self._constant(arguments[1], name)[1]
            if arguments[2]:
                return self._beside(parts, name)
            stacked = _stacked([self._task(part, name) for part in parts])
            return [_taken(rows, np.argsort(order)) for rows in stacked]
        raise _UntracedError

    def _beside(self, parts: list[Any], name: str) -> _Block:
        return _distinct([rows for part in flatten(parts) for rows in self._task(part, name)])

    def _constant(self, value: Any, name: str) -> Any:
        if isinstance(value, TaskRef):
            value = self._find(value.key, name)[1][value.key]
        return value.value if isinstance(value, DataNode) else value


def _items(nested: Any) -> list[Any]:
    if not isinstance(nested, List | list):
        return [nested]
    items = nested.args if isinstance(nested, List) else nested
    return [_items(item) if isinstance(item, List | list) else item for item in items]


def _as_array(rows: Numbers) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def _taken(rows: Numbers, index: Any) -> Numbers:
    if isinstance(index, slice):
        return rows[index]
    if not isinstance(index, np.ndarray) or index.ndim != 1 or index.dtype.kind not in "iu":
        raise _UntracedError
    if isinstance(rows, range):
        return rows.start + rows.step * (index.astype(np.int64) % max(len(rows), 1))
    return np.asarray(rows[index])


def same_numbers(first: Numbers, second: Numbers) -> bool:
    if isinstance(first, range) and isinstance(second, range):
        return first == second
    return bool(np.array_equal(_as_array(first), _as_array(second)))


def _distinct(lists: _Block) -> _Block:
    kept: _Block = []
    for rows in lists:
        if not any(same_numbers(rows, other) for other in kept):
            kept.append(rows)
    return kept


def _stacked(blocks: list[_Block]) -> _Block:
    if not any(blocks):
        return []
    if not all(blocks):
        raise _UntracedError
    count = max(map(len, blocks))
    return [_in_turn([block[which % len(block)] for block in blocks]) for which in range(count)]


def _in_turn(parts: list[Numbers]) -> Numbers:
    runs = [part for part in parts if isinstance(part, range) and part.step == 1]
    if len(runs) == len(parts) and all(a.stop == b.start for a, b in pairwise(runs)):
        return range(runs[0].start, runs[-1].stop)
    return np.concatenate(list(map(_as_array, parts)))
