"""Scoring every k from one search for each fold, and choosing the best."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.parallel.collections import computed, require_same_order
from knn_dask.rules.base import Rule
from knn_dask.rules.registry import make_rule, name_of
from knn_dask.validation import splits
from knn_dask.validation.checks import evident_task
from knn_dask.validation.duplicates import duplicate_notes
from knn_dask.validation.measures import MEASURES, Scored, check_scoring, scorings
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import Fold, Split

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROGRESS_LABEL = "Sweeping k"
#: Scores this close, relative to their size, are tied: sums of the same terms in another order.
TIE_TOLERANCE = 1e-12
#: The geometric rule's second pass reads a whole class for each of a query's 100 neighbours.
#: Where a sample is allowed, it is cut to about this many (query, row) pairs.
MAX_SECOND_PASS_PAIRS = 5_000_000
MIN_SECOND_PASS_QUERIES = 500


@dataclass(frozen=True, repr=False)
class Sweep:
    """The scores of one rule at every k.

    Attributes
    ----------
    scores : DataFrame of shape (n_ks, 3)
        Indexed by k: accuracy, balanced_accuracy (both 0 to 1) and brier; or rmse, mae and r2.
    scoring : str
        The column that chooses `best_k`.
    method : str
        How the rows were held out.
    notes : sequence of str
        Warnings about the scores.
    settings : mapping
        The best values of the rule's parameters that were searched.
    searched : DataFrame or None
        Every combination that was searched, with its best k and its scores at that k.
    baseline : mapping
        The scores of always predicting the commonest class, or the mean.

    Examples
    --------
    >>> sweep = sweep_k([[0], [1], [2], [7], [8], [9]], list("aaabbb"), k_max=2)
    >>> sweep.best_k, sweep.scores["accuracy"].tolist()
    (1, [1.0, 1.0])
    """

    scores: pd.DataFrame
    scoring: str
    method: str
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    searched: pd.DataFrame | None = None
    baseline: Mapping[str, float] = field(default_factory=dict)

    @property
    def merit(self) -> pd.Series:
        """The `scoring` column, signed so that higher is better."""
        return self.scores[self.scoring] * MEASURES[self.scoring].sign

    @property
    def best_k(self) -> int:
        """The smallest k with the top score."""
        return int(self.scores.index[_first_best(self.merit.to_numpy())])

    def __repr__(self) -> str:
        score = self.scores.loc[self.best_k, self.scoring]
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return (
            f"Sweep(best_k={self.best_k}{settings}, {self.scoring}={score:.4f}, "
            f"k={self.scores.index[0]}..{self.scores.index[-1]}, {self.method})"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the scores against k."""
        from matplotlib.ticker import MaxNLocator

        from knn_dask.common.plotting import ACCENT, INK, SECONDARY, axes_or_new

        ax = axes_or_new(ax)
        chosen = MEASURES[self.scoring]
        same_unit = [name for name in self.scores if MEASURES[name].unit == chosen.unit]
        others = [name for name in same_unit if chosen.unit and name != self.scoring]
        for name in [*others, self.scoring]:
            colour = ACCENT if name == self.scoring else SECONDARY
            ax.plot(chosen.factor * self.scores[name], color=colour, label=MEASURES[name].noun)
        best = chosen.factor * self.scores.loc[self.best_k, self.scoring]
        ax.plot([self.best_k], [best], "o", color=INK, label=f"best: k = {self.best_k}")
        direction = " (lower is better)" if chosen.lower_is_better else ""
        ylabel = f"Score ({chosen.unit})" if chosen.unit else chosen.title + direction
        ax.set(xlabel="k", ylabel=ylabel)
        ax.set_title(f"Score against k ({self.method})", loc="left")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        return ax


def sweep_k(
    X: Any,
    y: Any,
    k_max: int = 100,
    cv: Any = "loo",
    scale: str | None = "minmax",
    rule: str = "knn",
    metric: str = "euclidean",
    *,
    scoring: str | None = None,
    class_weight: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    task: str | None = None,
    max_queries: int | None = None,
    **settings: Any,
) -> Sweep:
    """Score every k from 1 to `k_max`, exactly as separate fits would, from one search per fold.

    Parameters
    ----------
    X : array or DataFrame of shape (n_rows, n_columns), or its Dask form
    y : array-like of shape (n_rows,)
    k_max : int, default=100
        The largest k. It is reduced to what the folds allow.
    cv : "loo", int or scikit-learn splitter, default="loo"
        A number of folds is stratified and shuffled with seed 0. Where leave-one-out would leak a
        row's label, group or future, "loo" means ten folds.
    scale : {"minmax", "standard", "rank", None}, default="minmax"
    rule : str, default="knn"
        A rule's name, such as "knn", "majority" or "fuzzy-keller".
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    scoring : {"accuracy", "balanced_accuracy", "brier", "rmse", "mae", "r2"}, optional
        The measure that chooses the best k. By default "accuracy", or "rmse" in regression.
    class_weight : "balanced" or dict, optional
        Weights the votes, and the rows in the scores.
    sample_weight : array-like of shape (n_rows,), optional
        Weights the votes, and the rows in the scores.
    groups : array-like of shape (n_rows,), optional
        Rows of one group are never used to predict each other.
    time : array-like of shape (n_rows,), optional
        Each fold is then predicted from the rows before it.
    task : {"classification", "regression"}, optional
        By default, regression if y cannot be classes.
    max_queries : int, optional
        Score a sample of at most this many rows. All rows remain neighbours.
    **settings
        The rule's parameters. A list of values is searched: ``p=[1, 2, 3]``.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> from knn_dask import read_table, sweep_k
    >>> wine = read_table("data/samples/wine.csv")
    >>> sweep_k(wine.iloc[:, :-1], wine.iloc[:, -1], k_max=20).scores.shape
    (20, 3)
    """
    require_count("k_max", k_max)
    sweeper = Sweeper(range(1, k_max + 1), cv, scale, metric, scoring, class_weight, max_queries)
    require_same_order(X, y, sample_weight, groups, time)
    y = computed(y)
    task = task or evident_task(y)
    dataset = Dataset.from_table(X, y, task=task, weights=sample_weight, groups=groups, time=time)
    result = sweeper.report(dataset, rule, settings)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


class Tuning(NamedTuple):
    """A sweep, with the best member and its merit when each selection fold is left out."""

    sweep: Sweep
    fold_members: Sequence[Member]
    fold_merits: FloatArray


@dataclass(frozen=True)
class Sweeper:
    """How rules are scored. The fields are those of `sweep_k`; `ks` ascend."""

    ks: Sequence[int] = range(1, 101)
    cv: Any = "loo"
    scale: str | None = "minmax"
    metric: str = "euclidean"
    scoring: str | None = None
    class_weight: Any = None
    max_queries: int | None = None

    def __post_init__(self) -> None:
        if self.scoring is not None:
            check_scoring(self.scoring)
        require_count("k", self.ks[0] if self.ks else 0)
        if self.max_queries is not None:
            require_count("The sample", self.max_queries)

    def sweep(self, dataset: Dataset, rules: Sequence[Rule]) -> list[Sweep]:
        """Return each rule's sweep. The rules share the folds, and each fold's search."""
        return [tuning.sweep for tuning in self.tune(dataset, rules)]

    def search(self, dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Tuning:
        """Grid-search the `settings` that are lists, and return the best combination's tuning."""
        lists = {n: list(v) for n, v in settings.items() if np.ndim(np.array(v, object)) == 1}
        grid = [dict(zip(lists, one, strict=True)) for one in itertools.product(*lists.values())]
        if not grid:
            raise InputError("A list of values to search must not be empty.")
        tunings = self.tune(dataset, [make_rule(rule, **{**settings, **one}) for one in grid])
        return _best_of(tunings, grid) if lists else tunings[0]

    def report(self, dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Sweep:
        """Return a sweep to show to the user, with the constant answer's scores and warnings."""
        sweep = self.search(dataset, rule, settings).sweep
        notes = duplicate_notes(dataset) if dataset.metadata.groups is None else []
        return replace(sweep, notes=[*sweep.notes, *notes], baseline=_constant_scores(dataset))

    def tune(self, dataset: Dataset, rules: Sequence[Rule]) -> list[Tuning]:
        """Tune k for each rule. Marked duplicates never predict each other, in any row order."""
        self.check(dataset, rules)
        if len(dataset) < 2:
            raise InputError("Choosing k needs at least 2 rows, but there is 1 sample.")
        split = self.split(dataset, rules)
        sizes = [self.sample_size(len(dataset), rule) for rule in rules]
        tunings: dict[Rule, Tuning] = {}
        for size in set(sizes):
            batch = [rule for rule, own in zip(rules, sizes, strict=True) if own == size]
            found = self._tune(dataset, batch, split.sampled(dataset, size))
            tunings.update(zip(batch, found, strict=True))
        return [tunings[rule] for rule in rules]

    def check(self, dataset: Dataset, rules: Sequence[Rule]) -> None:
        check_scoring(self.scoring or dataset.target.scoring, dataset.target.task)
        for rule in rules:
            if rule.needs_classes and not dataset.target.n_classes:
                raise InputError(
                    f"The rule {name_of(rule)!r} needs classes, but the target is a number to "
                    "predict: choose auto, knn or kriging, or treat the task as classification."
                )
            rule.check(self.metric)

    def split(self, dataset: Dataset, rules: Sequence[Rule]) -> Split:
        if not (isinstance(self.cv, str) and self.cv == "loo"):
            return splits.given_split(dataset, self.cv)
        if splits.may_leave_out(dataset) and not any(rule.learns_from_labels for rule in rules):
            return splits.leave_one_out(dataset)
        if dataset.duplicate_groups is None:
            return splits.given_split(dataset, splits.DEFAULT_FOLDS)
        return splits.held_out_split(dataset)

    def sample_size(self, rows: int, rule: Rule) -> int:
        if self.max_queries is not None and rule.needs_second_pass:
            affordable = max(MAX_SECOND_PASS_PAIRS // rows, MIN_SECOND_PASS_QUERIES)
            return min(rows, self.max_queries, affordable)
        return min(rows, self.max_queries or rows)

    def scorer(self, dataset: Dataset, split: Split, fold: Fold, label: str) -> Scorer:
        """Return a fold's scorer, with the scaling and class weights of its training rows."""
        training = dataset.where(fold.train).with_class_weight(self.class_weight)
        index = training.indexed(self.scale, self.metric)
        queries = dataset.where(fold.test)
        if split.sampling_weights is not None:
            queries = queries.with_weights(split.weights(dataset)[fold.test])
        return Scorer(index, queries.rows, fold.leave_out, label)

    def _tune(self, dataset: Dataset, rules: Sequence[Rule], split: Split) -> list[Tuning]:
        rows = min((fold.train.sum() - fold.leave_out for fold in split.folds), default=0)
        ks = list(itertools.takewhile(lambda k: k <= rows, self.ks))
        if not ks:
            raise InputError(f"k={self.ks[0]} is more than the {rows} rows that a fold trains on.")
        picklable = replace(self, cv=None)  # a splitter may not pickle
        rules_at_ks = [RuleAtKs(rule, ks) for rule in rules]
        score = partial(picklable._score, rules_at_ks, replace(split, folds=()))
        results = dataset.map_tasks(score, dataset, split.folds, PROGRESS_LABEL)
        scores, sums = zip(*results, strict=True)
        scoring = self.scoring or dataset.target.scoring
        folds = int(self.cv) if isinstance(self.cv, Integral) else 2
        notes = rare_class_notes(dataset, folds)
        target = dataset.with_class_weight(self.class_weight).target
        measures = scorings(target.task)
        tunings = []
        for rule, mean, by_fold in zip(rules, np.mean(scores, 0), np.sum(sums, 0), strict=True):
            frame = pd.DataFrame(mean, pd.Index(ks, name="k"), list(measures))
            others = target.totals(by_fold.sum(axis=0) - by_fold)
            merits = MEASURES[scoring].sign * measures[scoring](others)
            members = [Member(rule, ks[_first_best(merit)]) for merit in merits]
            sweep = Sweep(frame, scoring, split.method, notes)
            tunings.append(Tuning(sweep, members, merits.max(axis=1)))
        return tunings

    def _score(
        self, rules_at_ks: Sequence[RuleAtKs], split: Split, dataset: Dataset, fold: Fold
    ) -> tuple[FloatArray, FloatArray]:
        """Return a fold's scores, (rules, ks, measures), and sums by rule and selection fold."""
        scorer = self.scorer(dataset, split, fold, PROGRESS_LABEL)
        sums = np.array(scorer.loss_sums(rules_at_ks))
        totals = scorer.index.target.totals(sums.sum(axis=1))
        scores = [measure(totals) for measure in scorings(dataset.target.task).values()]
        return np.stack(scores, axis=-1), sums


def rare_class_notes(dataset: Dataset, min_rows: int) -> list[str]:
    """Return a note that names the classes with fewer than `min_rows` rows, if there are any."""
    if not dataset.target.n_classes:
        return []
    counts = dataset.class_counts
    rare = dataset.classes[(counts > 0) & (counts < min_rows)].tolist()
    if not rare:
        return []
    return [f"Too rare to be scored well, with fewer than {min_rows} rows: class {listed(rare)}."]


def _constant_scores(dataset: Dataset) -> dict[str, float]:
    """Score the constant answer. Rows with one label have one loss, so it is computed once."""
    labels, inverse = np.unique(dataset.labels, return_inverse=True)
    answer = dataset.target.constant_answer(dataset.labels, dataset.metadata.weights)
    answers = np.tile(answer, (len(labels), 1))
    weights = np.bincount(inverse, dataset.weights).astype(float)
    totals = Scored(dataset.target, labels, answers, weights).totals
    return {name: float(score(totals)) for name, score in scorings(dataset.target.task).items()}


def _best_of(tunings: Sequence[Tuning], grid: Sequence[Mapping[str, Any]]) -> Tuning:
    sweeps = [tuning.sweep for tuning in tunings]
    best = _first_best(np.array([sweep.merit.max() for sweep in sweeps]))
    searched = pd.DataFrame(
        {**point, "k": sweep.best_k, **sweep.scores.loc[sweep.best_k]}
        for point, sweep in zip(grid, sweeps, strict=True)
    )
    merits = np.array([tuning.fold_merits for tuning in tunings]).T
    members = [tunings[_first_best(merit)].fold_members[i] for i, merit in enumerate(merits)]
    sweep = replace(sweeps[best], settings=grid[best], searched=searched)
    return Tuning(sweep, members, merits.max(axis=1))


def _first_best(merits: FloatArray) -> int:
    """Return the index of the first merit that ties with the highest."""
    top = merits.max()
    return int(np.argmax(merits >= top - TIE_TOLERANCE * abs(top)))
