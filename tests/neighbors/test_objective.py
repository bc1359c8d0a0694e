import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from distmv.neighbors import nca_objective
from tests.samples import chunkings

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(603, 12)), RNG.integers(4, size=603)
OBJECTIVES = ["l1", "kl"]


def dense_objective(A, X, y, objective, n_neighbors=None):
    distances = cdist(X @ A.T, X @ A.T, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    if n_neighbors:
        distances[distances > np.sort(distances, axis=1)[:, [n_neighbors - 1]]] = np.inf
    mates = (y[:, None] == y) & np.isfinite(distances)
    rows = np.flatnonzero(mates.any(axis=1))
    log_p = log_softmax(-distances[rows], axis=1)
    log_mates = np.where(mates[rows], log_p, -np.inf)
    log_right = np.logaddexp.reduce(log_mates, axis=1)
    weights = np.exp(log_p) - softmax(log_mates, axis=1)
    if objective == "l1":
        weights *= np.exp(log_right)[:, None]
    differences = X[rows, None] - X
    outer = np.tensordot(weights[:, :, None] * differences, differences, ((0, 1), (0, 1)))
    return (np.exp(log_right) if objective == "l1" else log_right).sum(), 2 * A @ outer


def assert_close(actual, expected, tolerance=1e-10):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance)
    assert np.linalg.norm(actual[1] - expected[1]) < tolerance * np.linalg.norm(expected[1])


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("n_neighbors", [None, 3, 40])
@pytest.mark.parametrize("depth", [1, 2, 7, 12])
def test_equals_the_dense_formula(objective, n_neighbors, depth):
    A = 0.5 * np.random.default_rng(depth).normal(size=(depth, 12))
    found = nca_objective(A, X, Y, objective=objective, n_neighbors=n_neighbors)
    assert_close(found, dense_objective(A, X, Y, objective, n_neighbors))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_equals_finite_differences(objective):
    def value(flat):
        return nca_objective(flat.reshape(2, 12), X[:60], Y[:60], objective=objective)[0]

    gradient = nca_objective(X[:2] / 3, X[:60], Y[:60], objective=objective)[1]
    np.testing.assert_allclose(gradient.ravel(), approx_fprime(X[:2].ravel() / 3, value), atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_truncation_to_every_row_is_exact(objective):
    found = nca_objective(X[:3] / 3, X, Y, objective=objective, n_neighbors=602)
    assert_close(found, nca_objective(X[:3] / 3, X, Y, objective=objective))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_float32_with_an_offset(objective):
    narrow = (X + 1e4).astype(np.float32)
    found = nca_objective(X[:3] / 3, narrow, Y, objective=objective)
    assert found[1].dtype == np.float32
    assert_close(found, dense_objective(X[:3] / 3, narrow.astype(float) - 1e4, Y, objective), 1e-5)


def test_logarithm_survives_a_saturated_softmax_and_a_class_of_one():
    y = np.r_[9, Y[1:]]
    found = nca_objective(100 * X[:3], X, y, objective="kl")
    assert_close(found, dense_objective(100 * X[:3], X, y, "kl"), 1e-8)


@given(chunkings(90), chunkings(12), chunkings(90), st.sampled_from([None, 8]))
def test_any_chunking(small_blocks, rows, columns, label_rows, n_neighbors):
    lazy = da.from_array(X[:90], (rows, columns)), da.from_array(Y[:90], (label_rows,))
    found = nca_objective(X[:2], *lazy, n_neighbors=n_neighbors)
    assert_close(found, dense_objective(X[:2], X[:90], Y[:90], "l1", n_neighbors))


def test_sparse_rows():
    thin = np.where(X > 0.5, X, 0)
    assert_close(nca_objective(X[:2], sp.csr_array(thin), Y), dense_objective(X[:2], thin, Y, "l1"))


@pytest.mark.parametrize("limit", ["_LEAST_BOXED_ROWS", "_LEAST_ORDERED_CELLS"])
@pytest.mark.parametrize("form", [np.asarray, da.from_array])
def test_boxes_and_the_order_of_many_rows_change_nothing(limit, form, small_blocks, monkeypatch):
    monkeypatch.setattr(f"distmv._nca.objective.{limit}", 0)
    found = nca_objective(X[:5] / 3, form(X), Y, n_neighbors=20)
    assert_close(found, dense_objective(X[:5] / 3, X, Y, "l1", 20))
