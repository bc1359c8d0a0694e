"""The code and the commands in the manual run, and print what it says."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.processes import ROOT, figures

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block of text that follows one of code at once is what that code prints.
CODE_AND_OUTPUT = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The tutorial's files, and what they were made from."""
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(ROOT / "examples/make_study.py"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@pytest.mark.slow
@pytest.mark.usefixtures("study")
def test_code_in_the_manual(page, capsys):
    names = {"__name__": "__main__"}
    for code, shown in CODE_AND_OUTPUT.findall(page.read_text()):
        exec(code, names)
        printed = capsys.readouterr().out
        if shown:
            words = (sorted(re.findall(r"[A-Za-z]\w*", text)) for text in (printed, shown))
            assert next(words) == next(words)
            assert figures(printed) == pytest.approx(figures(shown), abs=0.03), printed


def test_the_readme_shows_the_quick_start():
    code = CODE_AND_OUTPUT.search((ROOT / "README.md").read_text())[1]
    assert (ROOT / "examples/quickstart.py").read_text().endswith(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


@pytest.mark.slow
def test_commands_in_the_manual(study):
    page = (ROOT / "docs/command-line.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    printed = subprocess.check_output(["sh", "-ec", script], env=environment, text=True)

    loadings, scores, proteins, subtypes = (
        pd.read_csv(f"{name}.csv", index_col=0)
        for name in ("loadings", "scores", "proteins", "subtypes")
    )
    assert "share 1 of these 3 dimensions, net of age, site" in printed
    strong = loadings[(loadings.low_0 > 0.5) | (loadings.high_0 < -0.5)]
    assert list(strong.index) == [f"{name}{i}" for name in ("gene", "protein") for i in range(3)]
    assert abs(np.corrcoef(scores.rna_0, study["hidden"][:200])[0, 1]) > 0.85
    assert proteins.protein0.corr(study["protein"].protein0) > 0.7
    assert (subtypes.prediction == study["clinic"].subtype[200:]).mean() > 0.7
