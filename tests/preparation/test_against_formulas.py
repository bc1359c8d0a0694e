"""Weights, confounds and absent views, in every model and solver."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import distmv
from distmv._cca.criteria import tensor
from distmv.metrics import correlations
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.nonparametric import dense
from tests.samples import assert_same_scores, curved_views, lazy

N = 90
RNG = np.random.default_rng(0)
SITES = np.array(["a", "b", "c"])[RNG.integers(3, size=N + 30)]
WEIGHTS = RNG.integers(4, size=N)
SHIFTED = [
    view + (SITES[:, None] == np.unique(SITES)) @ RNG.normal(size=(3, view.shape[1]))
    for view in curved_views(N + 30, n_views=3)
]
TRAIN, TEST = [view[:N] for view in SHIFTED], [view[N:] for view in SHIFTED]
SOLVERS = ["exact", "nystroem", "iterative", "randomized"]


def without_rows(views):
    """Each view lacks another fifth of the rows, and some rows have only one view."""
    places = np.arange(len(views[0]))[:, None]
    return [
        np.where((places % 5 == i) | ((places % 15 == 3) & (i > 0)), np.nan, view)
        for i, view in enumerate(views)
    ]


@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("kind", "kernel"), [(KCCA, "linear"), (KCCA, "rbf"), (KGCCA, "rbf")])
def test_all_three_together_equal_the_dense_formula(kind, kernel, solver, absent):
    train, weights = without_rows(TRAIN) if absent else TRAIN, WEIGHTS + 0.5
    expected = dense.cohort_scores(
        train, TEST, kernel, 0.2, weights, SITES[:N], SITES[N:], kind is KGCCA
    )
    model = kind(2, c=0.2, kernel=kernel, gamma=0.3, solver=solver, missing="allow")
    model.fit(train, confounds=SITES[:N], sample_weight=weights)
    actual = model.transform(TEST, confounds=SITES[N:])
    assert_same_scores(actual, expected, atol=2e-3, up_to_sign=True)
    scores = model.transform(train, confounds=SITES[:N])
    expected = model.score(train, confounds=SITES[:N], sample_weight=weights)
    assert model.correlations_.mean() == pytest.approx(expected, abs=1e-4)
    np.testing.assert_array_equal(np.isnan(scores[1][:, 0]), np.isnan(train[1][:, 0]))


MODELS = [
    *[KCCA(2, c=None, scale=True, solver=solver) for solver in ("exact", "iterative")],
    *[KCCA(2, c=None, kernel="rbf", gamma=0.3, scale=True, solver=s) for s in SOLVERS[:3]],
    KGCCA(2, c=0.1, kernel="poly", gamma=0.3),
    *[KTCCA(1, c=0.5, kernel="rbf", gamma=0.3, solver=s, tol=1e-13) for s in SOLVERS[:2]],
    ManifoldCCA(2, scale=False),
    ManifoldCCA(2, scale=False, method="lle"),
]


@pytest.mark.parametrize("with_confounds", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_whole_weight_is_that_many_copies(model, with_confounds):
    weights = WEIGHTS + (model.solver in ("nystroem", "iterative"))  # landmarks are a sample
    copies = np.repeat(np.arange(N), weights)
    sites, new = (SITES[:N], {"confounds": SITES[N:]}) if with_confounds else (None, {})
    copied = clone(model).fit(
        [view[copies] for view in TRAIN], confounds=sites[copies] if with_confounds else None
    )
    weighted = clone(model).fit(TRAIN, confounds=sites, sample_weight=weights)
    assert_same_scores(weighted.transform(TEST, **new), copied.transform(TEST, **new), atol=2e-3)
    given = [TEST[0], None, TEST[2]]
    assert_same_scores(weighted.predict(given, **new), copied.predict(given, **new), atol=2e-3)


def test_a_streamed_tensor_equals_the_exact_one(monkeypatch):
    views = without_rows(curved_views(1500, n_views=3))
    options = {"confounds": np.arange(1500) % 3, "sample_weight": 1 + np.arange(1500) % 4}
    model = KTCCA(c=0.5, missing="allow")
    expected = model.fit_transform(views, **options)
    monkeypatch.setattr(tensor, "CRITERION_SAMPLE_BYTES", 1)
    assert_same_scores(model.fit_transform(views, **options), expected, atol=1e-3)


def patchy(views, seed=0):
    rng = np.random.default_rng(seed)
    return [np.where(rng.random(view.shape) < 0.08, np.nan, view) for view in views]


DEFAULTS = [
    KCCA(2),
    KCCA(2, kernel="rbf"),
    KGCCA(2, kernel="rbf", solver="iterative", rank=40),
    KTCCA(kernel="rbf", solver="nystroem", rank=40),
    ManifoldCCA(2),
    ManifoldCCA(2, solver="landmark", n_landmarks=70),
]


@pytest.mark.parametrize("model", DEFAULTS, ids=repr)
def test_lazy_rows_and_a_saved_model_give_the_same(model, small_blocks, tmp_path):
    train, test = (without_rows(patchy(views)) for views in (TRAIN, TEST))
    clinic = pd.DataFrame(
        {"site": SITES, "age": np.linspace(20, 80, N + 30)[RNG.permutation(N + 30)]}
    )
    known, new = clinic[:N], clinic[N:].iloc[:, ::-1]
    model = clone(model).set_params(missing="allow")
    eager = clone(model).fit(train, confounds=known, sample_weight=WEIGHTS + 1)
    model.fit(lazy(train, 25), confounds=known, sample_weight=da.from_array(WEIGHTS + 1, 40))
    distmv.save(model, tmp_path / "model")
    loaded = distmv.load(tmp_path / "model")
    assert loaded.confound_names_in_ == ["site", "age"]
    for method in ("transform", "predict"):
        expected = getattr(eager, method)(test, confounds=new)
        actual = getattr(loaded, method)(lazy(test, 7), confounds=new)
        assert isinstance(actual[0], da.Array)
        assert_same_scores(actual, expected, atol=1e-4)
    assert eager.score(test, confounds=new) > 0.2


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_sparse_views_give_the_dense_result(kernel, solver):
    train, test = ([np.where(abs(v) < 0.3, 0, v) for v in patchy(own)] for own in (TRAIN, TEST))
    model = KCCA(2, c=None, kernel=kernel, scale=True, solver=solver, missing="allow")
    found = [
        model.fit(list(map(form, train)), confounds=SITES[:N], sample_weight=WEIGHTS).transform(
            list(map(form, test)), confounds=SITES[N:]
        )
        for form in (np.asarray, sp.csr_array)
    ]
    assert_same_scores(*found, atol=1e-4, up_to_sign=True)


def test_a_wide_sparse_view_stays_sparse(monkeypatch):
    rng = np.random.default_rng(0)
    wide = sp.random_array((300, 50_000), density=2e-3, format="csr", rng=rng)
    wide = sp.hstack([wide, sp.csr_array(5 * (hidden := rng.normal(size=(300, 1))))], format="csr")
    wide.data[::50] = np.nan
    monkeypatch.setattr(sp.csr_array, "toarray", _only_small(sp.csr_array.toarray))
    views, sites = [wide, hidden + 0.1 * rng.normal(size=(300, 2))], np.arange(300) % 3
    model = KCCA(c=0.9, scale=False, solver="iterative", missing="allow")
    assert correlations(model.fit_transform(views, confounds=sites))[0] > 0.9


def _only_small(toarray):
    def checked(matrix, *arguments, **options):
        assert np.prod(matrix.shape) < 2e6
        return toarray(matrix, *arguments, **options)

    return checked


@pytest.mark.parametrize("solver", ["exact", "nystroem"])
def test_a_precomputed_kernel_may_lack_rows(solver):
    train = without_rows(TRAIN)

    def gram(rows, reference):
        return np.exp(-0.3 * np.square(rows[:, None] - reference).sum(axis=2))

    options = {"c": 0.2, "solver": solver, "missing": "allow"}
    named = KCCA(2, kernel="rbf", gamma=0.3, **options).fit(train)
    model = KCCA(2, kernel="precomputed", **options).fit(list(map(gram, train, train)))
    assert_same_scores(model.transform(list(map(gram, TEST, train))), named.transform(TEST), 1e-3)
