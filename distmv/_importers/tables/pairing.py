"""Pairs the rows of several tables by their IDs, out of core."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distmv._importers.tables.table import TRANSPOSE_ADVICE, Batch, Table
from distmv._importers.tables.workspace import Workspace
from distmv._utils.arrays import Array

_BLOCK_BYTES, _TEXT_BYTES = 32 * 2**20, 64


def paired_batches(
    tables: Sequence[Table], workspace: Workspace, *, keep_common: bool
) -> list[Iterator[Batch]]:
    """The rows of each table, in the order of the first one's IDs."""
    database = workspace.connect()

    def first(query: str) -> Any:
        rows = database.sql(query).limit(1).fetchall()
        return rows[0][0] if rows else None

    for number, table in enumerate(tables):
        database.execute(f"CREATE TABLE ids{number} (id VARCHAR)")
        for ids in table.ids():
            database.from_arrow(pa.table({"id": ids})).insert_into(f"ids{number}")
        twice = first(f"SELECT id FROM ids{number} GROUP BY id HAVING count(*) > 1")
        if twice is not None:
            raise ValueError(f"{table.path} has the ID {twice!r} more than once.")
    for number in range(1, len(tables)):
        for has, lacks in ((0, number), (number, 0)):
            odd = first(f"FROM ids{has} ANTI JOIN ids{lacks} USING (id)")
            # A table of metadata often lists more samples than were measured.
            if odd is not None and not keep_common and not tables[has].is_metadata:
                raise ValueError(
                    f"{tables[has].path} has the ID {odd!r}, which {tables[lacks].path} lacks: its "
                    f"IDs are such as {first(f'FROM ids{lacks}')!r}. Pass --keep-common to keep "
                    f"only the IDs that all have. {TRANSPOSE_ADVICE}"
                )
    common = " AND ".join(f"id IN (FROM ids{number})" for number in range(1, len(tables)))
    database.execute(
        "CREATE TABLE paired AS SELECT id, row_number() OVER (ORDER BY rowid) - 1 place "
        f"FROM ids0 WHERE {common}"
    )
    if not first("FROM paired"):
        raise ValueError(f"The tables have no ID in common. {TRANSPOSE_ADVICE}")
    streams = []
    for number, table in enumerate(tables):
        places = f"SELECT coalesce(place, -1) p FROM ids{number} t LEFT JOIN paired USING (id)"
        if first(f"{places} WHERE p <> t.rowid") is None:
            streams.append(table.batches())
            continue
        folder = Path(tempfile.mkdtemp(dir=workspace.folder))
        with (folder / "places").open("wb") as file:
            for batch in database.sql(f"{places} ORDER BY t.rowid").to_arrow_reader():
                file.write(batch.column(0).to_numpy().data)
        streams.append(_reordered(table, folder))
    return streams


def _reordered(table: Table, folder: Path) -> Iterator[Batch]:
    """Each row is appended to the file of the block that it belongs in. Then blocks are sorted."""
    keys: list[str | int] = []
    block_rows, blocks = 0, set()
    with (folder / "places").open("rb") as all_places:
        for batch in table.batches():
            keys = list(batch)
            n_rows = len(batch[keys[0]])
            if len(places := np.frombuffer(all_places.read(8 * n_rows), np.int64)) < n_rows:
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
        yield {key: values[order] for key, values in zip(keys, columns, strict=True)}


def _row_bytes(values: Array) -> int:
    return _TEXT_BYTES if values.dtype.kind == "O" else int(values[:1].nbytes)
