import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.manifold import Isomap

from distmv.kernels import geodesic_kernel, pairwise_kernels

X, Y = np.random.default_rng(0).random((50, 4)), np.random.default_rng(1).random((30, 4))


@pytest.mark.parametrize("metric", sorted(metrics.pairwise.kernel_metrics()))
@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array, lambda x: da.from_array(x, (17, 3))])
def test_equals_scikit_learn(small_blocks, metric, wrap):
    whole = metrics.pairwise_kernels(X, metric=metric)
    np.testing.assert_allclose(pairwise_kernels(wrap(X), metric=metric), whole, atol=1e-12)
    tiled = dask.compute(pairwise_kernels(wrap(X), metric=metric))[0]
    np.testing.assert_allclose(tiled, whole, atol=1e-12)
    found = pairwise_kernels(wrap(X), Y, metric)
    assert found.numblocks == (3, 2)
    np.testing.assert_allclose(found, metrics.pairwise_kernels(X, Y, metric), atol=1e-12)


@pytest.mark.parametrize("metric", ["linear", "rbf", "poly", "cosine"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n_rows", "width"), [(1700, 5), (300, 4500), (2200, 130), (1700, -300)])
def test_long_wide_and_sparse_rows_in_memory(metric, dtype, n_rows, width):
    rows = np.random.default_rng(0).random((n_rows, abs(width))).astype(dtype)
    rows = rows if width > 0 else sp.csr_array(rows * (rows > 0.97))
    for others in (None, rows[::2]):
        found = pairwise_kernels(rows, others, metric).compute()
        expected = metrics.pairwise_kernels(rows.astype(float), others, metric)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("offset", [30, 1e8])
def test_wide_rows_with_an_offset(offset):
    rows = np.random.default_rng(0).random((60, 4500)) + offset
    expected = np.exp(-cdist(rows, rows[:9], "sqeuclidean") / 4500)
    np.testing.assert_allclose(pairwise_kernels(rows, rows[:9], "rbf"), expected, rtol=1e-12)


@pytest.mark.timeout(60)
def test_narrow_and_wide_kernels_share_threads():
    rng = np.random.default_rng(0)
    narrow, wide = rng.normal(size=(400, 10)).astype(np.float32), rng.normal(size=(108, 2500))
    pairs = [(rows[: 100 + extra], rows[:20]) for extra in range(8) for rows in (narrow, wide)]
    for _ in range(5):
        found = dask.compute(*[pairwise_kernels(*pair, "rbf") for pair in pairs], num_workers=4)
    np.testing.assert_allclose(found[-1], metrics.pairwise_kernels(*pairs[-1], "rbf"))


def test_a_matrix_assigned_into_keeps_the_change():
    found = pairwise_kernels(X)
    found[0, 1] = -7
    assert found.compute()[0, 1] == -7


@pytest.mark.parametrize("gamma", [1, 3000])
def test_float32_with_an_offset(gamma):
    narrow = (X + 1e4).astype(np.float32)
    found = pairwise_kernels(narrow, metric="rbf", gamma=gamma).compute()
    assert found.dtype == np.float32
    expected = metrics.pairwise.rbf_kernel(narrow.astype(float) - 1e4, gamma=gamma)
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_callable_gets_x_first(small_blocks):
    found = pairwise_kernels(X, Y, lambda x, y, times: times * x[:, :1] - y[:, 0], times=2)
    np.testing.assert_allclose(found, 2 * X[:, :1] - Y[:, 0])


def test_bad_input():
    with pytest.raises(ValueError, match="'rbf' kernel has no parameter 'degree'"):
        pairwise_kernels(X, metric="rbf", degree=2)
    with pytest.raises(ValueError, match="Y has 2 columns, but X has 4"):
        pairwise_kernels(X, Y[:, :2])
    with pytest.raises(ValueError, match="Y contains NaN at row 0"):
        pairwise_kernels(X, Y * np.nan).compute()


def test_geodesic_kernel_is_isomaps(small_blocks):
    isomap = Isomap(n_neighbors=6).fit(X)
    expected = -0.5 * isomap.dist_matrix_**2
    np.testing.assert_allclose(geodesic_kernel(da.from_array(X, 20), 6), expected)
    np.testing.assert_allclose(geodesic_kernel(X, 6, queries=X), expected)
    distances, numbers = isomap.nbrs_.kneighbors(Y)
    paths = (distances[:, :, None] + isomap.dist_matrix_[numbers]).min(axis=1)
    np.testing.assert_allclose(geodesic_kernel(X, 6, queries=Y), -0.5 * paths**2)


def test_geodesics_need_one_piece():
    with pytest.raises(ValueError, match=r"2 pieces, the largest of \[50, 30\]"):
        geodesic_kernel(np.vstack([X, Y + 100]), 6).compute()


def test_geodesics_of_copies_and_of_no_queries():
    places = np.arange(400) % 50
    expected = geodesic_kernel(X, 6).compute()[np.ix_(places, places)]
    np.testing.assert_allclose(geodesic_kernel(X[places], 6), expected)
    assert geodesic_kernel(X, 6, queries=X[:0]).compute().shape == (0, 50)
