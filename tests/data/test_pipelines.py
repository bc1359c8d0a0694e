"""Views of Dask frames give pandas' result or a refusal, however the frames were made."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distmv
from distmv.metrics import correlations
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA

N_ROWS = 200
A, B = ["a0", "a1"], ["b0", "b1"]
_rng = np.random.default_rng(0)
_values = _rng.normal(size=(N_ROWS, 1)) + 0.2 * _rng.normal(size=(N_ROWS, 4))
TABLE = pd.DataFrame(_values, columns=A + B).assign(
    key=_rng.permutation(N_ROWS), site=_rng.integers(5, size=N_ROWS), y=_values[:, 0] > 0
)
LEFT, RIGHT = TABLE.drop(columns=B), TABLE[["key", *B]].sort_values("key", ignore_index=True)
SITES = pd.DataFrame({"site": range(4)})
EXPECTED = correlations([TABLE[A], TABLE[B]])


def is_lazy(frame):
    return isinstance(frame, dd.DataFrame)


def merged(frame, other, on):
    return frame.merge(dd.from_pandas(other, 2) if is_lazy(frame) else other, on=on)


def indexed(frame, column):
    frame = frame.assign(id=frame[column]).set_index("id")
    return frame if is_lazy(frame) else frame.sort_index()  # as Dask does


STEPS = {
    "merge": lambda frame: merged(frame, SITES, "site"),
    "merge by key": lambda frame: merged(frame, TABLE[["key"]], "key"),
    "index by key": lambda frame: indexed(frame, "key"),
    "index with ties": lambda frame: indexed(frame, "site"),
    "filter": lambda frame: frame[frame.key % 3 > 0],
    "sort": lambda frame: frame.sort_values("key"),
    "sort with ties": lambda frame: frame.sort_values("site"),
    "repartition": lambda frame: frame.repartition(npartitions=2) if is_lazy(frame) else frame,
    "shuffle": lambda frame: frame.shuffle("site") if is_lazy(frame) else frame,
    "reset": lambda frame: frame.reset_index(drop=True),
    "drop duplicates": lambda frame: frame.drop_duplicates("key"),
}
PIPELINES = st.lists(st.sampled_from(list(STEPS)), max_size=3)


def through(frame, steps):
    for step in steps:
        frame = STEPS[step](frame)
    return frame


@settings(max_examples=15)
@given(PIPELINES)
def test_views_of_one_frame_stay_paired(steps):
    ours, theirs = through(dd.from_pandas(TABLE, 3), steps), through(TABLE, steps)
    expected = correlations([theirs[A], theirs[B]])
    np.testing.assert_allclose(correlations([ours[A], 2 * ours[B]]), expected)


@settings(max_examples=15)
@given(PIPELINES, PIPELINES, st.booleans())
def test_views_of_two_frames_agree_with_pandas_or_are_refused(first, second, same):
    pipelines = [(first, 3, A), (first if same else second, 4, B)]
    ours = [through(dd.from_pandas(TABLE, n), steps)[names] for steps, n, names in pipelines]
    try:
        found = correlations(ours)
    except ValueError as error:
        assert "Join stores by ID" in str(error) or "no fixed order" in str(error)  # noqa: PT017
        return
    theirs = [through(TABLE, steps)[names].to_numpy() for steps, _, names in pipelines]
    np.testing.assert_allclose(found, correlations(theirs))


@pytest.fixture
def csv_frames(tmp_path):
    for name, table in (("left", LEFT), ("right", RIGHT), ("whole", TABLE)):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    return lambda name, size: dd.read_csv(tmp_path / f"{name}.csv", blocksize=size)


@pytest.fixture(params=["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def merged_frame(request, csv_frames):
    if request.param == "cluster":
        request.getfixturevalue("cluster")
    return csv_frames("left", 3000).merge(csv_frames("right", 2000), on="key")


def test_a_merged_frame_is_fitted_and_stored_whole(merged_frame, tmp_path):
    views, dense = [merged_frame[A], merged_frame[B]], KCCA().fit([TABLE[A], TABLE[B]])
    np.testing.assert_allclose(KCCA().fit(views).correlations_, dense.correlations_)
    assert GridSearchCV(KCCA(), {"c": [0.1]}, cv=2).fit(views).best_score_ > 0.9
    assert NCAClassifier(1).fit(views[1], merged_frame.y).score(views[1], merged_frame.y) > 0.85
    distmv.write_views(tmp_path / "scores", dense.transform(views), index=merged_frame.key)
    order = np.argsort(distmv.describe(tmp_path / "scores").index.compute())
    expected = dense.transform([TABLE.sort_values("key")[names] for names in (A, B)])
    for stored, scores in zip(distmv.open_views(tmp_path / "scores"), expected, strict=True):
        np.testing.assert_allclose(stored.compute()[order], scores)


def test_frames_in_one_order_may_have_any_partitions(csv_frames):
    views = [csv_frames("left", 3000)[A], csv_frames("whole", 2500)[B]]
    np.testing.assert_allclose(correlations(views), EXPECTED)


def test_frames_indexed_by_one_key_are_paired(csv_frames):
    left, right = csv_frames("left", 3000).set_index("key"), csv_frames("right", 2000)
    np.testing.assert_allclose(correlations([left[A], right.set_index("key")[B]]), EXPECTED)


def test_a_shuffle_is_evaluated_once_for_all_views_and_passes():
    calls = []

    def counted(part):
        calls.append(1)
        return part

    left = dd.from_pandas(LEFT, 3).map_partitions(counted, meta=LEFT[:0])
    frame = left.merge(dd.from_pandas(RIGHT, 3), on="key")
    KCCA(kernel="rbf", solver="nystroem", rank=20).fit([frame[A], frame[B]])
    assert len(calls) == 3


def test_arrays_of_a_shuffled_frame_are_refused_unless_it_is_persisted(csv_frames):
    frame = csv_frames("left", 3000).merge(csv_frames("right", 2000), on="key")
    with pytest.raises(ValueError, match="Pass the frame's columns themselves"):
        correlations([frame[A].to_dask_array(lengths=True), frame[B].values])
    (frame,) = dask.persist(frame)
    np.testing.assert_allclose(correlations([frame[A].values, frame[B].values]), EXPECTED)


def test_a_shuffled_frame_is_not_paired_with_its_earlier_result(csv_frames):
    frame = csv_frames("left", 3000).merge(csv_frames("right", 2000), on="key")
    with pytest.raises(ValueError, match="no fixed order"):
        NCAClassifier().fit(frame[A], frame.y.compute().to_numpy())


def test_looking_values_up_keeps_the_order(csv_frames):
    frame, sites = csv_frames("whole", 3000), pd.DataFrame({"site": range(5), "size": 1.0})
    means = frame.groupby("site").a0.mean()
    centred = frame[A].assign(a0=frame.a0 - frame.site.map(means, meta=("site", float)))
    expected = TABLE[A].assign(a0=TABLE.a0 - TABLE.groupby("site").a0.transform("mean"))
    with dask.config.set(num_workers=1):  # pandas' `map` races when threads share its table
        found = correlations([centred, frame[B]])
    np.testing.assert_allclose(found, correlations([expected, TABLE[B]]))
    np.testing.assert_allclose(correlations([frame.merge(sites)[A], TABLE[B]]), EXPECTED)


def test_frames_of_scores_join_back_or_are_refused(csv_frames):
    frame = csv_frames("left", 3000).merge(csv_frames("right", 2000), on="key")
    model = KCCA().set_output(transform="pandas").fit([TABLE[A], TABLE[B]])
    with pytest.raises(ValueError, match="join back onto the wrong rows"):
        model.transform([frame[A], None])
    frame = frame.set_index("key")
    scores = model.transform([frame[A], frame[B]])
    np.testing.assert_allclose(correlations(scores), model.correlations_)
    assert abs(frame.assign(s=scores[0].kcca0).compute().corr()["s"]["a0"]) > 0.95


def test_frames_from_delayed_parts_are_read():
    parts = [dask.delayed(pd.DataFrame)(TABLE[A][start : start + 100]) for start in (0, 100)]
    frame = dd.from_delayed(parts, TABLE[A][:0], verify_meta=False)
    np.testing.assert_allclose(correlations([frame, TABLE[B]]), EXPECTED)
