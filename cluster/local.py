"""Fit on worker processes of this machine, each with a memory limit."""

from distributed import Client

from distmv.datasets import make_shared_signal
from distmv.nonparametric import KCCA

if __name__ == "__main__":
    # Without `host` and `dashboard_address`, Dask's dashboard listens on every interface.
    with Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ):
        views, _ = make_shared_signal(200_000)
        print(KCCA(2, kernel="rbf", rank=200).fit(views).correlations_)
