"""Fit on SLURM jobs, with dask-jobqueue. Run it on a login node, or as a batch job of its own.

    python cluster/slurm.py STORE MODEL --queue debug --jobs 2

Both paths must be on storage that every node shares.
"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import distmv
from distmv.nonparametric import KCCA

parser = argparse.ArgumentParser()
parser.add_argument("store")
parser.add_argument("model")
parser.add_argument("--queue")
parser.add_argument("--jobs", type=int, default=2)
parser.add_argument("--interface", default="lo", help="across nodes, their private network: ib0")
arguments = parser.parse_args()

with (
    SLURMCluster(
        queue=arguments.queue,
        cores=1,
        memory="2GB",
        walltime="01:00:00",
        interface=arguments.interface,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    ) as cluster,
    Client(cluster),
):
    cluster.scale(jobs=arguments.jobs)  # the fit waits for the first job, and later ones join in
    model = KCCA(2, kernel="rbf", rank=500).fit(distmv.open_views(arguments.store))
    distmv.save(model, arguments.model)
    print(model.correlations_)
