"""The rules of docs/architecture.md: layers, small folders, and graphs built in one place."""

import ast
from collections import Counter

import pytest

from tests.processes import ROOT

# A module imports from its own folder and from the layers before it, not from those beside it.
LAYERS = [
    ["_utils"],
    ["_linalg"],
    ["_blocks"],
    ["_data"],
    ["_preparation", "_storage"],
    ["_importers"],
    ["_kernels"],
    ["_projections"],
    ["_knn"],
    ["_cca"],
    ["_manifold", "_nca"],
    ["_estimators"],
    ["datasets", "kernels", "neighbors", "nonparametric"],
    ["_model_files", "metrics"],
    ["model_selection"],
    ["__init__"],
    ["plotting"],
    ["cli"],
    ["__main__"],
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
GRAPH_METHODS = {"array", "blocks", "held", "inline", "merged", "persist", "task", "value"}
TASK_MODULES = ("dask.delayed", "dask.highlevelgraph", "dask.task_spec", "dask._task_spec")
MOST_FILES = 14


def modules(folder):
    """The path and syntax tree of each module in a folder of the package, or of that one file."""
    package = ROOT / "distmv"
    for path in [*package.glob(f"{folder}/**/*.py"), *package.glob(f"{folder}.py")]:
        yield path.relative_to(ROOT), ast.parse(path.read_text())


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import hides its layer"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(name):
    folder = [*name.split("."), ""][1]
    return folder if folder in DEPTH else "__init__"


def added_tasks(tree):
    """The imports and attributes by which a module could build a graph without the patterns."""
    yield from (name for name in imported_names(tree) if name.startswith(TASK_MODULES))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner, text = node.value, ast.unparse(node)
            owner = ast.unparse(owner.func if isinstance(owner, ast.Call) else owner)
            on_graph = owner.lower().endswith(("graph", "immediate"))
            if text in TASK_MODULES or (on_graph and node.attr in GRAPH_METHODS):
                yield text


def test_every_folder_has_a_layer():
    package = ROOT / "distmv"
    found = {path.relative_to(package).parts[0] for path in package.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} == set(DEPTH)


@pytest.mark.parametrize("folder", DEPTH)
def test_imports_run_one_way(folder):
    assert not [
        f"{path} imports {name}"
        for path, tree in modules(folder)
        for name in imported_names(tree)
        if name.partition(".")[0] == "distmv"
        and layer_of(name) != folder
        and DEPTH[layer_of(name)] >= DEPTH[folder]
    ]


@pytest.mark.parametrize("folder", ["_utils", "_linalg"])
def test_the_lowest_layers_know_no_dask_or_zarr(folder):
    for path, tree in modules(folder):
        libraries = {name.partition(".")[0] for name in imported_names(tree)}
        assert not libraries & {"dask", "distributed", "zarr"}, path


@pytest.mark.parametrize("top", ["distmv", "tests", "benchmarks"])
def test_folders_stay_small(top):
    counts = Counter(path.parent for path in (ROOT / top).rglob("*.py"))
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES}


def test_only_blocks_adds_tasks():
    assert not [
        f"{path} uses {use}"
        for folder in DEPTH.keys() - {"_blocks"}
        for path, tree in modules(folder)
        for use in added_tasks(tree)
    ]


@pytest.mark.parametrize(
    "code",
    [
        "graph.task(f)",
        "rows.graph.value(1)",
        "Graph().inline(f)",
        "map(graph.held, parts)",
        "dask.delayed(f)",
        "from dask import delayed",
        "from dask.task_spec import Task",
    ],
)
def test_added_tasks_are_noticed(code):
    assert list(added_tasks(ast.parse(code)))
