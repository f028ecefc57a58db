"""Everything that a user waits for, through each interface, on a small and a large mixed table."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from timing import as_matrix, gaussian, heading, race, row

import knn_dask

SIZES = 500, 50_000
PROGRAM = Path(sys.executable).with_name("knn-dask")
PENGUINS = Path(__file__).parents[2] / "data" / "samples" / "penguins.csv"
N_METHOD_QUERIES = 1000
QUERY_METHODS = "predict_proba", "predict_set", "kneighbors", "explain", "contributions"
COMMANDS = [
    "fit classes.csv --model auto",
    "fit classes.csv --model quick --effort quick --report report.html",
    "fit classes.csv --model knn --rule knn",
    "fit numbers.csv --model numbers",
    "predict auto new.csv --out out.csv",
    "predict auto new.csv --out more.csv --explain 3 --coverage 0.9",
    "predict knn new.csv --out out.csv",
    "predict auto new.csv --out parts.csv --contributions",
    "explain auto new.csv --report cases.html",
    "neighbors classes.csv --drop y --out pairs",
    "neighbors auto new.csv --out similar",
    "suspects auto",
    "update knn new.csv",
    "update auto new.csv",
    "remove auto --rows 3 --keep-learned",
    "remove auto --rows 4",
    "sweep classes.csv",
    "recommend classes.csv",
    "profile classes.csv",
    "evaluate classes.csv --rules knn,fuzzy --out study",
]


def mixed(rows, seed=0):
    """Eight numbers and four categories; classes; and a number to predict."""
    X, classes = gaussian(rows, 12, seed)
    frame = pd.DataFrame(X.round(3)).add_prefix("x")
    for name in ("x2", "x3", "x10", "x11"):
        frame[name] = pd.cut(frame[name], [-np.inf, -1, 0, 1, np.inf], labels=list("abcd"))
    noise = np.random.default_rng(seed + 100).normal(size=rows)
    return frame, classes, X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * noise


def seconds_of(command, folder=None, env=None):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
    return time.perf_counter() - start


def commands(_):
    heading("Commands, in seconds", "command", *(f"{rows:,} rows" for rows in SIZES))
    times = []
    for rows in (SIZES[0], *SIZES):  # the first turn compiles
        with tempfile.TemporaryDirectory() as folder:
            (X, classes, numbers), (new, labels, _) = mixed(rows), mixed(rows // 5, seed=1)
            X.assign(y=classes).to_csv(f"{folder}/classes.csv", index=False)
            X.assign(y=numbers).to_csv(f"{folder}/numbers.csv", index=False)
            new.assign(y=labels).to_csv(f"{folder}/new.csv", index=False)
            times.append([seconds_of([PROGRAM, *line.split()], folder) for line in COMMANDS])
    for line, *spent in zip(COMMANDS, *times[1:], strict=True):
        row(f"`{line}`", *(f"{seconds:.1f}" for seconds in spent))


def fit_and_predict(make, X, y, queries):
    return make().fit(X, y).predict(queries)


def estimators(_):
    names = "rows", "ours (s)", "scikit-learn / ours"
    heading("Fitting with k = 10, and predicting a fifth as many rows", "estimator", *names)
    kinds = "KNNClassifier", "FuzzyKNNClassifier", "NeutrosophicKNNClassifier", "KNNRegressor"
    for name in kinds:
        for rows in SIZES:
            X, classes, numbers = mixed(rows + rows // 5)
            regression = name.endswith("Regressor")
            y, peer = (
                (numbers, KNeighborsRegressor) if regression else (classes, KNeighborsClassifier)
            )
            makers = partial(getattr(knn_dask, name), 10), partial(peer, 10)
            runners = {
                make: partial(fit_and_predict, make, table[:rows], y[:rows], table[rows:])
                for make, table in zip(makers, (X, as_matrix(X)), strict=True)
            }
            ours, theirs = race(runners, 3, 2)[0].values()
            row(f"`{name}`", f"{rows:,}", f"{ours:.4f}", f"{theirs / ours:.2f}")


def methods(_):
    """The quicker of two calls counts, so what a model computes only once is left out."""
    heading("Methods of the automatic classifier, in ms", "call", *(f"{n:,} rows" for n in SIZES))
    times = []
    for rows in SIZES:
        (X, classes, _), (new, _, _) = mixed(rows), mixed(N_METHOD_QUERIES, seed=1)
        model = knn_dask.AutoKNNClassifier().fit(X, classes)
        calls = {name: partial(getattr(model, name), new) for name in QUERY_METHODS}
        times.append(race(calls | {"suspects": model.suspects}, 2)[0])
    for name in times[0]:
        row(f"`{name}`", *(f"{1e3 * spent[name]:.0f}" for spent in times))


def start_up(_):
    heading("Start-up", "command", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        fit = [PROGRAM, "fit", PENGUINS, "--target", "species", "--model", "model"]
        cold = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}
        row("the first `fit`, with nothing compiled", f"{seconds_of(fit, folder, cold):.1f}")
        lines = {
            "`knn-dask --help`": [PROGRAM, "--help"],
            "`fit` on 275 rows": fit,
            "`predict` on them": [PROGRAM, "predict", "model", PENGUINS, "--out", "out.csv"],
            '`python -c "import pandas, sklearn.neighbors"`': [
                sys.executable,
                "-c",
                "import pandas, sklearn.neighbors",
            ],
        }
        runners = {label: partial(seconds_of, line, folder) for label, line in lines.items()}
        for label, seconds in race(runners)[0].items():
            row(label, f"{seconds:.2f}")
