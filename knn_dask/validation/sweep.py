"""Scoring every k from one search a fold."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Flags, Floats, Ints
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.data.targets.classes import class_weights
from knn_dask.engine.dataset import Dataset
from knn_dask.rules.base import Rule
from knn_dask.rules.registry import make_rule
from knn_dask.validation.scoring import MEASURES, check_scoring, score_rules
from knn_dask.validation.splits import DEFAULT_FOLDS, rare_class_notes, splits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Scores this close are equal: they are sums of the same terms in another order.
_SAME_SCORE = 1e-12
_LABEL = "Sweeping k"
#: The geometric rule reads a whole class for each of a query's 100 neighbours. Where a sample
#: is allowed, it is cut to about this many (query, row) pairs.
_SURVEYED_PAIRS, _FEWEST_SURVEYED = 5_000_000, 500


@dataclass(frozen=True, repr=False)
class Sweep:
    """The scores of one rule at every k.

    Attributes:
        scores: Indexed by k: accuracy, balanced_accuracy (both 0 to 1) and brier.
        scoring: The column that chooses `best_k`.
        method: How the rows were held out.
        settings: The rule's parameters, where several were searched: the best of them.
        searched: Every combination that was searched, with its best k and scores there.
    """

    scores: pd.DataFrame
    scoring: str
    method: str
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    searched: pd.DataFrame | None = None

    @property
    def merit(self) -> pd.Series:
        """The score that chooses, signed so that higher is better."""
        return self.scores[self.scoring] * (-1 if self.scoring == "brier" else 1)

    @property
    def best_k(self) -> int:
        """The smallest k with the top score."""
        return int((self.merit >= self.merit.max() - _SAME_SCORE).idxmax())

    def __repr__(self) -> str:
        score = self.scores.loc[self.best_k, self.scoring]
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return (
            f"Sweep(best_k={self.best_k}{settings}, {self.scoring}={score:.4f}, "
            f"k={self.scores.index[0]}..{self.scores.index[-1]}, {self.method})"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the scores against k."""
        from knn_dask.common.plotting import draw_sweep

        return draw_sweep(self.scores, self.best_k, self.scoring, self.method, ax)


@dataclass(frozen=True)
class Sweeper:
    """How rules are scored. The fields are those of `sweep_k`; `ks` ascend."""

    ks: Sequence[int] = range(1, 101)
    cv: Any = "loo"
    scale: str | None = "minmax"
    metric: str = "euclidean"
    scoring: str = "accuracy"
    class_weight: Any = None
    max_queries: int | None = None

    def __post_init__(self) -> None:
        check_scoring(self.scoring)
        require_count("k", self.ks[0] if self.ks else 0)
        if self.max_queries is not None:
            require_count("The sample", self.max_queries)

    def sweep(self, dataset: Dataset, rules: Sequence[Rule], groups: Any = None) -> list[Sweep]:
        """Each rule's sweep. All share each fold's search, and so the same folds."""
        for rule in rules:
            rule.check(self.metric, dataset.sharded)
        if len(dataset) < 2:
            raise InputError("Choosing k needs at least 2 rows, but there is 1 sample.")
        sizes = [self._sample_size(len(dataset), rule) for rule in rules]
        sweeps: dict[Rule, Sweep] = {}
        for size in set(sizes):
            alike = [rule for rule, own in zip(rules, sizes, strict=True) if own == size]
            found = self._sweep(dataset, alike, groups, dataset.sample(size))
            sweeps.update(zip(alike, found, strict=True))
        return [sweeps[rule] for rule in rules]

    def _sample_size(self, rows: int, rule: Rule) -> int:
        if self.max_queries is not None and rule.surveys:
            return min(rows, self.max_queries, max(_SURVEYED_PAIRS // rows, _FEWEST_SURVEYED))
        return min(rows, self.max_queries or rows)

    def _sweep(
        self, dataset: Dataset, rules: Sequence[Rule], groups: Any, sample: Flags
    ) -> list[Sweep]:
        cv = self.cv
        if isinstance(cv, str) and cv == "loo":
            honest = groups is None and not any(rule.learns_from_labels for rule in rules)
            cv = None if honest else DEFAULT_FOLDS
        if cv is None:
            ks, method = self._ks_within(len(dataset) - 1), "leave-one-out"
            scores = self._score(rules, ks, dataset, (None, sample))
        else:
            folds = [(a, b & sample) for a, b in splits(dataset, cv, groups) if (b & sample).any()]
            ks = self._ks_within(min((int(train.sum()) for train, _ in folds), default=0))
            method = f"{len(folds)} folds" + (" of groups" if groups is not None else "")
            score = partial(replace(self, cv=None)._score, rules, ks)  # a splitter may not pickle
            scores = np.mean(dataset.spread(score, dataset, folds, _LABEL), axis=0)
        method += "" if sample.all() else f", {sample.sum():,} sampled rows"
        notes = rare_class_notes(dataset, int(cv) if isinstance(cv, Integral) else 2)
        frames = (pd.DataFrame(one, pd.Index(ks, name="k"), MEASURES) for one in scores)
        return [Sweep(frame, self.scoring, method, notes) for frame in frames]

    def search(
        self, dataset: Dataset, rule: str, settings: Mapping[str, Any], groups: Any = None
    ) -> Sweep:
        """The sweep of the best combination of `settings`, any of which may be a list."""
        lists = {n: list(v) for n, v in settings.items() if np.ndim(np.array(v, object)) == 1}
        grid = [dict(zip(lists, one, strict=True)) for one in itertools.product(*lists.values())]
        if not grid:
            raise InputError("A list of values to search must not be empty.")
        sweeps = self.sweep(dataset, [make_rule(rule, **{**settings, **g}) for g in grid], groups)
        if not lists:
            return sweeps[0]
        merits = np.array([sweep.merit.max() for sweep in sweeps])
        best = int(np.argmax(merits >= merits.max() - _SAME_SCORE))
        searched = pd.DataFrame(
            {**point, "k": sweep.best_k, **sweep.scores.loc[sweep.best_k]}
            for point, sweep in zip(grid, sweeps, strict=True)
        )
        chosen = sweeps[best]
        return Sweep(chosen.scores, self.scoring, chosen.method, chosen.notes, grid[best], searched)

    def _ks_within(self, rows: int) -> Ints:
        ks = np.array(list(itertools.takewhile(lambda k: k <= rows, self.ks)), np.int64)
        if not len(ks):
            raise InputError(f"k={self.ks[0]} is more than the {rows} rows that a fold trains on.")
        return ks

    def _score(
        self, rules: Sequence[Rule], ks: Ints, dataset: Dataset, fold: tuple[Flags | None, Flags]
    ) -> Floats:
        """One fold's scores. With no training flags, by leave-one-out."""
        train, test = fold
        training = dataset if train is None else dataset.where(train)
        weights = class_weights(self.class_weight, dataset.classes, training.class_counts)
        reference, scored = training.indexed(self.scale, self.metric), dataset.where(test)
        return score_rules(reference, rules, ks, scored, weights, train is None, _LABEL)


def sweep_k(
    X: Any,
    y: Any,
    k_max: int = 100,
    cv: Any = "loo",
    scale: str | None = "minmax",
    rule: str = "knn",
    metric: str = "euclidean",
    *,
    scoring: str = "accuracy",
    class_weight: Any = None,
    groups: Any = None,
    max_queries: int | None = None,
    **settings: Any,
) -> Sweep:
    """Score every k from 1 to `k_max`, exactly as separate fits would, from one search a fold.

    Args:
        X, y: An array or DataFrame of shape (rows, columns), or its Dask form, and the labels.
        k_max: The largest k, cut to what the folds allow.
        cv: "loo", a number of folds (stratified, shuffled, seed 0) or a scikit-learn splitter.
            Where leave-one-out would leak a row's label or group, "loo" means ten folds.
        scale: "minmax", "standard", "rank" or None.
        rule: A rule's name, such as "knn", "majority" or "fuzzy-keller".
        metric: "euclidean", "manhattan" or "cosine".
        scoring: "accuracy", "balanced_accuracy" or "brier": what chooses the best k.
        class_weight: None, "balanced" or a dict. Weights the votes, and the rows in the scores.
        groups: A group for each row. Rows of one group never score each other.
        max_queries: Score a sample of at most this many rows. All rows remain neighbours.
        settings: The rule's parameters. A list of values is searched: ``p=[1, 2, 3]``.
    """
    require_count("k_max", k_max)
    sweeper = Sweeper(range(1, k_max + 1), cv, scale, metric, scoring, class_weight, max_queries)
    result = sweeper.search(Dataset.of(X, y), rule, settings, groups)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result
