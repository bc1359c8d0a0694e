"""Cholesky factors of large sparse matrices, which SciPy lacks."""
