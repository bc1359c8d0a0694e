"""Manifold CCA and exact neighbours."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.stats import spearmanr

from benchmarks.baseline import beside_baseline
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
        if method not in ("arpack", "amg"):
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
    for method in ("lle", "hessian", "ltsa"):
        other = run(f"distmv, {method}", on_rolls, n_rows, method)
        print(f"  -> {other.seconds / ours.seconds:.2f}× the Laplacian's time")


def word_counts(n_rows: int) -> sp.csr_array:
    """TF-IDF of texts of about 100 words, whose frequencies among 50,000 follow Zipf's law."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n_rows), rng.integers(50, 150, n_rows))
    words = (50_000 ** rng.random(len(rows))).astype(int)
    counts = sp.csr_array((np.ones(len(rows)), (rows, words)), shape=(n_rows, 50_000))
    return sp.csr_array(TfidfTransformer(norm=None).fit_transform(counts))


def rows_to_search(inputs: Inputs, kind: str, n_rows: int) -> np.ndarray | sp.csr_array:
    if kind == "pixels":
        return inputs.mnist_halves(inputs.size(n_rows), "float32")[0][0]
    if kind == "words":
        return word_counts(inputs.size(n_rows))
    width = {"narrow": 3, "wide": inputs.size(50_000, 1100)}[kind]
    return np.random.default_rng(0).standard_normal((inputs.size(n_rows), width))


def search(inputs: Inputs, library: str, kind: str, n_rows: int, metric: str) -> Result:
    from sklearn.neighbors import NearestNeighbors

    from distmv.neighbors import kneighbors

    def neighbors(rows: np.ndarray) -> np.ndarray:
        if library == "faiss":
            import faiss

            return faiss.knn(rows, rows, 11)[1][:, 1:]
        if library == "distmv":
            return kneighbors(rows, 10, metric=metric)[1]
        return NearestNeighbors(n_neighbors=10, metric=metric, n_jobs=-1).fit(rows).kneighbors()[1]

    rows = rows_to_search(inputs, kind, n_rows)
    return measure(partial(neighbors, rows), partial(neighbors, rows[:4000]))


def compare_searches(
    inputs: Inputs, kind: str, n_rows: int, metric: str = "euclidean", *others: str
) -> None:
    ours = run(f"distmv, {kind}", search, inputs, "distmv", kind, n_rows, metric)
    for library in ("scikit-learn", *others):
        peer = run(f"{library}, {kind}", search, inputs, library, kind, n_rows, metric)
        compare(ours, peer)
        if peer is not None:
            same = (np.sort(ours.output) == np.sort(peer.output)).all(axis=1)
            print(f"  -> other neighbours for {np.count_nonzero(~same)} rows")


@benchmark
def neighbors_mnist(inputs: Inputs) -> None:
    """10 neighbours of 60,000 × 392 in float32"""
    compare_searches(inputs, "pixels", 60_000, "euclidean", "faiss")


@benchmark
def neighbors_shapes(inputs: Inputs) -> None:
    """10 neighbours of 500,000 × 3, and of 500 × 50,000"""
    compare_searches(inputs, "narrow", 500_000)
    compare_searches(inputs, "wide", 500)


@benchmark
def neighbors_cosine(inputs: Inputs) -> None:
    """10 neighbours by cosine distance, of 30,000 × 392 in float32, and of sparse TF-IDF"""
    for kind in ("pixels", "words"):
        compare_searches(inputs, kind, 30_000, "cosine")


@benchmark
def manifold_mnist_laplacian(inputs: Inputs) -> None:
    """all of MNIST halves in float32, 5 components, whole graphs"""
    run("distmv, laplacian", on_mnist, inputs, "distmv", "laplacian", inputs.size(60_000))


@benchmark
def manifold_mnist_lle(inputs: Inputs) -> None:
    """the same by LLE, beside any baseline"""
    beside_baseline("lle", on_mnist, inputs, "distmv", "lle", inputs.size(60_000), rounds=1)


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
