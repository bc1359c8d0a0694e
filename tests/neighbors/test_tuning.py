"""What held-out rows choose: the columns and the penalty, also for many small classes."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold

import distmv
from distmv._nca import fit as nca_fit
from distmv._nca import planning
from distmv._storage.checkpoints import Checkpoint
from distmv.model_selection import cross_val_score
from distmv.neighbors import NCAClassifier, kneighbors, nca_objective
from distmv.neighbors import NeighborhoodComponentsAnalysis as NCA

RULES = {
    "mean": lambda x: x[:, 0] + x[:, 1] > 0,
    "spread": lambda x: np.hypot(x[:, 0], x[:, 1]) > 1.2,
    "only together": lambda x: x[:, 0] * x[:, 1] > 0,
}


def noisy(rule, n_rows=400, width=60, seed=0):
    rows = np.random.default_rng(seed).normal(size=(n_rows, width))
    return rows, RULES[rule](rows)


@pytest.mark.parametrize(("rule", "width"), [("mean", 200), ("spread", 60), ("only together", 20)])
def test_noise_columns_are_left_out(rule, width):
    model = NCAClassifier().fit(*noisy(rule, width=width))
    assert model.components_.shape == (width, width)
    assert model.feature_importances_[:2].sum() > 0.95
    assert np.count_nonzero(model.components_.any(axis=0)) < 6
    assert model.score(*noisy(rule, width=width, seed=1)) > 0.92


@pytest.mark.parametrize("settings", [{"select": False}, {"alpha": 0}, {"init": np.eye(2, 60)}])
def test_every_column_stays_where_that_is_asked(settings):
    model = NCA(2, **{"alpha": 3} | settings).fit(*noisy("mean", 100))
    assert model.components_.any(axis=0).all()
    assert model.alpha_ == model.alpha


def test_sparse_lazy_and_resumed_fits_choose_alike(tmp_path, monkeypatch):
    rows, labels = noisy("mean", 150, 30)
    model, save = NCA(2, select=True), Checkpoint.save
    expected, alpha = model.fit(rows, labels).components_, model.alpha_
    assert not expected.any(axis=0).all()
    for form in (sp.csr_array(rows), da.from_array(rows, 40)):
        np.testing.assert_allclose(model.fit(form, labels).components_, expected, atol=1e-6)

    def interrupted(self, state):
        save(self, state)
        if state:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Checkpoint, "save", interrupted)
        model.fit(rows, labels, checkpoint=tmp_path)
    monkeypatch.delattr(nca_fit.NCAFit, "start")
    assert model.fit(rows, labels, checkpoint=tmp_path).alpha_ == alpha
    np.testing.assert_allclose(model.feature_importances_[:2].sum(), 1, atol=0.05)


@pytest.mark.slow
def test_a_long_table_with_fine_structure_gets_a_weak_penalty():
    rows = np.random.default_rng(0).random((9000, 2))
    labels = np.floor(24 * rows).sum(axis=1) % 2
    train, test = (rows[:7000], labels[:7000]), (rows[7000:], labels[7000:])
    model, fixed = NCAClassifier().fit(*train), NCAClassifier(alpha=0.3, vote="soft").fit(*train)
    assert model.alpha_ < 0.3
    assert model.score(*test) > max(fixed.score(*test) + 0.02, 0.8)


def test_a_wide_sparse_table_gets_32_components(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    words = np.c_[
        rng.integers(30, 1200, (300, 12)), 10 * labels[:, None] + rng.integers(10, size=(300, 5))
    ]
    counts = sp.csr_array(
        (np.ones(words.size), (np.arange(words.size) // 17, words.ravel())), (300, 1200)
    )
    distmv.save(NCAClassifier(tol=1e-2).fit(counts[:200], labels[:200]), tmp_path)
    model = distmv.load(tmp_path)
    assert model.transform(counts).shape == (300, 32)
    assert model.score(counts[200:], labels[200:]) > 0.95


def test_a_map_of_many_columns_cannot_merge_classes_behind_the_truncation():
    """It could push away a few far rows that all others share, and then look better than it is."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 5
    rows = rng.normal(size=(400, 500)) + 0.3 * rng.normal(size=(5, 500))[labels]
    exact, truncated = (
        NCA(4, alpha=30, select=False, solver=solver, max_iter=15).fit(rows, labels)
        for solver in ("exact", "truncated")
    )
    values = [nca_objective(model.components_, rows, labels)[0] for model in (exact, truncated)]
    assert values[1] > 0.97 * values[0]


def identities(n_classes, seed=0):
    """Three rows for each class, which differ in four quiet directions of twelve."""
    rng, labels = np.random.default_rng(seed), np.arange(3 * n_classes) % n_classes
    rows = rng.normal(size=(len(labels), 12)) * np.repeat([0.1, 3], [4, 8])
    rows[:, :4] += rng.normal(size=(n_classes, 4))[labels]
    return rows @ np.linalg.qr(np.random.default_rng(9).normal(size=(12, 12)))[0], labels


def recall(model, rows, labels):
    return np.mean(labels[kneighbors(model.transform(rows), 1)[1][:, 0]] == labels)


@pytest.mark.parametrize("partition_rows", [100_000, 1000])
def test_samples_and_partitions_keep_small_classes_together(partition_rows, monkeypatch):
    monkeypatch.setattr(planning, "PARTITION_ROWS", partition_rows)
    monkeypatch.setattr(planning, "_SAMPLE_ROWS", 300)
    (rows, labels), test = identities(1500), identities(500, seed=1)
    model = NCA(4, solver="truncated", max_iter=8).fit(da.from_array(rows, 900), labels)
    peer = LinearDiscriminantAnalysis(n_components=4).fit(rows, labels)
    assert recall(model, *test) > recall(peer, *test) - 0.02 > 0.7
    assert model.objective_curve_[-1] > 0.2 * min(partition_rows, len(rows))


def in_families(n_classes, spread, seed):
    """Classes differ in 6 columns of 30, and their five families by `spread` in 4 others."""
    rng, labels = np.random.default_rng(seed), np.arange(4 * n_classes) // 4
    centres = np.c_[
        rng.normal(size=(n_classes, 6)), spread * np.eye(5, 24)[np.arange(n_classes) % 5]
    ]
    return centres[labels] + 0.35 * rng.normal(size=(len(labels), 30)), labels


@pytest.mark.parametrize(
    ("spread", "n_components", "lead"), [(0, 6, -0.02), (0, 30, 0.2), (9, 6, 0.1)]
)
def test_new_classes_are_retrieved_at_least_as_well_as_by_lda(spread, n_components, lead):
    train, test = in_families(150, spread, 0), in_families(300, spread, 1)
    peer = LinearDiscriminantAnalysis(n_components=n_components).fit(*train)
    assert recall(NCA(n_components, select=False).fit(*train), *test) > recall(peer, *test) + lead


def test_classes_that_are_held_out_whole_are_scored_by_retrieval():
    (rows, labels), model, folds = identities(100), NCA(4, alpha=1, select=False), GroupKFold(2)
    expected = [
        recall(model.fit(rows[train], labels[train]), rows[test], labels[test])
        for train, test in folds.split(rows, labels, labels)
    ]
    found = cross_val_score(model, rows, labels, groups=labels, cv=folds)
    np.testing.assert_allclose(found, expected)
    assert found.min() > 0.9
