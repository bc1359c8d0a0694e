"""The time of NCA's gradient, fit and prediction."""

from functools import partial

import numpy as np

from benchmarks.baseline import beside_baseline
from benchmarks.data import Inputs
from benchmarks.harness import (
    Result,
    benchmark,
    compare,
    measure,
    measure_on,
    run,
    seconds,
    small_cluster,
)
from benchmarks.suites.nca.common import LIBRARIES, accuracy, estimator, fit_and_classify, split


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


def whole_fit(inputs: Inputs, library: str, table: str, tunes: bool = True) -> Result:
    data = inputs.load(table)
    parts = split(data["X"], data["y"], inputs.size(5000), standardise=True)
    given = {} if tunes else {"alpha": 0.15 * data["X"].shape[1], "select": False}
    return fit_and_classify(estimator(library, **given), *parts, 3)


@benchmark
def nca_fit(inputs: Inputs) -> None:
    """a fit on 5,000 standardised rows; held-out 3-NN accuracy"""
    for table in ("letter", "satellite"):
        peer = run(f"scikit-learn, {table}", whole_fit, inputs, "scikit-learn", table)
        for label, tunes in (("defaults", True), ("alpha and select given", False)):
            compare(run(f"distmv, {label}", whole_fit, inputs, "distmv", table, tunes), peer)


def hidden_classes(n_rows: int):
    from distmv.datasets import make_hidden_classes

    return make_hidden_classes(n_rows, 50, n_informative=10, n_classes=10, noise=0.7)


def predictions(inputs: Inputs, n_components: int) -> Result:
    from sklearn.neighbors import KNeighborsClassifier

    from distmv.neighbors import NCAClassifier

    n_rows = inputs.size(300_000)
    X, y = (array.compute() for array in hidden_classes(n_rows + inputs.size(5000)))
    # A short ascent gives an embedding of the same kind, and only prediction is timed.
    model, new = NCAClassifier(n_components, max_iter=2).fit(X[:n_rows], y[:n_rows]), X[n_rows:]
    peer = KNeighborsClassifier(5).fit(model.transform(X[:n_rows]), y[:n_rows])
    embedded = model.transform(new)
    print(f"{n_components} components, a vote of {model.vote_}", end=": ")
    print(f"accuracy {model.score(new, y[n_rows:]):.4f}", end=" ")
    print(f"against {peer.score(embedded, y[n_rows:]):.4f}")
    for rows in np.s_[:1, :]:
        ours = seconds(partial(model.predict, new[rows]))
        theirs = seconds(partial(peer.predict, embedded[rows]))
        times = f"{1000 * ours:.3g} ms against {1000 * theirs:.4g} ms"
        print(f"  {len(new[rows])} rows: {times} -> {theirs / ours:.1f}× as fast", flush=True)
    return Result(0, 0)


@benchmark
def nca_predict(inputs: Inputs) -> None:
    """from 300,000 training rows, beside scikit-learn's 5-NN on rows that are already mapped"""
    for n_components in (2, 4, 8, 16, 32):
        run("", predictions, inputs, n_components)


def from_zarr(inputs: Inputs, n_rows: int) -> Result:
    import distmv

    n_voters, n_tests, n_largest = map(inputs.size, (200_000, 100_000, 10_000_000))
    X, y = hidden_classes(n_largest + n_tests)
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
    for size in map(inputs.size, (100_000, 1_000_000, 10_000_000)):
        beside_baseline(f"{size} rows", from_zarr, inputs, size, rounds=1)
