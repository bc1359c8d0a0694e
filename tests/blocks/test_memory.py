"""A plan's `worker_bytes` is near the peak of a real worker."""

import sys

import pytest

from benchmarks.data import Inputs
from benchmarks.suites.stores.memory import planned_fit

# Peaks run from 250 to 430 MB, and compiling adds to them. A plan that drops or doubles what its
# tasks need falls outside the bounds.
FITS = {
    "few landmarks": ("KCCA", (200_000, 30), {"kernel": "laplacian", "rank": 400}),
    "landmarks": ("KCCA", (30_000, 50), {"kernel": "rbf"}),
    "columns": ("KCCA", (12_000, 1500), {}),
    "graphs": ("ManifoldCCA", (100_000, 3), {}),
    "nca": ("NCAClassifier", (30_000, 1000), {"n_components": 20}),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")
@pytest.mark.parametrize("kind", FITS)
def test_planned_memory_is_near_a_fresh_workers_peak(kind, tmp_path):
    result = planned_fit(Inputs(tmp_path, tmp_path, 1), *FITS[kind])
    assert result.quality["restarts"] == 0
    assert 0.7 < result.quality["planned_mb"] / result.megabytes < 1.5
