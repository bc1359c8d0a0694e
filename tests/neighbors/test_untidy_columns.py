"""Outliers, skew, rounding and gaps, which `fit` and `transform` must treat alike."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_wine

import distmv
from distmv._nca.data import columns
from distmv.model_selection import cross_val_score
from distmv.neighbors import NCAClassifier
from tests.samples import quiet_signal

(X, Y), (X_TEST, Y_TEST) = quiet_signal(400), quiet_signal(600, seed=1)
WINE, KINDS = load_wine(return_X_y=True)
FORMS = [np.asarray, sp.csr_array, lambda rows: da.from_array(rows, (70, -1))]


def untuned(**settings):
    return NCAClassifier(**{"alpha": 1, "select": False, "vote": "soft"} | settings)


def spoilt(rows, value, share=0.02, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, value, rows)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [-999, 1e12])
def test_gross_outliers_spoil_neither_the_fit_nor_new_rows(form, value):
    train, test = spoilt(X, value), spoilt(X_TEST, value, seed=1)
    model = untuned().fit(form(train), Y)
    assert model.score(form(test), Y_TEST) > 0.95
    within = ((test >= model.bounds_[0]) & (test <= model.bounds_[1])).all(axis=1)
    np.testing.assert_array_equal(within, (test != value).all(axis=1))
    embedded = np.asarray(model.transform(form(test)))
    np.testing.assert_allclose(embedded[within], test[within] @ model.components_.T, atol=1e-12)
    assert np.abs(embedded).max() < 1.2 * np.abs(embedded[within]).max()


def test_an_outlier_outside_the_sample_is_noticed(monkeypatch):
    monkeypatch.setattr(columns, "_ORDERED_ROWS", 50)
    train = X.copy()
    train[0, 0] = 1e9
    assert untuned().fit(train, Y).score(X_TEST, Y_TEST) > 0.95


@pytest.mark.parametrize("table", [WINE, np.maximum(WINE - np.quantile(WINE, 0.88, axis=0), 0)])
def test_a_table_without_outliers_is_mapped_linearly_everywhere(table):
    model = untuned().fit(table, KINDS)
    np.testing.assert_allclose(model.transform(100 * table), 100 * table @ model.components_.T)


def test_far_values_that_mark_rare_classes_stay_apart():
    labels = np.where(np.arange(400) % 20 < 2, 2 + Y, Y)
    table = X + np.outer(np.choose(labels, [0, 0, 100, 1000]), np.eye(6)[1])
    table[labels > 1, 0] = 0.2
    model = untuned().fit(table[:200], labels[:200])
    assert model.bounds_[1, 1] < 90
    rare = 200 + np.flatnonzero(labels[200:] > 1)
    np.testing.assert_array_equal(model.predict(table[rare]), labels[rare])


def test_a_zero_can_be_an_outlier_of_a_sparse_table():
    table = spoilt(X + 1000, 0)
    model = untuned().fit(sp.csr_array(table), Y)
    np.testing.assert_allclose(model.transform(sp.csr_array(table)), model.transform(table))
    assert model.score(X_TEST + 1000, Y_TEST) > 0.95


@pytest.mark.parametrize("sigma", [1, 3])
def test_skewed_noise_columns_do_not_bring_in_raw_units(sigma):
    table = np.c_[WINE, np.random.default_rng(0).lognormal(0, sigma, (178, 10))]
    assert NCAClassifier().fit(table[::2], KINDS[::2]).score(table[1::2], KINDS[1::2]) > 0.93


@pytest.mark.parametrize(
    ("summed_as", "stored_as", "less"),
    [("f8", "f8", 0), ("f4", "f4", 0), ("f4", "f8", 0), ("f8", "f8", 1)],
)
def test_a_total_of_shares_is_a_constant(summed_as, stored_as, less):
    totals = np.random.default_rng(0).dirichlet(np.ones(7), 400).astype(summed_as).sum(axis=1)
    assert np.ptp(totals) > 0
    model = untuned().fit(np.c_[X, totals - less].astype(stored_as), Y)
    assert not model.components_[:, -1].any()
    assert model.score(np.c_[X_TEST, np.full(600, 0.999)], Y_TEST) > 0.95


def test_importances_have_no_units():
    shares = untuned().fit(X, Y).feature_importances_
    assert shares.sum() == pytest.approx(1)
    assert shares[0] > 0.9
    rescaled = untuned().fit(X * [1e4, 1e-3, 1, 1, 50, 1], Y).feature_importances_
    np.testing.assert_allclose(rescaled, shares, atol=0.01)


@pytest.mark.parametrize("form", FORMS)
def test_gaps_are_filled_from_the_training_rows(form, tmp_path):
    train, test = spoilt(X[:399], np.nan, 0.05), spoilt(X_TEST, np.nan, 0.05, seed=1)
    train[:, 5] = np.nan
    distmv.save(untuned(missing="allow").fit(form(train), Y[:399]), tmp_path)
    model = distmv.load(tmp_path)
    whole = ~np.isnan(test).any(axis=1)
    embedded = np.asarray(model.transform(form(test)))
    np.testing.assert_allclose(embedded[whole], test[whole] @ model.components_.T, atol=1e-9)
    np.testing.assert_allclose(model.transform(test[~whole][:1]), embedded[~whole][:1], atol=1e-9)
    assert model.score(form(test), Y_TEST) > 0.93


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [np.nan, 1e9])
def test_a_lost_cell_is_filled_from_the_rest_of_its_row(form, value):
    """Every column has a twin. A median in the place of one would be off by the column's spread."""
    train, test = (np.c_[rows, 1000 * rows + 5] for rows in (X, X_TEST))
    model = untuned(missing="allow").fit(form(spoilt(train, value)), Y)
    lost = np.where(np.arange(12) == 0, value, test)
    expected = model.transform(test)
    assert np.abs(np.asarray(model.transform(form(lost))) - expected).max() < 0.05 * np.ptp(
        expected
    )


def test_a_gap_in_a_wide_table_gets_the_median():
    train = spoilt(np.tile(X[:61], 60), np.nan)
    model = untuned(n_components=2, missing="allow", max_iter=2, tol=1).fit(train, Y[:61])
    medians = np.nanquantile(train, 0.5, axis=0, method="higher")
    np.testing.assert_allclose(model.transform([medians * np.nan]), [model.components_ @ medians])


def test_only_allowed_gaps_pass():
    gappy = spoilt(X, np.nan)
    assert cross_val_score(untuned(missing="allow"), gappy, Y, cv=2).min() > 0.93
    with pytest.raises(ValueError, match="X contains NaN at row 0"):
        untuned().fit(spoilt(X, 999), Y).predict(gappy)
    with pytest.raises(ValueError, match="X contains infinity at row 0"):
        untuned(missing="allow").fit(spoilt(X, np.inf), Y)
    with pytest.raises(ValueError, match="X contains infinity at row 0"):
        untuned(missing="allow").fit(gappy, Y).transform(spoilt(X, np.inf))
