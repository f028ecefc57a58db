"""Writes the made-up loans in data/loans, which nightly.toml and the manual use.

python jobs/nightly_tables.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parents[1] / "data" / "loans"
HISTORY, SETTLED, APPLICATIONS = 2000, 200, 400


def loans(rows):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "loan": [f"L{10_000 + number}" for number in range(rows)],
            "amount": random.lognormal(9.2, 0.6, rows).round(-2).astype(int),
            "income": random.lognormal(10.7, 0.4, rows).round(-2).astype(int),
            "years_employed": random.geometric(0.15, rows) - 1,
            "late_payments": random.poisson(0.5, rows),
            "purpose": random.choice(["car", "home", "study", "business"], rows),
        }
    )
    log_odds = (
        1.6 * np.log(table["amount"] / table["income"])
        + 0.9 * table["late_payments"]
        - 0.12 * table["years_employed"]
        + 0.9 * (table["purpose"] == "business")
        - 1.6
    )
    defaults = random.logistic(size=rows) < log_odds
    return table.assign(outcome=np.where(defaults, "default", "repaid"))


def main():
    table = loans(HISTORY + SETTLED + APPLICATIONS)
    FOLDER.mkdir(exist_ok=True)
    table[:HISTORY].to_csv(FOLDER / "history.csv", index=False)
    table[HISTORY:-APPLICATIONS].to_csv(FOLDER / "settled.csv", index=False)
    applications = table[-APPLICATIONS:].drop(columns="outcome").astype({"income": object})
    applications.loc[applications.index[17], "income"] = "ask employer"
    applications.to_csv(FOLDER / "applications.csv", index=False)


if __name__ == "__main__":
    main()
