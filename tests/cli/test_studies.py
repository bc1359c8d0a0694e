"""From a lab's files to tables of results. Each is what the library gives for the same frames."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import distmv
from distmv.cli import main
from distmv.model_selection import GridSearchCV, permutation_test
from distmv.nonparametric import KCCA

IDS = pd.Index([f"s{row}" for row in range(80)], name="sample")


def study():
    rng = np.random.default_rng(0)
    hidden, age = rng.normal(size=(80, 1)), rng.uniform(20, 70, 80)
    rna, protein = (
        pd.DataFrame(hidden + rng.normal(size=(80, width)) / 2 + age[:, None] / 20, IDS)
        .add_prefix(name)
        .round(4)
        for name, width in (("gene", 4), ("CD", 3))
    )
    clinic = pd.DataFrame({"age": age.round(1), "site": rng.choice(["Oslo", "Lund"], 80)}, IDS)
    clinic["subject"], clinic["bmi"] = np.arange(80) // 2, [None, *range(79)]
    return rna, protein, clinic.assign(kind=np.where(hidden[:, 0] > 0, "+ve", "=1+1"))


RNA, PROTEIN, CLINIC = study()
FILES = "rna.csv protein.csv --id sample --metadata clinic.csv"


@pytest.fixture(autouse=True)
def _files(run):
    RNA.to_csv("rna.csv")
    PROTEIN[::-1].to_csv("protein.csv")
    CLINIC.sample(frac=1, random_state=0).to_csv("clinic.csv")


def read(path):
    table = pd.read_parquet(path) if path.endswith("parquet") else pd.read_csv(path)
    return table.set_index(table.columns[0])


@pytest.mark.parametrize("out", ["z.csv", "z.parquet"])
def test_columns_are_found_by_name_in_any_file(run, out):
    run("fit kcca rna.csv protein.csv m --id sample")
    mixed = pd.concat([PROTEIN, RNA, CLINIC], axis=1).iloc[::-1, ::-1]
    mixed.to_csv("new.csv")
    run(f"transform m new.csv {out}")
    found = read(out)
    assert (found.index.name, *found.columns) == ("sample", "rna_0", "protein_0")
    assert found.index.equals(mixed.index)
    assert_allclose(found[::-1], np.hstack(KCCA().fit_transform([RNA, PROTEIN])), atol=1e-9)
    mixed.drop(columns="gene2").to_csv("new.csv")
    assert "lacks the column 'gene2'" in run("score m new.csv")


def test_a_sparse_view_with_its_columns_in_another_order(run):
    run("fit kcca rna.csv protein.csv m --id sample")
    views = {"rna": sp.csr_array(RNA.to_numpy()[:, ::-1])}
    distmv.write_views("new", views, columns={"rna": RNA.columns[::-1]})
    run("transform m new z.csv")
    assert_allclose(read("z.csv"), distmv.load("m").transform([RNA, None])[0], atol=1e-9)
    assert (read("z.csv").index.name, *read("z.csv").index[:2]) == ("row", 1, 2)


def test_files_whose_ids_were_not_named_are_not_paired_by_position(run):
    distmv.save(KCCA().fit([RNA, PROTEIN]), "m")
    assert "Every file has a column 'sample'. Pass --id" in run("score m rna.csv protein.csv")
    assert run("score m protein.csv rna.csv --id sample")["score"] > 0.9


def test_predicting_an_absent_view(run):
    run("fit kcca rna.csv protein.csv m --id sample")
    RNA.T.to_csv("turned.csv")
    run("predict m turned.csv p.csv --transpose")
    expected = pd.DataFrame(distmv.load("m").predict([RNA, None])[1], IDS, PROTEIN.columns)
    pd.testing.assert_frame_equal(read("p.csv"), expected)
    assert "has all of the model's views" in run("predict m rna.csv protein.csv q.csv")
    run("predict m rna.csv protein.csv q --views rna -")
    assert distmv.describe("q").columns == {"protein": list(PROTEIN.columns)}


def test_classifying(run):
    RNA.join(CLINIC.kind).to_csv("labelled.csv")
    run("fit nca-classifier labelled.csv m --id sample --label kind")
    model = distmv.load("m")
    assert run("score m labelled.csv")["score"] == model.score(RNA, CLINIC.kind) > 0.7
    RNA.assign(kind="NA").to_csv("new.csv")  # labels that are not known yet do no harm
    for out in ("p.csv", "p.parquet", "p"):
        run(f"predict m new.csv {out}")
    found, expected = read("p.parquet"), model.predict(RNA).tolist()
    assert list(found) == ["prediction", "probability_+ve", "probability_=1+1"]
    assert_allclose(found.iloc[:, 1:], model.predict_proba(RNA), atol=1e-12)
    assert found.prediction.tolist() == distmv.open_labels("p").compute().tolist() == expected
    assert set(read("p.csv").prediction) == {"'+ve", "'=1+1"}
    run("loadings m rna.csv l.csv")
    assert list(read("l.csv").index) == list(RNA.columns)


def test_labels_that_are_numbers_in_one_file_and_text_in_another(run):
    RNA.assign(kind=(CLINIC.kind == "+ve").astype(int)).to_csv("labelled.csv")
    run("import s labelled.csv --id sample --metadata-column kind")
    for trained, scored in (("s", "labelled.csv"), ("labelled.csv", "s")):
        run(f"fit nca-classifier {trained} m --id sample --label kind --overwrite")
        assert run(f"score m {scored}")["score"] > 0.7


def test_confounds_and_groups_come_from_the_metadata_and_are_remembered(run):
    run(f"import s {FILES}")
    fitted = run("fit kcca s m --confounds age site --groups subject")
    confounds = CLINIC[["age", "site"]]
    design = {"confounds": confounds, "groups": CLINIC.subject}
    model = KCCA().fit([RNA, PROTEIN], **design)
    assert_allclose(fitted["cv_correlations"], model.cv_correlations_)
    RNA.join(confounds).to_csv("new.csv")
    run("transform m new.csv z.csv")
    assert_allclose(read("z.csv"), model.transform([RNA, None], confounds=confounds)[0], atol=1e-9)
    assert "'age'" in run("transform m rna.csv y.csv")
    expected = permutation_test(model, [RNA, PROTEIN], n_permutations=99, **design)
    found = run("test m s --n-permutations 99")
    assert (found["pvalues"], found["units"]) == (expected.pvalues.tolist(), "groups")
    assert_allclose(found["correlations"], expected.correlations)


def test_loadings_with_and_without_intervals(run):
    run("fit kcca rna.csv protein.csv m --id sample --metadata clinic.csv --confounds age")
    run("loadings m rna.csv protein.csv plain.csv --metadata clinic.csv")
    run("loadings m rna.csv protein.csv l.csv --metadata clinic.csv --bootstrap 20")
    found = read("l.csv")
    assert list(found.index) == [*RNA.columns, *PROTEIN.columns]
    assert found["view"].tolist() == ["rna"] * 4 + ["protein"] * 3
    expected = distmv.model_selection.bootstrap(
        distmv.load("m"), [RNA, PROTEIN], n_resamples=20, confounds=CLINIC[["age"]]
    )
    for name, values in (("loading", "loadings"), ("low", "low"), ("high", "high")):
        assert_allclose(found[[f"{name}_0"]], np.vstack(getattr(expected, values)), atol=1e-8)
    assert_allclose(read("plain.csv").loading_0, found.loading_0, atol=1e-8)


def test_gaps_that_the_import_allowed(run):
    patchy = RNA.mask(np.eye(80, 4, dtype=bool))
    patchy.to_csv("rna.csv", na_rep="?")
    assert "--missing allow" in run(f"import s {FILES}")
    run(f"import s {FILES} --missing allow")
    expected = KCCA(missing="allow").fit([patchy, PROTEIN])
    assert_allclose(run("fit kcca s m")["correlations"], expected.correlations_)
    assert run("score m rna.csv protein.csv")["score"] == pytest.approx(
        expected.score([patchy, PROTEIN])
    )
    run("loadings m s l.csv")
    assert (read("l.csv").loading_0.abs() > 0.7).all()


def test_samples_that_lack_a_view(run):
    PROTEIN[20:].to_csv("protein.csv")
    expected = KCCA(missing="allow").fit([RNA, PROTEIN[20:].reindex(IDS)]).correlations_
    for name in ("rna", "protein"):
        run(f"import {name}.zarr {name}.csv --id sample")
    assert "--keep-all" in run("fit kcca rna.zarr protein.zarr m")
    for data in ("rna.zarr protein.zarr", "rna.csv protein.csv --id sample"):
        line = f"fit kcca {data} --keep-all --overwrite".replace(" --", " m --", 1)
        assert_allclose(run(line)["correlations"], expected)


def test_two_anndata_files_and_views_that_are_made_from_others(run):
    from anndata import AnnData

    AnnData(RNA, obsm={"X_pca": RNA.to_numpy()[:, :2]}).write_h5ad("rna.h5ad")
    AnnData(PROTEIN[::-1]).write_h5ad("adt.h5ad")
    assert "['rna', 'obsm/X_pca', 'adt'] with --views" in run("fit kcca rna.h5ad adt.h5ad m")
    fitted, expected = (
        run("fit kcca rna.h5ad adt.h5ad m --views adt rna"),
        KCCA().fit([PROTEIN, RNA]),
    )
    assert fitted["n_columns"] == [3, 4]
    assert_allclose(fitted["correlations"], expected.correlations_)
    run("predict m rna.h5ad p.csv")
    assert_allclose(read("p.csv"), expected.predict([None, RNA])[0], atol=1e-9)


def test_a_searched_model_is_tested_by_searching_again(run):
    run(f"import s {FILES}")
    run("search kcca s m --grid c=0.01,0.9 --cv 3")
    search = GridSearchCV(KCCA(), {"c": [0.01, 0.9]}, cv=3)
    found, expected = run("test m s"), permutation_test(search, [RNA, PROTEIN])
    assert found["scheme"] == expected.scheme == "split"
    assert_allclose(found["correlations"], expected.correlations)
    assert "training rows" in run("score m s")["note"]


def test_a_stray_cell_does_not_make_categories_of_a_confound(run):
    CLINIC.assign(age=[">89", *CLINIC.age[1:].round()]).to_csv("clinic.csv")
    with warnings.catch_warnings(action="ignore"):
        run(f"import s {FILES}")
    assert "because of cells such as '>89'" in run("fit kcca s m --confounds age")
    days = pd.Timestamp("2021-03-04") + pd.to_timedelta(CLINIC.subject, "D")
    CLINIC.assign(day=days).to_csv("clinic.csv", date_format="%d/%m/%Y")
    assert "cells such as '04/03/2021'" in run(
        f"fit kcca {FILES.replace('--id', 'm --id')} --confounds day"
    )


def test_a_fit_ends_with_a_summary(run, capsys):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(80, 3)), IDS).add_prefix("n")
    noise.to_csv("noise.csv")
    with warnings.catch_warnings(action="default"):
        assert main(["fit", "kcca", "rna.csv", "noise.csv", "m", "--id", "sample"]) == 0
    lines, model = capsys.readouterr().out.splitlines(), distmv.load("m")
    assert lines[0] == "Fitted KCCA to 80 rows, and saved it as m."
    assert lines[3].split()[:4] == ["rna", "4", f"{model.c_[0]:.3g}", str(model.scale_[0])]
    figures = [f"{values[0]:.3g}" for values in (model.correlations_, model.cv_correlations_)]
    assert lines[-2].split() == ["0", *figures]
    assert lines[-1].startswith("Warning: ")
    assert "chance" in lines[-1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("transform m s clinic.csv", "clinic.csv exists. Pass --overwrite"),
        ("transform m rna.csv rna.csv --overwrite", "would replace the data"),
        ("transform m s z.xlsx", "would be a spreadsheet"),
        ("transform m s typo/z.csv", "no folder"),
        ("test m s --confounds bmi", "'bmi' has no value in the row 's0'"),
        ("test m s --groups sex", "named 'sex'. It has ['age', 'site'"),
        ("test m rna.csv", "needs its view 'protein'"),
        ("score m s --drop gene0", "--drop is for files"),
        ("score m clinic.csv", "none of the model's columns"),
        ("fit nca s n --views rna", "Name their column with --label"),
        ("fit nca s n --views rna --label kind --groups subject", "run search"),
    ],
)
def test_errors_name_the_cause_and_change_nothing(run, line, message):
    run(f"import s {FILES}")
    run("fit kcca s m --set c=0.1")
    before = {file: file.read_bytes() for file in Path().glob("*.*")}
    assert message in run(line)
    assert {file: file.read_bytes() for file in Path().glob("*.*")} == before
