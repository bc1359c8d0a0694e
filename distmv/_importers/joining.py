"""Joins tables by row ID, out of core: IDs meet in buckets, then rows move to their places."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any, cast

import dask.array as da
import numpy as np

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.ordering.exchange import Spill, exchange_rows
from distmv._blocks.patterns import Blocks, KeptBlocks, map_blocks, read_blocks
from distmv._blocks.progress import stage
from distmv._blocks.sources import Source, as_dask, fresh_name, is_sparse, marked, plan_blocks
from distmv._data.containers.annotated import rows_or_absent
from distmv._data.pairing import require_paired
from distmv._data.views import View, as_table
from distmv._utils.arrays import Array, Rows, float_type, slices_of, spans

JOINS = ("exact", "inner", "outer")
_ID_KINDS = {"iu": "whole numbers", "f": "floats", "M": "dates", "OSTU": "text"}
# What a row takes in a block of IDs, with its hash, its number and the work of sorting.
_BYTES_PER_ID = 32


@dataclass(frozen=True)
class _Tally:
    """What the rows of one bucket say of the join."""

    n_rows: int
    in_place: list[bool]  # for each store, whether its rows are where the first has them
    stray: tuple[int, Any] | None  # a store, and an ID of its that another lacks


def join_tables(
    ids: Sequence[Source], names: Sequence[str], arrays: Sequence[tuple[int, da.Array]], how: str
) -> list[da.Array]:
    """Freshly opened arrays, each with the number of its store, on the joined rows."""
    tables = [(store, as_table(array, names[store])) for store, array in arrays]
    for store, table in tables:
        require_paired([View(f"the index of {table.name}", ids[store]), replace(table, index=None)])
    join = _Join(ids, names, how)
    taken = [
        iter(join.take(store, [table.source for holder, table in tables if holder == store]))
        for store in range(len(ids))
    ]
    return [marked(next(taken[store]), join.ids, columns=table.columns) for store, table in tables]


class _Join:
    """The joined rows are in the order of the first store. Those that it lacks follow likewise.

    A match is a block of joined rows: each one's row in every store, or -1, and then its ID.
    """

    def __init__(self, ids: Sequence[Source], names: Sequence[str], how: str) -> None:
        self._names, self._sizes = names, [source.shape[0] for source in ids]
        self._spill, key_type = Spill(), _key_type(ids, names)
        self._matches, tallies = self._matched(ids, key_type, how)
        self.n_rows = sum(tally.n_rows for tally in tallies)
        if how == "exact" and (stray := next((t.stray for t in tallies if t.stray), None)):
            raise ValueError(
                f"The stores do not have the same IDs: {stray[1]!r} is in {names[stray[0]]} but "
                f"not in all the others. They have {self._sizes} rows, with {self.n_rows} in "
                'common. Pass join="inner" to keep only those, or join="outer" to keep all.'
            )
        if not self.n_rows:
            raise ValueError(f"No ID is in all of {', '.join(names)}.")
        self._in_place = [
            size == self.n_rows == self._sizes[0] and all(t.in_place[store] for t in tallies)
            for store, size in enumerate(self._sizes)
        ]
        self.ids = ids[0]
        if not self._in_place[0]:
            self._matches = self._in_joined_order(self._matches)
            blocks = map_blocks(_ids_of, _read(self._spill, self._matches, Graph(), inline=True))
            self.ids = blocks.to_array((), object if key_type.kind == "S" else key_type, lazy=True)
            self.ids.identity = fresh_name("join")

    def _matched(
        self, ids: Sequence[Source], key_type: Any, how: str
    ) -> tuple[KeptBlocks, list[_Tally]]:
        graph, passing, buckets = Graph(), Spill(), []
        count = math.ceil(sum(self._sizes) * _BYTES_PER_ID / sources.BLOCK_BYTES) or 1
        for source, name in zip(ids, self._names, strict=True):
            blocks = read_blocks(
                graph, [source], plan_blocks([source], 0, extra_bytes=_BYTES_PER_ID)
            )
            sent = map_blocks(_to_buckets, name, key_type, count, blocks, blocks.rows, inline=True)
            buckets.append(exchange_rows(sent, [slice(0, 0)] * count, passing))
        matched = map_blocks(_match, list(self._names), how, *buckets)
        return _kept_with_facts(self._spill, matched)

    def _in_joined_order(self, matches: KeptBlocks) -> KeptBlocks:
        most_rows = sources.BLOCK_BYTES // (_BYTES_PER_ID * len(self._sizes))
        places = list(spans(sum(self._sizes), most_rows))
        offsets, blocks = _starts(slices_of(self._sizes)), _read(self._spill, matches, Graph())
        sent = map_blocks(_to_ranks, _starts(places), offsets, blocks, inline=True)
        ranked = map_blocks(_ranked, exchange_rows(sent, places, Spill()))
        kept, lengths = _kept_with_facts(self._spill, ranked)
        values = [value for value, length in zip(kept.values, lengths, strict=True) if length]
        return KeptBlocks(slices_of([length for length in lengths if length]), values)

    def take(self, store: int, tables: Sequence[Source]) -> list[da.Array]:
        """The joined rows of one store's tables, which are moved now and kept for every pass."""
        if self._in_place[store] or not tables:
            return list(map(as_dask, tables))
        types = [self._joined_type(store, table) for table in tables]
        graph, passing, spill = Graph(), Spill(), Spill()
        plan = plan_blocks(tables, 0, extra_bytes=_BYTES_PER_ID)
        size = _BYTES_PER_ID + sum(map(sources.scaled_row_bytes, tables, types))
        if self._sizes[store] < self.n_rows:  # a row of NaN is full, even in a sparse view
            size += sum(12 * table.shape[1] for table in tables if is_sparse(table))
        places = list(spans(self.n_rows, math.ceil(sources.BLOCK_BYTES / size)))
        matches = _read(self._spill, self._matches, graph)
        ranks = None if self._in_place[0] else matches.rows
        wanted = map_blocks(_to_holders, store, _starts(plan), matches, ranks, inline=True)
        asked, blocks = exchange_rows(wanted, plan, passing), read_blocks(graph, tables, plan)
        sent = map_blocks(_to_places, _starts(places), asked, blocks, blocks.rows, inline=True)
        arrived = exchange_rows(sent, places, passing)
        placed = map_blocks(_placed, tuple(types), arrived, arrived.rows)
        kept = spill.keep([map_blocks(getitem, placed, i) for i in range(len(tables))])
        return [
            _read(spill, blocks, Graph()).to_array(
                table.shape[1:], dtype, lazy=True, sparse=is_sparse(table)
            )
            for blocks, table, dtype in zip(kept, tables, types, strict=True)
        ]

    def _joined_type(self, store: int, table: Source) -> np.dtype[Any]:
        """The table's type, or one that can say that a row is absent."""
        if self._sizes[store] >= self.n_rows:
            return cast(np.dtype[Any], table.dtype)
        return float_type(table.dtype) if table.dtype.kind in "biuf" else np.dtype(object)


def _read(spill: Spill, kept: KeptBlocks, graph: Graph, *, inline: bool = False) -> Blocks:
    return map_blocks(spill.get, kept.into(graph), inline=inline)


def _kept_with_facts(spill: Spill, pairs: Blocks) -> tuple[KeptBlocks, list[Any]]:
    """Of each block's pair, keep the first where it is, and bring the second here."""
    kept, facts = spill.keep([map_blocks(getitem, pairs, i) for i in (0, 1)])
    return kept, _read(spill, facts, Graph()).compute()


def _key_type(ids: Sequence[Source], names: Sequence[str]) -> np.dtype[Any]:
    """A compact type that holds the IDs of every store."""
    kinds = [next((v for k, v in _ID_KINDS.items() if s.dtype.kind in k), None) for s in ids]
    for source, kind, name in zip(ids, kinds, names, strict=True):
        if kind is None:
            raise ValueError(f"The IDs of {name} have type {source.dtype}, which cannot be joined.")
        if kind != kinds[0]:
            raise ValueError(
                f"The IDs of {names[0]} are {kinds[0]}, but those of {name} are {kind}. Write one "
                "of them again with index= of the other's type."
            )
    types = [source.dtype for source in ids]
    if kinds[0] == "whole numbers":
        return np.dtype(np.uint64 if all(t.kind == "u" for t in types) else np.int64)
    if kinds[0] == "dates":
        return np.result_type(*types)
    return np.dtype("S" if kinds[0] == "text" else np.float64)


def _starts(ranges: Sequence[slice]) -> Array:
    return np.array([rows.start for rows in ranges])


def _block_of(starts: Array, rows: Array) -> Array:
    return (np.searchsorted(starts, rows, "right") - 1).astype(np.int32)


def _keys(ids: Array, key_type: Any, name: str, first_row: int) -> Array:
    """IDs in the type that all stores share. Missing ones are refused."""
    if ids.dtype.kind == "O":
        ids = np.array([value if isinstance(value, str) else "" for value in ids], str)
    if ids.dtype.kind == "U":
        points = np.ascontiguousarray(ids).view(np.uint32)
        if points.max(initial=0) < 128:  # many times as fast as encoding
            ids = points.astype(np.uint8).view(f"S{ids.dtype.itemsize // 4}")
        else:
            ids = np.strings.encode(ids, "utf-8")
    if (missing := np.flatnonzero(ids == b"" if ids.dtype.kind == "S" else ids != ids)).size:
        raise ValueError(f"{name} has a missing ID at row {first_row + missing[0]}.")
    keys = ids.astype(key_type, copy=False)
    return keys + 0.0 if keys.dtype.kind == "f" else keys  # -0.0 has other bits than 0.0


def _hashes(keys: Array) -> Array:
    """The zeros that pad a text to its array's width do not change its hash."""
    width = -(-keys.dtype.itemsize // 8)
    padded = keys.astype(f"S{8 * width}") if keys.dtype.kind == "S" else np.ascontiguousarray(keys)
    hashes = np.zeros(len(keys), np.uint64)
    for word in padded.view(np.uint64).reshape(len(keys), width).T[::-1]:
        hashes = (hashes ^ word) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


@stage("matching IDs")
def _to_buckets(
    name: str, key_type: Any, count: int, blocks: list[Array], rows: slice
) -> list[Array]:
    keys = _keys(blocks[0], key_type, name, rows.start)
    return [(_hashes(keys) % count).astype(np.int32), keys, np.arange(rows.start, rows.stop)]


@stage("matching IDs")
def _match(names: list[str], how: str, *buckets: list[Array]) -> tuple[list[Array], _Tally]:
    keys = np.concatenate([bucket[1] for bucket in buckets])
    _, firsts, codes = np.unique(_hashes(keys), return_index=True, return_inverse=True)
    if (keys[firsts[codes]] != keys).any():  # hashes sort faster than text, but two have collided
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    table = np.full((len(buckets), len(firsts)), -1)
    for store, part in enumerate(slices_of([len(bucket[1]) for bucket in buckets])):
        rows = buckets[store][2]
        table[store, codes[part]] = rows
        if (repeats := np.flatnonzero(table[store, codes[part]] != rows)).size:
            code = codes[part][repeats[0]]
            raise ValueError(
                f"{names[store]} has the ID {_shown(keys[firsts[code]])!r} more than once, at rows "
                f"{rows[repeats[0]]} and {table[store, code]}, so it cannot be joined."
            )
    common, stray = (table >= 0).all(axis=0), None
    if not common.all():
        code = common.argmin()
        stray = int(table[:, code].argmax()), _shown(keys[firsts[code]])
    kept = slice(None) if how == "outer" else common
    table, ids = table[:, kept], keys[:0] if how == "exact" else keys[firsts[kept]]
    return [table.T, ids], _Tally(table.shape[1], (table == table[0]).all(axis=1).tolist(), stray)


def _shown(key: Any) -> Any:
    if isinstance(key, bytes):
        return key.decode(errors="replace")
    return str(key) if isinstance(key, np.datetime64) else key.item()


def _to_ranks(starts: Array, offsets: Array, match: list[Array]) -> list[Array]:
    """Rows rank by the first store that has them, and then by their row in it."""
    table = match[0]
    stores = (table >= 0).argmax(axis=1)
    ranks = offsets[stores] + table[np.arange(len(table)), stores]
    return [_block_of(starts, ranks), ranks, *match]


@stage("matching IDs")
def _ranked(arrived: list[Array]) -> tuple[list[Array], int]:
    order = np.argsort(arrived[1])
    return [table[order] for table in arrived[2:]], len(order)


def _ids_of(match: list[Array]) -> Array:
    ids = match[1]
    return np.strings.decode(ids, "utf-8").astype(object) if ids.dtype.kind == "S" else ids


def _to_holders(store: int, starts: Array, match: list[Array], rows: slice | None) -> list[Array]:
    """`rows` are the match's joined rows, or None if they are numbered as in the first store."""
    held = match[0][:, store]
    places = match[0][:, 0] if rows is None else np.arange(rows.start, rows.stop)
    held, places = held[held >= 0], places[held >= 0]
    return [_block_of(starts, held), held, places]


def _to_places(starts: Array, asked: list[Array], blocks: list[Rows], rows: slice) -> list[Rows]:
    _, held, places = asked
    return [_block_of(starts, places), places, *[block[held - rows.start] for block in blocks]]


@stage("joining")
def _placed(types: Sequence[Any], arrived: list[Rows], rows: slice) -> list[Rows]:
    _, places, *tables = arrived
    order = np.full(rows.stop - rows.start, -1)
    order[places - rows.start] = np.arange(len(places))
    if len(places) == len(order):
        return [t[order].astype(d, copy=False) for t, d in zip(tables, types, strict=True)]
    placed = []
    for table, dtype in zip(tables, types, strict=True):
        if is_sparse(table):
            placed.append(rows_or_absent(table, order))
            continue
        placed.append(np.full((len(order), *table.shape[1:]), None, dtype))  # NaN, among numbers
        placed[-1][places - rows.start] = table
    return placed
