import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from distmv.metrics import correlations, loadings, retrieval_recall
from tests.samples import column_correlations, lazy

RNG = np.random.default_rng(0)
SCORES = list(RNG.normal(size=(300, 2)) + 0.3 * RNG.normal(size=(2, 300, 2)) + 1e6)


@pytest.mark.parametrize("wrap", [list, lazy])
def test_correlations_and_recall(small_blocks, wrap):
    np.testing.assert_allclose(correlations([*wrap(SCORES), None]), column_correlations(*SCORES))
    distances = cdist(*SCORES)
    ranks = [(own < own.diagonal()[:, None]).sum(axis=1) for own in (distances, distances.T)]
    assert retrieval_recall(wrap(SCORES), 10) == pytest.approx(np.mean(np.array(ranks) < 10))


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array, lambda view: lazy([view])[0]])
def test_loadings(small_blocks, wrap):
    view = np.c_[RNG.normal(size=(300, 4)) + SCORES[0][:, :1] - 1e6, np.full(300, 0.1)]
    found, absent = loadings([wrap(view), None], SCORES)
    np.testing.assert_allclose(
        found[:4], np.corrcoef(view[:, :4].T, SCORES[0].T)[:4, 4:], atol=1e-8
    )
    assert not found[4].any()
    assert absent is None


def test_bad_scores():
    with pytest.raises(ValueError, match="view 1 has 1 columns, but view 0 has 2"):
        correlations([SCORES[0], SCORES[1][:, :1]])
    with pytest.raises(ValueError, match="view 1 contains NaN at row 0"):
        correlations([SCORES[0], SCORES[1] * [1, np.nan]])
    with pytest.raises(ValueError, match="two rows in common"):
        correlations([SCORES[0], SCORES[1] * np.nan])
