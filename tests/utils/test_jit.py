import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.processes import ROOT, python

SCRIPT = """
import sys, numpy as np
from distmv._kernels.loops import gaussian_from_products
print("ready", flush=True)
sys.stdin.read()
gaussian_from_products(values := np.zeros((300, 300)), np.ones(300), np.ones(300))
assert (values == 0.25).all()
"""


@pytest.mark.slow
def test_processes_that_start_together_compile_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, **pipes) for _ in "abc"
    ]
    for worker in workers:
        assert worker.stdout.readline() == "ready\n"
    for worker in workers:
        worker.stdin.close()
    events = [re.findall("data (saved|loaded)", worker.stdout.read()) for worker in workers]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert sorted(events) == [["loaded"], ["loaded"], ["saved"]]


@pytest.mark.slow
def test_loops_run_from_a_zip_archive(tmp_path):
    """Dask's `upload_file` ships a package so."""
    with zipfile.ZipFile(archive := tmp_path / "package.zip", "w") as package:
        for file in ROOT.glob("distmv/**/*.py"):
            package.write(file, file.relative_to(ROOT))
    script = f"import sys; sys.path.insert(0, {str(archive)!r}){SCRIPT}"
    script += "print(gaussian_from_products.__code__.co_filename)"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    done = python("-c", script, input="", env=environment)
    assert "package.zip" in done.stdout, done.stderr


@pytest.mark.slow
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
    done = python("-c", script, env={"HOME": str(home), "XDG_CACHE_HOME": str(home)})
    assert done.stdout.startswith(str(tmp_path)), done.stderr
    assert "[0.9" in done.stdout
