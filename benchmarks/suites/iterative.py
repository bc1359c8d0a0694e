"""The iterative solver: long data, high ranks, wide views, and many workers."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.baseline import beside_baseline
from benchmarks.data import UNTUNED, Inputs, head
from benchmarks.harness import (
    Result,
    benchmark,
    compare,
    correlations,
    measure,
    measure_on,
    run,
    small_cluster,
)
from benchmarks.replay import replayed
from benchmarks.suites.kcca import NystroemRidge, stored_signal


def shifted_halves(inputs: Inputs, n_rows: int) -> list[list[np.ndarray]]:
    """MNIST in nine shifts of a pixel, with each half on its 100 leading principal axes."""
    mnist, shifts = inputs.load("mnist"), [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)]

    def halves(images: np.ndarray, shift: tuple[int, int]) -> list[np.ndarray]:
        moved = np.roll(images.reshape(-1, 28, 28) / np.float32(255), shift, (1, 2))
        return [half.reshape(len(half), -1) for half in np.split(moved, 2, axis=2)]

    some = halves(mnist["X_train"][:20_000], (0, 0))
    axes = [np.linalg.eigh(np.cov(half.T))[1][:, :-101:-1].astype("float32") for half in some]

    def views(images: np.ndarray) -> list[np.ndarray]:
        parts = [list(map(np.matmul, halves(images, shift), axes)) for shift in shifts]
        return list(map(np.vstack, zip(*parts, strict=True)))

    return [views(mnist["X_train"][: n_rows // 9]), views(mnist["X_test"][::3])]


def timed_fit(model, train, test, most: int = 1) -> Result:
    result = measure(partial(model.fit, train), partial(model.fit, head(train)), most)
    held_out = correlations(*model.transform(test)[:2])
    passes = {"passes": model.n_passes_} if hasattr(model, "n_passes_") else {}
    return result.scored(score=held_out.mean(), held_out_sum=held_out.sum(), **passes)


def on_shifted_halves(inputs: Inputs, n_rows: int, settings: dict) -> Result:
    from distmv.nonparametric import KCCA

    return timed_fit(KCCA(10, kernel="rbf", **settings), *shifted_halves(inputs, n_rows))


def peer_on_shifted_halves(inputs: Inputs, n_rows: int, rank: int) -> Result:
    from benchmarks.data import median_gammas

    train, test = shifted_halves(inputs, n_rows)
    return timed_fit(NystroemRidge(median_gammas(train), rank, 10), train, test)


@benchmark
def iterative_default(inputs: Inputs) -> None:
    """default RBF KCCA, 10 components, shifted MNIST halves of 2 × 100 columns; see --baseline"""
    n_rows = inputs.size(540_000, least=270)
    beside_baseline(f"{n_rows} rows", on_shifted_halves, inputs, n_rows, {}, rounds=1)
    run(f"{n_rows} rows, untuned", on_shifted_halves, inputs, n_rows, UNTUNED)


@benchmark
def iterative_peer(inputs: Inputs) -> None:
    """the same beside Nystroem and RidgeCCA, on as many rows as those can hold in 24 GB"""
    n_rows, rank = inputs.size(180_000, least=270), inputs.size(2000)
    compare(
        run(f"distmv, {n_rows} rows", on_shifted_halves, inputs, n_rows, UNTUNED),
        run("Nystroem + RidgeCCA", peer_on_shifted_halves, inputs, n_rows, rank),
    )


def at_high_rank(inputs: Inputs, rank: int) -> Result:
    from distmv.nonparametric import KCCA

    model = KCCA(50, kernel="rbf", rank=rank, **UNTUNED)
    return timed_fit(model, *inputs.mnist_halves(inputs.size(60_000), "float32"))


@benchmark
def iterative_rank(inputs: Inputs) -> None:
    """MNIST halves, rank 10,000, 50 components; see --baseline"""
    beside_baseline("rank 10,000", at_high_rank, inputs, inputs.size(10_000), rounds=1)


def wide_sparse(inputs: Inputs) -> list[list]:
    """Ten hidden coordinates set the values of a 3% sparse view, and of 100 dense columns."""
    n_rows, width, rng = inputs.size(30_000, 400), inputs.size(20_000), np.random.default_rng(0)
    n_all = n_rows + n_rows // 6
    hidden, loadings = rng.normal(size=(n_all, 10)), rng.normal(size=(width, 10))
    X = sp.random_array((n_all, width), density=0.03, format="csr", rng=rng)
    rows = np.repeat(np.arange(n_all), np.diff(X.indptr))
    signal = sum(hidden[rows, k] * loadings[X.indices, k] for k in range(10))
    X.data = 0.15 * signal + rng.normal(size=X.nnz)
    Y = hidden @ rng.normal(size=(10, 100)) + 2 * rng.normal(size=(n_all, 100))
    return [[X[part], Y[part]] for part in (slice(n_rows), slice(n_rows, None))]


class ConjugateGradientCCA:
    """Ridge-regress the dense view on the sparse one, then solve the small eigenproblem."""

    def __init__(self, count: int, c: float, steps: int = 12) -> None:
        self.count, self.ridge, self.steps = count, c / (1 - c), steps

    def fit(self, views):
        X, Y = views[0], views[1] - views[1].mean(axis=0)
        mean, cross = X.mean(axis=0), X.T @ Y
        solution, residual, direction = np.zeros_like(cross), cross.copy(), cross.copy()
        norms = (residual**2).sum(axis=0)
        for _ in range(self.steps):
            image = X.T @ (X @ direction - mean @ direction) + self.ridge * direction
            step = norms / (direction * image).sum(axis=0)
            solution += step * direction
            residual -= step * image
            norms, last = (residual**2).sum(axis=0), norms
            direction = residual + norms / last * direction
        whitener = np.linalg.inv(np.linalg.cholesky(Y.T @ Y + self.ridge * np.eye(Y.shape[1])))
        axes = np.linalg.eigh(whitener @ cross.T @ solution @ whitener.T)[1][:, ::-1]
        right = whitener.T @ axes[:, : self.count]
        self.weights = [solution @ right, right]

    def transform(self, views):
        return [view @ weights for view, weights in zip(views, self.weights, strict=True)]


def on_wide_sparse(inputs: Inputs, contender: str, c: float | str) -> Result:
    from distmv.nonparametric import KCCA

    model = ConjugateGradientCCA(10, c) if contender == "hand" else KCCA(10, c=c)
    return timed_fit(model, *wide_sparse(inputs))


@benchmark
def iterative_wide(inputs: Inputs) -> None:
    """linear, 30,000 × 20,000 sparse at 3% against 100 dense columns, 10 components"""
    ours = run("distmv, c given", on_wide_sparse, inputs, "distmv", 0.999)
    by_hand = run("12 steps of conjugate gradients", on_wide_sparse, inputs, "hand", 0.999)
    compare(ours, by_hand)
    compare(run("distmv, tuning itself", on_wide_sparse, inputs, "distmv", "auto"), by_hand)


def from_zarr(inputs: Inputs, n_rows: int) -> Result:
    from distmv.nonparametric import KCCA

    views, model = stored_signal(inputs, n_rows), KCCA(10, kernel="rbf")
    with small_cluster() as client:
        model.fit(head(views, 8000))
        result = measure_on(client, partial(model.fit, views))
    score = model.score(head(views, 20_000))
    return result.scored(rows_a_second=round(n_rows / result.seconds), score=score)


@benchmark
def iterative_zarr(inputs: Inputs) -> None:
    """the default fit from Zarr, on two workers of 1 GB; see --baseline"""
    beside_baseline("500,000 rows", from_zarr, inputs, inputs.size(500_000), rounds=1)
    run("10 million rows", from_zarr, inputs, inputs.size(10_000_000))


def replay(inputs: Inputs, name: str, n_rows: int, stored: bool = True) -> Result:
    import distmv
    from distmv.model_selection import GridSearchCV
    from distmv.neighbors import NeighborhoodComponentsAnalysis
    from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA

    n_views = 3 if name in ("KGCCA", "KTCCA") else 2
    generated = distmv.datasets.make_shared_signal(n_rows, 100, n_views=n_views)[0]
    views = stored_signal(inputs, n_rows, n_views) if stored else generated
    model = {
        "KCCA": KCCA(10, kernel="rbf"),
        "KGCCA": KGCCA(10, kernel="rbf"),
        "KTCCA": KTCCA(2, kernel="rbf"),
        "ManifoldCCA": ManifoldCCA(2),
        "NCA": NeighborhoodComponentsAnalysis(2),
        "search": GridSearchCV(KCCA(2, kernel="rbf"), {"c": [0.01, 0.1, 0.9]}, cv=3),
    }[name]

    def fit(views: list) -> None:
        model.fit(*((views[0], views[1][:, 0] > 0) if name == "NCA" else (views,)))

    with small_cluster() as client:
        fit(head(views, 8000))
        result = replayed(client, partial(fit, views))
    return result.scored(**{"passes": model.n_passes_} if hasattr(model, "n_passes_") else {})


@benchmark
def replay_kcca(inputs: Inputs) -> None:
    """a default RBF fit of 4 million rows from Zarr, replayed on 100 ideal workers"""
    run("KCCA", replay, inputs, "KCCA", inputs.size(4_000_000))


@benchmark
def replay_others(inputs: Inputs) -> None:
    """the other models and a search, on a million rows"""
    for name in ("KGCCA", "KTCCA", "ManifoldCCA", "NCA", "search"):
        run(name, replay, inputs, name, inputs.size(1_000_000))


@benchmark
def replay_100_million(inputs: Inputs) -> None:
    """the default fit of 100 million generated rows on two workers of 1 GB, and its replay"""
    run("KCCA", replay, inputs, "KCCA", inputs.size(100_000_000), False)


def long_search(inputs: Inputs, n_rows: int) -> Result:
    from distmv.model_selection import GridSearchCV
    from distmv.nonparametric import KCCA

    views, search = stored_signal(inputs, n_rows, width=4), GridSearchCV(KCCA(), {"c": [0.1, 0.9]})
    with small_cluster() as client:
        search.fit(head(views, 300_000))
        result = measure_on(client, partial(search.fit, views))
    return result.scored(client_bytes_a_row=result.quality["client_growth_mb"] * 2**20 / n_rows)


@benchmark
def iterative_search_memory(inputs: Inputs) -> None:
    """what the client holds in a search over 12 million rows; see --baseline"""
    beside_baseline("search", long_search, inputs, inputs.size(12_000_000), rounds=1)
