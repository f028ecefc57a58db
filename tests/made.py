"""Small seeded tables, among them the kinds that break k-NN tools."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

seeds = st.integers(0, 2**32 - 1)


def labels(rng, rows, classes=3):
    """Labels among which every class occurs."""
    return rng.permutation(np.arange(rows) % classes)


def gaussian(seed, rows=60, columns=3, queries=8):
    rng = np.random.default_rng(seed)
    y = labels(rng, rows)
    X = rng.normal(size=(rows, columns)) + 0.7 * y[:, None]
    return X, y, rng.normal(size=(queries, columns)) + 0.7


def lattice(seed, rows=40, columns=3, queries=8):
    """Few whole values: ties and duplicates everywhere, and no constant column."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, (rows, columns)).astype(float)
    X[0], X[1] = -1, 1
    return X, labels(rng, rows), rng.integers(-2, 3, (queries, columns)).astype(float)


def mixed(seed, rows=90, queries=20):
    """A DataFrame with ties, duplicates, gaps and categories; some queries' are unseen."""
    rng = np.random.default_rng(seed)
    size = rows + queries
    frame = pd.DataFrame(
        {
            "count": rng.choice([0, 1, 2, 5, np.nan], size),
            "colour": pd.Series(rng.choice(["red", "green", None], size), dtype=object),
            "length": rng.normal(size=size).round(1) * rng.integers(0, 2, size),
        }
    )
    frame.loc[size - 3 :, "colour"] = "blue"
    y = np.where(rng.random(size) < 0.7, (frame["count"] > 1) + (frame["length"] > 0) * 1, 2)
    return frame[:rows], np.array(["a", "b", "c"])[y[:rows]], frame[rows:]


tables = st.builds(lambda make, seed: make(seed), st.sampled_from([gaussian, lattice]), seeds)
