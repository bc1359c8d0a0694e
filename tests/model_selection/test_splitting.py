"""Folds for rows that depend on their neighbours."""

import dask.array as da
import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

from distmv._data.folds import BlockFolds, FoldRows
from distmv.model_selection import _splitting, cross_val_score, cross_validate
from distmv.nonparametric import KCCA

MODEL = KCCA(c=0.1)


def series(n_rows, seed, width=10, phi=0.9):
    noise = np.random.default_rng(seed).normal(size=(2, n_rows, width))
    return list(lfilter([1], [1, -phi], noise, axis=1))


def folds_of(*arguments, **options):
    found = cross_validate(*arguments, return_indices=True, **options)["indices"]
    return list(zip(found["train"], found["test"], strict=True))


def distance(train, test):
    return np.abs(train[:, None] - test).min()


def quiet_series(seed):
    noise = np.random.default_rng([seed, 1]).normal(size=(2, 500, 20))
    return [np.c_[a, 0.1 * b] for a, b in zip(noise, series(500, seed, 2, 0.95), strict=True)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "leak"), [(lambda s: series(500, s), 0.5), (quiet_series, 0.1)])
def test_unrelated_series_do_not_hold_out(make, leak):
    def mean(**options):
        return np.mean([cross_val_score(KCCA(c=1e-3), make(s), **options) for s in range(8)])

    assert abs(mean()) < 0.1
    assert mean(serial=False) > leak
    assert mean(serial=True, cv=KFold(5, shuffle=True, random_state=0)) > leak


def test_blocks_hold_out_every_row_and_have_a_gap_on_both_sides():
    folds = folds_of(MODEL, series(500, 0))
    np.testing.assert_array_equal(np.concatenate([test for _, test in folds]), np.arange(500))
    assert all(10 < distance(train, test) <= 51 for train, test in folds)


def test_rows_sorted_by_class_get_mixed_folds():
    rng, classes = np.random.default_rng(0), np.repeat(np.arange(5), 100)
    views = [3 * rng.normal(size=(5, 6))[classes] + rng.normal(size=(500, 6)) for _ in "ab"]
    assert all(len(set(classes[test])) == 5 for _, test in folds_of(MODEL, views))


def test_groups_that_form_a_series_are_held_out_in_blocks():
    names = np.random.default_rng(0).permutation(200).repeat(3)
    for train, test in folds_of(MODEL, series(600, 0, phi=0.97), groups=names):
        assert np.ptp(test) == len(test) - 1 == 119
        assert distance(train, test) > 3
        assert not set(names[train]) & set(names[test])


@pytest.mark.parametrize("n_listed", [10**6, 100])
def test_a_table_holds_out_stretches_of_every_class(n_listed, monkeypatch):
    monkeypatch.setattr(_splitting, "_MOST_LISTED_ROWS", n_listed)
    monkeypatch.setattr(_splitting, "_LABELLED_BLOCKS", 20)
    X, y = series(1000, 0)[0], np.repeat([0, 1], 500)
    model = KNeighborsClassifier(1)
    assert all(0.3 < y[test].mean() < 0.7 for _, test in folds_of(model, X, y))
    assert cross_val_score(model, X, y).mean() < 0.7
    assert cross_val_score(model, X, y, serial=False).mean() > 0.9
    for train, _ in folds_of(model, X, np.arange(1000) // 10):
        assert len(set(train // 10)) == 100


@pytest.mark.parametrize(("n_rows", "n_blocks", "gap"), [(101, 3, 4), (997, 12, 7), (60, 3, 0)])
def test_block_folds_count_their_rows(n_rows, n_blocks, gap):
    folds, numbers = BlockFolds(n_rows, 3, n_blocks, gap), np.arange(n_rows + 1)
    for fold in range(3):
        train, test = (FoldRows(folds, fold, inside) for inside in (False, True))
        assert distance(train.numbers(), test.numbers()) == gap + 1
        for rows in (train, test):
            expected = np.searchsorted(rows.numbers(), numbers)
            np.testing.assert_array_equal(rows.count_before(numbers), expected)


@pytest.mark.parametrize("solver", ["nystroem", "iterative"])
def test_long_series_share_passes_that_leave_out_the_gaps(solver, monkeypatch):
    monkeypatch.setattr(_splitting, "_LONG_SERIES", 100)
    views, model = series(900, 0, 4), KCCA(2, c=0.1, solver=solver)
    views[1] += views[0]
    folds = folds_of(model, views, cv=3)
    assert sum(len(test) for _, test in folds) < 880
    expected = cross_validate(model, views, cv=folds, return_estimator=True)["test_correlations"]
    monkeypatch.setattr(FoldRows, "numbers", None)
    monkeypatch.setattr(FoldRows, "take", None)
    found = cross_validate(model, [da.from_array(view, (200, -1)) for view in views], cv=3)
    np.testing.assert_allclose(found["test_correlations"], expected, atol=1e-4)


def test_a_bad_serial_is_refused_with_any_folds():
    with pytest.raises(ValueError, match="serial must be"):
        cross_val_score(MODEL, series(50, 0), cv=KFold(2), serial="yes")
