import os
import threading
from operator import or_

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from dask.sizeof import sizeof
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from distmv._blocks import sources
from distmv._blocks.runner import gather_rows, map_rows, reduce_rows
from distmv._blocks.threads import single_threaded_blas
from distmv._knn.index import SearchIndex
from distmv._knn.points import Points
from distmv._nca.data.rows import Block
from distmv.datasets import make_shared_signal
from tests.samples import chunkings

DATA = np.arange(3000.0).reshape(600, 5)


def offset_by_row(state, blocks, rows):
    return blocks[0] - blocks[1] + state * np.arange(rows.start, rows.stop)[:, None]


def process_id(state, blocks, rows):
    return {os.getpid()}


@given(chunkings(600), chunkings(600), chunkings(5), st.lists(st.integers(0, 599), min_size=1))
def test_blocks_line_up_under_any_chunking(small_blocks, first, second, columns, numbers):
    arrays = [da.from_array(2 * DATA, (first, columns)), da.from_array(DATA, (second, -1))]
    mapped = map_rows(offset_by_row, arrays, 3, row_shape=(5,), dtype=float)
    np.testing.assert_array_equal(mapped, DATA + 3 * np.arange(600)[:, None])
    np.testing.assert_array_equal(gather_rows(arrays, np.array(numbers))[1], DATA[numbers])


def test_blocks_follow_the_byte_budget_not_the_chunks():
    for chunks in (-1, 100_000):
        plan = sources.plan_blocks([da.zeros((10_000_000, 50), chunks=(chunks, -1))], 0)
        assert sources.BLOCK_BYTES / 2 < 400 * max(sources.heights(plan)) <= sources.BLOCK_BYTES


def test_lazy_input_runs_on_the_workers_and_small_input_at_home(cluster, small_blocks):
    workers = set(cluster.run(os.getpid).values())
    assert reduce_rows(process_id, or_, [da.from_array(DATA, 50)]) <= workers
    assert reduce_rows(process_id, or_, [DATA]) == {os.getpid()}


def test_an_array_assigned_into_is_not_read_from_its_origin():
    view = make_shared_signal(10)[0][0]
    view[0] = 7
    assert (gather_rows([sources.plain_source(view)], np.array([0]))[0] == 7).all()


@pytest.fixture
def _two_blas_threads():
    limiter = threadpool_limits(2, "blas")  # an open `with` would bar other threads from the limits
    yield
    with limiter:  # its end restores the limits, and lets any thread set them
        pass


@pytest.mark.usefixtures("_two_blas_threads")
def test_overlapping_thread_limits_end_with_the_last():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before, entered, release = counts(), threading.Event(), threading.Event()

    def hold():
        with single_threaded_blas():
            entered.set()
            release.wait()

    thread = threading.Thread(target=hold)
    with single_threaded_blas():
        thread.start()
        entered.wait()
    during = counts()
    release.set()
    thread.join()
    assert set(during) == {1}
    assert counts() == before
    with single_threaded_blas():  # though another thread set the last limit
        assert set(counts()) == {1}


def test_dask_sees_the_size_of_what_tasks_return():
    rows, numbers = np.ones((1000, 50)), np.arange(1000)
    points = Points.of(rows, 0, numbers)
    for result in (
        points,
        SearchIndex.of(points, False),
        Block(sp.csr_array(rows), numbers, numbers),
    ):
        assert rows.nbytes < sizeof(result) < 2.1 * rows.nbytes
