"""The result of a study, from which its tables, figures and report are made."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed
from knn_dask.inspection.report.plots import confusion_matrix
from knn_dask.study import figures
from knn_dask.study.comparison import Comparison, compare, mean_by_dataset
from knn_dask.study.scoring import score_columns
from knn_dask.validation.measures import MEASURES, Scored, measure_named, measures_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES_IN_REPR = ("accuracy", "kappa", "brier", "rmse", "mae", "r2")
TIMES = ("fit_seconds", "predict_seconds")


@dataclass(frozen=True, repr=False)
class Study:
    """Scores of every rule on every fold of every data set.

    `evaluate` returns it. A *cell* is one rule on one fold of one data set.

    Attributes
    ----------
    scores : DataFrame
        One row for each cell (``dataset``, ``rule``, ``fold``): the measures, the times, the ``k``
        used, the rule's own estimate and, if the cell failed, its ``error``.
    curves : DataFrame
        ``accuracy`` or ``r2`` at each ``k`` inside the training folds, averaged over them.
    confusion : DataFrame
        The number of test ``rows`` for each ``actual`` and ``predicted`` class.
    datasets : DataFrame
        One row for each data set: its size and notes, or the ``error`` that kept it out.
    protocol : str
        The splitting, in words.
    settings : dict
        Each rule's estimator and parameters, as text.
    measure : str
        What the rules are ranked by.
    control : str or None
        The rule that was claimed beforehand to be best.
    resumed : int
        The number of cells taken from an interrupted run.
    answers : dict
        In a study of one data set, each rule's predictions for a sample of the test rows.

    Examples
    --------
    >>> from knn_dask import evaluate
    >>> study = evaluate("data/samples/iris.csv", ["sklearn-knn", "bayes"])
    >>> study.table("kappa").shape
    (1, 2)
    >>> len(study.compare("brier").pairs)
    1
    """

    scores: pd.DataFrame
    curves: pd.DataFrame
    confusion: pd.DataFrame
    datasets: pd.DataFrame
    protocol: str
    settings: dict[str, str] = field(default_factory=dict)
    measure: str = "accuracy"
    control: str | None = None
    resumed: int = 0
    answers: dict[str, Scored] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return MEASURES[self.measure].task

    def __repr__(self) -> str:
        summary = self.summary.filter(["mean_rank", *_MEASURES_IN_REPR, *TIMES])
        head = f"Study of {self.extent} ({self.protocol})"
        return "\n".join([head, summary.to_string(float_format="{:.4f}".format), *self.cautions])

    @property
    def extent(self) -> str:
        """The size of the study, in words."""
        names = self.scores["dataset"].unique()
        data = names[0] if len(names) == 1 else counted(len(names), "data set")
        return f"{counted(self.scores['rule'].nunique(), 'rule')} on {data}"

    def table(self, column: str | None = None) -> pd.DataFrame:
        """A column of `scores` averaged over folds, as data sets by rules; NaN if a fold failed."""
        return mean_by_dataset(self.scores, column or self.measure)

    def compare(self, measure: str | None = None, control: str | None = None) -> Comparison:
        """Rank and test the rules; two-sided unless ``control`` names the one claimed best."""
        check_control(control, list(self.scores["rule"].unique()))
        check_measure(measure or self.measure, self.task)
        return compare(self.scores, measure or self.measure, control)

    @cached_property
    def comparison(self) -> Comparison:
        """The comparison by the study's own `measure` and `control`."""
        return self.compare(self.measure, self.control)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each rule, best first: mean rank, mean scores and median times.

        Every figure is taken over the same data sets as the ranks.
        """
        compared = self.comparison
        kept = self.scores["fold" if compared.over_folds else "dataset"].isin(compared.scores.index)
        cells, scores = self.scores[kept], score_columns(self.task)
        means = cells.groupby(["rule", "dataset"])[scores].mean().groupby("rule").mean()
        # Medians, since the first cell in each process also pays for loading compiled code.
        summary = means.join(cells.groupby("rule")[list(TIMES)].median())
        summary.insert(0, "mean_rank", compared.ranks)
        return summary.reindex(compared.ranks.index).rename_axis("rule")

    @property
    def baseline(self) -> str | None:
        """In regression on one data set: what always answering the mean scores, as a sentence."""
        summary = self.summary
        if "baseline_rmse" not in summary or summary.empty or not self.comparison.over_folds:
            return None
        scores = summary.iloc[0]
        shown = (
            f"{one.noun} {one.show(scores[f'baseline_{name}'])}"
            for name, one in measures_of(self.task).items()
        )
        return f"Always answering the mean gives {', '.join(shown)}."

    @property
    def failures(self) -> pd.DataFrame:
        """The data sets that could not be used, then the cells that failed, with the reasons."""
        failed = [table[table["error"].notna()] for table in (self.datasets, self.scores)]
        columns = ["dataset", "rule", "fold", "error"]
        types = {"dataset": "string", "rule": "string", "fold": "Int64", "error": "string"}
        parts = [table.reindex(columns=columns).astype(types) for table in failed]
        return pd.concat(parts, ignore_index=True)

    @property
    def cautions(self) -> list[str]:
        """What a reader must know before trusting the ranks, in sentences."""
        compared, notes = self.comparison, []
        if unread := self.datasets["error"].count():
            notes.append(f"{counted(unread, 'data set')} could not be used.")
        if failed := self.scores["error"].count():
            notes.append(f"{failed:,} of {counted(len(self.scores), 'cell')} failed.")
        if compared.scores.empty:
            return [*notes, f"No {compared.unit} has a score for every rule: nothing is ranked."]
        if compared.unranked:
            notes.append(f"Not ranked, for lack of a score: {listed(compared.unranked)}.")
        if compared.left_out:
            notes.append(
                f"{counted(len(compared.left_out), compared.unit)} without a score for every rule "
                f"left out of all means, ranks and tests: {listed(compared.left_out)}."
            )
        families = self.datasets.set_index("dataset")["family"].dropna()
        related = families[families.index.isin(compared.scores.index)].duplicated().sum()
        if related and not compared.over_folds:
            notes.append(
                f"{counted(related, 'data set')} of a family already counted: "
                "the tests take data sets as independent, so their p-values are optimistic."
            )
        return notes

    def plot_ranks(self) -> Figure:
        """The critical-difference diagram; its bars always rest on two-sided tests of all pairs."""
        compared = self.compare() if self.control else self.comparison
        return figures.critical_difference(compared.ranks, compared.pairs)

    def plot_scores(self) -> Figure:
        """The spread of each rule over the folds, or of its gap to the best over the data sets."""
        return figures.spread(self.comparison)

    def plot_k(self) -> Figure:
        """The score against k inside the training folds, for the rules that chose their k."""
        return figures.score_against_k(self.curves)

    def plot_confusion(self, rule: str | None = None, dataset: str | None = None) -> Figure:
        """The confusion matrix over all test folds; by default the best rule's on the first set."""
        rule = rule or self.summary.index[0]
        dataset = dataset or self.scores["dataset"].iloc[0]
        counts = self.confusion.query("rule == @rule and dataset == @dataset")
        if counts.empty:
            raise InputError(f"The study has no predictions of {rule!r} on {dataset!r}.")
        return confusion_matrix(counts)


def check_measure(measure: str, task: str) -> None:
    if measure_named(measure).task != task:
        choices = ", ".join(measures_of(task))
        raise InputError(f"This study is of {task}, so its measure must be one of {choices}.")


def check_control(control: str | None, rules: list[str]) -> None:
    if control is not None and control not in rules:
        raise InputError(f"--control {control!r} must be one of the rules: {', '.join(rules)}.")
