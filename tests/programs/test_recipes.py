"""What can be checked of the cluster recipes without a cluster."""

import os
import re

import pytest

import distmv
from tests.processes import ROOT, python


def test_the_kubernetes_recipe_names_this_release():
    for name in ("kubernetes.yaml", "Dockerfile"):
        tags = re.findall(r"distmv:(\d\S*)", (ROOT / "cluster" / name).read_text())
        assert set(tags) == {distmv.__version__}


@pytest.mark.slow
def test_slurm_on_other_nodes_needs_an_interface(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    (sinfo := tmp_path / "sinfo").write_text("#!/bin/sh\necho node1; echo node2\n")
    sinfo.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    done = python(ROOT / "cluster/slurm.py", "store", "model", cwd=tmp_path)
    assert done.returncode == 1
    assert "private network with --interface. This one has: " in done.stderr
