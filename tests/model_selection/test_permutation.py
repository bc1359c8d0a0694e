import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from distmv.model_selection import permutation_test
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import curved_views, lazy


def shared(rng, strength, n_rows=240, width=8):
    views = rng.normal(size=(2, n_rows, width))
    views[:, :, 0] = np.sqrt(1 - strength) * views[:, :, 0] + np.sqrt(strength) * rng.normal(
        size=n_rows
    )
    return views


def rejections(simulate, runs=100):
    """The share of runs that reject each of two components at the 5% level."""
    pvalues = []
    for seed in range(runs):
        views, options = simulate(np.random.default_rng(seed))
        pvalues.append(permutation_test(KCCA(2), list(views), n_permutations=99, **options).pvalues)
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


def test_a_second_component_is_not_found_on_the_back_of_the_first():
    first, second = rejections(lambda rng: (shared(rng, 0.8), {}))
    assert first > 0.95
    assert second <= 0.1


def test_repeated_subjects():
    subjects = np.repeat(np.arange(60), np.arange(60) % 7 + 1)

    def simulate(rng, options):
        return shared(rng, 0, 60)[:, subjects] + 0.3 * shared(rng, 0, len(subjects)), options

    assert rejections(lambda rng: simulate(rng, {}), 20)[0] > 0.5
    assert rejections(lambda rng: simulate(rng, {"groups": subjects}))[0] <= 0.1


@pytest.mark.parametrize(("strength", "low", "high"), [(0, 0, 0.1), (0.8, 0.95, 1)])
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
    "model", [KCCA(2, kernel="rbf"), KGCCA(2), KTCCA(kernel="rbf"), ManifoldCCA(2)]
)
def test_every_model_from_lazy_and_sparse_views(model):
    views, site = curved_views(300, n_views=3), np.arange(300) % 3
    result = permutation_test(model, [*lazy(views[:2]), sp.csr_array(views[2])], confounds=site)
    assert result.pvalues[0] == 1 / 1000
    expected = permutation_test(model, views, confounds=site)
    np.testing.assert_allclose(result.correlations, expected.correlations, atol=1e-6)
    assert result.correlations.shape == (model.latent_dimensions,)


def test_bad_input():
    views = curved_views(40)
    with pytest.raises(ValueError, match=r"only 4 groups.*confounds"):
        permutation_test(KCCA(), views, groups=np.arange(40) % 4)
    with pytest.raises(ValueError, match="40 rows but confounds has 39"):
        permutation_test(KCCA(), views, confounds=np.ones(39))
    with pytest.raises(ValueError, match="confounds contains NaN at row 39"):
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
