import os
import re
import subprocess
import sys

SCRIPT = """
import sys, numpy as np
from distmv._numerics.kernel_loops import gaussian_from_products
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
