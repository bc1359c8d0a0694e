"""Readers, rival writers and kills on one store, each in a process of its own."""

import itertools
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import benchmark
from benchmarks.mock_s3 import mock_s3

N_ROWS, WIDTHS = 1100, (1024, 2)  # three chunks a view
FAULTS = ("wrong", "lost")


@dataclass(frozen=True)
class Store:
    """Every value of a version is that version's number, so that a mixture shows."""

    path: str
    options: dict

    def write(self, version: int, overwrite: bool = True, start: float = 0) -> bool:
        import distmv

        views = [np.full((N_ROWS, width), float(version)) for width in WIDTHS]
        time.sleep(max(start - time.time(), 0))
        try:
            distmv.write_views(self.path, views, overwrite=overwrite, storage_options=self.options)
        except FileExistsError:
            return False
        return True

    def read(self) -> int | str:
        """The version, or "refused", or "wrong"."""
        import dask

        import distmv

        try:
            views = dask.compute(*distmv.open_views(self.path, storage_options=self.options))
        except OSError:
            return "refused"
        version = views[0][0, 0]
        is_whole = [view.shape for view in views] == [(N_ROWS, width) for width in WIDTHS]
        is_whole = is_whole and version > 0 and all((view == version).all() for view in views)
        return int(version) if is_whole else "wrong"


def keep_writing(store: Store, written) -> None:
    for version in itertools.count(2):
        store.write(version)
        written.release()


@contextmanager
def writer_at_work(store: Store, processes):
    """Another process overwrites the store again and again, until it is killed."""
    written = processes.Semaphore(0)
    writer = processes.Process(target=keep_writing, args=(store, written))
    writer.start()
    try:
        assert written.acquire(timeout=60)
        yield
        assert writer.is_alive()
    finally:
        writer.kill()
        writer.join()


def racing_reads(store: Store, processes, count: int) -> Counter:
    store.write(1)
    with writer_at_work(store, processes):
        found = [store.read() for _ in range(count)]
    outcomes = Counter("whole" if isinstance(version, int) else version for version in found)
    return outcomes + Counter(versions=len(set(found) - {"refused", "wrong"}))


def racing_writers(store: Store, processes, count: int) -> Counter:
    """Pairs start together, by turns on a new path and over a finished store."""
    outcomes, rng = Counter(), np.random.default_rng(0)
    with ProcessPoolExecutor(2, processes) as pool:
        for pair in range(count):
            place, overwrite = replace(store, path=f"{store.path}-{pair // 2}"), bool(pair % 2)
            versions, start = (2 * pair + 1, 2 * pair + 2), time.time() + 0.02
            starts = start + rng.uniform(0, 0.01, 2)
            wrote = pool.map(place.write, versions, [overwrite] * 2, starts)
            winners = list(itertools.compress(versions, wrote))
            if place.read() not in winners or (len(winners) > 1 and not overwrite):
                outcomes["lost"] += 1
            else:
                outcomes["one won" if len(winners) == 1 else "wrote in turn"] += 1
    return outcomes


def killed_writers(store: Store, processes, count: int) -> Counter:
    """After a kill at a random moment, the store must open, and take a rerun at once."""
    outcomes, rng = Counter(), np.random.default_rng(0)
    start = time.perf_counter()
    store.write(1)
    duration = time.perf_counter() - start
    for _ in range(count):
        with writer_at_work(store, processes):
            time.sleep(rng.uniform(0, 3 * duration))
        survived = isinstance(store.read(), int) and store.write(1) and store.read() == 1
        outcomes["whole" if survived else "lost"] += 1
    return outcomes


def stress(inputs: Inputs, folder: str, options: dict) -> None:
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "distmv._storage.views", "s3fs"])
    for race, count in (
        (racing_reads, inputs.size(1000, 10)),
        (racing_writers, inputs.size(100, 2)),
        (killed_writers, inputs.size(20, 1)),
    ):
        outcomes = race(Store(f"{folder}/{race.__name__}", options), processes, count)
        counts = dict(outcomes) | {fault: outcomes[fault] for fault in FAULTS}
        print(f"{race.__name__:<16}{count:>5}: {counts}", flush=True)
        assert not any(outcomes[fault] for fault in FAULTS)


@benchmark
def races_disk(inputs: Inputs) -> None:
    """1,000 reads during overwrites, 100 pairs of writers and 20 kills, in the scratch folder"""
    stress(inputs, str(inputs.scratch), {})


@benchmark
def races_s3(inputs: Inputs) -> None:
    """the same on a mock of S3"""
    with mock_s3() as mock:
        stress(inputs, "s3://bucket", mock.options)
