"""Rows with IDs are joined or refused, never paired by position."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xarray as xr

import distmv
from distmv import metrics, plotting
from distmv._blocks.sources import row_bytes
from distmv._data.pairing import require_paired
from distmv._data.views import as_view
from distmv.kernels import pairwise_kernels
from distmv.model_selection import GridSearchCV, permutation_test
from distmv.neighbors import NCAClassifier, kneighbors
from distmv.nonparametric import KCCA
from tests.samples import curved_views

N_ROWS = 120
VIEWS = curved_views(N_ROWS)
Y = (VIEWS[0][:, 0] > 0).astype(int)
IDS = np.array([f"cell {row:03}" for row in range(N_ROWS)])
ORDER = np.random.default_rng(0).permutation(N_ROWS)
UNPAIRED = "indexes of .* differ"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Both views in each: "a" and "copy" in one order, and "b" in another."""
    folder = tmp_path_factory.mktemp("stores")
    for name, rows in (("a", slice(None)), ("copy", slice(None)), ("b", ORDER)):
        views = [view[rows] for view in VIEWS]
        distmv.write_views(folder / name, views, labels=Y[rows], index=IDS[rows])
    return folder


@pytest.fixture(scope="module")
def model():
    return KCCA().fit(VIEWS)


@pytest.fixture(scope="module")
def classifier():
    return NCAClassifier(2).fit(VIEWS[0], Y)


STEPS = {
    "arithmetic": lambda x: 2 * x + 1,
    "standardised": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
    "by row": lambda x: x / abs(x).sum(axis=1, keepdims=True),
    "ufunc": np.tanh,
    "astype": lambda x: x.astype("f4"),
    "rechunk": lambda x: x.rechunk((50, 2)),
    "columns": lambda x: x[:, 1:],
    "listed columns": lambda x: x[:, [2, 0]],
    "product": lambda x: x @ np.eye(3),
    "stacked": lambda x: da.hstack([x, x**2]),
    "map_blocks": lambda x: x.map_blocks(np.negative),
    "cumsum": lambda x: x.cumsum(axis=1),
    "head": lambda x: x[:100],
    "mask": lambda x: x[np.arange(N_ROWS) % 4 > 0],
    "copy": lambda x: x.copy(),
    "persist": lambda x: x.persist(),
    "xarray": xr.DataArray,
}


@pytest.mark.parametrize("step", STEPS)
def test_ids_outlast_array_operations(stores, step):
    a, copy, b = (STEPS[step](distmv.open_views(stores / n)[0]) for n in ("a", "copy", "b"))
    assert metrics.correlations([a, copy]) == pytest.approx(1)
    with pytest.raises(ValueError, match=UNPAIRED):
        metrics.correlations([a, b])


def test_rows_put_in_order_are_accepted(stores, model):
    a, b = distmv.open_views(stores / "a")[0], distmv.open_views(stores / "b")[1]
    ids = distmv.describe(stores / "b").index.compute()
    for views in ([a, 2 * b[np.argsort(ids)] / 2], [a[ORDER], b]):
        assert model.score(views) == pytest.approx(model.score(VIEWS))
    for views in ([a, b[ORDER]], [a[::-1], distmv.open_views(stores / "a")[1]], [a, a + b]):
        with pytest.raises(ValueError, match=UNPAIRED):
            model.score(views)


def test_labels_groups_and_confounds_carry_ids(stores, classifier):
    views, labels = distmv.open_views(stores / "a"), distmv.open_labels(stores / "b")
    series = pd.Series(Y[ORDER], IDS[ORDER])
    for other in (labels, labels == 1, series):
        for call in (
            lambda y: NCAClassifier().fit(views[0], y),
            lambda y: classifier.score(views[0], y),
            lambda y: classifier.score(views[0], Y, sample_weight=y),
            lambda y: GridSearchCV(KCCA(), {"c": [0.1]}, cv=2).fit(views, groups=y),
            lambda y: permutation_test(KCCA(), views, groups=y),
            lambda y: permutation_test(KCCA(), views, confounds=y),
            lambda y: plotting.plot_embedding(views[0], y),
            lambda y: distmv.write_views(stores / "never", views, labels=y),
        ):
            with pytest.raises(ValueError, match=UNPAIRED):
                call(other)
    assert classifier.score(views[0], series.sort_index()) == classifier.score(VIEWS[0], Y)


def test_labels_of_other_programs_stores_carry_ids(stores, classifier, tmp_path):
    anndata = pytest.importorskip("anndata")
    table = pd.DataFrame({"y": Y[ORDER]}, pd.Index(IDS[ORDER], object))
    anndata.AnnData(VIEWS[0][ORDER], table).write_h5ad(tmp_path / "b.h5ad")
    variables = {"x": (("row", "column"), VIEWS[0][ORDER]), "y": ("row", Y[ORDER])}
    dataset = xr.Dataset(variables, {"row": table.index.to_numpy()})
    dataset.to_zarr(tmp_path / "b.zarr", consolidated=False, zarr_format=2)
    view = distmv.open_views(stores / "a")[0]
    for path in (tmp_path / "b.h5ad", tmp_path / "b.zarr"):
        with pytest.raises(ValueError, match=UNPAIRED):
            classifier.score(view, distmv.open_labels(path, "y"))
        joined = distmv.open_labels([stores / "a", path], "y")
        assert classifier.score(view, joined) == classifier.score(VIEWS[0], Y)


RESULTS = {
    "transform": lambda model, _, views: model.transform(views)[1],
    "predict": lambda model, _, views: model.predict([views[0], None])[1],
    "inverse": lambda model, _, views: model.inverse_transform(model.transform(views))[0],
    "embedding": lambda _, classifier, views: classifier.transform(views[0]),
    "probabilities": lambda _, classifier, views: classifier.predict_proba(views[0]),
    "classes": lambda _, classifier, views: classifier.predict(views[0])[:, None],
    "kernel": lambda _, __, views: pairwise_kernels(views[0], VIEWS[0][:3]),
    "neighbours": lambda _, __, views: kneighbors(VIEWS[0], 2, queries=views[0])[1],
}


@pytest.mark.parametrize("name", RESULTS)
def test_results_have_the_ids_of_their_input(stores, model, classifier, name, tmp_path):
    views = [view[10:] for view in distmv.open_views(stores / "b")]
    distmv.write_views(tmp_path / "out", [RESULTS[name](model, classifier, views)])
    assert distmv.describe(tmp_path / "out").index.compute().tolist() == list(IDS[ORDER][10:])


def test_scores_pair_only_with_their_own_rows(stores, model):
    scores = model.transform(distmv.open_views(stores / "b"))
    with pytest.raises(ValueError, match=UNPAIRED):
        metrics.loadings(distmv.open_views(stores / "a"), dask.persist(*scores))


def test_scores_of_frames_in_memory_are_stored_with_their_ids(tmp_path):
    frames = [pd.DataFrame(view, IDS) for view in VIEWS]
    scores = KCCA().set_output(transform="pandas").fit_transform(frames)
    distmv.write_views(tmp_path / "out", scores)
    assert distmv.describe(tmp_path / "out").index.compute().tolist() == list(IDS)


@pytest.mark.parametrize("container", [pl.from_pandas, pa.table, pa.record_batch])
def test_columns_in_another_order_are_refused(container):
    frame = pd.DataFrame(VIEWS[0], columns=["p", "q", "r"])
    model = KCCA().fit([container(frame), VIEWS[1]])
    assert model.score([frame, VIEWS[1]]) == pytest.approx(KCCA().fit(VIEWS).score(VIEWS))
    for fitted, wrap in (
        (model, lambda x: [x, None]),
        (NCAClassifier().fit(frame, Y), lambda x: x),
    ):
        with pytest.raises(ValueError, match=r"Column 0 of .* is 'r', but 'p'"):
            fitted.transform(wrap(container(frame[["r", "q", "p"]])))


def test_frames_of_parquet_files_give_frames(tmp_path, model):
    frame = pd.DataFrame(VIEWS[0], pd.Index(IDS, name="cell"), ["p", "q", "r"])
    for name, table in (("ids", frame), ("counted", frame.reset_index(drop=True))):
        dd.from_pandas(table, 3).to_parquet(tmp_path / name)
        fitted = KCCA().set_output(transform="pandas").fit(VIEWS)
        scores = fitted.transform([dd.read_parquet(tmp_path / name), None])[0].compute()
        assert list(scores.index) == list(table.index)
        np.testing.assert_allclose(scores, model.transform(VIEWS)[0])


@pytest.mark.parametrize("chunks", [(100, -1), (30_000, -1), (10_000, 25_000)])
def test_a_sparse_array_is_planned_alike_in_any_chunks(chunks):
    table = sp.random_array((30_000, 50_000), density=2e-5, format="csr", rng=0)
    view = da.from_array(table, chunks, asarray=False)
    assert row_bytes(view) == pytest.approx(row_bytes(table))
    model = KCCA(kernel="rbf", solver="nystroem")
    assert model.plan([view, view]).ranks == model.plan([table, table]).ranks


@pytest.mark.usefixtures("small_blocks")
def test_stored_text_ids_are_compared_as_bytes_in_any_chunks(tmp_path):
    ids = np.array([f"cellule é{row}" for row in range(3001)])
    changed = np.append(ids[:-1], "another")
    for name, width, index in (("a", 1, ids), ("b", 300, ids), ("c", 300, changed)):
        distmv.write_views(tmp_path / name, [np.ones((3001, width))], index=index)
    a, b, c = (as_view(distmv.open_views(tmp_path / name)[0], name) for name in "abc")
    assert a.index.chunk_rows != b.index.chunk_rows
    np.testing.assert_array_equal(*[v.index.encoded.read(slice(0, 3001)) for v in (a, b)])
    require_paired([a, b])
    with pytest.raises(ValueError, match=UNPAIRED):
        require_paired([a, c])
