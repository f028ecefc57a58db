"""The time of `contributions`, and how near they are to exact Shapley values.

python jobs/benchmarks/contributions.py --data FOLDER [--tables NAME ...]

FOLDER holds modern/, as for modern.py. Models have up to 10,000 rows, and all runs on one thread.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
from modern import TASKS, estimator, split
from threadpoolctl import threadpool_limits
from timing import hardware, heading, race, row

from knn_dask.inspection.contributions import Contributor
from knn_dask.inspection.walks import column_orders
from knn_dask.parallel.scheduler import use_scheduler

N_TIMED_QUERIES = 500
N_COMPARED_QUERIES = 100
MAX_EXACT_COLUMNS = 8
#: The reference for the choice of background walks from so many random training rows.
N_REFERENCE_ROWS = 400


def exact_shapley_values(walker, background, query, element):
    """From the baseline at every subset of the columns."""
    n_columns = walker.n_columns
    rows = background.candidates[background.chosen[element]]
    subsets = np.arange(2**n_columns)
    is_member = (subsets[:, None] >> np.arange(n_columns)) & 1 == 1
    from_query = is_member[:, [feature.column for feature in walker.schema.features]]
    mixed = np.where(from_query[:, None], query, rows).reshape(-1, len(query))
    answers = walker.answers(mixed)[:, element].reshape(len(subsets), len(rows))
    worth = answers @ background.weights[element]
    values = []
    for column in range(n_columns):
        without = subsets[~is_member[:, column]]
        weights = [1 / (n_columns * math.comb(n_columns - 1, int(s).bit_count())) for s in without]
        values.append((worth[without | 1 << column] - worth[without]) @ weights)
    return values


def large_background_values(walker, rows, query, element):
    orders = column_orders(len(rows), walker.n_columns)
    return walker.effects(rows, np.tile(query, (len(rows), 1)), orders)[..., element].mean(axis=0)


def measure(fitted, X, new):
    """The cells of one table's line."""
    model, new = fitted.model_, new[:N_TIMED_QUERIES]
    runners = {
        "background": lambda: Contributor.from_model(model),
        "contributions": lambda: fitted.contributions(new),
    }
    seconds, results = race(runners, rounds=3, clock=time.process_time)
    walker, background = results["background"].walker, results["background"].background
    queries = model.schema.encode(new[:N_COMPARED_QUERIES])
    elements = np.zeros(len(queries), int)
    if model.target.n_classes:
        elements = fitted.predict_proba(new[:N_COMPARED_QUERIES]).argmax(axis=1)
    estimated = results["contributions"].to_numpy()[: len(queries), :-2]

    def correlation(reference, rows):
        values = [reference(walker, rows, *pair) for pair in zip(queries, elements, strict=True)]
        return f"{np.corrcoef(estimated.ravel(), np.ravel(values))[0, 1]:.3f}"

    training = model.schema.encode(X)
    answers = walker.answers(training)
    base_error = np.abs(background.base_values - answers.mean(axis=0)) / answers.std(axis=0)
    is_narrow = walker.n_columns <= MAX_EXACT_COLUMNS
    return (
        walker.n_columns,
        f"{1000 * seconds['contributions'] / len(new):.2f}",
        f"{seconds['background']:.2f}",
        correlation(exact_shapley_values, background) if is_narrow else "",
        correlation(large_background_values, training[:N_REFERENCE_ROWS]),
        f"{base_error.max():.3f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="*")
    arguments = parser.parse_args()
    folder = arguments.data / "modern"
    heading(
        f"Contributions ({hardware()})",
        "Table",
        "Columns",
        "CPU ms a row",
        "Seconds to choose the background",
        "Correlation with exact values",
        f"Correlation with {N_REFERENCE_ROWS} background rows",
        "Error of the base value, in standard deviations",
    )
    for task in TASKS:
        for path in map(Path, pd.read_csv(folder / f"{task}.csv")["file"]):
            if arguments.tables and path.stem not in arguments.tables:
                continue
            X, y, new, _ = split(pd.read_parquet(folder / path), uncut=False)
            fitted = estimator("normal", task).fit(X, y)
            if fitted.model_.baseline.models:
                row(path.stem, *measure(fitted, X, new))


if __name__ == "__main__":
    with threadpool_limits(1), use_scheduler("threads", 1):
        main()
