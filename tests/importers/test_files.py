import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import distmv
from distmv._importers import files as importing
from distmv._importers.tables import readers, workspace
from distmv._storage import writing

CLEAN = "id,a,b b,kind\n007,1,2.5,x\n8,-3,4e2,y y\n9,5,6,x\n"
SPACED = ' id   a  "b b" kind\n007   1   2.5  x \n  8  -3   4e2  "y y"\n  9   5     6  x\n'
VALUES = [[1, 2.5], [-3, 400], [5, 6]]
NAMED = {"id_column": "id", "label_column": "kind"}


def imported(folder, texts, **options):
    files = {}
    for number, text in enumerate(texts):
        files[f"v{number}"] = file = folder / f"[table] {number}.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    distmv.import_files(folder / "store", files, **options)
    return [view.compute() for view in distmv.open_views(folder / "store")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        pytest.param(CLEAN, {}, id="clean"),
        pytest.param(CLEAN.replace(",", ";"), {}, id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t"), {}, id="tabs"),
        pytest.param(CLEAN.replace(",", ", "), {}, id="spaces"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), {}, id="byte-order mark, CRLF"),
        pytest.param(CLEAN.replace("x\n", "x\n\n"), {}, id="blank rows"),
        pytest.param(CLEAN.replace("x\n", "x\n,,,\n"), {}, id="rows of separators"),
        pytest.param(CLEAN.replace("\n", ",\n"), {}, id="a separator at each end"),
        pytest.param("My study\n\n" + CLEAN, {}, id="title"),
        pytest.param("My study,,,\n" + CLEAN, {"skip_rows": 1}, id="padded title"),
        pytest.param(
            CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}, id="decimal comma"
        ),
        pytest.param("My study,,,\n" + CLEAN, {}, id="padded title, unannounced"),
        pytest.param("# made by, a, b, c\n# on Monday\n" + CLEAN, {}, id="comments"),
        pytest.param(CLEAN.replace("x\n", "x\r\n").replace("y\n", "y\r"), {}, id="mixed ends"),
        pytest.param(" \n" + CLEAN.replace("x\n", "x\n  \t\n"), {}, id="lines of spaces"),
        pytest.param(CLEAN.replace("id,", "ID,").replace("kind", "Kind"), {}, id="letter case"),
        pytest.param(CLEAN.replace("x\n", "x,\n").replace("y\n", "y,\n"), {}, id="rows end so"),
        pytest.param(SPACED, {}, id="runs of spaces"),
        pytest.param(SPACED.replace("  x", "\tx").replace('  "y', '\t"y'), {}, id="and a tab"),
        pytest.param(SPACED.replace(" id", "   "), {"id_column": "column0"}, id="printed by R"),
        pytest.param(CLEAN.replace("-3", "−3"), {}, id="a minus sign"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, options):
    np.testing.assert_array_equal(imported(tmp_path, [text], **NAMED | options)[0], VALUES)
    found = distmv.describe(tmp_path / "store")
    assert found.columns == {"v0": ["a", "b b"]}
    assert found.index.compute().tolist() == ["007", "8", "9"]
    assert found.labels.compute().tolist() == ["x", "y y", "x"]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([CLEAN], {}, "Column 'kind' .* holds 'x'.*--label"),
        ([CLEAN.replace("-3", "")], NAMED, "'a' .* data row 2, has a missing.*--missing allow"),
        ([CLEAN.replace("-3", "?")], NAMED, "'a' .* data row 2, has a missing.*--missing allow"),
        ([CLEAN.replace("-3", "inf")], NAMED | {"missing": "allow"}, "'a' .* has an infinite"),
        ([CLEAN.replace("-3", "<0.1")], NAMED | {"missing": "allow"}, "'a' .* holds '<0.1'"),
        ([CLEAN.replace(",", ";").replace(".", ",")], NAMED, "--decimal ',' if it means 2.5.$"),
        ([CLEAN.replace("-3", "1_2")], NAMED, "holds '1_2'.* could mean 12, or be a name"),
        (["a\n" + "1\n" * 30_000 + "1_2\n"], {}, "data row 30001, holds '1_2'"),
        (['a,b\n1,"1,065"\n'], {}, "--thousands ',' if it means 1065, or --decimal ',' .* 1.065"),
        (["a;b\n1,5;1.065\n"], {"decimal": ","}, "means 1.065, or --thousands '.' .* 1065"),
        (["a\n1,065\n2,100\n"], {}, "--thousands ',' if it means 1065, or --decimal"),
        (["a,b\n1,2.5\n"], {"decimal": ","}, "'b' .* --decimal '.' if it means 2.5"),
        (['a,b\n1,"1,06"\n'], {"thousands": ","}, "holds '1,06'"),
        ([CLEAN.replace("y y", "NA")], NAMED, "'kind' .* data row 2, holds NA.*--keep-na"),
        ([CLEAN.replace("\n8", "\nNA"), "id,c\n9,1\n"], NAMED, "'id' .* holds NA.*--keep-na"),
        ([CLEAN.replace("b b", "kind")], NAMED, "2 columns named 'kind'"),
        ([CLEAN.replace("y y", '"y')], NAMED, "quote that is never closed"),
        (["gene,s1,s2\nCD4,1,2\n"], {}, "holds 'CD4'.*--transpose"),
        (["gene,s1,s2\nCD4,1,2\n"], {"id_column": "id"}, "no column 'id'.*--transpose"),
        (["s1,s2\n1.5,2\n3,4\n"], {"transpose": True}, "must name the features"),
        (["s1,1,2,x\ns2,3,4,y\n"], {}, "--header or --no-header"),
        (['e\n"[1, 2]"\n"[1, 2, 3]"\n'], {}, "row 2, has a list of 3 numbers"),
        ([",a\n1,5\n0,6\n"], {}, "column with no name.*--drop column0"),
        (["a,Sample_ID\n.5,101\n2,102\n"], {}, "'Sample_ID' .* seems to hold IDs.*--id"),
        (["mouse,a\n7,1\n9,2\n", "mouse,b\n9,1\n7,2\n"], {}, "number their rows in 'mouse'"),
        (["gene,Length,s1\nCD4,900,2\n"], {"transpose": True}, "no sample. Pass --drop 'Length'"),
        (["id,s1\nLabel,a\nCD4,2\n"], {"transpose": True}, "holds 'a'.* its row .* --drop"),
        (["1,2\n3,4\n"], {}, "--header or --no-header"),
        ([CLEAN + "10,1\n"], NAMED, "a row of 2 cells where its header has 4: '10,1'"),
        (["a,b\n" + "1,2\n" * 50 + "\nmean,sd,n\n1,2,3\n"], {}, "a footer or a second table"),
        (["a,b\n1,2\nc,d,e,f\n" + "1,2,3,4\n" * 5], {}, "Line 2 .* another number of cells"),
        (["a,b\n1,1\n,\n3,3\n4,4", "c,d\n1,1\n2,2\n,\n4,4"], {}, "empty rows in different"),
        (["a,y\n1,p\n2,q", "b,y\n1,q\n2,p"], {"label_column": "y"}, "disagree in 'y'"),
        ([CLEAN + "Total,3,408.5,x\n"], NAMED, "'Total', is no sample"),
        (["gene,s1,s2,Sum\nCD4,1,2,3\n"], {"transpose": True}, "no sample. Pass --drop 'Sum'"),
        (["a,b\n"], {}, "no rows"),
        (['"g"\n"s1"\t1.5\n"s2"\t2\n'], {}, "--header or --no-header"),
        pytest.param(["a,b\n1," + "x" * 9_000_000 + "\n"], {}, "longer than 8 MB", id="long"),
        ([CLEAN.replace("x", "é").encode("latin-1")], NAMED, "(?i)unicode|utf-8"),
        ([CLEAN], {"label_column": "kind", "drop": ["c"]}, "No table has a column 'c'"),
        ([CLEAN, "id,c\n9,1\n8,2\n"], NAMED, "has the ID '007', which .* lacks"),
        ([CLEAN, "id,c\n9,1\n9,2\n"], NAMED, "ID '9' more than once"),
        (["a\n1\n2\n", "b\n1\n"], {}, "different numbers of rows"),
    ],
)
def test_bad_files_name_their_fault_and_leave_nothing(tmp_path, texts, options, message):
    with pytest.raises(ValueError, match=message):
        imported(tmp_path, texts, **options)
    assert not (tmp_path / "store").exists()


def test_rows_pair_by_id_and_names_stay_text(tmp_path):
    other = '"c""; DROP TABLE paired; --",id\n3,9\n0,10\n1,007\n'
    first, second = imported(tmp_path, [CLEAN, other], keep_common=True, **NAMED)
    np.testing.assert_array_equal(np.hstack([first, second]), [[1, 2.5, 1], [5, 6, 3]])
    assert distmv.describe(tmp_path / "store").columns["v1"] == ['c"; DROP TABLE paired; --']


def test_every_format_in_many_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_LEAST_BLOCK_BYTES", 100_000)
    monkeypatch.setattr(readers, "_PARQUET_BATCH_BYTES", 100_000)
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 2**15)
    values = np.random.default_rng(0).normal(size=(30_000, 3))
    values[:25_000] = values[:25_000].round()  # whole numbers for longer than a reader samples
    frame = pd.DataFrame(values, columns=list("abc"))
    (tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(frame.to_csv(index=False, float_format="%.17g").encode(), 1)
    )
    frame.astype("f4").to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", values)
    np.save(tmp_path / "y.npy", np.arange(30_000))
    names = {"csv": "t.csv.gz", "parquet": "t.parquet", "npy": "t.npy", "labels": "y.npy"}
    distmv.import_files(tmp_path / "s", {name: tmp_path / file for name, file in names.items()})
    for view, dtype in zip(distmv.open_views(tmp_path / "s"), ["f8", "f4", "f8"], strict=True):
        np.testing.assert_array_equal(view.compute(), values.astype(dtype), strict=True)
    np.testing.assert_array_equal(distmv.open_labels(tmp_path / "s"), np.arange(30_000))


def test_parquet_parts_of_different_types_and_a_pandas_index(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for number, value in ((2, 3), (10, 0.4)):
        pd.DataFrame({"b": [value]}, pd.Index([number], name="key")).to_parquet(
            folder / f"{number}.parquet", index=True
        )
    with pytest.raises(ValueError, match=r"pandas index\. Pass --id key"):
        distmv.import_files(tmp_path / "s", {"v": folder})
    distmv.import_files(tmp_path / "s", {"v": folder}, id_column="key")
    np.testing.assert_array_equal(distmv.open_views(tmp_path / "s")[0], [[3], [0.4]])


def test_empty_rows_without_ids(tmp_path):
    views = imported(tmp_path, ["a,b\n1,2\n,\n3,4\n,\n", "c,d\n5,6\n,\n7,8\n"])
    np.testing.assert_array_equal(np.hstack(views), [[1, 2, 5, 6], [3, 4, 7, 8]])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.slow
def test_a_table_as_wide_as_a_genome(tmp_path, suffix):
    frame = pd.DataFrame(np.arange(18_000.0).reshape(3, -1)).add_prefix("gene ")
    getattr(frame, f"to_{suffix}")(file := tmp_path / f"t.{suffix}", index=False)
    distmv.import_files(tmp_path / "s", {"v": file})
    np.testing.assert_array_equal(distmv.open_views(tmp_path / "s")[0], frame)


def test_a_table_past_the_widest_is_refused(tmp_path):
    with pytest.raises(ValueError, match="100,001 columns, and a table may have 100,000"):
        imported(tmp_path, ["a," * 100_000 + "a\n" + "1," * 100_000 + "1\n"])


def test_a_row_group_larger_than_the_readers_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "CPU_COUNT", 1)
    monkeypatch.setattr(workspace, "_DATABASE_BYTES", 0)
    monkeypatch.setattr(workspace, "_THREAD_BYTES", 40 * 2**20)
    frame = pd.DataFrame(np.random.default_rng(0).random((1_000_000, 6))).add_prefix("x")
    frame.to_parquet(tmp_path / "t.parquet")
    distmv.import_files(tmp_path / "s", {"v": tmp_path / "t.parquet"})
    np.testing.assert_array_equal(distmv.open_views(tmp_path / "s")[0], frame)


def test_row_names_pair_tables_of_any_widths(tmp_path):
    wide = pd.DataFrame(np.eye(3, 120), list("xyz")).add_prefix("g")
    from_r = '"p"\t"q"\n"z"\t5\t6\n"x"\t1\t2\n"y"\t3\t4\n'
    first, second = imported(tmp_path, [wide.to_csv(), from_r], id_column="column0")
    np.testing.assert_array_equal(first, wide)
    np.testing.assert_array_equal(second, [[1, 2], [3, 4], [5, 6]])
    assert distmv.describe(tmp_path / "store").columns["v1"] == ["p", "q"]


def test_names_that_repeat_or_differ_in_case_are_kept(tmp_path):
    (view,) = imported(tmp_path, ["Cd4,CD4,a,a,a_1,b,B\n1,2,3,4,5,6,7\n"], drop=["B"])
    np.testing.assert_array_equal(view, [[1, 2, 3, 4, 5, 6]])
    assert distmv.describe(tmp_path / "store").columns["v0"] == ["Cd4", "CD4", "a", "a", "a_1", "b"]
    pd.DataFrame([[1, 2]], columns=["Cd4", "CD4"]).to_parquet(tmp_path / "t.parquet.gzip")
    distmv.import_files(tmp_path / "s", {"v": tmp_path / "t.parquet.gzip"})
    assert distmv.describe(tmp_path / "s").columns["v"] == ["Cd4", "CD4"]


def test_a_dropped_column_may_turn_to_text_late(tmp_path):
    text = "id,x,chromosome\n" + "".join(f"{row},2,1\n" for row in range(30_000)) + "z,3,X\n"
    assert imported(tmp_path, [text], id_column="id", drop=["chromosome"])[0].sum() == 60_003


def test_parquet_that_has_lost_its_order_pairs_by_id_only(tmp_path):
    frame = pd.DataFrame({"x": np.arange(6.0)}, pd.RangeIndex(100, 106, name="id"))
    frame.to_parquet(tmp_path / "plain.parquet")
    frame[::-1].to_parquet(tmp_path / "reversed.parquet")
    with_sites = frame.reset_index().assign(site=list("ababab"))
    with_sites.to_parquet(tmp_path / "parts", partition_cols=["site"], index=False)
    files = {name: tmp_path / name for name in ("plain.parquet", "reversed.parquet", "parts")}
    for name, message in (("reversed.parquet", "Pass --id id"), ("parts", "lost their order")):
        with pytest.raises(ValueError, match=message):
            distmv.import_files(tmp_path / "s", {"a": files["plain.parquet"], "b": files[name]})
    distmv.import_files(tmp_path / "s", files, id_column="id", label_column="site")
    np.testing.assert_array_equal(
        np.hstack(distmv.open_views(tmp_path / "s")).compute(), frame[["x"] * 3]
    )
    assert distmv.open_labels(tmp_path / "s").compute().tolist() == list("ababab")


def test_decimal_ids_become_text(tmp_path):
    pd.DataFrame({"id": [Decimal(7), Decimal(8)], "x": [1, 2]}).to_parquet(tmp_path / "t.parquet")
    distmv.import_files(tmp_path / "s", {"v": tmp_path / "t.parquet"}, id_column="id")
    assert distmv.describe(tmp_path / "s").index.compute().tolist() == ["7", "8"]


def test_a_file_that_changes_during_its_import_is_refused(tmp_path, monkeypatch):
    def rewriting(*arguments):
        records = writing.write_members(*arguments)
        np.save(tmp_path / "a.npy", np.zeros((5, 2)))
        return records

    np.save(tmp_path / "a.npy", np.ones((4, 2)))
    monkeypatch.setattr(importing, "write_members", rewriting)
    with pytest.raises(OSError, match=r"a\.npy changed while it was being imported"):
        distmv.import_files(tmp_path / "store", {"a": tmp_path / "a.npy"})
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("start", [0, 1])
def test_a_nameless_count_of_the_rows_is_left_out(tmp_path, start):
    assert imported(tmp_path, [f",a\n{start},5\n{start + 1},6\n"])[0].tolist() == [[5], [6]]


def test_features_that_only_resemble_ids(tmp_path):
    views = imported(tmp_path, ["x,lipid,id\n1,2,.5\n2,3,1\n", "x\n2\n3\n"])
    assert np.hstack(views).tolist() == [[1, 2, 0.5, 2], [2, 3, 1, 3]]


def test_a_sparse_matrix_is_not_taken_for_a_table(tmp_path):
    (file := tmp_path / "matrix.mtx").write_text("%%MatrixMarket\n3 2 2\n1 1 5\n2 2 1\n")
    with pytest.raises(ValueError, match="lists a sparse matrix's entries"):
        distmv.import_files(tmp_path / "s", {"a": file}, header=False)
