"""The bootstrap: one pass against refits, refits against plain loops, and what it claims."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from scipy import signal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from distmv import metrics
from distmv._data.study import Study
from distmv.model_selection import GridSearchCV, bootstrap
from distmv.model_selection._stability.resamples import Buckets, interval, matching
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import lazy

FEW = {"n_resamples": 9, "confidence": 0.9}
FIXED = {"c": 0.9, "scale": True}


def cohort(n_rows=150, widths=(6, 5), seed=0):
    """The first two columns of each view follow one factor, and the third a weaker one."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(n_rows, 2))[:, [0, 0, 1]] * [2, -2, 1.2]
    return [np.pad(shared, [(0, 0), (0, w - 3)]) + rng.normal(size=(n_rows, w)) for w in widths]


def is_stable(result, view=0):
    return np.asarray((result.low[view] > 0) | (result.high[view] < 0))


def assert_same(first, second, atol=1e-4):
    for name in ("loadings", "low", "high"):
        tables = (np.vstack(getattr(result, name)) for result in (first, second))
        np.testing.assert_allclose(*tables, atol=atol)


def refitted(kind):
    """A subclass, which must go through its own `fit`."""

    class Own(kind):
        def fit(self, views, y=None, **options):
            return super().fit(views, **options)

    return Own


@pytest.mark.parametrize(
    ("kind", "widths", "parameters", "adjusted"),
    [
        (KCCA, (6, 5), {}, False),
        (KCCA, (5, 6), {"c": None, "scale": False}, True),
        (KCCA, (6, 5, 4), {"c": [0, 0.99, 1], "scale": [False, True, True]}, False),
        (KCCA, (170, 5), {"c": 0.999, "scale": True}, False),
        (KGCCA, (6, 5, 4), {"view_weights": [1, 2, 0], **FIXED}, True),
    ],
)
def test_one_pass_gives_what_refitting_does(kind, widths, parameters, adjusted):
    rng, options = np.random.default_rng(1), {}
    views = [view * rng.uniform(1, 3, view.shape[1]) + 1e4 for view in cohort(widths=widths)]
    views[0][:, -1] = 7
    if adjusted:
        options = {
            "confounds": rng.choice(["a", "b"], 150),
            "sample_weight": rng.uniform(0, 2, 150),
        }
        views[1] += 3 * (options["confounds"] == "a")[:, None]
    fast, slow = (
        bootstrap(own(2, **parameters), views, **FEW, **options) for own in (kind, refitted(kind))
    )
    assert_same(fast, slow)
    scores = fast.estimator.transform(views, confounds=options.get("confounds"))
    expected = metrics.loadings(views, scores, **options)
    np.testing.assert_allclose(np.vstack(fast.loadings), np.vstack(expected), atol=1e-6)
    assert not fast.low[0][-1].any()


def test_a_kernel_model_follows_a_plain_loop_with_its_tuned_values():
    views = cohort(80)
    result = bootstrap(KCCA(kernel="rbf"), views, **FEW)
    full, found = result.estimator, []
    buckets = Buckets.of(Study.of_views(views).views, None, False, 256, 0)
    for draw in buckets.draw(9):
        rows = [view.repeat(draw[buckets.at(slice(0, 80))], axis=0) for view in views]
        model = KCCA(kernel="rbf", c=full.c_, scale=full.scale_, gamma=full.gamma_)
        scores = model.fit_transform(rows)[0]
        sign = np.sign(np.corrcoef(scores.T, full.transform(rows)[0].T)[0, 1])
        found.append(sign * np.corrcoef(scores.T, rows[0].T)[1:, :1])
    expected = interval(result.loadings[0], np.array(found), 0.9, 80)
    np.testing.assert_allclose([result.low[0], result.high[0]], expected, atol=2e-3)


@pytest.mark.parametrize("wrap", [lazy, lambda views: list(map(sp.csr_array, views))])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_container_and_the_blocks_change_nothing(small_blocks, wrap, has_gaps):
    views, model = cohort(120), KCCA(missing="allow", **FIXED)
    if has_gaps:
        views[1][:20], views[0][::7, 1] = np.nan, np.nan
    options = {"n_resamples": 3, "confidence": 0.7}
    assert_same(bootstrap(model, wrap(views), **options), bootstrap(model, views, **options))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_cluster_changes_nothing(kernel, request):
    views, model = cohort(), KCCA(kernel=kernel, **FIXED)
    expected = bootstrap(model, views, **FEW)
    request.getfixturevalue("cluster")
    assert_same(bootstrap(model, lazy(views), **FEW), expected)


@pytest.mark.parametrize("model", [KTCCA(**FIXED), ManifoldCCA(scale=False), KCCA(missing="allow")])
def test_every_model_finds_the_carriers_and_not_the_confound(model):
    views, site = cohort(widths=(6, 5, 4)), np.arange(150) % 2
    views = [view + 5 * np.outer(site, np.arange(view.shape[1]) == 3) for view in views]
    if model.missing == "allow":
        views[1][:30], views[0][::9, 0] = np.nan, np.nan
    result = bootstrap(model, views, confounds=site, **FEW)
    scores = result.estimator.transform(views, confounds=site)
    expected = metrics.loadings(views, scores, confounds=site)
    np.testing.assert_allclose(result.loadings[0], expected[0])
    assert is_stable(result)[[0, 1, 3], 0].tolist() == [True, True, False]


def test_a_pipeline_is_given_copies_of_rows_and_a_search_is_run_once():
    views, seen = [pd.DataFrame(view).add_prefix("x") for view in cohort()], []

    def noted(tables):
        seen.append((len(tables[0]), len(tables[0].drop_duplicates())))
        return tables

    search = GridSearchCV(KCCA(scale=True), {"c": [0.1, 0.9]}, cv=2)
    result = bootstrap(make_pipeline(FunctionTransformer(noted), search), views, **FEW)
    assert {n_rows for n_rows, _ in seen} == {150}
    assert sum(n_distinct < 120 for _, n_distinct in seen) == 2 * 9
    assert_same(result, bootstrap(result.estimator[-1].best_estimator_, views, **FEW))
    assert list(result.low[0].index) == list(views[0].columns)


@pytest.mark.parametrize("kind", [KCCA, refitted(KCCA)])
def test_results_have_the_names_and_the_grid_of_the_views(kind):
    sea, rain = cohort()
    sea[:, 5] = np.nan
    grid = {"time": np.arange(150), "lat": [-10, 10], "lon": [0, 5, 9]}
    views = {"sea": xr.DataArray(sea.reshape(-1, 2, 3), grid), "rain": rain}
    result = bootstrap(kind(**FIXED), views, **FEW)
    assert result.low["sea"].dims == ("lat", "lon", "component")
    plain = bootstrap(KCCA(**FIXED), [sea[:, :5], rain], **FEW)
    expected = np.r_[plain.low[0][:, 0], np.nan]
    np.testing.assert_allclose(result.low["sea"].values.ravel(), expected, atol=1e-4)


def test_a_precomputed_kernel_has_no_loadings():
    first, second = cohort()
    model = KCCA(kernel=["precomputed", "linear"], c=0.9, scale=False)
    result = bootstrap(model, [first @ first.T, second], **FEW)
    expected = bootstrap(KCCA(c=0.9, scale=False), [first, second], **FEW)
    assert result.low[0] is None
    widths = [own.high[1] - own.low[1] for own in (result, expected)]
    np.testing.assert_allclose(*widths, atol=1e-3)


def test_intervals_hold_the_truth_about_as_often_as_they_claim():
    # The score is the difference of the first two columns, of variance 18.
    truth, holds = np.array([9, -9, 0, 0, 0, 0]) / np.sqrt(5 * 18), []
    for seed in range(100, 160):
        result = bootstrap(KCCA(c=0), cohort(200, seed=seed), serial=False, random_state=seed)
        signed = truth * np.sign(result.loadings[0][0, 0])
        holds.append((result.low[0][:, 0] <= signed) & (signed <= result.high[0][:, 0]))
    assert 0.92 <= np.mean(holds) <= 0.985


def test_copies_in_a_group_and_steps_of_a_series_add_no_evidence():
    def width(views, **options):
        result = bootstrap(KCCA(**FIXED), views, **options)
        return result.units, np.mean(result.high[0][3:] - result.low[0][3:])

    views = cohort(400)
    copies, groups = [view.repeat(4, axis=0) for view in views], np.arange(1600) // 4
    assert width(copies, groups=groups) == ("groups", pytest.approx(width(views)[1], rel=0.2))
    series = [signal.lfilter([1], [1, -0.8], view, axis=0) for view in cohort(2000)]
    # Bartlett's factor for two AR(1) series.
    expected = width(series, serial=False)[1] * np.sqrt((1 + 0.8**2) / (1 - 0.8**2))
    assert width(series) == ("blocks", pytest.approx(expected, rel=0.25))


def test_long_sorted_rows_are_dealt_as_if_shuffled():
    views = Study.of_views([np.zeros((300_000, 1))] * 2).views
    buckets = Buckets.of(views, None, False, 256, 0)
    counts = np.bincount(buckets.at(slice(0, 256_000)))
    assert counts.var() == pytest.approx(1000, rel=0.3)
    np.testing.assert_array_equal(buckets.at(slice(5, 9)), buckets.at(slice(0, 9))[5:])


def test_components_are_matched_by_order_and_sign():
    agreement = np.array([[[0.1, -0.9], [0.8, 0.2]], [[0, -0.7], [-0.3, 0.1]]])
    order, signs = matching(agreement, is_joint=False)
    assert (order.tolist(), signs.tolist()) == ([1, 0], [[-1, 1], [-1, 1]])
    assert matching(agreement, is_joint=True)[1].tolist() == [[-1, 1], [-1, -1]]


def test_resamples_that_cannot_be_fitted_are_left_out():
    views = cohort()
    views[0][1:, 5] = np.nan
    with pytest.warns(UserWarning, match="of the 19 resamples could not.*no observed value"):
        assert is_stable(bootstrap(KCCA(missing="allow", **FIXED), views, n_resamples=19))[0, 0]


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ({}, {"confidence": 95}, "confidence"),
        ({}, {"confidence": 1}, "above 0 and below 1"),
        ({}, {"confidence": 0.999}, "n_resamples of at least 999"),
        ({}, {"n_resamples": 10**9}, "the limit is 100,000"),
        ({}, {"groups": np.arange(150) % 3}, "only 3 groups"),
        ({}, {"serial": "yes"}, "serial must be"),
        ({"kernel": "precomputed"}, {}, "no columns"),
    ],
)
def test_bad_input(parameters, options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap(KCCA(**parameters), cohort(), **options)


@pytest.mark.parametrize(
    ("kind", "kernel", "form"),
    [(KCCA, "linear", np.asarray), (KGCCA, "linear", sp.csr_array), (KCCA, "rbf", np.asarray)],
)
def test_shared_kernels_give_what_refitting_does(kind, kernel, form):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(70, 2)) * [1, 0.5]
    views = [9 + shared @ rng.normal(size=(2, n)) + rng.normal(size=(70, n)) for n in (500, 300)]
    views[0][:, 3] = 2
    options = {"sample_weight": rng.integers(3, size=70)}
    options |= {"confounds": rng.integers(2, size=70)} if kernel == "linear" else {}
    model = {"c": 0.5, "kernel": kernel, "gamma": 1e-3}
    fast, slow = (
        bootstrap(own(2, **model), list(map(form, views)), **FEW, **options)
        for own in (kind, refitted(kind))
    )
    for name in ("loadings", "low", "high"):
        found, expected = (np.vstack(getattr(result, name)) for result in (fast, slow))
        np.testing.assert_allclose(found, expected, atol=5e-3)
