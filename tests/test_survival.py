"""Real processes that die, disks that fill, and folders that cannot be written."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone

import distmv
from distmv._nca import fit as nca_fit
from distmv._storage.checkpoints import Checkpoint
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier, NeighborhoodComponentsAnalysis
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.conftest import LOOPBACK
from tests.samples import curved_views, quiet_signal

ROOT = Path(__file__).parent.parent
VIEWS, (X, Y) = curved_views(400, n_views=3), quiet_signal(300)
LANDMARKS = {"kernel": "rbf", "solver": "nystroem", "rank": 20, "gamma": 0.3}
MODELS = {
    "kcca": KCCA(**LANDMARKS),
    "kgcca": KGCCA(**LANDMARKS | {"solver": "randomized"}),
    "ktcca": KTCCA(**LANDMARKS),
    "manifold": ManifoldCCA(method="lle"),
    "search": GridSearchCV(KCCA(**LANDMARKS), {"c": [0.01, 0.5]}, cv=2),
}


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)


@pytest.fixture
def fresh_cluster():
    with Client(n_workers=2, threads_per_worker=1, **LOOPBACK) as client:
        yield client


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


def test_killed_nca_resumes(tmp_path):
    script = """
import os, sys
from tests.samples import quiet_signal
from distmv.neighbors import NeighborhoodComponentsAnalysis as NCA
dying = lambda A, step: step == 3 and os.kill(os.getpid(), 9)
NCA(2, callback=dying).fit(*quiet_signal(300), checkpoint=sys.argv[1])"""
    assert python(script, tmp_path).returncode == -signal.SIGKILL
    steps = []
    model = NeighborhoodComponentsAnalysis(2, callback=lambda A, step: steps.append(step))
    reached = model.fit(X, Y, checkpoint=tmp_path).objective_curve_[-1]
    assert steps[0] == 4
    assert reached == pytest.approx(clone(model).fit(X, Y).objective_curve_[-1], rel=1e-3)
    for other in ((X[::-1], Y), (X, 1 - Y)):
        with pytest.raises(ValueError, match="from other data"):
            model.fit(*other, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="from other parameters"):
        model.set_params(alpha=3).fit(X, Y, checkpoint=tmp_path)


def test_a_sweep_of_partitions_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(nca_fit, "PARTITION_ROWS", 200)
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


SCORED = []


def dying_score(model, views):
    SCORED.append(1)
    if len(SCORED) == 12 and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return model.score(views)


def search(path):
    grid = {"gamma": [0.1, 0.2, 0.3, 0.4]}
    found = GridSearchCV(KCCA(kernel="rbf"), grid, scoring=dying_score).fit(VIEWS, checkpoint=path)
    return found.cv_results_["mean_test_score"]


def test_killed_search_resumes(tmp_path):
    script = "import sys; from tests.test_survival import search; search(sys.argv[1])"
    assert python(script, tmp_path, env=os.environ | {"DIE": "1"}).returncode == -signal.SIGKILL
    resumed = search(tmp_path)
    assert len(SCORED) == 20 - 8
    np.testing.assert_allclose(resumed, search(None))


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
    failed = python(script, tmp_path)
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


def test_install_and_home_that_cannot_be_written(tmp_path):
    """A file in the place of each cache folder stops even root."""
    shutil.copytree(
        ROOT / "distmv", tmp_path / "distmv", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in (tmp_path / "distmv").rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import distmv
model = distmv.nonparametric.KCCA(kernel="rbf").fit(distmv.datasets.load_digit_halves()[0])
print(distmv.__file__, model.correlations_)"""
    done = python(script, env={"HOME": str(home), "XDG_CACHE_HOME": str(home)})
    assert done.stdout.startswith(str(tmp_path)), done.stderr
    assert "[0.9" in done.stdout
