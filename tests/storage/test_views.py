import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given
from hypothesis import strategies as st

import distmv
from distmv._storage import writing
from tests.samples import chunkings

LEFT = np.arange(600, dtype=np.float32).reshape(200, 3)
RIGHT = np.zeros((200, 2), np.uint8)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 2**11)
    monkeypatch.setattr(writing, "BLOCK_BYTES", 2**12)


@given(chunkings(200), chunkings(3), st.sampled_from(["f4", "f8", "i2", "?"]))
def test_round_trip(tmp_path, rows, columns, dtype):
    view = LEFT.astype(dtype)
    distmv.write_views(tmp_path, [da.from_array(view, (rows, columns)), RIGHT], overwrite=True)
    left, right = distmv.open_views(tmp_path)
    np.testing.assert_array_equal(left.compute(), view, strict=True)
    np.testing.assert_array_equal(right.compute(), RIGHT, strict=True)


def test_names_are_kept_in_order_and_stay_text(tmp_path):
    names = ["z", "../up", "labels", "Z", "a/b*", "zarr.json", "", "größe"]
    distmv.write_views(
        tmp_path / "s", {n: LEFT + i for i, n in enumerate(names)}, labels=LEFT[:, 0]
    )
    assert distmv.describe(tmp_path / "s").names == names
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    assert [view[0, 0].compute() for view in distmv.open_views(tmp_path / "s")] == list(range(8))
    assert distmv.open_views(tmp_path / "s", ["Z", "z"])[0][0, 0].compute() == 3
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "s", mode="r")["z"], LEFT)
    with pytest.raises(ValueError, match="no view 'y'"):
        distmv.open_views(tmp_path / "s", ["y"])


def test_frames_bring_their_columns_and_ids(tmp_path):
    frame = pd.DataFrame(LEFT, [f"cell {i}" for i in range(200)], ["a", "<b>", "ü"])
    labels = pd.Series(["T", "naïve B"] * 100, frame.index, "category")
    distmv.write_views(tmp_path, {"x": frame, "y": RIGHT}, labels=labels, columns={"y": ["p", "q"]})
    found = distmv.describe(tmp_path)
    assert found.shapes == {"x": (200, 3), "y": (200, 2)}
    assert found.columns == {"x": ["a", "<b>", "ü"], "y": ["p", "q"]}
    assert found.index.compute().tolist() == list(frame.index)
    assert da.unique(distmv.open_labels(tmp_path)).compute().tolist() == ["T", "naïve B"]
    with pytest.raises(ValueError, match="indexes of view 'view_0' and labels differ"):
        distmv.write_views(tmp_path, [frame], labels=labels[::-1], overwrite=True)


def test_sparse_views_stay_sparse(tmp_path):
    matrix = sp.random_array((300, 900), density=0.02, format="lil", rng=0)
    matrix[:64] = 0
    distmv.write_views(tmp_path, [matrix])
    stored = distmv.open_views(tmp_path)[0].compute()
    assert sp.issparse(stored)
    np.testing.assert_array_equal(stored.toarray(), matrix.toarray())


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_other_groups_open_and_may_omit_chunks(tmp_path, zarr_format):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=zarr_format)
    group.create_array("v10", data=RIGHT, chunks=(50, 1))
    group.create_array("v2", data=LEFT, chunks=(30, 2))
    group.create_array("y", data=np.arange(200))
    left, right = distmv.open_views(tmp_path)
    np.testing.assert_array_equal(left, LEFT)
    np.testing.assert_array_equal(right, RIGHT)
    np.testing.assert_array_equal(distmv.open_labels(tmp_path, "y"), np.arange(200))


def test_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match="no store"):
        distmv.open_views(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_relative_paths_hold_on_workers(tmp_path, monkeypatch, cluster):
    monkeypatch.chdir(tmp_path)
    distmv.write_views("store", [da.from_array(LEFT, 50)])
    np.testing.assert_array_equal(distmv.open_views("store")[0], LEFT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": np.zeros(199)}, "has 200 rows but labels has 199"),
        ({"labels": ["a"] * 199 + [None]}, "labels has None at row 199"),
        ({"index": LEFT}, "index must have one dimension"),
        ({"columns": [["a"]]}, "has 3 columns, and needs as many names"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        distmv.write_views(tmp_path / "s", [LEFT], **options)
    assert not (tmp_path / "s").exists()


def test_dask_frames_from_parquet(tmp_path):
    frame = pd.DataFrame(LEFT, columns=list("abc")).assign(kind=pd.array([1, 2] * 100, "Int64"))
    dd.from_pandas(frame, 4).to_parquet(tmp_path / "table")
    table = dd.read_parquet(tmp_path / "table")
    distmv.write_views(tmp_path / "s", [table[["a"]], table[["b", "c"]]], labels=table["kind"])
    np.testing.assert_array_equal(np.hstack(distmv.open_views(tmp_path / "s")), LEFT)
    np.testing.assert_array_equal(distmv.open_labels(tmp_path / "s"), [1, 2] * 100)


def test_blocks_that_break_their_declared_type_are_refused(tmp_path):
    halved = da.ones((4, 2), dtype=int).map_blocks(lambda block: block / 2, dtype=int)
    with pytest.raises(ValueError, match=r"int64, which cannot hold its value 0\.5"):
        distmv.write_views(tmp_path, [halved])


def test_stores_with_other_row_ids_do_not_pair(tmp_path):
    days = pd.date_range("2020-01-01", periods=200).date
    for name, index in (("a", days), ("b", days), ("c", days[::-1])):
        distmv.write_views(tmp_path / name, [pd.DataFrame(LEFT, index)])
    a, b, c = (distmv.open_views(tmp_path / name)[0] for name in "abc")
    distmv.write_views(tmp_path / "ab", [a, b])
    assert distmv.describe(tmp_path / "ab").index[0].compute() == "2020-01-01"
    with pytest.raises(ValueError, match=r"indexes of .* differ"):
        distmv.write_views(tmp_path / "ac", [a, c])
