"""The kinds of model, with settings for a table's size."""

from dataclasses import replace

import numpy as np

from knn_dask.learners.network.training import Training
from knn_dask.learners.trees.boosting import Boosting

#: The learners' settings suit this many rows, and grow or shrink from there.
_TYPICAL_ROWS = 10_000
#: Trees of one cut add up to a curve for each column.
CURVES = Boosting("curves", leaves=2, rate=0.4, least_rows=5, feature_share=0.3)


def trees_for(rows: int) -> tuple[Boosting, ...]:
    """Large tables get larger trees. Very large and very small ones get longer steps."""
    size = rows / _TYPICAL_ROWS
    leaves = int(np.clip(28 * size**0.55, 12, 255))
    haste = float(np.clip(max(size**0.15, size**-0.2), 1, 2))
    least_rows = float(np.clip(15 * size**0.5, 2, 15))
    trees = Boosting("trees", leaves, 0.07 * haste, least_rows)
    return (
        replace(trees, name="small trees", leaves=leaves // 4, rate=0.13 * haste),
        trees,
        replace(trees, name="random trees", rate=0.11 * haste, random_cuts=True),
    )


def networks_for(rows: int) -> tuple[Training, Training, Training]:
    """One settles into fine detail, one's long steps keep it from learning noise, one is plain."""
    size = rows / _TYPICAL_ROWS
    steps = int(np.clip(1000 * size**0.6, 400, 6000))
    calm = max(size, 1) ** -0.25
    steady = Training(
        "steady network",
        rate=0.025 * calm,
        decay=0.03,
        step_gain=0.35,
        column_cost=1.0,
        layers=2,
        width=96 if size > 20 else 64,
        batch=int(np.clip(256 * size**0.4, 128, 1024)),
        most_steps=steps,
    )
    restless = replace(
        steady,
        name="restless network",
        rate=0.05 * calm,
        decay=0.1 * calm,
        step_gain=0.25,
        column_cost=5.0,
        layers=3,
    )
    smooth = replace(
        steady,
        name="smooth network",
        rate=0.015,
        decay=0.2 * calm,
        step_gain=0.15,
        column_cost=10.0,
        layers=1,
        width=64,
        most_steps=steps // 2,
    )
    return steady, restless, smooth
