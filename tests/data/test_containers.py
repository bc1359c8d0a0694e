"""Dicts, AnnData, MuData and fields give the results of their plain tables, with their labels."""

import anndata
import dask.array as da
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import distmv
from distmv.metrics import correlations, loadings, retrieval_recall
from distmv.model_selection import GridSearchCV, cross_validate, permutation_test
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # mudata's, of its next release

N = 90
RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=(N, 2))
RNA, ADT = (SIGNAL @ RNG.normal(size=(2, p)) + 0.5 * RNG.normal(size=(N, p)) for p in (10, 6))
RNA = RNA.clip(0)
CELLS, TIME = pd.Index([f"c{i}" for i in range(N)]), pd.date_range("2000", periods=N, name="time")
SEA = np.delete(np.arange(12), [1, 7])


def model():
    return KCCA(2, c=0.1)


def annotated(table, prefix, rows=slice(None)):
    names = [f"{prefix}{i}" for i in range(table.shape[1])]
    return anndata.AnnData(table[rows], pd.DataFrame(index=CELLS[rows]), pd.DataFrame(index=names))


def cells(rna_rows=slice(None), adt_rows=slice(None, None, -1)):
    rna = annotated(sp.csr_matrix(RNA), "gene", rna_rows)
    return mudata.MuData({"rna": rna, "adt": annotated(ADT, "CD", adt_rows)})


def fields():
    """The first has two points of land, and the second has time last."""
    sea = np.full((N, 12), np.nan)
    sea[:, SEA] = RNA
    places = {"time": TIME, "lat": ("lat", [-9.9, 0, 9.9], {"units": "degrees"}), "lon": range(4)}
    return {
        "sst": xr.DataArray(sea.reshape(N, 3, 4), places, ["time", "lat", "lon"]),
        "wind": xr.DataArray(ADT.T.reshape(2, 3, N), {"time": TIME}, ["y", "x", "time"]),
    }


@pytest.mark.parametrize("kind", [KCCA, KGCCA, KTCCA, ManifoldCCA])
def test_a_dict_gives_dicts(kind, tmp_path):
    plain = kind(2, c=0.1).fit([RNA, ADT])
    distmv.save(kind(2, c=0.1).fit({"rna": RNA, "adt": ADT}), tmp_path)
    loaded = distmv.load(tmp_path)
    scores = loaded.transform({"adt": ADT, "rna": RNA})
    assert list(scores) == loaded.view_names_ == ["rna", "adt"]
    assert_allclose(list(scores.values()), plain.transform([RNA, ADT]), atol=1e-8)
    assert list(loaded.transform({"adt": ADT})) == ["adt"]
    assert_allclose(loaded.predict({"adt": ADT})["rna"], plain.predict([None, ADT])[0], atol=1e-8)
    assert list(loaded.inverse_transform({"adt": scores["adt"]})) == ["adt"]
    assert not hasattr(loaded.fit([RNA, ADT]), "view_names_")


def test_errors_name_the_view():
    fitted = model().fit({"rna": RNA, "adt": ADT})
    for views, message in [
        ({"rna": RNA, "atac": ADT}, r"view 'atac', but .* \['rna', 'adt'\]"),
        ({"adt": RNA}, "view 'adt' has 10 columns"),
        ({"adt": ADT * np.nan}, "view 'adt' contains NaN"),
        ({"adt": anndata.AnnData(shape=(3, 6))}, "view 'adt' is an AnnData with no X"),
        ({"rna": annotated(RNA, "g"), "adt": cells()["adt"]}, "view 'rna' and view 'adt' differ"),
        ({}, "No view"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.transform(views)
    with pytest.raises(ValueError, match="fitted on a list"):
        model().fit([RNA, ADT]).transform({"rna": RNA})
    with pytest.raises(ValueError, match=r"view 'adt' contains NaN.*missing="):
        model().fit(cells(adt_rows=slice(10, None)))
    with pytest.raises(ValueError, match="scores are of"):
        loadings({"rna": RNA}, {"atac": SIGNAL})


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("lacking", [0, 12])
def test_mudata_is_joined_by_id(backed, lacking, tmp_path, small_blocks):
    container = cells(slice(lacking, None), RNG.permutation(N - lacking))
    order = CELLS.get_indexer(container.obs_names)
    rna, adt = RNA.copy(), ADT.copy()
    rna[:lacking], adt[N - lacking :] = np.nan, np.nan
    site = pd.Series(order % 2 == 0, container.obs_names)
    if backed:
        container.write(tmp_path / "cells.h5mu")
        container = mudata.read_h5mu(tmp_path / "cells.h5mu", backed="r")
    plain = [sp.csr_array(rna[order]), adt[order]]
    expected = model().set_params(missing="allow").fit(plain, confounds=site.to_numpy())
    fitted = model().set_params(missing="allow").fit(container, confounds=site)
    for method in ("transform", "predict"):
        found = getattr(fitted, method)(container, confounds=site)
        wanted = getattr(expected, method)(plain, confounds=site.to_numpy())
        for own, other in zip(found.values(), wanted, strict=True):
            frame = own.compute() if backed else own
            assert list(frame.index) == list(container.obs_names)
            assert_allclose(frame, other, atol=1e-7)
    assert list(frame.columns) == list(container["adt"].var_names)


def test_metrics_take_containers():
    scores, plain = model().fit_transform(cells()), model().fit_transform([RNA, ADT])
    assert_allclose(correlations(scores), correlations(plain))
    assert retrieval_recall(scores, 5) == retrieval_recall(plain, 5)
    found = loadings(cells(), {"adt": scores["adt"]})
    assert list(found) == ["adt"]
    assert_allclose(found["adt"].loc["CD3"], loadings([RNA, ADT], plain)[1][3])


@pytest.mark.parametrize("backed", [False, True])
def test_anndata_is_ncas_table(backed, tmp_path):
    table, labels = annotated(ADT, "CD"), pd.Series(SIGNAL[:, 0] > 0, CELLS)
    if backed:
        table.write_h5ad(tmp_path / "adt.h5ad")
        table = anndata.read_h5ad(tmp_path / "adt.h5ad", backed="r")
    fitted, plain = (NCAClassifier(2, alpha=0.1).fit(X, labels) for X in (table, ADT))
    assert_allclose(fitted.transform(table), plain.transform(ADT), atol=1e-4)
    assert fitted.score(table[:20], labels[:20]) == plain.score(ADT[:20], labels[:20])
    assert fitted.feature_names_in_[1] == "CD1"
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        fitted.fit(table, labels[::-1])


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.filterwarnings("ignore:Degrees of freedom")  # older xarray, in `corr` over land
def test_fields_come_back_on_their_grids(is_lazy, tmp_path):
    given = fields()
    if is_lazy:
        given = {
            name: own.chunk(dict.fromkeys(own.dims, 2) | {"time": 40})
            for name, own in given.items()
        }
    plain = model().fit([RNA, ADT])
    distmv.save(model().fit(given), tmp_path)
    scores = (loaded := distmv.load(tmp_path)).transform(given)
    assert scores["wind"].dims == ("time", "component")
    assert scores["wind"].indexes["time"].equals(TIME)
    assert_allclose(scores["wind"], plain.transform([RNA, ADT])[1], atol=1e-8)
    assert_allclose(correlations(scores), plain.correlations_)

    estimates = loaded.predict({"wind": given["wind"]})
    assert isinstance(estimates["sst"].data, da.Array) == is_lazy
    for found in (estimates, loaded.inverse_transform(scores)):
        for name, field in given.items():
            xr.testing.assert_identical(found[name].isnull(), field.isnull())
    expected = plain.predict([None, ADT])[0]
    assert_allclose(estimates["sst"].values.reshape(N, 12)[:, SEA], expected, atol=1e-8)

    maps = loadings(given, scores)
    for name, field in given.items():
        xr.testing.assert_allclose(
            maps[name], xr.corr(field.compute(), scores[name].compute(), "time")
        )
    xr.testing.assert_allclose(loadings([given["wind"]], [scores["wind"]])[0], maps["wind"])


def test_new_fields_take_the_grid_of_the_fit():
    sst, fitted = fields()["sst"], model().fit(fields())
    expected = fitted.transform({"sst": sst})["sst"]
    for same in (sst.fillna(7), sst.transpose(), sst.assign_coords(lat=sst.lat.astype("f4"))):
        xr.testing.assert_allclose(fitted.transform({"sst": same})["sst"], expected)
    for other, message in [
        (sst.sortby("lat", ascending=False), "coordinate 'lat' of view 'sst' differs"),
        (sst[:, 1:], "view 'sst' has the dimensions"),
        (sst.where(sst.lon > 0), "view 'sst' contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.transform({"sst": other})


def test_which_dimension_is_the_rows():
    sst, wind = fields().values()
    index = xr.DataArray(SIGNAL[:, 0], {"time": TIME})
    assert KCCA(c=0.1).fit([sst, index]).predict([sst, None])[1].dims == ("time",)
    turned = [xr.DataArray(own.T, dims=[name, "time"]) for name, own in [("a", RNA), ("b", ADT)]]
    tables = [xr.DataArray(own, dims=[name, "feature"]) for name, own in [("a", RNA), ("b", ADT)]]
    for views in (turned, tables, xr.Dataset(fields()), [sst.stack(point=["lat", "lon"]), wind]):
        assert_allclose(model().fit(views).correlations_, model().fit([RNA, ADT]).correlations_)
    for views, message in [
        ([sst, wind.rename(time="day")], "share no dimension.*view 1 has"),
        ([sst * np.nan, wind], "view 0 has no observed value"),
        ([sst, wind.sortby("time", ascending=False)], "indexes of view 0 and view 1 differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            model().fit(views)


@pytest.mark.parametrize("make", [cells, fields])
@pytest.mark.parametrize("is_piped", [False, True])
def test_model_selection_takes_containers(make, is_piped):
    estimator = make_pipeline("passthrough", model()) if is_piped else model()
    options = {"serial": False, "confounds": np.arange(N) % 2}
    given, plain = make(), [RNA if make is fields else sp.csr_array(RNA), ADT]
    found, expected = (
        cross_validate(estimator, views, cv=3, return_estimator=True, **options)
        for views in (given, plain)
    )
    assert_allclose(found["test_correlations"], expected["test_correlations"], atol=1e-8)
    last = found["estimator"][0][-1] if is_piped else found["estimator"][0]
    assert list(last.transform(given, confounds=options["confounds"])) == last.view_names_
    found, expected = (permutation_test(estimator, views, **options) for views in (given, plain))
    assert_allclose(found.correlations, expected.correlations, atol=1e-8)
    assert_allclose(found.pvalues, expected.pvalues)


def test_a_scorer_gets_fields_with_their_times():
    sst = fields()["sst"]

    def error(model, views):
        xr.testing.assert_equal(views["sst"], sst[np.isin(TIME, views["sst"].time)])
        return -float(abs(model.predict({"wind": views["wind"]})["sst"] - views["sst"]).mean())

    search = GridSearchCV(
        model(), {"latent_dimensions": [1, 2]}, scoring=error, error_score="raise"
    )
    assert search.fit(fields()).best_params_ == {"latent_dimensions": 2}
    assert search.predict({"wind": fields()["wind"]})["sst"].dims == sst.dims
