"""The multifrontal method: each run of a dissection is eliminated as one dense block."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from distmv._linalg.blas import routine_address
from distmv._linalg.cholesky.dissection import dissect
from distmv._linalg.sparse import Compressed, compressed
from distmv._utils.arrays import Array, spans
from distmv._utils.jit import compiled
from distmv._utils.lanes import LINE_BYTES, line_table, load, plus_multiple, store, times

# So many vectors are solved at once, for the price of one.
SOLVED_AT_ONCE = LINE_BYTES // 8


@dataclass(frozen=True)
class Elimination:
    """The structure of a factor. A run's border is the later rows that its columns reach."""

    matrix: Compressed
    order: Array
    places: Array  # of each row in that order
    bounds: Array  # of the runs
    borders: Array
    border_bounds: Array

    @classmethod
    def of(cls, matrix: Any) -> "Elimination":
        """For a symmetric CSR matrix."""
        pointers, links, _ = parts = compressed(matrix)
        order, bounds = dissect(pointers, links)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return cls(parts, order, places, bounds, *_borders(pointers, links, order, places, bounds))

    @property
    def offsets(self) -> Array:
        """Where each run's columns start among the factor's entries, and then their number."""
        widths = np.diff(self.bounds)
        return np.cumsum(np.r_[0, widths * (widths + np.diff(self.border_bounds))])

    def factor(self, shift: float) -> "Factor | None":
        """That of the matrix plus `shift` times the identity, or None if that is not definite."""
        offsets = self.offsets
        runs, entries = (
            (self.bounds, self.borders, self.border_bounds, offsets),
            np.zeros(offsets[-1]),
        )
        routines = tuple(routine_address(name, "d") for name in ("potrf", "trsm", "syrk"))
        if not _eliminate(self.matrix, self.order, self.places, shift, runs, entries, routines):
            return None
        return Factor(self.places, runs, entries, line_table(len(self.order), np.float64))


@dataclass(frozen=True)
class Factor:
    places: Array
    runs: tuple[Array, ...]
    entries: Array  # each run's columns, row by row
    table: Array

    def solve(self, block: Array) -> Array:
        solved = np.empty(block.shape, order="F")
        for part in spans(block.shape[1], SOLVED_AT_ONCE):
            columns = np.ascontiguousarray(block.T[part])
            _solve(self.runs, self.entries, self.places, columns, self.table, solved.T[part])
        return solved


@compiled
def _borders(
    pointers: Array, links: Array, order: Array, places: Array, bounds: Array
) -> tuple[Array, Array]:
    """A run's border is what its own rows reach, and what is left of its children's borders."""
    borders, ends = np.empty(4 * len(order), np.uint32), np.zeros(len(bounds), np.int64)
    seen, waiting, n_waiting = np.full(len(order), -1, np.int32), np.empty(len(bounds), np.int64), 0
    for run in range(len(bounds) - 1):
        stop, end = bounds[run + 1], ends[run]
        if end + len(order) > len(borders):
            borders = np.concatenate((borders, borders))
        for row in order[bounds[run] : stop]:
            for link in range(pointers[row], pointers[row + np.uint32(1)]):
                place = places[links[link]]
                if place >= stop and seen[place] != run:
                    seen[place], borders[end], end = run, place, end + 1
        while n_waiting and borders[ends[waiting[n_waiting - 1]]] < stop:
            child, n_waiting = waiting[n_waiting - 1], n_waiting - 1
            for place in borders[ends[child] : ends[child + 1]]:
                if place >= stop and seen[place] != run:
                    seen[place], borders[end], end = run, place, end + 1
        borders[ends[run] : end].sort()
        ends[run + 1], waiting[n_waiting] = end, run
        n_waiting += end > ends[run]
    return borders[: ends[-1]], ends


def _call_fortran(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a routine by its address. Arrays stand for their memory, and a number for a copy."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                is_wide = kind == types.int64
                copy = builder.trunc(value, cgutils.int32_t) if is_wide else value
                pointers.append(cgutils.alloca_once_value(builder, copy))
        shape = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), pointers)

    return types.none(address, arguments), generate


_fortran: Any = intrinsic(_call_fortran)
_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT = (np.uint8(letter) for letter in b"LUTN")


@compiled
def _eliminate(
    matrix: Compressed,
    order: Array,
    places: Array,
    shift: float,
    runs: Any,
    entries: Array,
    routines: Any,
) -> bool:
    """Only lower triangles count, which Fortran sees as upper ones."""
    (pointers, links, values), (bounds, borders, ends, offsets) = matrix, runs
    potrf, trsm, syrk = routines
    local, status = np.empty(len(order), np.uint64), np.zeros(1, np.int32)
    targets = np.empty(len(order), np.uint64)
    waiting = [(0, np.empty((0, 0)))][:0]  # runs, with what they add to their borders
    for run in range(len(bounds) - 1):
        start, stop, border = bounds[run], bounds[run + 1], borders[ends[run] : ends[run + 1]]
        width, height = stop - start, len(border)
        panel = entries[offsets[run] : offsets[run + 1]].reshape(width + height, width)
        update = np.zeros((height, height))
        for i in range(width + height):
            local[start + i if i < width else border[i - width]] = i
        for j in range(width):
            panel[j, j], row = shift, order[start + j]
            for link in range(pointers[row], pointers[row + np.uint32(1)]):
                place = places[links[link]]
                if place >= start + j:
                    panel[local[place], j] += values[link]
        while waiting and borders[ends[waiting[-1][0]]] < stop:
            child, added = waiting.pop()
            n_inside = 0
            for i in range(len(added)):
                target = local[borders[ends[child] + i]]
                n_inside += target < width
                targets[i] = target if target < width else target - np.uint64(width)
                for j in range(np.uint64(n_inside)):
                    panel[target, targets[j]] += added[i, j]
                for j in range(np.uint64(n_inside), np.uint64(i + 1)):
                    update[targets[i], targets[j]] += added[i, j]
        _fortran(potrf, (_UPPER, width, panel, width, status))
        if status[0]:
            return False
        if height:
            below, how = panel[width:], (_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT)
            _fortran(trsm, (*how, width, height, 1.0, panel, width, below, width))
            _fortran(
                syrk, (_UPPER, _TRANSPOSED, height, width, -1.0, below, width, 1.0, update, height)
            )
            waiting.append((run, update))
    return True


@compiled
def _solve(
    runs: Any, entries: Array, places: Array, columns: Array, table: Array, solved: Array
) -> None:
    bounds, borders, ends, offsets = runs
    for given in range(len(places)):
        for k in range(len(columns)):
            table[places[given], k] = columns[k, given]
    for run in range(len(bounds) - 1):
        start, width = bounds[run], bounds[run + 1] - bounds[run]
        for i in range(width + ends[run + 1] - ends[run]):
            row = start + i if i < width else np.int64(borders[ends[run] + i - width])
            first, count = offsets[run] + i * width, min(i, width)
            total = load(table, row)
            other = times(0.0, total)  # two sums hide each other's latency
            for j in range(0, count - 1, 2):
                total = plus_multiple(total, -entries[np.uint64(first + j)], load(table, start + j))
                other = plus_multiple(
                    other, -entries[np.uint64(first + j + 1)], load(table, start + j + 1)
                )
            if count % 2:
                total = plus_multiple(
                    total, -entries[first + count - 1], load(table, start + count - 1)
                )
            total = plus_multiple(total, 1.0, other)
            store(table, row, times(1 / entries[first + i], total) if i < width else total)
    for run in range(len(bounds) - 2, -1, -1):
        start, width = bounds[run], bounds[run + 1] - bounds[run]
        for i in range(width + ends[run + 1] - ends[run] - 1, -1, -1):
            row = start + i if i < width else np.int64(borders[ends[run] + i - width])
            first, known = offsets[run] + i * width, load(table, row)
            if i < width:
                known = times(1 / entries[first + i], known)
                store(table, row, known)
            known = times(-1.0, known)
            for j in range(min(i, width)):
                entry = entries[np.uint64(first + j)]
                store(table, start + j, plus_multiple(load(table, start + j), entry, known))
    for given in range(len(places)):
        for k in range(len(columns)):
            solved[k, given] = table[places[given], k]
