"""The examples run as a user runs them."""

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.processes import ROOT, figures, python

COHORT = "examples/stable_features.py"
# The lowest that the first few figures printed by each program may be.
PROGRAMS = {
    "examples/quickstart.py": [0.6, 0.25],
    "examples/make_study.py": [],
    "examples/learn_a_metric.py": [0, 0.8],
    "examples/predict_protein.py": [0.3, 0.8],
    "examples/single_cells.py": [0.85, 0.8],
    "examples/climate_fields.py": [0.9, 0.6],
    "examples/swiss_rolls.py": [0.98, 0.98],
    "examples/tune_and_test.py": [0, 0, 0.8],
    "cluster/local.py": [0.9, 0.9],
}


def test_figures_are_read_whole():
    assert figures("[-0.9  0.8], 12.5 and 9.1e-01 of 10") == [-0.9, 0.8, 12.5, 0.91]


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    sorted({*PROGRAMS, *[f"examples/{p.name}" for p in ROOT.glob("examples/*.py")]} - {COHORT}),
)
def test_program(program, tmp_path):
    done = python(ROOT / program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    lowest = PROGRAMS[program]
    found = figures(done.stdout)[: len(lowest)]
    assert all(figure > bound for figure, bound in zip(found, lowest, strict=True)), done.stdout


@pytest.mark.slow
def test_the_cohort_gives_a_table_of_its_planted_features(tmp_path):
    done = python(ROOT / COHORT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "stable_features.csv")
    strong = table.loc[table["loading"].abs() > 0.3, "feature"]
    assert list(strong) == [*[f"gene{i}" for i in range(5)], *[f"protein{i}" for i in range(3)]]
    assert len(table) <= len(strong) + 2  # of 34 others, each flagged 1% of the time
    assert set(table["component"]) == {0}


@pytest.mark.slow
def test_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "zarr_to_figures.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in notebook.cells[-1].outputs[-1].data
