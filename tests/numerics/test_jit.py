import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPT = """
import sys, numpy as np
from distmv._kernels.loops import gaussian_from_products
print("ready", flush=True)
sys.stdin.read()
gaussian_from_products(values := np.zeros((300, 300)), np.ones(300), np.ones(300))
assert (values == 0.25).all()
"""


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


def test_loops_run_from_a_zip_archive(tmp_path):
    """Dask's `upload_file` ships a package so."""
    with zipfile.ZipFile(archive := tmp_path / "package.zip", "w") as package:
        for file in ROOT.glob("distmv/**/*.py"):
            package.write(file, file.relative_to(ROOT))
    script = f"import sys; sys.path.insert(0, {str(archive)!r}){SCRIPT}"
    script += "print(gaussian_from_products.__code__.co_filename)"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input="", env=environment, capture_output=True, text=True)
    assert "package.zip" in done.stdout, done.stderr
