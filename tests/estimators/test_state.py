"""Nothing that happens after a fit changes a model's answers."""

import pickle
import shutil

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from distributed import Client, futures_of
from sklearn.base import clone

import distmv
from distmv._blocks import snapshots
from distmv._blocks.runner import in_memory
from distmv._utils.arrays import dense
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA, KTCCA, ManifoldCCA
from tests.conftest import LOOPBACK

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(150, 3)), RNG.normal(size=(20, 3))
OTHER, LABELS = np.sin(X) + 0.1 * RNG.normal(size=X.shape), (X[:, 0] + RNG.normal(size=150) > 0) * 1
HOLD_ROWS = {
    "classifier": NCAClassifier(2),
    "graph": ManifoldCCA(2),
    "landmark graph": ManifoldCCA(2, solver="landmark", n_landmarks=80),
    "sketch": KCCA(2, kernel="rbf", solver="randomized", rank=30),
}
MODELS = HOLD_ROWS | {
    "exact": KCCA(2, kernel="rbf", solver="exact"),
    "landmarks": KTCCA(1, kernel="rbf", solver="nystroem", landmarks=np.arange(150)),
    "search": GridSearchCV(HOLD_ROWS["sketch"], {"c": [0.1]}, cv=2),
}


def fitted(name, rows):
    model = clone(MODELS[name])
    return model.fit(rows, LABELS) if name == "classifier" else model.fit([rows, OTHER])


def answers(model):
    if isinstance(model, NCAClassifier):
        return [model.predict_proba(NEW)]
    weights = getattr(model, "best_estimator_", model).weights
    return [np.array(part) for part in [*model.transform([NEW, NEW]), *weights]]


def training_rows(form, folder):
    """The rows, and a function that changes them where they are."""
    if form.endswith("store"):
        distmv.write_views(folder, [X if form == "store" else sp.csr_array(X)])
        return distmv.open_views(folder)[0], lambda: distmv.write_views(
            folder, [-X], overwrite=True
        )
    if form == "sparse":
        rows = sp.csr_array(X)
        return rows, lambda: rows.data.fill(1)
    if form in ("numpy", "frame"):
        rows = X.copy()
        return pd.DataFrame(rows, copy=False) if form == "frame" else rows, lambda: rows.fill(1)
    array = zarr.create_array(folder, data=X, chunks=(50, 3))
    if form == "deleted":
        return da.from_zarr(array), lambda: shutil.rmtree(folder)
    return array, lambda: array.set_basic_selection((149, 2), 9.0)


@pytest.mark.parametrize(
    "form", ["numpy", "frame", "sparse", "zarr", "deleted", "store", "sparse store"]
)
@pytest.mark.parametrize("name", MODELS)
def test_training_rows_may_change(name, form, tmp_path):
    rows, change = training_rows(form, tmp_path / "rows")
    before = answers(model := fitted(name, rows))
    change()
    np.testing.assert_equal(answers(model), before)


@pytest.mark.parametrize("form", ["zarr", "deleted"])
@pytest.mark.parametrize("name", HOLD_ROWS)
def test_large_state_notices_a_change(name, form, tmp_path, monkeypatch):
    rows, change = training_rows(form, tmp_path / "rows")
    expected = answers(fitted(name, rows))
    monkeypatch.setattr(snapshots, "LARGEST_COPY_BYTES", 100)
    model = pickle.loads(pickle.dumps(fitted(name, rows)))
    for found, wanted in zip(answers(model), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)
    change()
    with pytest.raises(ValueError, match="training data has changed"):
        answers(model)


@pytest.mark.parametrize("name", HOLD_ROWS)
def test_file_may_be_replaced_or_deleted(name, tmp_path):
    distmv.save(fitted(name, da.from_array(X, (50, 3))), path := tmp_path / "model")
    before = answers(model := distmv.load(path))
    distmv.save(model, path, overwrite=True)
    np.testing.assert_equal(answers(distmv.load(path)), before)
    shutil.rmtree(path)
    np.testing.assert_equal(answers(model), before)


@pytest.mark.slow
def test_cluster_may_close():
    with Client(n_workers=1, processes=False, protocol="tcp", **LOOPBACK):
        rows = da.from_array(X, (50, 3)).persist()
        models = [fitted(name, rows) for name in HOLD_ROWS]
        before = list(map(answers, models))
    np.testing.assert_equal(list(map(answers, models)), before)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_copy_of_many_blocks_is_no_view_of_them(form, small_blocks):
    rows = form(expected := np.tile(X, 10))
    copy = snapshots.snapshot(da.from_delayed(dask.delayed(rows), rows.shape, meta=rows[:0]))
    (rows.data if sp.issparse(rows) else rows).fill(0)
    assert copy.numblocks[0] > 1
    np.testing.assert_array_equal(dense(in_memory(copy)), expected)


def test_scores_keep_persisted_rows_alive(cluster):
    model = fitted("exact", X)
    scores = model.transform([(da.from_array(NEW, (10, 3)) + 0).persist(), NEW])[0]
    assert len(futures_of(scores)) == 2
    np.testing.assert_allclose(scores.compute(), answers(model)[0], atol=1e-9)


class Weighted:
    power = 2

    def __call__(self, X, Y, weights):
        return (X * np.asarray(weights) @ Y.T + 1) ** self.power


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
def test_parameters_may_change(solver):
    kernel, keywords = Weighted(), {"weights": np.ones(3)}
    model = KCCA(2, kernel=kernel, kernel_params=keywords, solver=solver).fit([X, OTHER])
    before = answers(model)
    kernel.power, keywords["weights"][0] = 3, 5
    model.set_params(latent_dimensions=1, kernel="rbf", scale=True, center=False)
    np.testing.assert_equal(answers(model), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 260])
@pytest.mark.parametrize(
    "dtype", ["S3", "U3", "T", "M8[D]", "M8[ns]", "m8[s]", "c16", "f2", "g", "O"]
)
def test_labels_survive_saving(dtype, n_classes, tmp_path):
    labels = (np.arange(520) % n_classes).astype(dtype)
    rows = np.random.default_rng(0).normal(size=(520, 2)) + (np.arange(520) % n_classes)[:, None]
    model = NCAClassifier(max_iter=1).fit(pd.DataFrame(rows, columns=[b"a", 1.5]), labels)
    distmv.save(model, tmp_path)
    loaded = distmv.load(tmp_path)
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(loaded.feature_names_in_, model.feature_names_in_, strict=True)
