"""Progress bars, and fits that are interrupted."""

import signal
import sys
import threading
import time

import dask
import dask.array as da
import pytest

from distmv._blocks import progress
from distmv.nonparametric import KCCA
from tests.samples import curved_views, lazy

VIEWS = curved_views(300)


@pytest.mark.parametrize("where", ["threads", pytest.param("cluster", marks=pytest.mark.slow)])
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


@pytest.mark.slow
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
