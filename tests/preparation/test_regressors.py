import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

from distmv._blocks.runner import in_memory
from distmv._data.study import Study
from distmv._preparation.columns import Treatment
from distmv._preparation.regressors import Regressors
from distmv._preparation.study import prepare_study
from distmv._preparation.terms import Terms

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


def test_the_spline_is_scipys():
    knots = np.array([0, 0, 0, 0, 1, 1.5, 4, 7, 7, 7, 7.0])
    values = np.r_[knots, -1, 9, np.random.default_rng(0).uniform(0, 7, 50)]
    regressors = Regressors([Terms(None, None, knots[[0, -1]], knots)], np.empty(0), np.empty(0))
    splines = regressors.expanded([values], 0).toarray()[:, 2:]
    expected = BSpline.design_matrix(values.clip(0, 7), knots, 3).toarray()
    np.testing.assert_allclose(splines / splines.sum(axis=1, keepdims=True), expected, atol=1e-14)
