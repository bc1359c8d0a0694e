"""Joining stores by row ID, and what checking the IDs costs."""

import time
from functools import partial

import dask.array as da
import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import Result, benchmark, measure_on, run, small_cluster

_PRIME = 2_147_483_647


def row_ids(n_rows: int, stride: int) -> da.Array:
    """The same IDs for any stride. A long one sends neighbouring rows far apart."""
    stride = next(s for s in range(stride, stride + n_rows + 1) if np.gcd(s, n_rows) == 1)
    return da.arange(n_rows, chunks=250_000) * stride % n_rows * 48_271 % _PRIME


def as_text(ids: da.Array) -> da.Array:
    return ids.map_blocks(lambda block: np.strings.add("cell", block.astype("U10")), dtype="U14")


def columns_of(ids: da.Array, width: int) -> da.Array:
    return (ids[:, None] * np.arange(1, width + 1) % 1009).astype(np.float32)


def join_stores(inputs: Inputs, n_rows: int, kind: str) -> Result:
    import distmv

    paths = [inputs.scratch / f"join {name}.zarr" for name in "ab"]
    for path, stride in zip(paths, (1, 7_368_787), strict=True):
        ids = row_ids(n_rows, stride)
        index = as_text(ids) if kind == "text" else ids
        distmv.write_views(path, [columns_of(ids, 10)], index=index, overwrite=True)

    def count_mispaired() -> int:
        first, second = distmv.open_views(paths)
        return int((first != second).any(axis=1).sum().compute())

    with small_cluster() as client:
        before = sum(client.run(time.process_time).values())
        result = measure_on(client, count_mispaired)
        used = sum(client.run(time.process_time).values()) - before
    return result.scored(mispaired_rows=result.output, worker_cpu_seconds=round(used, 1))


@benchmark
def joining(inputs: Inputs) -> None:
    """Two stores of 20 million rows × 10 float32 in different orders, on two workers of 1 GB"""
    for kind in ("integer", "text"):
        run(f"join by {kind} IDs, and read", join_stores, inputs, inputs.size(20_000_000), kind)


def checked_fits(inputs: Inputs, n_rows: int, settings: dict) -> Result:
    import distmv

    views, ids = distmv.datasets.make_shared_signal(n_rows, 50)[0], row_ids(n_rows, 1)
    model, folder = distmv.nonparametric.KCCA(2, **settings), inputs.scratch
    write = partial(distmv.write_views, overwrite=True)
    write(folder / "no IDs", views)
    write(folder / "one store", distmv.open_views(folder / "no IDs"), index=as_text(ids))
    for number, view in enumerate(distmv.open_views(folder / "no IDs")):
        write(folder / f"text {number}", [view], index=as_text(ids))
        write(folder / f"integer {number}", [view], index=ids)
    cases = {"none": ["no IDs"], "one_store": ["one store"]}
    cases |= {f"two_stores_{kind}": [f"{kind} 0", f"{kind} 1"] for kind in ("integer", "text")}

    def cpu_seconds(call, names: list[str], runs: int) -> float:
        times = []
        for _ in range(runs):
            start = time.process_time()
            call([view for name in names for view in distmv.open_views(folder / name)])
            times.append(time.process_time() - start)
        return min(times)

    # `plan` makes a fit's checks and no pass, so the noise of the passes does not hide them.
    checks = {case: cpu_seconds(model.plan, names, 3) for case, names in cases.items()}
    fit, plain = cpu_seconds(model.fit, cases["none"], 2), checks.pop("none")
    added = {f"{case}_percent": round(100 * (checks[case] - plain) / fit, 1) for case in checks}
    return Result(fit, 0).scored(**added)


@benchmark
def id_checks(inputs: Inputs) -> None:
    """The processor time that row IDs add to a fit from stores of 200,000 rows × 2 × 50"""
    n_rows = inputs.size(200_000)
    run("linear", checked_fits, inputs, n_rows, {})
    nystroem = {"kernel": "rbf", "solver": "nystroem", "rank": 200}
    run("RBF, rank 200", checked_fits, inputs, n_rows, nystroem)
