import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from distmv._blocks.runner import in_memory
from distmv._data.study import Study
from distmv._preparation.columns import Treatment
from distmv._preparation.study import prepare_study
from tests.samples import lazy

SITE = np.arange(200) % 40
VALUES = np.random.default_rng(0).normal(size=(200, 3))


def prepared(values, confounds):
    study = Study.of_views([values, values], confounds=confounds)
    return prepare_study(study, [Treatment()] * 2, False, 0)


def residuals(values, confounds):
    rows = in_memory(prepared(values, confounds)[1].views[0].source)
    return rows - rows.mean(axis=0)


def less_means(codes):
    return VALUES - pd.DataFrame(VALUES).groupby(codes).transform("mean").to_numpy()


@pytest.mark.parametrize(
    "confounds",
    [
        SITE,
        SITE.astype(float),
        7 * SITE + 1001,
        SITE.astype(str),
        pd.Series(SITE / 7, dtype="category"),
        pd.DataFrame({"site": pd.cut(SITE, 40)}),
    ],
)
def test_sites_are_categories_however_they_are_coded(confounds):
    np.testing.assert_allclose(residuals(VALUES, confounds), less_means(SITE), atol=1e-6)


def test_booleans_and_rare_categoricals_are_categories():
    np.testing.assert_allclose(residuals(VALUES, SITE < 9), less_means(SITE < 9), atol=1e-9)
    rare = np.arange(200) % 150
    found = residuals(VALUES, pd.Series(rare, dtype="category"))
    np.testing.assert_allclose(found, less_means(rare), atol=1e-9)


def test_whole_numbers_that_do_not_recur_are_a_smooth_quantity():
    time = np.arange(200)
    found = residuals(VALUES + (time[:, None] / 50) ** 3, time)
    np.testing.assert_allclose(found, residuals(VALUES, time), atol=1e-8)
    assert found.var() > 0.9 * VALUES.var()


def test_the_spline_serves_a_whole_number_that_was_not_seen():
    age = 20 + 2 * SITE
    preparation = prepared(age[:, None] ** 2.0 + 1e-1 * VALUES[:, :1], age)[0]
    regressors, column = preparation.regressors, preparation.columns[0]
    unseen = regressors.expanded([np.array([33, 71])], 0) @ regressors.basis
    np.testing.assert_allclose(
        (column.mean + unseen @ column.effects)[:, 0], [33**2, 71**2], rtol=1e-2
    )


def test_lazy_and_sparse_views_give_the_same():
    for values in (*lazy([VALUES]), sp.csr_array(VALUES)):
        np.testing.assert_allclose(residuals(values, SITE), less_means(SITE), atol=1e-6)
