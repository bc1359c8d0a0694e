"""The iterative solver, wide linear views, adaptive landmarks and checkpoints of passes."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_kernels

import distmv
from distmv._blocks import runner
from distmv._cca import plan
from distmv._cca.solvers import stopping
from distmv.model_selection import GridSearchCV, _splitting, cross_val_score
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import assert_same_scores, chunkings, curved_views, lazy

TRAIN, TEST = curved_views(600, n_views=4), curved_views(200, seed=1, n_views=4)


def both(model, views):
    return [clone(model).set_params(solver=name).fit(views) for name in ("iterative", "nystroem")]


@pytest.fixture
def small_start(monkeypatch):
    """Gives test-sized data a sample that is a small part of it, and passes that are not cheap."""
    monkeypatch.setattr(plan, "_LEAST_START_ROWS", 100)
    monkeypatch.setattr(stopping, "_CHEAP_PASS_WORK", 0)


@pytest.mark.parametrize("kind", [KCCA, KGCCA])
@pytest.mark.parametrize("n_views", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf"},
        {"kernel": "laplacian", "c": 1.0},
        {"kernel": "laplacian", "c": 0.0},
        {"kernel": "poly"},
        {"kernel": "linear"},
        {"kernel": lambda x, y: np.exp(-np.abs(x[:, None] - y).sum(axis=2))},
    ],
)
def test_it_reaches_the_direct_solution(kind, n_views, options):
    ours, direct = both(kind(2, rank=80, **options), TRAIN[:n_views])
    assert ours.solver_ == "iterative"
    assert_same_scores(*[m.transform(TEST[:n_views]) for m in (ours, direct)], atol=2e-3)
    np.testing.assert_allclose(ours.correlations_, direct.correlations_, atol=1e-5)


def test_precomputed_and_indefinite_kernels():
    grams = [pairwise_kernels(view, metric="laplacian") for view in TRAIN[:2]]
    ours, direct = both(KCCA(2, kernel="precomputed", rank=80), grams)
    assert_same_scores(ours.transform(grams), direct.transform(grams), atol=2e-3)
    with pytest.warns(UserWarning, match="indefinite"):
        ours, direct = both(KCCA(2, kernel="sigmoid", gamma=2, coef0=0, rank=80), TRAIN[:2])
    assert_same_scores(ours.transform(TEST[:2]), direct.transform(TEST[:2]), atol=2e-3)


def test_ktcca_in_its_subspaces_is_as_good():
    ours, direct = both(KTCCA(2, kernel="laplacian", rank=120, c=0.9), TRAIN[:3])
    assert ours.cp_fit_ > 0.97 * direct.cp_fit_


@pytest.mark.usefixtures("small_start")
def test_long_data_takes_few_passes_and_unit_variance():
    views = [v.astype("float32") for v in curved_views(30_000, n_views=2)]
    ours, direct = both(KCCA(4, kernel="laplacian", rank=100), views)
    assert ours.n_passes_ <= 3
    assert ours.score(views) == pytest.approx(direct.score(views), abs=2e-3)
    assert ours.score(views) == pytest.approx(ours.correlations_.mean(), abs=2e-3)
    np.testing.assert_allclose(ours.transform(views)[0].std(axis=0), 1, atol=0.01)


@pytest.mark.parametrize("rank", [200, 500])
def test_few_rows_for_each_landmark(rank, monkeypatch):
    monkeypatch.setattr(plan, "_WIDEST_COVARIANCE", 100)
    ours, direct = both(KCCA(3, kernel="laplacian", rank=rank), TRAIN[:2])
    assert_same_scores(*[m.transform(TEST[:2]) for m in (ours, direct)], 0.01, up_to_sign=True)


@settings(max_examples=5)
@given(chunkings(600), chunkings(600))
def test_chunks_change_nothing(first, second):
    model = KCCA(2, kernel="laplacian", rank=60, solver="iterative")
    views = [da.from_array(v, (c, -1)) for v, c in zip(TRAIN, (first, second), strict=False)]
    expected = clone(model).fit(TRAIN[:2]).transform(TEST[:2])
    assert_same_scores(model.fit(views).transform(TEST[:2]), expected)


def test_it_warns_if_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(stopping, "MOST_PASSES", 1)
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 passes"):
        KCCA(solver="iterative").fit(wide_views(300, 2000))


def wide_views(n_rows, width, seed=0):
    """The signal lies in a few columns of small variance."""
    rng = np.random.default_rng(seed)
    z, X = rng.normal(size=(n_rows, 1)), rng.standard_normal((n_rows, width), "float32")
    X[:, :5] = 0.1 * (z + 0.3 * X[:, :5])
    return [X, z + 0.3 * rng.normal(size=(n_rows, 3))]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_wide_linear_view_is_solved_on_its_columns(layout, monkeypatch):
    monkeypatch.setattr(plan, "_WIDEST_COVARIANCE", 200)
    monkeypatch.setattr(plan, "_AUTO_EXACT_WORK", 0)
    X, Y = wide_views(2500, 300)
    X[:, 5:] *= np.abs(X[:, 5:]) > 1
    model = KCCA(c=0.1).fit([layout(X), Y])
    exact = KCCA(c=0.1, solver="exact").fit([X, Y])
    assert (model.solver_, model.plan([X, Y]).ranks) == ("iterative", [300, 3])
    assert_same_scores(model.transform([X, Y]), exact.transform([X, Y]), 0.01, up_to_sign=True)


@pytest.mark.slow
def test_there_is_no_step_at_4096_columns():
    (X, Y), (new_X, new_Y) = wide_views(7000, 4100), wide_views(1000, 4100, seed=1)
    wider, narrower = (
        KCCA(c=0.9).fit([X[:, :width], Y]).score([new_X[:, :width], new_Y])
        for width in (4100, 4090)
    )
    assert wider == pytest.approx(narrower, abs=0.01)
    assert wider > 0.85


def clustered_views(n_rows, seed):
    """All that the views share is three far clusters of 25 rows each."""
    rng = np.random.default_rng(seed)
    views = list(rng.normal(size=(2, n_rows, 6)))
    for cluster, rows in enumerate(rng.choice(n_rows, (3, 25), replace=False)):
        for view in views:
            view[rows] = 0.3 * view[rows] + 12 * np.eye(6)[cluster]
    return views


@pytest.mark.parametrize("solver", ["nystroem", "iterative"])
@pytest.mark.parametrize("seed", range(3))
def test_landmarks_reach_rare_clusters(solver, seed):
    model = KCCA(3, kernel="rbf", rank=150, solver=solver, random_state=seed)
    assert model.fit(clustered_views(20_000, seed)).score(clustered_views(20_000, 9)) > 0.95


def test_lone_outliers_get_no_landmarks():
    views = curved_views(5000)
    views[0][:200] += 50 * np.random.default_rng(0).normal(size=(200, 3))
    assert KCCA(kernel="rbf", rank=50, solver="nystroem").fit(views).n_passes_ == 2


@pytest.mark.parametrize("n_listed", [10**6, 100])
def test_candidates_share_the_passes_of_a_search(n_listed, monkeypatch):
    monkeypatch.setattr(_splitting, "_MOST_LISTED_ROWS", n_listed)
    grid = {"c": [0.01, 0.5, 0.99], "latent_dimensions": [1, 3]}
    model = KCCA(kernel="laplacian", gamma=0.5, rank=60)
    ours, direct = (
        GridSearchCV(clone(model).set_params(solver=name), grid, cv=3).fit(lazy(TRAIN[:2]))
        for name in ("iterative", "nystroem")
    )
    scores = [search.cv_results_["mean_test_score"] for search in (ours, direct)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_folds_from_row_numbers_equal_the_same_folds_listed(monkeypatch):
    monkeypatch.setattr(_splitting, "_MOST_LISTED_ROWS", 100)
    fold_of = _splitting.ShuffledFolds(600, 4, 0).read(slice(0, 600))
    splits = [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(4)]
    assert [len(test) for _, test in splits] == [150] * 4
    model = KCCA(kernel="rbf")
    np.testing.assert_allclose(
        cross_val_score(model, lazy(TRAIN[:2]), cv=4), cross_val_score(model, TRAIN[:2], cv=splits)
    )


def test_the_plan_for_a_billion_rows_counts_its_tasks(tmp_path):
    import zarr

    shape = {"shape": (10**9, 100), "chunks": (40_000, 100), "dtype": "float32"}
    views = [zarr.create_array(tmp_path / name, **shape) for name in "ab"]
    planned = KCCA(10, kernel="rbf").plan(views)
    assert (planned.solver, planned.ranks) == ("iterative", [2000, 2000])
    assert planned.tasks <= 20_000


def test_a_task_may_read_a_run_of_blocks(monkeypatch, small_blocks, tmp_path):
    distmv.write_views(tmp_path / "views", TRAIN[:2])
    monkeypatch.setattr(runner, "MOST_TASKS_IN_A_PASS", 3)
    model = KCCA(2, kernel="laplacian", rank=60, solver="iterative")
    expected = clone(model).fit(TRAIN[:2]).transform(TEST[:2])
    assert_same_scores(
        model.fit(distmv.open_views(tmp_path / "views")).transform(TEST[:2]), expected
    )


@pytest.mark.parametrize(
    "model",
    [
        KCCA(2, kernel="laplacian", rank=60, solver="iterative"),
        KGCCA(2, kernel="rbf", rank=60, solver="nystroem"),
        KTCCA(kernel="rbf", rank=60, solver="iterative"),
        ManifoldCCA(solver="landmark", n_landmarks=200),
        ManifoldCCA(),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_a_fit_resumes_from_its_checkpoint(model, tmp_path):
    reads, most = [], np.inf

    def counted(block):
        reads.append(1)
        if len(reads) > most:
            raise KeyboardInterrupt
        return block

    views = [da.from_array(TRAIN[0]).map_blocks(counted, meta=TRAIN[0]), *TRAIN[1:3]]
    expected = clone(model).fit(views, checkpoint=tmp_path / "whole").correlations_
    n_whole, reads[:] = len(reads), []
    resumed = clone(model).fit(views, checkpoint=tmp_path / "whole").correlations_
    assert len(reads) < n_whole or model.solver == "landmark"
    np.testing.assert_array_equal(resumed, expected)

    most, reads[:] = n_whole - 1, []
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(views, checkpoint=tmp_path / "cut")
    most = np.inf
    resumed = clone(model).fit(views, checkpoint=tmp_path / "cut").correlations_
    np.testing.assert_array_equal(resumed, expected)
    with pytest.raises(ValueError, match="other data"):
        clone(model).fit([2 * view for view in TRAIN[:3]], checkpoint=tmp_path / "cut")
