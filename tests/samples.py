"""Small inputs, and comparisons of scores."""

import dask.array as da
import numpy as np
from hypothesis import strategies as st


def curved_views(n_rows, seed=0, n_views=2):
    """Noisy curves of one hidden coordinate."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-2, 2, n_rows)
    curves = [
        np.column_stack([t, np.sin(2 * t), 0.3 * rng.normal(size=n_rows)]),
        np.column_stack([t**2, np.cos(t), t]),
        np.column_stack([np.exp(t / 2), np.tanh(t), np.abs(t), np.sin(t)]),
        np.column_stack([t**3 / 4, np.cos(2 * t)]),
    ]
    return [curve + 0.1 * rng.normal(size=curve.shape) for curve in curves[:n_views]]


def lazy(views, rows=70):
    return [da.from_array(view, (rows, -1)) for view in views]


def chunkings(size):
    """Any split of `size`, with empty chunks among them."""
    cuts = st.lists(st.integers(0, size), max_size=5)
    return cuts.map(lambda points: tuple(np.diff([0, *sorted(points), size]).tolist()))


def column_correlations(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return np.corrcoef(first.T, second.T).diagonal(first.shape[1])


def assert_same_scores(actual, expected, atol=1e-5, up_to_sign=False):
    for ours, theirs in zip(actual, expected, strict=True):
        ours = np.asarray(ours)
        signs = np.sign(column_correlations(actual[0], expected[0])) if up_to_sign else 1
        np.testing.assert_allclose(ours * signs, theirs, atol=atol, rtol=0)


def quiet_signal(n_rows, seed=0):
    """Two classes that differ in one quiet column among five of noise."""
    y = np.arange(n_rows) % 2
    X = np.random.default_rng(seed).normal(size=(n_rows, 6))
    X[:, 0] = 0.1 * X[:, 0] + 0.4 * y
    return X, y
