"""The examples, the manual's code and the benchmarks run as a user runs them."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from distmv.datasets import load_digit_halves

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]
# The lowest that the first few figures printed by each program may be.
PROGRAMS = {
    "examples/quickstart.py": [0.7] * 5,
    "examples/learn_a_metric.py": [0, 0.8],
    "examples/predict_protein.py": [0.3, 0.8],
    "examples/swiss_rolls.py": [0.98, 0.98],
    "examples/tune_and_test.py": [0, 0, 0.8],
    "cluster/local.py": [0.9, 0.9],
}


def run(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "program", sorted({*PROGRAMS, *[f"examples/{p.name}" for p in ROOT.glob("examples/*.py")]})
)
def test_program(program, tmp_path):
    figures = [float(text) for text in re.findall(r"\d\.\d+", run(ROOT / program, folder=tmp_path))]
    assert (np.array(figures[: len(PROGRAMS[program])]) > PROGRAMS[program]).all()


def test_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "zarr_to_figures.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in notebook.cells[-1].outputs[-1].data


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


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
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "scores.zarr" / "protein").is_dir()


def test_benchmarks_run_at_a_small_size(tmp_path):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(300, 784), dtype=np.uint8), np.arange(300) % 3
    np.savez(tmp_path / "mnist.npz", X_train=images, X_test=images, y_train=labels, y_test=labels)
    names = ["kcca_landmarks", "nca_gradient", "pairwise", "calls_functions"]
    printed = run("-m", "benchmarks", *names, "--data", tmp_path, "--shrink", "0.004", folder=ROOT)
    assert printed.count("× as fast") >= 3
    assert printed.count("one query") == 6


# A module may import from its own layer and from those before it.
LAYERS = [
    ["_extras", "_numerics"],
    ["_blocks", "_parameters"],
    ["_data"],
    ["_storage", "_frames"],
    ["_methods"],
    ["datasets", "kernels", "neighbors", "nonparametric"],
    ["_models", "metrics", "model_selection"],
    ["plotting", "cli", "__main__", "__init__"],
]


def test_imports_run_one_way():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for file in (ROOT / "distmv").rglob("*.py"):
        home = file.relative_to(ROOT / "distmv").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                top, _, rest = name.partition(".")
                if top == "distmv":
                    assert depth[rest.partition(".")[0] or "cli"] <= depth[home], f"{file}: {name}"
                assert home != "_numerics" or top not in ("dask", "distributed", "zarr"), file
