"""Rules set against each other on one measure."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from knn_dask.study.statistics import (
    PairedTest,
    Test,
    compare_pairs,
    corrected_t,
    friedman,
    mean_ranks,
    wilcoxon,
)
from knn_dask.validation.measures import measure_named


@dataclass(frozen=True)
class Comparison:
    """Ranks and tests over the data sets of a study or, if it has only one, over its folds.

    Attributes:
        scores: What was compared, one column a rule. It has no gaps: a data set on which any rule
            failed is left out for all, or a rule would profit by failing on the hard ones.
        ranks: Mean rank of each rule, best first.
        pairs: Wins, ties, losses, gains (positive is better, whatever the measure) and p-values.
        left_out, unranked: The data sets (or folds) and the rules that ``scores`` lacks.
    """

    measure: str
    control: str | None
    over_folds: bool
    scores: pd.DataFrame
    ranks: pd.Series
    friedman: Test | None
    pairs: pd.DataFrame
    left_out: list[str]
    unranked: list[str]

    def __repr__(self) -> str:
        pairs = self.pairs.to_string(index=False, float_format="{:.4g}".format)
        return f"Comparison of {self.measure} over {len(self.scores)} {self.unit}s\n{pairs}"

    @property
    def unit(self) -> str:
        """What one row of ``scores`` is."""
        return "fold" if self.over_folds else "data set"


def mean_by_dataset(cells: pd.DataFrame, column: str) -> pd.DataFrame:
    """Mean over folds, data sets by rules; NaN where any fold failed, not the mean of the rest."""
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
        overlap = cells["test_rows"].sum() / cells["train_rows"].sum()
        test = partial(corrected_t, test_per_train_row=overlap)
    else:
        table = mean_by_dataset(cells, measure)
    # A rule with no score at all is set aside first, or it would take every row with it.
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
