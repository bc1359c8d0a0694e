"""Pairs the rows of several tables by their IDs, out of core."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distmv._importers.tables.cells import as_names
from distmv._importers.tables.readers import TableReader
from distmv._importers.tables.table import TRANSPOSE_ADVICE, Batch, Table
from distmv._importers.tables.workspace import Workspace
from distmv._utils.arrays import Array

_BLOCK_BYTES, _TEXT_BYTES = 32 * 2**20, 64


def paired_batches(
    tables: Sequence[Table], workspace: Workspace, join: str
) -> list[Iterator[Batch]]:
    """The rows of each table, in the order in which the tables first give their IDs."""
    database = workspace.connect()
    for number, table in enumerate(tables):
        database.execute(f"CREATE TABLE ids{number} (id VARCHAR)")
        for ids in table.ids():
            database.from_arrow(pa.table({"id": ids})).insert_into(f"ids{number}")
        twice = _first(database, f"SELECT id FROM ids{number} GROUP BY id HAVING count(*) > 1")
        if twice is not None:
            raise ValueError(f"{table.path} has the ID {twice!r} more than once.")
    _number_rows(database, tables, join)
    return [
        _in_paired_order(database, f"ids{number}", table, workspace)
        for number, table in enumerate(tables)
    ]


def _first(database: Any, query: str) -> Any:
    rows = database.sql(query).limit(1).fetchall()
    return rows[0][0] if rows else None


def _number_rows(database: Any, tables: Sequence[Table], join: str) -> None:
    """Makes the table `paired`, with each ID that is kept and its place in the store."""
    # A table of metadata often lists more samples than were measured.
    views = [number for number, table in enumerate(tables) if not table.is_metadata]
    for has, lacks in product(views, range(len(tables))):
        if has == lacks or join == "inner" or (join == "outer" and lacks in views):
            continue
        if (odd := _first(database, f"FROM ids{has} ANTI JOIN ids{lacks} USING (id)")) is not None:
            example = _first(database, f"FROM ids{lacks}")
            raise ValueError(
                f"{tables[has].path} has the ID {odd!r}, which {tables[lacks].path} lacks: its IDs "
                f"are such as {example!r}. Pass --keep-common to keep only the IDs that all have"
                + ", or --keep-all to keep samples that lack a view" * (lacks in views)
                + f". {TRANSPOSE_ADVICE}"
            )
    common = " AND ".join(f"id IN (FROM ids{number})" for number in range(1, len(tables)))
    kept = f"SELECT id, rowid seen FROM ids0 WHERE {common}"
    if _first(database, kept) is None and (join != "outer" or len(views) < 3):
        raise ValueError(f"The tables have no ID in common. {TRANSPOSE_ADVICE}")
    if join == "outer":
        every = (
            f"SELECT id, ({number}::BIGINT << 48) + rowid r FROM ids{number}" for number in views
        )
        kept = f"SELECT id, min(r) seen FROM ({' UNION ALL '.join(every)}) GROUP BY id"
    database.execute(
        "CREATE TABLE paired AS "
        f"SELECT id, row_number() OVER (ORDER BY seen) - 1 place FROM ({kept})"
    )


def _in_paired_order(
    database: Any, ids: str, table: Table, workspace: Workspace
) -> Iterator[Batch]:
    query = f"SELECT coalesce(place, -1) p FROM {ids} t LEFT JOIN paired USING (id)"
    lacked = _first(database, f"FROM paired ANTI JOIN {ids} USING (id)")
    if lacked is None and _first(database, f"{query} WHERE p <> t.rowid") is None:
        return table.batches()
    if lacked is not None and (table.metadata or "labels" in table.named):
        raise ValueError(
            f"{table.path} lacks the ID {lacked!r}, so it cannot give labels or metadata. Put "
            "those in a table of all the samples, and pass it with --metadata."
        )
    folder = Path(tempfile.mkdtemp(dir=workspace.folder))
    with (folder / "places").open("wb") as file:
        for batch in database.sql(f"{query} ORDER BY t.rowid").to_arrow_reader():
            file.write(batch.column(0).to_numpy().data)
    places: Array = np.memmap(folder / "places", np.int64, "r")
    if table.is_metadata:  # what it says of other samples must not turn its numbers into text
        table.reader = _KeptRows(table.reader, table.named["index"], is_kept := places >= 0)
        places = places[is_kept]
    blocks = _reordered(table, places, folder)
    return (batch for _, batch in blocks) if lacked is None else _with_absent_rows(blocks, database)


class _KeptRows(TableReader):
    """`is_kept` has an entry for each row that has an ID."""

    def __init__(self, reader: TableReader, id_place: int, is_kept: Array) -> None:
        self.titles, self.is_csv = reader.titles, reader.is_csv
        self._reader, self._id_place, self._is_kept = reader, id_place, is_kept

    def batches(self, places: Sequence[int]) -> Generator[Any]:
        read, first = sorted({*places, self._id_place}), 0
        for batch in self._reader.batches(read):
            ids = as_names(batch.column(read.index(self._id_place)), from_csv=self.is_csv)
            batch = batch.filter(ids.is_valid())
            kept = batch.filter(self._is_kept[first : (first := first + len(batch))])
            yield kept.select([read.index(place) for place in places])


def _with_absent_rows(blocks: Iterator[tuple[Array, Batch]], database: Any) -> Iterator[Batch]:
    """A sample that the table lacks gets a row of NaN."""

    def rows_up_to(end: int) -> Iterator[Batch]:
        step = max(_BLOCK_BYTES // _row_bytes(values), 1)
        for start in range(done, end, step):
            stop = min(start + step, end)
            filled = np.full((stop - start, values.shape[1]), np.nan, values.dtype)
            inside = (start <= places) & (places < stop)
            filled[places[inside] - start] = values[inside]
            query = f"FROM paired WHERE place >= {start} AND place < {stop} ORDER BY place"
            yield {"index": database.sql(query).fetchnumpy()["id"], "values": filled}

    done = 0
    for places, batch in blocks:
        values = batch.get("values", np.empty((len(places), 1)))
        yield from rows_up_to(end := int(places[-1]) + 1)
        done = end
    yield from rows_up_to(_first(database, "SELECT count(*) FROM paired"))


def _reordered(table: Table, all_places: Array, folder: Path) -> Iterator[tuple[Array, Batch]]:
    """Each row is appended to the file of the block that it belongs in. Then blocks are sorted."""
    keys: list[str | int] = []
    block_rows, blocks, first = 0, set(), 0
    for batch in table.batches():
        keys, n_rows = list(batch), len(batch["index"])
        if len(places := np.array(all_places[first : (first := first + n_rows)])) < n_rows:
            raise OSError(f"{table.path} changed while it was being imported.")
        block_rows = block_rows or max(_BLOCK_BYTES // sum(map(_row_bytes, batch.values())), 1)
        order = np.argsort(places)[(places < 0).sum() :]
        numbers, starts = np.unique(places[order] // block_rows, return_index=True)
        for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            blocks.add(number)
            with (folder / str(number)).open("ab") as file:
                for values in (places, *batch.values()):
                    np.save(file, values[rows])
    for number in sorted(blocks):
        path, pieces = folder / str(number), []
        with path.open("rb") as file:
            while file.peek(1):  # text is pickled, in a folder that only this import can write to
                pieces.append([np.load(file, allow_pickle=True) for _ in range(1 + len(keys))])
        path.unlink()
        places, *columns = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(places)
        yield places[order], {key: own[order] for key, own in zip(keys, columns, strict=True)}


def _row_bytes(values: Array) -> int:
    return _TEXT_BYTES if values.dtype.kind == "O" else int(values[:1].nbytes)
