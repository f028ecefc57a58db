"""Model selection: scoring each view's votes on held-out rows, and blending the best."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from knn_dask.auto.baseline import fit_baseline
from knn_dask.auto.effort import FitPlan
from knn_dask.auto.views import VIEW_SPEC_BY_NAME, Family, ScaledSample, ViewInputs
from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import HeldOut
from knn_dask.rules.base import one_hot
from knn_dask.rules.kriging import Kriging
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target
from knn_dask.validation.estimate import held_out_rows, max_held_out_rows
from knn_dask.validation.scoring import N_SELECTION_FOLDS, Scorer
from knn_dask.validation.splits import Fold, Split, distinct_rows, held_out_split, may_leave_out

#: Pulls the weights towards equal ones, the more so the fewer the rows.
SHRINKAGE = 15.0
MIN_MEMBER_WEIGHT = 0.03
#: From this many rows on, each view must save `FitPlan.min_gain` of the loss, and without a
#: baseline at most a third of the rows are scored.
LARGE_TABLE = 8_000
#: With a baseline the candidates differ less, so every row is scored up to this many.
ALL_SCORED_UP_TO = 20_000
#: From this many rows on, half of them are enough to learn a view from.
MIN_ROWS_FOR_TWO_FOLDS = 3_000
N_FOLDS = 4
N_GROUP_FOLDS = 5
#: These bound the sample that views are learned from.
MIN_SAMPLED_ROWS = 1000
MAX_SAMPLED_ROWS = 30_000
MAX_SAMPLED_CELLS = 5_000_000
MIN_SAMPLED_PER_CLASS = 20
#: Every candidate's answers are kept for the scored rows, so many classes mean fewer of them.
MAX_SCORED_CELLS = 300_000
MIN_SCORED_ROWS = 400
FRUGAL_SCORED_ROWS = 4000


def selection_split(dataset: Dataset, plan: FitPlan) -> Split:
    """Folds over all the rows of a small table, or one held-out sample of a large one."""
    if not may_leave_out(dataset):
        return held_out_split(dataset, N_GROUP_FOLDS)
    distinct = distinct_rows(dataset)
    rows = int(distinct.sum())
    if rows < (ALL_SCORED_UP_TO if plan.learners else LARGE_TABLE):
        halves = plan.learners and rows >= MIN_ROWS_FOR_TWO_FOLDS
        folds = held_out_split(dataset, 2 if halves else N_FOLDS).folds
        return Split([fold._replace(leave_out=True) for fold in folds], "held-out rows")
    scored = dataset.sample(min(_max_scored_rows(dataset, plan), rows // 3), seed=1, among=distinct)
    return Split([Fold(~scored, scored, leave_out=True)], "held-out rows")


def _max_scored_rows(dataset: Dataset, plan: FitPlan) -> int:
    affordable = max(MAX_SCORED_CELLS // dataset.target.width, MIN_SCORED_ROWS)
    return min(FRUGAL_SCORED_ROWS if plan.frugal else max_held_out_rows(dataset.target), affordable)


class ViewCandidates(NamedTuple):
    """One view's candidate members that may still be chosen, and their held-out answers."""

    name: str
    candidates: list[Member]
    #: The family of each candidate. A family is one vote at different settings.
    family: IntArray
    held_out: HeldOut  # its answers are (rows, candidates, width)
    #: The space that was learned for the first fold.
    space: Space


@dataclass(frozen=True)
class ViewEvaluator:
    """Learns views and scores their votes, all on the same folds."""

    dataset: Dataset
    #: The positions of the rows that views are learned from.
    sample: IntArray
    inputs: ViewInputs
    split: Split
    with_kriging: bool

    def learn(self, name: str, allowed: BoolArray) -> Space:
        """Learn a view from the labels of the `allowed` rows only."""
        rows = np.flatnonzero(allowed[self.sample])
        if len(rows) < 2:
            return replace(VIEW_SPEC_BY_NAME["plain"].learn(self.inputs, rows), name=name)
        return VIEW_SPEC_BY_NAME[name].learn(self.inputs, self._sampled_by_weight(rows))

    def run(self, name: str) -> ViewCandidates:
        """Score every vote in a view, on rows whose labels the view was not learned from."""
        families = self._families(name)
        votes = [vote for family in families for vote in family]
        spaces: list[Space] = []
        answers: list[FloatArray] = []
        index = None
        for fold in self.split.folds:
            if index is None or VIEW_SPEC_BY_NAME[name].by_fold or not fold.leave_out:
                spaces.append(self.learn(name, fold.train))
                searched = self.dataset if fold.leave_out else self.dataset.where(fold.train)
                (index,) = searched.build_indexes(spaces[-1:], self.inputs.baseline_steps)
                index = index.persisted()
            scorer = Scorer(index, self.dataset.where(fold.test).rows, fold.leave_out)
            answers.append(np.hstack(scorer.answers(votes)))
        held_out = held_out_rows(self.dataset, self.split, np.concatenate(answers))
        candidates = [Member(rule, k) for rule, ks in votes for k in ks]
        sizes = [sum(len(ks) for _, ks in family) for family in families]
        family = np.repeat(np.arange(len(families)), sizes)
        loss = _error_products(held_out, self.dataset.target).diagonal(axis1=1, axis2=2)
        # Keep each family's best on all the rows, and its best without each part of them.
        kept = np.unique([_best_per_family(family, loss.sum(axis=0) - part) for part in (0, *loss)])
        held_out = replace(held_out, answers=held_out.answers[:, kept])
        candidates = [candidates[i] for i in kept]
        return ViewCandidates(name, candidates, family[kept], held_out, spaces[0])

    def _families(self, name: str) -> list[Family]:
        families = VIEW_SPEC_BY_NAME[name].votes(self.inputs)
        if self.with_kriging:
            return families
        return [family for family in families if not isinstance(family[0].rule, Kriging)]

    def _sampled_by_weight(self, rows: IntArray) -> IntArray:
        """Keep a row of less than the mean weight with a probability in proportion to it."""
        weights = self.dataset.weights[self.sample[rows]]
        drawn = rows[np.random.default_rng(0).random(len(rows)) * weights.mean() < weights]
        return drawn if len(drawn) >= 2 else rows


def make_evaluator(dataset: Dataset, whole: Split, plan: FitPlan, single: bool) -> ViewEvaluator:
    """Sample the rows that views are learned from, scale them, and fit the baseline."""
    split = whole.sampled(dataset, _max_scored_rows(dataset, plan)) if whole.folds else whole
    size = int(np.clip(MAX_SAMPLED_CELLS // dataset.rows.width, MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS))
    chosen = dataset.sample(
        size, min_per_stratum=MIN_SAMPLED_PER_CLASS, among=distinct_rows(dataset)
    )
    sample = dataset.in_hash_order(chosen)
    rows = dataset.rows.take(sample)
    in_strata = replace(rows, label=dataset.strata[sample])
    standard, normal = ScaledSample.fit_scalings(in_strata, dataset.schema.levels, len(dataset))
    baseline = fit_baseline(dataset, _baseline_rows(dataset, split), rows, plan)
    inputs = ViewInputs(standard, normal, baseline, plan.rounds)
    return ViewEvaluator(dataset, sample, inputs, split, with_kriging=not (single or plan.frugal))


def _baseline_rows(dataset: Dataset, split: Split) -> BoolArray:
    """The rows that the baseline may learn from. Cross-fitting stops all leaks but the future's."""
    time = dataset.metadata.time
    if not split.folds:
        return np.zeros(len(dataset), bool)
    if time is None:
        return np.ones(len(dataset), bool)
    return np.asarray(time < time[split.scored].min())


@dataclass(frozen=True)
class Blend:
    """Convex weights for candidates, chosen by their held-out answers."""

    #: Its answers are (rows, candidates, width).
    held_out: HeldOut
    target: Target
    #: The view and the family of each candidate. A family is one vote in one view, at several k.
    view: IntArray
    family: IntArray
    #: The share of the loss that a view must save to be worth its search.
    min_gain: float
    #: Choose one candidate only.
    single: bool

    @classmethod
    def from_views(
        cls, views: list[tuple[HeldOut, IntArray]], target: Target, min_gain: float, single: bool
    ) -> Self:
        """Join each view's answers for the same rows, and the families of its candidates."""
        held_outs, families = zip(*views, strict=True)
        view = np.repeat(np.arange(len(views)), list(map(len, families)))
        pairs = np.column_stack([view, np.concatenate(families)])
        family = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        held_out = replace(held_outs[0], answers=np.hstack([one.answers for one in held_outs]))
        return cls(held_out, target, view, family, min_gain, single)

    @cached_property
    def _products(self) -> FloatArray:
        return _error_products(self.held_out, self.target)

    def weights(self) -> FloatArray:
        """The weight of each candidate, chosen on all the scored rows."""
        return self._choose(self._products.sum(axis=0))

    def cross_validated(self) -> FloatArray:
        """Each row's blended answer, under weights that were chosen without that row."""
        total = self._products.sum(axis=0)
        blended = np.empty(self.held_out.answers.shape[::2])
        for part, own in enumerate(self._products):
            blended[part::N_SELECTION_FOLDS] = (
                self._choose(total - own) @ self.held_out.answers[part::N_SELECTION_FOLDS]
            )
        return blended

    def _choose(self, products: FloatArray) -> FloatArray:
        """Blend the best of each family, then drop the views that gain less than `min_gain`."""
        loss = np.diag(products)
        if self.single:
            return one_hot(np.array([loss.astype(np.float32).argmin()]), len(loss)).ravel()
        usable = _best_per_family(self.family, loss)
        weights = self._least_loss(products, usable)
        while self.min_gain and len(views := np.unique(self.view[weights > 0])) > 1:
            fewer = [usable[np.isin(self.view[usable], views[views != view])] for view in views]
            reduced = [self._least_loss(products, candidates) for candidates in fewer]
            best = min(reduced, key=lambda w: w @ products @ w)
            if best @ products @ best > (1 + self.min_gain) * (weights @ products @ weights):
                break
            weights = best
        weights[weights < min(MIN_MEMBER_WEIGHT, weights.max())] = 0
        return weights / float(weights.sum())

    def _least_loss(self, products: FloatArray, usable: IntArray) -> FloatArray:
        """The convex weights on the `usable` candidates with the least penalised loss."""
        gram = products[np.ix_(usable, usable)]
        shrinkage = SHRINKAGE * np.diag(gram).min() / len(self.held_out.labels)
        ridge = shrinkage + 1e-9 * np.trace(gram) + 1e-12
        factor = np.linalg.cholesky(gram + ridge * np.eye(len(usable)))
        solution, _ = nnls(factor.T, np.linalg.solve(factor, np.ones(len(usable))), maxiter=1000)
        weights = np.zeros(len(products))
        weights[usable] = solution / solution.sum()
        return weights


def _error_products(held_out: HeldOut, target: Target) -> FloatArray:
    """Weighted inner products of the candidates' errors: (PARTS, candidates, candidates).

    The answers are (rows, candidates, width). The products are scaled to a mean loss of 1.
    """
    roots = np.sqrt(held_out.weights * target.label_weights(held_out.labels))
    products = []
    for part in range(N_SELECTION_FOLDS):
        rows = slice(part, None, N_SELECTION_FOLDS)
        by_candidate = held_out.answers[rows].transpose(1, 0, 2)
        errors = np.subtract(by_candidate, target.true_answers(held_out.labels[rows]), order="C")
        errors *= roots[rows, None]
        flat = errors.reshape(len(errors), -1)
        products.append(flat @ flat.T)
    mean_loss = np.mean(np.diag(np.sum(products, axis=0)))
    return np.asarray(np.divide(products, mean_loss or 1.0))


def _best_per_family(family: IntArray, loss: FloatArray) -> IntArray:
    """The candidate with the least `loss` in each family."""
    order = np.lexsort((loss.astype(np.float32), family))  # so that rounding breaks no tie
    return np.compress(np.diff(family[order], prepend=-1) != 0, order)
