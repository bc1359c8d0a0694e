"""Neighbourhood components analysis."""

import warnings
from functools import partial

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import (
    Result,
    benchmark,
    compare,
    measure,
    measure_on,
    run,
    show_growth,
    small_cluster,
)

LIBRARIES = ("distmv", "scikit-learn")


def estimator(library: str, *arguments):
    from sklearn import neighbors

    import distmv

    home = distmv.neighbors if library == "distmv" else neighbors
    return home.NeighborhoodComponentsAnalysis(*arguments, random_state=0)


def accuracy(model, train, test, n_neighbors: int) -> float:
    from sklearn.neighbors import KNeighborsClassifier

    voters = KNeighborsClassifier(n_neighbors).fit(np.asarray(model.transform(train[0])), train[1])
    return voters.score(np.asarray(model.transform(test[0])), test[1])


def split(X, y, n_train: int, seed: int = 0, standardise: bool = False):
    train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [n_train])
    X, test = X.astype(np.float64), test[:20_000]
    if standardise:
        X = (X - X[train].mean(axis=0)) / np.where(X[train].std(axis=0), X[train].std(axis=0), 1)
    return (X[train], y[train]), (X[test], y[test])


def one_gradient(library: str, n_rows: int, depth: int) -> Result:
    from distmv.neighbors import nca_objective

    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, 50), np.float32), rng.integers(10, size=n_rows)
    A = rng.standard_normal((depth, 50)) / np.sqrt(50)
    if library == "distmv":
        return measure(partial(nca_objective, A, X, y), partial(nca_objective, A, X[:99], y[:99]))
    model = estimator(library)
    model.n_iter_ = 1  # it has no public call for one evaluation
    return measure(partial(model._loss_grad_lbfgs, A.ravel(), X, y[:, None] == y))


@benchmark
def nca_gradient(inputs: Inputs) -> None:
    """one exact value and gradient, 10,000 rows, 50 columns, float32"""
    for depth in (2, 10):
        ours, peer = (
            run(f"{name}, {depth} components", one_gradient, name, inputs.size(10_000), depth)
            for name in LIBRARIES
        )
        compare(ours, peer)
        error = np.linalg.norm(ours.output[1].ravel() - peer.output[1])
        print(f"  -> relative error {error / np.linalg.norm(peer.output[1]):.1e}")


def fit_and_classify(model, train, test, n_neighbors: int) -> Result:
    from sklearn.base import clone

    warm = np.linspace(0, len(train[0]) - 1, 300).astype(int)
    result = measure(
        partial(model.fit, *train), partial(clone(model).fit, *[part[warm] for part in train])
    )
    return result.scored(accuracy=accuracy(model, train, test, n_neighbors), steps=model.n_iter_)


def whole_fit(inputs: Inputs, library: str, table: str) -> Result:
    data = inputs.load(table)
    parts = split(data["X"], data["y"], inputs.size(5000), standardise=True)
    return fit_and_classify(estimator(library), *parts, 3)


@benchmark
def nca_fit(inputs: Inputs) -> None:
    """a default fit on 5,000 standardised rows; held-out 3-NN accuracy"""
    for table in ("letter", "satellite"):
        compare(*[run(f"{name}, {table}", whole_fit, inputs, name, table) for name in LIBRARIES])


def tables(inputs: Inputs) -> dict:
    names = ("letter", "satellite", "vehicle", "ionosphere", "skin")
    found = {name: (inputs.load(name)["X"], inputs.load(name)["y"]) for name in names}
    mfeat, tumours = inputs.load("mfeat"), inputs.load("breast_tcga")
    found |= {f"mfeat {view}": (mfeat[view], mfeat["y"]) for view in ("fou", "kar", "zer", "mor")}
    return found | {"breast_tcga mrna": (tumours["mrna_train"], tumours["y_train"])}


def mean_accuracy(library: str, X, y, most_rows: int, standardise: bool, n_splits: int) -> float:
    scores = []
    for seed in range(n_splits):
        train, test = split(X, y, min(2 * len(X) // 3, most_rows), seed, standardise)
        scores.append(accuracy(estimator(library).fit(*train), train, test, 3))
    return 100 * float(np.mean(scores))


@benchmark
def nca_accuracy(inputs: Inputs) -> None:
    """held-out 3-NN accuracy, over 3 splits that train on two thirds, at most 1,500 rows"""
    contenders = (("distmv", False), ("scikit-learn", False), ("scikit-learn", True))
    print(f"{'':<18}{'distmv, raw':>14}{'sklearn, raw':>14}{'standardised':>14}")
    rows, most_rows, n_splits = [], inputs.size(1500, least=40), inputs.size(3, least=1)
    for name, (X, y) in tables(inputs).items():
        with warnings.catch_warnings(action="ignore"):
            rows.append([mean_accuracy(c, X, y, most_rows, s, n_splits) for c, s in contenders])
        print(f"{name:<18}" + "".join(f"{value:14.2f}" for value in rows[-1]), flush=True)
    print(f"{'mean':<18}" + "".join(f"{value:14.2f}" for value in np.mean(rows, axis=0)))


def on_mnist(inputs: Inputs, library: str, n_rows: int) -> Result:
    mnist = inputs.load("mnist")
    order = np.argsort(mnist["y_train"][:n_rows], kind="stable")
    model, test = estimator(library, 32), (mnist["X_test"] / 255, mnist["y_test"])
    result = fit_and_classify(
        model, (mnist["X_train"][order] / 255, mnist["y_train"][order]), test, 5
    )
    return result.scored(
        accuracy=accuracy(model, (mnist["X_train"] / 255, mnist["y_train"]), test, 5)
    )


@benchmark
def nca_mnist(inputs: Inputs) -> None:
    """784 → 32, rows sorted by class; 5-NN test accuracy among all training rows"""
    sizes = inputs.size(60_000), inputs.size(5000)
    pairs = zip(LIBRARIES, sizes, strict=True)
    compare(*[run(f"{name}, {size} rows", on_mnist, inputs, name, size) for name, size in pairs])


def from_zarr(inputs: Inputs, n_rows: int, n_largest: int) -> Result:
    import distmv

    n_voters, n_tests = inputs.size(200_000), inputs.size(100_000)
    make = partial(distmv.datasets.make_hidden_classes, n_informative=10, n_classes=10, noise=0.7)
    X, y = make(n_largest + n_tests, 50)
    path = inputs.scratch / f"{n_rows}.zarr"
    distmv.write_views(path, [X[:n_rows]], labels=y[:n_rows], overwrite=True)
    model = estimator("distmv", 10)
    with small_cluster() as client:
        estimator("distmv", 10).fit(X[: inputs.size(12_000)], y[: inputs.size(12_000)])
        result = measure_on(
            client, partial(model.fit, distmv.open_views(path)[0], distmv.open_labels(path))
        )
    voters, tests = ((X[rows], y[rows].compute()) for rows in np.s_[:n_voters, n_largest:])
    return result.scored(accuracy=accuracy(model, voters, tests, 5))


@benchmark
def nca_scaling(inputs: Inputs) -> None:
    """50 → 10 columns from Zarr, two workers of 1 GB; 5-NN accuracy with the same 200,000 voters"""
    sizes = [inputs.size(size) for size in (100_000, 1_000_000, 10_000_000)]
    show_growth(*[run(f"{size} rows", from_zarr, inputs, size, sizes[-1]) for size in sizes][1:])
