import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from distmv._cca.features.columns import ColumnFeatures
from distmv._linalg.columns import ColumnStats, Scaling
from distmv._linalg.moments import Moments, moment_sums

ROWS = np.random.default_rng(0).exponential(size=(60, 200)).round(1)


@given(st.integers(1, 59), st.sampled_from([np.asarray, sp.csr_array, lambda x: x + 1e8]))
def test_column_stats_merge(cut, change):
    rows = change(ROWS)
    stats = ColumnStats.of(rows[:cut]) + ColumnStats.of(rows[cut:])
    np.testing.assert_allclose(stats.mean, rows.mean(axis=0))
    np.testing.assert_allclose(stats.deviation, ROWS.std(axis=0), rtol=1e-6)


@given(st.integers(1, 59))
def test_moment_sums_add(cut):
    views = [ROWS[:, :150], ROWS[:, 150:]]
    maps = [ColumnFeatures(Scaling(np.zeros(width), np.ones(width))) for width in (150, 50)]
    sums = sum(moment_sums(maps, [v[part] for v in views]) for part in np.s_[:cut, cut:])
    moments = Moments.from_sums(sums, [150, 50])
    np.testing.assert_allclose(np.block(moments.products), 59 * np.cov(ROWS.T), atol=1e-9)
    centred = views[0] - views[0].mean(axis=0)
    norms = (centred**2).sum(axis=1)
    np.testing.assert_allclose(moments.skews[0], norms @ centred / norms.sum(), atol=1e-10)
