import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import spearmanr
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.manifold import LocallyLinearEmbedding, SpectralEmbedding

import distmv
from distmv._manifold import eigensolver as lowest
from distmv._manifold import spectra
from distmv.datasets import make_swiss_rolls
from distmv.nonparametric import ManifoldCCA
from tests.samples import assert_same_scores, column_correlations, curved_views, lazy

ROLLS, POSITION = da.compute(*make_swiss_rolls(1400))
TRAIN, TEST = ([roll[part].astype(float) for roll in ROLLS] for part in np.s_[:1200, 1200:])
METHODS = ["laplacian", "lle", "hessian", "ltsa"]


def assert_alike(ours, theirs):
    assert abs(column_correlations(ours, theirs)).min() > 0.9999


@pytest.mark.parametrize(
    ("settings", "held"),
    [({"n_neighbors": 12}, 0), *[({"affinity": "rbf", "gamma": 0.1}, held) for held in (0, 5000)]],
)
def test_identical_views_give_the_spectral_embedding(monkeypatch, settings, held):
    monkeypatch.setattr(spectra, "LARGEST_HELD_AFFINITY", held)
    model = ManifoldCCA(3, **settings, scale=False).fit([TRAIN[0]] * 2)
    assert_alike(model.weights[1], SpectralEmbedding(3, **settings).fit_transform(TRAIN[0]))


@pytest.mark.parametrize("method", METHODS[1:])
def test_identical_views_give_the_locally_linear_embedding(method):
    peer = LocallyLinearEmbedding(
        n_neighbors=10, method="standard" if method == "lle" else method, eigen_solver="dense"
    ).fit(TRAIN[0])
    model = ManifoldCCA(2, method=method, scale=False).fit([TRAIN[0]] * 2)
    assert_alike(model.weights[0], peer.embedding_)
    assert_alike(model.transform([TEST[0], None])[0], peer.transform(TEST[0]))


@pytest.mark.parametrize("solver", ["full", "landmark"])
@pytest.mark.parametrize("method", METHODS)
def test_recovers_the_shared_coordinate(method, solver, small_blocks):
    model = ManifoldCCA(method=method, solver=solver, n_landmarks=1000, scale=False).fit(TRAIN)
    for scores in model.transform(TEST):
        assert abs(spearmanr(scores[:, 0], POSITION[1200:]).statistic) > 0.98
    assert_same_scores(model.transform(TRAIN), model.weights, atol=1e-9)


def test_lazy_views_give_a_lazy_embedding():
    model = ManifoldCCA(method="ltsa", scale=False).fit(lazy(TRAIN, 500))
    assert isinstance(model.weights[0], da.Array)
    assert_same_scores(
        model.transform(TEST), ManifoldCCA(method="ltsa", scale=False).fit(TRAIN).transform(TEST)
    )


@pytest.mark.parametrize("method", METHODS)
def test_independent_views_score_near_zero(method):
    views = np.random.default_rng(0).normal(size=(2, 2000, 4))
    with pytest.warns(UserWarning, match="no better than chance"):
        model = ManifoldCCA(2, method=method).fit(list(views[:, :600]))
    assert abs(model.score(list(views[:, 600:]))) < 0.07


@pytest.mark.parametrize("method", METHODS[:2])
def test_row_order_and_copies_change_nothing(method):
    order = np.random.default_rng(0).permutation(8 * 300) % 300
    views = curved_views(300)
    expected = ManifoldCCA(2, method=method, n_neighbors=6, scale=False).fit(views).weights
    model = ManifoldCCA(2, method=method, n_neighbors=6, scale=False).fit(
        lazy([v[order] for v in views], 999)
    )
    assert_same_scores(model.weights, [own[order] for own in expected])


@pytest.mark.parametrize("method", METHODS[:2])
def test_signal_inside_the_pieces_is_found(method):
    views = curved_views(700)
    moved = [view + 100 * (np.arange(700) >= 400)[:, None] for view in views]
    with pytest.warns(UserWarning, match=r"view \d is in 2 pieces, of 400, 300 "):
        scores = ManifoldCCA(4, method=method, scale=False).fit_transform(moved)[0]
    for piece in np.s_[:400, 400:]:
        hidden = views[0][piece, 0]
        assert LinearRegression().fit(scores[piece], hidden).score(scores[piece], hidden) > 0.8


def test_many_pieces_warn_and_still_separate():
    clusters = np.repeat(np.arange(30), 15)
    views = [
        np.random.default_rng(seed).normal(size=(450, 2)) + 50 * clusters[:, None]
        for seed in (0, 1)
    ]
    with pytest.warns(UserWarning, match="30 pieces.*10 operator components cannot cover"):
        assert ManifoldCCA(scale=False).fit(views).correlations_[0] > 0.9


def test_unconverged_eigenvectors_warn(monkeypatch):
    monkeypatch.setattr(lowest, "_WIDEST_FACTOR", 0)
    monkeypatch.setattr(lowest, "_MOST_PRODUCTS", 50)
    with pytest.warns(ConvergenceWarning, match=r"view \d did not converge"):
        ManifoldCCA(method="lle").fit(TRAIN)


def test_auto_solver_goes_by_rows_and_width():
    def solver(*shape):
        return ManifoldCCA().plan([da.zeros(shape)] * 2).solver

    assert [solver(200_000, 3), solver(60_000, 392)] == ["full"] * 2
    assert [solver(1_000_000, 3), solver(200_000, 392)] == ["landmark"] * 2


@pytest.mark.parametrize(
    ("settings", "view", "message"),
    [
        ({"method": "hessian", "n_neighbors": 5}, TRAIN[1], "view 0.*n_neighbors of at least 6"),
        ({"method": "ltsa"}, TRAIN[1][:, :1], "more than the 1 columns of view 1"),
        ({}, np.arange(1200)[:, None] % 4, "view 1 has only 4 distinct rows.*Lower n_neighbors"),
        ({"n_operator_components": 2, "latent_dimensions": 3}, TRAIN[1], "at least 3, not 2"),
        ({"affinity": "rbf", "gamma": [0.1, 1e4]}, TRAIN[1], "view 1 have no affinity"),
        ({"method": "isomap"}, TRAIN[1], "method must be one of"),
    ],
)
def test_bad_input(settings, view, message):
    with pytest.raises(ValueError, match=message):
        ManifoldCCA(**settings).fit([TRAIN[0], view])


@pytest.mark.parametrize(("n_rows", "affinity"), [(40, "nearest_neighbors"), (400, "rbf")])
def test_rough_eigenvectors_do_not_spoil_new_rows(n_rows, affinity):
    model, new = (
        ManifoldCCA(2, affinity=affinity, scale=False).fit(curved_views(n_rows)),
        curved_views(300, 1),
    )
    assert model.score(new) > 0.9
    np.testing.assert_allclose(np.std(model.transform(new), axis=1), 1, atol=0.3)


@pytest.mark.parametrize("method", ["laplacian", "lle", "ltsa"])
@pytest.mark.parametrize("scale", [False, True])
def test_very_sparse_views_give_the_dense_result(method, scale, tmp_path):
    def lazily_sparse(view):
        distmv.write_views(
            path := tmp_path / str(len(list(tmp_path.iterdir()))), [sp.csr_array(view)]
        )
        return distmv.open_views(path)[0]

    # Each row lights the few columns near its place along a line.
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 200, (900, 1))
    views = [np.maximum(width - np.abs(places - np.arange(200)), 0) for width in (4, 5)]
    views = [view * rng.uniform(0.9, 1.1, view.shape) for view in views]
    model = ManifoldCCA(method=method, n_neighbors=25, scale=scale, manifold_dimension=1)
    dense, sparse, chunked = (
        model.fit([wrap(view[:800]) for view in views]).transform(
            [wrap(view[750:]) for view in views]
        )
        for wrap in (np.asarray, sp.csr_array, lazily_sparse)
    )
    np.testing.assert_allclose(sparse, dense, atol=1e-4)
    np.testing.assert_allclose(chunked, dense, atol=1e-4)
