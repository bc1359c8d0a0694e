import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distmv._linalg import blas

sizes = st.integers(1, 9)
layouts = st.sampled_from(["C", "F", "C slice", "F slice"])


def matrix(shape, layout, seed=0):
    values = np.random.default_rng(seed).normal(size=(shape[0] + 2, shape[1] + 3))
    values = np.array(values, order=layout[0])[1:-1, 2:-1]
    return values if "slice" in layout else values.copy(layout)


@settings(max_examples=150)
@given(sizes, sizes, sizes, layouts, layouts, layouts)
def test_matmul(m, k, n, first, second, third):
    a, b, out = matrix((m, k), first), matrix((k, n), second, 1), matrix((m, n), third, 2)
    expected = out - 2 * a @ b
    blas.matmul(a, b, out, scale=-2, add=True)
    np.testing.assert_allclose(out, expected)


@settings(max_examples=150)
@given(sizes, sizes, layouts, layouts, st.booleans())
def test_triangular_routines(m, n, first, second, transpose):
    factor, root = matrix((m, m), first), matrix((m, m), "C", 1)
    factor[:] = square = root @ root.T + np.eye(m)
    assert blas.cholesky(factor)
    lower, target = np.linalg.cholesky(square), matrix((m, n), second, 2)
    expected = lower @ np.linalg.solve(lower.T if transpose else lower, target)
    blas.triangular_multiply(factor, blas.triangular_solve(factor, target, transpose=transpose))
    np.testing.assert_allclose(target, expected)


def test_cholesky_reports_an_indefinite_matrix():
    assert not blas.cholesky(np.array([[1.0, 2], [2, 1]]))


def test_mixed_types_never_reach_fortran():
    with pytest.raises(TypeError, match="needs float64"):
        blas.triangular_solve(np.eye(2, dtype=np.float32), np.ones((2, 2)))
