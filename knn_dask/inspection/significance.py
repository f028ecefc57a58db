"""Whether new rows differ from earlier ones by more than chance."""

from math import exp, lgamma

#: The chance of a false alarm that one check of one batch may have.
FALSE_ALARM_RATE = 1e-4


def hypergeometric_probability(
    new_hits: float, new_rows: float, old_hits: float, old_rows: float
) -> float:
    """The chance that the hits fall into two samples like this, if both are drawn alike.

    Far from the expected counts it is close to the p-value of Fisher's exact test.
    """
    return exp(
        _log_binomial(new_rows, new_hits)
        + _log_binomial(old_rows, old_hits)
        - _log_binomial(new_rows + old_rows, new_hits + old_hits)
    )


def _log_binomial(n: float, k: float) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
