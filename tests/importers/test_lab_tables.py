"""Tables as labs keep them: turned, patchy, compressed, in parts, and with metadata apart."""

import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import distmv
from distmv._importers import files
from distmv._importers.tables import pairing, readers, transposed
from distmv.cli import main
from tests.importers.test_files import imported

FRAME = pd.DataFrame(
    np.random.default_rng(0).integers(0, 800, (60, 45)) / 8,
    pd.Index([f"s{row}" for row in range(60)], name="id"),
    [f"gene{column}" for column in range(45)],
)


@pytest.fixture(autouse=True)
def _in_many_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("_LEAST_BLOCK_BYTES", "_BLOCK_BYTES_PER_COLUMN"):
        monkeypatch.setattr(readers, name, 40 if "COLUMN" in name else 500)
    for module in (pairing, transposed):
        monkeypatch.setattr(module, "_BLOCK_BYTES", 3000)


def stored(paths, **options):
    """Each view as a frame with its names."""
    distmv.import_files("s", dict(zip("abc", paths, strict=False)), overwrite=True, **options)
    found = distmv.describe("s")
    ids = None if found.index is None else pd.Index(found.index.compute(), name="id")
    views = zip(distmv.open_views("s"), found.columns.values(), strict=True)
    return [pd.DataFrame(view.compute(), ids, columns) for view, columns in views]


def assert_all_equal(frames, expected):
    for frame in frames:
        pd.testing.assert_frame_equal(frame, expected, check_exact=True)


def test_features_in_rows_pair_by_their_header():
    turned = FRAME.T.rename_axis("gene")
    turned.assign(symbol="x").to_csv("a.tsv.gz", sep="\t")
    turned.iloc[:, ::-1].to_parquet("b.parquet")
    FRAME.sample(frac=1, random_state=0).to_csv("c.csv")
    assert_all_equal(stored(["a.tsv.gz", "b.parquet"], transpose=True, drop=["symbol"]), FRAME)
    both = stored(["b.parquet", "c.csv"], transpose=["a"], id_column="id")
    assert_all_equal(both, FRAME[::-1])
    with pytest.raises(ValueError, match="has IDs, but another file has none"):
        stored(["b.parquet", "c.csv"], transpose=["a"], drop=["id"])


def test_turned_tables_with_numbered_samples_gaps_and_dropped_features(tmp_path):
    text = ",101,102\nNA,1,NA\n__ambiguous,0,0\n7157,3,4\n"
    (view,) = imported(tmp_path, [text], transpose=True, missing="allow", drop=["__ambiguous"])
    assert_array_equal(view, [[1, 3], [np.nan, 4]])
    assert distmv.describe("store").columns["v0"] == ["NA", "7157"]
    assert distmv.describe("store").index.compute().tolist() == ["101", "102"]


def test_turned_tables_with_comments_and_text(tmp_path):
    text = "# Made from biom file\n#OTU ID\ts1\ts2\ttaxon\ngroup\ta\tb\tx y\no1\t1\t2\tk; p\n"
    (view,) = imported(tmp_path, [text], transpose=True, drop=["taxon", "group"])
    assert view.tolist() == [[1], [2]]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files(suffix):
    FRAME.to_csv(f"a.csv.{suffix}")
    assert_all_equal(stored([f"a.csv.{suffix}"], id_column="id"), FRAME)


@pytest.mark.parametrize("suffix", ["gz", "xz", "zip"])
def test_compressed_files_that_are_cut_short(tmp_path, suffix):
    FRAME.to_csv(file := tmp_path / f"a.csv.{suffix}")
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(ValueError, match="cannot be read as a table"):
        stored([file], id_column="id")


def test_gaps_become_nan_only_if_allowed(tmp_path):
    text = 'a,b,c\n1,,NA\n?,"NA", n/a\nNaN,.,2\n'
    expected = [[1, np.nan, np.nan], [np.nan] * 3, [np.nan, np.nan, 2]]
    assert_array_equal(imported(tmp_path, [text], missing="allow")[0], expected)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        pytest.param(
            '1.  2\t"a b"\n?   ?\t"c"\n3   4\t"d"\n',
            {"header": False, "drop": ["column2"]},
            id="UCI",
        ),
        pytest.param("   x  y\n1  1  2\n2 NA NA\n3  3  4\n", {}, id="printed by R"),
        pytest.param("x,y\n1,2\n,\n3,4\n", {}, id="an absent row"),
        pytest.param("x y\n1,0 2,0\n? ?\n3,0 4,0\n", {"decimal": ","}, id="decimal commas"),
        pytest.param(
            "!begin\nID\ta\tb\tc\nx\t1\t\t3\ny\t2\t\t4\n!end\n", {"transpose": True}, id="GEO"
        ),
    ],
)
def test_tables_with_gaps_as_others_publish_them(tmp_path, text, options):
    (view,) = imported(tmp_path, [text], missing="allow", **options)
    assert_array_equal(view, [[1, 2], [np.nan, np.nan], [3, 4]])


def test_an_interrupted_import_leaves_no_store_and_no_thread(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    FRAME.to_csv("a.csv")
    monkeypatch.setattr(files, "append_members", interrupt)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        stored(["a.csv"], id_column="id")
    assert not [t for t in set(threading.enumerate()) - before if "Executor" in t.name]
    assert not (tmp_path / "s").exists()


def test_thousands(tmp_path):
    text = "a;b\n1.065;1.234.567,5\n12;0,25\n"
    (view,) = imported(tmp_path, [text], decimal=",", thousands=".")
    assert_array_equal(view, [[1065, 1234567.5], [12, 0.25]])


@pytest.mark.parametrize(("label", "options"), [('"NA"', {}), ("NA", {"keep_na": True})])
def test_na_as_a_name(tmp_path, label, options):
    imported(tmp_path, [f"x,y\n1,{label}\n2,None\n"], label_column="y", **options)
    assert distmv.open_labels("store").compute().tolist() == ["NA", "None"]


def test_a_label_given_twice(capsys):
    with pytest.raises(SystemExit):
        main(["import", "s", "a.csv", "--label", "x", "--label", "y"])
    assert "--label takes one name, but was given 'x' and 'y'" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_lists_and_booleans(kind):
    table = pd.DataFrame({"e": [[1.5, 2], None, [3, -4e-3]], "ok": [True, False, True]})
    getattr(table, f"to_{kind}")(f"a.{kind}", index=False)
    expected = pd.DataFrame({"e_0": [1.5, None, 3], "e_1": [2, None, -4e-3], "ok": [1.0, 0, 1]})
    assert_all_equal(stored([f"a.{kind}"], missing="allow"), expected)
    with pytest.raises(ValueError, match=r"'e' .* data row 2, has a missing"):
        stored([f"a.{kind}"])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_metadata_keeps_its_names_types_and_gaps(kind):
    FRAME[:4].assign(batch=[1, 1, 2, 2]).to_csv("a.csv")
    clinic = pd.DataFrame(
        {
            "age (years)": [50.5, None, 61, 47, 30],
            "site": ["Oslo", "Lund", None, "Oslo", "Lund"],
            "subject": ["007", "7", "8", "9", "10"],
            "a": [1, 2, 3, 4, 5],
            "kind": ["p", "q", "p", "q", None],
        },
        FRAME.index[:5],
    )
    getattr(clinic[::-1], f"to_{kind}")(f"clinic.{kind}")
    options = {"id_column": "id", "metadata": f"clinic.{kind}", "metadata_columns": ["batch"]}
    assert_all_equal(stored(["a.csv"], label_column="kind", **options), FRAME[:4])
    expected = clinic[:4].assign(batch=[1, 1, 2, 2]).rename_axis(None)
    pd.testing.assert_frame_equal(distmv.open_metadata("s"), expected, check_like=True)
    assert distmv.open_labels("s").compute().tolist() == ["p", "q", "p", "q"]
    assert distmv.open_labels("s", "site").compute().tolist() == ["Oslo", "Lund", None, "Oslo"]
    with pytest.raises(ValueError, match="no 'site' for the ID 's2'"):
        stored(["a.csv"], label_column="site", **options)
    with pytest.raises(ValueError, match=r"named 'sex'. It has \['batch', 'age"):
        distmv.open_metadata("s", ["sex"])


def test_dates_and_stray_text_in_metadata():
    FRAME.to_csv("a.csv")
    dates = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60)}, FRAME.index)
    for kind in ("parquet", "csv"):
        getattr(dates, f"to_{kind}")(f"m.{kind}")
        stored(["a.csv"], id_column="id", metadata=f"m.{kind}")
        assert_array_equal(distmv.open_metadata("s"), dates)
    FRAME[["gene0"]].to_csv("m.csv", sep=";", decimal=",")
    with pytest.warns(UserWarning, match="Does it need --decimal"):
        stored(["a.csv"], id_column="id", metadata="m.csv")
    pd.DataFrame({"age": [*range(59), "4o"]}, FRAME.index).to_csv("m.csv")
    with pytest.warns(UserWarning, match=r"'age' .* holds numbers, except in 1 of"):
        stored(["a.csv"], id_column="id", metadata="m.csv")


def test_samples_that_the_metadata_lacks():
    FRAME.to_csv("a.csv")
    FRAME[10:].iloc[:, :1].to_csv("m.csv")
    with pytest.raises(ValueError, match=r"which m\.csv lacks"):
        stored(["a.csv"], id_column="id", metadata="m.csv")
    kept = stored(["a.csv"], id_column="id", metadata="m.csv", keep_common=True)
    assert_all_equal(kept, FRAME[10:])


def test_metadata_of_other_samples_does_not_decide_the_types(tmp_path):
    FRAME.to_csv("a.csv")
    rows = [f"s{row},{row}" for row in range(60)][::-1]
    others = [f"other{row},unknown" for row in range(100)]
    (tmp_path / "m.csv").write_text("\n".join(["id,age", "#q2:types,numeric", *others, ",", *rows]))
    stored(["a.csv"], id_column="id", metadata="m.csv")
    assert distmv.open_metadata("s").age.tolist() == list(range(60))
    (tmp_path / "m.csv").write_text("\n".join(["id,age", ",", *rows[::-1]]))
    stored(["a.csv"], id_column="id", metadata="m.csv")
    assert distmv.open_metadata("s").age.dtype == np.int64


def test_keeping_samples_that_lack_a_view():
    parts = [FRAME[10:30], FRAME[:50].sample(frac=0.6, random_state=0), FRAME[45:][::-1]]
    parts[0].to_csv("a.csv")
    parts[1].to_parquet("b.parquet")
    parts[2].T.to_csv("c.csv")
    FRAME[["gene0"]].to_csv("m.csv")
    paths, options = ["a.csv", "b.parquet", "c.csv"], {"id_column": "id", "transpose": ["c"]}
    with pytest.raises(ValueError, match="--keep-all"):
        stored(paths, **options)
    views = stored(paths, keep_all=True, metadata="m.csv", **options)
    ids = pd.concat(parts).index.unique()
    for view, part in zip(views, parts, strict=True):
        assert_all_equal([view], part.reindex(ids))
    assert_array_equal(distmv.open_metadata("s").gene0, FRAME.gene0[ids])
    with pytest.raises(ValueError, match=r"a\.csv lacks the ID .* --metadata"):
        stored(paths, keep_all=True, metadata_columns=["gene1"], **options)
    parts[0].to_csv("m.csv")
    with pytest.raises(ValueError, match=r"which m\.csv lacks"):
        stored(paths, keep_all=True, metadata="m.csv", **options)


def write_parts(folder, names, frame):
    for name, rows in zip(names, (slice(25), slice(25, 60)), strict=True):
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        write = frame[rows].to_csv if name.endswith("csv") else frame[rows].to_parquet
        write(file, index=False)


def test_folders_and_globs_give_each_row_once_and_in_order(tmp_path):
    plain = FRAME.reset_index(drop=True)
    write_parts(tmp_path / "a", ["part-2-5f3a.parquet", "part-10-5f3a.parquet.gzip"], plain)
    write_parts(tmp_path / "a", ["_temporary/0/part-2.parquet", ".part-2.parquet"], plain)
    (tmp_path / "a" / "_SUCCESS").touch()
    write_parts(tmp_path / "b", ["run9.csv", "run10.csv"], plain)
    assert_all_equal(stored(["a", "b/run*.csv", "a/**/*.parquet*"]), plain)
    plain.iloc[:, ::-1].to_csv("b/run11.csv", index=False)
    with pytest.raises(ValueError, match="do not have the same columns"):
        stored(["b/*.csv"])


def test_parts_with_random_names_pair_only_by_id(tmp_path):
    FRAME.to_csv("a.csv")
    write_parts(tmp_path / "b", ["f81d4fae-0.parquet", "0c7e9a11-0.parquet"], FRAME.reset_index())
    with pytest.raises(ValueError, match=r"names give no order.*Pass --id"):
        stored(["a.csv", "b"], drop=["id"])
    assert_all_equal(stored(["a.csv", "b"], id_column="id"), FRAME)


@pytest.mark.parametrize("path", ["t", "t/*.parquet"])
def test_a_delta_table_is_refused(tmp_path, path):
    write_parts(tmp_path / "t", ["part-0.parquet", "part-1.parquet"], FRAME)
    (tmp_path / "t" / "_delta_log").mkdir()
    with pytest.raises(ValueError, match=r"Delta format.*rows that were deleted"):
        stored([path])
