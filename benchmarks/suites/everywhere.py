"""Shapes that no peer takes, chunkings, the cost of a cluster, and starting up."""

import os
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks.data import UNTUNED, Inputs
from benchmarks.harness import (
    Result,
    benchmark,
    measure,
    measure_on,
    run,
    seconds,
    show_calls,
    small_cluster,
)
from benchmarks.suites.kcca import stored_signal


def every_method(inputs: Inputs) -> Result:
    import dask
    import scipy.sparse as sp

    import distmv
    from distmv.nonparametric import KCCA, KGCCA, ManifoldCCA

    make, n_rows = distmv.datasets.make_shared_signal, inputs.size(5_000_000)
    narrow = [view.compute() for view in make(n_rows, 3, noise=0.05)[0]]
    distmv.write_views(inputs.scratch / "narrow", narrow)
    shape = inputs.size(20_000), inputs.size(20_000)
    sparse = [sp.random_array(shape, density=0.005, format="csr", rng=seed) for seed in (0, 1)]
    X, y = distmv.datasets.make_hidden_classes(inputs.size(20_000), n_classes=1000)
    for label, model, data, labels in (
        ("linear, 5 million × 3", KCCA(2), narrow, None),
        ("the same from Zarr", KCCA(2), distmv.open_views(inputs.scratch / "narrow"), None),
        ("RBF, 5 million × 3", KCCA(2, kernel="rbf"), narrow, None),
        ("linear, 300 × 30,000", KCCA(2), dask.compute(*make(300, inputs.size(30_000))[0]), None),
        ("RBF, sparse 20,000²", KCCA(2, kernel="rbf"), sparse, None),
        ("graph, sparse 3,000 × 20,000", ManifoldCCA(2), [own[:3000] for own in sparse], None),
        ("8 lazy views of 20,000", KGCCA(2, kernel="rbf"), make(shape[0], n_views=8)[0], None),
        ("1,000 classes, lazy", distmv.neighbors.NCAClassifier(5), X, y),
    ):
        path = inputs.scratch / "model"
        calls = {
            "fit": partial(model.fit, data, labels),
            "transform": lambda model=model, data=data: dask.compute(model.transform(data)),
            "score": partial(model.score, data, labels),
            "save": partial(distmv.save, model, path, overwrite=True),
            "load": partial(distmv.load, path),
        }
        show_calls(label, calls)
    return Result(0, 0)


@benchmark
def odd_shapes(inputs: Inputs) -> None:
    """the time of each method, where no peer can run"""
    run("", every_method, inputs)


def chunked_fit(inputs: Inputs, store: str, chunk_rows: int) -> Result:
    import dask
    import dask.array as da
    import zarr

    import distmv

    arrays = dask.compute(*distmv.datasets.make_shared_signal(inputs.size(400_000), 50)[0])
    views = [da.from_array(array, (chunk_rows, -1), name=False) for array in arrays]
    if store == "Zarr":
        path = inputs.scratch / str(chunk_rows)
        views = [
            zarr.create_array(path / str(i), data=a, chunks=(chunk_rows, 50))
            for i, a in enumerate(arrays)
        ]
    model = distmv.nonparametric.KCCA(
        2, kernel="rbf", solver="nystroem", rank=inputs.size(200), **UNTUNED
    )
    model.fit([array[:3000] for array in arrays])
    read = seconds(lambda: [np.asarray(view[:]) for view in views])
    fit = seconds(partial(model.fit, views), 2)
    return Result(fit, 0, quality={"less_two_reads": fit - 2 * read})


@benchmark
def chunkings(inputs: Inputs) -> None:
    """a landmark fit on 400,000 rows of 2 × 50 columns, which reads them twice"""
    for store in ("Dask", "Zarr"):
        for chunk_rows in (100, 20_000, inputs.size(400_000)):
            run(f"{store}, chunks of {chunk_rows} rows", chunked_fit, inputs, store, chunk_rows)


def on_scheduler(inputs: Inputs, name: str, cluster: bool) -> Result:
    import distmv

    labels = None
    if name == "KCCA":
        model = distmv.nonparametric.KCCA(
            2, kernel="rbf", solver="nystroem", rank=inputs.size(500), **UNTUNED
        )
        data = stored_signal(inputs, inputs.size(1_000_000))
    elif name == "ManifoldCCA":
        model = distmv.nonparametric.ManifoldCCA(solver="landmark", scale=False)
        data = distmv.datasets.make_swiss_rolls(inputs.size(2_000_000))[0]
    else:
        model = distmv.neighbors.NeighborhoodComponentsAnalysis(10)
        data, labels = distmv.datasets.make_hidden_classes(inputs.size(70_000), 50)
    few = (
        ([view[:30_000] for view in data], None) if labels is None else (data[:6000], labels[:6000])
    )
    if not cluster:
        model.fit(*few)
        return Result(seconds(partial(model.fit, data, labels)), 0)
    with small_cluster() as client:
        model.fit(*few)
        return measure_on(client, lambda: model.fit(data, labels).solver_)


@benchmark
def cluster_overhead(inputs: Inputs) -> None:
    """two workers against two threads"""
    for name in ("KCCA", "ManifoldCCA", "NCA"):
        threads = run(f"{name}, threads", on_scheduler, inputs, name, False)
        cluster = run(f"{name}, cluster", on_scheduler, inputs, name, True)
        print(f"  -> {cluster.seconds / threads.seconds:.2f}× the time")


@benchmark
def start_up(inputs: Inputs) -> None:
    """`--help`, and the compiling in each first fit"""
    python = partial(subprocess.run, check=True, capture_output=True)
    for label, words in (
        ("distmv --help", "-m distmv --help"),
        ("import sklearn", "-c import\tsklearn"),
    ):
        command = [sys.executable, *words.split(" ")]
        print(f"{label:<30}{measure(partial(python, command)).seconds:.2f} s")
    views = f"make_shared_signal({inputs.size(3000)})[0]"
    classes = f"*make_hidden_classes({inputs.size(6000)})"
    for number, fit in enumerate(
        (
            f"nonparametric.KCCA(kernel='rbf').fit({views})",
            f"nonparametric.ManifoldCCA().fit({views})",
            f"neighbors.NeighborhoodComponentsAnalysis().fit({classes})",
        )
    ):
        script = f"import distmv; from distmv.datasets import *; distmv.{fit}"
        fresh = os.environ | {"NUMBA_CACHE_DIR": str(inputs.scratch / str(number))}
        fitting = partial(python, [sys.executable, "-c", script], env=fresh)
        first, second = measure(fitting, most=1).seconds, seconds(fitting)
        print(f"{fit.partition('(')[0]:<46}{first - second:.1f} s of compiling", flush=True)
