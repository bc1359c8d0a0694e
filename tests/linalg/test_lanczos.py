import numpy as np
import pytest
from scipy.stats import ortho_group

from distmv._linalg.lanczos import leading_eigenpairs

SIZE = 500
BASIS = ortho_group.rvs(SIZE, random_state=0)
SPECTRA = {
    "decaying": 0.9 ** np.arange(SIZE),
    "clustered": 1 - np.linspace(0, 1, SIZE) ** 2,
    "repeated": np.repeat(np.linspace(1, 0, SIZE // 4), 4),
    "steep": 0.1 ** np.arange(SIZE).clip(max=20),
    "indefinite": np.linspace(1, -5, SIZE),
    "low rank": np.r_[np.arange(8.0, 0, -1), np.zeros(SIZE - 8)],
}


@pytest.mark.parametrize("name", SPECTRA)
def test_finds_the_leading_pairs(name):
    matrix = (BASIS * SPECTRA[name]) @ BASIS.T
    values, vectors = leading_eigenpairs(matrix.__matmul__, SIZE, 6, np.random.default_rng(0))
    np.testing.assert_allclose(values, SPECTRA[name][:6], rtol=1e-8)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-8)


@pytest.mark.parametrize("rank", [3, 40, SIZE])
def test_semidefinite_metric(rank):
    rng = np.random.default_rng(1)
    root, operator = rng.normal(size=(SIZE, rank)), (BASIS * SPECTRA["clustered"]) @ BASIS.T
    values, _ = leading_eigenpairs(operator.__matmul__, SIZE, 5, rng, lambda x: root @ (root.T @ x))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(root.T @ operator @ root)[::-1][:5])
