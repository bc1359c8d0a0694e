"""What a cohort's confounds and gaps must not do to its result."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from distmv.model_selection import GridSearchCV, cross_val_score, cross_validate
from distmv.model_selection._permutation import permutation_test
from distmv.nonparametric import KCCA, ManifoldCCA
from tests.samples import assert_same_scores, lazy

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")


def cohort(n_rows, seed, signal=0.0, effect=1.0, patchy=0.0):
    """Two views with curved effects of age and shifts by site. The same rows are patchy in both."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    clinic = pd.DataFrame(
        {"age": rng.uniform(20, 80, n_rows), "site": rng.choice(list("abcd"), n_rows)}
    )
    age = (clinic[["age"]].to_numpy() - 50) / 15
    causes = effect * np.hstack([age, age**2, pd.get_dummies(clinic["site"])])
    factors = np.hstack([causes, signal * rng.normal(size=(n_rows, 1))])
    views = [factors @ fixed.normal(size=(7, 12)) + rng.normal(size=(n_rows, 12)) for _ in "ab"]
    is_patchy = rng.random((n_rows, 1)) < patchy
    return [np.where(is_patchy & (rng.random(v.shape) < 0.5), np.nan, v) for v in views], clinic


def held_out(model, **settings):
    (train, known), (test, new) = cohort(600, 0, **settings), cohort(4000, 1, **settings)
    return model.fit(train, confounds=known).score(test, confounds=new)


MODELS = [KCCA(missing="allow"), KCCA(kernel="rbf", missing="allow"), ManifoldCCA(missing="allow")]


@pytest.mark.parametrize("patchy", [0, 0.3])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_views_that_share_only_confounds_share_nothing(model, patchy):
    assert abs(held_out(model, patchy=patchy)) < 0.05


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_a_signal_is_found_as_without_confounds(model):
    clean = model.fit(cohort(600, 0, 0.5, 0)[0]).score(cohort(4000, 1, 0.5, 0)[0])
    assert held_out(model, signal=0.5) == pytest.approx(clean, abs=0.03)


def test_gaps_are_filled_from_the_other_columns():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(3000, 1))
    views = [hidden + 0.3 * rng.normal(size=(3000, 3)) for _ in "ab"]
    gappy = [np.where(rng.random(view.shape) < 0.1, np.nan, view) for view in views]
    assert KCCA(missing="allow").fit(gappy).score(gappy) > KCCA().fit(views).score(views) - 0.01


def test_predict_fills_in_an_absent_view_with_its_confounds():
    (first, second), clinic = cohort(500, 0, signal=1)
    lacking = np.where(np.arange(500)[:, None] < 200, np.nan, second)
    model = KCCA(missing="allow").fit([first, lacking], confounds=clinic)
    estimate = model.predict([first, lacking], confounds=clinic)[1]
    design = np.column_stack(
        [first, clinic["age"], clinic["age"] ** 2, pd.get_dummies(clinic["site"])]
    )
    by_regression = design @ np.linalg.lstsq(design[200:], second[200:])[0]
    errors = [np.mean((own - second)[:200] ** 2) for own in (estimate, by_regression)]
    assert errors[0] < errors[1] < 0.3 * second.var()
    restored = model.inverse_transform(model.transform([first, lacking], confounds=clinic))[1]
    np.testing.assert_array_equal(np.isnan(restored), np.isnan(lacking))


def test_a_column_that_is_a_confound_is_left_no_weight():
    views, clinic = cohort(300, 0, signal=1)
    expected = KCCA(c=0.1, scale=True).fit_transform(views, confounds=clinic)
    wider = [np.c_[view, clinic["age"], np.full(300, 0.1)] for view in views]
    assert_same_scores(KCCA(c=0.1, scale=True).fit_transform(wider, confounds=clinic), expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.astype({"site": "category"}),
        lambda frame: frame.assign(
            age=pd.Timestamp(2000, 1, 1) + pd.to_timedelta(frame["age"], "D")
        ),
        lambda frame: dd.from_pandas(frame, 3),
        lambda frame: dict(frame.items()),
        pl.from_pandas,
    ],
)
def test_confounds_in_any_container(form):
    views, clinic = cohort(120, 0, signal=1)
    expected = KCCA(c=0.1).fit_transform(views, confounds=clinic)
    assert_same_scores(KCCA(c=0.1).fit_transform(views, confounds=form(clinic)), expected)


def test_a_new_category_gets_the_average_effect():
    views, clinic = cohort(200, 0, signal=1)
    model = KCCA(c=0.1).fit(views, confounds=clinic["site"])
    by_site = [model.transform(views, confounds=[site] * 200)[0] for site in "abcd"]
    with pytest.warns(UserWarning, match="category 'e'.*average effect"):
        scores = model.transform(views, confounds=["e"] * 200)[0]
    shares = clinic["site"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(scores, np.average(by_site, axis=0, weights=shares), atol=1e-9)


def test_the_size_of_the_weights_does_not_sway_the_tuning():
    views, weights = cohort(150, 0, 0.4, 0)[0], 1 + np.arange(150) % 3
    expected = KCCA(2).fit_transform(views, sample_weight=weights)
    assert_same_scores(KCCA(2).fit_transform(views, sample_weight=weights / 1000), expected)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: make_pipeline(FunctionTransformer(), m)])
def test_each_fold_learns_from_its_own_rows(wrap):
    (views, clinic), weights = cohort(150, 0, 0.7, patchy=0.3), 1 + np.arange(150) % 3
    model, parts = KCCA(2, c=0.1, missing="allow"), (np.arange(100), np.arange(100, 150))

    def rows(numbers):
        options = {"confounds": clinic.iloc[numbers], "sample_weight": weights[numbers]}
        return [view[numbers] for view in views], options

    (train, known), (test, new) = map(rows, parts)
    expected = model.fit(train, **known).score(test, **new)
    found = cross_validate(wrap(model), views, confounds=clinic, sample_weight=weights, cv=[parts])
    assert found["test_score"][0] == pytest.approx(expected, abs=1e-4)


def test_a_search_passes_confounds_on():
    views, clinic = cohort(300, 0)
    assert cross_val_score(KCCA(), views).mean() > 0.9
    search = GridSearchCV(KCCA(), {"c": [0.1, 0.9]}).fit(views, confounds=clinic)
    assert abs(search.best_score_) < 0.2
    best = search.best_estimator_
    assert search.score(views, confounds=clinic) == best.score(views, confounds=clinic)
    assert_same_scores(
        search.predict(views, confounds=clinic), best.predict(views, confounds=clinic)
    )


def changed(table, place, value):
    table = table.copy()
    table[place] = value
    return table


(A, B), CLINIC = cohort(60, 0, signal=1)
NAMED = pd.DataFrame(changed(B, np.s_[:, 1], np.nan)).add_prefix("gene")


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        ([A, np.nan * B], {}, "view 1 has no observed value"),
        ([A, NAMED], {}, "Column 'gene1' of view 1 has no observed value"),
        (
            [changed(A, np.s_[:30], np.nan), changed(B, np.s_[30:], np.nan)],
            {},
            "view 0 and view 1 have no row in common",
        ),
        ([A, changed(B, (3, 2), np.inf)], {}, "view 1 contains infinity at row 3, column 2"),
        ([A, B], {"confounds": CLINIC.mask(CLINIC == "b")}, "'site' has a missing value"),
        ([A, B], {"confounds": changed(np.ones(60), 4, np.nan)}, "missing value.* at row 4"),
        ([pd.DataFrame(A), B], {"confounds": CLINIC[::-1]}, "indexes of .* differ"),
        ([A, B], {"confounds": CLINIC[1:]}, "60 rows but the confound 'age' has 59"),
        ([A, B], {"confounds": np.arange(60).astype(str)}, "leave nothing of 60 rows"),
        ([A, CLINIC[["age"]]], {"confounds": CLINIC}, "confounds explain all of view 1"),
        ([A, B], {"sample_weight": changed(np.ones(60), 7, -1)}, "sample_weight is -1.0 at row 7"),
        ([A, B], {"sample_weight": np.zeros(60)}, "sample_weight of 0"),
    ],
)
def test_bad_input_is_named(views, options, message):
    with pytest.raises(ValueError, match=message):
        KCCA(missing="allow").fit(views, **options)


def test_what_a_fit_needs_is_asked_for():
    for options in ({}, {"confounds": CLINIC}):
        with pytest.raises(ValueError, match=r'view 1 contains NaN at row 3.*missing="allow"'):
            KCCA().fit([A, changed(B, (3, 2), np.nan)], **options)
    model = KCCA().fit([A, B], confounds=CLINIC)
    with pytest.raises(ValueError, match=r"fitted with confounds \(age, site\)"):
        model.transform([A, B])
    with pytest.raises(ValueError, match="confounds lacks 'site'"):
        model.score([A, B], confounds=CLINIC[["age"]])
    with pytest.raises(ValueError, match="fitted without confounds"):
        KCCA().fit([A, B]).predict([A, B], confounds=CLINIC)


@pytest.mark.parametrize("absent", [0, 0.3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.slow
def test_the_permutation_test_takes_gaps(kernel, absent):
    def pvalue(seed, signal):
        views, clinic = cohort(160, seed, signal, patchy=0.3)
        views[1][: int(160 * absent)] = np.nan
        model = KCCA(c=None, kernel=kernel, scale=False, missing="allow")
        return permutation_test(model, views, confounds=clinic, n_permutations=99).pvalues[0]

    assert pvalue(0, 1) == 0.01
    assert sum(pvalue(seed, 0) <= 0.05 for seed in range(12)) <= 3


def test_rows_that_are_sorted_by_a_confound_are_no_series():
    views, clinic = cohort(400, 0)
    order = np.argsort(clinic["age"].to_numpy())
    found = cross_validate(
        KCCA(), [v[order] for v in views], confounds=clinic.iloc[order], return_indices=True
    )
    assert np.ptp(found["indices"]["test"][0]) > 300
    assert abs(found["test_score"].mean()) < 0.15


def test_a_gross_outlier_shifts_no_other_row():
    (train, known), (test, new) = cohort(400, 0, 1, patchy=0.2), cohort(1000, 1, 1)

    def error():
        model = KCCA(kernel="rbf", missing="allow").fit(train, confounds=known)
        return np.mean((model.predict([test[0], None], confounds=new)[1] - test[1]) ** 2)

    clean = error()
    train[1][7] = -9999
    assert error() < 1.05 * clean


def test_a_pipeline_is_tested_on_the_values_as_they_came():
    views, clinic = cohort(200, 0, signal=1)
    logarithm = FunctionTransformer(lambda given: [np.log(view) for view in given])
    result = permutation_test(
        make_pipeline(logarithm, KCCA()), list(np.exp(views)), confounds=clinic
    )
    assert result.correlations[0] > 0.7


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_view_that_is_absent_over_a_range_of_ages_stays_bounded(kernel):
    (train, known), (test, new) = cohort(400, 0, 1), cohort(1000, 1, 1)
    train[1][known["age"] > 55] = np.nan
    model = KCCA(kernel=kernel, missing="allow").fit(train, confounds=known)
    estimate = model.predict([test[0], None], confounds=new)[1]
    assert np.mean((estimate - test[1]) ** 2) < 1.5 * test[1].var(axis=0).mean()
    assert np.abs(model.transform(test, confounds=new)[1]).max() < 15


def test_ages_in_whole_years_are_no_categories():
    views, clinic = cohort(300, 0, 1)
    model = KCCA().fit([view[:200] for view in views], confounds=clinic["age"][:200].round())
    assert model.preparation_.regressors.size == 6


def test_sites_cannot_be_both_held_out_and_removed():
    views, site = cohort(120, 0)[0], np.arange(120) % 12
    with pytest.raises(ValueError, match="confounds is also the groups"):
        cross_val_score(KCCA(), views, confounds=site, groups=site)


@pytest.mark.slow
def test_a_shared_state_times_a_confound_is_no_second_dimension():
    def pvalue(seed):
        rng, month = np.random.default_rng(seed), np.arange(400) % 8
        views = rng.normal(size=(2, 400, 3))
        views[..., 0] += np.where(rng.random(400) < 0.15 + 0.1 * month, 3, -3)
        model = KCCA(2, c=None, kernel="rbf", scale=False)
        return permutation_test(model, list(views), confounds=month, n_permutations=99).pvalues[1]

    assert sum(pvalue(seed) <= 0.05 for seed in range(10)) <= 2


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_cohort_on_a_cluster(kernel, cluster, small_blocks):
    views, clinic = cohort(300, 0, 1, patchy=0.3)
    options = {"confounds": clinic, "sample_weight": 1 + np.arange(300) % 3}
    model = KCCA(c=0.5, kernel=kernel, scale=False, solver="nystroem", rank=40, missing="allow")
    expected = model.fit_transform(views, **options)
    assert_same_scores(model.fit_transform(lazy(views), **options), expected)
