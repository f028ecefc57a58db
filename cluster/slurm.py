"""Run one knn-dask command on workers that Slurm starts. Needs `pip install dask-jobqueue`.

cluster/make-certificates.sh ~/knn-dask-tls      # on a disk that the nodes share
export DASK_CONFIG=~/knn-dask-tls/dask.yaml
python cluster/slurm.py --interface ib0 --jobs 8 -- rebuild corpus --store store
"""

import argparse
import subprocess
import sys

from dask_jobqueue import SLURMCluster
from distributed import Security

# Dask's status pages have no login, and listen on every interface unless told otherwise.
PRIVATE_PAGES = "127.0.0.1:0"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--interface", required=True, help="the network that the nodes share")
    parser.add_argument("--queue")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="for each job")
    parser.add_argument("--memory", default="16GB", help="for each job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("command", nargs="+", help="knn-dask's arguments, after --")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    security = Security()
    if not security.require_encryption:
        sys.exit("Set DASK_CONFIG to the dask.yaml that cluster/make-certificates.sh wrote.")
    with SLURMCluster(
        queue=arguments.queue,
        cores=arguments.cores,
        memory=arguments.memory,
        walltime=arguments.walltime,
        interface=arguments.interface,
        protocol="tls://",
        security=security,
        scheduler_options={"dashboard_address": PRIVATE_PAGES},
        worker_extra_args=["--no-dashboard", "--dashboard-address", PRIVATE_PAGES],
    ) as cluster:
        cluster.scale(jobs=arguments.jobs)
        # knn-dask gives up on a cluster without workers, and a queue can take hours.
        cluster.wait_for_workers(1)
        address = cluster.scheduler_address
        return subprocess.call(["knn-dask", *arguments.command, "--scheduler", address])


if __name__ == "__main__":
    sys.exit(main())
