"""The size of a regression model's prediction intervals.

The share of held-out rows that they cover is left out: those rows set the limits, so it would
match the coverage whatever happens to new rows.
"""

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.wording import amount
from knn_dask.engine.model import Model
from knn_dask.inspection.conformal import ResidualQuantiles, calibration_sets, possible_range
from knn_dask.inspection.report.page_table import PageTable, number_range

COVERAGES = (0.5, 0.8, 0.9, 0.95)
#: The quantiles of the held-out predictions whose bounds are shown.
EXAMPLE_QUANTILES = {"Small": 0.1, "Middling": 0.5, "Large": 0.9}
#: An example has the median disagreement of the rows within so much of its quantile.
QUANTILE_MARGIN = 0.05


def interval_table(model: Model) -> PageTable:
    """A row for each coverage. The model must have neighbourhoods.

    Of two calibration sets it describes that for later rows, as the scores on the page do.
    """
    _, [(held_out, neighborhoods), *_] = calibration_sets(model)
    predictions = held_out.answers[neighborhoods.subset, 0]
    disagreement = neighborhoods.disagreement
    examples, example_disagreement = _examples(predictions, disagreement)
    lowest, highest = possible_range(model)
    rows = []
    for coverage in COVERAGES:
        quantiles = ResidualQuantiles.fit(held_out, neighborhoods, coverage)
        if np.isinf(quantiles.limits).any():
            cells = ["too few rows", *["unbounded"] * len(examples)]
        else:
            widths = np.diff(quantiles.bounds(predictions, disagreement).clip(lowest, highest))
            example_bounds = quantiles.bounds(examples, example_disagreement).clip(lowest, highest)
            cells = [amount(float(np.median(widths)))]
            cells += [number_range(low, high) for low, high in example_bounds]
        rows.append([f"{coverage:.0%}", *cells])
    titles = [
        f"{size} prediction: {amount(example)}"
        for size, example in zip(EXAMPLE_QUANTILES, examples, strict=True)
    ]
    return PageTable(["Coverage", "Median width", *titles], rows)


def _examples(predictions: FloatArray, disagreement: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The predictions at `EXAMPLE_QUANTILES`, and the disagreement that is typical near each."""
    examples, typical = [], []
    for quantile in EXAMPLE_QUANTILES.values():
        window = [quantile - QUANTILE_MARGIN, quantile, quantile + QUANTILE_MARGIN]
        low, example, high = np.quantile(predictions, window, method="nearest")
        examples.append(example)
        typical.append(np.median(disagreement[(low <= predictions) & (predictions <= high)]))
    return np.array(examples), np.array(typical)
