import numpy as np
import pytest

from distmv._knn.neighborhoods import local_grams
from distmv._manifold import eigensolver, local_fits, operators, spectra
from distmv.datasets import load_digit_halves
from distmv.neighbors import kneighbors
from distmv.nonparametric import ManifoldCCA
from tests.samples import column_correlations


def operator_of(method, width, pieces=1):
    rows = np.random.default_rng(0).random((800, width)) + 9 * (np.arange(800) % pieces)[:, None]
    neighbors = kneighbors(rows, 10)[1]
    if method == "laplacian":
        return operators.laplacian(neighbors)
    grams = local_grams(rows, rows, neighbors, np.ones(width))
    weights = local_fits.barycentric_weights(grams, 1e-3)
    if method == "lle":
        return operators.reconstruction(neighbors, weights)
    return operators.alignment(neighbors, weights, local_fits.tangent_coordinates(grams, 2))


@pytest.mark.parametrize("method", ["laplacian", "lle", "ltsa"])
@pytest.mark.parametrize(("width", "widest_factor"), [(2, 6000), (30, 6000), (30, 0)])
@pytest.mark.parametrize("pieces", [1, 3])
def test_eigenvalues_match_a_dense_solver(monkeypatch, method, width, widest_factor, pieces):
    monkeypatch.setattr(eigensolver, "_WIDEST_FACTOR", widest_factor)
    operator = operator_of(method, width, pieces)
    spectrum = eigensolver.lowest_eigenpairs(operator, 10, seed=0)
    expected = np.linalg.eigvalsh(operator.whole().toarray())[pieces : pieces + 10]
    np.testing.assert_allclose(spectrum.values, expected, rtol=1e-5, atol=1e-12)
    assert spectrum.residual <= eigensolver.tolerance(800)
    assert spectrum.subgraphs.max() + 1 == pieces


@pytest.mark.parametrize("rank", [1, 2, 3, 8, 9, 30])
def test_local_fits_equal_the_dense_formulas(rank):
    offsets = np.random.default_rng(0).normal(size=(50, 12, rank)) * 0.5 ** np.arange(rank)
    grams = offsets @ offsets.mT
    systems = grams + 1e-3 * np.einsum("nkk->n", grams)[:, None, None] * np.eye(12)
    weights = np.linalg.inv(systems).sum(axis=2)
    found = local_fits.barycentric_weights(grams, 1e-3)
    np.testing.assert_allclose(found, weights / weights.sum(axis=1, keepdims=True), atol=1e-10)
    tangents = local_fits.tangent_coordinates(grams, 2)
    axes = np.linalg.svd(offsets - offsets.mean(axis=1, keepdims=True))[0][..., : min(rank, 2)]
    np.testing.assert_allclose(tangents.mT @ tangents @ axes, axes, atol=1e-10)
    np.testing.assert_allclose(tangents @ tangents.mT, [np.eye(2)] * 50, atol=1e-10)
    np.testing.assert_allclose(tangents.sum(axis=2), 0, atol=1e-10)


@pytest.mark.parametrize("widest_factor", [8000, 0])
def test_the_loosest_tolerance_leaves_the_scores(monkeypatch, widest_factor):
    monkeypatch.setattr(eigensolver, "_WIDEST_FACTOR", widest_factor)
    halves = [np.asarray(view, float)[:900] for view in load_digit_halves()[0]]
    model = ManifoldCCA(3, method="lle", scale=False)
    exact, loosest = model.fit(halves).embedding_[0], eigensolver.tolerance(10**9)
    for module in (eigensolver, spectra):
        monkeypatch.setattr(module, "tolerance", lambda size: loosest)
    assert column_correlations(model.fit(halves).embedding_[0], exact).min() > 0.9999
