import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import pairwise_kernels

from distmv.nonparametric import KCCA
from tests.nonparametric import dense
from tests.samples import assert_same_scores, curved_views

TRAIN, TEST = curved_views(150, n_views=3), curved_views(40, seed=1, n_views=3)
KERNELS = {
    "linear": {},
    "rbf": {"gamma": 0.4},
    "laplacian": {"gamma": 0.3},
    "poly": {"gamma": 0.3, "degree": 3, "coef0": 1},
    "polynomial": {"gamma": 0.5, "degree": 2, "coef0": 0.5},
    "cosine": {},
    "chi2": {"gamma": 0.5},
    "additive_chi2": {},
}


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
@pytest.mark.parametrize("n_views", [2, 3])
@pytest.mark.parametrize("name", KERNELS)
def test_equals_the_dense_formula(name, n_views, solver):
    train, test = TRAIN[:n_views], TEST[:n_views]
    if "chi2" in name:
        train, test = ([view + 3 for view in views] for views in (train, test))
    kernels = dense.centred_kernels(train, test, name, "chi2" not in name, **KERNELS[name])
    model = KCCA(2, kernel=name, c=0.2, solver=solver, rank=150, **KERNELS[name]).fit(train)
    assert_same_scores(model.transform(test), dense.kcca(kernels, 0.2, 2), up_to_sign=True)


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
@pytest.mark.parametrize("c", [0, 1e-12, 1e-3, 1, [1, 0.01]])
def test_every_regularisation(c, solver):
    kernels = dense.centred_kernels(TRAIN[:2], TEST[:2], "poly", gamma=0.3, degree=2)
    model = KCCA(3, kernel="poly", gamma=0.3, degree=2, c=c, solver=solver).fit(TRAIN[:2])
    assert_same_scores(model.transform(TEST[:2]), dense.kcca(kernels, c, 3), up_to_sign=True)


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
def test_parameters_by_view(solver):
    kernels = [
        *dense.centred_kernels(TRAIN[:1], TEST[:1], "rbf", gamma=0.2),
        *dense.centred_kernels(TRAIN[1:2], TEST[1:2], "poly", False, gamma=0.1, degree=2),
        *dense.centred_kernels(TRAIN[2:], TEST[2:], "linear"),
    ]
    model = KCCA(
        2,
        kernel=["rbf", "poly", "linear"],
        gamma=[0.2, 0.1, None],
        degree=[1, 2, 1],
        c=[0.1, 0.5, 0.3],
        center=[True, False, True],
        solver=solver,
    ).fit(TRAIN)
    expected = dense.kcca(kernels, [0.1, 0.5, 0.3], 2)
    assert_same_scores(model.transform(TEST), expected, up_to_sign=True)
    assert model.gamma_ == [0.2, 0.1, None]


def test_wide_linear_views_get_weights_on_their_columns():
    rng = np.random.default_rng(0)
    train, test = ([rng.normal(size=(n, width)) for width in (300, 5)] for n in (40, 10))
    model = KCCA(2, c=0.5).fit(train)
    expected = dense.kcca(dense.centred_kernels(train, test, "linear"), 0.5, 2)
    assert_same_scores(model.transform(test), expected, up_to_sign=True)
    by_hand = [
        (x - own.mean(axis=0)) @ w for x, own, w in zip(test, train, model.weights, strict=True)
    ]
    assert_same_scores(model.transform(test), by_hand)


def test_default_c_is_a_tenth_on_a_kernel_of_unit_diagonal():
    kernels = []
    for own, pair in zip(TRAIN, dense.centred_kernels(TRAIN, TEST, "poly", gamma=2), strict=True):
        size = pairwise_kernels(own - own.mean(axis=0), metric="poly", gamma=2).diagonal().mean()
        kernels.append([kernel / size for kernel in pair])
    model = KCCA(2, c=None, kernel="poly", gamma=2).fit(TRAIN)
    assert_same_scores(model.transform(TEST), dense.kcca(kernels, 0.1, 2), up_to_sign=True)


def test_given_landmarks_equal_linear_cca_of_nystroem_features():
    rows = np.arange(3, 150, 7)
    maps = [Nystroem(gamma=0.5, n_components=len(rows)).fit(view[rows]) for view in TRAIN]
    train, test = ([m.transform(v) for m, v in zip(maps, x, strict=True)] for x in (TRAIN, TEST))
    model = KCCA(2, c=None, kernel="rbf", gamma=0.5, landmarks=rows).fit(TRAIN)
    expected = dense.kcca(dense.centred_kernels(train, test, "linear"), 0.1, 2)
    assert_same_scores(model.transform(TEST), expected, up_to_sign=True)
    assert sorted(model.landmarks_[0]) == list(rows)
    left_out = 1 - (train[0] ** 2).sum(axis=1).mean()
    assert model.kernel_residual_[0] == pytest.approx(left_out / (left_out + train[0].var(0).sum()))


def test_float32_tiles_match_float64_features():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(24_000, 6))
    views = [
        np.sin(hidden @ rng.normal(size=(6, 20))) + rng.normal(size=(24_000, 20)) for _ in "ab"
    ]
    model = KCCA(3, c=None, kernel="rbf", gamma=0.02, landmarks=np.arange(300)).fit(views)
    features = [Nystroem(gamma=0.02, n_components=300).fit(v[:300]).transform(v) for v in views]
    expected = KCCA(3, c=0.1, scale=False).fit_transform(features)
    assert_same_scores(model.transform(views), expected, atol=2e-3, up_to_sign=True)


def test_median_rule():
    from scipy.spatial.distance import pdist

    model = KCCA(kernel=["rbf", "laplacian"]).fit(TRAIN[:2])
    medians = np.median(pdist(TRAIN[0], "sqeuclidean")), np.median(pdist(TRAIN[1], "cityblock"))
    np.testing.assert_allclose(model.gamma_, 1 / np.array(medians))


def test_scale_divides_by_column_deviations():
    scaled = [view / view.std(axis=0) for view in TRAIN]
    expected = KCCA(2, c=0.1, kernel="rbf").fit_transform(scaled)
    assert_same_scores(KCCA(2, c=0.1, kernel="rbf", scale=True).fit_transform(TRAIN), expected)


def test_auto_solver_goes_by_shape():
    assert KCCA(kernel="rbf").fit(TRAIN).solver_ == "exact"
    large = curved_views(20_000)
    assert KCCA().fit(large).solver_ == "exact"
    model = KCCA(kernel="rbf", rank=200).fit(large)
    assert model.solver_ == "nystroem"
    assert model.score(curved_views(500, seed=1)) > 0.98


def test_linear_cca_ignores_the_units_of_columns_without_regularisation():
    units = np.array([1e-8, 1, 1e8])
    expected = KCCA(2, c=0).fit_transform(TRAIN[:2])
    actual = KCCA(2, c=0, scale=False).fit_transform([view * units for view in TRAIN[:2]])
    assert_same_scores(actual, expected, up_to_sign=True)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_a_long_linear_transform_equals_its_parts(offset):
    views = [view + offset for view in curved_views(400_000)]
    model = KCCA(2).fit([view[:500] for view in views])
    scores = model.transform(views)
    expected = (views[0] - views[0][:500].mean(axis=0)) @ model.weights[0]
    np.testing.assert_allclose(scores[0], expected, atol=1e-5)
    np.testing.assert_allclose(
        model.transform([views[0][-1:], None])[0], scores[0][-1:], atol=1e-12
    )
    views[1][399_990, 2] = np.inf
    with pytest.raises(ValueError, match="view 1 contains infinity at row 399990, column 2"):
        model.transform(views)


@pytest.mark.parametrize("scale", [False, True])
def test_a_linear_models_predictions_are_least_squares_on_its_scores(scale):
    rng = np.random.default_rng(0)
    shared, weights = rng.normal(size=(900, 2)), rng.integers(1, 4, 900)
    views = [7 + shared @ rng.normal(size=(2, n)) + rng.normal(size=(900, n)) for n in (4, 6)]
    views[1][:, 2] = 3
    model = KCCA(2, c=0.1, scale=scale).fit(views, sample_weight=weights)
    design, roots = np.c_[model.transform(views)[0], np.ones(900)], np.sqrt(weights)[:, None]
    expected = design @ np.linalg.lstsq(roots * design, roots * views[1])[0]
    np.testing.assert_allclose(model.predict([views[0], None])[1], expected, atol=1e-8)


@pytest.mark.parametrize("c", [1e-2, 0.1, 0.97, [1e-2, 0.9]])
@pytest.mark.parametrize("kernel", ["rbf", ["poly", "rbf"], ["rbf", "linear"]])
def test_one_factor_gives_what_two_smoothers_do(monkeypatch, c, kernel):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(300, 3))
    views = [np.tanh(shared @ rng.normal(size=(3, n))) + rng.normal(size=(300, n)) for n in (4, 6)]
    model = KCCA(3, c=c, kernel=kernel, solver="exact")
    found, correlations = model.fit_transform(views), model.correlations_
    monkeypatch.setattr("distmv._cca.solvers.exact.paired_components", lambda *_: None)
    np.testing.assert_allclose(found, model.fit_transform(views), atol=2e-5)
    np.testing.assert_allclose(correlations, model.correlations_, atol=1e-7)
