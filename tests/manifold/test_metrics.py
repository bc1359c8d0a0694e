import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap

import distmv
from distmv._data.views import View
from distmv._knn.copies import distinct_rows
from distmv.kernels import geodesic_kernel
from distmv.model_selection import permutation_test
from distmv.neighbors import kneighbors
from distmv.nonparametric import ManifoldCCA
from tests.samples import assert_same_scores, curved_views, lazy

RNG = np.random.default_rng(0)
X = RNG.random((300, 200)) * (RNG.random((300, 200)) < 0.1)
VIEWS = [np.column_stack([view, np.full(400, 3), np.zeros(400)]) for view in curved_views(400)]
LENGTHS = RNG.lognormal(0, 2, (400, 1))
METRICS = ["cosine", "correlation"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "wrap", [np.asarray, sp.csr_array, lambda x: lazy([x])[0].map_blocks(sp.csr_array)]
)
def test_neighbours_equal_a_plain_search(metric, wrap):
    for queries in (None, X[:40] + X[40:80]):
        distances = cdist(X if queries is None else queries, X, metric)
        np.fill_diagonal(distances, np.inf if queries is None else distances.diagonal())
        sized = X * 10.0 ** RNG.integers(-200, 200, (300, 1))
        found = da.compute(*kneighbors(wrap(sized), 5, queries=queries, metric=metric))
        np.testing.assert_array_equal(found[1], np.argsort(distances)[:, :5])
        np.testing.assert_allclose(found[0], np.sort(distances)[:, :5], atol=1e-12)


@pytest.mark.parametrize(("metric", "value"), [("cosine", 0), ("correlation", 0.1)])
def test_a_row_with_no_direction(metric, value):
    rows = X.copy()
    rows[7] = value
    distances, numbers = kneighbors(rows, 5, metric=metric)
    assert 7 not in numbers
    np.testing.assert_allclose(distances[7], 1)
    with pytest.raises(ValueError, match=f"Row 7 of X is .* no {metric} distance"):
        geodesic_kernel(rows, metric=metric)
    views = [VIEWS[0], VIEWS[1].copy()]
    views[1][7] = value
    with pytest.raises(ValueError, match=r'Row 7 of view 1 is .* missing="allow"'):
        ManifoldCCA(metric=metric).fit(views)
    scores = ManifoldCCA(metric=metric, missing="allow").fit_transform(views)[1]
    assert np.flatnonzero(np.isnan(scores)).tolist() == [7]


@pytest.mark.parametrize("metric", METRICS)
def test_geodesics_are_isomaps(metric):
    expected = -0.5 * Isomap(n_neighbors=6, metric=metric).fit(X).dist_matrix_ ** 2
    np.testing.assert_allclose(geodesic_kernel(X, 6, metric=metric), expected)
    found = geodesic_kernel(X, 6, queries=3 * X[:9], metric=metric)
    np.testing.assert_allclose(found, expected[:9], atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "wrap"),
    [
        ({}, lazy),
        ({"method": "lle"}, lambda views: list(map(sp.csr_array, views))),
        ({"affinity": "rbf"}, list),
    ],
)
def test_a_metric_is_euclidean_distance_between_unit_rows(settings, wrap):
    centred = VIEWS[1] - VIEWS[1].mean(axis=1, keepdims=True)
    unit = [view / np.linalg.norm(view, axis=1, keepdims=True) for view in (VIEWS[0], centred)]
    given = [VIEWS[0] * LENGTHS, (VIEWS[1] + LENGTHS[::-1]) * LENGTHS]
    plain = ManifoldCCA(2, **settings).fit([view[:300] for view in unit])
    model = ManifoldCCA(2, metric=METRICS, **settings).fit(wrap([view[:300] for view in given]))
    assert_same_scores(model.transform(wrap(given)), plain.transform(unit), atol=1e-4)
    np.testing.assert_allclose(model.cv_correlations_, plain.cv_correlations_, atol=1e-3)


def test_confounds_and_gaps_are_treated_at_unit_length():
    site, rng = np.arange(400) % 2 == 0, np.random.default_rng(1)
    views = [rng.normal(size=(400, 6)) + 5 + 4 * site[:, None] * np.eye(6)[0] for _ in "ab"]
    views[0][rng.random((400, 6)) < 0.02] = np.nan
    model = ManifoldCCA(metric="cosine", missing="allow", scale=False)
    expected = model.fit(views, confounds=site).embedding_
    views = [view * LENGTHS for view in views]
    assert_same_scores(model.fit(views, confounds=site).embedding_, expected, atol=1e-4)
    assert permutation_test(model, views, confounds=site, n_permutations=99).pvalues[0] > 0.05


@pytest.mark.parametrize("metric", METRICS)
def test_predictions_are_in_the_given_units(metric, tmp_path):
    views = [100 * view for view in VIEWS]
    distmv.save(ManifoldCCA(4, metric=metric).fit(views), tmp_path / "model")
    found = distmv.load(tmp_path / "model").predict([views[0], None])[1]
    assert np.square(found - views[1]).sum() < 0.3 * np.square(views[1] - views[1].mean(0)).sum()


@pytest.mark.parametrize("method", ["laplacian", "lle"])
@pytest.mark.parametrize(
    "blur",
    [
        lambda x: x + 1e-9 * np.random.default_rng(1).normal(size=x.shape),
        lambda x: np.r_[x[:900], np.float32(x[900:])],
    ],
)
def test_near_copies_are_copies(method, blur):
    order = np.random.default_rng(0).permutation(12 * 150) % 150
    exact = [view[order] for view in curved_views(150)]
    expected = ManifoldCCA(2, method=method).fit(exact)
    model = ManifoldCCA(2, method=method).fit(list(map(blur, exact)))
    assert_same_scores(model.transform(list(map(blur, exact))), expected.embedding_, atol=1e-3)
    np.testing.assert_allclose(model.cv_correlations_, expected.cv_correlations_, atol=5e-3)
    found = geodesic_kernel(blur(exact[0]), queries=blur(exact[0])[-5:])
    np.testing.assert_allclose(found, geodesic_kernel(exact[0])[-5:], atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1e9,
        lambda x: x * 1e-30,
        lambda x: x + 1e8 * (np.arange(len(x)) % 3)[:, None],
        lambda x: np.where(np.arange(len(x))[:, None] == 0, 1e20, x),
    ],
    ids=["offset", "tiny", "far clusters", "outlier"],
)
def test_distinct_rows_stay_distinct(change):
    rows = change(np.random.default_rng(0).normal(size=(3000, 2)))
    assert distinct_rows(View("X", rows)).view.n_rows == 3000
