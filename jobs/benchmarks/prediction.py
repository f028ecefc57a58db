"""Prediction by the automatic rule beside 300 rounds of LightGBM, in CPU time on one thread.

python jobs/benchmarks/prediction.py --data FOLDER [--map-rows 1000000]

FOLDER holds modern/. LightGBM gets its dates as numbers and its text as categories for free.
With over two classes it grows a tree for each in every round, so such tables are also left out of
a second summary.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from modern import TASKS, estimator, one_thread, split, warm_up
from suspects import lightgbm_features
from timing import geometric_mean, hardware, heading, race, row

from knn_dask.parallel.scheduler import use_scheduler

TREES = {"n_estimators": 300, "n_jobs": 1, "verbose": -1}
SINGLE_ROWS = 200
MAP_QUERIES = 50_000
COLUMNS = "ours (us a row)", "LightGBM (us)", "ratio", "one dict (ms)", "one frame (ms)"


def answers(model):
    return getattr(model, "predict_proba", model.predict)


def single_row_times(model, queries):
    """Median milliseconds as a dict and as a frame. Each call has another row, as in a service."""
    frames = [queries[i : i + 1] for i in range(min(SINGLE_ROWS, len(queries)))]
    records = queries[: len(frames)].to_dict("records")
    medians = []
    for rows in (records, frames):
        times = [race({0: partial(answers(model), one)}, rounds=1)[0][0] for one in rows]
        medians.append(1e3 * np.median(times))
    return medians


def compare(model, task, X, y, queries):
    """The values of `COLUMNS`."""
    coded = lightgbm_features(pd.concat([X, queries]))
    peer = (LGBMRegressor if task == "regression" else LGBMClassifier)(**TREES)
    peer.fit(coded[: len(X)], y)
    runners = {0: partial(answers(model), queries), 1: partial(answers(peer), coded[len(X) :])}
    seconds = race(runners, clock=time.process_time)[0].values()
    ours, theirs = (1e6 * spent / len(queries) for spent in seconds)
    return ours, theirs, ours / theirs, *single_row_times(model, queries)


def show(label, values):
    row(label, *(f"{value:.2f}" for value in values))


def modern_tables(folder):
    heading("The modern tables", "table", *COLUMNS)
    results, one_tree_a_round = [], []
    for task in TASKS:
        for file in pd.read_csv(folder / f"{task}.csv")["file"]:
            X, y, queries, _ = split(pd.read_parquet(folder / file), uncut=False)
            results.append(compare(estimator("normal", task).fit(X, y), task, X, y, queries))
            show(Path(file).stem, results[-1])
            if task == "regression" or len(np.unique(y)) == 2:
                one_tree_a_round.append(results[-1])
    summaries = {"geometric mean": geometric_mean, "median": np.median, "most": max}
    for label, summary in summaries.items():
        show(label, map(summary, np.transpose(results)))
        show(f"{label}, one tree a round", map(summary, np.transpose(one_tree_a_round)))


def table_with_a_map(rows, seed):
    """The target varies quickly over the last two columns, as prices do over a map."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(rows, 14)), rng.random((rows, 2))])
    local = np.sin(60 * X[:, 14]) * np.cos(45 * X[:, 15])
    y = X[:, 0] + X[:, 1] * X[:, 2] + local + 0.5 * rng.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x"), y


def large_table(rows):
    heading("A table with a map", "rows", "fit (s)", "RMSE", *COLUMNS)
    (X, y), (queries, truth) = table_with_a_map(rows, 0), table_with_a_map(MAP_QUERIES, 1)
    start = time.process_time()
    model = estimator("normal", "regression").fit(X, y)
    seconds = time.process_time() - start
    rmse = np.sqrt(np.mean((model.predict(queries) - truth) ** 2))
    show(f"{rows:,}", [seconds, rmse, *compare(model, "regression", X, y, queries)])


def fitted_on_a_cluster(folder):
    heading("Fitted from a Dask frame, with the cluster still open", "table", *COLUMNS[-2:])
    X, y, queries, _ = split(pd.read_parquet(folder / "adult.parquet"), uncut=False)
    with use_scheduler("local", 2):
        frame = dd.from_pandas(X.reset_index(drop=True), npartitions=4)
        show("adult", single_row_times(estimator("normal", TASKS[0]).fit(frame, y), queries))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--map-rows", type=int, default=1_000_000)
    given = parser.parse_args()
    print(hardware())
    warnings.simplefilter("ignore")
    with one_thread():
        warm_up()
        modern_tables(given.data / "modern")
        large_table(given.map_rows)
    fitted_on_a_cluster(given.data / "modern")


if __name__ == "__main__":
    main()
