"""A lost cluster is not a bad candidate, and a search keeps the caller's settings."""

import os
from concurrent.futures import CancelledError

import dask
import numpy as np
import pytest
import sklearn
from distributed import Client, KilledWorker
from sklearn.exceptions import FitFailedWarning

from distmv.model_selection import GridSearchCV, _evaluate, cross_val_score
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA
from tests.conftest import LOOPBACK
from tests.samples import curved_views, lazy, quiet_signal

VIEWS = curved_views(120)


@pytest.mark.slow
def test_a_search_whose_workers_keep_dying_fails_and_can_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(_evaluate, "_SMALL_DATA_BLOCKS", 0)
    (poison := tmp_path / "poison").touch()
    client_process = os.getpid()

    def kernel(X, Y):
        if poison.exists() and os.getpid() != client_process:
            os._exit(1)
        return X @ Y.T

    model = KCCA(solver="nystroem", rank=20)
    search = GridSearchCV(model, {"kernel": ["rbf", kernel]}, cv=2)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Client(n_workers=1, threads_per_worker=1, silence_logs=50, **LOOPBACK) as client,
    ):
        with pytest.raises(KilledWorker):
            search.fit(lazy(VIEWS), checkpoint=tmp_path / "kept")
        poison.unlink()
        client.wait_for_workers(1)
        search.fit(lazy(VIEWS), checkpoint=tmp_path / "kept")
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("fault", [MemoryError, ConnectionError, CancelledError])
def test_a_fault_of_the_machine_is_not_scored(fault):
    def kernel(X, Y):
        raise fault

    with pytest.raises(fault):
        GridSearchCV(KCCA(), {"kernel": ["rbf", kernel]}, cv=2).fit(VIEWS)


def test_a_fault_of_the_candidate_is_scored():
    with pytest.warns(FitFailedWarning, match="negative values"):
        search = GridSearchCV(KCCA(), {"kernel": ["rbf", "chi2"]}, cv=2).fit(VIEWS)
    assert search.best_params_ == {"kernel": "rbf"}


def test_tasks_have_the_callers_scikit_learn_settings(cluster):
    def working_memory(model, X, y):
        return sklearn.get_config()["working_memory"]

    with sklearn.config_context(working_memory=77):
        found = cross_val_score(NCAClassifier(1), *quiet_signal(60), cv=2, scoring=working_memory)
    assert found.tolist() == [77, 77]
