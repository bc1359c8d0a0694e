import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from distmv.metrics import correlations, explained_variance, loadings, retrieval_recall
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


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array, lambda view: lazy([view])[0]])
def test_columns_are_measured_on_their_observed_cells_net_of_confounds(
    small_blocks, monkeypatch, wrap
):
    monkeypatch.setattr("distmv._preparation.observed._LOST_BYTES", 1000)  # several passes
    rng = np.random.default_rng(1)
    site, weights = rng.integers(3, size=300), rng.uniform(0, 2, 300)
    scores = rng.normal(size=(300, 2)) @ [[1, 1], [0, 1]] + site[:, None]
    view = scores @ rng.normal(size=(2, 5)) + rng.normal(size=(300, 5)) + site[:, None] ** 2
    view[:, :4][rng.random((300, 4)) < 0.2] = view[:70] = scores[60:80] = np.nan
    view[site == 2, 0] = np.nan
    expected, added, total = [], 0, 0
    for column in view.T:
        seen = ~np.isnan(column + scores[:, 0])
        roots = np.sqrt(weights[seen] / weights[seen].sum())[:, None]
        design, table = roots * np.eye(3)[site[seen]], roots * np.c_[scores, column][seen]
        net = table - design @ np.linalg.lstsq(design, table)[0]
        unit = net / np.linalg.norm(net, axis=0)
        expected.append(unit[:, 2] @ unit[:, :2])
        added, total = added + np.linalg.qr(net)[1][:2, 2] ** 2, total + net[:, 2] @ net[:, 2]
    given = {"confounds": site.astype(str), "sample_weight": weights}
    np.testing.assert_allclose(loadings([wrap(view)], [scores], **given)[0], expected, atol=1e-9)
    shares = explained_variance({"rna": wrap(view)}, {"rna": scores}, **given)
    np.testing.assert_allclose(shares["rna"], added / total)


def test_columns_with_nothing_to_measure_have_loadings_of_0():
    site, scores = np.arange(300) % 3, SCORES[0]
    view = np.c_[site * 0.1, np.full(300, np.nan), np.r_[0.3, [np.nan] * 299], scores[:, 0]]
    (found,) = loadings([view], [scores], confounds=site)
    assert not found[:3].any()
    assert found[3, 0] == pytest.approx(1)
    assert explained_variance([view], [scores], confounds=site)[0] == pytest.approx(
        [1, 0], abs=1e-9
    )
    with pytest.raises(ValueError, match="view 0 and its scores have no row in common"):
        loadings([view], [scores * np.nan])


def test_bad_scores():
    with pytest.raises(ValueError, match="view 1 has 1 columns, but view 0 has 2"):
        correlations([SCORES[0], SCORES[1][:, :1]])
    with pytest.raises(ValueError, match="view 1 contains NaN at row 0"):
        correlations([SCORES[0], SCORES[1] * [1, np.nan]])
    with pytest.raises(ValueError, match="two rows in common"):
        correlations([SCORES[0], SCORES[1] * np.nan])
