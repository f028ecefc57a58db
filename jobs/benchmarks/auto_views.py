"""Can a table's complexity profile say which views to try, better than its size and shape can?

python jobs/benchmarks/auto_views.py RESULTS.jsonl --data FOLDER

FOLDER holds corpus/ and modern/. Every view is tried on the largest table of each family, and the
cross-validated Brier score of every blend of some views is added to RESULTS. Each way of picking
views is then scored on families that it has not learned from.
"""

import argparse
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from auto_records import Records
from modern_report import BRIER_OFFSET
from scipy.stats import wilcoxon
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from timing import heading, row

from knn_dask.auto.effort import plan_for
from knn_dask.auto.selection import Blend, make_evaluator, selection_split
from knn_dask.auto.views import VIEW_SPEC_BY_NAME
from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.profile import describe
from knn_dask.parallel.scheduler import as_task
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import mark_duplicates

MOST_ROWS = 5000
VIEWS = tuple(VIEW_SPEC_BY_NAME)
PICKED = (2, 3, 4)
SHAPE = ["log_rows", "log_columns"]


def largest_of_each_family(data):
    entries = [*list_corpus(data / "corpus"), *list_corpus(data / "modern" / "classification.csv")]
    by_size = sorted(entries, key=lambda entry: Path(entry.path).stat().st_size)
    return {entry.family: entry for entry in by_size}


def blend_brier(tried, names, target):
    views = [(tried[name].held_out, tried[name].family) for name in names]
    blend = Blend.from_views(views, target, min_gain=0.0, single=False)
    errors = blend.cross_validated() - target.true_answers(blend.held_out.labels)
    return float(np.average((errors**2).sum(axis=1), weights=blend.held_out.weights))


def measure(entry):
    """The table's meta-features and its blends' scores; nothing if it is too small for models."""
    table = read_labelled(TableRequest(entry.path, entry.target, entry.drop))
    dataset = Dataset.from_table(table.X, table.y)
    dataset = check_drift(mark_duplicates(dataset.where(dataset.sample(MOST_ROWS)))).dataset
    plan = replace(plan_for("normal", len(dataset), dataset.layout, dataset.target), views=VIEWS)
    trial = make_evaluator(dataset, selection_split(dataset, plan), plan, single=False)
    if trial.inputs.baseline is None:
        return {}
    tried = {name: trial.run(name) for name in VIEWS}
    sizes = (*PICKED, len(VIEWS) - 1, len(VIEWS))
    blends = [names for size in sizes for names in combinations(VIEWS, size)]
    brier = {"+".join(names): blend_brier(tried, names, dataset.target) for names in blends}
    start = time.process_time()
    features = describe(dataset).features
    return {"features": features, "brier": brier, "profile_seconds": time.process_time() - start}


def measured(results, data):
    records = Records(results)
    for family, entry in largest_of_each_family(data).items():
        if not records.has(family=family):
            records.add(family=family, **measure(entry))
    return [record for record in records.all if "brier" in record]


def regrets(model, features, excess):
    """Each table's excess under the blend that a model of the other tables expects least of."""
    expected = cross_val_predict(model, features, excess, cv=LeaveOneOut())
    return excess[np.arange(len(excess)), expected.argmin(axis=1)]


def report(records):
    features = pd.DataFrame([record["features"] for record in records])
    logs = np.log(pd.DataFrame([record["brier"] for record in records]) + BRIER_OFFSET)
    excess = 100 * logs.sub(logs["+".join(VIEWS)], axis=0)
    heading(f"Brier score without one view, % ({len(records)} families)", "view", "mean", "most")
    for view in VIEWS:
        lost = excess["+".join(name for name in VIEWS if name != view)]
        row(view, f"{lost.mean():+.2f}", f"{lost.max():+.1f}")
    columns = "views picked", "always the same", "by rows and columns", "by the profile", "p"
    heading("Brier score above that of all views, %", *columns)
    for size in PICKED:
        some = excess[[name for name in excess if name.count("+") == size - 1]].to_numpy()
        tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=10, random_state=0)
        forest = ExtraTreesRegressor(50, min_samples_leaf=3, max_features=0.5, random_state=0)
        same = regrets(tree, np.zeros((len(some), 1)), some)
        simple = regrets(tree, features[SHAPE].to_numpy(), some)
        profiled = regrets(forest, features.to_numpy(), some)
        means = (f"{found.mean():+.2f}" for found in (same, simple, profiled))
        row(size, *means, f"{wilcoxon(simple - profiled).pvalue:.2f}")
    seconds = np.median([record["profile_seconds"] for record in records])
    print(f"\nThe profile takes a median of {seconds:.3f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    given = parser.parse_args()
    with threadpool_limits(1), as_task():
        report(measured(given.results, given.data))


if __name__ == "__main__":
    main()
