"""Scoring every k from one search a fold, and choosing among them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.rules.base import Rule
from knn_dask.rules.registry import make_rule, name_of
from knn_dask.validation import splits
from knn_dask.validation.copies import flattery_notes
from knn_dask.validation.measures import MEASURES, Scored, check_scoring, scorings
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import Fold, Split
from knn_dask.validation.sweep_result import Sweep, first_best

_LABEL = "Sweeping k"
#: The geometric rule reads a whole class for each of a query's 100 neighbours. Where a sample
#: is allowed, it is cut to about this many (query, row) pairs.
_SURVEYED_PAIRS, _FEWEST_SURVEYED = 5_000_000, 500


class Tuning(NamedTuple):
    """A sweep, with what would have been chosen without each part of the scored rows."""

    sweep: Sweep
    without_part: Sequence[Member]
    merit_without_part: FloatArray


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
        """Each rule's sweep. All share each fold's search, and so the same folds."""
        return [tuning.sweep for tuning in self.tune(dataset, rules)]

    def search(self, dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Tuning:
        """For the best combination of `settings`, any of which may be a list."""
        lists = {n: list(v) for n, v in settings.items() if np.ndim(np.array(v, object)) == 1}
        grid = [dict(zip(lists, one, strict=True)) for one in itertools.product(*lists.values())]
        if not grid:
            raise InputError("A list of values to search must not be empty.")
        tunings = self.tune(dataset, [make_rule(rule, **{**settings, **one}) for one in grid])
        return _best_of(tunings, grid) if lists else tunings[0]

    def report(self, dataset: Dataset, rule: str, settings: Mapping[str, Any]) -> Sweep:
        """A sweep for its own sake, which says if copies flatter it."""
        sweep = self.search(dataset, rule, settings).sweep
        flattered = flattery_notes(dataset) if dataset.metadata.groups is None else []
        return replace(sweep, notes=[*sweep.notes, *flattered], baseline=_baseline(dataset))

    def tune(self, dataset: Dataset, rules: Sequence[Rule]) -> list[Tuning]:
        """If the data set's copies are marked, they are kept apart, and order plays no part."""
        self.check(dataset, rules)
        if len(dataset) < 2:
            raise InputError("Choosing k needs at least 2 rows, but there is 1 sample.")
        split = self.split(dataset, rules)
        sizes = [self.sample_size(len(dataset), rule) for rule in rules]
        tunings: dict[Rule, Tuning] = {}
        for size in set(sizes):
            alike = [rule for rule, own in zip(rules, sizes, strict=True) if own == size]
            found = self._tune(dataset, alike, split.sampled(dataset, size))
            tunings.update(zip(alike, found, strict=True))
        return [tunings[rule] for rule in rules]

    def check(self, dataset: Dataset, rules: Sequence[Rule]) -> None:
        check_scoring(self.scoring or dataset.target.scoring, dataset.target.task)
        for rule in rules:
            check_task(rule, dataset.target.n_classes > 0)
            rule.check(self.metric, dataset.sharded)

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
            return min(rows, self.max_queries, max(_SURVEYED_PAIRS // rows, _FEWEST_SURVEYED))
        return min(rows, self.max_queries or rows)

    def scorer(self, dataset: Dataset, split: Split, fold: Fold, label: str) -> Scorer:
        """For one fold, with the scaling and the class weights of its training rows."""
        training = dataset.where(fold.train).with_class_weight(self.class_weight)
        index = training.indexed(self.scale, self.metric)
        return Scorer(index, split.queries(dataset, fold).rows, fold.leave_out, label)

    def _tune(self, dataset: Dataset, rules: Sequence[Rule], split: Split) -> list[Tuning]:
        rows = min((fold.train.sum() - fold.leave_out for fold in split.folds), default=0)
        ks = list(itertools.takewhile(lambda k: k <= rows, self.ks))
        if not ks:
            raise InputError(f"k={self.ks[0]} is more than the {rows} rows that a fold trains on.")
        sendable = replace(self, cv=None)  # a splitter may not pickle
        trials = [RuleAtKs(rule, ks) for rule in rules]
        score = partial(sendable._score, trials, replace(split, folds=()))
        scores, sums = zip(*dataset.map_tasks(score, dataset, split.folds, _LABEL), strict=True)
        scoring = self.scoring or dataset.target.scoring
        folds = int(self.cv) if isinstance(self.cv, Integral) else 2
        notes = rare_class_notes(dataset, folds)
        target = dataset.with_class_weight(self.class_weight).target
        measures = scorings(target.task)
        tunings = []
        for rule, mean, by_part in zip(rules, np.mean(scores, 0), np.sum(sums, 0), strict=True):
            frame = pd.DataFrame(mean, pd.Index(ks, name="k"), list(measures))
            others = target.totals(by_part.sum(axis=0) - by_part)
            merits = MEASURES[scoring].sign * measures[scoring](others)
            members = [Member(rule, ks[first_best(merit)]) for merit in merits]
            sweep = Sweep(frame, scoring, split.method, notes)
            tunings.append(Tuning(sweep, members, merits.max(axis=1)))
        return tunings

    def _score(
        self, trials: Sequence[RuleAtKs], split: Split, dataset: Dataset, fold: Fold
    ) -> tuple[FloatArray, FloatArray]:
        """One fold's scores, (rules, ks, measures), and its sums, (rules, parts, ks, ...)."""
        scorer = self.scorer(dataset, split, fold, _LABEL)
        sums = np.array(scorer.loss_sums(trials))
        totals = scorer.index.target.totals(sums.sum(axis=1))
        scores = [measure(totals) for measure in scorings(dataset.target.task).values()]
        return np.stack(scores, axis=-1), sums


def check_task(rule: Rule, has_classes: bool) -> None:
    if rule.needs_classes and not has_classes:
        raise InputError(
            f"The rule {name_of(rule)!r} needs classes, but the target is a number to predict: "
            "choose auto, knn or kriging, or treat the task as classification."
        )


def rare_class_notes(dataset: Dataset, least: int) -> list[str]:
    """A sentence that names the classes with fewer than `least` rows, if there are any."""
    if not dataset.target.n_classes:
        return []
    counts = dataset.class_counts
    rare = dataset.classes[(counts > 0) & (counts < least)].tolist()
    if not rare:
        return []
    return [f"Too rare to be scored well, with fewer than {least} rows: class {listed(rare)}."]


def _baseline(dataset: Dataset) -> dict[str, float]:
    """Rows with one label have one loss, so each label is scored once."""
    labels, place = np.unique(dataset.labels, return_inverse=True)
    answer = dataset.target.constant_answer(dataset.labels, dataset.metadata.weights)
    answers = np.tile(answer, (len(labels), 1))
    totals = Scored(
        dataset.target, labels, answers, np.bincount(place, dataset.weights).astype(float)
    ).totals
    return {name: float(score(totals)) for name, score in scorings(dataset.target.task).items()}


def _best_of(tunings: Sequence[Tuning], grid: Sequence[Mapping[str, Any]]) -> Tuning:
    sweeps = [tuning.sweep for tuning in tunings]
    best = first_best(np.array([sweep.merit.max() for sweep in sweeps]))
    searched = pd.DataFrame(
        {**point, "k": sweep.best_k, **sweep.scores.loc[sweep.best_k]}
        for point, sweep in zip(grid, sweeps, strict=True)
    )
    merits = np.array([tuning.merit_without_part for tuning in tunings]).T
    members = [tunings[first_best(merit)].without_part[part] for part, merit in enumerate(merits)]
    sweep = replace(sweeps[best], settings=grid[best], searched=searched)
    return Tuning(sweep, members, merits.max(axis=1))
