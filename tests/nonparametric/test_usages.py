"""The ways in which programs written for cca-zoo 3 call these models."""

import numpy as np
import pytest

from distmv.model_selection import GridSearchCV
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import curved_views

TRAIN, TEST = curved_views(120, n_views=3), curved_views(50, seed=1, n_views=3)


def bell(left, right, sigma=2.0):
    return np.exp(-np.square(left[:, None] - right).sum(axis=2) / (2 * sigma**2))


@pytest.mark.parametrize(
    ("model_class", "n_views", "settings"),
    [
        (KCCA, 2, {"kernel": "linear", "c": 0.1}),
        (KCCA, 2, {"kernel": "rbf", "gamma": 0.01, "c": 0.1}),
        (KCCA, 2, {"kernel": "poly", "degree": 3, "c": 0.1}),
        (
            KCCA,
            2,
            {"kernel": ["rbf", "poly"], "gamma": [0.01, None], "degree": [1, 3], "c": [0.1, 0.5]},
        ),
        (KCCA, 2, {"kernel": bell, "kernel_params": {"sigma": 0.5}, "c": 0.1}),
        (KGCCA, 3, {"kernel": "rbf", "gamma": 0.01, "c": 0.1}),
        (KTCCA, 3, {"kernel": "rbf", "gamma": 0.01, "c": 0.1, "random_state": 0}),
        (ManifoldCCA, 2, {"method": "laplacian", "n_neighbors": 10}),
    ],
)
@pytest.mark.filterwarnings("ignore:KTCCA did not converge")
def test_fit_then_transform_new_rows(model_class, n_views, settings):
    model = model_class(latent_dimensions=2, **settings).fit(TRAIN[:n_views])
    assert [z.shape for z in model.transform(TEST[:n_views])] == [(50, 2)] * n_views
    assert model.score(TEST[:n_views]) > 0.5
    assert model.weights[0].shape == (3 if settings.get("kernel") == "linear" else 120, 2)


def test_tuning():
    grid = {"c": [0.01, 0.1, 1.0], "gamma": [0.001, 0.01, 0.1]}
    search = GridSearchCV(KCCA(latent_dimensions=2, kernel="rbf"), param_grid=grid, cv=5)
    search.fit(TRAIN[:2])
    assert search.best_params_["gamma"] == 0.1
    assert search.best_estimator_.score(TEST[:2]) > 0.9
