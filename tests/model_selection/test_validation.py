"""`cross_validate`, the choice of a number of components, subclasses and pipelines."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from distmv._utils.notices import ChanceWarning, warn
from distmv.model_selection import GridSearchCV, cross_val_score, cross_validate, permutation_test
from distmv.nonparametric import KCCA
from tests.samples import curved_views, lazy

VIEWS = curved_views(120, n_views=3)
FOLDS = KFold(3, shuffle=True, random_state=1)
FITS = []


class Reversing(KCCA):
    def fit(self, views):
        return super().fit([views[0][::-1], *views[1:]])


class Negating(KCCA):
    def score(self, views):
        return -super().score(views)


class Cubing(KCCA):
    def transform(self, views):
        return [scores**3 for scores in super().transform(views)]


class Recording(KCCA):
    def fit(self, views, y=None, groups=None, serial="auto"):
        FITS.append((views[0][:, 0].tolist(), list(groups), serial))
        return super().fit(views)


def each(function):
    return FunctionTransformer(lambda views: [function(view) for view in views])


MODELS = {
    "one pass": KCCA(2, c=0.1),
    "thin passes": KCCA(2, c=0.1, solver="iterative"),
    "each fold": KCCA(2, c=0.1, kernel="rbf"),
    "own fit": Reversing(2, c=0.1),
    "own score": Negating(2, c=0.1),
    "own transform": Cubing(2, c=0.1),
    "pipeline": make_pipeline(each(np.tanh), KCCA(2, c=0.1)),
}


@pytest.mark.parametrize("name", MODELS)
def test_cross_validate_equals_a_plain_loop(name):
    given = lazy(VIEWS) if name in ("one pass", "pipeline") else VIEWS
    found = cross_validate(MODELS[name], given, cv=FOLDS, return_train_score=True)
    for fold, rows in enumerate(FOLDS.split(VIEWS[0])):
        train, test = ([view[part] for view in VIEWS] for part in rows)
        model = clone(MODELS[name]).fit(train)
        pairs = combinations(model.transform(test), 2)
        expected = [np.diag(np.corrcoef(a.T, b.T), 2) for a, b in pairs]
        np.testing.assert_allclose(found["test_correlations"][fold], expected, atol=1e-4)
        assert found["test_score"][fold] == pytest.approx(model.score(test), abs=1e-4)
        assert found["train_score"][fold] == pytest.approx(model.score(train), abs=1e-4)


def test_cross_validate_gives_models_and_several_scores():
    scoring = {"own": KCCA.score, "rows": lambda model, views: len(views[0])}
    found = cross_validate(
        KCCA(c=0.1), VIEWS, cv=3, scoring=scoring, return_estimator=True, return_indices=True
    )
    assert found["test_rows"].tolist() == [40] * 3
    pairs = zip(found["estimator"], found["indices"]["test"], strict=True)
    expected = [model.score([view[test] for view in VIEWS]) for model, test in pairs]
    np.testing.assert_allclose(found["test_own"], expected)


def planted(n_shared, seed, n_rows=300):
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(2, n_rows, 8))
    views[..., :n_shared] += rng.normal(size=(n_rows, n_shared)) * np.linspace(2, 1, n_shared)
    return list(views)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_shared", [0, 1, 3, 5])
def test_a_search_finds_the_planted_number_of_components(n_shared):
    grid = {"latent_dimensions": [3, 1, 2, 5, 4], "c": [0.1, 0.9]}
    for seed in range(3):
        search = GridSearchCV(KCCA(), grid).fit(planted(n_shared, seed))
        assert search.best_params_["latent_dimensions"] == max(n_shared, 1)
        assert search.cv_results_["last_holds_out"][search.best_index_] == (n_shared > 0)


def test_only_the_default_score_counts_components(tmp_path):
    def chosen(model, name="latent_dimensions", checkpoint=None, **options):
        search = GridSearchCV(model, {name: [1, 2, 3]}, cv=3, **options)
        return search.fit(planted(2, 0), checkpoint=checkpoint).best_params_[name]

    assert chosen(MODELS["pipeline"], "kcca__latent_dimensions") == 2
    assert [chosen(KCCA(c=0.1), checkpoint=tmp_path / "kept") for _ in "ab"] == [2, 2]
    assert chosen(KCCA(c=0.1), scoring=KCCA.score) == 1
    assert chosen(Negating(c=0.1)) == 3


def test_a_pipeline_gets_frames_and_can_be_tested():
    frames = [pd.DataFrame(view).add_prefix("x") for view in VIEWS]
    pipeline = make_pipeline(each(lambda frame: frame[["x1", "x0"]]), KCCA(c=0.1))
    expected = cross_val_score(KCCA(c=0.1), [view[:, :2] for view in VIEWS], cv=FOLDS)
    np.testing.assert_allclose(cross_val_score(pipeline, frames, cv=FOLDS), expected, atol=1e-6)
    assert permutation_test(MODELS["pipeline"], VIEWS, n_permutations=99).pvalues[0] < 0.05


@pytest.mark.parametrize("prefix", ["", "recording__"])
def test_every_fit_gets_its_rows_groups_and_serial(prefix):
    groups = np.array(list("abcdef") * 20)
    group_of = dict(zip(VIEWS[0][:, 0], groups, strict=True))
    model = make_pipeline(each(np.copy), Recording()) if prefix else Recording()
    FITS.clear()
    GridSearchCV(model, {f"{prefix}c": [0.1]}, cv=GroupKFold(2)).fit(
        VIEWS, groups=groups, serial=False
    )
    assert [len(rows) for rows, _, _ in FITS] == [60, 60, 120]
    assert all(given == [group_of[x] for x in rows] and not serial for rows, given, serial in FITS)


def test_a_fit_that_takes_no_groups_gets_none():
    search = GridSearchCV(Reversing(), {"c": [0.1]}, cv=2, error_score="raise")
    assert abs(search.fit(VIEWS, groups=np.arange(120) % 6, serial=False).best_score_) < 0.9


class Unlucky(KCCA):
    def fit(self, views):
        warn("Nothing holds out.", ChanceWarning)
        return super().fit(views)


def test_only_the_refit_warns_of_chance():
    with pytest.warns(ChanceWarning) as caught:
        GridSearchCV(Unlucky(), {"c": [0.1, 0.5]}, cv=2).fit(VIEWS)
    assert [str(notice.message) for notice in caught] == ["Nothing holds out."]


def test_a_shared_fit_takes_groups_and_serial():
    model, groups = KCCA(kernel="rbf"), np.arange(120) // 4
    shared = cross_val_score(model, VIEWS, groups=groups, serial=True, cv=2)
    whole = cross_validate(model, VIEWS, groups=groups, serial=True, cv=2, return_estimator=True)
    np.testing.assert_allclose(shared, whole["test_score"], atol=1e-4)
