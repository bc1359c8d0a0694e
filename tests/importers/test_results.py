import csv

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import distmv
from distmv._importers.tables import writers

TEXTS = ["=1+1", "+ve", "-1", "@home", "'=x", "'tis", "NA", 'a "b", c', "é"]
VALUES = np.random.default_rng(0).normal(size=(len(TEXTS), 2)) * [1e-300, 1e9]


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "parquet"])
def test_a_table_is_imported_again_exactly(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(writers, "_CELLS_PER_STEP", 1)
    arrays = {"x": da.from_array(VALUES, (2, 2)), "kind": TEXTS[::-1]}
    file, store = tmp_path / f"t.{suffix}", tmp_path / "s"
    distmv.write_table(file, arrays, columns={"x": ["=a", "b"]}, index=TEXTS)
    distmv.import_files(store, {"x": file}, id_column="id", label_column="kind")
    found = distmv.describe(store)
    assert_array_equal(distmv.open_views(store)[0], VALUES)
    assert (found.columns["x"], found.index.compute().tolist()) == (["=a", "b"], TEXTS)
    assert found.labels.compute().tolist() == TEXTS[::-1]


def test_only_text_in_a_csv_file_is_marked_against_formulas(tmp_path):
    arrays = {"-x": [-1.5, np.nan], "count": [-2, 3], "kind": np.array(["@a", None], object)}
    for name in ("t.csv", "t.parquet"):
        distmv.write_table(tmp_path / name, arrays, index=["=a", "b"])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["id", "'-x", "count", "kind"],
        ["'=a", "-1.5", "-2", "'@a"],
        ["b", "", "3", ""],
    ]
    expected = pd.DataFrame({"id": ["=a", "b"], **arrays})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), expected)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (file := tmp_path / "t.csv").write_text("old")
    failing = da.ones(4, chunks=2).map_blocks(lambda block: 1 // 0, dtype=float)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        distmv.write_table(file, {"x": [1]})
    with pytest.raises(ZeroDivisionError):
        distmv.write_table(file, {"x": failing}, overwrite=True)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_lazy_results_bring_their_ids_to_a_url(tmp_path):
    distmv.write_views(tmp_path / "s", [[[1.0], [2.0]]], index=["a", "b"])
    distmv.write_table(
        url := "memory://results/t.csv", {"x": 2 * distmv.open_views(tmp_path / "s")[0]}
    )
    assert fsspec.filesystem("memory").cat(url) == b'"id","x_0"\n"a",2\n"b",4\n'


def test_workers_format_the_rows(tmp_path, cluster):
    values = da.arange(40.0, chunks=7)
    distmv.write_table(tmp_path / "t.parquet", {"x": values[:, None]})
    assert_array_equal(pd.read_parquet(tmp_path / "t.parquet"), np.c_[1:41, :40])
