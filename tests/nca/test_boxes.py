import numpy as np
import pytest
from scipy.spatial.distance import cdist

from distmv._knn.boxes import BoxTree
from distmv._knn.points import Points


@pytest.mark.parametrize("width", [1, 2, 5, 11])
@pytest.mark.parametrize(("n_rows", "count"), [(3, 5), (128, 1), (1500, 7), (1500, 200)])
def test_equals_a_plain_search_with_ties_and_copies(width, n_rows, count):
    rng = np.random.default_rng(0)
    rows, queries = (rng.integers(30, size=(size, width)) / 4 for size in (n_rows, 150))
    copies, own = rng.integers(20, size=n_rows), rng.integers(20, size=150)
    tree = BoxTree.of(Points.of(rows, 10, copies))
    distances, numbers = tree.nearest(Points.of(queries, 0, own), count).in_order()
    pairs = np.where(own[:, None] == copies, np.inf, cdist(queries, rows, "sqeuclidean"))
    pairs = np.pad(pairs, ((0, 0), (0, count)), constant_values=np.inf)
    expected = np.sort(pairs, axis=1)[:, :count]
    np.testing.assert_array_equal(distances, expected)
    order = np.argsort(pairs, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(numbers, np.where(expected < np.inf, 10 + order, -1))


def test_haste_misses_only_a_few_of_the_farthest():
    points = Points.of(np.random.default_rng(0).normal(size=(5000, 5)), 0, np.arange(5000))
    exact, hasty = (BoxTree.of(points).nearest(points, 20, haste).numbers for haste in (1, 2.5))
    is_found = (exact[:, :, None] == hasty[:, None]).any(axis=2)
    assert 0.97 < is_found.mean() < 1
    assert is_found[:, -1].mean() > 0.999
