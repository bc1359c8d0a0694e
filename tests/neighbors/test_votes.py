"""The vote of the nearest rows, and weights in the vote and in the objective."""

import pickle
from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier

import distmv
from distmv._blocks import snapshots
from distmv._blocks.graph import Immediate
from distmv._knn.boxes import BoxTree
from distmv._linalg.columns import Scaling
from distmv._nca.data.columns import Columns
from distmv._nca.data.rows import LabelledRows, Preparation
from distmv._nca.objective import Objective
from distmv.neighbors import NCAClassifier
from tests.samples import quiet_signal

RNG = np.random.default_rng(0)
X, X_TEST = RNG.normal(size=(2, 300, 4))
Y = np.digitize(X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=300), [0, 2])
WEIGHTS = RNG.integers(4, size=300) * 2.5
untuned = partial(NCAClassifier, 2, alpha=1, select=False)


@pytest.fixture(params=["in memory", "lazy", "too large to copy"])
def form(request, monkeypatch, small_blocks):
    if request.param == "too large to copy":
        monkeypatch.setattr(snapshots, "LARGEST_COPY_BYTES", 0)
    return np.asarray if request.param == "in memory" else partial(da.from_array, chunks=110)


def test_a_number_is_the_vote_of_that_many_neighbours(form):
    model = untuned(vote=6, max_iter=10).fit(form(X), Y)
    peer = KNeighborsClassifier(6).fit(model.transform(X), Y)
    expected = peer.predict_proba(model.transform(X_TEST))
    np.testing.assert_allclose(model.predict_proba(form(X_TEST)), expected)
    np.testing.assert_array_equal(model.predict(X_TEST), expected.argmax(axis=1))


@pytest.mark.parametrize("vote", ["soft", 7])
def test_weights_multiply_the_votes(form, vote, tmp_path):
    model = untuned(vote=vote, class_weight={0: 3}, max_iter=10).fit(form(X), Y, form(WEIGHTS))
    distances = cdist(model.transform(X_TEST), model.transform(X), "sqeuclidean")
    distances[:, WEIGHTS == 0] = np.inf
    near = softmax(-distances, axis=1) if vote == "soft" else distances.argsort().argsort() < vote
    votes = (near * WEIGHTS) @ np.eye(3)[Y] * [3, 1, 1]
    distmv.save(model, tmp_path)
    for each in (model, distmv.load(tmp_path)):
        np.testing.assert_allclose(each.predict_proba(X_TEST), votes / votes.sum(1, keepdims=True))


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize("n_neighbors", [None, 59])
def test_the_weighted_objective_equals_the_dense_formula(logarithm, n_neighbors):
    rows, labels, weights, A = X[:60], Y[:60], WEIGHTS[:60] + 0.1, X_TEST[:2] / 2

    def value(flat):
        points = rows @ flat.reshape(A.shape).T
        near = np.exp(-cdist(points, points, "sqeuclidean")) * weights * (1 - np.eye(60))
        right = (near * (labels[:, None] == labels)).sum(axis=1) / near.sum(axis=1)
        return weights @ (np.log(right) if logarithm else right)

    as_given = Preparation(Columns(None, Scaling.identity(4)), np.arange(3), np.float64, False)
    prepared = LabelledRows([rows, labels, weights], as_given, Immediate)
    objective = Objective(prepared, logarithm=logarithm, dtype=np.float64)
    if n_neighbors:
        objective.find_neighbors(A, n_neighbors)
    assert objective(A).value == pytest.approx(value(A.ravel()))
    slope = approx_fprime(A.ravel(), value)
    np.testing.assert_allclose(objective(A).gradient.ravel(), slope, atol=1e-4)


def test_rows_of_no_weight_change_nothing_and_the_weights_have_no_unit():
    kept = WEIGHTS > 0
    junk = np.where(kept[:, None], X, 1e6)
    model, without = NCAClassifier(2).fit(junk, Y, WEIGHTS), NCAClassifier(2)
    without.fit(X[kept], Y[kept], WEIGHTS[kept] / 1024)
    np.testing.assert_allclose(model.components_, without.components_)
    assert model.alpha_ == pytest.approx(1024 * without.alpha_)


def test_balanced_weights_find_a_rare_class():
    labels = (np.arange(4000) % 50 == 0) * 1
    rows = np.random.default_rng(0).normal(size=(4000, 5)) + np.outer(labels, [1.5, 1.5, 0, 0, 0])
    train, (test, truth) = (rows[:1000], labels[:1000]), (rows[1000:], labels[1000:])
    predicted = NCAClassifier(class_weight="balanced").fit(*train).predict(test)
    peer = (KNeighborsClassifier().fit(*train).predict_proba(test) / [49, 1]).argmax(axis=1)
    assert balanced_accuracy_score(truth, predicted) > balanced_accuracy_score(truth, peer) > 0.6


@pytest.mark.parametrize("n_rows", [600, 3200])  # judged by folds, and by the voters themselves
def test_wrong_labels_are_outvoted(n_rows):
    (rows, labels), test = quiet_signal(n_rows), quiet_signal(1000, seed=1)
    wrong = np.random.default_rng(2).random(n_rows) < 0.25
    model = NCAClassifier(1, alpha=0, tol=3e-3).fit(rows, labels ^ wrong)
    assert model.score(*test) > 0.9  # one neighbour would score about 0.73


def test_ties_do_not_favour_the_first_class_of_a_sorted_table():
    labels = np.repeat([0, 1, 0], [100, 400, 300])
    model = NCAClassifier(1, alpha=1, select=False, vote=45).fit(
        np.c_[np.arange(800) >= 500], labels
    )
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.8, abs=0.1)


def test_the_index_is_built_once_and_is_not_pickled(monkeypatch):
    model = untuned(vote=3).fit(da.from_array(X), Y)
    size, expected = len(pickle.dumps(model)), model.predict(X_TEST)
    assert len(pickle.dumps(model)) < size + 1000
    monkeypatch.delattr(BoxTree, "of")
    np.testing.assert_array_equal(model.predict(X_TEST[:1]), expected[:1])


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"vote": "hard"}, None, "vote must be one of"),
        ({"vote": 0}, None, "vote must be an integer of at least 1"),
        ({"select": "yes"}, None, "select must be True or False"),
        ({"class_weight": "equal"}, None, "class_weight must be None, 'balanced' or a dict"),
        ({"class_weight": {"0": 2}}, None, "class_weight has '0', which is no class"),
        ({"class_weight": {0: -1}}, None, r"class_weight\[0\] must be a finite number"),
        ({}, np.r_[WEIGHTS[1:], -1], "sample_weight has -1.0 at row 299"),
        ({}, 0 * WEIGHTS, "weight is zero"),
        ({}, Y == 1, "only one class"),
    ],
)
def test_bad_settings_are_refused_before_x_is_read(settings, weights, message):
    unreadable = da.from_array(X).map_blocks(lambda block: 1 / 0, meta=X)
    with pytest.raises(ValueError, match=message):
        NCAClassifier(**settings).fit(unreadable, Y, weights)
