from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import distmv
from distmv._nca import fit as nca_fit
from distmv._nca import planning
from distmv._nca import start as nca_start
from distmv.datasets import make_hidden_classes
from distmv.neighbors import NCAClassifier, nca_objective
from distmv.neighbors import NeighborhoodComponentsAnalysis as NCA
from tests.samples import column_correlations, quiet_signal

(X, Y), (X_TEST, Y_TEST) = quiet_signal(400), quiet_signal(600, seed=1)
SOLVERS = ["exact", "truncated"]


def accuracy(model, X=X, y=Y, test=X_TEST, y_test=Y_TEST):
    classifier = KNeighborsClassifier(5, algorithm="kd_tree").fit(model.transform(X), y)
    return classifier.score(model.transform(test), y_test)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [NCA(), NCAClassifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "columns are scaled without weights"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("objective", ["l1", "kl"])
@pytest.mark.parametrize("optimizer", ["lbfgs", "cg"])
def test_finds_the_quiet_column(solver, objective, optimizer):
    model = NCA(2, init="random", solver=solver, objective=objective, optimizer=optimizer).fit(X, Y)
    assert accuracy(model) > 0.95
    assert len(model.objective_curve_) == model.n_iter_ + 1
    np.testing.assert_allclose(model.transform(X), X @ model.components_.T)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda x: x * 1000, id="large"),
        pytest.param(lambda x: x * 1e-6, id="small"),
        pytest.param(lambda x: x * [1e-4, 1e4, 1, 1, 1, 1], id="mixed units"),
        pytest.param(lambda x: x + 1e8, id="offset"),
        pytest.param(lambda x: (x + 1e4).astype(np.float32), id="float32 offset"),
        pytest.param(lambda x: (x * 25 + 128).round().astype(np.uint8), id="uint8"),
        pytest.param(lambda x: np.c_[np.ones(len(x)), x, x[:, 1] + x[:, 2]], id="redundant"),
        sp.csr_array,
    ],
)
def test_units_and_offsets_do_not_matter(solver, change):
    assert accuracy(NCA(solver=solver).fit(change(X), Y), change(X), test=change(X_TEST)) > 0.95


@pytest.mark.parametrize("solver", SOLVERS)
def test_copies_of_a_row_are_not_its_neighbours(solver):
    model = NCA(solver=solver).fit(np.tile(X, (2, 1)), np.tile(Y, 2))
    assert accuracy(model) > 0.95
    assert model.effective_n_neighbors_ > 3


@pytest.mark.parametrize("solver", SOLVERS)
def test_text_labels_and_a_class_of_one(solver):
    labels = np.array(["a", "b"], dtype=object)[Y]
    labels[0] = "alone"
    model = NCAClassifier(objective="kl", solver=solver).fit(X, labels)
    assert np.isfinite(model.objective_curve_).all()
    assert model.score(X_TEST, np.array(["a", "b"])[Y_TEST]) > 0.95


def test_without_a_penalty_the_curve_is_the_textbook_objective():
    start = np.eye(2, 6)
    model = NCA(init=start, alpha=0).fit(X, Y)
    ends = [nca_objective(A, X, Y)[0] for A in (start, model.components_)]
    np.testing.assert_allclose(model.objective_curve_[[0, -1]], ends)
    assert (np.diff(model.objective_curve_) >= 0).all()


def test_votes_and_perplexity_follow_the_softmax(small_blocks):
    model = NCAClassifier(2, vote="soft").fit(X, Y)
    votes = softmax(-cdist(model.transform(X_TEST), model.transform(X), "sqeuclidean"), axis=1)
    np.testing.assert_allclose(model.predict_proba(X_TEST), votes @ np.eye(2)[Y], atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X_TEST[7:8]), model.predict_proba(X_TEST)[7:8])
    np.testing.assert_allclose(model.predict_proba(X_TEST * 1e6).sum(axis=1), 1)
    distances = cdist(model.transform(X), model.transform(X), "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    perplexity = np.exp(entropy(softmax(-distances, axis=1), axis=1)).mean()
    assert model.effective_n_neighbors_ == pytest.approx(perplexity)


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, 150)])
def test_votes_of_many_small_classes(small_blocks, wrap):
    labels = np.argsort(np.argsort(X[:, 0])) // 4
    model = NCAClassifier(2, vote="soft").fit(wrap(X), labels)
    votes = softmax(-cdist(model.transform(X_TEST), model.transform(X), "sqeuclidean"), axis=1)
    shares = votes @ np.eye(100)[labels]
    np.testing.assert_allclose(model.predict_proba(X_TEST), shares, atol=1e-12)
    np.testing.assert_array_equal(model.predict(X_TEST), shares.argmax(axis=1))


@pytest.mark.parametrize("widest", [2048, 4])
@pytest.mark.parametrize("init", ["pca", "lda"])
def test_starts_are_pca_and_lda(monkeypatch, small_blocks, init, widest):
    monkeypatch.setattr(nca_start, "_WIDEST_COVARIANCE", widest)
    monkeypatch.setattr(nca_fit.NCAFit, "run", lambda self, start, *hooks: _finished(start))
    wine, kinds = load_wine(return_X_y=True)
    standard = (wine - wine.mean(axis=0)) / wine.std(axis=0)
    peer = PCA(2) if init == "pca" else LinearDiscriminantAnalysis()
    ours = NCA(2, init=init).fit(da.from_array(wine, 50), kinds).transform(wine)
    assert abs(column_correlations(ours, peer.fit_transform(standard, kinds))).min() > 0.995


def _finished(progress):
    progress.curve, progress.outcome = [0.0, 1.0], "converged"
    return progress


def test_callback_and_warm_start():
    calls = []
    model = NCA(2, warm_start=True, callback=lambda A, step: calls.append((A, step))).fit(X, Y)
    assert [step for _, step in calls] == list(range(1, model.n_iter_ + 1))
    np.testing.assert_array_equal(calls[-1][0], model.components_.ravel())
    reached = model.objective_curve_[-1]
    assert model.fit(X, Y).objective_curve_[0] == pytest.approx(reached, rel=1e-2)


def test_unfinished_fits_warn():
    with pytest.warns(ConvergenceWarning, match="never left its starting point"):
        NCA(init=1e6 * np.eye(6), alpha=0).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="still improving at max_iter=1"):
        NCA(max_iter=1, alpha=1, select=False).fit(X, Y)


def test_frames_in_a_pipeline():
    frame = pd.DataFrame(X, index=np.arange(400)[::-1]).add_prefix("x")
    out = make_pipeline(NCA(1)).set_output(transform="pandas").fit_transform(frame, Y)
    assert list(out.columns) == ["neighborhoodcomponentsanalysis0"]
    assert out.index.equals(frame.index)
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        NCA().fit(frame, pd.Series(Y))


@pytest.mark.parametrize("solver", SOLVERS)
def test_from_zarr_on_a_cluster_to_a_saved_model(cluster, tmp_path, solver):
    distmv.write_views(tmp_path / "data", [X], labels=np.array(["a", "b"])[Y])
    data = distmv.open_views(tmp_path / "data")[0], distmv.open_labels(tmp_path / "data")
    model = NCAClassifier(2, solver=solver, max_iter=8).fit(*data)
    expected = NCAClassifier(2, solver=solver, max_iter=8).fit(X, Y)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-6)
    distmv.save(model, tmp_path / "model")
    loaded = distmv.load(tmp_path / "model")
    assert isinstance(loaded.voters_.points, da.Array)
    predicted = loaded.predict(da.from_array(X_TEST, 250))
    assert isinstance(predicted, da.Array)
    np.testing.assert_array_equal(predicted == "b", expected.predict(X_TEST))


def test_partitions_of_rows_sorted_by_class(monkeypatch):
    monkeypatch.setattr(planning, "PARTITION_ROWS", 1000)
    data, labels = (a.compute() for a in make_hidden_classes(5000, 10, n_informative=3, noise=0.2))
    order = np.argsort(labels[:4000])
    train = data[order], labels[order]
    untuned = partial(NCA, 3, alpha=1.5, select=False)
    swept = untuned(solver="truncated").fit(da.from_array(train[0], (900, 4)), train[1])
    np.testing.assert_allclose(
        untuned(solver="truncated").fit(*train).components_, swept.components_
    )
    whole = accuracy(untuned(solver="exact").fit(*train), *train, data[4000:], labels[4000:])
    assert accuracy(swept, *train, data[4000:], labels[4000:]) > whole - 0.01


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, X[:, 0], "continuous.*at row 0"),
        ({}, np.r_[Y[1:], np.nan], "missing label .* at row 399"),
        ({}, ["a", "b"] * 199 + ["a", np.nan], "missing or mistyped label at row 399"),
        ({}, Y[1:], "X has 400 rows but y has 399"),
        ({}, 0 * Y, "only one class"),
        ({"n_components": 7}, Y, "n_components=7 is more than the 6 columns"),
        ({"init": np.eye(2)}, Y, r"init must have shape \(n_components, 6\), not \(2, 2\)"),
        ({"init": np.eye(2, 6), "n_components": 3}, Y, "init has 2 rows, but n_components=3"),
        ({"objective": "l2"}, Y, "objective must be one of"),
        ({"alpha": -1}, Y, "alpha must be"),
    ],
)
def test_bad_input_is_refused_before_x_is_read(settings, y, message):
    unreadable = da.from_array(X).map_blocks(lambda block: 1 / 0, meta=X)
    with pytest.raises(ValueError, match=message):
        NCA(**settings).fit(unreadable, y)


def test_nan_is_located(small_blocks):
    with pytest.raises(ValueError, match="X contains NaN at row 399"):
        NCA().fit(da.from_array(np.vstack([X[1:], np.full(6, np.nan)]), 64), Y)


@pytest.mark.parametrize("value", [100, 999, 1e12])
def test_one_wild_cell_does_not_hide_its_column(value):
    spoilt = X.copy()
    spoilt[0, 0] = value
    assert NCAClassifier().fit(spoilt, Y).score(X_TEST, Y_TEST) > 0.95


def test_rows_on_a_coarse_grid():
    grid = np.random.default_rng(0).integers(5, size=(600, 2))
    for rows in (grid, np.eye(2)[grid[:, 0] % 2]):
        labels = grid[:, 0] % 2
        assert NCAClassifier().fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) == 1


def test_a_collapsed_map_warns_and_mixed_label_types_are_refused():
    with pytest.warns(ConvergenceWarning, match="no metric that helps"):
        model = NCAClassifier(alpha=1e6).fit(X, Y)
    with pytest.raises(ValueError, match="Both must be text, or both numbers"):
        model.score(X, Y.astype(str))


def test_lazy_frames_keep_their_index():
    frame = dd.from_pandas(pd.DataFrame(X, np.arange(400) * 2), 3)
    assert NCA(1).set_output(transform="pandas").fit_transform(frame, Y).index[-1] == 798


def test_whole_numbers_as_text_score_however_a_table_spelled_them():
    whole, decimal = Y.astype(str), Y.astype(float).astype(str)
    for trained, scored in ((whole, decimal), (decimal, whole)):
        model = NCAClassifier(1).fit(X, trained)
        assert model.score(X, scored) == model.score(X, trained) > 0.9


@pytest.mark.parametrize("solver", ["exact", "truncated"])
def test_rows_too_large_to_keep_give_the_same_map(solver, small_blocks, monkeypatch):
    model = NCAClassifier(2, solver=solver, max_iter=30)
    kept = model.fit(da.from_array(X, 150), Y).components_
    monkeypatch.setattr("distmv._nca.data.rows.MOST_KEPT_BYTES", 0)
    np.testing.assert_array_equal(model.fit(da.from_array(X, 150), Y).components_, kept)
