import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

import distmv
from distmv.cli._arguments import parser
from tests.samples import assert_same_scores, curved_views

VIEWS = curved_views(120, n_views=3)


@pytest.fixture
def command(run):
    for name, view in zip("abc", VIEWS, strict=True):
        frame = pd.DataFrame(view).add_prefix(name).assign(id=range(120), kind=VIEWS[0][:, 0] > 0)
        frame.sample(frac=1, random_state=0 if name == "b" else 1).to_csv(
            f"{name}.csv", index=False
        )

    assert run("import s a.csv b.csv c.csv --id id --label kind")["views"]["b"]["shape"] == [120, 3]
    return run


@pytest.mark.parametrize("kind", ["kcca", "kgcca", "ktcca", "manifold-cca"])
def test_from_files_to_scores(command, kind):
    fitted = command(f"fit {kind} s m --set c=0.1,0.2,0.3")
    assert command("score m s")["correlations"] == pytest.approx(fitted["correlations"])
    assert command("info m")["parameters"]["c"] == [0.1, 0.2, 0.3]
    command("import other c.csv a.csv --id id --drop kind")  # a view is absent, and the order new
    assert list(command("transform m other z")["views"]) == ["a", "c"]
    rows = distmv.describe("z").index.compute().astype(int)
    expected = distmv.load("m").transform([view[rows] for view in VIEWS])
    assert_same_scores(distmv.open_views("z"), expected[::2])


def test_nca(command):
    assert "Choose among ['a', 'b', 'c']" in command("fit nca s m")
    command("fit nca-classifier s m --views b --set n_components=2 --checkpoint progress")
    assert command("score m s")["score"] > 0.9
    assert command("transform m s z")["views"]["b"]["shape"] == [120, 2]


def test_json_stays_clean_and_grids_add_up(command):
    assert command("fit nca s m --views a --set verbose=1")["n_iter"] > 0
    assert len(command("search kcca s k --grid c=0.1,0.2 --grid c=0.5")["scores"]) == 3


def test_scores_carry_the_labels_that_are_named(command):
    group = zarr.create_group("theirs")
    for name, values in (("a", VIEWS[0]), ("b", VIEWS[1]), ("site", np.arange(120) % 3)):
        group.create_array(name, data=values)
    command("fit kcca theirs m")
    command("transform m theirs z --labels site")
    np.testing.assert_array_equal(distmv.open_labels("z"), np.arange(120) % 3)


@pytest.mark.slow
def test_search_on_a_local_cluster(command):
    found = command(
        "search kcca s m --set kernel=rbf --grid gamma=1e-4,0.3 --workers 1 --memory-limit 1GB"
    )
    assert found["best_params"] == {"gamma": 0.3}
    assert distmv.load("m").gamma_ == [0.3] * 3


def test_joining_a_scheduler(command, cluster, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler.address}))
    command("fit kcca s m --scheduler-file scheduler.json")
    assert command(f"score m s --scheduler {cluster.scheduler.address}")["score"] > 0.9


def test_plan_writes_nothing(command, tmp_path):
    plan = command("fit kcca s m --set kernel=rbf --set solver=nystroem --plan")
    assert (plan["solver"], plan["passes"]) == ("nystroem", 2)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit kcca s s --overwrite", "is a views store"),
        ("fit kcca s a.csv/m", "a.csv"),
        ("fit kcca typo m", "no store"),
        ("fit kcca s m --set gama=1", "Invalid parameter 'gama'"),
        ("score s s", "not a model store"),
        ("import t a.csv --id key", "no column 'key'"),
    ],
)
def test_errors_are_one_line(command, line, message):
    error = command(line)
    assert error.startswith("distmv: error: ")
    assert message in error
    assert error.count("\n") == 1
    assert np.shape(distmv.open_views("s")[0]) == (120, 3)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "distmv", "--help"],
        capture_output=True,
        text=True,
    )
    assert "transform" in done.stdout
    assert "numpy" not in done.stderr


def test_values_by_view_in_a_grid_and_views_of_other_names(command):
    found = command("search kcca s m --views a b --grid kernel=[rbf,linear],[poly,rbf] --cv 2")
    assert [json.loads(own)["kernel"] for own in found["scores"]] == [
        ["rbf", "linear"],
        ["poly", "rbf"],
    ]
    command("import other x=b.csv y=a.csv --id id --drop kind")
    assert command("score m other")["score"] > 0.9  # they are known by their columns
    np.save("x.npy", VIEWS[1]), np.save("y.npy", VIEWS[0])
    assert "none of the model's views" in command("score m x.npy y.npy")
    assert command("score m x.npy y.npy --views y x")["score"] > 0.9


def test_absent_chunks_are_filled_only_if_asked(command):
    group = zarr.open_group("theirs")
    for name, view in zip("ab", VIEWS, strict=False):
        group.create_array(name, shape=view.shape, chunks=(40, 3), dtype="f8")[:80] = view[:80]
    assert "--absent-chunks fill" in command("fit kcca theirs m")
    assert command("fit kcca theirs m --absent-chunks fill")["view_names"] == ["a", "b"]


def test_storage_options_have_their_types():
    given = ["anon=false", "use_ssl=True", "port=22", "secret=123", "key=a,b", 'more={"a": 1}']
    arguments = parser().parse_args(["info", "s", *(f"--storage-option={o}" for o in given)])
    values = [value for _, value in arguments.storage_option]
    assert values == [False, True, 22, "123", "a,b", {"a": 1}]
