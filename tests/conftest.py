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


@pytest.fixture(scope="session")
def _shared_client():
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **LOOPBACK) as client:
        yield client


@pytest.fixture
def cluster(_shared_client):
    """Two worker processes, as the active scheduler for one test."""
    import dask

    with dask.config.set(scheduler=_shared_client), _shared_client.as_current():
        yield _shared_client


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes test-sized input span many blocks."""
    monkeypatch.setattr(sources, "BLOCK_BYTES", 2**12)
