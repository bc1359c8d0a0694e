"""No write loses data, and no damage is read as data."""

import json
import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import zarr

import distmv
from distmv._storage.location import with_checksum
from distmv.nonparametric import KCCA
from tests.samples import assert_same_scores, curved_views

OLD = np.arange(60.0).reshape(20, 3)


@pytest.fixture
def store(tmp_path):
    distmv.write_views(tmp_path / "s", {"a": OLD, "b": 0 * OLD}, labels=np.zeros(20, int))
    return tmp_path / "s"


@pytest.fixture
def model_path(tmp_path):
    distmv.save(KCCA(2, kernel="rbf").fit(curved_views(200)), tmp_path / "model")
    return tmp_path / "model"


def contents(path):
    names = distmv.describe(path).names
    return dict(zip(names, [v.sum().compute() for v in distmv.open_views(path)], strict=True))


def test_overwrite_must_be_asked_for(store):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        distmv.write_views(store, [OLD])


def test_overwriting_its_own_input(store):
    opened = distmv.open_views(store)[0]
    distmv.write_views(store, {"a": opened + 1}, overwrite=True)
    assert contents(store) == {"a": 1830}
    assert sorted(path.name for path in store.iterdir()) == ["a", "zarr.json"]
    with pytest.raises(OSError, match="rewritten since it was opened"):
        opened.compute()


def test_only_our_own_files_are_ever_deleted(store, tmp_path, model_path):
    zarr.open_group(tmp_path / "theirs", mode="w")
    (tmp_path / "file").write_text("mine")
    for path in (tmp_path, tmp_path / "theirs", tmp_path / "file"):
        with pytest.raises(FileExistsError, match="not written by distmv"):
            distmv.write_views(path, [OLD], overwrite=True)
    with pytest.raises(FileExistsError, match="is a views store"):
        distmv.save(distmv.load(model_path), store, overwrite=True)

    (store / "notes").write_text("mine")
    distmv.write_views(store, {"a": OLD}, overwrite=True)
    with pytest.raises(FileExistsError, match="notes was not written by distmv"):
        distmv.write_views(store, {"notes": OLD}, overwrite=True)
    (store / "notes").rename(store / "a" / "notes")
    with pytest.raises(FileExistsError, match="a/notes was not written by distmv"):
        distmv.write_views(store, {"a": OLD}, overwrite=True)
    assert (store / "a" / "notes").read_text() == "mine"


def test_failed_write_leaves_the_old_store(store):
    broken = da.from_array(OLD, 10).map_blocks(lambda block: 1 / 0, meta=OLD)
    with pytest.raises(ZeroDivisionError):
        distmv.write_views(store, [broken], overwrite=True)
    assert contents(store) == {"a": 1770, "b": 0}


@pytest.mark.parametrize("fresh", [False, True])
def test_killed_write(store, tmp_path, fresh):
    path = tmp_path / "new" if fresh else store
    script = (
        "import os, sys, dask.array as da, numpy as np, distmv\n"
        "dying = da.ones((9, 2)).map_blocks(lambda x: os.kill(os.getpid(), 9), meta=np.eye(0))\n"
        "distmv.write_views(sys.argv[1], [dying], overwrite=True)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    if fresh:
        with pytest.raises(OSError, match="incomplete"):
            distmv.open_views(path)
    assert contents(store) == {"a": 1770, "b": 0}
    distmv.write_views(path, {"c": OLD}, overwrite=not fresh)
    assert sorted(child.name for child in path.iterdir()) == ["c", "zarr.json"]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "flipped": flip_a_bit,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["a/c/0/0", "b/c/0/0", "labels/c/0", "a/zarr.json", "zarr.json"])
def test_damaged_store_is_refused(store, file, damage):
    DAMAGE[damage](store / file)
    with pytest.raises(ValueError, match=str(store)):
        da.compute(distmv.open_views(store), distmv.open_labels(store))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["array_0/c/0/0", "zarr.json"])
def test_damaged_model_is_refused(model_path, file, damage):
    DAMAGE[damage](model_path / file)
    with pytest.raises(ValueError, match=str(model_path)):
        distmv.load(model_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99.*Upgrade"),
        ({"content": {"model": {"record": "os.system", "fields": {}}}}, "not know: 'os.system'"),
    ],
)
def test_unknown_model_is_refused(model_path, change, message):
    document = json.loads((model_path / "zarr.json").read_text())
    document["attributes"]["distmv"] = with_checksum(document["attributes"]["distmv"] | change)
    (model_path / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        distmv.load(model_path)


def test_custom_kernel_is_passed_to_load_again(tmp_path):
    def square(x, y, offset):
        return (x @ y.T + offset) ** 2

    views = curved_views(100)
    model = KCCA(kernel=["rbf", square], kernel_params={"offset": 2}).fit(views)
    distmv.save(model, tmp_path)
    with pytest.raises(ValueError, match=r"view 1 .* custom kernel.*kernel=function"):
        distmv.load(tmp_path)
    with pytest.raises(ValueError, match="not the one it was fitted with"):
        distmv.load(tmp_path, kernel=lambda x, y, offset: x @ y.T)
    loaded = distmv.load(tmp_path, kernel=square)
    assert loaded.get_params() == model.get_params()
    assert_same_scores(loaded.transform(views), model.transform(views))
