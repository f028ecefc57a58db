"""The automatic rule beside a random forest on small tables, and its cost on a large one.

python jobs/benchmarks/auto.py small RESULTS.jsonl --data FOLDER [--methods ...]
python jobs/benchmarks/auto.py large

FOLDER holds corpus/ (see data/README.md). The 96 sets are listed in auto-sets.csv; the families
marked as held back played no part in tuning the rule.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from auto_records import Records
from modern import measure, one_thread, warm_up
from scipy.stats import wilcoxon
from timing import gaussian, hardware, heading, row

from knn_dask import AutoKNNClassifier, Splitting
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest

SETS = pd.read_csv(Path(__file__).with_name("auto-sets.csv"))
#: Plain stratified folds, which deal a table's copies like any other rows.
SPLITTING = Splitting(folds=5, max_rows=2500)


def large_table():
    X, y = gaussian(1_000_000, 20)
    warm_up()
    start, start_cpu = time.perf_counter(), time.process_time()
    model = AutoKNNClassifier().fit(X, y)
    seconds, cpu = time.perf_counter() - start, time.process_time() - start_cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1.024e-6
    accuracies = model.expected_accuracy_, model.score(*gaussian(20_000, 20, seed=1))
    heading("Fitting 1,000,000 x 20", "seconds", "CPU seconds", "peak GB", "expected", "measured")
    row(f"{seconds:.0f}", f"{cpu:.0f}", f"{peak:.2f}", *(f"{share:.2%}" for share in accuracies))


def run_small(records, data, methods):
    entries = {entry.name: entry for entry in list_corpus(data / "corpus")}
    for name in SETS["file"]:
        missing = [method for method in methods if not records.has(table=name, method=method)]
        if not missing:
            continue
        entry = entries[name]
        table = read_labelled(TableRequest(entry.path, entry.target, entry.drop))
        labels = np.unique(table.y, return_inverse=True)[1]
        rows = SPLITTING.sample(labels)
        X, y = table.X.iloc[rows], labels[rows]
        for method in missing:
            folds = [
                measure(method, "classification", X.iloc[train], y[train], X.iloc[test], y[test])
                for train, test in SPLITTING.split(y)
            ]
            records.add(table=name, method=method, **pd.DataFrame(folds).mean())


def report(title, scores):
    by_method = scores.pivot(index="table", columns="method")
    accuracy = by_method["accuracy"]
    columns = "accuracy", "Brier", "median s", "gain on the forest", "win/tie/loss", "p"
    heading(f"{title} ({len(accuracy)})", "method", *columns, "estimate less accuracy")
    for method in accuracy:
        gain = (accuracy[method] - accuracy["forest"]).round(9)
        record = f"{(gain > 0).sum()}/{(gain == 0).sum()}/{(gain < 0).sum()}"
        bias = (by_method["expected"][method] - accuracy[method]).mean()
        versus = [""] * 4
        if method != "forest":
            versus = [f"{gain.mean():+.2f}", record, f"{wilcoxon(gain).pvalue:.0e}", f"{bias:+.2f}"]
        row(
            method,
            f"{accuracy[method].mean():.2f}",
            f"{by_method['brier'][method].mean():.4f}",
            f"{by_method['seconds'][method].median():.3f}",
            *versus,
        )


def small_tables(results, data, methods):
    records = Records(results)
    with one_thread():
        warm_up()
        run_small(records, data, methods)
    scores = records.frame()
    report("All sets", scores)
    report("Held-back families", scores[scores["table"].isin(SETS["file"][SETS["held_back"]])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("large")
    small = commands.add_parser("small")
    small.add_argument("results", type=Path)
    small.add_argument("--data", type=Path, required=True)
    small.add_argument("--methods", nargs="+", default=["normal", "quick", "forest"])
    given = parser.parse_args()
    print(hardware())
    if given.command == "large":
        large_table()
    else:
        small_tables(given.results, given.data, given.methods)


if __name__ == "__main__":
    main()
