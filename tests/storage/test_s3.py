"""Stores on S3, against a mock server on this machine."""

import itertools
import json
import pickle

import fsspec
import numpy as np
import pytest
import xarray as xr

import distmv
from benchmarks.mock_s3 import mock_s3
from distmv._blocks.sources import plain_source
from distmv.cli import main
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA
from tests.samples import curved_views

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:NCA was still improving")]
VIEWS = curved_views(60)
LABELS = VIEWS[0][:, 0] > 0
DATA = "s3://bucket/data"


@pytest.fixture
def s3():
    with mock_s3() as mock:
        yield mock


def write(s3, views, **settings):
    distmv.write_views(DATA, views, storage_options=s3.options, **settings)


def read(s3):
    return [view.compute() for view in distmv.open_views(DATA, storage_options=s3.options)]


def test_a_block_of_an_xarray_store_asks_only_for_its_chunk(s3):
    dataset = xr.Dataset({name: (("row", f"{name}_column"), VIEWS[0]) for name in "abc"})
    encoding = {"a": {"chunks": (20, 3)}}
    dataset.to_zarr(DATA, storage_options=s3.options, consolidated=False, encoding=encoding)
    (view,), requests = distmv.open_views(DATA, "a", storage_options=s3.options), []
    s3.refuse = requests.append
    block = pickle.loads(pickle.dumps(plain_source(view))).read(slice(20, 40))
    np.testing.assert_array_equal(block, VIEWS[0][20:40])
    assert {request.path for request in requests} == {"/bucket/data/a/c/1/0"}


def test_data_and_models_without_their_credentials(s3, cluster):
    files, options = s3.files, {"storage_options": s3.options}
    write(s3, [VIEWS[0]] * 3)
    write(s3, VIEWS, overwrite=True)
    views = distmv.open_views(DATA, **options)
    model = KCCA(kernel="rbf", solver="randomized", rank=10).fit(views)
    distmv.save(model, "s3://bucket/model", **options)
    loaded = distmv.load("s3://bucket/model", **options)
    assert loaded.score(VIEWS) == pytest.approx(model.score(VIEWS))
    assert files.ls(DATA) == [f"bucket/data/{n}" for n in ("view_0", "view_1", "zarr.json")]
    assert not any(b"dummy" in content for content in files.cat(files.find("bucket")).values())
    files.rm_file("bucket/data/view_1/c/0/0")
    with pytest.raises(OSError, match="chunk c/0/0 is missing"):
        views[1].compute()


@pytest.mark.parametrize(("status", "cause"), [(403, "was denied"), (503, "unavailable or busy")])
def test_a_refusal_is_not_damage(s3, status, cause):
    s3.options["config_kwargs"] = {"retries": {"max_attempts": 0}}
    write(s3, VIEWS[:1])
    calls = {
        "GET data/zarr.json": lambda: read(s3),
        "GET view_0/zarr.json": lambda: read(s3),
        "GET c/0/0": lambda: read(s3),
        "PUT view_0/zarr.json": lambda: write(s3, VIEWS[1:], overwrite=True),
        "PUT c/0/0": lambda: write(s3, VIEWS[1:], overwrite=True),
        "PUT data/zarr.json": lambda: write(s3, VIEWS[1:], overwrite=True),
    }
    for refused, call in calls.items():
        method, end = refused.split()
        s3.refuse = lambda r, m=method, end=end: status * (r.method == m and r.path.endswith(end))
        with pytest.raises(OSError, match=rf"{cause} \(HTTP {status}\)"):
            call()
    s3.refuse = lambda request: None
    np.testing.assert_array_equal(read(s3), VIEWS[:1])


def test_a_busy_server_is_asked_again(s3):
    tries = {method: itertools.count() for method in ("GET", "PUT")}
    s3.refuse = lambda r: (
        503 * (r.method in tries and r.path.endswith("c/0/0") and next(tries[r.method]) == 0)
    )
    write(s3, VIEWS[:1])
    np.testing.assert_array_equal(read(s3), VIEWS[:1])
    assert all(next(count) > 1 for count in tries.values())


def test_the_manifest_is_written_only_if_unchanged(s3):
    conditions = []

    def note(request):
        if (request.method, request.path) == ("PUT", "/bucket/data/zarr.json"):
            conditions.extend(n for n in ("If-None-Match", "If-Match") if n in request.headers)

    s3.refuse = note
    write(s3, VIEWS[:1])
    assert conditions == ["If-None-Match", "If-Match"]


def test_a_server_without_conditions_still_takes_one_writer(s3):
    s3.refuse = lambda r: 501 * ("If-Match" in r.headers or "If-None-Match" in r.headers)
    write(s3, VIEWS[:1])
    write(s3, VIEWS[1:], overwrite=True)
    np.testing.assert_array_equal(read(s3), VIEWS[1:])


def test_folder_markers_are_no_files(s3):
    def mark(*keys):
        for key in keys:
            s3.files.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")

    mark("data/", "data_$folder$")
    write(s3, VIEWS)
    mark("data/view_0/", "data/view_0/c/", "data/view_1/", "data/view_1/c_$folder$")
    write(s3, VIEWS[1:], overwrite=True)
    np.testing.assert_array_equal(read(s3), VIEWS[1:])
    mark("theirs/", "theirs/notes")
    with pytest.raises(FileExistsError, match="not written by distmv"):
        distmv.write_views("s3://bucket/theirs", VIEWS, storage_options=s3.options)


def test_a_checkpoint_takes_its_options_from_a_mapper(s3):
    def fit():
        steps = []
        model = NCAClassifier(max_iter=2, callback=lambda _, n: steps.append(n))
        model.fit(VIEWS[0], LABELS, checkpoint=fsspec.get_mapper("s3://bucket/kept", **s3.options))
        return steps

    assert fit() == [1, 2]
    assert fit() == []


@pytest.mark.parametrize("command", ["fit nca --set max_iter=1", "search kcca --grid c=1 --cv 2"])
def test_the_command_passes_its_storage_options(s3, capsys, command):
    write(s3, VIEWS[: 1 if "nca" in command else 2], labels=LABELS)
    signed = []
    s3.refuse = lambda request: signed.append("Authorization" in request.headers)
    name, kind, *settings = command.split()
    options = [f"--storage-option={n}={v}" for n, v in (s3.options | {"anon": "false"}).items()]
    words = [name, kind, DATA, "s3://bucket/model", "--checkpoint", "s3://bucket/kept"]
    assert not main([*words, *settings, *options]), capsys.readouterr().err
    assert set(signed) == {True}
    kept = json.loads(s3.files.cat("bucket/kept/zarr.json"))["attributes"]["distmv"]
    assert kept["content"]["state"]
