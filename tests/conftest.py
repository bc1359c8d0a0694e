import gc
import os

import dask
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from distmv._blocks import sources

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Workers take seconds to start, so every test on the shared cluster is slow."""
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every imported library again


def pytest_xdist_setupnodes():
    """Idle BLAS threads spin, on the cores that the other test processes need."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def _shared_client():
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **LOOPBACK) as client:
        yield client


@pytest.fixture
def cluster(_shared_client):
    """Two worker processes, as the active scheduler for one test."""
    with dask.config.set(scheduler=_shared_client), _shared_client.as_current():
        yield _shared_client


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes test-sized input span many blocks."""
    monkeypatch.setattr(sources, "BLOCK_BYTES", 2**12)
