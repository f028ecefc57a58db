"""Choosing members by their held-out probabilities, and scoring that choice honestly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from knn_dask.common.arrays import Floats, Ints, Singles
from knn_dask.rules.base import one_hot

#: The scored rows are dealt into this many parts, each of which judges a choice by the others.
PARTS = 5
#: Pulls the weights towards equal ones, the more so the fewer the rows.
_SHRINKAGE = 5.0
_LEAST_WEIGHT = 0.03


def brier_by_part(proba: Singles, label: Ints, weight: Floats) -> Floats:
    """Summed squared errors of proba (rows, candidates, classes): (PARTS, candidates)."""
    errors = np.einsum("ijk,ijk->ij", proba, proba) - 2 * proba[np.arange(len(label)), :, label] + 1
    errors = errors * weight[:, None]
    return np.array([errors[part::PARTS].sum(axis=0) for part in range(PARTS)])


def best_of_each(family: Ints, brier: Floats) -> Ints:
    """The candidate with the least `brier` in each family."""
    order = np.lexsort((brier, family))
    return np.compress(np.diff(family[order], prepend=-1) != 0, order)


@dataclass(frozen=True)
class Blend:
    """Candidates' held-out probabilities, (rows, candidates, classes), and what to weigh them by.

    Attributes:
        family: Of each candidate. A family is one vote in one view, at different k.
        toll: The share of the Brier score that a view must save to be worth its search.
        single: Choose one candidate only.
    """

    proba: Singles
    label: Ints
    row_weight: Floats
    view: Ints
    family: Ints
    toll: float
    single: bool

    @cached_property
    def _products(self) -> Floats:
        """For each part, the inner products of the candidates' errors."""
        errors = self.proba.copy()
        errors[np.arange(len(errors)), :, self.label] -= 1
        errors *= np.sqrt(self.row_weight, dtype=np.float32)[:, None, None]
        parts = (errors[part::PARTS].transpose(1, 0, 2) for part in range(PARTS))
        flat = (part.reshape(len(self.view), -1).astype(np.float64) for part in parts)
        return np.array([part @ part.T for part in flat])

    def weights(self) -> Floats:
        """The weight of each candidate, chosen on all the scored rows."""
        return self._choose(self._products.sum(axis=0))

    def held_out(self) -> Floats:
        """The blend's probabilities for each row, had that row had no say in the choice."""
        total, blended = self._products.sum(axis=0), np.empty(self.proba.shape[::2])
        for part, own in enumerate(self._products):
            blended[part::PARTS] = self._choose(total - own) @ self.proba[part::PARTS]
        return blended

    def _choose(self, products: Floats) -> Floats:
        brier = np.diag(products)
        if self.single:
            return one_hot(np.array([brier.argmin()]), len(brier)).ravel()
        usable = best_of_each(self.family, brier)
        weights = self._least_brier(products, usable)
        while self.toll and len(views := np.unique(self.view[weights > 0])) > 1:
            fewer = [usable[np.isin(self.view[usable], views[views != view])] for view in views]
            trials = [self._least_brier(products, candidates) for candidates in fewer]
            best = min(trials, key=lambda trial: trial @ products @ trial)
            if best @ products @ best > (1 + self.toll) * (weights @ products @ weights):
                break
            weights = best
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
        return weights / float(weights.sum())

    def _least_brier(self, products: Floats, usable: Ints) -> Floats:
        """The convex weights on the `usable` candidates with the least penalised Brier score."""
        among = products[np.ix_(usable, usable)]
        ridge = _SHRINKAGE * np.diag(among).min() / len(self.label) + 1e-9 * np.trace(among) + 1e-9
        root = np.linalg.cholesky(among + ridge * np.eye(len(usable)))
        found = nnls(root.T, np.linalg.solve(root, np.ones(len(usable))), maxiter=1000)[0]
        weights = np.zeros(len(products))
        weights[usable] = found / found.sum()
        return weights
