"""Moves rows between blocks, and keeps blocks for later passes, without holding them all here."""

import os
import pickle
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from operator import getitem
from pathlib import Path
from typing import Any

import dask
import numpy as np

from distmv._blocks.execution import active_client
from distmv._blocks.graph import Graph
from distmv._blocks.patterns import Blocks, KeptBlocks, map_blocks
from distmv._utils.arrays import Rows, spans, stack_tables

# More blocks than this exchange rows in stages, or the tasks would number the blocks squared.
_FAN_OUT = 32


class Spill:
    """Where blocks wait. A cluster's workers hold and spill them; without one, they go to files.

    The files last as long as this object, which every task that reads them refers to.
    """

    def __init__(self) -> None:
        self.folder = None
        if active_client() is None:
            parent = dask.config.get("temporary-directory", None)
            if parent:
                Path(parent).mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix="distmv-", dir=parent)).resolve()
            weakref.finalize(self, _remove, self.folder, os.getpid())

    def __dask_tokenize__(self) -> str:
        return str(self.folder)

    def put(self, value: Any) -> Any:
        if self.folder is None:
            return value
        with (self.folder / uuid.uuid4().hex).open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return file.name

    def get(self, handle: Any) -> Any:
        if self.folder is None:
            return handle
        with Path(handle).open("rb") as file:
            return pickle.load(file)

    def pop(self, handle: Any) -> Any:
        value = self.get(handle)
        if self.folder is not None:
            Path(handle).unlink()
        return value

    def keep(self, tables: Sequence[Blocks]) -> list[KeptBlocks]:
        """Compute blocks of one graph together. Each kept value is a handle for `get`."""
        if self.folder is not None:
            tables = [map_blocks(self.put, blocks) for blocks in tables]
        values = iter(tables[0].graph.persist([node for t in tables for node in t.nodes]))
        return [KeptBlocks(t.ranges, [next(values) for _ in t.nodes]) for t in tables]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not take its parent's files with it
        shutil.rmtree(folder, ignore_errors=True)


def exchange_rows(messages: Blocks, ranges: Sequence[slice], spill: Spill) -> Blocks:
    """One block for each of `ranges`, made of the rows that were sent to it.

    A message is a list of tables with the same rows. The first numbers the block that each row
    goes to. What arrives is such a list too.
    """
    nodes = _routed(messages.graph, list(messages.nodes), 0, len(ranges), spill)
    return Blocks(messages.graph, ranges, nodes)


def _routed(graph: Graph, messages: list[Any], low: int, high: int, spill: Spill) -> list[Any]:
    edges = [*range(low, high, -((low - high) // _FAN_OUT)), high]
    parted = [graph.task(_split, spill, message, edges) for message in messages]
    arrived = []
    for number in range(len(edges) - 1):
        parts = [graph.task(getitem, message, number) for message in parted]
        start, stop = edges[number : number + 2]
        if stop - start == 1:
            arrived.append(graph.task(_gather, spill, parts))
        else:
            groups = spans(len(parts), len(edges) - 1)
            merged = [graph.task(_gather, spill, parts[group]) for group in groups]
            arrived += _routed(graph, merged, start, stop, spill)
    return arrived


def _split(spill: Spill, message: list[Rows], edges: list[int]) -> list[Any]:
    places = np.searchsorted(edges, message[0], "right").astype(np.uint8)
    order = np.argsort(places, kind="stable")
    ends = np.cumsum(np.bincount(places, minlength=len(edges)))
    return [spill.put([table[rows] for table in message]) for rows in np.split(order, ends)[1:-1]]


def _gather(spill: Spill, parts: list[Any]) -> list[Rows]:
    return stack_tables(list(map(spill.pop, parts)))
