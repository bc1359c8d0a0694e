"""Importing, very long data, planned memory, and the cost of more workers."""

import time
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.data import UNTUNED, Inputs, head
from benchmarks.harness import Result, benchmark, measure, measure_on, megabytes, run, small_cluster
from benchmarks.suites.kcca import stored_signal


def table_file(inputs: Inputs, kind: str) -> Result:
    import duckdb

    n_rows = inputs.size(2_100_000 if kind == "csv" else 5_000_000)
    columns = ", ".join(f"random() x{number}" for number in range(50))
    query = f"COPY (SELECT {columns} FROM range({n_rows})) TO '{inputs.scratch}/table.{kind}'"
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(query)
    return Result(0, (inputs.scratch / f"table.{kind}").stat().st_size / 2**20)


def import_table(inputs: Inputs, kind: str, way: str) -> Result:
    import duckdb
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    from distmv import import_files

    file, path = inputs.scratch / f"table.{kind}", inputs.scratch / f"{way}.zarr"

    def bare_loop() -> None:
        codecs = [BloscCodec(cname="lz4", clevel=1), Crc32cCodec()]
        array = zarr.create_array(
            path, shape=(0, 50), chunks=(8192, 50), dtype="f8", compressors=codecs, overwrite=True
        )
        duckdb.execute("SET enable_progress_bar = false")
        for batch in duckdb.sql(f"FROM '{file}'").to_arrow_reader(40_960):
            array.append(batch.to_tensor().to_numpy())

    ours = partial(import_files, path, {"table": file}, overwrite=True)
    return measure(ours if way == "distmv" else bare_loop).scored(peak_mb=megabytes())


@benchmark
def importing(inputs: Inputs) -> None:
    """2 GB of CSV and of Parquet, 50 float64 columns, against a bare loop with DuckDB"""
    for kind in ("csv", "parquet"):
        run(f"the {kind} file", table_file, inputs, kind)
        ours, bare = (
            run(f"{w}, {kind}", import_table, inputs, kind, w) for w in ("distmv", "bare")
        )
        print(f"  -> {ours.seconds / bare.seconds:.2f}× the time")


def with_traffic(client, work) -> Result:
    """One run, with its tasks, the bytes that workers sent each other, and the scheduler's time."""

    def worker_counts(dask_worker) -> tuple[int, int]:
        return dask_worker.state.executed_count, dask_worker.transfer_outgoing_bytes_total

    def counters() -> np.ndarray:
        # In a local cluster the scheduler's thread also serves the client's connection.
        busy = client.run_on_scheduler(time.thread_time)
        return np.append(np.sum(list(client.run(worker_counts).values()), axis=0), busy)

    before = counters()
    result = measure_on(client, work)
    tasks, moved, busy = counters() - before
    return result.scored(tasks=tasks, moved_mb=moved / 2**20, scheduler_seconds=busy)


def generated_fit(n_rows: int) -> Result:
    import distmv

    views = distmv.datasets.make_shared_signal(n_rows, 20)[0]
    model = distmv.nonparametric.KCCA(2, kernel="rbf", solver="nystroem", rank=100, **UNTUNED)
    with small_cluster() as client:
        model.fit(head(views, 500_000))
        result = with_traffic(client, partial(model.fit, views))
    return result.scored(microseconds_a_row=1e6 * result.seconds / n_rows)


@benchmark
def hundred_million(inputs: Inputs) -> None:
    """KCCA on generated rows of 2 × 20 columns, rank 100, two workers of 1 GB"""
    for n_rows in (inputs.size(10_000_000), inputs.size(100_000_000)):
        run(f"{n_rows} rows", generated_fit, n_rows)


def with_workers(inputs: Inputs, n_workers: int) -> Result:
    import distmv

    views = stored_signal(inputs, inputs.size(1_000_000))
    model = distmv.nonparametric.KCCA(
        2, kernel="rbf", solver="nystroem", rank=inputs.size(500), **UNTUNED
    )
    with small_cluster(n_workers) as client:
        for module in ("distmv._cca.solvers.streamed", "distmv._storage.reading"):
            client.run(lambda module=module: bool(import_module(module)))
        return with_traffic(client, partial(model.fit, views))


@benchmark
def workers(inputs: Inputs) -> None:
    """KCCA on 1 million rows of 2 × 100 columns in Zarr, rank 500, all on this machine"""
    for n_workers in (2, 8, 32):
        run(f"{n_workers} workers", with_workers, inputs, n_workers)
