"""Work that cannot fit, or that is far past any real use, is refused at once with its size."""

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from sklearn.model_selection import LeaveOneOut

from distmv.datasets import make_shared_signal
from distmv.kernels import geodesic_kernel, pairwise_kernels
from distmv.metrics import retrieval_recall
from distmv.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    permutation_test,
)
from distmv.neighbors import NCAClassifier, kneighbors
from distmv.nonparametric import KCCA, ManifoldCCA
from tests.conftest import LOOPBACK

LONG = np.broadcast_to(np.zeros(2), (5_000_000, 2))
LABELS = np.broadcast_to(0, len(LONG))
SHORT = [np.eye(40)] * 2
GRID = dict.fromkeys(["c", "gamma", "coef0", "degree", "rank"], range(10_000))

CALLS = {
    "1,000,000, and the limit is 100,000": [
        lambda: kneighbors(LONG, 10**6),
        lambda: geodesic_kernel(LONG, 10**6),
        lambda: ManifoldCCA(n_neighbors=10**6).fit([LONG] * 2),
        lambda: retrieval_recall([LONG] * 2, 10**6),
        lambda: RandomizedSearchCV(KCCA(), GRID, n_iter=10**6).fit(SHORT),
    ],
    "50,000 neighbours for each of 5,000,000 rows needs .* TiB": [lambda: kneighbors(LONG, 50_000)],
    "n_neighbors is 149,999": [
        lambda: NCAClassifier(n_neighbors=10**6).fit(LONG[:150_000], LABELS[:150_000])
    ],
    "'lle' is 5,000": [lambda: ManifoldCCA(method="lle", n_neighbors=5000).fit([LONG] * 2)],
    "n_permutations is 1,000,000,000": [
        lambda: permutation_test(KCCA(), SHORT, n_permutations=10**9)
    ],
    "candidates is 100,000,000,000,000,000,000": [lambda: GridSearchCV(KCCA(), GRID).fit(SHORT)],
    "folds is 5,000,000": [lambda: cross_val_score(KCCA(), [LONG] * 2, cv=LeaveOneOut())],
    "number of chunks is": [lambda: make_shared_signal(10**15)],
    "number of tiles is": [lambda: pairwise_kernels(da.zeros((10**7, 2)))],
}


@pytest.mark.timeout(30)
@pytest.mark.parametrize(("message", "call"), [(m, c) for m, calls in CALLS.items() for c in calls])
def test_refused_at_once(message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_a_fit_that_is_planned_above_the_workers_limit_is_refused():
    views, model = make_shared_signal(200_000)[0], KCCA(kernel="rbf", solver="nystroem")
    with Client(n_workers=1, threads_per_worker=1, memory_limit="450MB", **LOOPBACK):
        assert model.plan(views).worker_bytes > 450e6
        with pytest.raises(MemoryError, match=r"needs \d+.* MiB of memory, but a worker has 429"):
            model.fit(views)
        assert KCCA().fit(views).correlations_[0] > 0.5
