"""Whole jobs beside the peers: the sweep, prediction from Parquet and growth."""

import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from timing import gaussian, heading, race, row

from knn_dask import KNNClassifier, save_model, sweep_k
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.workflows.predict.run import predict


def sweep(_):
    heading(
        "Sweep of k = 1..50, ten folds", "rows x columns", "ours (s)", "GridSearchCV (s)", "ratio"
    )
    folds, grid = StratifiedKFold(10, shuffle=True, random_state=0), {"n_neighbors": range(1, 51)}
    for rows, columns in ((5_000, 8), (5_500, 40), (20_000, 20)):
        X, y = gaussian(rows, columns)
        runner = {"ours": lambda X=X, y=y: sweep_k(X, y, k_max=50, cv=folds, scale=None)}
        seconds, found = race(runner)
        start = time.perf_counter()
        peer = GridSearchCV(KNeighborsClassifier(weights="distance"), grid, cv=folds).fit(X, y)
        theirs, own = time.perf_counter() - start, seconds["ours"]
        np.testing.assert_allclose(
            found["ours"].scores["accuracy"], peer.cv_results_["mean_test_score"]
        )
        row(f"{rows:,} x {columns}", f"{own:.3f}", f"{theirs:.1f}", f"{theirs / own:.0f}")


def _prediction_case(folder, columns, queries):
    X, y = gaussian(40_000, columns)
    frame = pd.DataFrame(X).add_prefix("x")
    asked = pd.DataFrame(gaussian(queries, columns, seed=1)[0]).add_prefix("x")
    asked.to_parquet(folder / "in.parquet", row_group_size=queries // 20)
    model = KNNClassifier(10, scale=None).fit(frame, y)
    save_model(model, folder / "model")
    return frame, y, asked, model


def _predict_files(folder):
    predict(folder / "model", folder / "in.parquet", folder / "ours")


def _on_two_threads(function, *arguments):
    with use_scheduler("threads", workers=2):
        function(*arguments)


def _dask_ml(peer, folder):
    proba = peer.predict_proba(dd.read_parquet(folder / "in.parquet", split_row_groups=True))
    table = dd.from_dask_array(proba, columns=["a", "b", "c"])
    table.to_parquet(folder / "theirs", overwrite=True)


def parquet(_):
    from dask_ml.wrappers import ParallelPostFit

    warnings.filterwarnings("ignore", "Sending large graph")  # the peer's model
    names = (
        "two workers (s)",
        "dask-ml / ours",
        "two workers / in memory",
        "two threads / in memory",
    )
    heading("Parquet to Parquet, 40,000 training rows", "queries x columns", *names)
    for columns, queries in ((16, 600_000), (64, 300_000)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            frame, y, asked, model = _prediction_case(folder, columns, queries)
            peer = ParallelPostFit(KNeighborsClassifier(10, weights="distance").fit(frame, y))
            runners = {
                "workers": partial(_predict_files, folder),
                "peer": partial(_dask_ml, peer, folder),
                "threads": partial(_on_two_threads, _predict_files, folder),
                "memory": partial(_on_two_threads, model.predict_proba, asked.to_numpy().copy("C")),
            }
            with use_scheduler("local", workers=2):
                own, peers, threads, memory = race(runners, 4, 15)[0].values()
            written = pd.read_parquet(folder / "ours").filter(like="proba_")
            theirs = dd.read_parquet(folder / "theirs").compute()
            np.testing.assert_allclose(written, theirs, atol=1e-6)
        figures = own, peers / own, own / memory, threads / memory
        row(f"{queries:,} x {columns}", *(f"{figure:.2f}" for figure in figures))


def two_against_one(_):
    heading("Two against one, 300,000 x 64 from Parquet", "scheduler", "one (s)", "two (s)", "gain")
    with tempfile.TemporaryDirectory() as scratch:
        _prediction_case(Path(scratch), 64, 300_000)
        for scheduler in ("threads", "local"):
            seconds = []
            for workers in (1, 2):
                with use_scheduler(scheduler, workers):
                    seconds.append(race({0: lambda: _predict_files(Path(scratch))}, 2)[0][0])
            row(scheduler, *(f"{s:.2f}" for s in seconds), f"{seconds[0] / seconds[1]:.2f}")


def growth(_):
    heading("Fit and predict at ten times the size", "size", "seconds", "times", "peak MB", "times")
    usual = {"rows": 20_000, "queries": 10_000, "columns": 20, "classes": 5, "k": 10}
    first = None
    for grown in (None, *usual):
        size = {name: value * (10 if name == grown else 1) for name, value in usual.items()}
        X, y = gaussian(size["rows"], size["columns"], classes=size["classes"])
        queries = gaussian(size["queries"], size["columns"], seed=1)[0]

        def run(X=X, y=y, queries=queries, k=size["k"]):
            KNNClassifier(k).fit(X, y).predict_proba(queries)

        seconds = race({0: run}, 3)[0][0]
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        first = first or (seconds, peak)
        label = f"{grown} x 10" if grown else ", ".join(f"{v:,} {n}" for n, v in usual.items())
        row(
            label,
            f"{seconds:.2f}",
            f"{seconds / first[0]:.1f}",
            f"{peak:.0f}",
            f"{peak / first[1]:.1f}",
        )
