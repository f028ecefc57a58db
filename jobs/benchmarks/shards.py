"""Sharded training sets: one larger than the workers, and the cost of shards on one that fits.

python jobs/benchmarks/shards.py SCRATCH_FOLDER [--memory-limit 512MB] [--only large|cost|growth]

The scratch folder needs room for about ten times the memory limit.
"""

import argparse
import os
import time
import warnings
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import parse_bytes
from distributed import default_client
from timing import gaussian, hardware, heading, race, row

from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.parallel.shards import KEEP_PARTITIONS_KEY

COLUMNS, PART_ROWS, K = 20, 250_000, 10
SHARD_ROWS = 100_000


def frame(rows, seed):
    X, y = gaussian(rows, COLUMNS, seed)
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def peak_megabytes():
    """Of the calling process, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1.024e-3


def larger_than_the_workers(folder, limit, rule):
    # Local workers import this script, and would hold scikit-learn for nothing.
    from knn_dask.estimators.by_name import make_estimator
    from knn_dask.tables.files.table import TableRequest
    from knn_dask.workflows.fit import fit
    from knn_dask.workflows.predict.run import predict

    parts = -(-3 * parse_bytes(limit) // (8 * COLUMNS * PART_ROWS))
    train, queries = folder / f"train-{parts}", frame(2_000, seed=10**6)
    if not train.exists():
        train.mkdir(parents=True)
        for part in range(parts):
            pq.write_table(pa.table(frame(PART_ROWS, part)), train / f"{part:04}.parquet")
    queries.to_parquet(folder / "queries.parquet")
    settings = {} if rule == "auto" else {"n_neighbors": K}
    with use_scheduler("local", 2, limit):
        workers, start = default_client().run(os.getpid), time.perf_counter()
        shards = fit(
            TableRequest(train), folder / "model", rule, **settings
        ).estimator.model_.n_shards
        fitted = time.perf_counter()
        predict(folder / "model", folder / "queries.parquet", folder / "out")
        predicted, survived = time.perf_counter(), default_client().run(os.getpid) == workers
        worker_peak, client_peak = (
            max(default_client().run(peak_megabytes).values()),
            peak_megabytes(),
        )
    whole = pd.read_parquet(train)

    expected = (
        make_estimator(rule, **settings).fit(whole, whole.pop("label")).predict_proba(queries)
    )
    found = pd.read_parquet(folder / "out").filter(like="proba_").to_numpy()
    heading(f"Rule {rule}, two workers of {limit}", "measure", "value")
    row("training set", f"{len(whole):,} x {COLUMNS}, {whole.size * 8e-9:.2f} GB, {shards} shards")
    row("fit, then predict 2,000 rows", f"{fitted - start:.0f} s, {predicted - fitted:.0f} s")
    row("peak memory: a worker, the client", f"{worker_peak:.0f} MB, {client_peak:.0f} MB")
    row("no worker was killed", survived)
    row("largest difference from unsharded", np.abs(found - expected).max())


def cost_of_shards():
    from knn_dask import KNNClassifier

    names = "replicated (s)", "8 shards (s)", "ratio"
    heading("Fit and predict on two workers, 400,000 x 50,000 rows", "columns", *names)
    with use_scheduler("local", 2):
        for columns in (4, 20, 64):
            (X, y), queries = gaussian(400_000, columns), gaussian(50_000, columns, seed=1)[0]
            tables = {"replicated": X, "sharded": da.from_array(X, (50_000, -1)).persist()}

            def run(table, y=y, queries=queries):
                return KNNClassifier(K).fit(table, y).predict_proba(queries)

            seconds, found = race({name: lambda t=t: run(t) for name, t in tables.items()}, 3)
            np.testing.assert_allclose(found["sharded"], found["replicated"], atol=1e-9)
            whole, split = seconds.values()
            row(columns, f"{whole:.2f}", f"{split:.2f}", f"{split / whole:.2f}")


def cost_of_more_shards():
    from knn_dask import KNNClassifier
    from knn_dask.engine import placement

    # As if each shard filled a worker's allowance; otherwise small ones would be joined.
    placement.max_shard_bytes = lambda: 1
    names = "4 shards (us a query)", "40 shards (us a query)", "ratio"
    heading(f"{SHARD_ROWS:,} rows a shard, on two workers", "columns", *names)
    with use_scheduler("local", 2):
        for columns in (4, 8):
            queries, costs = gaussian(100_000, columns, seed=1)[0], []
            for shards in (4, 40):
                X, y = gaussian(shards * SHARD_ROWS, columns)
                model = KNNClassifier(K).fit(da.from_array(X, (SHARD_ROWS, -1)).persist(), y)
                costs.append(race({0: partial(model.predict, queries)}, 3)[0][0] / len(queries))
            row(columns, *(f"{cost * 1e6:.1f}" for cost in costs), f"{costs[1] / costs[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory-limit", default="512MB")
    parser.add_argument("--rule", default="knn")
    parser.add_argument("--only", choices=["large", "cost", "growth"])
    given = parser.parse_args()
    print(hardware())
    if given.only in (None, "large"):
        larger_than_the_workers(given.folder, given.memory_limit, given.rule)
    dask.config.set({KEEP_PARTITIONS_KEY: True})
    warnings.filterwarnings("ignore", "Sending large graph")  # as arrays are persisted
    if given.only in (None, "cost"):
        cost_of_shards()
    if given.only in (None, "growth"):
        cost_of_more_shards()


if __name__ == "__main__":
    main()
