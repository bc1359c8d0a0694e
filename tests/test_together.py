"""Every estimator and solver with every feature, container and tool, in seeded combinations.

A kernel model is held to a dense formula. Where there is none, as for filled cells, tuned values
and graphs, each combination must give what plain NumPy arrays give.
"""

import warnings
from dataclasses import dataclass

import anndata
import dask.array as da
import dask.dataframe as dd
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from sklearn.base import clone

import distmv
from distmv.model_selection import GridSearchCV, bootstrap, cross_validate, permutation_test
from distmv.neighbors import NCAClassifier, NeighborhoodComponentsAnalysis
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.nonparametric import dense
from tests.samples import assert_same_scores, curved_views

# Small random studies may rightly draw these.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*no better than chance", "ignore:.*KTCCA did not converge"
)

N, N_NEW = 120, 30
SOLVERS = ["exact", "nystroem", "iterative", "randomized"]
MODELS = [
    *[
        kind(2, c=0.2, kernel=kernel, gamma=0.3, solver=solver)
        for kind in (KCCA, KGCCA, KTCCA)
        for kernel in ("linear", "rbf")
        for solver in SOLVERS
    ],
    *[kind(2, kernel=kernel) for kind in (KCCA, KGCCA, KTCCA) for kernel in ("linear", "rbf")],
    *[ManifoldCCA(2, method=method) for method in ("laplacian", "lle")],
    ManifoldCCA(2, solver="landmark", n_landmarks=80),
]


def _ids(rows):
    return [f"s{row}" for row in range(len(rows))]


def _frame(rows):
    return pd.DataFrame(rows, _ids(rows), [f"x{column}" for column in range(rows.shape[1])])


def _stored(tables, folder):
    distmv.write_views(path := folder / str(len(tables[0])), tables)
    return distmv.open_views(path)


def _mudata(tables, folder):
    with warnings.catch_warnings(action="ignore"):  # of its own future changes
        cells = [anndata.AnnData(_frame(rows).add_suffix(f"_{i}")) for i, rows in enumerate(tables)]
        return mudata.MuData(dict(zip("abc", cells, strict=False)))


def _each(form):
    return lambda tables, folder: list(map(form, tables))


CONTAINERS = {
    "numpy": _each(np.asarray),
    "sparse": _each(sp.csr_array),
    "pandas": _each(_frame),
    "dask": _each(lambda rows: da.from_array(rows, (25, 2))),
    "dask frame": _each(lambda rows: dd.from_pandas(_frame(rows), npartitions=3, sort=False)),
    "anndata": _each(lambda rows: anndata.AnnData(_frame(rows))),
    "xarray": _each(lambda rows: xr.DataArray(rows[..., None], dims=("time", "x", "y"))),
    "zarr": _stored,
    "dict": lambda tables, folder: dict(zip("abc", tables, strict=False)),
    "mudata": _mudata,
}


def _arrays(results):
    listed = results.values() if isinstance(results, dict) else results
    return [np.asarray(own).reshape(len(own), -1) for own in listed]


@dataclass
class Cohort:
    train: list
    test: list
    known: dict  # the keywords of `fit`
    new: dict
    has_gaps: bool

    @classmethod
    def drawn(cls, rng, n_views):
        sites, known, new = np.array(["a", "b", "c"])[rng.integers(3, size=N + N_NEW)], {}, {}
        views = curved_views(N + N_NEW, rng.integers(1000), n_views)
        if rng.random() < 0.5:
            shifts = [rng.normal(size=(3, view.shape[1])) for view in views]
            marks = sites[:, None] == np.unique(sites)
            views = [view + marks @ shift for view, shift in zip(views, shifts, strict=True)]
            known["confounds"], new["confounds"] = sites[:N], sites[N:]
        if rng.random() < 0.5:
            known["sample_weight"] = rng.uniform(0.5, 3, N)
        if rng.random() < 0.3:
            known["groups"] = rng.permutation(N) // 3
        train, test = [view[:N] for view in views], [view[N:] for view in views]
        lacks_rows, has_gaps = rng.random(2) < (0.4, 0.25)
        for number, view in enumerate(train):
            view[rng.random(view.shape) < 0.04 * has_gaps] = np.nan
            view[number : N * lacks_rows : 7] = np.nan
        return cls(train, test, known, new, has_gaps)

    def by_formula(self, model):
        if isinstance(model, ManifoldCCA) or model.c == "auto" or self.has_gaps:
            return None
        if isinstance(model, KTCCA) and len(self.train) > 2:
            return None
        sites = self.known.get("confounds", np.zeros(N)), self.new.get("confounds", np.zeros(N_NEW))
        weights = self.known.get("sample_weight", np.ones(N))
        settings = model.kernel, model.c, weights, *sites, isinstance(model, KGCCA)
        return dense.cohort_scores(self.train, self.test, *settings)


def _search(model, views, options):
    grid = {"n_neighbors": [8, 14]} if isinstance(model, ManifoldCCA) else {"c": [0.05, 0.9]}
    search = GridSearchCV(clone(model).set_params(scale=False), grid, cv=3, refit=False)
    return search.fit(views, **options).cv_results_["mean_test_score"]


TOOLS = [
    _search,
    lambda model, views, options: cross_validate(model, views, cv=3, **options)["test_score"],
    lambda model, views, options: (
        permutation_test(model, views, n_permutations=19, **options).pvalues
    ),
    lambda model, views, options: np.vstack(
        _arrays(bootstrap(model, views, n_resamples=4, confidence=0.5, **options).high)
    ),
]


def check_a_multi_view_model(seed, folder):
    rng = np.random.default_rng([20, seed])
    model, name = clone(MODELS[seed % len(MODELS)]), list(CONTAINERS)[seed % len(CONTAINERS)]
    cohort = Cohort.drawn(rng, int(rng.integers(2, 4)))
    model.set_params(missing="allow" if np.isnan(np.hstack(cohort.train)).any() else "error")
    train, test = (CONTAINERS[name](own, folder) for own in (cohort.train, cohort.test))
    plain = clone(model).fit(cohort.train, **cohort.known)
    distmv.save(clone(model).fit(train, **cohort.known), folder / "model")
    loaded = distmv.load(folder / "model")
    if (expected := cohort.by_formula(model)) is not None:
        scores = _arrays(loaded.transform(test, **cohort.new))
        assert_same_scores(scores, expected, atol=0.01, up_to_sign=True)
    for method, may_flip in (("transform", name == "sparse"), ("predict", False)):
        found = _arrays(getattr(loaded, method)(test, **cohort.new))
        expected = getattr(plain, method)(cohort.test, **cohort.new)
        assert_same_scores(found, expected, atol=0.01, up_to_sign=may_flip)
    tool = TOOLS[rng.integers(len(TOOLS))]
    expected = tool(model, cohort.train, cohort.known)
    np.testing.assert_allclose(tool(model, train, cohort.known), expected, atol=0.01)


def check_nca(seed, folder):
    rng, y = np.random.default_rng([21, seed]), np.arange(N + N_NEW) % 3
    X = rng.normal(size=(len(y), 4)) + 2 * np.eye(4)[y]
    model = (NCAClassifier, NeighborhoodComponentsAnalysis)[seed // 8 % 2](2, random_state=0)
    options = {"sample_weight": rng.uniform(0.5, 3, N)} if rng.random() < 0.5 else {}
    if rng.random() < 0.5:
        X[rng.random(X.shape) < 0.04] = np.nan
        model.set_params(missing="allow", class_weight="balanced")
    name = [name for name in CONTAINERS if name not in ("xarray", "dict", "mudata")][seed % 7]
    (train,), (test,) = (CONTAINERS[name]([rows], folder) for rows in (X[:N], X[N:]))
    expected = clone(model).fit(X[:N], y[:N], **options).transform(X[N:])
    distmv.save(clone(model).fit(train, y[:N], **options), folder / "model")
    found = np.asarray(distmv.load(folder / "model").transform(test))
    distances = [np.linalg.norm(own[:, None] - own, axis=2).ravel() for own in (found, expected)]
    assert np.corrcoef(distances)[0, 1] > 0.99
    search = GridSearchCV(model, {"alpha": [0.01, 1.0]}, cv=3, refit=False)
    options |= {"groups": rng.permutation(N) // 3} if rng.random() < 0.5 else {}
    scores = [search.fit(own, y[:N], **options).best_score_ for own in (train, X[:N])]
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


def _seeds(n_quick, total):
    return [
        *range(n_quick),
        *[pytest.param(s, marks=pytest.mark.slow) for s in range(n_quick, total)],
    ]


@pytest.mark.parametrize("seed", _seeds(10, 40))
def test_multi_view_models(seed, tmp_path):
    check_a_multi_view_model(seed, tmp_path)


@pytest.mark.parametrize("seed", _seeds(2, 14))
def test_nca(seed, tmp_path):
    check_nca(seed, tmp_path)


@pytest.mark.parametrize("seed", [73, 77, 83, 87, 93, 97])  # these have lazy containers
def test_on_a_cluster(seed, cluster, tmp_path):
    check_a_multi_view_model(seed, tmp_path)


def test_nca_on_a_cluster(cluster, tmp_path):
    check_nca(20, tmp_path)
