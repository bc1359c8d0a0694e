import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from distmv.neighbors import kneighbors
from tests.samples import chunkings

RNG = np.random.default_rng(0)
INPUTS = {
    "wide": RNG.normal(size=(1300, 140)).astype(np.float32),
    "very wide": RNG.normal(size=(200, 2500)) + 1e3 * (np.arange(200)[:, None] % 2),
    "wide ties": RNG.integers(0, 2, size=(60, 1200))[np.arange(200) % 60],
    "wide copies": RNG.normal(size=(20, 1100))[np.arange(90) % 20].astype(np.float32),
    "wide, with an outlier": RNG.normal(size=(60, 1100)) * np.r_[1, 1e6, [1] * 58][:, None],
    "tree": RNG.normal(size=(1500, 2)),
    "ties": RNG.integers(0, 3, size=(700, 10), dtype=np.uint8),
    "ties in a tree": RNG.integers(0, 9, size=(1500, 2)) ** 2 // 9,
    "copies in a tree": RNG.integers(0, 2, size=(1000, 1)),
    "offset": RNG.normal(size=(300, 12)) + 1e8,
    "far clusters": RNG.normal(size=(300, 12)) + 1e6 * (np.arange(300)[:, None] % 2),
    "tiny": RNG.normal(size=(300, 12)) * 1e-30,
    "all the same": np.ones((50, 3)),
}


def assert_plain_search(found, X, count, queries=None):
    distances = cdist(X if queries is None else queries, X)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :count]
    found = dask.compute(*found)
    np.testing.assert_array_equal(found[1], indices)
    np.testing.assert_allclose(found[0], np.take_along_axis(distances, indices, 1), rtol=1e-12)


@pytest.mark.parametrize("name", INPUTS)
def test_equals_a_plain_search(name):
    X = INPUTS[name]
    assert_plain_search(kneighbors(X, 7), X, 7)
    assert_plain_search(kneighbors(X, 7, queries=X[::-9]), X, 7, X[::-9])
    assert_plain_search(kneighbors(X, 7, queries=X[3:5]), X, 7, X[3:5])


@settings(max_examples=6)
@given(st.data(), st.sampled_from(["ties", "ties in a tree"]), st.integers(1, 9))
def test_any_chunking(small_blocks, data, name, count):
    X = INPUTS[name][: 80 if name == "ties" else 950]
    chunked = da.from_array(X, [data.draw(chunkings(size)) for size in X.shape])
    assert_plain_search(kneighbors(chunked, count), X, count)
    assert_plain_search(kneighbors(chunked, count, queries=X[:5] + 0.5), X, count, X[:5] + 0.5)


def test_sparse_rows_on_a_cluster(cluster, small_blocks):
    X = INPUTS["ties"][:200]
    assert_plain_search(kneighbors(da.from_array(X, (70, -1)).map_blocks(sp.csr_array), 4), X, 4)


def scattered(n_rows, seed):
    """2% filled, with empty rows, copies and ties."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 4, (n_rows, 300)) * (rng.random((n_rows, 300)) < 0.02)
    X[::50], X[1::40] = 0, X[3]
    return X


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X * 2.0**-100,
        lambda X: X + 2.0**27 * (np.arange(300) == 4),
        lambda X: X * np.where(np.arange(len(X)) == 7, 2.0**80, 1)[:, None],
    ],
    ids=["counts", "tiny", "offset", "outlier"],
)
def test_sparse_rows_are_never_made_dense(change, monkeypatch):
    X, queries = change(scattered(2300, 0)), change(scattered(60, 1))
    rows, asked = sp.csr_array(X), sp.csr_array(queries)
    assert_plain_search(kneighbors(X, 5, queries=asked), X, 5, queries)
    assert_plain_search(kneighbors(rows, 5, queries=asked[:4]), X, 5, queries[:4])
    monkeypatch.setattr(sp.csr_array, "toarray", None)
    assert_plain_search(kneighbors(rows, 5), X, 5)
    assert_plain_search(kneighbors(rows, 5, queries=asked), X, 5, queries)
    assert_plain_search(kneighbors(rows, 5, queries=queries), X, 5, queries)


def test_bad_input():
    X = INPUTS["offset"].copy()
    with pytest.raises(ValueError, match="n_neighbors=300, but there are only 299"):
        kneighbors(X, 300)
    with pytest.raises(ValueError, match="queries has 2 columns, but X has 12"):
        kneighbors(X, 3, queries=X[:, :2])
    X[299, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN at row 299"):
        kneighbors(X, 3)
