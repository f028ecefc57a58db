"""The neighbour join from Parquet to Parquet, beside searches in memory.

python jobs/benchmarks/join.py [--rows 1000000] [--peer-queries 50000]

The peers search for a sample of the rows, and their search time is scaled to all of them.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from timing import hardware, heading, row

from knn_dask import NearestNeighbors
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.workflows.neighbors.run import JoinOptions, neighbors

K = 10
COLUMNS = 8
THREADS = 2
N_REPEATS = 3


def seconds_of(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_command(*arguments):
    """The seconds that it takes, and the peak MB of all its processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(["knn-dask", *map(str, arguments), "--quiet"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(one.memory_info().rss for one in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def peers(X):
    """For each peer, how to build its index and how to search it."""
    import faiss
    from scipy.spatial import KDTree
    from sklearn.neighbors import NearestNeighbors as ScikitNeighbors

    faiss.omp_set_num_threads(THREADS)

    def flat():
        index = faiss.IndexFlatL2(COLUMNS)
        index.add(X.astype(np.float32))
        return index

    return {
        "SciPy": (lambda: KDTree(X), lambda tree, Q: tree.query(Q, K + 1, workers=THREADS)),
        "scikit-learn": (
            lambda: ScikitNeighbors(n_neighbors=K + 1, n_jobs=THREADS).fit(X),
            lambda model, Q: model.kneighbors(Q),
        ),
        "faiss flat": (flat, lambda index, Q: index.search(Q.astype(np.float32), K + 1)),
    }


def peer_seconds(build, search, X, n_queries):
    building, index = seconds_of(build)
    searching, _ = seconds_of(lambda: search(index, X[:n_queries]))
    return building + searching * len(X) / min(n_queries, len(X))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peer-queries", type=int, default=50_000)
    given = parser.parse_args()
    print(hardware())
    X = np.random.default_rng(0).normal(size=(given.rows, COLUMNS))
    table = pd.DataFrame(X).add_prefix("x")
    NearestNeighbors(K, scale=None).fit(X[:5000]).kneighbors()
    heading(f"{given.rows:,} x {COLUMNS} to themselves, k = {K}", "method", "seconds", "peak MB")
    in_memory = [
        seconds_of(lambda: NearestNeighbors(K, scale=None).fit(X).kneighbors())[0]
        for _ in range(N_REPEATS)
    ]
    row("NearestNeighbors, in memory", f"{min(in_memory):.1f}", "")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reference = folder / "reference.parquet"
        table.to_parquet(reference)
        common = "--out", folder / "out", "-k", K, "--scale", "none", "--workers", THREADS
        for scheduler in "threads", "local":
            command = "neighbors", reference, *common, "--scheduler", scheduler
            seconds, peak = min(run_command(*command) for _ in range(N_REPEATS))
            row(f"neighbors --scheduler {scheduler}", f"{seconds:.1f}", f"{peak:,.0f}")
        with use_scheduler("local", THREADS):
            join = partial(neighbors, reference, None, folder / "out", JoinOptions(K, scale="none"))
            seconds = min(seconds_of(join)[0] for _ in range(N_REPEATS))
        row("on a cluster that is running", f"{seconds:.1f}", "")
        (folder / "queries").mkdir()
        for copies in 1, 4:
            for copy in range(copies):
                table.to_parquet(folder / "queries" / f"{copy}.parquet")
            seconds, peak = run_command("neighbors", reference, folder / "queries", *common)
            row(f"{copies * given.rows:,} queries from files", f"{seconds:.1f}", f"{peak:,.0f}")
    for name, (build, search) in peers(X).items() if given.peer_queries else ():
        row(name, f"{peer_seconds(build, search, X, given.peer_queries):.0f}", "")


if __name__ == "__main__":
    main()
