"""Made-up tables with a rare class, with growing noise, and with local structure."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from knn_dask.engine.view import View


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


def houses(seed, rows):
    """Prices with a part that models learn, and a part of each street that only neighbours know."""
    random = np.random.default_rng(seed)
    streets = np.random.default_rng(0).uniform(0, 1, (150, 3))
    east, north, premium = streets[random.integers(0, len(streets), rows)].T
    X = pd.DataFrame(
        {
            "area": random.uniform(50, 150, rows).round(),
            "east": east + random.normal(0, 0.002, rows),
            "north": north + random.normal(0, 0.002, rows),
            "kind": random.choice(["flat", "house"], rows),
        }
    )
    price = X["area"] * np.where(X["kind"] == "house", 3, 2) + 100 * premium
    return X, (price + random.normal(0, 3, rows)).rename("price")


def with_rule(estimator, **settings):
    """A copy whose rows have the weights that a test needs, whatever fitting chose."""
    model = estimator.model_
    (view,) = model.views
    (member,) = view.members
    member = replace(member, rule=replace(member.rule, **settings))
    view = View.build(model.rows, model.layout, view.index.space, model.target, [member])
    changed = copy(estimator)
    changed.model_ = replace(model, views=[view])
    return changed
