"""Coverage, costs, unfamiliar rows, updates and the price of the checks, on the modern tables.

python jobs/benchmarks/decisions.py RESULTS.jsonl --data FOLDER [--rows N] [--tables ...]

FOLDER is as for modern.py, and so is the split. Each table's figures are added to RESULTS as they
come, and what that file already has is not run again. Times are CPU seconds on one thread.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
from modern import TASKS, estimator, split
from threadpoolctl import threadpool_limits
from timing import hardware, heading, race, row

from knn_dask import save_model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, predict_rows
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.feature_statistics import MIN_IMPORTANCE, ShiftCheck
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.workflows.predict.run import predict

COVERAGES = (0.8, 0.9, 0.95)
MIN_GROUP_ROWS = 100
COST = 10
FACTOR, SCALED_ROWS, SCALED_COLUMNS = 1000, 200, 8
ADDED_SHARE = 0.01
ROOT = Path(__file__).parents[2]


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def coverage(model, task, X, y, asked):
    """Of all rows; and in each class of enough rows, or each fifth of the predictions."""
    if task == "classification":
        covered = (model.predict_set(X, asked) & (y[:, None] == model.classes_)).any(axis=1)
        groups = y
    else:
        lower, upper = model.predict_interval(X, asked).T
        covered = (lower <= y) & (y <= upper)
        groups = np.argsort(np.argsort(model.predict(X))) * 5 // len(y)
    by_group = pd.Series(covered).groupby(groups).agg(["mean", "size"])
    return covered.mean(), by_group["mean"][by_group["size"] >= MIN_GROUP_ROWS].tolist()


def cost_ratio(model, X, y, test_X, test_y):
    """Both choose the class of least expected cost, when missing the rarest costs `COST`."""
    rare = pd.Series(y).value_counts().idxmin()
    peer = estimator("lightgbm", "classification").fit(X, y)
    expected = peer.predict_proba(test_X) * np.where(peer.classes_ == rare, COST, 1)
    decisions = model.decide(test_X, cost={rare: COST}), peer.classes_[expected.argmax(axis=1)]
    own, theirs = (((one != test_y) * np.where(test_y == rare, COST, 1)).sum() for one in decisions)
    return {"cost": int(own), "peer_cost": int(theirs)}


def flagged_in_other_units(model, X):
    """For the numeric columns that matter most, the share of their non-zero rows."""
    importances = pd.Series(model.feature_importances_, X.columns)
    numeric = importances[X.select_dtypes("number").columns]
    shares = []
    used = numeric[numeric >= MIN_IMPORTANCE * importances.mean()]
    for name in used.nlargest(SCALED_COLUMNS).index:
        rows = X[X[name].fillna(0) != 0][:SCALED_ROWS]
        if len(rows):
            shares.append(
                model.unfamiliar(rows.assign(**{name: rows[name] * float(FACTOR)})).mean()
            )
    return shares


def share_of_checks(model, X, folder):
    """The time of the default checks, over that of the rest of a prediction run."""
    save_model(model, folder / "model")
    X.to_parquet(folder / "rows.parquet")
    fitted = model.model_
    queries = encode(fitted.schema, X)
    answer = predict_rows(fitted, queries, Outputs(nearest_distance=True))

    def checks():
        check = ShiftCheck.from_model(fitted)
        check.shifts(check.count(queries.values))
        Familiarity.from_model(fitted).unfamiliar(queries.values, answer)

    def whole():
        predict(folder / "model", folder / "rows.parquet", folder / "out")

    seconds, _ = race({"checks": checks, "whole": whole}, rounds=2, clock=time.process_time)
    return seconds["checks"] / (seconds["whole"] - seconds["checks"])


def measure(task, X, y, test_X, test_y, folder):
    model, fitting = timed(lambda: estimator("normal", task).fit(X, y))
    added = slice(max(int(ADDED_SHARE * len(y)), 1))
    copy = deepcopy(model)  # which has yet to do all that fitting puts off
    _, updating = timed(lambda: copy.update(test_X[added], test_y[added]))
    record = {"update": updating / fitting, "refit_due": bool(copy.refit_due_)}
    for asked in COVERAGES:
        overall, by_group = coverage(model, task, test_X, test_y, asked)
        record |= {f"covered_{asked}": overall, f"by_group_{asked}": by_group}
    record["unfamiliar"] = model.unfamiliar(test_X).mean()
    record["shifted"] = len(model.shifted_columns(test_X))
    record["other_units"] = flagged_in_other_units(model, test_X)
    record["checks"] = share_of_checks(model, test_X, folder)
    if task == "classification":
        record |= cost_ratio(model, X, y, test_X, test_y)
    return record


def start_up(folder):
    """A small prediction run, over importing what a scikit-learn script would."""

    def children():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def python(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    data, model = ROOT / "data", folder / "penguins"
    python("-m", "knn_dask", "fit", data / "samples" / "penguins.csv", "--model", model)()
    paths = model, data / "new-penguins.csv", "--out", folder / "penguins.csv"
    runners = {
        "predict": python("-m", "knn_dask", "predict", *paths),
        "imports": python("-c", "import pandas, sklearn.neighbors"),
    }
    seconds, _ = race(runners, rounds=3, clock=children)
    return f"{seconds['predict']:.2f} s against {seconds['imports']:.2f} s"


def summarise(found, folder):
    heading(f"{len(found)} tables, on {hardware()}", "Measure", "Result")
    for task, some in found.groupby("task"):
        for asked in COVERAGES:
            covered = some[f"covered_{asked}"]
            spread = f"{covered.min():.1%} to {covered.max():.1%}"
            row(f"Coverage of {asked:.0%}, {task}", f"{covered.mean():.1%} ({spread})")
            gaps = 100 * (some[f"by_group_{asked}"].explode().astype(float) - asked)
            row(
                "  its gap in a class or fifth", f"{gaps.mean():+.1f}, size {gaps.abs().mean():.1f}"
            )
    if "cost" in found:
        costs = found.dropna(subset="cost")
        ratios = (costs["cost"] + 1) / (costs["peer_cost"] + 1)
        wins = f"no higher on {(ratios <= 1).sum()} of {len(ratios)}"
        row(
            "Cost over tuned LightGBM's",
            f"mean {ratios.mean():.3f}, median {ratios.median():.3f}; {wins}",
        )
    units = found["other_units"].explode().dropna().astype(float)
    row(
        f"Flagged after x{FACTOR}",
        f"mean {units.mean():.1%}; over 80% in {(units > 0.8).sum()} of {len(units)} columns",
    )
    for name, title in (
        ("unfamiliar", "Fresh rows that are unfamiliar"),
        ("checks", "Time that the checks add"),
        ("update", f"Adding {ADDED_SHARE:.0%}, over a refit"),
    ):
        row(title, f"mean {found[name].mean():.1%}, at most {found[name].max():.1%}")
    row(
        "Tables with a false shift, or refit",
        f"{(found['shifted'] > 0).sum()}, {found['refit_due'].sum()}",
    )
    row("A small predict, beside the imports", start_up(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=15_000, help="of each table, at most")
    parser.add_argument("--tables", nargs="+")
    given = parser.parse_args()
    given.results.touch()
    done = {json.loads(line)["table"] for line in given.results.read_text().splitlines()}
    warnings.simplefilter("ignore")
    with (
        threadpool_limits(1),
        use_scheduler("threads", workers=1),
        tempfile.TemporaryDirectory() as scratch,
    ):
        for task in TASKS:
            for file in pd.read_csv(given.data / "modern" / f"{task}.csv")["file"]:
                table = Path(file).stem
                if table not in done and table in (given.tables or [table]):
                    frame = pd.read_parquet(given.data / "modern" / file)[: given.rows]
                    record = measure(task, *split(frame, uncut=True), Path(scratch))
                    with given.results.open("a") as out:
                        print(json.dumps({"table": table, "task": task} | record), file=out)
        summarise(pd.read_json(given.results, lines=True), Path(scratch))


if __name__ == "__main__":
    main()
