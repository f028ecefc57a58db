"""Measures what a query costs, and projects the plans to a large cluster.

python jobs/benchmarks/cost_model.py [--workers 100] [--queries 1000000000] [--shards 100]

--reached is how many shards a query reaches where they are laid out by place.
"""

import argparse
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import gaussian, hardware, heading, race, row

from knn_dask import KNNClassifier, save_model
from knn_dask.engine.blocks import BlockRunner
from knn_dask.engine.search import SearchRequest
from knn_dask.engine.sharded_search import ShardedSearcher
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.table import merge
from knn_dask.parallel.running import gather
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.parallel.tasks import task, value
from knn_dask.workflows.predict.parts import chunk_size
from knn_dask.workflows.predict.run import predict

ROWS, COLUMNS, K = 1_000_000, 20, 10
CHUNK_ROWS, TASKS_A_CHUNK = 32_768, 3


def seconds(function):
    return race({0: function}, 3)[0][0]


def search_constants():
    """Seconds a query to search and to merge, and the bytes of a query's table and of the index."""
    model = KNNClassifier(K, scale=None).fit(*gaussian(ROWS, COLUMNS))
    index, queries = (
        model.model_.views[0].index.indexes.items[0],
        gaussian(10_000, COLUMNS, 1)[0],
    )
    search = seconds(lambda: model.predict_proba(queries)) / len(queries)
    pieces = [(at, table.detached()) for at, table in index.search(queries, K)]
    table, everyone = merge(pieces, len(queries), K), np.arange(len(queries))
    merging = seconds(lambda: merge([(everyone, table)] * 2, len(queries), K)) / len(queries)
    return search, merging, len(pickle.dumps(table)) / len(queries), len(pickle.dumps(index))


def file_constant(rows=500_000):
    """Seconds a query from Parquet to Parquet, with a model too small to matter."""
    with tempfile.TemporaryDirectory() as scratch:
        model, data, out = (Path(scratch, name) for name in ("model", "in.parquet", "out"))
        save_model(KNNClassifier(1).fit(*gaussian(10, COLUMNS)), model)
        pd.DataFrame(gaussian(rows, COLUMNS)[0]).add_prefix("x").to_parquet(data)
        return seconds(lambda: predict(model, data, out, chunk_rows=CHUNK_ROWS)) / rows


def sharded_chunk_rows():
    """The rows that `predict` puts in a chunk, given shards of this size."""
    model = KNNClassifier(K).fit(*gaussian(10 * K, COLUMNS)).model_
    searcher = ShardedSearcher(None, model.target, Metric(), SearchRequest(K), (ROWS, COLUMNS))
    return chunk_size(BlockRunner(None, [searcher]), 0, COLUMNS + model.target.width, None)


def task_constant(tasks=500):
    with use_scheduler("local", 2):
        return seconds(lambda: gather([task(value, i) for i in range(tasks)], window=200)) / tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"workers": 100, "queries": 10**9, "shards": 100, "reached": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    workers, queries, shards, reached = vars(parser.parse_args()).values()
    print(hardware())
    with use_scheduler("threads", 1):
        (search, merging, table_bytes, index_bytes), files = search_constants(), file_constant()
    per_task = task_constant()
    rows_on_shards = sharded_chunk_rows()
    heading("Measured", "constant", "value")
    row(f"search of {ROWS:,} x {COLUMNS}, k = {K}", f"{search * 1e6:.0f} us a query")
    row("reading and writing", f"{files * 1e6:.1f} us a query")
    row("merging one more table", f"{merging * 1e6:.1f} us a query")
    row("scheduling", f"{per_task * 1e3:.1f} ms a task")
    row("a table", f"{table_bytes:.0f} bytes a query")
    row("the index", f"{index_bytes / 1e6:.0f} MB")
    row("a chunk", f"{CHUNK_ROWS:,} queries, or {rows_on_shards:,} on shards")

    query_bytes = 8 * (COLUMNS + 2)
    plans = {
        "replicated": (1, search + files, TASKS_A_CHUNK, workers * index_bytes),
        "sharded": (
            shards,
            shards * (search + merging) + files,
            TASKS_A_CHUNK + shards * 4 / 3,  # tables merge four at a time
            queries * (min(shards, workers) * query_bytes + shards * table_bytes),
        ),
        "by place": (
            shards,
            reached * (search + merging) + files,
            TASKS_A_CHUNK + 2 * shards,
            queries * (min(shards, workers) * query_bytes + reached * table_bytes),
        ),
    }
    names = (
        "training rows",
        "each worker (min)",
        "scheduler (min)",
        "traffic (GB)",
        "a worker (MB/s)",
    )
    heading(f"Projected: {queries:,} queries, {workers} workers of one thread", "plan", *names)
    for plan, (parts, work, tasks, traffic) in plans.items():
        chunks = queries / (CHUNK_ROWS if parts == 1 else rows_on_shards)
        busy = queries * work / workers
        figures = (
            busy / 60,
            chunks * tasks * per_task / 60,
            traffic / 1e9,
            traffic / workers / busy / 1e6,
        )
        row(plan, f"{parts * ROWS:,}", *(f"{figure:,.1f}" for figure in figures))


if __name__ == "__main__":
    main()
