"""Searches, and the time of a permutation test."""

from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold, ParameterGrid

from benchmarks.data import Inputs, head
from benchmarks.harness import Result, benchmark, compare, measure, measure_on, run, small_cluster
from benchmarks.peers import shrinkage, zoo
from benchmarks.suites.kcca import stored_signal

GRID = {"c": [0.01, 0.1, 1.0], "gamma": [0.001, 0.01, 0.1]}
FOLDS = KFold(5, shuffle=True, random_state=0)


def plain_loop(model, views: list) -> np.ndarray:
    scores = [
        clone(model)
        .set_params(**params)
        .fit([v[train] for v in views])
        .score([v[test] for v in views])
        for params in ParameterGrid(GRID)
        for train, test in FOLDS.split(views[0])
    ]
    return np.reshape(scores, (-1, 5)).mean(axis=1)


def on_mnist(inputs: Inputs, way: str, n_rows: int, settings: dict) -> Result:
    from distmv.model_selection import GridSearchCV, permutation_test
    from distmv.nonparametric import KCCA

    model, views = KCCA(2, kernel="rbf", **settings), inputs.mnist_halves(n_rows)[0]
    search = GridSearchCV(model, GRID, cv=FOLDS)
    if way == "cca-zoo":
        grid = {
            "gamma": GRID["gamma"],
            "shrinkage": [shrinkage(c, 0.8 * n_rows) for c in GRID["c"]],
        }
        search = zoo().model_selection.GridSearchCV(
            zoo().nonparametric.KCCA(2, kernel="rbf"), grid, cv=FOLDS
        )
    work = {
        "one fit": lambda views: model.fit(views).correlations_,
        "plain loop": partial(plain_loop, model),
        "999 permutations": lambda views: permutation_test(model, views).pvalues,
    }.get(way, lambda views: search.fit(views).cv_results_["mean_test_score"])
    result = measure(
        partial(work, views), partial(work, head(views, 600 if way != "cca-zoo" else 60))
    )
    return result.scored(result.output, highest=result.output.max())


def show_gap(search: Result, loop: Result) -> None:
    print(f"  -> scores within {abs(search.output - loop.output).max():.1e} of the loop's")


@benchmark
def search_small(inputs: Inputs) -> None:
    """3 c × 3 gamma × 5 folds and a refit, 1,000 rows of MNIST halves, 2 components"""
    ways = ("distmv", "cca-zoo", "plain loop")
    ours, peer, loop = (
        run(way, on_mnist, inputs, way, inputs.size(1000, least=40), {}) for way in ways
    )
    compare(ours, peer)
    show_gap(ours, loop)


@benchmark
def search_large(inputs: Inputs) -> None:
    """the same on 60,000 rows at rank 1,000, and a permutation test"""
    shape = inputs.size(60_000), {"solver": "nystroem", "rank": inputs.size(1000)}
    ways = ("one fit", "search", "999 permutations", "plain loop")
    fit, search, test, loop = (run(way, on_mnist, inputs, way, *shape) for way in ways)
    print(f"  -> {search.seconds / fit.seconds:.1f} and {test.seconds / fit.seconds:.1f} fits")
    show_gap(search, loop)


def from_zarr(inputs: Inputs) -> Result:
    import distmv

    views = stored_signal(inputs, inputs.size(1_000_000), width=500)
    model = distmv.nonparametric.KCCA(2, kernel="rbf", solver="nystroem", rank=inputs.size(1000))
    search = distmv.model_selection.GridSearchCV(model, GRID)
    with small_cluster() as client:
        result = measure_on(client, lambda: search.fit(views).best_score_)
    return result.scored(best=result.output)


@benchmark
def search_zarr(inputs: Inputs) -> None:
    """the same on 4 GB in Zarr (1 million rows of 2 × 500 columns), two workers of 1 GB"""
    run("search", from_zarr, inputs)
