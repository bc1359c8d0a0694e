"""KGCCA, KTCCA, the sketch, kernel matrices and `transform`."""

import os
from functools import partial

import numpy as np

from benchmarks.data import UNTUNED, Inputs, head, median_gammas
from benchmarks.harness import Result, benchmark, compare, measure, measure_on, run, small_cluster
from benchmarks.peers import shrinkage, zoo
from benchmarks.suites import kcca


def model_of(library: str, name: str, count: int, views: list):
    import distmv

    shared = {"kernel": "rbf", "gamma": median_gammas(views)}
    if library == "distmv":
        return getattr(distmv.nonparametric, name)(count, **shared, **UNTUNED)
    shared |= {"random_state": 0} if name == "KTCCA" else {}
    return getattr(zoo().nonparametric, name)(
        count, shrinkage=shrinkage(0.1, len(views[0])), **shared
    )


def on_mfeat(inputs: Inputs, library: str, name: str, count: int, shape: tuple[int, int]) -> Result:
    views = inputs.mfeat(*shape)
    model = model_of(library, name, count, views)
    result = measure(partial(model.fit, views), partial(model.fit, head(views, 40)))
    scores = list(model.transform(views))
    return result.scored(scores, **({"cp_fit": cp_fit(views, scores)} if len(views) == 3 else {}))


def cp_fit(views: list, scores: list) -> float:
    """‖T‖² less the squared error of the best weights on these scores' rank-one tensors."""
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.preprocessing import KernelCenterer

    gram, product = 1.0, 1.0
    for view, gamma, own in zip(views, median_gammas(views), scores, strict=True):
        values, vectors = np.linalg.eigh(
            KernelCenterer().fit_transform(rbf_kernel(view, gamma=gamma))
        )
        values, vectors, own = values[1:], vectors[:, 1:], own - own.mean(axis=0)
        kept = values > 1e-10 * values[-1]
        factor = (vectors[:, kept] * np.sqrt(0.1 / values[kept] + 0.9)).T @ own
        gram, product = gram * (factor.T @ factor), product * own
    overlaps = product.sum(axis=0)
    return float(overlaps @ np.linalg.solve(gram, overlaps))


@benchmark
def kgcca(inputs: Inputs) -> None:
    """exact RBF on mfeat, 5 components"""
    for shape in ((inputs.size(2000), 2), (inputs.size(2000), 6)):
        compare(
            *[
                run(f"{library}, {shape[1]} views", on_mfeat, inputs, library, "KGCCA", 5, shape)
                for library in ("distmv", "cca-zoo")
            ]
        )


@benchmark
def ktcca(inputs: Inputs) -> None:
    """exact RBF on mfeat, 2 components"""
    shape = (inputs.size(300, least=45), 3)
    results = [
        run(f"{library}, {shape[0]} rows, 3 views", on_mfeat, inputs, library, "KTCCA", 2, shape)
        for library in ("distmv", "cca-zoo")
    ]
    compare(*[result and result.scored() for result in results])
    shape = (inputs.size(2000), 6)
    run(f"distmv, {shape[0]} rows, 6 views", on_mfeat, inputs, "distmv", "KTCCA", 2, shape)


def from_zarr(inputs: Inputs, name: str) -> Result:
    import distmv

    views = kcca.stored_signal(inputs, inputs.size(1_000_000), n_views=3)
    model = getattr(distmv.nonparametric, name)(
        2, kernel="rbf", solver="nystroem", rank=inputs.size(500), **UNTUNED
    )
    with small_cluster() as client:
        model.fit(head(views, 3000))
        result = measure_on(client, partial(model.fit, views))
    return result.scored(first_correlation=model.correlations_[0])


@benchmark
def family_scaling(inputs: Inputs) -> None:
    """1 million rows of 3 × 100 columns in Zarr, rank 500, two workers of 1 GB"""
    base = run("KCCA", from_zarr, inputs, "KCCA")
    for name in ("KGCCA", "KTCCA"):
        print(f"  -> {run(name, from_zarr, inputs, name).seconds / base.seconds:.2f}× KCCA's time")


@benchmark
def sketch(inputs: Inputs) -> None:
    """all of MNIST halves, rank 1,000, 50 components"""
    n_rows, rank = inputs.size(60_000), inputs.size(1000)
    settings = {"latent_dimensions": 50, "rank": rank}
    run("landmarks", kcca.ours, inputs, n_rows, {"solver": "nystroem", **settings})
    result = run("sketch", kcca.ours, inputs, n_rows, {"solver": "randomized", **settings})
    square = np.ones((inputs.size(3000),) * 2, np.float32)
    peak = 2 * len(square) ** 3 / measure(partial(np.matmul, square, square)).seconds
    rate = 2 * n_rows**2 * 2 * (392 + rank) / result.seconds
    print(f"  -> {rate / 1e9:.0f} GFLOP/s on pairs, of {peak / 1e9:.0f} on {os.cpu_count()} cores")


def kernel_matrix(inputs: Inputs, library: str) -> Result:
    from sklearn import metrics

    import distmv

    rows = inputs.mnist_halves(inputs.size(20_000), "float32")[0][0]

    def matrix(rows: np.ndarray) -> float:
        if library == "distmv":
            return distmv.kernels.pairwise_kernels(rows, metric="rbf", gamma=0.02).compute()[-1, 0]
        return metrics.pairwise_kernels(rows, metric="rbf", gamma=0.02)[-1, 0]

    result = measure(partial(matrix, rows), partial(matrix, rows[:500]))
    return result.scored(corner=result.output)


@benchmark
def pairwise_kernels(inputs: Inputs) -> None:
    """RBF, 20,000 × 20,000 on an MNIST half, float32, computed into one array"""
    compare(*[run(name, kernel_matrix, inputs, name) for name in ("distmv", "scikit-learn")])


def transform_rows(inputs: Inputs, library: str) -> Result:
    from sklearn.kernel_approximation import Nystroem

    import distmv

    views = distmv.datasets.make_shared_signal(inputs.size(1_000_000), 100)[0]
    rows, rank = views[0].compute(), inputs.size(500)
    model = distmv.nonparametric.KCCA(10, kernel="rbf", solver="nystroem", rank=rank, **UNTUNED)
    model.fit(head(views, 20_000))
    features = Nystroem(gamma=model.gamma_[0], n_components=rank).fit(rows)

    def transform(rows: np.ndarray) -> None:
        if library == "distmv":
            model.transform([rows, None])
        else:
            features.transform(rows) @ np.ones((rank, 10), np.float32)

    return measure(partial(transform, rows), partial(transform, rows[:1000]))


@benchmark
def transform(inputs: Inputs) -> None:
    """1 million rows of 100 float32 columns, rank 500, 10 components"""
    compare(*[run(name, transform_rows, inputs, name) for name in ("distmv", "Nystroem")])
