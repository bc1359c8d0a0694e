"""Every in-memory call that a peer can also make, on shapes that the other suites leave out."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.data import UNTUNED, Inputs, head
from benchmarks.harness import Result, benchmark, run, seconds
from benchmarks.peers import zoo

# A label, then our calls and the peer's, by name.
Case = tuple[str, dict[str, Callable], dict[str, Callable]]


def signal(n_rows: int, width: int, n_views: int = 2, dtype: type = float) -> list:
    from distmv.datasets import make_shared_signal

    return [
        v.compute().astype(dtype) for v in make_shared_signal(n_rows, width, n_views=n_views)[0]
    ]


def scattered(n_rows: int, width: int, density: float):
    import scipy.sparse as sp

    return sp.random_array((n_rows, width), density=density, format="csr", rng=0)


def multi_view_calls(model, views: list) -> dict:
    scores = model.fit(views).transform(views)
    return {
        "fit": partial(model.fit, views),
        "transform": partial(model.transform, views),
        "one row": partial(model.transform, head(views, 1)),
        "score": partial(model.score, views),
        "predict": partial(model.predict, [*views[:-1], None]),
        "inverse": partial(model.inverse_transform, scores),
    }


def multi_view_cases(inputs: Inputs) -> Iterator[Case]:
    import distmv

    rows = partial(inputs.size, least=40)
    small, wide = signal(rows(200), 10), signal(rows(500), inputs.size(50_000))
    rbf = {"kernel": "rbf", "gamma": 0.1}
    for label, name, data, settings in (
        ("KCCA, 200 rows", "KCCA", small, rbf),
        ("the same in float32", "KCCA", signal(rows(200), 10, dtype=np.float32), rbf),
        ("linear KCCA, 200 rows", "KCCA", small, {}),
        ("KCCA, 40 rows", "KCCA", signal(40, 10), rbf),
        ("KCCA, 500 × 50,000", "KCCA", wide, rbf | {"gamma": 2e-5}),
        ("linear KCCA, 500 × 50,000", "KCCA", wide, {}),
        ("KGCCA, 200 rows, 8 views", "KGCCA", signal(rows(200), 10, 8), rbf),
        ("KTCCA, 100 rows", "KTCCA", signal(inputs.size(100, least=20), 10, 3), rbf),
        ("ManifoldCCA, 200 rows", "ManifoldCCA", small, {}),
        ("LLE, 200 rows", "ManifoldCCA", small, {"method": "lle"}),
        ("ManifoldCCA, 500 × 50,000", "ManifoldCCA", wide, {}),
    ):
        homes = distmv.nonparametric, zoo().nonparametric
        ours, peer = (getattr(home, name)(2, **settings) for home in homes)
        ours.set_params(**{"scale": False} if name == "ManifoldCCA" else UNTUNED)
        yield label, *[multi_view_calls(model, data) for model in (ours, peer)]
    long = signal(inputs.size(5_000_000), 3)
    models = distmv.nonparametric.KCCA(2, **UNTUNED), zoo().linear.RidgeCCA(2)
    yield "linear, 5 million × 3", *[multi_view_calls(model, long) for model in models]


def nca_calls(model, classifier, X, y, new) -> dict:
    classifier.fit(X, y)
    return {
        "fit": partial(model.fit, X, y),
        "transform": partial(model.transform, new),
        "one row": partial(model.transform, X[:1]),
        "predict": partial(classifier.predict, new[:100_000]),
        "predict one": partial(classifier.predict, X[:1]),
        "score": partial(classifier.score, X, y),
    }


def nca_cases(inputs: Inputs) -> Iterator[Case]:
    from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
    from sklearn.pipeline import make_pipeline

    import distmv

    ours, make = distmv.neighbors, distmv.datasets.make_hidden_classes
    for label, n_rows, width, n_classes, n_new, dtype in (
        ("NCA, 200 rows", 200, 10, 3, 200, float),
        ("the same in float32", 200, 10, 3, 200, np.float32),
        ("NCA, 500 × 50,000", 500, inputs.size(50_000), 3, 500, float),
        ("NCA, 1,000 classes", inputs.size(1500), 10, 1000, 2000, float),
        ("NCA, 5 million × 3 new", 200, 3, 3, inputs.size(5_000_000), float),
    ):
        new, y = make(max(n_rows, n_new), min(width, 10), n_informative=3, n_classes=n_classes)
        new, y = new.compute().astype(dtype), y[:n_rows].compute()
        if width > 10:
            new = np.hstack([new, np.random.default_rng(0).normal(0, 0.02, (n_new, width - 10))])
        data, peer = (new[:n_rows], y, new), partial(NeighborhoodComponentsAnalysis, 2)
        yield (
            label,
            nca_calls(ours.NeighborhoodComponentsAnalysis(2), ours.NCAClassifier(2), *data),
            nca_calls(peer(), make_pipeline(peer(), KNeighborsClassifier()), *data),
        )


def function_cases(inputs: Inputs) -> Iterator[Case]:
    from sklearn.metrics import pairwise_kernels
    from sklearn.neighbors import NearestNeighbors

    import distmv

    def our_kernel(X, Y, metric: str):
        return distmv.kernels.pairwise_kernels(X, Y, metric).compute()

    def their_neighbors(X, count: int, queries=None):
        return NearestNeighbors(n_neighbors=count).fit(X).kneighbors(queries)

    def calls(neighbors: Callable, kernel: Callable, X, metrics: tuple) -> dict:
        return {
            "kneighbors": partial(neighbors, X, 5),
            "one query": partial(neighbors, X, 5, queries=X[:1]),
            **{metric: partial(kernel, X, None, metric) for metric in metrics},
        }

    named = ("linear", "rbf", "poly", "cosine")
    for label, X, metrics in (
        ("200 rows", signal(200, 10)[0], (*named, "laplacian")),
        ("3,000 × 100", signal(inputs.size(3000), 100)[0], (*named, "laplacian")),
        ("500 × 50,000", signal(500, inputs.size(50_000))[0], named),
        ("1 million × 3", signal(inputs.size(1_000_000), 3)[0], ()),
        ("sparse, 5,000 × 20,000", scattered(inputs.size(5000), 20_000, 0.005), named),
        ("10% filled, 3,000 × 2,000", scattered(inputs.size(3000), 2000, 0.1), named),
    ):
        ours = calls(distmv.neighbors.kneighbors, our_kernel, X, metrics)
        yield label, ours, calls(their_neighbors, pairwise_kernels, X, metrics)


def search_cases(inputs: Inputs) -> Iterator[Case]:
    import distmv

    views, calls = signal(inputs.size(200, least=40), 10), []
    for home, name in ((distmv, "c"), (zoo(), "shrinkage")):
        model = home.nonparametric.KCCA(2, kernel="rbf", gamma=0.1)
        search = home.model_selection.GridSearchCV(model, {name: [0.01, 0.1]}, cv=3)
        calls.append({"fit": partial(search.fit, views), "score": partial(search.score, views)})
    yield "GridSearchCV, 200 rows", *calls


def beside_peers(cases: Callable[[Inputs], Iterator[Case]], inputs: Inputs) -> Result:
    with warnings.catch_warnings(action="ignore"):
        for label, ours, peer in cases(inputs):
            times = {call: (seconds(ours[call]), seconds(peer[call])) for call in ours}
            ratios = [f"{c} {b / a:.1f}× ({1e3 * a:.3g} ms)" for c, (a, b) in times.items()]
            print(f"{label:<28}{', '.join(ratios)}", flush=True)
    return Result(0, 0)


@benchmark
def calls_multi_view(inputs: Inputs) -> None:
    """how many times faster than cca-zoo each call is, and our time"""
    for cases in (multi_view_cases, search_cases):
        run("", beside_peers, cases, inputs)


@benchmark
def calls_nca(inputs: Inputs) -> None:
    """the same against scikit-learn, whose classifier is NCA and then five neighbours' vote"""
    run("", beside_peers, nca_cases, inputs)


@benchmark
def calls_functions(inputs: Inputs) -> None:
    """`kneighbors` and `pairwise_kernels`, against scikit-learn"""
    run("", beside_peers, function_cases, inputs)
