"""Confounds, missing values and weights: what they do to a result, and what they cost."""

import contextlib
import io
import os
import time
import warnings
from functools import partial
from importlib.util import find_spec

import dask.array as da
import numpy as np
import pandas as pd

import distmv
from benchmarks.data import UNTUNED, Inputs, head
from benchmarks.harness import Result, benchmark, measure_on, run, small_cluster
from benchmarks.suites.studies.defaults import cohort
from distmv.nonparametric import KCCA

_KERNELS = ("linear", "rbf")


def with_age_and_site(n_rows: int, seed: int, signal: float, effect: float, patchy: float) -> tuple:
    """Two views of 30 columns. The same `patchy` share of rows lack half their cells in both."""
    rng = np.random.default_rng([7, seed])
    clinic = pd.DataFrame(
        {"age": rng.uniform(20, 80, n_rows), "site": rng.choice(list("abcdefgh"), n_rows)}
    )
    age = (clinic[["age"]].to_numpy() - 50) / 15
    causes = effect * np.hstack([age, np.sin(2 * age), pd.get_dummies(clinic["site"])])
    factors = np.hstack([causes, signal * rng.normal(size=(n_rows, 1))])
    views = factors @ rng.normal(size=(2, factors.shape[1], 30)) + rng.normal(size=(2, n_rows, 30))
    views[(rng.random((n_rows, 1)) < patchy) & (rng.random(views.shape) < 0.5)] = np.nan
    return list(views), clinic


def _split_score(
    model: KCCA, views: list, n_train: int, clinic: pd.DataFrame | None = None
) -> float:
    known, new = (
        ({}, {})
        if clinic is None
        else ({"confounds": c} for c in (clinic[:n_train], clinic[n_train:]))
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(head(views, n_train), **known).score([v[n_train:] for v in views], **new)


@benchmark
def cohorts_confounds(inputs: Inputs) -> None:
    """held-out correlation where the views share age and site; 500 training rows, 5 seeds"""
    n_train, seeds = inputs.size(500), range(inputs.size(5, 1))
    for kernel in _KERNELS:
        model = KCCA(kernel=kernel, missing="allow")
        for patchy in (0, 0.3):

            def scores(signal: float, effect: float, model=model, patchy=patchy) -> list[float]:
                studies = (with_age_and_site(9 * n_train, s, signal, effect, patchy) for s in seeds)
                return [_split_score(model, v, n_train, c if effect else None) for v, c in studies]

            worst, clean = max(scores(0, 1), key=abs), np.mean(scores(0.4, 0))
            print(
                f"{kernel}, {patchy:.0%} patchy: no signal, at worst {worst:+.3f};"
                f" a signal {np.mean(scores(0.4, 1)):.3f}, and with no confounds {clean:.3f}",
                flush=True,
            )


@benchmark
def cohorts_cells(inputs: Inputs) -> None:
    """held-out correlation of 3 components, complete and with 5% of all cells missing"""
    mfeat, breast = inputs.load("mfeat"), inputs.load("breast_tcga")
    studies = {
        "mfeat fou kar": ([mfeat["fou"], mfeat["kar"]], 2),
        "mfeat zer mor": ([mfeat["zer"], mfeat["mor"]], 2),
        "breast_tcga": ([breast["mrna_train"], breast["protein_train"]], 8),
        "simulated cohort": (cohort(inputs.size(2000), (60, 25), 5), 2),
    }
    for name, (views, splits) in studies.items():
        for kernel in _KERNELS:
            model, found = KCCA(3, kernel=kernel, missing="allow"), []
            for rng in map(np.random.default_rng, range(inputs.size(splits, 1))):
                order = rng.permutation(len(views[0]))
                whole = [view[order] for view in views]
                gappy = [np.where(rng.random(v.shape) < 0.05, np.nan, v) for v in whole]
                n_train = min(2 * len(order) // 3, inputs.size(600))
                found.append([_split_score(model, own, n_train) for own in (whole, gappy)])
            print("{}, {}: {:.3f}, with gaps {:.3f}".format(name, kernel, *np.mean(found, axis=0)))


def _mofa(views: list, count: int) -> np.ndarray:
    """Its estimate of the last view."""
    from mofapy2.run.entry_point import entry_point

    with contextlib.redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_options(center_groups=False)
        model.set_data_matrix([[view.copy()] for view in views], ["gaussian"] * len(views))
        model.set_model_options(factors=count)
        model.set_train_options(seed=0, quiet=True)
        model.build()
        model.run()
    found = model.model.getExpectations()
    return found["Z"]["E"] @ found["W"][-1]["E"].T


def _with_absent_rows(name: str, studies: list[tuple[list, list]], count: int) -> None:
    """Each study has training views with absent rows, and complete test views."""
    rows: dict[str, list] = {}
    for train, test in studies:
        centres, spreads = ([f(view, axis=0) for view in train] for f in (np.nanmean, np.nanstd))
        train, test = (
            [(v - m) / s for v, m, s in zip(own, centres, spreads, strict=True)]
            for own in (train, test)
        )
        complete = ~np.isnan(np.hstack(train)).any(axis=1)
        given = [*test[:-1], np.full_like(test[-1], np.nan)]
        for label, views in (("all rows", train), ("complete rows", [v[complete] for v in train])):
            start, model = time.perf_counter(), KCCA(count, missing="allow")
            with warnings.catch_warnings(action="ignore"):
                estimate = model.fit(views).predict(given)[-1]
            took, error = time.perf_counter() - start, np.mean((estimate - test[-1]) ** 2)
            rows.setdefault(label, []).append([took, error, model.score(test)])
        rows.setdefault("the mean", []).append([0, np.mean(test[-1] ** 2)])
        if find_spec("mofapy2"):
            start, joined = (
                time.perf_counter(),
                list(map(np.vstack, zip(train, given, strict=True))),
            )
            error = np.mean((_mofa(joined, count)[len(complete) :] - test[-1]) ** 2)
            rows.setdefault("mofapy2", []).append([time.perf_counter() - start, error])
    for label, found in rows.items():
        names = ("seconds", "error of the filled view", "held-out correlation")
        figures = zip(names, np.mean(found, axis=0), strict=False)
        print(
            f"{name}, {label}: " + ", ".join(f"{key} {value:.3f}" for key, value in figures),
            flush=True,
        )


@benchmark
def cohorts_absent(inputs: Inputs) -> None:
    """rows that lack a view, kept or dropped, and mofapy2; errors are in standardised columns"""
    breast, real, simulated = inputs.load("breast_tcga"), [], []
    whole = [breast[f"{name}_train"] for name in ("mrna", "mirna", "protein")]
    lacking = [breast["mrna_test"], breast["mirna_test"]]
    lacking.append(np.full((len(lacking[0]), whole[2].shape[1]), np.nan))
    for seed in range(inputs.size(10, 1)):
        rng = np.random.default_rng(seed)
        kept, held = np.split(rng.permutation(len(whole[0])), [2 * len(whole[0]) // 3])
        train = [np.vstack([view[kept], more]) for view, more in zip(whole, lacking, strict=True)]
        real.append((train, [view[held] for view in whole]))
        views, n_train = cohort(inputs.size(1000, 600), (60, 40, 25), 100 + seed), 400
        absent = np.where(np.arange(n_train) % 10, rng.integers(3, size=n_train), -1)[:, None]
        train = [np.where(absent == i, np.nan, view[:n_train]) for i, view in enumerate(views)]
        simulated.append((train, [view[n_train:] for view in views]))
    _with_absent_rows("breast_tcga", real, 5)
    _with_absent_rows("90% lack one of three", simulated, 3)


def _stored_cohort(inputs: Inputs, n_rows: int) -> tuple[list, list, dict]:
    """Complete views, the same with 5% of cells missing, and the confounds and weights."""
    path, rng = inputs.scratch / "cohort.zarr", da.random.default_rng(0)
    if not path.exists():
        views = distmv.datasets.make_shared_signal(n_rows, 50)[0]
        gappy = [
            da.where(rng.random(v.shape, chunks=v.chunks) < 0.05, np.float32("nan"), v)
            for v in views
        ]
        rows = rng.random((n_rows, 3), chunks=(views[0].chunks[0], 3))
        others = da.stack([20 + 60 * rows[:, 0], da.floor(10 * rows[:, 1])], axis=1)
        distmv.write_views(path, [*views, *gappy, others, 0.5 + rows[:, 2:]])
        os.sync()
    *views, confounds, weights = distmv.open_views(path)
    return views[:2], views[2:], {"confounds": confounds, "sample_weight": weights[:, 0]}


def from_zarr(inputs: Inputs, n_rows: int, settings: dict, is_plain: bool) -> Result:
    complete, gappy, options = _stored_cohort(inputs, n_rows)
    views, options = (complete, {}) if is_plain else (gappy, options)
    model = KCCA(3, missing="error" if is_plain else "allow", **settings)
    with small_cluster() as client:
        model.fit(head(views, 8000), **{name: rows[:8000] for name, rows in options.items()})
        result = measure_on(client, partial(model.fit, views, **options))
    return result.scored(correlation=model.correlations_[0])


@benchmark
def cohorts_cost(inputs: Inputs) -> None:
    """age, 10 sites, 5% gaps and weights; 10 million rows of 2 × 50 from Zarr, two workers"""
    n_rows = inputs.size(10_000_000)
    for settings in ({}, {"kernel": "rbf", "rank": inputs.size(500), **UNTUNED}):
        label = settings.get("kernel", "linear")
        plain = run(f"{label}, plain", from_zarr, inputs, n_rows, settings, True)
        ours = run(f"{label}, with all three", from_zarr, inputs, n_rows, settings, False)
        print(f"  -> {ours.seconds / plain.seconds:.2f}× the time")
