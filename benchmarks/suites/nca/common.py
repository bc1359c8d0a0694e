"""What NCA's benchmarks share."""

from functools import partial

import numpy as np

from benchmarks.harness import Result, measure

LIBRARIES = ("distmv", "scikit-learn")


def estimator(library: str, *arguments, **settings):
    from sklearn import neighbors

    import distmv

    home = distmv.neighbors if library == "distmv" else neighbors
    return home.NeighborhoodComponentsAnalysis(*arguments, random_state=0, **settings)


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


def fit_and_classify(model, train, test, n_neighbors: int) -> Result:
    from sklearn.base import clone

    warm = np.linspace(0, len(train[0]) - 1, 300).astype(int)
    result = measure(
        partial(model.fit, *train), partial(clone(model).fit, *[part[warm] for part in train])
    )
    return result.scored(accuracy=accuracy(model, train, test, n_neighbors), steps=model.n_iter_)
