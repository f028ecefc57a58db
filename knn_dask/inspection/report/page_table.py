"""The tables of the page about a model."""

from typing import NamedTuple

from knn_dask.common.wording import amount


class PageTable(NamedTuple):
    """A table whose first `n_text_columns` hold text, and whose others hold numbers."""

    header: list[str]
    rows: list[list[str]]
    n_text_columns: int = 1


def number_range(low: float, high: float) -> str:
    """Format two ends, with more digits if rounding would hide that they differ."""
    if low == high:
        return amount(low)
    if amount(low) == amount(high):
        return f"{low:,.15g} to {high:,.15g}"
    return f"{amount(low)} to {amount(high)}"
