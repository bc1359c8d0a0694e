import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import distmv
from distmv._blocks.ordering import exchange
from distmv.nonparametric import KCCA
from tests.samples import curved_views

ID_TYPES = {
    "numbers": lambda numbers: numbers - 7,
    "text": lambda numbers: np.array([f"{'é' * int(n == 3)}{'x' * (n % 11)}{n}" for n in numbers]),
    "floats": lambda numbers: numbers / 4,
}


def write_frames(folder, frames):
    paths = [folder / f"store {number}" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        distmv.write_views(path, [frame], labels=frame.iloc[:, 0], overwrite=True)
    return paths


def shuffled_frames(rng, id_type, shares):
    numbers = [np.r_[0, 1 + rng.permutation(199)[: int(199 * share)]] for share in shares]
    return [
        pd.DataFrame(rng.integers(99, size=(len(n), 2)), ID_TYPES[id_type](n), [f"a{i}", f"b{i}"])
        for i, n in enumerate(numbers)
    ]


def assert_joined_as_pandas(folder, frames, how):
    paths, ids = write_frames(folder, frames), frames[0].index
    for frame in frames[1:]:
        ids = ids.append(frame.index).unique() if how == "outer" else ids[ids.isin(frame.index)]
    views = distmv.open_views(paths, join=how)
    labels = distmv.open_labels(paths, join=how)
    distmv.write_views(folder / "joined", views, labels=labels, overwrite=True)
    found = distmv.describe(folder / "joined")
    assert found.index.compute().tolist() == list(ids)
    assert list(found.columns.values()) == [list(frame.columns) for frame in frames]
    for view, frame in zip(dask.compute(*views), frames, strict=True):
        np.testing.assert_array_equal(view, frame.reindex(ids))
    np.testing.assert_array_equal(labels, frames[0].reindex(ids)["a0"])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("how", ["exact", "inner", "outer"])
@settings(max_examples=4)
@given(
    seed=st.integers(0, 99),
    id_type=st.sampled_from(list(ID_TYPES)),
    shares=st.lists(st.sampled_from([0.7, 0.02, 1]), min_size=2, max_size=3),
)
def test_joins_agree_with_pandas(tmp_path, how, seed, id_type, shares):
    shares = [1] * len(shares) if how == "exact" else shares
    frames = shuffled_frames(np.random.default_rng(seed), id_type, shares)
    assert_joined_as_pandas(tmp_path, frames, how)


@pytest.mark.usefixtures("small_blocks")
def test_many_blocks_are_exchanged_in_stages(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "_FAN_OUT", 2)
    frames = shuffled_frames(np.random.default_rng(0), "text", [0.8, 0.8])
    assert_joined_as_pandas(tmp_path, frames, "outer")


@pytest.mark.usefixtures("small_blocks", "cluster")
def test_joins_on_a_cluster(tmp_path):
    frames = shuffled_frames(np.random.default_rng(0), "text", [0.8, 0.8])
    assert_joined_as_pandas(tmp_path, frames, "outer")


def test_joined_stores_fit_as_one(tmp_path):
    views, order = curved_views(200), np.random.default_rng(0).permutation(200)
    paths = [tmp_path / "a", tmp_path / "b"]
    distmv.write_views(paths[0], {"x": views[0]}, index=np.arange(200))
    sparse = {"y": sp.csr_array(views[1][order]), "x": views[0][order]}
    distmv.write_views(paths[1], sparse, index=order, labels=order.astype(str))
    y, first, second = distmv.open_views(paths, ["y", "x"])
    expected = KCCA().fit(views).correlations_
    np.testing.assert_allclose(KCCA().fit([first, y]).correlations_, expected, atol=1e-6)
    np.testing.assert_array_equal(first, second)
    assert distmv.open_labels(paths).compute().tolist() == list(map(str, range(200)))
    with pytest.raises(ValueError, match="do not pair up"):
        KCCA().fit([y, distmv.open_views(paths[1], "x")[0]])


def test_a_sparse_view_can_lack_rows(tmp_path):
    distmv.write_views(tmp_path / "a", [np.ones((3, 1))], index=[1, 2, 3])
    distmv.write_views(tmp_path / "b", [sp.csr_array([[4, 0], [0, 1]])], index=[4, 1])
    joined = distmv.open_views([tmp_path / "a", tmp_path / "b"], join="outer")[1].compute()
    np.testing.assert_array_equal(joined.toarray(), [[0, 1], [np.nan] * 2, [np.nan] * 2, [4, 0]])


def test_moved_rows_leave_no_files(tmp_path):
    paths = write_frames(tmp_path, shuffled_frames(np.random.default_rng(0), "numbers", [1, 1]))
    with dask.config.set({"temporary-directory": str(tmp_path / "spill")}):
        views = distmv.open_views(paths)
    assert list((tmp_path / "spill").iterdir())
    del views
    assert not list((tmp_path / "spill").iterdir())


@pytest.mark.parametrize(
    ("index", "join", "message"),
    [
        ([1, 2, 4], "exact", r"do not have the same IDs: [34] is in .* 2 in common"),
        ([1, 2, 2], "inner", "has the ID 2 more than once"),
        ([4, 5, 6], "inner", "No ID is in all"),
        (["1", "2", "3"], "exact", "are whole numbers, but .* are text"),
        (None, "exact", "has no row IDs"),
        ([1, 2, 3], "left", "join"),
    ],
)
def test_refusals(tmp_path, index, join, message):
    distmv.write_views(tmp_path / "a", [np.ones((3, 1))], index=[1, 2, 3])
    distmv.write_views(tmp_path / "b", [sp.csr_array(np.ones((3, 1)))], index=index)
    with pytest.raises(ValueError, match=message):
        distmv.open_views([tmp_path / "a", tmp_path / "b"], join=join)
