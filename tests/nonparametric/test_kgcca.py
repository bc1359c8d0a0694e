import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

from distmv.metrics import correlations
from distmv.nonparametric import KGCCA
from tests.nonparametric import dense
from tests.samples import assert_same_scores, curved_views

TRAIN, TEST = curved_views(150, n_views=4), curved_views(40, seed=1, n_views=4)


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
@pytest.mark.parametrize("weights", [[1, 1], [1, 1, 1, 1], [3, 0.5, 0]])
def test_equals_the_dense_formula(solver, weights):
    train, test = TRAIN[: len(weights)], TEST[: len(weights)]
    expected = dense.kgcca(dense.centred_kernels(train, test, gamma=0.4), 0.3, 3, weights)
    model = KGCCA(3, kernel="rbf", gamma=0.4, c=0.3, view_weights=weights, solver=solver).fit(train)
    assert_same_scores(model.transform(test), expected, up_to_sign=True)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "view_weights for view 1"), ([0, 0], "all 0"), ([1], "1 entries but there are 2")],
)
def test_bad_view_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KGCCA(view_weights=weights).fit(TRAIN[:2])


@pytest.mark.parametrize("c", [0.01, 0.1])
def test_correlations_that_crowd_near_one_are_told_apart(c):
    views = list(np.random.default_rng(0).normal(size=(3, 300, 10)))
    model = KGCCA(3, c=c, kernel="rbf", solver="exact")
    found, smoothers = model.fit_transform(views), []
    for view, gamma in zip(views, model.gamma_, strict=True):
        gram = KernelCenterer().fit_transform(rbf_kernel(view, gamma=gamma))
        smoothers.append(np.linalg.solve(c * np.eye(300) + (1 - c) * gram, gram))
    expected = smoothers[0] @ np.linalg.eigh(sum(smoothers))[1][:, :-4:-1]
    np.testing.assert_allclose(np.abs(found[0]), np.abs(expected / expected.std(0)), atol=0.01)


@pytest.mark.parametrize("seed", [10, 17, 21, 37])
def test_a_tuned_model_leads_with_what_is_shared(seed):
    train, test = curved_views(60, seed), curved_views(500, 100)
    assert correlations(KGCCA(2).fit(train).transform(test))[0] > 0.9
