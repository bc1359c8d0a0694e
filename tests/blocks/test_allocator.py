import platform
import resource
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client

from distmv._blocks.runner import reduce_rows
from tests.conftest import LOOPBACK


def faults_of_reused_tiles(*_):
    np.ones(2**17)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        np.ones(2**17)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_workers_reuse_memory_in_our_tasks_only():
    with Client(n_workers=1, threads_per_worker=1, **LOOPBACK) as client:
        assert reduce_rows(faults_of_reused_tiles, max, [da.ones((4, 2))]) < 1000
        time.sleep(1.5)
        assert client.submit(faults_of_reused_tiles).result() > 2000
