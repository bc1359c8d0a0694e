"""Every benchmark runs at a toy size, on generated stand-ins for its data."""

import re
import shutil
import sys
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks import baseline, harness, suites
from benchmarks.data import Inputs
from distmv import cli
from tests.processes import ROOT, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc"),
    # Toy sizes draw warnings of overfitting, and peers have their own.
    pytest.mark.filterwarnings("ignore"),
]
SHRINK = 1e-5
N_ROWS = 300


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    y = np.arange(N_ROWS) % 3

    def table(width=6):
        return rng.normal(size=(N_ROWS, width)) + y[:, None]

    images = np.clip(100 + 20 * table(784), 0, 255).astype(np.uint8)
    np.savez(folder / "mnist.npz", X_train=images, X_test=images, y_train=y, y_test=y)
    views = {name: table() for name in ("fou", "fac", "kar", "pix", "zer", "mor")}
    np.savez(folder / "mfeat.npz", y=y, **views)
    omics = {f"{name}_train": table() for name in ("mrna", "mirna", "protein")}
    omics |= {"mrna_test": table(), "mirna_test": table()}
    np.savez(folder / "breast_tcga.npz", y_train=y, **omics)
    np.savez(folder / "nutrimouse.npz", gene=table(), lipid=table())
    rna = sp.csr_array(table().clip(0))
    parts = {f"rna_{name}": getattr(rna, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(folder / "citeseq.npz", adt=table().clip(0), **parts)
    for name in ("letter", "satellite", "vehicle", "ionosphere", "skin"):
        np.savez(folder / f"{name}.npz", X=table(), y=y)
    return folder


@pytest.fixture
def _in_this_process(monkeypatch, request):
    """Each contender and command runs once, here, and all share the tests' cluster."""

    @contextmanager
    def shared_cluster(n_workers=2):
        client = request.getfixturevalue("_shared_client")
        with dask.config.set(scheduler=client), client.as_current():
            yield client

    def run_command(*words):
        assert not cli.main(list(map(str, words)))

    monkeypatch.setattr(harness, "MOST_RUNS", 1)
    monkeypatch.setattr(harness, "reset_peak", lambda: None)
    monkeypatch.setattr(harness, "in_fresh_process", lambda contender, *rest: contender(*rest))
    for suite in suites.MODULES:
        for name, stand_in in (("small_cluster", shared_cluster), ("run_command", run_command)):
            if hasattr(suite, name):
                monkeypatch.setattr(suite, name, stand_in)


@pytest.mark.usefixtures("_in_this_process")
@pytest.mark.parametrize("name", harness.BENCHMARKS)
def test_benchmark(name, data, tmp_path, capsys):
    harness.BENCHMARKS[name](Inputs(data, tmp_path, SHRINK))
    printed = capsys.readouterr().out
    assert re.search(r"\d|skipped", printed)
    assert not re.search(r"\bnan\b", printed), printed


def test_command_runs_contenders_in_fresh_processes(data):
    done = python("-m", "benchmarks", "pairwise", "--data", data, "--shrink", str(SHRINK))
    assert "× as fast" in done.stdout, done.stderr


def test_a_baseline_must_be_a_checkout(data):
    done = python("-m", "benchmarks", "--data", data, "--baseline", data)
    assert "is not a checkout" in done.stderr


def marked():
    import distmv

    return hasattr(distmv, "MARK")


def count_marks(inputs):
    with harness.small_cluster(1) as client:
        result = harness.measure_on(client, lambda: client.submit(marked).result())
    return result.scored(marks=marked() + result.output)


def failing(inputs):
    assert not marked(), "the baseline fails"
    return harness.measure(marked)


@pytest.fixture
def with_baseline(data, tmp_path):
    package = tmp_path / "old" / "distmv"
    shutil.copytree(ROOT / "distmv", package, ignore=shutil.ignore_patterns("__pycache__"))
    with (package / "__init__.py").open("a") as file:
        file.write("MARK = True\n")
    return Inputs(data, tmp_path, SHRINK, package.parent)


def test_a_baseline_and_its_workers_import_their_checkout(with_baseline, capsys):
    baseline.beside_baseline("case", count_marks, with_baseline)
    printed = capsys.readouterr().out
    assert re.findall(r"case, (\w+).*marks=(\d)", printed) == [("baseline", "2"), ("current", "0")]
    assert "in 3 pairs of runs" in printed


def test_a_failing_baseline_ends_the_comparison(with_baseline):
    with pytest.raises(AssertionError, match="the baseline fails"):
        baseline.beside_baseline("case", failing, with_baseline)
