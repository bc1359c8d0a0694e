"""What one import works with: a temporary folder, a database, and threads that read ahead."""

import tempfile
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from dask.system import CPU_COUNT

from distmv._utils.caching import cached_property
from distmv._utils.extras import require

Item = TypeVar("Item")

# Beyond this, DuckDB spills to disk. Each thread and each column of Parquet has its buffers.
_DATABASE_BYTES, _THREAD_BYTES, _COLUMN_BYTES = 256 * 2**20, 128 * 2**20, 128 * 2**10
_MOST_THREADS, _WIDEST_ON_THREADS = 4, 1000


class Workspace(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder, self._width = Path(self.enter_context(tempfile.TemporaryDirectory())), 0

    @cached_property
    def _database(self) -> Any:
        settings = {"autoinstall_known_extensions": False, "temp_directory": str(self.folder / "d")}
        return self.enter_context(require("duckdb", "tables").connect(config=settings))

    def connect(self) -> Any:
        """A connection of its own, since each can stream only one result at a time."""
        self.make_room(0)
        connection = self.enter_context(self._database.cursor())
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET disable_parquet_prefetching = true")  # it holds whole row groups
        return connection

    def make_room(self, width: int) -> None:
        self._width = width = max(width, self._width)
        threads = min(CPU_COUNT, _MOST_THREADS) if width <= _WIDEST_ON_THREADS else 1
        limit = _DATABASE_BYTES + threads * (_THREAD_BYTES + width * _COLUMN_BYTES)
        self._database.execute(f"SET threads = {threads}; SET memory_limit = '{limit}B'")


@contextmanager
def ahead(items: Generator[Item]) -> Iterator[Iterator[Item]]:
    """The same items, each made on another thread while the one before it is in use."""

    def fetched() -> Iterator[Item]:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item

    with closing(items), ThreadPoolExecutor(1) as thread:
        yield fetched()
