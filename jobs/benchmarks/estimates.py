"""Does the estimate hold on tables with copies, a leaking identifier, or labels that drift?

    python jobs/benchmarks/estimates.py DATA [--rule auto] [--rows 1500]

Each table is cut to `rows` training rows and up to 2,000 fresh ones, damaged,
and given to `fit`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import corpus_table, heading, row

from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.fit import fit

CORPUS = [
    *("contraceptive-method-choice", "statlog-german-credit", "yeast", "mushroom"),
    *("led7digit", "cardiotocography-3class", "wine-quality-red", "magic", "spambase"),
    *("bank-marketing-full", "mammographic-mass", "pima-indians-diabetes"),
]
MODERN = [
    *("adult", "telco_churn", "bank_churn", "online_shoppers"),
    *("eye_movements", "jungle_chess", "hr_analytics", "higgs"),
]
FRESH_ROWS, DAYS, DRIFTING_SHARE = 2000, 120, 0.5
TARGET = "target"


def tables(data):
    for name in CORPUS:
        X, y = corpus_table(data, name)
        yield name, X.reset_index(drop=True).assign(**{TARGET: y})
    for name in MODERN:
        yield name, pd.read_parquet(data / "modern" / f"{name}.parquet")


def undamaged(train, fresh, random):
    return train, fresh


def copied(train, fresh, random):
    """Half of the rows are written two to four times."""
    times = np.where(random.random(len(train)) < 0.5, random.integers(2, 5, len(train)), 1)
    return train.iloc[random.permutation(np.repeat(np.arange(len(train)), times))], fresh


def with_identifier(train, fresh, random):
    """Numbered with gaps while sorted by class, and then shuffled."""
    numbers = 70_000 + np.cumsum(random.integers(1, 4, len(train) + len(fresh)))
    train = train.sort_values(TARGET).assign(record_no=numbers[: len(train)])
    return train.sample(frac=1, random_state=0), fresh.assign(record_no=numbers[len(train) :])


def drifting(train, fresh, random):
    """Half of the rows take the class of their day. The fresh rows come after the others."""
    both = pd.concat([train, fresh], ignore_index=True)
    day = np.arange(len(both)) * DAYS // len(train)
    of_the_day = both[TARGET].to_numpy()[random.integers(len(both), size=day.max() + 1)]
    drifts = random.random(len(both)) < DRIFTING_SHARE
    both[TARGET] = np.where(drifts, of_the_day[day], both[TARGET])
    both["date"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(day, unit="D")
    return both[: len(train)].sample(frac=1, random_state=0), both[len(train) :]


DAMAGES = {
    "none": undamaged,
    "copied rows": copied,
    "a leaking identifier": with_identifier,
    "labels that drift": drifting,
}


def estimate_and_accuracy(train, fresh, rule):
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(f"{folder}/train.parquet", index=False)
        request = TableRequest(f"{folder}/train.parquet", TARGET, task="classification")
        estimator = fit(request, f"{folder}/model", rule).estimator
    right = estimator.predict(fresh).astype(str) == fresh[TARGET].astype(str)
    return 100 * estimator.expected_accuracy_, 100 * right.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rule", default="auto")
    parser.add_argument("--rows", type=int, default=1500)
    given = parser.parse_args()
    found = {damage: [] for damage in DAMAGES}
    heading("Estimate / accuracy on fresh rows", "table", *DAMAGES)
    for seed, (name, table) in enumerate(tables(given.data)):
        rows = min(given.rows, len(table) * 2 // 3)
        sides = table[:rows], table[rows : rows + FRESH_ROWS]
        for damage, apply in DAMAGES.items():
            train, fresh = apply(*sides, np.random.default_rng(seed))
            found[damage].append(estimate_and_accuracy(train, fresh, given.rule))
        row(name, *("{:.1f} / {:.1f}".format(*pairs[-1]) for pairs in found.values()))
    columns = "estimate - accuracy", "its mean size", "accuracy - undamaged"
    heading(f"Rule {given.rule}, means in points", "damage", *columns)
    for damage, pairs in found.items():
        estimate, accuracy = np.transpose(pairs)
        lost = np.mean(accuracy - np.transpose(found["none"])[1])
        comparable = "" if damage in ("none", "labels that drift") else f"{lost:+.2f}"
        gaps = estimate - accuracy
        row(damage, f"{gaps.mean():+.2f}", f"{np.abs(gaps).mean():.2f}", comparable)


if __name__ == "__main__":
    main()
