"""Kernel CCA."""

import os
from functools import partial

from benchmarks.data import UNTUNED, Inputs, head, median_gammas
from benchmarks.harness import (
    Result,
    benchmark,
    compare,
    correlations,
    measure,
    measure_on,
    run,
    show_growth,
    small_cluster,
)
from benchmarks.peers import shrinkage, zoo


def fit_and_score(model, train, test) -> Result:
    result = measure(partial(model.fit, train), partial(model.fit, head(train)))
    scores = list(model.transform(test))
    return result.scored(scores, held_out_sum=correlations(*scores[:2]).sum())


def ours(inputs: Inputs, n_rows: int, settings: dict, dtype: str = "float64") -> Result:
    from distmv.nonparametric import KCCA

    train, test = inputs.mnist_halves(n_rows, dtype)
    return fit_and_score(
        KCCA(kernel="rbf", gamma=median_gammas(train), **UNTUNED, **settings), train, test
    )


def zoo_exact(inputs: Inputs, n_rows: int) -> Result:
    train, test = inputs.mnist_halves(n_rows)
    model = zoo().nonparametric.KCCA(
        10, kernel="rbf", gamma=median_gammas(train), shrinkage=shrinkage(0.1, n_rows)
    )
    return fit_and_score(model, train, test)


class NystroemRidge:
    def __init__(self, gammas: list[float], rank: int, n_components: int) -> None:
        self.gammas, self.rank, self.n_components = gammas, rank, n_components

    def fit(self, views):
        from sklearn.kernel_approximation import Nystroem

        n_rows = len(views[0])
        rank = min(self.rank, n_rows)
        self.maps = [Nystroem(gamma=g, n_components=rank, random_state=0) for g in self.gammas]
        features = [own.fit_transform(view) for own, view in zip(self.maps, views, strict=True)]
        self.cca = zoo().linear.RidgeCCA(self.n_components, shrinkage=shrinkage(0.1, n_rows))
        self.cca.fit(features)

    def transform(self, views):
        pairs = zip(self.maps, views, strict=True)
        return self.cca.transform([own.transform(view) for own, view in pairs])


def nystroem_ridge(inputs: Inputs, n_rows: int, rank: int, dtype: str) -> Result:
    train, test = inputs.mnist_halves(n_rows, dtype)
    return fit_and_score(NystroemRidge(median_gammas(train), rank, 50), train, test).scored()


@benchmark
def kcca_exact(inputs: Inputs) -> None:
    """exact RBF, MNIST halves, 10 components"""
    settings = {"latent_dimensions": 10, "solver": "exact"}
    for n_rows in (inputs.size(2000), inputs.size(4000)):
        compare(
            run(f"distmv, {n_rows} rows", ours, inputs, n_rows, settings),
            run(f"cca-zoo, {n_rows} rows", zoo_exact, inputs, n_rows),
        )


@benchmark
def kcca_landmarks(inputs: Inputs) -> None:
    """all of MNIST halves, rank 1,000, 50 components"""
    n_rows, rank = inputs.size(60_000), inputs.size(1000)
    settings = {"latent_dimensions": 50, "solver": "nystroem", "rank": rank}
    for dtype in ("float64", "float32"):
        compare(
            run(f"distmv, {dtype}", ours, inputs, n_rows, settings, dtype),
            run(f"Nystroem + RidgeCCA, {dtype}", nystroem_ridge, inputs, n_rows, rank, dtype),
        )


@benchmark
def kcca_quality(inputs: Inputs) -> None:
    """MNIST halves, 50 components: rank 4,000, and the default rank against the exact solver"""
    for label, n_rows, settings in (
        ("all rows, rank 4,000", 60_000, {"solver": "nystroem", "rank": inputs.size(4000)}),
        ("8,000 rows, defaults", 8000, {}),
        ("8,000 rows, exact", 8000, {"solver": "exact"}),
    ):
        run(label, ours, inputs, inputs.size(n_rows), {"latent_dimensions": 50, **settings})


def stored_signal(inputs: Inputs, n_rows: int, n_views: int = 2, width: int = 100) -> list:
    """Generated views of float32 columns, in Zarr."""
    import distmv

    path = inputs.scratch / f"{n_rows}x{n_views}.zarr"
    if not path.exists():
        distmv.write_views(
            path, distmv.datasets.make_shared_signal(n_rows, width, n_views=n_views)[0]
        )
        os.sync()  # or the disk would still be writing during the timed work
    return distmv.open_views(path)


def zarr_to_zarr(inputs: Inputs, n_rows: int, n_workers: int, rank: int | str) -> Result:
    import distmv

    views = stored_signal(inputs, n_rows)
    model = distmv.nonparametric.KCCA(10, kernel="rbf", rank=rank, solver="nystroem", **UNTUNED)
    path = inputs.scratch / "scores.zarr"

    def fit_and_transform(views: list) -> None:
        distmv.write_views(path, model.fit(views).transform(views), overwrite=True)

    with small_cluster(n_workers) as client:
        fit_and_transform(head(views, 20_000))
        result = measure_on(client, partial(fit_and_transform, views))
    return result.scored(first_correlation=model.correlations_[0])


@benchmark
def kcca_scaling(inputs: Inputs) -> None:
    """fit and transform from Zarr to Zarr, 2 × 100 columns, workers of 1 GB"""
    small, large = inputs.size(1_000_000), inputs.size(10_000_000)
    rank = inputs.size(500)
    two = run(f"{small} rows, rank {rank}, 2 workers", zarr_to_zarr, inputs, small, 2, rank)
    one = run(f"{small} rows, rank {rank}, 1 worker", zarr_to_zarr, inputs, small, 1, rank)
    print(f"  -> two workers are {one.seconds / two.seconds:.2f}× as fast")
    more = run(f"{large} rows, rank {rank}, 2 workers", zarr_to_zarr, inputs, large, 2, rank)
    show_growth(two, more)


@benchmark
def kcca_default_rank(inputs: Inputs) -> None:
    """the same at the default rank, whose moments are 16 times larger"""
    n_rows = inputs.size(1_000_000)
    run(f"{n_rows} rows, 2 workers", zarr_to_zarr, inputs, n_rows, 2, "auto")
