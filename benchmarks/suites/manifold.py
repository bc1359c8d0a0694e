"""Manifold CCA and exact neighbours."""

from functools import partial

import numpy as np
from scipy.stats import spearmanr

from benchmarks.data import Inputs, head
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
from benchmarks.peers import zoo


def on_mnist(inputs: Inputs, library: str, method: str, n_rows: int) -> Result:
    from distmv.nonparametric import ManifoldCCA

    train, test = inputs.mnist_halves(n_rows, "float32" if n_rows > 4000 else "float64")
    ours = partial(ManifoldCCA, scale=False)
    model = (ours if library == "distmv" else zoo().nonparametric.ManifoldCCA)(
        5, method=method, n_operator_components=20
    )
    result = measure(partial(model.fit, train), partial(model.fit, head(train, 500)))
    return result.scored(held_out=float(np.mean(model.score(head(test, 5000)))))


@benchmark
def manifold_small(inputs: Inputs) -> None:
    """4,000 rows of MNIST halves, 5 components, 10 neighbours, 20 operator components"""
    for method in ("laplacian", "lle"):
        compare(
            *[
                run(f"{library}, {method}", on_mnist, inputs, library, method, inputs.size(4000))
                for library in ("distmv", "cca-zoo")
            ]
        )


def rank_correlation(scores, position) -> float:
    return abs(spearmanr(np.asarray(scores[:, 0]), np.asarray(position)).statistic)


def on_rolls(n_rows: int, method: str) -> Result:
    import dask
    from sklearn.manifold import SpectralEmbedding

    import distmv

    views, position = dask.compute(*distmv.datasets.make_swiss_rolls(n_rows))

    def embed(views: list) -> np.ndarray:
        if method in ("laplacian", "lle"):
            return (
                distmv.nonparametric.ManifoldCCA(method=method, solver="full", scale=False)
                .fit(views)
                .weights[0]
            )
        if method == "amg":
            import pyamg  # noqa: F401  (so that its absence skips the run)
        peer = SpectralEmbedding(10, n_neighbors=10, eigen_solver=method, random_state=0)
        return [peer.fit_transform(view) for view in views][0]  # noqa: RUF015  (both are timed)

    result = measure(partial(embed, views), partial(embed, head(views, 3000)))
    return result.scored(rank_correlation=rank_correlation(result.output, position))


@benchmark
def manifold_rolls(inputs: Inputs) -> None:
    """two Swiss rolls of 200,000 rows, 10 eigenvectors of each whole graph"""
    n_rows = inputs.size(200_000)
    ours = run("distmv, laplacian", on_rolls, n_rows, "laplacian")
    for solver in ("arpack", "amg"):
        compare(ours, run(f"SpectralEmbedding twice, {solver}", on_rolls, n_rows, solver))
    run("distmv, lle", on_rolls, n_rows, "lle")


def search(inputs: Inputs, library: str, width: int) -> Result:
    from sklearn.neighbors import NearestNeighbors

    from distmv.neighbors import kneighbors

    rows = inputs.mnist_halves(inputs.size(60_000), "float32")[0][0]
    if width == 3:
        rows = np.random.default_rng(0).standard_normal((inputs.size(500_000), 3))

    def neighbors(rows: np.ndarray) -> np.ndarray:
        if library == "faiss":
            import faiss

            return faiss.knn(rows, rows, 11)[1][:, 1:]
        if library == "distmv":
            return kneighbors(rows, 10)[1]
        return NearestNeighbors(n_neighbors=10, n_jobs=-1).fit(rows).kneighbors()[1]

    return measure(partial(neighbors, rows), partial(neighbors, rows[:4000]))


@benchmark
def neighbors(inputs: Inputs) -> None:
    """10 neighbours of 60,000 × 392 in float32, and of 500,000 × 3"""
    for width, peers in ((392, ("scikit-learn", "faiss")), (3, ("scikit-learn",))):
        ours = run(f"distmv, {width} columns", search, inputs, "distmv", width)
        for library in peers:
            compare(
                ours, peer := run(f"{library}, {width} columns", search, inputs, library, width)
            )
            if peer is not None:
                same = (np.sort(ours.output) == np.sort(peer.output)).all(axis=1)
                print(f"  -> other neighbours for {np.count_nonzero(~same)} rows")


@benchmark
def manifold_mnist(inputs: Inputs) -> None:
    """all of MNIST halves in float32, 5 components, whole graphs"""
    for method in ("laplacian", "lle"):
        run(f"distmv, {method}", on_mnist, inputs, "distmv", method, inputs.size(60_000))


def from_zarr(inputs: Inputs, n_rows: int) -> Result:
    import distmv

    views, position = distmv.datasets.make_swiss_rolls(n_rows)
    distmv.write_views(path := inputs.scratch / f"{n_rows}.zarr", views, overwrite=True)
    model = distmv.nonparametric.ManifoldCCA(solver="landmark", scale=False)
    with small_cluster() as client:
        model.fit(head(views, 30_000))
        result = measure_on(client, partial(model.fit, distmv.open_views(path)))
    scores = model.transform([views[0][-50_000:], None])[0]
    return result.scored(rank_correlation=rank_correlation(scores, position[-50_000:]))


@benchmark
def manifold_scaling(inputs: Inputs) -> None:
    """Swiss rolls in Zarr, landmarks, two workers of 1 GB"""
    sizes = inputs.size(1_000_000), inputs.size(10_000_000)
    show_growth(*[run(f"{size} rows", from_zarr, inputs, size) for size in sizes])
