"""Choosing members by their held-out answers, and scoring that choice honestly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import nnls

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.statistics import HeldOut
from knn_dask.rules.base import one_hot
from knn_dask.tables.targets import Target
from knn_dask.validation.scoring import N_SELECTION_FOLDS

#: Pulls the weights towards equal ones, the more so the fewer the rows.
_SHRINKAGE = 15.0
_LEAST_WEIGHT = 0.03


def products_by_part(held_out: HeldOut, target: Target) -> FloatArray:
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


def best_of_each(family: IntArray, loss: FloatArray) -> IntArray:
    """The candidate with the least `loss` in each family."""
    order = np.lexsort((loss.astype(np.float32), family))  # so that rounding breaks no tie
    return np.compress(np.diff(family[order], prepend=-1) != 0, order)


@dataclass(frozen=True)
class Blend:
    """Candidates' held-out answers, (rows, candidates, width).

    Attributes:
        family: Of each candidate. A family is one vote in one view, at different k.
        toll: The share of the loss that a view must save to be worth its search.
        single: Choose one candidate only.
    """

    held_out: HeldOut
    target: Target
    view: IntArray
    family: IntArray
    toll: float
    single: bool

    @classmethod
    def of(
        cls, views: Sequence[tuple[HeldOut, IntArray]], target: Target, toll: float, single: bool
    ) -> Self:
        """From each view's answers for the same rows, and the families of its candidates."""
        held_outs, families = zip(*views, strict=True)
        view = np.repeat(np.arange(len(views)), list(map(len, families)))
        pairs = np.column_stack([view, np.concatenate(families)])
        family = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        held_out = replace(held_outs[0], answers=np.hstack([one.answers for one in held_outs]))
        return cls(held_out, target, view, family, toll, single)

    @cached_property
    def _products(self) -> FloatArray:
        return products_by_part(self.held_out, self.target)

    def weights(self) -> FloatArray:
        """The weight of each candidate, chosen on all the scored rows."""
        return self._choose(self._products.sum(axis=0))

    def cross_validated(self) -> FloatArray:
        """The blend's answers for each row, had that row had no say in the choice."""
        total = self._products.sum(axis=0)
        blended = np.empty(self.held_out.answers.shape[::2])
        for part, own in enumerate(self._products):
            blended[part::N_SELECTION_FOLDS] = (
                self._choose(total - own) @ self.held_out.answers[part::N_SELECTION_FOLDS]
            )
        return blended

    def _choose(self, products: FloatArray) -> FloatArray:
        loss = np.diag(products)
        if self.single:
            return one_hot(np.array([loss.astype(np.float32).argmin()]), len(loss)).ravel()
        usable = best_of_each(self.family, loss)
        weights = self._least_loss(products, usable)
        while self.toll and len(views := np.unique(self.view[weights > 0])) > 1:
            fewer = [usable[np.isin(self.view[usable], views[views != view])] for view in views]
            trials = [self._least_loss(products, candidates) for candidates in fewer]
            best = min(trials, key=lambda trial: trial @ products @ trial)
            if best @ products @ best > (1 + self.toll) * (weights @ products @ weights):
                break
            weights = best
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
        return weights / float(weights.sum())

    def _least_loss(self, products: FloatArray, usable: IntArray) -> FloatArray:
        """The convex weights on the `usable` candidates with the least penalised loss."""
        among = products[np.ix_(usable, usable)]
        ridge = (
            _SHRINKAGE * np.diag(among).min() / len(self.held_out.labels)
            + 1e-9 * np.trace(among)
            + 1e-12
        )
        root = np.linalg.cholesky(among + ridge * np.eye(len(usable)))
        found = nnls(root.T, np.linalg.solve(root, np.ones(len(usable))), maxiter=1000)[0]
        weights = np.zeros(len(products))
        weights[usable] = found / found.sum()
        return weights
