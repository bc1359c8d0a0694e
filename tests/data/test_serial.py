import numpy as np
import pytest
import scipy.sparse as sp
from scipy.signal import lfilter

from distmv._data.serial import contiguous_runs, dependence_length, measure_dependence
from distmv._data.study import Study
from tests.samples import lazy


def series(rng, phi, shape=(500, 10)):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=shape), axis=0)


def lengths(simulate, runs=10):
    rngs = map(np.random.default_rng, range(runs))
    return np.array([dependence_length([[simulate(r), simulate(r)]], "auto", 0) for r in rngs])


@pytest.mark.parametrize(("phi", "low", "high"), [(0.3, 1, 5), (0.9, 12, 40)])
def test_the_length_follows_the_memory_of_a_series(phi, low, high):
    found = lengths(lambda rng: series(rng, phi))
    assert low <= found.min() <= found.max() <= high


def test_quiet_columns_count():
    assert lengths(lambda r: np.c_[series(r, 0, (500, 18)), 0.01 * series(r, 0.9, (500, 2))]).all()


@pytest.mark.parametrize(("n_rows", "n_classes"), [(40, 1), (40, 2), (150, 3), (500, 10)])
def test_independent_rows_even_if_sorted_by_class(n_rows, n_classes):
    classes = np.arange(n_rows) * n_classes // n_rows
    found = lengths(lambda r: 3 * r.normal(size=(10, 8))[classes] + r.normal(size=(n_rows, 8)), 50)
    assert not found.any()


def test_one_series_is_not_enough_unless_the_user_says_so():
    rng = np.random.default_rng(0)
    runs = [[series(rng, 0.9), series(rng, 0), np.ones((500, 1))]]
    assert dependence_length(runs, "auto", 0) == dependence_length(runs, False, 0) == 0
    assert dependence_length(runs, True, 0) > 10
    assert dependence_length([[np.eye(3), np.eye(3)]], True, 0) == 1
    with pytest.raises(ValueError, match="serial must be True, False or 'auto', not 'yes'"):
        dependence_length(runs, "yes", 0)


def test_wide_lazy_and_sparse_views_with_gaps():
    rng = np.random.default_rng(0)
    views = [series(rng, 0.8, (3000, 150)), np.maximum(series(rng, 0.8, (3000, 150)), 0)]
    views[0][::17, ::3] = np.nan
    views[1] = sp.csr_array(views[1])
    given = Study.of_views(views).views, Study.of_views([*lazy(views[:1]), views[1]]).views
    found = [measure_dependence(own, "auto", 0) for own in given]
    assert found[0] == found[1] > 5


@pytest.mark.parametrize(("n_rows", "size"), [(10, 20), (21, 20), (10**9, 2001), (9, 2)])
def test_runs(n_rows, size):
    numbers = np.r_[tuple(contiguous_runs(n_rows, size))]
    assert len(numbers) == min(n_rows, size)
    assert (np.diff(np.r_[-1, numbers, n_rows]) > 0).all()
