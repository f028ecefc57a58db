"""Ranking the rules of a study, and testing whether they differ by more than chance.

Except in `compare`, higher scores are better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from knn_dask.common.arrays import FloatArray
from knn_dask.validation.measures import measure_named

Alternative = Literal["two-sided", "greater"]

#: The significance level.
ALPHA = 0.05
# Equal accuracies summed in another order differ in their last bits, and must still tie.
_DECIMALS = 10


class HypothesisTest(NamedTuple):
    statistic: float
    p: float


PairedTest = Callable[[FloatArray, Alternative], HypothesisTest]
_PAIR_COLUMNS = [
    *("rule", "against", "wins", "ties", "losses"),
    *("mean_gain", "median_gain", "statistic", "p"),
]


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    """Each column's mean rank over the rows (1 is best), sorted by rank and then by score."""
    ranks = scores.round(_DECIMALS).rank(axis=1, ascending=False)
    by_score = scores.mean().round(_DECIMALS).sort_values(ascending=False, kind="stable").index
    return ranks.mean()[by_score].sort_values(kind="stable")


def friedman(scores: pd.DataFrame) -> HypothesisTest | None:
    """Test that all columns rank alike (the geometric paper's Eq. 11, corrected for ties).

    Returns None with fewer than three columns or two rows, where it has nothing to add.
    """
    if scores.shape[0] < 2 or scores.shape[1] < 3:
        return None
    rounded = scores.round(_DECIMALS)
    if (rounded.nunique(axis=1) == 1).all():
        return HypothesisTest(0.0, 1.0)
    return HypothesisTest(*map(float, stats.friedmanchisquare(*rounded.to_numpy().T)))


def wilcoxon(gains: FloatArray, alternative: Alternative = "two-sided") -> HypothesisTest:
    """The signed-rank test. The statistic is W-, the rank sum of the losses; ties are dropped."""
    gains = np.round(gains, _DECIMALS)
    gains = gains[gains != 0]
    if not len(gains):
        return HypothesisTest(0.0, 1.0)
    losses = stats.rankdata(np.abs(gains))[gains < 0].sum()
    return HypothesisTest(
        float(losses), float(stats.wilcoxon(gains, alternative=alternative).pvalue)
    )


def corrected_t(
    gains: FloatArray, alternative: Alternative, test_per_train_row: float
) -> HypothesisTest:
    """Nadeau and Bengio's t-test for the folds of one data set.

    Folds share training rows, so the plain t-test and the signed-rank test find false
    differences. The second term of the variance corrects for the overlap.
    """
    if len(gains) < 2:
        return HypothesisTest(np.nan, np.nan)
    if not gains.any():
        return HypothesisTest(0.0, 1.0)
    variance = np.var(gains, ddof=1) * (1 / len(gains) + test_per_train_row)
    with np.errstate(divide="ignore"):
        t = float(np.mean(gains) / np.sqrt(variance))
    student = stats.t(len(gains) - 1)
    return HypothesisTest(
        t, float(student.sf(t) if alternative == "greater" else 2 * student.sf(abs(t)))
    )


def holm(p_values: ArrayLike) -> FloatArray:
    """Adjust p-values by Holm's method, which controls the family-wise error rate."""
    p = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def compare_pairs(
    scores: pd.DataFrame, control: str | None = None, test: PairedTest = wilcoxon
) -> pd.DataFrame:
    """Wins, ties, losses, gains and tests of ``rule`` over ``against``, one row for each pair.

    Without a control every pair is tested two-sided. With one, only the claim that the control
    is better than each other rule is tested, one-sided: the direction never depends on the data.
    """
    rules = list(mean_ranks(scores).index)
    if control is None:
        pairs = list(combinations(rules, 2))
    else:
        pairs = [(control, other) for other in rules if other != control]
    rows = []
    for rule, against in pairs:
        gains = (scores[rule] - scores[against]).round(_DECIMALS).to_numpy()
        wins_ties_losses = (np.sum(gains > 0), np.sum(gains == 0), np.sum(gains < 0))
        result = test(gains, "two-sided" if control is None else "greater")
        rows.append((rule, against, *wins_ties_losses, np.mean(gains), np.median(gains), *result))
    table = pd.DataFrame(rows, columns=_PAIR_COLUMNS)
    return table.assign(p_holm=holm(table["p"]))


def indistinguishable_runs(ranked: Sequence[str], pairs: pd.DataFrame) -> list[tuple[int, int]]:
    """The first and last position of each maximal run of ranked rules where no pair differs."""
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


@dataclass(frozen=True)
class Comparison:
    """Ranks and tests over the data sets of a study or, if it has only one, over its folds."""

    measure: str
    control: str | None
    over_folds: bool
    #: One column for each rule, with no missing values. A data set on which any rule failed is
    #: left out for all, or a rule would gain by failing on the hard ones.
    scores: pd.DataFrame
    #: The mean rank of each rule, best first.
    ranks: pd.Series
    friedman: HypothesisTest | None
    #: Wins, ties, losses, gains (positive is better, whatever the measure) and p-values.
    pairs: pd.DataFrame
    #: The data sets, or folds, that `scores` lacks.
    left_out: list[str]
    #: The rules that `scores` lacks.
    unranked: list[str]

    def __repr__(self) -> str:
        pairs = self.pairs.to_string(index=False, float_format="{:.4g}".format)
        return f"Comparison of {self.measure} over {len(self.scores)} {self.unit}s\n{pairs}"

    @property
    def unit(self) -> str:
        """What one row of ``scores`` is."""
        return "fold" if self.over_folds else "data set"


def mean_by_dataset(cells: pd.DataFrame, column: str) -> pd.DataFrame:
    """The mean over folds, as a table of data sets by rules. It is NaN where any fold failed."""
    folds = cells.groupby(["dataset", "rule"], sort=False)
    means = folds[column].mean().where(folds["error"].count() == 0).unstack()
    return means.reindex(index=cells["dataset"].unique(), columns=cells["rule"].unique())


def compare(cells: pd.DataFrame, measure: str, control: str | None) -> Comparison:
    """Compare the rules of a per-fold score table."""
    sign = -1 if measure_named(measure).lower_is_better else 1
    over_folds = cells["dataset"].nunique() == 1
    test: PairedTest = wilcoxon
    if over_folds:
        table = cells.pivot(index="fold", columns="rule", values=measure)[cells["rule"].unique()]
        ratio = cells["test_rows"].sum() / cells["train_rows"].sum()
        test = partial(corrected_t, test_per_train_row=ratio)
    else:
        table = mean_by_dataset(cells, measure)
    # Drop a rule with no score at all first, or every row would be dropped because of it.
    scores = table.dropna(axis=1, how="all").dropna()
    if scores.empty:
        scores = table.iloc[:0, :0]
    tested = sign * scores if control is None or control in scores else scores.iloc[:, :0]
    return Comparison(
        measure=measure,
        control=control,
        over_folds=over_folds,
        scores=scores,
        ranks=mean_ranks(sign * scores),
        friedman=None if over_folds else friedman(sign * scores),
        pairs=compare_pairs(tested, control, test),
        left_out=[str(name) for name in table.index if name not in scores.index],
        unranked=[rule for rule in table if rule not in scores],
    )
