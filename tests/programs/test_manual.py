"""The code and the commands in the manual run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.processes import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_code_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


@pytest.mark.slow
def test_commands_in_the_manual(tmp_path):
    script = "".join(
        re.findall(r"```(?:sh)\n(.*?)```", (ROOT / "docs/command-line.md").read_text(), re.DOTALL)
    )
    rng, ids = np.random.default_rng(0), pd.Index([f"s{row}" for row in range(120)], name="sample")
    hidden, age = rng.normal(size=(120, 1)), rng.uniform(20, 70, (120, 1))
    rna, protein = (  # the first three columns of each follow the hidden value, and all follow age
        pd.DataFrame(
            2 * hidden * (np.arange(width) < 3) + age / 10 + rng.normal(size=(120, width)), ids
        ).add_prefix(name)
        for name, width in (("gene", 12), ("CD", 6))
    )
    clinic = pd.DataFrame({"subject": np.arange(120) // 2, "age": age[:, 0]}, ids)
    clinic["site"] = rng.choice(["Oslo", "Lund"], 120)
    clinic["subtype"] = np.where(hidden[:, 0] > 0, "luminal", "basal")
    rna[:90].T.to_csv(tmp_path / "rna.tsv", sep="\t")
    protein[:90].mask(np.eye(90, 6, dtype=bool))[::-1].to_csv(tmp_path / "protein.csv")
    clinic.to_csv(tmp_path / "clinic.csv")
    rna[90:].join(clinic[["age", "site"]]).to_csv(tmp_path / "new.csv")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    printed = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, text=True
    )

    loadings, scores, proteins, subtypes = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        for name in ("loadings", "scores", "proteins", "subtypes")
    )
    assert "share 1 of these 2 dimensions, net of age, site" in printed
    strong = loadings[(loadings.low_0 > 0.5) | (loadings.high_0 < -0.5)]
    assert list(strong.index) == ["gene0", "gene1", "gene2", "CD0", "CD1", "CD2"]
    assert abs(np.corrcoef(scores.rna_0, hidden[:90, 0])[0, 1]) > 0.85
    assert proteins.CD0.corr(protein.CD0) > 0.7
    assert (subtypes.prediction == clinic.subtype[90:]).mean() > 0.7
