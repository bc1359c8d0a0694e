"""No setting, pool or lock outlives a call, or breaks fork, threads, or fits inside tasks."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from threadpoolctl import threadpool_info

from distmv._blocks import progress
from distmv._blocks.threads import SharedSetting
from distmv.metrics import retrieval_recall
from distmv.model_selection import GridSearchCV, permutation_test
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA, ManifoldCCA
from tests.processes import python
from tests.samples import curved_views, lazy, quiet_signal

VIEWS = curved_views(300)
X, Y = quiet_signal(200)


def fitted_correlation(seed=0):
    return KCCA(kernel="rbf", solver="nystroem", rank=40).fit(lazy(VIEWS)).correlations_[0]


CALLS = {
    "kernel": fitted_correlation,
    "sketch": lambda: KCCA(kernel="rbf", solver="randomized", rank=20).fit(lazy(VIEWS)),
    "graph": lambda: ManifoldCCA().fit(lazy(VIEWS)).score(lazy(VIEWS)),
    "classifier": lambda: NCAClassifier(2).fit(*lazy([X]), Y).score(*lazy([X]), Y),
    "frames": lambda: NCAClassifier(2).set_output(transform="pandas").fit_transform(*lazy([X]), Y),
    "search": lambda: GridSearchCV(NCAClassifier(), {"n_components": [1]}, cv=2).fit(
        *lazy([X]), dask.array.from_array(Y, 70)
    ),
    "test": lambda: permutation_test(KCCA(), lazy(VIEWS), confounds=dask.array.arange(300) % 3),
    "recall": lambda: retrieval_recall(lazy([VIEWS[0]] * 2), 3),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_leaves_no_thread_behind(call, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    started, start = [], threading.Thread.start

    def recorded(thread):
        if threading.current_thread() is caller:
            started.append(thread)
        start(thread)

    def work():
        CALLS[call]()
        return [thread.name for thread in started if thread.is_alive()]

    # From a new thread, Dask would start a pool of its own, whatever ran before this test.
    with dask.config.set({"distmv.progress": True}), ThreadPoolExecutor(1) as pool:
        caller = pool.submit(threading.current_thread).result()
        monkeypatch.setattr(threading.Thread, "start", recorded)
        assert pool.submit(work).result() == []
    assert started


@pytest.mark.slow
def test_a_forked_child_can_fit_after_its_parent(tmp_path):
    script = f"""
import multiprocessing, distmv
from tests.blocks.test_guest import VIEWS, KCCA, fitted_correlation
def from_a_store(seed):
    return KCCA().fit(distmv.open_views({str(tmp_path / "v.zarr")!r})).correlations_[0]
distmv.write_views({str(tmp_path / "v.zarr")!r}, VIEWS)
for fit in (fitted_correlation, from_a_store):
    expected = fit(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fit, [0, 1]).get(60) == [expected] * 2
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.timeout(90)
def test_fits_as_tasks_on_every_worker_thread_with_bars_on(cluster):
    def with_bars(seed):
        with dask.config.set({"distmv.progress": True}):
            return fitted_correlation()

    found = cluster.gather(cluster.map(with_bars, range(2), pure=False))
    np.testing.assert_allclose(found, fitted_correlation())


def test_fits_in_several_threads_leave_the_settings_as_they_were(cluster):
    def settings():
        limits = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return copy.deepcopy(dask.config.get("distributed")), limits

    before = settings()
    with dask.config.set(scheduler=cluster), ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fitted_correlation, range(8)))
    assert settings() == before
    np.testing.assert_allclose(found, found[0])


def test_the_users_callbacks_see_our_tasks_and_survive_fits_in_threads():
    seen = []
    with Callback(posttask=lambda key, *_: seen.append(key)) as callback:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fitted_correlation, range(8)))
        assert Callback.active == {callback._callback}
    assert any("summarise" in str(key) for key in seen)


def test_a_setting_that_another_thread_holds_is_undone_in_a_forked_child():
    state, inside, leave = [], threading.Event(), threading.Event()
    setting = SharedSetting(lambda: state.append("changed") or state.clear)

    def hold():
        with setting:
            inside.set()
            leave.wait()

    (thread := threading.Thread(target=hold)).start()
    inside.wait()
    in_the_child = copy.copy(setting)
    assert state == ["changed"]
    in_the_child._forget_other_threads()
    assert state == []
    leave.set()
    thread.join()
