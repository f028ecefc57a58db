"""knn-dask beside its peers, with equal threads and a check that the answers agree.

    pip install ".[benchmarks]"
    python jobs/benchmarks/compare.py [--data FOLDER] [SECTION ...]

FOLDER holds corpus/ and modern/ (see data/README.md). Without it, the real tables are skipped.
"""

import argparse
from importlib.metadata import distributions
from pathlib import Path

import search
import waits
import whole_jobs
from timing import hardware

from knn_dask.parallel.scheduler import use_scheduler

SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (
        search.euclidean,
        search.decaying,
        search.large_k,
        search.few_columns,
        search.manhattan,
        search.real_tables,
        search.geometric,
        whole_jobs.sweep,
        whole_jobs.parquet,
        whole_jobs.two_against_one,
        whole_jobs.growth,
        waits.commands,
        waits.estimators,
        waits.methods,
        waits.start_up,
    )
}
NEED_DATA = {"real-tables", "geometric"}
PEERS = ["scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy", "dask-ml", "dask", "numba"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    installed = {one.name.replace("_", "-"): one.version for one in distributions()}
    print(
        hardware(), *(f"{name} {installed[name]}" for name in PEERS if name in installed), sep="; "
    )
    for name in given.sections or SECTIONS:
        if given.data or name not in NEED_DATA:
            with use_scheduler("threads", workers=1):  # also holds BLAS and OpenMP to one thread
                SECTIONS[name](given.data)


if __name__ == "__main__":
    main()
