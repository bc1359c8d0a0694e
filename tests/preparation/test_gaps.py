import numpy as np
import pytest

from distmv._preparation.factors import fill_residuals, precision_parts
from distmv._preparation.gaps import Gaps


@pytest.mark.parametrize("share", [0.1, 0.6])  # fewer gaps than factors, and more
def test_a_fill_is_the_conditional_mean(share):
    rng = np.random.default_rng(0)
    loadings, unique, mean = rng.normal(size=(12, 3)), rng.uniform(0.2, 2, 12), rng.normal(size=12)
    covariance = loadings @ loadings.T + np.diag(unique)
    values, axes = np.linalg.eigh(np.diag(1 / unique) - np.linalg.inv(covariance))
    mix = axes[:, -3:] * np.sqrt(values[-3:])
    rows = np.where(rng.random((40, 12)) < share, np.nan, rng.normal(size=(40, 12)))
    expected = [
        mean[gap]
        + covariance[gap][:, ~gap] @ np.linalg.solve(covariance[~gap][:, ~gap], (row - mean)[~gap])
        for row, gap in zip(rows, np.isnan(rows), strict=True)
    ]
    gaps = Gaps.of(rows, "view", 0, allowed=True)
    residuals = np.nan_to_num(rows - mean)
    fill_residuals(residuals, gaps.starts, gaps.columns, precision_parts(mix, unique))
    found = (residuals + mean)[gaps.rows, gaps.columns]
    np.testing.assert_allclose(found, np.concatenate(expected))
