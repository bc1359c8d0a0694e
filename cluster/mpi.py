"""Fit within one MPI job, with dask-mpi. Rank 0 schedules, rank 1 runs this, and the rest work.

    mpirun -np 4 python cluster/mpi.py STORE MODEL [INTERFACE]

Across nodes, INTERFACE is their private network, such as ib0.
"""

import sys

from dask_mpi import initialize
from distributed import Client

import distmv

store, path, interface = [*sys.argv[1:], "lo"][:3]
initialize(
    interface=interface, memory_limit="2GB", dashboard=False, dashboard_address="127.0.0.1:0"
)

with Client():
    model = distmv.nonparametric.KCCA(2, kernel="rbf", rank=500).fit(distmv.open_views(store))
    distmv.save(model, path)
    print(model.correlations_)
