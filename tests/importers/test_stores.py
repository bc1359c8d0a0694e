import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr

import distmv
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


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": url}
    files = s3fs.S3FileSystem(**options)
    files.mkdir("bucket")
    yield files, {"storage_options": options}
    server.stop()


def test_data_and_models_on_s3_without_their_credentials(s3, cluster):
    files, options = s3
    distmv.write_views("s3://bucket/data", [VIEWS[0]] * 3, **options)
    distmv.write_views("s3://bucket/data", VIEWS, overwrite=True, **options)
    views = distmv.open_views("s3://bucket/data", **options)
    model = KCCA(kernel="rbf", solver="randomized", rank=10).fit(views)
    distmv.save(model, "s3://bucket/model", **options)
    assert distmv.load("s3://bucket/model", **options).score(VIEWS) == pytest.approx(
        model.score(VIEWS)
    )
    assert files.ls("bucket/data", refresh=True) == [
        f"bucket/data/{n}" for n in ("view_0", "view_1", "zarr.json")
    ]
    assert not any(b"dummy" in content for content in files.cat(files.find("bucket")).values())
    files.rm_file("bucket/data/view_1/c/0/0")
    with pytest.raises(OSError, match="chunk c/0/0 is missing"):
        views[1].compute()
