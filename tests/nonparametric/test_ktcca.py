import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from distmv._cca.criteria import tensor
from distmv.datasets import make_shared_signal
from distmv.nonparametric import KCCA, KTCCA
from tests.nonparametric import dense
from tests.samples import assert_same_scores, column_correlations, curved_views

TRAIN, TEST = curved_views(120, n_views=3), curved_views(40, seed=1, n_views=3)


@pytest.fixture(scope="module")
def expected():
    return dense.ktcca(dense.centred_kernels(TRAIN, TEST, "poly", gamma=0.3, degree=2), 0.3, 2)


@pytest.mark.parametrize("solver", ["exact", "nystroem", "randomized"])
def test_equals_als_on_the_whole_tensor(expected, solver):
    model = KTCCA(2, kernel="poly", gamma=0.3, degree=2, c=0.3, solver=solver, tol=1e-13).fit(TRAIN)
    assert model.converged_
    assert model.cp_fit_ == pytest.approx(expected[0])
    for ours, theirs in zip(model.transform(TEST), expected[1], strict=True):
        assert_same_scores([ours], [theirs], atol=1e-3, up_to_sign=True)


def test_two_views_give_kcca():
    model, plain = KTCCA(2, c=0).fit(TRAIN[:2]), KCCA(2, c=0).fit(TRAIN[:2])
    assert_same_scores(model.transform(TEST[:2]), plain.transform(TEST[:2]))
    assert model.cp_fit_ == pytest.approx((plain.correlations_**2).sum())


def test_finds_what_no_pair_of_views_shares():
    rng = np.random.default_rng(0)
    a, b = rng.choice([-1.0, 1.0], size=(2, 2000, 1))
    views = [np.c_[signs, rng.normal(size=(2000, 4))] for signs in (a, b, a * b)]
    assert abs(column_correlations(KTCCA().fit_transform(views)[2], a * b)[0]) > 0.99


@pytest.mark.parametrize("largest_core", [2**18, 0])
def test_compression_reaches_the_fit_on_all_rows(monkeypatch, largest_core):
    views = [view.compute() for view in make_shared_signal(8000, 6, n_views=3)[0]]
    model = KTCCA(2, kernel="rbf", solver="nystroem", rank=40, c=0.9)
    whole = model.fit(views).cp_fit_
    monkeypatch.setattr(tensor, "CRITERION_SAMPLE_BYTES", 2_000_000)
    monkeypatch.setattr(tensor, "_LARGEST_CORE", largest_core)
    assert model.fit(views).cp_fit_ == pytest.approx(whole, rel=0.03)


def test_too_few_sweeps_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert not KTCCA(2, kernel="rbf", max_iter=1).fit(TRAIN).converged_
