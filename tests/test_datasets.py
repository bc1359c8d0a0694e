import numpy as np

from distmv.datasets import load_digit_halves, make_shared_signal
from distmv.nonparametric import KCCA
from tests.samples import column_correlations


def test_generated_rows_depend_on_neither_chunks_nor_length():
    short = make_shared_signal(2500, [3, 4], chunk_rows=333)[0]
    long = make_shared_signal(10**9, [3, 4], chunk_rows=10**6)[0]
    np.testing.assert_array_equal(short[1], long[1][:2500])
    assert not np.allclose(short[1], make_shared_signal(2500, [3, 4], random_state=1)[0][1])


def test_the_signal_is_what_the_views_share():
    views, signal = make_shared_signal(500, latent_dimensions=1)
    scores = KCCA(kernel="rbf").fit_transform(views)
    assert abs(column_correlations(scores[0], signal)[0]) > 0.9


def test_digit_halves():
    views, labels = load_digit_halves()
    assert [view.shape for view in views] == [(1797, 32)] * 2
    assert set(labels) == set(range(10))
