"""Streams rows into a CSV or Parquet file. Tasks format them, and the caller appends."""

import gzip
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import dask.array as da
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from distmv._blocks.graph import Graph
from distmv._blocks.patterns import map_blocks, read_blocks, share
from distmv._blocks.progress import stage, with_progress
from distmv._blocks.sources import Source, is_lazy, plan_blocks
from distmv._importers.tables.cells import is_text, spreadsheet_safe
from distmv._utils.arrays import Array, Rows, dense, slices_of, spans

# The caller holds this many cells at a time, at up to 25 bytes each, or else two blocks.
_CELLS_PER_STEP = 2**22


def write_rows(file: Any, suffix: str, titles: list[str], sources: Sequence[Source]) -> None:
    if suffix != ".parquet":
        names = spreadsheet_safe(pa.array(titles)).to_pylist()
        file.write(_encoded(pa.table([[]] * len(names), names), suffix, header=True))
        for text in _formatted(suffix, titles, sources):
            file.write(text)
        return
    first = next(tables := _formatted(suffix, titles, sources))
    numbers = [field.name for field in first.schema if pa.types.is_floating(field.type)]
    repeated = sorted(set(titles[1:]) - set(numbers))  # a dictionary of others only costs time
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeated) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _formatted(suffix: str, titles: list[str], sources: Sequence[Source]) -> Iterator[Any]:
    plan = plan_blocks(sources, 0)
    # Blocks that cut across a result's chunks would compute some of them twice.
    for array in sources:
        if isinstance(array, da.Array) and array.ndim == 2 and array.numblocks[0] >= len(plan):
            plan = slices_of([height for height in array.chunks[0] if height]) or plan
    cells = max(rows.stop - rows.start for rows in plan) * len(titles)
    steps = list(spans(len(plan), max(math.floor(_CELLS_PER_STEP / max(cells, 1)), 2)))
    for step in with_progress("writing", steps):
        graph = Graph(in_process=not any(map(is_lazy, sources)))
        blocks = read_blocks(graph, sources, plan[step])
        yield from map_blocks(_format, share(graph, (suffix, titles)), blocks).compute()


@stage("writing")
def _format(state: tuple[str, list[str]], blocks: list[Rows]) -> Any:
    suffix, titles = state
    matrices = (block[None] if block.ndim == 1 else dense(block).T.copy() for block in blocks)
    columns = [_as_arrow(values, suffix) for matrix in matrices for values in matrix]
    table = pa.table(columns, titles)
    return table if suffix == ".parquet" else _encoded(table, suffix, header=False)


def _as_arrow(values: Array, suffix: str) -> Any:
    if values.dtype.kind in "OSTU":
        texts = values.tolist()
        if values.dtype.kind == "O":
            texts = [t if isinstance(t, str | None) else None if t != t else str(t) for t in texts]
        cells = pa.array(texts, pa.string())
    else:
        cells = pa.array(values, from_pandas=suffix != ".parquet")  # NaN is an empty cell
    return spreadsheet_safe(cells) if is_text(cells) and suffix != ".parquet" else cells


def _encoded(table: Any, suffix: str, *, header: bool) -> Any:
    separator, out = "\t" if suffix.startswith(".tsv") else ",", pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=header, delimiter=separator)
    pyarrow.csv.write_csv(table, out, options)
    text = memoryview(out.getvalue())
    return gzip.compress(text, 1) if suffix.endswith(".gz") else bytes(text)
