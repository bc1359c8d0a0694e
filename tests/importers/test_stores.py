import pickle
import sys

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import distmv
from distmv._blocks.sources import plain_source
from distmv.nonparametric import KCCA
from tests.samples import assert_same_scores, curved_views

VIEWS = curved_views(60)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the writers' notes on Zarr's formats
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_stores_are_decoded(tmp_path, zarr_format):
    holed = VIEWS[1].copy()
    holed[7, 1] = np.nan
    variables = {
        "a": (("row", "gene"), VIEWS[0]),
        "b": (("row", "other"), holed),
        "y": ("row", np.arange(60)),
    }
    dataset = xr.Dataset(variables, {"gene": ["p", "q", "r"], "row": np.arange(60) + 100})
    packed = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999, "chunks": (16, 3)}
    dataset.to_zarr(tmp_path / "x", zarr_format=zarr_format, encoding={"a": packed, "b": packed})
    assert_same_scores(distmv.open_views(tmp_path / "x"), [VIEWS[0], holed], atol=1e-3)
    found = distmv.describe(tmp_path / "x")
    assert found.columns == {"a": ["p", "q", "r"], "b": None}
    assert found.index[0].compute() == 100
    np.testing.assert_array_equal(distmv.open_labels(tmp_path / "x", "y"), np.arange(60))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["zarr", "h5ad"])
@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csc_matrix])
def test_anndata_stays_sparse(tmp_path, small_blocks, suffix, layout):
    counts, path = np.maximum(VIEWS[0], 0), tmp_path / f"cells.{suffix}"
    kinds = pd.Categorical(["B", "T", None] * 20)
    cells = anndata.AnnData(
        layout(counts), pd.DataFrame({"kind": kinds}, [f"c{i}" for i in range(60)])
    )
    cells.obsm["adt"] = pd.DataFrame(VIEWS[1], cells.obs_names, ["CD3", "CD4", "CD8"])
    getattr(cells, f"write_{suffix}")(path)

    views, found = distmv.open_views(path), distmv.describe(path)
    assert sp.issparse(views[0].compute())
    assert found.columns == {"X": ["0", "1", "2"], "obsm/adt": ["CD3", "CD4", "CD8"]}
    assert found.index[5].compute() == "c5"
    model = KCCA(kernel="rbf")
    assert_same_scores(model.fit_transform(views), model.fit_transform([counts, VIEWS[1]]))
    getattr(cells[::-1].copy(), f"write_{suffix}")(other := tmp_path / f"other.{suffix}")
    with pytest.raises(ValueError, match="indexes of view 0 and view 1 differ"):
        model.fit([views[0], distmv.open_views(other)[1]])
    with pytest.raises(ValueError, match=r"missing .* at row 2"):
        distmv.neighbors.NCAClassifier().fit(views[0], distmv.open_labels(path, "kind"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match="'s3' extra"):
        distmv.open_views("s3://bucket/store")


@pytest.mark.parametrize("fill", [0, 1, np.nan])
@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (60, 4)}])
def test_a_half_written_array_is_refused(tmp_path, layout, fill):
    layout = dict(layout)
    group = zarr.open_group(tmp_path, zarr_format=layout.pop("zarr_format", 3))
    array = group.create_array(
        "a", shape=(60, 3), chunks=(20, 2), dtype="f4", fill_value=fill, **layout
    )
    array[:40] = VIEWS[0][:40]
    for view in (array, *distmv.open_views(tmp_path)):
        with pytest.raises(ValueError, match=r"no chunks for row 40.*absent_chunks"):
            KCCA().fit([view, VIEWS[1]])
    np.testing.assert_array_equal(distmv.open_views(tmp_path, absent_chunks="fill")[0], array[:])
    # Rows that have some chunks were written, even if those hold only the fill value.
    array.with_config({"write_empty_chunks": True})[40:, :2] = fill
    np.testing.assert_array_equal(distmv.open_views(tmp_path)[0], array[:])


def test_absent_integers_and_labels_are_the_fill_value(tmp_path):
    group = zarr.open_group(tmp_path)
    group.create_array("counts", shape=(6, 2), chunks=(2, 2), dtype="i4")
    group.create_array("labels", shape=(6,), chunks=(2,), dtype="f8")
    np.testing.assert_array_equal(distmv.open_views(tmp_path)[0], np.zeros((6, 2)))
    np.testing.assert_array_equal(distmv.open_labels(tmp_path), np.zeros(6))
    with pytest.raises(ValueError, match=r"absent_chunks must be .* not 'zero'"):
        distmv.open_views(tmp_path, absent_chunks="zero")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("writer", ["xarray", "anndata"])
def test_half_copied_containers_are_refused(tmp_path, writer):
    if writer == "xarray":
        packed = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999, "chunks": (20, 3)}
        xr.Dataset({"X": (("row", "gene"), VIEWS[0])}).to_zarr(tmp_path, encoding={"X": packed})
    else:
        anndata.AnnData(VIEWS[0]).write_zarr(tmp_path, chunks=(20, 3))
    (tmp_path / "X" / zarr.open_array(tmp_path / "X").metadata.encode_chunk_key((1, 0))).unlink()
    with pytest.raises(ValueError, match=r"no chunks for row 20.*absent_chunks"):
        distmv.open_views(tmp_path)[0].compute()
    filled = distmv.open_views(tmp_path, absent_chunks="fill")[0].compute()
    np.testing.assert_allclose(filled[40:], VIEWS[0][40:], atol=1e-3)


def test_an_array_that_was_made_anew_is_refused(tmp_path):
    group = zarr.open_group(tmp_path)
    group.create_array("a", data=np.ones((6, 2), int), chunks=(2, 2))
    (opened,) = distmv.open_views(tmp_path)
    group.create_array("a", data=np.ones((4, 2), int), chunks=(2, 2), overwrite=True)
    with pytest.raises(OSError, match="rewritten since it was opened"):
        opened.compute()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_untidy_xarray_store(tmp_path, zarr_format, monkeypatch):
    variables = {"a": (("time", "gene"), VIEWS[0]), "edges": (("time", "end"), np.ones((60, 2)))}
    dataset = xr.Dataset(variables, {"time": ("time", np.arange(60), {"bounds": "edges"})})
    packed = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999, "chunks": (10, 3)}
    dataset.isel(time=slice(40)).to_zarr(tmp_path, zarr_format=zarr_format, encoding={"a": packed})
    metadata = tmp_path / (".zmetadata" if zarr_format == 2 else "zarr.json")
    stale = metadata.read_bytes()
    dataset.isel(time=slice(40, None)).to_zarr(tmp_path, append_dim="time")
    zarr.create_array(tmp_path / "by_hand", data=VIEWS[1], zarr_format=zarr_format)
    metadata.write_bytes(stale)
    assert distmv.describe(tmp_path).shapes == {"a": (60, 3), "by_hand": VIEWS[1].shape}
    assert_same_scores(views := distmv.open_views(tmp_path), VIEWS[:2], atol=1e-3)

    keys, get = [], zarr.storage.LocalStore.get
    counted = lambda store, key, *rest, **more: keys.append(key) or get(store, key, *rest, **more)  # noqa: E731
    monkeypatch.setattr(zarr.storage.LocalStore, "get", counted)
    pickle.loads(pickle.dumps(plain_source(views[0]))).read(slice(20, 30))
    assert len(keys) == 1  # the chunk alone


def test_xarray_opens_our_stores(tmp_path):
    ids = [f"cell {i}" for i in range(60)]
    distmv.write_views(tmp_path, {"a": VIEWS[0], "b": VIEWS[1][:, :2]}, labels=range(60), index=ids)
    dataset = xr.open_zarr(tmp_path, consolidated=False)
    np.testing.assert_array_equal(dataset.b.sel(index="cell 7"), VIEWS[1][7, :2])
    np.testing.assert_array_equal(dataset.labels, range(60))


def test_an_old_h5ad_says_how_to_convert_it(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as file:  # as anndata 0.6 wrote it
        file["X"], file["obs"] = np.ones((2, 3)), np.array([(b"a",), (b"b",)], [("index", "S1")])
    with pytest.raises(ValueError, match=r"convert it with anndata\.read_h5ad"):
        distmv.open_views(tmp_path / "old.h5ad")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("suffix", ["zarr", "h5mu"])
def test_mudata_is_joined_by_id(tmp_path, suffix):
    ids, path = np.array([f"c{i}" for i in range(60)]), tmp_path / f"cells.{suffix}"
    rna = anndata.AnnData(sp.csr_matrix(VIEWS[0]), pd.DataFrame({"depth": range(60)}, ids))[5:]
    (rna := rna.copy()).raw = rna
    adt = anndata.AnnData(VIEWS[1], pd.DataFrame(index=ids))[49::-1].copy()
    cells = mudata.MuData({"rna": rna[:, 1:].copy(), "adt": adt})
    cells.obs["number"] = numbers = [int(name[1:]) for name in cells.obs_names]
    getattr(cells, f"write_{suffix}")(path)

    assert distmv.describe(path).columns["rna"] == ["1", "2"]
    with pytest.raises(ValueError, match=r"45 in common.*join="):
        distmv.open_views(path)
    raw, protein = distmv.open_views(path, ["rna/raw/X", "adt"], join="inner")
    np.testing.assert_array_equal(raw.compute().toarray(), VIEWS[0][5:50])
    np.testing.assert_array_equal(protein, VIEWS[1][5:50])
    labels = distmv.open_labels(path, "rna:depth", join="inner")
    np.testing.assert_array_equal(labels, range(5, 50))
    assert (
        KCCA().set_output(transform="pandas").fit_transform([raw, protein])[0].compute().index[0]
        == "c5"
    )

    np.testing.assert_array_equal(distmv.open_labels(path, "number", join="outer"), numbers)
    found, expected = (
        distmv.open_views(path, join="outer"),
        [VIEWS[0][:, 1:].copy(), VIEWS[1].copy()],
    )
    expected[0][:5], expected[1][50:] = np.nan, np.nan
    np.testing.assert_array_equal(found[0].compute().toarray(), expected[0][numbers])
    np.testing.assert_array_equal(found[1], expected[1][numbers])


def test_raw_is_opened_by_name(tmp_path):
    cells = anndata.AnnData(VIEWS[0])
    cells.raw = cells
    cells[:, :1].copy().write_h5ad(path := tmp_path / "cells.h5ad")
    assert distmv.describe(path).names == ["X"]
    (raw,) = distmv.open_views(path, "raw/X")
    np.testing.assert_array_equal(raw, VIEWS[0])
    assert KCCA().fit([raw, VIEWS[1]]).column_names_[0] == ["0", "1", "2"]
