"""How much the automatic rule's rows help, and whether a person would accept them.

python jobs/benchmarks/comparables.py --data FOLDER [--seeds 3] [--uncut]

FOLDER holds modern/. Each figure is the range over some random splits.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from modern import estimator, split
from sklearn.inspection import permutation_importance
from timing import hardware, heading, row

from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, predict_rows

TABLES = {
    "covertype": "classification",
    "eye_movements": "classification",
    "hotel_bookings": "classification",
    "california_housing": "regression",
}
N_SHOWN = 5
MAX_LISTED = 64
KM_PER_DEGREE = 111.2
MILE_KM = 1.609
N_PERMUTED_ROWS = 2000
N_HELD_HOUSES = 20


def fitted(folder, table, task, seed, uncut):
    X, y, test_X, test_y = split(pd.read_parquet(folder / f"{table}.parquet"), uncut, seed)
    return estimator("normal", task).fit(X, y), X, test_X, test_y


def help_of_rows(model, X, y):
    """The share of the baseline's error that the rows remove, and of their weight that is shown."""
    queries = encode(model.model_.schema, X)
    answer = predict_rows(model.model_, queries, Outputs(n_heaviest=MAX_LISTED))
    if "proba" in answer:
        truth = y[:, None] == model.classes_
        ratio = np.sum((answer["proba"] - truth) ** 2) / np.sum((answer["baseline"] - truth) ** 2)
    else:
        errors = answer["prediction"] - y, answer["baseline"][:, 0] - y
        ratio = np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])
    weights = answer["neighbor_weight"][answer["neighbor_weight"][:, 0] > 0]
    return 1 - ratio, np.mean(weights[:, :N_SHOWN].sum(axis=1) / weights.sum(axis=1))


def fairness(model, X, queries):
    """The shares of the houses shown that are fair, and that are over 5 km away."""
    shown = X.iloc[model.kneighbors(queries, N_SHOWN, return_distance=False).ravel()]
    asked = queries.iloc[np.repeat(np.arange(len(queries)), N_SHOWN)]
    north, east, area = (
        shown[c].to_numpy() - asked[c].to_numpy() for c in ("lat", "long", "sqft_living")
    )
    km = KM_PER_DEGREE * np.hypot(north, east * np.cos(np.radians(asked["lat"].to_numpy())))
    is_fair = (km <= MILE_KM) & (np.abs(area) <= 0.25 * asked["sqft_living"].to_numpy())
    return is_fair.mean(), np.mean(km > 5)


def shared_importance(model, X, y):
    """The mass that the importances share with permutation importance on fresh rows."""
    X, y = X[:N_PERMUTED_ROWS], y[:N_PERMUTED_ROWS]

    def score(model, X, y):
        if not hasattr(model, "classes_"):
            return -np.mean((model.predict(X) - y) ** 2)
        return np.log(model.predict_proba(X)[y[:, None] == model.classes_]).mean()

    added = permutation_importance(model, X, y, scoring=score, n_repeats=2, random_state=0)
    fresh = added.importances_mean.clip(0)
    return np.minimum(model.feature_importances_, fresh / fresh.sum()).sum()


def example_house(folder):
    """The README's explanation: the first of some held-out houses."""
    X = pd.read_parquet(folder / "king_county.parquet")
    y = X.pop("target")
    model = estimator("normal", "regression").fit(X[N_HELD_HOUSES:], y[N_HELD_HOUSES:])
    print(f"\nSold for {y[0]:,.0f}. The rows cut the error by {model.neighbor_gain_:.1%}.")
    shown = model.explain(X[:1])
    columns = ["baseline", "answer", "query_sqft_living", "neighbor_sqft_living", "label"]
    print(shown[[*columns, "adjusted", "weight", "adjusted_for"]].round(2).to_string())


def ranges(figures):
    return [f"{column.min():.1%} to {column.max():.1%}" for column in np.transpose(figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--uncut", action="store_true")
    parser.add_argument("--importances", action="store_true", help="on every modern table")
    given = parser.parse_args()
    folder, seeds = given.data / "modern", range(given.seeds)
    print(hardware())
    if given.importances:
        heading("Importances", "table", "mass shared with fresh rows")
        shares = []
        for task in ("classification", "regression"):
            for file in pd.read_csv(folder / f"{task}.csv")["file"]:
                model, _, X, y = fitted(folder, Path(file).stem, task, 0, given.uncut)
                shares.append(shared_importance(model, X, y))
                row(Path(file).stem, f"{shares[-1]:.0%}")
        row("mean", f"{np.mean(shares):.1%}")
        return
    heading("The rows' help", "table", "error cut", "weight in the five shown")
    for table, task in TABLES.items():
        fits = (fitted(folder, table, task, seed, given.uncut) for seed in seeds)
        row(table, *ranges([help_of_rows(model, X, y) for model, _, X, y in fits]))
    heading("The five houses shown", "table", "fair", "over 5 km away")
    fits = (fitted(folder, "king_county", "regression", seed, given.uncut) for seed in seeds)
    row("king_county", *ranges([fairness(model, X, queries) for model, X, queries, _ in fits]))
    example_house(folder)


if __name__ == "__main__":
    main()
