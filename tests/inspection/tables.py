"""Made-up tables with a rare class, and with noise that grows along a column."""

import numpy as np
import pandas as pd


def loans(seed, rows):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.lognormal(10.5, 0.4, rows).round(2),
            "debt": random.uniform(0, 1, rows).round(4),
            "purpose": random.choice(["car", "home", "study"], rows),
        }
    )
    risk = 0.5 * X["debt"] ** 6
    return X, pd.Series(np.where(random.random(rows) < risk, "default", "paid"), name="outcome")


def prices(seed, rows):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(0, 1, (rows, 2)), columns=["size", "age"])
    return X, (10 * X["size"] + random.normal(0, 0.2 + 2 * X["size"])).rename("price")
