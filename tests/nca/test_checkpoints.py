import signal

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

from distmv._nca import planning
from distmv._storage.checkpoints import Checkpoint
from distmv.neighbors import NeighborhoodComponentsAnalysis
from tests.processes import python
from tests.samples import quiet_signal

X, Y = quiet_signal(300)


@pytest.mark.slow
def test_killed_nca_resumes(tmp_path):
    script = """
import os, sys
from tests.samples import quiet_signal
from distmv.neighbors import NeighborhoodComponentsAnalysis as NCA
dying = lambda A, step: step == 3 and os.kill(os.getpid(), 9)
NCA(2, select=False, callback=dying).fit(*quiet_signal(300), checkpoint=sys.argv[1])"""
    assert python("-c", script, tmp_path).returncode == -signal.SIGKILL
    steps = []
    model = NeighborhoodComponentsAnalysis(
        2, select=False, callback=lambda A, step: steps.append(step)
    )
    reached = model.fit(X, Y, checkpoint=tmp_path).objective_curve_[-1]
    assert steps[0] == 4
    assert reached == pytest.approx(clone(model).fit(X, Y).objective_curve_[-1], rel=1e-3)
    for other in ((X[::-1], Y), (X, 1 - Y)):
        with pytest.raises(ValueError, match="from other data"):
            model.fit(*other, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="from other parameters"):
        model.set_params(alpha=3).fit(X, Y, checkpoint=tmp_path)


@pytest.mark.slow
def test_a_sweep_of_partitions_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PARTITION_ROWS", 200)
    rows, labels = map(da.from_array, quiet_signal(2000))
    model, save, swept = NeighborhoodComponentsAnalysis(1, solver="truncated"), Checkpoint.save, []

    def interrupted(self, state):
        save(self, state)
        swept.append(state and state["n_swept"])
        if swept[-1] == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, labels, checkpoint=tmp_path)
    monkeypatch.setattr(Checkpoint, "save", lambda self, state: swept.append(state["n_swept"]))
    resumed = model.fit(rows, labels, checkpoint=tmp_path).components_
    assert swept[-3:] == [8, 8, 10]
    np.testing.assert_allclose(resumed, model.fit(rows, labels).components_)
