"""The automatic rule beside tuned LightGBM and CatBoost, on mixed tables of today's sizes.

python jobs/benchmarks/modern.py RESULTS.jsonl --data FOLDER [--uncut] [--methods ...]

FOLDER holds modern/, with the manifests classification.csv and regression.csv. Each result is
added to RESULTS as it comes, and what that file already has is not run again.
"""

import argparse
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from auto_records import Records
from modern_report import report
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits
from timing import gaussian, hardware

import knn_dask
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.study.baselines import BASELINES

CUT_ROWS = 15_000
UNCUT_FROM = 40_000
TASKS = ("classification", "regression")
EFFORTS = ("quick", "normal", "best")


def split(frame, uncut, seed=0):
    """The first two thirds of a seeded shuffle train, and the rest test."""
    order = np.random.default_rng(seed).permutation(len(frame))
    frame = frame.iloc[order if uncut else order[:CUT_ROWS]]
    X, y = frame.drop(columns="target"), frame["target"].to_numpy()
    trained = 2 * len(frame) // 3
    return X.iloc[:trained], y[:trained], X.iloc[trained:], y[trained:]


def estimator(method, task):
    if method in EFFORTS:
        kind = "AutoKNNClassifier" if task == "classification" else "AutoKNNRegressor"
        return getattr(knn_dask, kind)(effort=method)
    baseline = BASELINES[method]
    return baseline.classifier(0) if task == "classification" else baseline.regressor(0)


def class_scores(classes, proba, y):
    """The Brier score is summed over the classes, and AUC is the mean of one against the rest."""
    every = np.union1d(classes, y)
    full = np.zeros((len(y), len(every)))
    full[:, np.searchsorted(every, classes)] = proba
    truth = y[:, None] == every
    present = truth.any(axis=0)
    return {
        "brier": ((full - truth) ** 2).sum(axis=1).mean(),
        "log_loss": log_loss(truth, full / full.sum(axis=1, keepdims=True)),
        "auc": 100 * roc_auc_score(truth[:, present], full[:, present]),
        "accuracy": 100 * (every[full.argmax(axis=1)] == y).mean(),
    }


def measure(method, task, X, y, test_X, test_y):
    """Scores on the test rows, and CPU seconds to fit and predict."""
    start = time.process_time()
    model = estimator(method, task).fit(X, y)
    answers = model.predict_proba(test_X) if task == "classification" else model.predict(test_X)
    seconds = time.process_time() - start
    if task == "regression":
        return {
            "rmse": np.sqrt(np.mean((answers - test_y) ** 2)) / test_y.std(),
            "seconds": seconds,
        }
    scores = class_scores(model.classes_, answers, test_y)
    if method in EFFORTS:
        scores["expected"] = 100 * model.expected_accuracy_
    return {**scores, "seconds": seconds}


@contextmanager
def one_thread():
    with threadpool_limits(1), use_scheduler("threads", workers=1):
        yield


def warm_up():
    """Compiles and loads the kernels, which no table should be charged for."""
    X, y = gaussian(1000, 20)
    knn_dask.AutoKNNClassifier().fit(X, y).predict(X)
    knn_dask.AutoKNNRegressor().fit(X, X[:, 0] + X[:, 1]).predict(X)


def run(records, folder, methods, tasks, uncut):
    for task in tasks:
        for file in pd.read_csv(folder / f"{task}.csv")["file"]:
            frame = pd.read_parquet(folder / file)
            if uncut and len(frame) <= UNCUT_FROM:
                continue
            for method in methods:
                key = {"table": Path(file).stem, "task": task, "method": method, "uncut": uncut}
                if not records.has(**key):
                    records.add(**key, **measure(method, task, *split(frame, uncut)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="*", default=["lightgbm", "catboost", *EFFORTS])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--uncut", action="store_true", help="all rows of the largest tables")
    parser.add_argument("--figure", type=Path, help="where to draw the README's figure")
    given = parser.parse_args()
    print(hardware())
    records = Records(given.results)
    with one_thread():
        warm_up()
        run(records, given.data / "modern", given.methods, given.tasks, given.uncut)
    report(records.frame(), given.figure)


if __name__ == "__main__":
    main()
