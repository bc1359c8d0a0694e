import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from distmv.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score
from distmv.neighbors import NCAClassifier, NeighborhoodComponentsAnalysis
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import curved_views, lazy, quiet_signal

VIEWS = curved_views(150, n_views=3)
FOLDS = KFold(3, shuffle=True, random_state=1)
GRID = {"c": [0.05, [0.9, 0.1, 0.5]], "latent_dimensions": [1, 2]}
MODELS = {
    "linear": KCCA(),
    "linear, scaled": KCCA(scale=True),
    "exact": KCCA(kernel="rbf"),
    "landmarks": KGCCA(kernel="rbf", gamma=0.3, solver="nystroem"),
    "landmarks, data-driven": KCCA(kernel="rbf", solver="nystroem", rank=8),
    "sketch": KCCA(kernel="poly", solver="randomized", rank=8),
    "tensor": KTCCA(kernel="rbf"),
    "graph": ManifoldCCA(),
}


def plain_loop(model, params, views, cv):
    return [
        clone(model)
        .set_params(**params)
        .fit([v[np.sort(train)] for v in views])
        .score([v[test] for v in views])
        for train, test in cv.split(views[0])
    ]


def split_scores(search):
    return np.array([search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)]).T


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "cv", [FOLDS, ShuffleSplit(2, test_size=0.3, train_size=0.6, random_state=0)]
)
def test_equals_a_plain_loop(name, cv):
    search = GridSearchCV(MODELS[name], GRID, cv=cv).fit(VIEWS)
    expected = [plain_loop(MODELS[name], p, VIEWS, cv) for p in search.cv_results_["params"]]
    np.testing.assert_allclose(split_scores(search), expected, atol=2e-5)
    sizes = search.cv_results_["param_latent_dimensions"]
    rivals = sizes == search.best_params_["latent_dimensions"]
    assert search.best_index_ == np.where(rivals, np.mean(expected, axis=1), -1).argmax()
    best = clone(MODELS[name]).set_params(**search.best_params_).fit(VIEWS)
    assert search.score(VIEWS) == pytest.approx(best.score(VIEWS))
    assert len(pd.DataFrame(search.cv_results_)) == 4


@pytest.mark.parametrize("name", ["exact", "landmarks", "landmarks, data-driven", "graph"])
def test_lazy_folds_of_large_data_on_a_cluster(name, cluster, monkeypatch):
    monkeypatch.setattr("distmv.model_selection._evaluate._SMALL_DATA_BLOCKS", 0)
    scores = cross_val_score(MODELS[name], lazy(VIEWS), cv=FOLDS)
    np.testing.assert_allclose(scores, plain_loop(MODELS[name], {}, VIEWS, FOLDS), atol=2e-5)


def test_candidates_run_on_the_workers(cluster):
    search = GridSearchCV(KCCA(), GRID, scoring=lambda model, views: os.getpid()).fit(VIEWS)
    assert set(split_scores(search).ravel()) <= set(cluster.run(os.getpid).values())


def test_folds_and_regularisers_add_no_pass():
    def reads(grid, cv):
        seen = []
        views = [
            view.map_blocks(lambda x: seen.append(1) or x, meta=VIEWS[0]) for view in lazy(VIEWS)
        ]
        GridSearchCV(MODELS["landmarks"], grid, cv=cv, refit=False).fit(views)
        return len(seen)

    assert reads(GRID, 5) == reads({"c": [0.1]}, 2)


@pytest.mark.parametrize("wrap", [list, lazy])
def test_precomputed_kernels_are_cut_on_both_axes(wrap, small_blocks):
    grams = [rbf_kernel(view[:60], gamma=0.3) for view in VIEWS]
    named = cross_val_score(
        KCCA(c=0.1, kernel="rbf", gamma=0.3), [view[:60] for view in VIEWS], cv=2
    )
    np.testing.assert_allclose(
        cross_val_score(KCCA(c=0.1, kernel="precomputed"), wrap(grams), cv=2), named
    )


@pytest.mark.parametrize("solver", ["exact", "nystroem"])
def test_nothing_leaks_between_folds(solver):
    views = list(np.random.default_rng(0).normal(size=(2, 600, 5)))
    model = KCCA(3, kernel="rbf", solver=solver, rank=200)
    assert (
        abs(GridSearchCV(model, {"c": [1e-3, 0.1], "gamma": [0.1, 0.5]}).fit(views).best_score_)
        < 0.08
    )


def test_an_integer_cv_shuffles_and_keeps_groups_whole():
    order = np.argsort(VIEWS[0][:, 0])
    ordered = [view[order] for view in VIEWS]
    assert cross_val_score(KCCA(kernel="rbf"), ordered, serial=False).mean() > 0.95
    subjects = np.repeat(np.arange(240), 5)
    views = list(np.random.default_rng(0).normal(size=(2, 240, 80))[:, subjects])
    assert cross_val_score(KCCA(c=0.1), views, serial=False).mean() > 0.8
    for cv in (5, GroupKFold(4)):
        assert (
            cross_val_score(KCCA(c=0.1), views, groups=da.from_array(subjects), cv=cv).mean() < 0.15
        )


def test_a_failing_candidate_is_reported_with_its_cause():
    grid = {"latent_dimensions": [5, 1]}
    with pytest.warns(
        FitFailedWarning, match="'latent_dimensions': 5}: ValueError: view 0 has rank 3"
    ):
        search = GridSearchCV(KCCA(), grid).fit(VIEWS)
    assert search.best_params_ == {"latent_dimensions": 1}
    assert np.isnan(search.cv_results_["mean_test_score"][0])
    with pytest.raises(ValueError, match=r"^view 0 has rank 3"):
        GridSearchCV(KCCA(), grid, error_score="raise").fit(VIEWS)
    with pytest.raises(ValueError, match=r"(?s)Every fit failed.*gamma must be positive"):
        GridSearchCV(KCCA(kernel="rbf"), {"gamma": [-1]}).fit(VIEWS)


def test_warnings_come_back_from_the_workers(cluster):
    with pytest.warns(UserWarning, match="'gamma': 10000.0}: With gamma"):
        GridSearchCV(KCCA(kernel="rbf"), {"gamma": [0.1, 1e4]}, cv=2).fit(VIEWS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"param_grid": {"gama": [1]}}, "Invalid parameter 'gama'"),
        ({"param_grid": {}}, "grid is empty"),
        ({"param_grid": {"c": []}}, "non-empty"),
        ({"param_grid": GRID, "cv": LeaveOneOut()}, "leave-one-out"),
        ({"param_grid": GRID, "scoring": "accuracy"}, "scoring is None or a function"),
    ],
)
def test_bad_searches_are_refused_before_any_read(settings, message):
    views = [view.map_blocks(lambda block: 1 / 0, meta=VIEWS[0]) for view in lazy(VIEWS)]
    with pytest.raises(ValueError, match=message):
        GridSearchCV(KCCA(), **settings).fit(views)


def test_randomized_search_is_seeded():
    def search(seed):
        space = {"gamma": loguniform(0.01, 1), "c": [0.1, 0.5]}
        return RandomizedSearchCV(KCCA(kernel="rbf"), space, n_iter=3, cv=2, random_state=seed).fit(
            VIEWS
        )

    assert search(0).best_params_ == search(0).best_params_ != search(1).best_params_


@pytest.mark.filterwarnings("ignore:.*10000.0}. NCA found no metric")
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_nca(wrap):
    X, y = map(wrap, quiet_signal(150))
    search = GridSearchCV(NeighborhoodComponentsAnalysis(1), {"alpha": [1e4, 1]}, cv=3).fit(X, y)
    assert search.best_params_ == {"alpha": 1}
    assert search.transform(X).shape == (150, 1)
    scoring = ["accuracy", "neg_log_loss"]
    search = GridSearchCV(
        NCAClassifier(),
        {"n_components": [1]},
        scoring=scoring,
        refit="accuracy",
        return_train_score=True,
    ).fit(X, y)
    assert search.cv_results_["mean_train_accuracy"][0] > search.best_score_ - 0.02 > 0.9
    assert np.mean(search.predict(X) == y) == pytest.approx(search.score(X, y))


def test_a_pipeline():
    pipeline = make_pipeline(NeighborhoodComponentsAnalysis(1), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [3, 9]}, cv=3)
    assert search.fit(*quiet_signal(150)).best_score_ > 0.9


def test_nested_cross_validation():
    assert cross_val_score(GridSearchCV(KCCA(), {"c": [0.1, 0.5]}, cv=2), VIEWS, cv=2).min() > 0.9


def test_a_checkpoint_tells_functions_apart_and_retries_failures(tmp_path):
    def search(factor):
        def scoring(model, views):
            return factor * model.score(views) / (model.c < 0.3 or (tmp_path / "mended").exists())

        return GridSearchCV(KCCA(), {"c": [0.1, 0.5]}, scoring=scoring).fit(
            VIEWS, checkpoint=tmp_path / "kept"
        )

    with pytest.warns(FitFailedWarning):
        search(1)
    (tmp_path / "mended").touch()
    assert np.isfinite(search(1).cv_results_["mean_test_score"]).all()
    with pytest.raises(ValueError, match="from other parameters"):
        search(-1)
