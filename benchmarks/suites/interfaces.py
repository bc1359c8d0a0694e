"""Every method of every estimator, through each way that users hand over their data."""

from contextlib import nullcontext
from functools import partial
from operator import attrgetter

from benchmarks.data import Inputs
from benchmarks.harness import Result, benchmark, run, run_command, show_calls, small_cluster

KERNEL = {"latent_dimensions": 2, "kernel": "rbf", "solver": "nystroem", "rank": 400}
SETTINGS = {
    "kcca": KERNEL,
    "kgcca": KERNEL,
    "ktcca": KERNEL,
    "manifold-cca": {"latent_dimensions": 2},
    "nca": {"n_components": 4},
    "nca-classifier": {"n_components": 4},
}


def library_calls(inputs: Inputs, kind: str, data, labels) -> dict:
    import dask

    import distmv
    from distmv.cli._arguments import MODELS

    model, path = attrgetter(MODELS[kind])(distmv)(**SETTINGS[kind]), inputs.scratch / "model"
    given = data if labels is not None else [*data[:-1], None]
    calls = {
        "fit": partial(model.fit, data, labels),
        "transform": lambda: dask.compute(model.transform(data)),
        "predict": lambda: dask.compute(model.predict(given)),
        "score": lambda: model.score(data, labels),
        "save": partial(distmv.save, model, path, overwrite=True),
        "load": partial(distmv.load, path),
    }
    return {
        name: call
        for name, call in calls.items()
        if name in ("save", "load") or hasattr(model, name)
    }


def command_calls(inputs: Inputs, kind: str, store, client) -> dict:
    def command(*words) -> None:
        where = [] if client is None else ["--scheduler", client.scheduler.address]
        run_command(*words, *where)

    model, scores = inputs.scratch / "model", inputs.scratch / "scores"
    settings = [f"--set={name}={value}" for name, value in SETTINGS[kind].items()]
    calls = {
        "fit": partial(command, "fit", kind, store, model, "--overwrite", *settings),
        "transform": partial(command, "transform", model, store, scores, "--overwrite"),
        "score": partial(command, "score", model, store),
    }
    return {name: call for name, call in calls.items() if (kind, name) != ("nca", "score")}


def on_scheduler(inputs: Inputs, cluster: bool) -> Result:
    import dask
    import dask.array as da

    import distmv

    n_rows, generate = inputs.size(20_000), distmv.datasets
    views, (X, y) = (
        generate.make_shared_signal(n_rows, 30, n_views=3)[0],
        generate.make_hidden_classes(n_rows, 30),
    )
    distmv.write_views(inputs.scratch / "views", views, overwrite=True)
    distmv.write_views(inputs.scratch / "classes", [X], labels=y, overwrite=True)
    with small_cluster() if cluster else nullcontext() as client:
        for kind in SETTINGS:
            labelled = kind.startswith("nca")
            store = inputs.scratch / ("classes" if labelled else "views")
            stored = distmv.open_views(store) + [distmv.open_labels(store) for _ in range(labelled)]
            held = list(dask.compute(*stored))
            chunked = [da.from_array(own, (3000, *own.shape[1:]), name=False) for own in held]
            ways = {
                way: library_calls(inputs, kind, *(arrays if labelled else (arrays, None)))
                for way, arrays in (("NumPy", held), ("Dask", chunked), ("Zarr", stored))
            }
            ways["command"] = command_calls(inputs, kind, store, client)
            for way, calls in ways.items():
                show_calls(f"{kind:<16}{way}", calls)
    return Result(0, 0)


@benchmark
def interfaces_threads(inputs: Inputs) -> None:
    """seconds for 20,000 rows of 30 columns, in three views or with labels"""
    run("", on_scheduler, inputs, False)


@benchmark
def interfaces_cluster(inputs: Inputs) -> None:
    """the same under a client with two workers"""
    run("", on_scheduler, inputs, True)
