import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.neighbors import kneighbors_graph

from distmv._linalg.cholesky.factor import Elimination

RNG = np.random.default_rng(0)


def laplacian(links):
    links = sp.csr_array(links + links.T)
    return sp.csr_array(sp.diags_array(links.sum(axis=1)) - links)


GRAPHS = {
    "sheet": kneighbors_graph(RNG.random((3000, 2)), 8),
    "many pieces": kneighbors_graph(RNG.random((900, 2)), 1),
    "no structure": sp.random_array((700, 700), density=0.01, rng=RNG),
    "clique": sp.csr_array(RNG.random((60, 60))),
    "star": sp.csr_array(np.eye(600)[[0] * 600]),
    "path": sp.eye_array(2000, k=1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_solves(name):
    matrix = laplacian(GRAPHS[name])
    expected, elimination = RNG.normal(size=(matrix.shape[0], 11)), Elimination.of(matrix)
    found = elimination.factor(0.01).solve(matrix @ expected + 0.01 * expected)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert elimination.factor(-0.01) is None


def test_the_factor_of_a_sheet_stays_sparse():
    assert Elimination.of(laplacian(GRAPHS["sheet"])).offsets[-1] < 50 * 3000
