"""How many of the rows that `suspects` lists first were given a wrong label, beside LightGBM.

python jobs/benchmarks/suspects.py --data FOLDER [--tasks ...]

FOLDER holds modern/. A wrong class is any other one, and a wrong number is another row's.
LightGBM has its defaults and five folds. Its rows are ranked by the probability of their label, or
by their absolute error. Half as many rows are listed as were changed.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from modern import TASKS, estimator, one_thread, split, warm_up
from sklearn.model_selection import KFold, cross_val_predict
from timing import hardware, heading, row

CHANGED_SHARE = 0.05


def with_wrong_labels(y, task):
    rng = np.random.default_rng(0)
    changed = rng.choice(len(y), int(CHANGED_SHARE * len(y)), replace=False)
    if task == "regression":
        noisy = y.astype(float)
        noisy[changed] = rng.choice(y, len(changed))
    else:
        classes, noisy = np.unique(y, return_inverse=True)
        noisy[changed] = (noisy[changed] + rng.integers(1, len(classes), len(changed))) % len(
            classes
        )
    return noisy, changed


def as_feature(cells):
    if cells.dtype.kind == "M":
        return cells.astype("int64")
    return cells if cells.dtype.kind in "fiub" else cells.astype("category")


def lightgbm_features(X):
    return pd.DataFrame({j: as_feature(cells) for j, (_, cells) in enumerate(X.items())})


def lightgbm_ranking(X, y, task):
    X = lightgbm_features(X)
    folds, options = KFold(5, shuffle=True, random_state=0), {"verbose": -1, "n_jobs": 1}
    if task == "regression":
        return np.argsort(-abs(y - cross_val_predict(LGBMRegressor(**options), X, y, cv=folds)))
    proba = cross_val_predict(LGBMClassifier(**options), X, y, cv=folds, method="predict_proba")
    return np.argsort(proba[np.arange(len(y)), y])


def measure(path, task):
    X, y, _, _ = split(pd.read_parquet(path), uncut=False)
    y, changed = with_wrong_labels(y, task)
    n_listed = len(changed) // 2
    model = estimator("normal", task).fit(X, y)
    start = time.process_time()
    ours = model.suspects(n_listed)["row"]
    seconds = time.process_time() - start
    theirs = lightgbm_ranking(X, y, task)[:n_listed]
    return 100 * np.isin(ours, changed).mean(), 100 * np.isin(theirs, changed).mean(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    given = parser.parse_args()
    print(hardware())
    warnings.simplefilter("ignore")
    folder = given.data / "modern"
    with one_thread():
        warm_up()
        for task in given.tasks:
            heading(task, "table", "precision %", "LightGBM's", "seconds")
            results = []
            for file in pd.read_csv(folder / f"{task}.csv")["file"]:
                results.append(measure(folder / file, task))
                row(Path(file).stem, *(f"{value:.1f}" for value in results[-1]))
            row("mean", *(f"{value:.1f}" for value in np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
