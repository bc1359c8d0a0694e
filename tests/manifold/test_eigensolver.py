import numpy as np
import pytest

from distmv._knn.neighborhoods import local_grams
from distmv._manifold import eigensolver, local_fits, operators
from distmv.neighbors import kneighbors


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
