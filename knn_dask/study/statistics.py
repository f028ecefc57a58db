"""Whether rules differ by more than chance. Every function takes scores where higher is better."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Floats = NDArray[np.float64]
Alternative = Literal["two-sided", "greater"]

ALPHA = 0.05
# Equal accuracies summed in another order differ in their last bits, and must still tie.
_DECIMALS = 10


class Test(NamedTuple):
    """A test statistic and its p-value."""

    statistic: float
    p: float


PairedTest = Callable[[Floats, Alternative], Test]
PAIR_COLUMNS = [
    *("rule", "against", "wins", "ties", "losses"),
    *("mean_gain", "median_gain", "statistic", "p", "p_holm"),
]


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """Each column's rank within a row (1 is best, ties share), averaged; by rank, then score."""
    ranks = scores.round(_DECIMALS).rank(axis=1, ascending=False)
    by_score = scores.mean().round(_DECIMALS).sort_values(ascending=False, kind="stable").index
    return ranks.mean()[by_score].sort_values(kind="stable")


def friedman(scores: pd.DataFrame) -> Test | None:
    """Test that all columns rank alike (the geometric paper's Eq. 11, corrected for ties).

    Returns None with fewer than three columns or two rows, where it has nothing to add.
    """
    if scores.shape[0] < 2 or scores.shape[1] < 3:
        return None
    rounded = scores.round(_DECIMALS)
    if (rounded.nunique(axis=1) == 1).all():
        return Test(0.0, 1.0)
    return Test(*map(float, stats.friedmanchisquare(*rounded.to_numpy().T)))


def wilcoxon(gains: Floats, alternative: Alternative = "two-sided") -> Test:
    """The signed-rank test. The statistic is W-, the rank sum of the losses; ties are dropped."""
    gains = np.round(gains, _DECIMALS)
    gains = gains[gains != 0]
    if not len(gains):
        return Test(0.0, 1.0)
    losses = stats.rankdata(np.abs(gains))[gains < 0].sum()
    return Test(float(losses), float(stats.wilcoxon(gains, alternative=alternative).pvalue))


def corrected_t(gains: Floats, alternative: Alternative, test_per_train_row: float) -> Test:
    """Nadeau and Bengio's t-test for the folds of one data set.

    Folds share training rows, so the plain t-test and the signed-rank test see differences that
    are not there; the second term of the variance allows for the overlap.
    """
    if len(gains) < 2:
        return Test(np.nan, np.nan)
    if not gains.any():
        return Test(0.0, 1.0)
    variance = np.var(gains, ddof=1) * (1 / len(gains) + test_per_train_row)
    with np.errstate(divide="ignore"):
        t = float(np.mean(gains) / np.sqrt(variance))
    student = stats.t(len(gains) - 1)
    return Test(t, float(student.sf(t) if alternative == "greater" else 2 * student.sf(abs(t))))


def holm(p_values: ArrayLike) -> Floats:
    """Adjust p-values so that the chance of any false finding stays under the level."""
    p = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def compare_pairs(
    scores: pd.DataFrame, control: str | None = None, test: PairedTest = wilcoxon
) -> pd.DataFrame:
    """Wins, ties, losses, gains and tests of ``rule`` over ``against``, one row a pair.

    Without a control every pair is tested two-sided. With one, only the claim that the control
    is better than each other rule is tested, one-sided: the side is never read off the data.
    """
    rules = list(mean_ranks(scores).index)
    if control is None:
        pairs = list(combinations(rules, 2))
    else:
        pairs = [(control, other) for other in rules if other != control]
    rows = []
    for rule, against in pairs:
        gains = (scores[rule] - scores[against]).round(_DECIMALS).to_numpy()
        record = (np.sum(gains > 0), np.sum(gains == 0), np.sum(gains < 0))
        result = test(gains, "two-sided" if control is None else "greater")
        rows.append((rule, against, *record, np.mean(gains), np.median(gains), *result))
    table = pd.DataFrame(rows, columns=PAIR_COLUMNS[:-1])
    return table.assign(p_holm=holm(table["p"]))


def indistinguishable_runs(ranked: Sequence[str], pairs: pd.DataFrame) -> list[tuple[int, int]]:
    """First and last places of each longest run of ranked rules among which no pair differs."""
    differing = pairs[pairs["p_holm"] < ALPHA]
    differ = set(map(frozenset, zip(differing["rule"], differing["against"], strict=True)))
    runs: list[tuple[int, int]] = []
    for first in range(len(ranked)):
        last = first
        while last + 1 < len(ranked) and not any(
            frozenset((rule, ranked[last + 1])) in differ for rule in ranked[first : last + 1]
        ):
            last += 1
        if last > first and (not runs or last > runs[-1][1]):
            runs.append((first, last))
    return runs
