"""What a default fit finds, beside a plain grid search, and what its tuning costs."""

import warnings
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold

from benchmarks.data import Inputs
from benchmarks.harness import benchmark, seconds
from distmv.model_selection import GridSearchCV
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA

_MFEAT = ("fou", "fac", "kar", "pix", "zer", "mor")
_PENALTIES = 10.0 ** np.arange(-4, 4)
_COMPONENTS = 3
# A study's name, its views, how many rows to train on, and how many random splits to average.
_Study = tuple[str, list, int, int]


def cohort(n_rows: int, widths: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Three shared factors and five of each view's own, in columns with units from 0.1 to 300."""
    rng = np.random.default_rng(seed)
    shared, views = rng.normal(size=(n_rows, 3)) * [1, 0.7, 0.5], []
    for width in widths:
        factors = np.hstack([shared, rng.normal(size=(n_rows, 5))])
        loadings = rng.normal(size=(8, width)) * (rng.random((8, width)) < 0.3)
        units = np.exp(rng.uniform(np.log(0.1), np.log(300), width))
        views.append((factors @ loadings + 1.5 * rng.normal(size=(n_rows, width))) * units)
    return views


def _studies(inputs: Inputs, set_aside: bool) -> Iterator[_Study]:
    """Those that were set aside played no part in the design of the tuning."""
    mfeat, breast = inputs.load("mfeat"), inputs.load("breast_tcga")
    for pair in combinations(_MFEAT, 2):
        if (pair[1] in _MFEAT[-2:]) == set_aside:
            for n_rows, splits in ((150, 3), (1000, 1)):
                yield f"mfeat {' '.join(pair)}", [mfeat[name] for name in pair], n_rows, splits
    omics = ("mrna", "mirna", "protein")
    for names in [omics[1:], omics] if set_aside else [omics[:2], omics[::2]]:
        yield f"breast_tcga {' '.join(names)}", [breast[f"{name}_train"] for name in names], 100, 8
    if not set_aside:
        mice, cells = inputs.load("nutrimouse"), inputs.load("citeseq")
        yield "nutrimouse", [mice["gene"], mice["lipid"]], 28, 20
        parts = (cells["rna_data"], cells["rna_indices"], cells["rna_indptr"])
        rna = sp.csr_array(parts, shape=tuple(cells["rna_shape"]))
        yield "citeseq, log counts", [rna.astype(float).log1p(), np.log1p(cells["adt"])], 350, 2
        halves = inputs.mnist_halves(12_000)[0]
        yield from (("MNIST halves", halves, n_rows, 1) for n_rows in (500, 8000))
    for n_rows, splits in ((40, 10), (200, 4), (2000, 1), (60_000, 1)):
        views = cohort(inputs.size(n_rows + 4000), (60, 25), n_rows + set_aside)
        yield "simulated cohort", views, n_rows, splits


def _variance(view, scale: bool) -> float:
    if sp.issparse(view):
        variances = view.multiply(view).mean(axis=0) - view.mean(axis=0) ** 2
    else:
        variances = view.var(axis=0)
    return float((variances > 0).sum() if scale else variances.sum())


def _grid_search(model: KCCA, train: list) -> GridSearchCV:
    """Eight penalties, in units of the kernel's mean diagonal, on raw or standardised columns."""
    grid = []
    for scale in (False, True):
        sizes = np.array([_variance(v, scale) if model.kernel == "linear" else 1 for v in train])
        c = [(ratios / (1 + ratios)).tolist() for ratios in np.outer(_PENALTIES, sizes)]
        grid.append({"c": c, "scale": [scale]})
    return GridSearchCV(model, grid, cv=KFold(5, shuffle=True, random_state=0)).fit(train)


def _held_out(views: list, n_train: int, kernel: str, seed: int) -> list[float]:
    order = np.random.default_rng(seed).permutation(views[0].shape[0])
    train, test = ([v[rows] for v in views] for rows in (order[:n_train], order[n_train:][:4000]))
    options = {"kernel": kernel} | ({"solver": "nystroem", "rank": 400} if n_train > 2000 else {})
    model = KCCA(_COMPONENTS, **(options if kernel == "rbf" else {}))
    grid = _grid_search(model, train).score(test)
    default = model.fit(train).score(test)
    return [default, grid, model.set_params(c=None, scale=False).fit(train).score(test)]


def _against_a_grid(inputs: Inputs, set_aside: bool) -> None:
    print(f"{'':<50}{'default':>8}{'grid':>8}{'untuned':>8}")
    studies, rows = list(_studies(inputs, set_aside)), []
    for name, views, n_train, splits in studies[:: 1 if inputs.shrink == 1 else 8]:
        n_train = min(inputs.size(n_train, 40), views[0].shape[0] * 19 // 20)
        for kernel in ("linear", "rbf"):
            with warnings.catch_warnings(action="ignore"):
                seeds = range(inputs.size(splits, 1))
                rows.append(np.mean([_held_out(views, n_train, kernel, s) for s in seeds], axis=0))
            label = f"{name}, {n_train} rows, {kernel}"
            print(f"{label:<50}{''.join(f'{x:8.3f}' for x in rows[-1])}", flush=True)
    print(f"{'mean':<50}{''.join(f'{x:8.3f}' for x in np.mean(rows, axis=0))}")
    print(f"  -> the default is at most {max(b - a for a, b, _ in rows):.3f} below the grid")


@benchmark
def defaults_in_design(inputs: Inputs) -> None:
    """Held-out correlation of a default fit and of a five-fold grid search."""
    _against_a_grid(inputs, set_aside=False)


@benchmark
def defaults_set_aside(inputs: Inputs) -> None:
    """The same, on studies that played no part in the design."""
    _against_a_grid(inputs, set_aside=True)


def _gain_from_gamma(views: list, n_train: int, seed: int) -> float:
    order = np.random.default_rng(seed).permutation(views[0].shape[0])
    train, test = ([v[rows] for v in views] for rows in (order[:n_train], order[n_train:][:2000]))
    default = KCCA(_COMPONENTS, kernel="rbf").fit(train)
    others = [
        KCCA(
            _COMPONENTS, kernel="rbf", gamma=factor * np.array(default.gamma_), scale=default.scale_
        )
        for factor in (1 / 16, 1 / 4, 3)
    ]
    models = [default, *[model.fit(train) for model in others]]
    best = max(models, key=lambda model: model.cv_correlations_.mean())
    return best.score(test) - default.score(test)


@benchmark
def defaults_gamma(inputs: Inputs) -> None:
    """What choosing among four widths of the RBF kernel, by the same held-out rows, would add."""
    studies = [study for aside in (False, True) for study in _studies(inputs, aside)]
    small = [(views, n_train) for _, views, n_train, _ in studies if n_train <= 500]
    with warnings.catch_warnings(action="ignore"):
        gains = [
            _gain_from_gamma(views, min(n_train, views[0].shape[0] * 3 // 4), 0)
            for views, n_train in small[: inputs.size(len(small), 1)]
        ]
    print(
        f"{len(gains)} studies: {np.mean(gains):+.3f}, from {min(gains):+.3f} to {max(gains):+.3f}"
    )


@benchmark
def defaults_price(inputs: Inputs) -> None:
    """The time of a default fit, in fits at the `c` and `scale` that it chose."""
    models = [KCCA(3), KCCA(3, kernel="rbf"), KGCCA(3, kernel="rbf"), KTCCA(3), ManifoldCCA(3)]
    for n_rows in sorted({inputs.size(n) for n in (40, 200, 1000, 2000, 6000, 20_000)}):
        prices = []
        for model in models:
            n_views = 3 if isinstance(model, KGCCA | KTCCA) else 2
            views = cohort(n_rows, (200, 100, 50)[:n_views], 0)
            with warnings.catch_warnings(action="ignore"):
                tuned = seconds(lambda: model.fit(views))  # noqa: B023
                given = type(model)(**model.get_params() | {"c": model.c_, "scale": model.scale_})
                fixed = seconds(lambda: given.fit(views))  # noqa: B023
            name = f"{type(model).__name__} {getattr(model, 'kernel', '')}".strip()
            prices.append(f"{name} {tuned / fixed:.1f} ({tuned:.3g} s)")
        print(f"{n_rows:>6} rows: {', '.join(prices)}", flush=True)
