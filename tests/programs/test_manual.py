"""The code and the commands in the manual run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from distmv.datasets import load_digit_halves
from tests.processes import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


@pytest.mark.slow
def test_commands_in_the_manual(tmp_path):
    script = "".join(
        re.findall(r"```(?:sh)\n(.*?)```", (ROOT / "docs/command-line.md").read_text(), re.DOTALL)
    )
    (left, right), digits = load_digit_halves()
    for name, table in (("rna", np.c_[left[:300], digits[:300]]), ("protein", right[:300])):
        header = ",".join(
            ["sample", *[f"x{i}" for i in range(32)], "subtype"][: 1 + table.shape[1]]
        )
        np.savetxt(
            tmp_path / f"{name}.csv",
            np.c_[range(300), table],
            "%g",
            ",",
            header=header,
            comments="",
        )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "scores.zarr" / "protein").is_dir()
