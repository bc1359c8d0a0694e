"""AscentState, interruption, frames and figures."""

import signal
import sys
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import distmv
from distmv import plotting
from distmv._blocks import progress
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA
from tests.samples import curved_views, lazy, quiet_signal

VIEWS = curved_views(300)


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize(
    ("terminal", "setting", "shown"),
    [(True, None, True), (False, None, False), (True, False, False)],
)
def test_bars_appear_in_a_terminal_only(
    request, monkeypatch, capsys, small_blocks, where, terminal, setting, shown
):
    if where == "cluster":
        request.getfixturevalue("cluster")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with dask.config.set({"distmv.progress": setting}):
        found = KCCA().fit(lazy(VIEWS)).correlations_
    assert found > 0.9
    assert ("distmv: checking the data" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("bars", [True, False])
def test_an_interrupted_fit_cancels_its_tasks(cluster, small_blocks, bars, request):
    # A job that a shell starts in the background ignores interrupts.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    slow = da.ones((6000, 3), chunks=(30, 3)).map_blocks(
        lambda x: time.sleep(0.3) or x, meta=VIEWS[0]
    )
    before = len(cluster.cluster.scheduler.tasks)
    threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with dask.config.set({"distmv.progress": bars}), pytest.raises(KeyboardInterrupt):
        KCCA().fit([slow, slow])
    deadline = time.monotonic() + 10
    while len(cluster.cluster.scheduler.tasks) > before:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert KCCA().fit(lazy(VIEWS)).correlations_ > 0.9


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3, sort=False)])
def test_frames_in_give_frames_out(wrap):
    index = pd.Index(np.arange(300)[::-1] * 2)
    frames = [wrap(pd.DataFrame(view, index, ["p", "q", "r"])) for view in VIEWS]
    model = clone(KCCA(2).set_output(transform="pandas")).fit(frames)
    scores, predicted = model.transform(frames)[1], model.predict([frames[0], None])[1]
    assert type(scores) is type(frames[0])
    scores, predicted = dask.compute(scores, predicted)
    assert (list(scores.columns), list(predicted.columns)) == (["kcca0", "kcca1"], ["p", "q", "r"])
    assert list(scores.index) == list(predicted.index) == list(index)
    np.testing.assert_allclose(scores, KCCA(2).fit_transform(VIEWS)[1], atol=1e-9)


INDEXES = {
    "zone": pd.date_range("2020", periods=300, freq="h", tz="Europe/Paris", name="when"),
    "period": pd.period_range("2020", periods=300, freq="D"),
    "text": pd.Index([f"cell {row:03}" for row in range(300)], name="cell"),
}


@pytest.mark.parametrize("name", INDEXES)
def test_lazy_results_join_back_onto_their_input(name):
    frame = pd.DataFrame(VIEWS[0], INDEXES[name], ["p", "q", "r"])
    given, model = dd.from_pandas(frame, 3), KCCA().set_output(transform="pandas").fit(VIEWS)
    joined = dd.concat([given, model.transform([given, None])[0]], axis=1).compute()
    np.testing.assert_allclose(joined["kcca0"], KCCA().fit_transform(VIEWS)[0][:, 0])
    nca = NCAClassifier(1).set_output(transform="pandas").fit(frame, frame.p > 0)
    beside_an_array = model.predict([frame, lazy(VIEWS)[1]])[1].compute()
    for result in (joined, nca.transform(given), beside_an_array):
        assert (result.index.name, list(result.index)) == (frame.index.name, list(frame.index))


def test_searches_and_saved_models_give_frames_with_a_stores_ids(tmp_path):
    distmv.write_views(tmp_path / "views", VIEWS, index=INDEXES["text"])
    search = GridSearchCV(KCCA(), {"c": [0.1, 1]}, cv=2).set_output(transform="pandas").fit(VIEWS)
    distmv.save(search.best_estimator_, tmp_path / "model")
    for model in (search, distmv.load(tmp_path / "model")):
        scores = model.transform(distmv.open_views(tmp_path / "views"))[0].compute()
        assert list(scores.index) == list(INDEXES["text"])


@pytest.fixture
def ax():
    figure = matplotlib.figure.Figure()
    yield figure.add_subplot()
    figure.draw_without_rendering()


def test_scores_are_points_or_a_density(ax):
    plotting.plot_scores(VIEWS, 1, ax=ax)
    assert len(ax.collections[0].get_offsets()) == 300
    many = da.random.default_rng(0).normal(size=(2_000_000, 1))
    plotting.plot_scores([many, many], ax=ax)
    assert ax.collections[1].get_array().sum() == 500_000
    assert ax.get_title() == "Component 0: correlation 1.000"


def test_correlations_and_objective(ax):
    model, test = KCCA(2).fit(VIEWS), curved_views(100, seed=1)
    nca = NCAClassifier(1).fit(*quiet_signal(100))
    lines = plotting.plot_objective(nca, ax=plotting.plot_correlations(model, test, ax=ax)).lines
    assert lines[1].get_ydata().mean() == pytest.approx(model.score(test))
    np.testing.assert_array_equal(lines[2].get_ydata(), nca.objective_curve_)


def test_names_stay_text(ax):
    names = ["$\\oops$", "_hidden", "plain"]
    plotting.plot_embedding(lazy(VIEWS)[0], np.array(names)[np.arange(300) % 3], ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    plotting.plot_loadings(pd.DataFrame(VIEWS[0], columns=names), -VIEWS[0][:, :1], top=2, ax=ax)
    assert ax.get_yticklabels()[0].get_text() == names[0]
    assert ax.patches[0].get_width() == pytest.approx(-1)


@pytest.mark.parametrize(("n_classes", "last", "colours"), [(45, "t9", 45), (100, "86 others", 15)])
def test_many_classes_are_named_as_far_as_colours_allow(ax, n_classes, last, colours):
    plotting.plot_embedding(VIEWS[0], [f"t{row % n_classes}" for row in range(300)], ax=ax)
    assert ax.get_legend().get_texts()[-1].get_text() == last
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == colours


def test_dates_and_gaps_colour_an_embedding(ax):
    days = np.datetime64("1970-01-01") + np.arange(300)
    plotting.plot_embedding(VIEWS[0], days, ax=ax)
    np.testing.assert_array_equal(np.sort(ax.collections[0].get_array()), np.arange(300))
    plotting.plot_embedding(VIEWS[0], np.where(np.arange(300) % 2, np.nan, VIEWS[0][:, 0]), ax=ax)
    assert not np.ma.is_masked(ax.collections[1].get_offsets())


def test_search_heat_map(ax):
    search = GridSearchCV(KCCA(kernel="rbf"), {"c": [0.5, 0.1, 1], "gamma": [0.01, 0.1]}, cv=2).fit(
        VIEWS
    )
    table = plotting.plot_search(search, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(
        table, search.cv_results_["mean_test_score"].reshape(3, 2)[[1, 0, 2]].T
    )
