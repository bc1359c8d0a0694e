"""The cache of compiled loops never serves old code, and never stops a run."""

import os
import shutil

import pytest

from tests.processes import ROOT, python

pytestmark = pytest.mark.slow

DISTANCE = """
import numpy as np, scipy.sparse as sp
from distmv.neighbors import kneighbors
rows = sp.csr_array(np.eye(2, 40) * [[3], [4]])
print(kneighbors(rows, 1, queries=rows[:1] * 0)[0].item())
"""


def test_an_upgrade_of_a_helper_in_another_file_takes_effect(tmp_path):
    shutil.copytree(ROOT / "distmv", tmp_path / "distmv", ignore=shutil.ignore_patterns("__py*"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    assert python("-c", DISTANCE, **options).stdout == "3.0\n"
    helper = tmp_path / "distmv" / "_linalg" / "sparse.py"
    helper.write_text(helper.read_text().replace("    return total\n", "    return 4 * total\n"))
    assert python("-c", DISTANCE, **options).stdout == "6.0\n"


def test_a_cache_folder_that_turns_unwritable(tmp_path):
    """Even root cannot write into a folder whose place a file has taken."""
    script = f"""
import pathlib, shutil, distmv.neighbors
shutil.rmtree(cache := pathlib.Path({str(tmp_path / "cache")!r}))
cache.touch()
{DISTANCE}"""
    (tmp_path / "cache").mkdir()
    done = python("-c", script, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    assert done.stdout == "3.0\n", done.stderr
