#!/usr/bin/env python
# fmt: off
#SBATCH --requeue --signal=B:USR1@120 --open-mode=append --mem=4G
# fmt: on
"""Fit on SLURM jobs, with dask-jobqueue, for longer than the queue lets any one job run.

    python cluster/slurm.py STORE MODEL --queue debug --jobs 2 --interface ib0
    sbatch --time=60 cluster/slurm.py STORE MODEL --jobs 20 --minutes 60 --interface ib0

Workers retire before their time limit, and new jobs take their place. Under sbatch, this program
puts itself back in the queue before its own limit, and then resumes from MODEL.checkpoint. Both
paths must be on storage that every node shares. Edit `fit` to choose the model.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dask
import psutil
from dask_jobqueue import SLURMCluster
from distributed import Client

import distmv


def fit(store: str, checkpoint: str):
    model = distmv.nonparametric.KCCA(2, kernel="rbf", rank=500)
    return model.fit(distmv.open_views(store), checkpoint=checkpoint)


def loopback_if_enough(queue: str | None) -> str:
    """Workers on other nodes could not reach it, and the fit would wait for them for ever."""
    query = ["sinfo", "--noheader", "--Node", "--format=%n", *(["-p", queue] if queue else [])]
    hosts = {host.partition(".")[0] for host in subprocess.check_output(query, text=True).split()}
    if hosts != {socket.gethostname().partition(".")[0]}:
        sys.exit(
            "The workers may run on other nodes. Name the nodes' private network with --interface. "
            f"This one has: {', '.join(psutil.net_if_addrs())}."
        )
    print("With no --interface, only workers on this node can join.", file=sys.stderr)
    return "lo"


class OutOfTime(BaseException):
    """SLURM has warned that this job is about to end."""


def on_warning(*_) -> None:
    raise OutOfTime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store")
    parser.add_argument("model")
    parser.add_argument("--queue")
    parser.add_argument("--jobs", type=int, default=2, help="how many workers to keep running")
    parser.add_argument("--minutes", type=int, default=60, help="each worker's time limit")
    parser.add_argument("--memory", default="2GB", help="of each worker")
    parser.add_argument("--interface", help="the nodes' private network, such as ib0")
    arguments = parser.parse_args()
    path, seconds = Path(arguments.model).resolve(), 60 * arguments.minutes
    if (path / "zarr.json").exists():
        sys.exit(f"{path} exists already.")
    signal.signal(signal.SIGUSR1, on_warning)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the workers end too

    # Workers retire at different times, so that each has another to hand its results to.
    lifetime = ["--lifetime", f"{0.7 * seconds:.0f}s", "--lifetime-stagger", f"{seconds // 7}s"]
    with (
        # A task that was on three workers as they expired would otherwise be blamed for it.
        dask.config.set({"distributed.scheduler.allowed-failures": 20}),
        SLURMCluster(
            queue=arguments.queue,
            cores=1,
            memory=arguments.memory,
            walltime=str(arguments.minutes),
            worker_extra_args=[*lifetime, "--dashboard-address", "127.0.0.1:0"],
            log_directory=f"{path}.logs",
            interface=arguments.interface or loopback_if_enough(arguments.queue),
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        # Unlike `scale`, this replaces the jobs that end. The fit waits for the first to start.
        cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
        model = fit(arguments.store, f"{path}.checkpoint")
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # the warning leaves time enough to save
        distmv.save(model, path)
    print(model.correlations_)


if __name__ == "__main__":
    try:
        main()
    except OutOfTime:
        print("Out of time: the fit will resume when this job runs again.", flush=True)
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
