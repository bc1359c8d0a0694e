"""Every method of every estimator, through each way that users hand over their data."""

import io
from contextlib import nullcontext, redirect_stdout
from functools import partial
from operator import attrgetter

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import (
    Result,
    benchmark,
    measure,
    megabytes,
    run,
    run_command,
    show_calls,
    small_cluster,
)
from benchmarks.suites.operations import table_file

KERNEL = {"latent_dimensions": 2, "kernel": "rbf", "solver": "nystroem", "rank": 400}
SETTINGS = {
    "kcca": KERNEL,
    "ktcca": KERNEL,
    "manifold-cca": {"latent_dimensions": 2},
    "nca-classifier": {"n_components": 4},
}
# KGCCA takes as long as KCCA, and NCA as its classifier.
KINDS = list(SETTINGS)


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
    return calls


def containers(held: list, labelled: bool) -> dict:
    """The same tables, with IDs and column names. Labels stay as they are."""
    import anndata
    import pandas as pd
    import xarray as xr

    tables, labels = (held[:1], held[1:]) if labelled else (held, [])
    frames = [pd.DataFrame(own).add_prefix("x").rename(index="s{}".format) for own in tables]
    return {
        "pandas": frames + labels,
        "AnnData": [*map(anndata.AnnData, frames), *labels],
        "xarray": [xr.DataArray(own, dims=("row", "column")) for own in frames] + labels,
    }


def on_scheduler(inputs: Inputs, cluster: bool, n_rows: int, kinds: list[str]) -> Result:
    import dask
    import dask.array as da

    import distmv

    n_rows, generate = inputs.size(n_rows), distmv.datasets
    views, (X, y) = (
        generate.make_shared_signal(n_rows, 30, n_views=3)[0],
        generate.make_hidden_classes(n_rows, 30),
    )
    distmv.write_views(inputs.scratch / "views", views, overwrite=True)
    distmv.write_views(inputs.scratch / "classes", [X], labels=y, overwrite=True)
    with small_cluster() if cluster else nullcontext() as client:
        for kind in kinds:
            labelled = kind.startswith("nca")
            store = inputs.scratch / ("classes" if labelled else "views")
            stored = distmv.open_views(store) + [distmv.open_labels(store) for _ in range(labelled)]
            held = list(dask.compute(*stored))
            chunked = [da.from_array(own, (3000, *own.shape[1:]), name=False) for own in held]
            forms = {"NumPy": held, "Dask": chunked, "Zarr": stored}
            forms |= containers(held, labelled) if kind in ("kcca", "nca-classifier") else {}
            ways = {
                way: library_calls(inputs, kind, *(arrays if labelled else (arrays, None)))
                for way, arrays in forms.items()
            }
            ways["command"] = command_calls(inputs, kind, store, client)
            for way, calls in ways.items():
                show_calls(f"{kind:<16}{way}", calls)
    return Result(0, 0)


@benchmark
def interfaces_threads(inputs: Inputs) -> None:
    """seconds for 20,000 rows of 30 columns, in three views or with labels"""
    run("", on_scheduler, inputs, False, 20_000, KINDS)


@benchmark
def interfaces_cluster(inputs: Inputs) -> None:
    """the same under a client with two workers"""
    run("", on_scheduler, inputs, True, 20_000, KINDS)


@benchmark
def interfaces_tenfold(inputs: Inputs) -> None:
    """KCCA on threads, at ten times the rows"""
    run("", on_scheduler, inputs, False, 200_000, ["kcca"])


def turned_file(inputs: Inputs, n_features: int, n_samples: int) -> Result:
    """Log-normal values with three decimals. The same lines recur, under other names."""
    values = np.random.default_rng(0).lognormal(2, 1, (100, n_samples)).round(3)
    lines, file = (
        [",".join(map(str, row)) for row in values.tolist()],
        inputs.scratch / "turned.csv",
    )
    with file.open("w") as out:
        out.write("gene," + ",".join(f"s{sample}" for sample in range(n_samples)) + "\n")
        out.writelines(f"g{row},{lines[row % len(lines)]}\n" for row in range(n_features))
    return Result(0, file.stat().st_size / 2**20)


def read_turned(inputs: Inputs, way: str) -> Result:
    import pandas as pd

    from distmv import import_files

    file, store = inputs.scratch / "turned.csv", inputs.scratch / "turned.zarr"
    ways = {
        "distmv": partial(import_files, store, {"rna": file}, transpose=True, overwrite=True),
        "pandas": lambda: pd.read_csv(file, index_col=0).T,
    }
    return measure(ways[way], most=3).scored(peak_mb=megabytes())


@benchmark
def tables_transposed(inputs: Inputs) -> None:
    """a CSV file with features in rows, against pandas' read and transpose, and larger ones"""
    for n_features, n_samples in (
        (20_000, 1000),
        (200_000, 1000),
        (20_000, 10_000),
        (2000, 50_000),
    ):
        shape = inputs.size(n_features), inputs.size(n_samples)
        run("{} features by {} samples".format(*shape), turned_file, inputs, *shape)
        ours = run("distmv", read_turned, inputs, "distmv")
        if n_features * n_samples == 20_000_000:
            peer = run("pandas", read_turned, inputs, "pandas")
            print(f"  -> {ours.seconds / peer.seconds:.2f}× the time")


def whole_command(*words) -> Result:
    """In this process, after the libraries have loaded, so that its peak is known."""
    import distmv.cli._commands
    import distmv.neighbors
    import distmv.nonparametric

    def command() -> None:
        with redirect_stdout(io.StringIO()):
            assert not distmv.cli.main([*map(str, words), "--overwrite"])

    return measure(command, most=2).scored(peak_mb=megabytes())


def models_of_the_table(inputs: Inputs) -> Result:
    import pandas as pd

    import distmv

    table = pd.read_csv(inputs.scratch / "table.csv", nrows=1000)
    outcomes = (table.iloc[:, :5] + table.iloc[:, 5:10].to_numpy()).add_prefix("y")
    classes = np.array(["low", "middle", "high"])[(3 * table.x0).astype(int)]
    models = {
        "kcca": distmv.nonparametric.KCCA(3).fit([table, outcomes]),
        "classifier": distmv.neighbors.NCAClassifier(n_components=4).fit(table, classes),
    }
    for name, model in models.items():
        distmv.save(model, inputs.scratch / name)
        model.predict([table, None] if name == "kcca" else table)  # compiles its loops
    return Result(0, 0)


@benchmark
def tables_predict(inputs: Inputs) -> None:
    """`predict` from 2 GB of CSV to a CSV file, against the import of the same file"""
    folder, file = inputs.scratch, inputs.scratch / "table.csv"
    run("the file", table_file, inputs, "csv")
    run("", models_of_the_table, inputs)
    imported = run("import", whole_command, "import", folder / "table.zarr", file)
    for name in ("classifier", "kcca"):
        ours = run(name, whole_command, "predict", folder / name, file, folder / "out.csv")
        print(f"  -> {ours.seconds / imported.seconds:.2f}× the time")


def small_study(inputs: Inputs) -> Result:
    import pandas as pd

    arrays, folder = inputs.load("mfeat"), inputs.scratch
    rows = np.random.default_rng(0).permutation(len(arrays["y"]))[:200]
    for name, order in (("fac", rows), ("pix", rows[::-1])):
        table = pd.DataFrame(arrays[name][order], pd.Index(order, name="id")).add_prefix(name)
        table.to_csv(folder / f"{name}.csv")
    store, model, files = folder / "study", folder / "model", folder.glob("*.csv")
    commands = (
        ("import", store, *sorted(files), "--id", "id"),
        ("fit", "kcca", store, model, "--set", "latent_dimensions=3"),
        ("loadings", model, store, folder / "loadings.csv"),
    )
    return measure(lambda: [run_command(*words, "--overwrite") for words in commands], most=2)


@benchmark
def tables_study(inputs: Inputs) -> None:
    """`import`, `fit` and `loadings` as three processes, on 200 rows of two of mfeat's views"""
    run("from two CSV files to loadings", small_study, inputs)
