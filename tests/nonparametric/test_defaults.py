"""What a fit chooses for itself."""

import dask.array as da
import numpy as np
import pytest
import scipy.signal
import scipy.sparse as sp

import distmv
from distmv._utils.notices import ChanceWarning
from distmv.metrics import correlations
from distmv.model_selection import GridSearchCV
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import assert_same_scores, curved_views, lazy


def in_mixed_units(n_rows, seed=0, n_views=2, width=12):
    """The signal is in each view's quieter half."""
    rng = np.random.default_rng(seed)
    signal = rng.exponential(size=(n_rows, 1)) * (np.arange(width) < width // 2)
    units = np.geomspace(0.1, 300, width)
    return [(signal + rng.normal(size=(n_rows, width))) * units for _ in range(n_views)]


def with_quiet_noise(n_rows, seed=0):
    """Standardising would lift sixty columns of noise to the signal's level."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, 1))
    return [
        np.hstack(
            [signal + 0.4 * rng.normal(size=(n_rows, 2)), 0.02 * rng.normal(size=(n_rows, 60))]
        )
        for _ in "ab"
    ]


@pytest.mark.parametrize(
    "model",
    [KCCA(), KCCA(kernel="rbf"), KGCCA(), KTCCA(kernel="rbf"), ManifoldCCA()],
    ids=repr,
)
def test_the_units_of_a_column_do_not_spoil_a_fit(model):
    train, test = in_mixed_units(300, 0, 3), in_mixed_units(2000, 1, 3)
    score = model.fit(train).score(test)
    assert model.scale_ == [True] * 3
    assert score > 0.7
    assert model.cv_correlations_[0] == pytest.approx(score, abs=0.1)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_columns_stay_raw_where_that_holds_out_better(kernel):
    model = KCCA(kernel=kernel).fit(with_quiet_noise(80))
    assert model.scale_ == [False, False]
    assert model.score(with_quiet_noise(2000, 1)) > 0.85


@pytest.mark.parametrize("kind", [KCCA, KGCCA])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_chosen_values_give_the_same_fit_when_typed(kind, kernel):
    views = curved_views(150, n_views=3)
    tuned = kind(2, kernel=kernel).fit(views)
    typed = kind(2, kernel=kernel, c=tuned.c_, scale=tuned.scale_).fit(views)
    assert_same_scores(typed.transform(views), tuned.transform(views))
    assert typed.cv_correlations_ is None
    assert typed.c_ == tuned.c_


@pytest.mark.parametrize("n_rows", [200, 3500])
def test_the_choice_ignores_order_chunks_and_sparsity(n_rows):
    views = in_mixed_units(n_rows)
    order = np.random.default_rng(0).permutation(n_rows)
    expected = KCCA(2).fit(views)
    for given in ([v[order] for v in views], lazy(views, 170), list(map(sp.csr_array, views))):
        model = KCCA(2).fit(given)
        np.testing.assert_allclose(model.c_, expected.c_, rtol=1e-6)
        np.testing.assert_allclose(model.cv_correlations_, expected.cv_correlations_, atol=1e-6)


def unrelated(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "series":
        return [scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(500, 10)), 0) for _ in "ab"]
    rows = [np.repeat(rng.normal(size=(40, 15)), 5, axis=0) for _ in "ab"]
    if kind == "copies":
        return rows
    return [part + 0.1 * rng.normal(size=part.shape) for part in rows]


@pytest.mark.parametrize("kind", ["series", "copies", "subjects"])
def test_rows_that_belong_together_are_held_out_together(kind):
    groups = np.repeat(np.arange(40), 5) if kind == "subjects" else None
    serial = kind == "series" and "auto"
    with pytest.warns(ChanceWarning, match="no better than chance") as caught:
        models = [KCCA().fit(unrelated(kind, s), groups=groups, serial=serial) for s in range(10)]
    assert len(caught) >= 7
    assert np.mean([model.cv_correlations_ for model in models]) < 0.45
    if kind != "copies":
        assert KCCA().fit(unrelated(kind, 0), serial=False).cv_correlations_[0] > 0.5


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"c": 0.1}, "c"),
        ({"kernel": "rbf", "gamma": 1e-5}, "gamma"),
        ({"kernel": lambda a, b: a @ b.T}, "a callable kernel"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no better than chance")
def test_a_value_in_the_columns_units_keeps_them_and_warns(given, cause):
    views = in_mixed_units(300)
    with pytest.warns(UserWarning, match=f"100-fold.*since {cause} was given"):
        assert KCCA(**given).fit(views).scale_ == [False, False]
    assert KCCA(**given, scale=False).fit(views).scale_ == [False, False]


def test_a_search_over_c_warns_of_mixed_units():
    with pytest.warns(UserWarning, match="100-fold"):
        GridSearchCV(KCCA(), {"c": [0.1, 0.9]}, refit=False).fit(in_mixed_units(100))


def test_a_search_scores_tuned_and_typed_candidates_as_their_own_fits_do():
    views, grid = curved_views(120), ["auto", None, 0.99]
    train, test = np.arange(80), np.arange(80, 120)
    search = GridSearchCV(KCCA(2), {"c": grid}, cv=[(train, test), (test, train)]).fit(views)
    expected = [
        KCCA(2, c=c).fit([v[train] for v in views]).score([v[test] for v in views]) for c in grid
    ]
    np.testing.assert_allclose(search.cv_results_["split0_test_score"], expected, atol=1e-4)


def tanimoto(a, b):
    shared = a @ b.T
    return shared / np.maximum(a.sum(axis=1)[:, None] + b.sum(axis=1) - shared, 1e-12)


def test_a_callable_kernel_sees_the_users_values():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(200, 1))
    views = [1.0 * (hidden * rng.normal(size=30) + rng.normal(size=(200, 30)) > 0.5) for _ in "ab"]
    grams = [tanimoto(view, view) for view in views]
    expected = KCCA(2, kernel="precomputed", c=0.5).fit_transform(grams)
    assert_same_scores(KCCA(2, kernel=tanimoto, c=0.5).fit_transform(views), expected)


@pytest.mark.parametrize("kind", [KCCA, KGCCA, KTCCA])
@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_a_narrow_view_does_not_cap_the_components(kind, solver):
    rng = np.random.default_rng(0)
    hidden = rng.exponential(size=(400, 3))
    views = [hidden @ rng.normal(size=(3, 20)) + rng.normal(size=(400, 20)) for _ in "ab"]
    views.append(hidden[:, :1] + 0.3 * rng.normal(size=(400, 1)))
    by_pair = correlations(kind(3, solver=solver).fit_transform(views), by_pair=True)
    # Each of a tensor's components is a product with the outcome, so only one can be strong.
    assert by_pair.shape == (3, 3)
    assert by_pair[0, : 1 if kind is KTCCA else 3].min() > 0.7
    assert by_pair[1].max() > 0.8


def test_tensor_cca_finds_structure_and_not_single_rows():
    def views(n_rows, seed):
        rng, mix = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 2, 20))
        hidden = rng.exponential(size=(n_rows, 2))
        return [hidden @ m + 1.5 * rng.normal(size=(n_rows, 20)) for m in mix]

    assert KTCCA(2, kernel="rbf").fit(views(400, 0)).score(views(2000, 1)) > 0.7


@pytest.mark.parametrize("wrap", [list, lazy])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predictions_withstand_a_gross_outlier(kernel, wrap):
    def explained(train):
        estimate = KCCA(2, kernel=kernel).fit(wrap(train)).predict([test[0], None])[1]
        return 1 - np.mean((estimate - test[1]) ** 2) / test[1].var(axis=0).mean()

    train, test = curved_views(400), curved_views(1000, 1)
    clean = explained(train)
    train[1][7] = -9999
    assert explained(train) > clean - 0.05


def test_the_regression_uses_all_the_rows():
    views = curved_views(6000)
    model = KCCA(2, c=0.1).fit([da.from_array(view, 1000) for view in views])
    design = np.column_stack([model.transform(views)[0], np.ones(6000)])
    expected = design @ np.linalg.lstsq(design, views[1])[0]
    np.testing.assert_allclose(model.predict([views[0], None])[1], expected, atol=1e-8)


def test_a_wide_view_gets_a_strong_penalty():
    def views(n_rows, seed):
        rng = np.random.default_rng(seed)
        hidden = rng.normal(size=(n_rows, 1))
        wide = rng.normal(size=(n_rows, 1100)) + 0.08 * hidden
        return [wide, hidden + rng.normal(size=(n_rows, 5))]

    train, test = views(1300, 0), views(1000, 1)
    assert KCCA().fit(train).score(test) > KCCA(c=None, scale=False).fit(train).score(test) + 0.03


def test_what_was_chosen_is_saved(tmp_path):
    model = KCCA(2).fit(in_mixed_units(100))
    distmv.save(model, tmp_path / "model")
    loaded = distmv.load(tmp_path / "model")
    assert (loaded.c_, loaded.scale_) == (model.c_, model.scale_)
    np.testing.assert_array_equal(loaded.cv_correlations_, model.cv_correlations_)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"c": "tuned"}, {}, "c must be"),
        ({"scale": "yes"}, {}, "scale must be"),
        ({"c": 0.1}, {"serial": "no"}, "serial must be"),
        ({}, {"groups": [1, 2]}, "groups"),
    ],
)
def test_bad_arguments_are_named(given, options, message):
    with pytest.raises(ValueError, match=message):
        KCCA(**given).fit(curved_views(50), **options)


@pytest.mark.parametrize("n_rows", [1000, 6000])
def test_equal_rows_of_categories_are_not_copies(n_rows):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(n_rows, 1))
    views = [1.0 * (hidden + rng.normal(size=(n_rows, 3)) > 0) for _ in "ab"]
    model = KCCA().fit(views)
    assert model.cv_correlations_[0] == pytest.approx(model.correlations_[0], abs=0.07)


def test_one_gross_row_in_both_views_does_not_hold_out():
    views = list(np.random.default_rng(0).normal(size=(2, 203, 5)))
    views[0][7] = views[1][7] = -9999
    with pytest.warns(ChanceWarning):
        assert KCCA().fit(views).cv_correlations_[0] < 0.25


def test_far_clusters_that_the_views_share_are_no_outliers():
    rng = np.random.default_rng(0)
    centres = np.vstack([np.zeros((2950, 4)), np.repeat(100 * np.eye(2, 4), 25, axis=0)])
    views = [rng.permutation(centres) + rng.normal(size=centres.shape)]
    views.append(100.0 * (views[0] > 50) + rng.normal(size=centres.shape))
    model = KCCA(2).fit(views)
    assert model.cv_correlations_[0] > 0.8
    assert np.mean((model.predict([views[0], None])[1] - views[1]) ** 2) < 2
