import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import signal, stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from distmv.model_selection import GridSearchCV, permutation_test
from distmv.model_selection._significance.pvalues import best_of
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import curved_views, lazy

UNTUNED = {"c": None, "scale": False}


class OwnFit(KCCA):
    """Its `fit` cannot be passed over, so it is tested on a split."""

    def fit(self, views, y=None, **hints):
        return super().fit(views, **hints)


both_schemes = pytest.mark.parametrize("kind", [KCCA, OwnFit])


def shared(rng, strength, n_rows=240, width=8):
    views = rng.normal(size=(2, n_rows, width))
    views[:, :, 0] = np.sqrt(1 - strength) * views[:, :, 0] + np.sqrt(strength) * rng.normal(
        size=n_rows
    )
    return views


def series(views, phi):
    return signal.lfilter([np.sqrt(1 - phi**2)], [1, -phi], views, axis=1)


def rejections(simulate, runs=30, kind=KCCA, count=1):
    """The share of runs that reject each component at the 5% level."""
    pvalues = []
    for seed in range(runs):
        views, options = simulate(np.random.default_rng(seed))
        model = kind(count, **UNTUNED)
        pvalues.append(permutation_test(model, list(views), n_permutations=99, **options).pvalues)
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


@both_schemes
def test_a_second_component_is_not_found_on_the_back_of_the_first(kind):
    first, second = rejections(lambda rng: (shared(rng, 0.8), {}), 50, kind, count=2)
    assert first > 0.95
    assert second <= 0.12


@pytest.mark.parametrize("seed", range(4))
def test_a_small_narrow_study_gets_the_p_value_of_wilks_test(seed):
    rng = np.random.default_rng(seed)
    views = shared(rng, 0.5, 30, 2) @ rng.normal(size=(2, 2, 2))
    left, right = (np.linalg.qr(view - view.mean(axis=0))[0] for view in views)
    root = np.sqrt(np.prod(1 - np.linalg.svd(left.T @ right)[1] ** 2))
    exact = stats.f.sf((1 / root - 1) * 26 / 2, 4, 52)
    result = permutation_test(KCCA(), list(views), n_permutations=4999)
    assert (result.scheme, result.units) == ("refit", "rows")
    assert result.pvalues[0] == pytest.approx(exact, rel=0.35, abs=0.005)


@pytest.mark.parametrize("c", ["auto", 0.1])
def test_a_small_wide_study_has_one_verdict_and_held_out_correlations(c):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2, 40, 300))
    views = noise + 0.4 * rng.normal(size=(40, 1)) * rng.normal(size=(2, 1, 300))
    for seed in range(3):
        assert permutation_test(KCCA(c=c), list(views), random_state=seed).pvalues[0] < 0.01
    chance = permutation_test(KCCA(c=c), list(noise))
    assert chance.pvalues[0] > 0.05
    assert abs(chance.correlations[0]) < 0.7  # on the training rows it is about 1


def test_the_best_of_several_statistics_allows_for_that_choice():
    draws = np.random.default_rng(0).random((300, 40, 6, 1))
    pvalues = np.array([best_of(statistics, np.r_[1, 1, [1 / 8] * 4])[0] for statistics in draws])
    assert 0.07 <= np.mean(pvalues <= 0.1) <= 0.14


def test_landmarks_do_not_link_unrelated_views():
    views = list(shared(np.random.default_rng(0), 0, 300, 30))
    model = KCCA(kernel="rbf", gamma=0.1, rank=40)
    assert permutation_test(model, views, n_permutations=99).pvalues[0] > 0.05


@both_schemes
def test_series(kind):
    def simulate(strength, **options):
        return lambda rng: (series(shared(rng, strength, 400, 4), 0.9), options)

    assert rejections(simulate(0, serial=False), 8, kind) > 0.7
    assert rejections(simulate(0), kind=kind) <= 0.15
    assert rejections(simulate(0.9), 8, kind) == 1


def test_quiet_series_among_independent_columns():
    def simulate(rng):
        return np.dstack([shared(rng, 0, 300, 18), 0.05 * series(shared(rng, 0, 300, 2), 0.95)]), {}

    assert rejections(simulate, 20) <= 0.15


def test_the_result_names_its_scheme_and_units():
    def named(model, n_rows, **options):
        views = list(shared(np.random.default_rng(0), 0.8, n_rows, 3))
        result = permutation_test(model, views, n_permutations=99, **options)
        assert result.pvalues[0] <= 0.03
        return result.scheme, result.units

    assert named(KCCA(2), 600) == ("split", "rows")
    assert named(KCCA(2), 600, groups=np.arange(600) % 30) == ("refit", "groups")
    assert named(KCCA(2, kernel="rbf"), 200, serial=True) == ("refit+split", "blocks")
    assert named(GridSearchCV(KCCA(), {"c": [0.1, 0.9]}), 200) == ("split", "rows")


@both_schemes
def test_a_signal_within_subjects(kind):
    subjects = np.repeat(np.arange(40), 10)

    def simulate(rng):
        return shared(rng, 0, 40, 4)[:, subjects] + shared(rng, 0.8, 400, 4), {"groups": subjects}

    assert rejections(simulate, 20, kind) >= 0.9


def test_forty_sites_coded_as_numbers():
    def simulate(rng):
        site = rng.integers(40, size=240)
        return shared(rng, 0, 40)[:, site] + shared(rng, 0), {"confounds": site}

    assert rejections(simulate) <= 0.15


def test_pipelines_and_subclasses_work_through_their_own_methods():
    def squared(views):
        return [views[0] ** 2, views[1]]

    class Squaring(KCCA):
        def fit(self, views):
            return super().fit(squared(views))

        def transform(self, views):
            return super().transform(squared(views))

    rng = np.random.default_rng(0)
    first = rng.uniform(-1, 1, (200, 2))
    views = [first, first**2 + 0.2 * rng.normal(size=(200, 2))]
    expected = permutation_test(OwnFit(), squared(views))
    assert expected.pvalues[0] == 0.001
    for model in Squaring(), make_pipeline(FunctionTransformer(squared), KCCA()):
        np.testing.assert_allclose(
            permutation_test(model, views).correlations, expected.correlations
        )


def test_precomputed_kernels_match_their_columns():
    views = list(shared(np.random.default_rng(0), 0.4, 60, 3))
    grams = [view @ view.T for view in views]
    found = permutation_test(KCCA(kernel="precomputed", **UNTUNED), grams)
    expected = permutation_test(KCCA(**UNTUNED), views)
    np.testing.assert_allclose(found.pvalues, expected.pvalues, atol=0.002)
    np.testing.assert_allclose(found.correlations, expected.correlations, atol=1e-4)


@both_schemes
def test_repeated_subjects(kind):
    subjects = np.repeat(np.arange(60), np.arange(60) % 7 + 1)

    def simulate(rng, options):
        return shared(rng, 0, 60)[:, subjects] + 0.3 * shared(rng, 0, len(subjects)), options

    assert rejections(lambda rng: simulate(rng, {"serial": False}), 8, kind)[0] > 0.5
    assert rejections(lambda rng: simulate(rng, {"groups": subjects}), kind=kind)[0] <= 0.15


@pytest.mark.parametrize(("strength", "low", "high"), [(0, 0, 0.15), (0.8, 0.95, 1)])
def test_confounds(strength, low, high):
    def simulate(rng):
        site, age = rng.integers(4, size=240), rng.uniform(20, 80, 240)
        views = (
            shared(rng, strength)
            + rng.normal(size=(2, 4, 8))[:, site]
            + ((age - 50) / 20)[:, None] ** 2
        )
        return views, {
            "confounds": pd.DataFrame({"site": np.array(list("abcd"))[site], "age": age})
        }

    assert low <= rejections(simulate)[0] <= high


@pytest.mark.parametrize(
    "model", [KCCA(2, kernel="rbf"), KGCCA(2), KTCCA(kernel="rbf", **UNTUNED), ManifoldCCA(2)]
)
def test_every_model_from_lazy_and_sparse_views(model):
    views, site = curved_views(300, n_views=3), np.arange(300) % 3
    options = {"confounds": site, "n_permutations": 99}
    result = permutation_test(model, [*lazy(views[:2]), sp.csr_array(views[2])], **options)
    assert result.pvalues[0] == (1 / 100) / (0.75 if isinstance(model, KTCCA) else 1)
    expected = permutation_test(model, views, **options)
    np.testing.assert_allclose(result.correlations, expected.correlations, atol=1e-6)
    assert result.correlations.shape == (model.latent_dimensions,)


def test_bad_input():
    views = curved_views(40)
    with pytest.raises(ValueError, match=r"only 4 groups.*confounds"):
        permutation_test(KCCA(), views, groups=np.arange(40) % 4)
    for row in range(30, 34):
        with pytest.raises(ValueError, match=f"view 1 contains NaN at row {row}"):
            permutation_test(
                KCCA(), [views[0], np.where(np.arange(40) == row, np.nan, views[1].T).T]
            )
    with pytest.raises(ValueError, match="serial must be True, False or 'auto'"):
        permutation_test(KCCA(), views, serial="yes")
    with pytest.raises(ValueError, match="degrees of freedom, too few"):
        permutation_test(KCCA(2), views, confounds=np.minimum(np.arange(40), 37).astype(str))
    with pytest.raises(ValueError, match="40 rows but confounds has 39"):
        permutation_test(KCCA(), views, confounds=np.ones(39))
    with pytest.raises(ValueError, match=r"confounds has a missing value.* at row 39"):
        permutation_test(KCCA(), views, confounds=np.r_[np.ones(39), np.nan])


def test_dates_and_mixed_tables_as_confounds():
    views, days = curved_views(200), np.arange(200) * 1.5
    frame = pd.DataFrame({"site": ["a", "b"] * 100, "day": days})
    dated = frame.assign(day=pd.Timestamp("2020") + pd.to_timedelta(days, "D"))
    found = [
        permutation_test(KCCA(), views, confounds=own).correlations
        for own in (frame, frame.to_numpy(), dated)
    ]
    np.testing.assert_allclose(found[1:], [found[0]] * 2)


@pytest.mark.parametrize("units", ["rows", "groups", "blocks"])
def test_the_null_bound_is_that_of_unrelated_scores(units):
    """A model of one column has that column for its score, so Bartlett's formula is known."""
    rng, groups = np.random.default_rng(7), np.arange(8000) // 4
    views, options, inflation = rng.normal(size=(2, 8000, 1)), {}, 1.0
    if units == "groups":  # half of the variance is the group's
        views, options, inflation = (
            views + rng.normal(size=(2, 2000, 1))[:, groups],
            {"groups": groups},
            1 + 3 / 4,
        )
    if units == "blocks":
        views, inflation = signal.lfilter([1], [1, -0.7], views, axis=1), 1.49 / 0.51
    result = permutation_test(KCCA(c=0), list(views), n_permutations=9, **options)
    assert result.units == units
    assert result.null_bound[0] == pytest.approx(1.96 * np.sqrt(inflation / 4000), rel=0.06)


def test_weights_choose_the_rows_that_are_tested():
    rng = np.random.default_rng(0)
    is_linked = np.arange(400) % 2
    views = list(is_linked[:, None] * rng.normal(size=(400, 1)) + rng.normal(size=(2, 400, 3)))
    linked, others = (
        permutation_test(KCCA(c=0.1), views, sample_weight=weights * rng.uniform(1e3, 3e3, 400))
        for weights in (is_linked, 1 - is_linked)
    )
    assert linked.pvalues[0] == 0.001
    assert linked.correlations[0] == pytest.approx(0.75, abs=0.1)
    assert others.pvalues[0] > 0.05
    with pytest.raises(ValueError, match="sample_weight is -1 at row 399"):
        permutation_test(KCCA(), views, sample_weight=np.r_[np.ones(399, int), -1])


def test_a_row_coded_as_missing_in_both_views_is_no_relation():
    pvalues = []
    for seed in range(10):
        views = np.random.default_rng(seed).normal(size=(2, 100, 4))
        views[:, 7] = -9999
        pvalues.append(permutation_test(KCCA(), list(views)).pvalues[0])
    assert np.median(pvalues) > 0.2


def test_a_tensor_model_is_credited_with_what_no_pair_shows():
    rng = np.random.default_rng(0)
    a, b = rng.choice([-1.0, 1], (2, 300, 1))
    views = [own + 0.5 * rng.normal(size=(300, 3)) for own in (a, b, a * b)]
    assert permutation_test(KTCCA(), views).pvalues[0] < 0.01


def test_rows_of_no_weight_teach_no_confounds_effect():
    rng = np.random.default_rng(0)
    counts, age, views = rng.random(240) < 0.7, rng.normal(size=240), rng.normal(size=(2, 240, 3))
    views[:, ~counts, 0] += 80 * age[~counts]
    model = KCCA(kernel="rbf", c=0.1)
    result = permutation_test(model, list(views), confounds=age, sample_weight=1.0 * counts)
    assert result.pvalues[0] > 0.05


def test_uneven_weights_widen_the_band_of_chance():
    views = list(np.random.default_rng(0).normal(size=(2, 600, 3)))
    even, uneven = (
        permutation_test(KCCA(c=0.1), views, sample_weight=np.resize(pattern, 600)).null_bound
        for pattern in ([2], [20] + [1] * 9)
    )
    assert uneven[0] / even[0] == pytest.approx(np.sqrt(40.9) / 2.9, rel=0.15)
