"""Real processes that die, disks that fill, and stores that workers cannot reach."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone

import distmv
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.conftest import LOOPBACK
from tests.processes import python
from tests.samples import curved_views, quiet_signal

VIEWS, (X, Y) = curved_views(400, n_views=3), quiet_signal(300)
LANDMARKS = {"kernel": "rbf", "solver": "nystroem", "rank": 20, "gamma": 0.3}
MODELS = {
    "kcca": KCCA(**LANDMARKS),
    "iterative": KCCA(**LANDMARKS | {"solver": "iterative"}),
    "kgcca": KGCCA(**LANDMARKS | {"solver": "randomized"}),
    "ktcca": KTCCA(**LANDMARKS),
    "manifold": ManifoldCCA(method="lle"),
    "search": GridSearchCV(KCCA(**LANDMARKS), {"c": [0.01, 0.5]}, cv=2),
}


@pytest.fixture
def fresh_cluster():
    with Client(n_workers=2, threads_per_worker=1, **LOOPBACK) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_worker_dies_in_the_second_pass(name, fresh_cluster, small_blocks, tmp_path):
    def fatal(block, block_id):
        if block_id[0] == 2:
            with (tmp_path / "reads").open("a") as reads:
                reads.write(".")
            if (tmp_path / "reads").read_text() == "..":
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    views = [da.from_array(view, (100, -1)) for view in VIEWS]
    views[0] = views[0].map_blocks(fatal, meta=VIEWS[0])
    score = clone(MODELS[name]).fit(views).score(VIEWS)
    assert len((tmp_path / "reads").read_text()) > 2
    assert score == pytest.approx(clone(MODELS[name]).fit(VIEWS).score(VIEWS), abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["exact", "truncated"])
def test_nca_loses_the_worker_with_its_rows_and_gains_another(solver, fresh_cluster):
    def upheaval(transformation, step):
        if step == 2:
            holder = max(fresh_cluster.who_has().values(), key=len)[0]
            os.kill(fresh_cluster.run(os.getpid)[holder], signal.SIGKILL)
            fresh_cluster.cluster.scale(3)

    model = NCAClassifier(2, solver=solver, max_iter=9)
    disturbed = clone(model).set_params(callback=upheaval).fit(da.from_array(X), Y)
    np.testing.assert_allclose(disturbed.components_, model.fit(X, Y).components_, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("distmv._storage.writing._record = lambda *a: os.kill(os.getpid(), 9)", ""),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", "Cannot write"),
    ],
)
def test_save_that_is_killed_or_runs_out_of_room(tmp_path, fault, message):
    distmv.save(model := KCCA(kernel="rbf").fit(VIEWS), tmp_path)
    script = f"""
import os, resource, sys, distmv
model = distmv.load(sys.argv[1])
model.correlations_ *= 0
{fault}
distmv.save(model, sys.argv[1], overwrite=True)"""
    failed = python("-c", script, tmp_path)
    assert failed.returncode != 0
    assert message in failed.stderr
    assert distmv.load(tmp_path).correlations_ == model.correlations_
    distmv.save(model, tmp_path, overwrite=True)


def test_a_store_that_workers_cannot_see(cluster):
    distmv.write_views("memory://only-here", VIEWS, overwrite=True)
    with pytest.raises(OSError, match="cannot see"):
        KCCA().fit(distmv.open_views("memory://only-here"))
    with pytest.raises(OSError, match="storage that the workers share"):
        distmv.write_views("memory://only-here", [da.ones((4, 2))], overwrite=True)
    np.testing.assert_array_equal(
        distmv.open_views("memory://only-here")[0].compute(scheduler="sync"), VIEWS[0]
    )
