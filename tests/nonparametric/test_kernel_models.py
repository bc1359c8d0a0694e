"""What the kernel models share beyond that: signs, warnings, limits and passes."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import pairwise_kernels

import distmv
from distmv.nonparametric import KCCA, KGCCA, KTCCA
from tests.samples import assert_same_scores, curved_views, lazy

TRAIN, TEST = curved_views(200, n_views=3), curved_views(100, seed=1, n_views=3)
SOLVERS = ["exact", "nystroem", "iterative", "randomized"]


@pytest.fixture(params=[KCCA, KGCCA, KTCCA])
def model_class(request):
    return request.param


@pytest.mark.parametrize(
    ("kernel", "n_rows"),
    [("rbf", 200), pytest.param("rbf", 1100, marks=pytest.mark.slow), ("linear", 20_000)],
)
def test_row_order_changes_no_score(model_class, kernel, n_rows):
    views = curved_views(n_rows, n_views=3)
    # This linear tensor has no best approximation of rank 2.
    model = model_class(1 if (model_class, kernel) == (KTCCA, "linear") else 2, kernel=kernel)
    expected = model.fit(views).transform(TEST)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(n_rows)
        model.fit([view[order] for view in views])
        assert_same_scores(model.transform(TEST), expected, atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_full_rank_reaches_the_exact_scores_and_signs(model_class, solver):
    exact = model_class(2, kernel="rbf", c=None, scale=False).fit(TRAIN)
    model = model_class(2, kernel="rbf", solver=solver, rank=200, c=None, scale=False).fit(TRAIN)
    assert_same_scores(model.transform(TEST), exact.transform(TEST), atol=1e-3)
    assert model.kernel_residual_.max() < 1e-8


@pytest.mark.parametrize("solver", SOLVERS)
def test_indefinite_kernel_uses_its_positive_part(model_class, solver):
    model = model_class(
        kernel="sigmoid", gamma=2, coef0=0, solver=solver, rank=100, c=None, scale=False
    )
    with pytest.warns(UserWarning, match=r"view \d is indefinite"):
        model.fit(TRAIN)
    assert model.score(TEST) > (0.1 if model_class is KTCCA else 0.8)  # the kernel is odd


@pytest.mark.parametrize("solver", SOLVERS)
def test_kernel_near_the_identity_warns(model_class, solver):
    with pytest.warns(UserWarning, match="gamma=1e[+]04 the kernel of view 1"):
        model_class(kernel="rbf", gamma=[1, 1e4, 1], solver=solver).fit(TRAIN)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
def test_more_components_than_the_rank(model_class, kernel):
    with pytest.raises(ValueError, match="view 0 has rank 3"):
        model_class(5, kernel=kernel).fit(TRAIN)


@pytest.mark.parametrize("solver", SOLVERS)
def test_precomputed_equals_the_named_kernel(model_class, solver):
    train = [pairwise_kernels(view, metric="rbf", gamma=0.3) for view in TRAIN]
    test = [pairwise_kernels(x, own, "rbf", gamma=0.3) for x, own in zip(TEST, TRAIN, strict=True)]
    named = model_class(2, c=None, kernel="rbf", gamma=0.3, solver=solver, rank=50).fit(TRAIN)
    model = model_class(2, c=None, kernel="precomputed", solver=solver, rank=50).fit(train)
    assert_same_scores(model.transform(test), named.transform(TEST), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"c": 1.5}, r"c must be a finite number in \[0, 1\], not 1.5"),
        ({"c": [0.1, 0.1]}, "c has 2 entries but there are 3 views"),
        ({"gamma": [1, -1, 1]}, "gamma for view 1 must be positive"),
        ({"kernel": "gauss"}, "kernel must be one of .*not 'gauss'"),
        ({"solver": "fast"}, "solver must be one of"),
        ({"rank": 0}, "rank must be an integer of at least 1"),
        ({"latent_dimensions": 1.5}, "latent_dimensions must be an integer"),
        ({"latent_dimensions": 200}, "200 rows"),
        ({"landmarks": [0, 200]}, "landmarks names row 200"),
        ({"kernel_params": {"gamma": 1}}, "kernel_params is for callable kernels"),
        ({"kernel": "chi2"}, r"view \d has negative values"),
        ({"kernel": "poly", "degree": 0.5, "coef0": 0}, r"view \d overflows or is undefined"),
        ({"kernel": "precomputed"}, "view 0 is a precomputed kernel, so it must be square"),
        ({"kernel": lambda x, y: x.sum()}, r"view \d returned shape \(\)"),
        ({"kernel": lambda x, y: x @ y.T * np.nan}, r"view \d returned NaN"),
        ({"kernel": lambda x, y: x @ y.T + x[:, :1]}, r"view \d is not symmetric"),
    ],
)
def test_bad_parameters(model_class, settings, message):
    with pytest.raises(ValueError, match=message):
        model_class(**settings).fit(TRAIN)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (None, "view 2 is None"),
        (np.ones(200), r"view 2 must have two dimensions.*\(200,\)"),
        (np.ones((200, 2)), "Every row of view 2 is the same"),
        (np.full((200, 2), "a"), "view 2 has type <U1"),
        (np.ma.masked_less(TRAIN[2], 0), "view 2 contains NaN"),
    ],
)
def test_bad_views(model_class, view, message):
    with pytest.raises(ValueError, match=message):
        model_class().fit([*TRAIN[:2], view])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "exact"}, r'1,000,000 rows needs \d+.* TiB.*solver="nystroem"'),
        ({"rank": 500_000}, "needs .* lower rank"),
    ],
)
def test_impossible_fit_is_refused_before_any_read(model_class, settings, message):
    def unreadable(block):
        raise AssertionError("a block was read")

    view = da.ones((1_000_000, 3)).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(MemoryError, match=message):
        model_class(kernel="rbf", **settings).fit([view] * 3)


def test_fit_reads_each_chunk_twice_and_transform_reads_none(small_blocks):
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    joined = da.from_array(np.hstack(TRAIN), (20, -1)).map_blocks(counted, meta=np.empty((0, 0)))
    views = [joined[:, :3], joined[:, 3:]]
    KCCA(c=0.1, kernel="rbf", solver="nystroem", rank=20).fit(views).transform(views)
    assert sum(reads) == 2 * 200
    KCCA(kernel="rbf", solver="nystroem", rank=20).fit(views)  # and once more to tune
    assert sum(reads) == 5 * 200


def test_fit_works_inside_a_task(cluster):
    def fit_lazily(views):
        chunked = [da.from_array(view, (50, -1)) for view in views]
        return KCCA(kernel="rbf", solver="nystroem", rank=30).fit(chunked).correlations_

    np.testing.assert_allclose(cluster.submit(fit_lazily, TRAIN).result(), fit_lazily(TRAIN))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("code", [9999999, 1e20])
def test_a_missing_value_code_does_not_set_the_kernel_width(model_class, solver, code):
    views = [view.copy() for view in TRAIN]
    views[0][5, 0] = code
    assert (
        model_class(kernel="rbf", solver=solver, rank=50, c=None, scale=False)
        .fit(views)
        .score(TEST)
        > 0.85
    )


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_sparse_views_with_an_offset_and_a_constant_column(model_class, kernel):
    def changed(views):
        return [sp.csr_array(np.c_[view + 1e8, np.full(len(view), 0.1)]) for view in views]

    expected = model_class(c=None, kernel=kernel, scale=True).fit(TRAIN).transform(TEST)
    model = model_class(c=None, kernel=kernel, scale=True).fit(changed(TRAIN))
    assert_same_scores(model.transform(changed(TEST)), expected, atol=1e-4)


def test_copies_do_not_hide_a_kernel_near_the_identity():
    with pytest.warns(UserWarning, match="nearly the identity"):
        KCCA(kernel="rbf", gamma=1e5).fit([np.r_[view, view] for view in TRAIN])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_balanced_labels_as_a_view_keep_their_sign(kernel):
    rng, classes = np.random.default_rng(0), np.arange(300) % 3
    views = [np.eye(3)[classes], rng.normal(size=(300, 4)) + classes[:, None]]
    expected = KCCA(2, kernel=kernel).fit_transform(views)
    for order in (rng.permutation(300) for _ in range(6)):
        model = KCCA(2, kernel=kernel).fit([view[order] for view in views])
        assert_same_scores(model.transform(views), expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_block_callable_on_a_cluster_equals_the_named_kernel(model_class, solver, cluster):
    def bell(x, y, width):
        return np.exp(-((x[:, None] - y) ** 2).sum(axis=2) / (2 * width**2))

    settings = {"latent_dimensions": 2, "solver": solver, "rank": 30}
    named = model_class(kernel="rbf", gamma=0.5, **settings).fit(TRAIN)
    model = model_class(kernel=bell, kernel_params={"width": 1}, **settings).fit(lazy(TRAIN))
    assert_same_scores(model.transform(lazy(TEST)), named.transform(TEST), atol=1e-4)


def test_a_callable_gets_tiles_whose_cube_fits_in_memory():
    sizes = []

    def product(x, y):
        sizes.append(x.size * len(y) * 8)
        return x @ y.T

    views = list(np.random.default_rng(0).normal(size=(2, 600, 300)))
    KCCA(c=None, kernel=product).fit_transform(views)
    assert max(sizes) <= 2**24


@pytest.mark.parametrize("solver", SOLVERS)
def test_gram_matrices_in_zarr(solver, small_blocks, tmp_path):
    grams = [distmv.kernels.pairwise_kernels(view[:60], metric="rbf") for view in TRAIN[:2]]
    distmv.write_views(tmp_path / "grams", grams)
    stored = distmv.open_views(tmp_path / "grams")
    distmv.save(
        KCCA(c=None, kernel="precomputed", solver=solver, rank=15).fit(stored), tmp_path / "model"
    )
    model = distmv.load(tmp_path / "model")
    named = KCCA(c=None, kernel="rbf", gamma=1 / 3, solver=solver, rank=15)
    assert_same_scores(model.transform(stored), named.fit_transform([v[:60] for v in TRAIN[:2]]))
    with pytest.raises(ValueError, match="precomputed kernel or graph has no columns"):
        model.predict(stored)


def test_sketch_of_lazy_views_stays_lazy_and_beats_landmarks(tmp_path):
    views = distmv.datasets.load_digit_halves()[0]
    model = KCCA(5, kernel="rbf", solver="randomized", rank=60).fit(lazy(views, 600))
    landmarks = KCCA(5, kernel="rbf", solver="nystroem", rank=60).fit(views)
    assert (model.kernel_residual_ < landmarks.kernel_residual_).all()
    distmv.save(model, tmp_path)
    loaded = distmv.load(tmp_path)
    assert all(isinstance(own.weights[0], da.Array) for own in (model, loaded))
    assert loaded.score(views) == pytest.approx(model.correlations_.mean())
