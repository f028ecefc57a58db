"""Choosing the distance and the rows' weights by the squared error on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from knn_dask.auto.held_out import HeldOutNeighbors
from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.baseline import OutputDecoder
from knn_dask.engine.dataset import Dataset
from knn_dask.rules.correction import MAX_DISTANCE, Correction
from knn_dask.tables.targets import Target
from knn_dask.validation.scoring import N_SELECTION_FOLDS
from knn_dask.validation.splits import Split

#: The powers that are tried at each taper.
POWERS = {1.0: (0.0, 1.0, 2.0, 3.0, 5.0, 8.0, 16.0), 2.5: (0.0, 0.5, 1.0, 2.0)}
KERNELS = [Correction(power=power, taper=taper) for taper in POWERS for power in POWERS[taper]]
#: Relative to the median sum of a row's kernel values.
SHRINKAGES = np.array([0.0, 0.1, 0.3, 1.0, 4.0, 16.0, 100.0, 1000.0])
#: An answer should rest on the rows that are shown. For each point by which those fall short of
#: this share of the rows' weight, a setting counts as saving two percent less.
N_SHOWN_ROWS = 5
WANTED_TOP_SHARE = 0.82
SPREAD_PENALTY = 2.0
#: The cap on that penalty. There is none to pay without models, where rows must average out noise.
MAX_SPREAD_PENALTY = 0.25
#: For new rows, the strength that held-out rows chose moves this share of the way to its maximum,
#: and the shrinkage is multiplied by the second number. `Selector.for_new_rows` says why.
STRENGTH_ALLOWANCE = 0.2
SHRINKAGE_ALLOWANCE = 0.5
#: The baseline keeps some weight, so that no class is impossible.
MAX_CLASS_STRENGTH = 0.98
#: Without models the rows always answer, even where they are too few to prove their worth.
MIN_STRENGTH_WITHOUT_MODELS = 0.5
SHRINKAGES_WITHOUT_MODELS = np.array([0.0, 0.01, 0.1, 0.3])
#: Rows have weight if they save this share of the loss, and so many standard errors.
MIN_GAIN = 0.002
MIN_Z_SCORE = 2.0
#: The first distance is kept unless another saves more by this share, and so many standard errors.
PREFERENCE_GAIN = 0.005
PREFERENCE_Z_SCORE = 1.0

TINY = np.finfo(float).tiny
NO_WEIGHT = Correction(strength=0.0)


class Choice(NamedTuple):
    #: The position of the distance among the candidates.
    distance: int
    #: Its `scale` is 1, that of `HeldOutNeighbors.distance`.
    rule: Correction


@dataclass(frozen=True)
class ScoredRows:
    """The baseline's answers for a split's test rows, fold by fold."""

    baseline: FloatArray
    #: (rows, width), in a `unit` in which squares neither overflow nor vanish.
    residual: FloatArray
    unit: float
    weight: FloatArray
    selection_fold: IntArray

    @classmethod
    def from_split(cls, dataset: Dataset, decoder: OutputDecoder, split: Split) -> Self:
        target = dataset.target
        positions = np.concatenate([np.flatnonzero(fold.test) for fold in split.folds])
        rows = dataset.rows.take(positions)
        baseline = decoder.answers(rows.baseline_or_empty, target)
        residual = target.true_answers(rows.label) - baseline
        unit = float(np.abs(residual).max()) or 1.0
        weight = split.weights(dataset)[positions] * target.label_weights(rows.label)
        fold = np.argsort(np.argsort(dataset.keys[positions])) % N_SELECTION_FOLDS
        return cls(baseline, residual / unit, unit, weight / (weight.max() or 1.0), fold)

    def losses(self, corrections: FloatArray | float = 0.0) -> FloatArray:
        """Each row's weighted squared error."""
        errors = self.residual - corrections / self.unit
        return np.asarray(self.weight * np.einsum("ij,ij->i", errors, errors))

    def error_cut(self, corrections: FloatArray, target: Target) -> float:
        """The share by which the corrections lower the Brier score, or the RMSE."""
        loss = self.losses().sum()
        ratio = float(self.losses(corrections).sum() / loss) if loss else 1.0
        return 1 - (ratio if target.n_classes else math.sqrt(ratio))


def is_worthwhile(
    savings: FloatArray, loss: float, z_score: float = MIN_Z_SCORE, min_gain: float = MIN_GAIN
) -> bool:
    """Whether the rows' savings sum to so many standard errors, and to that share of the loss."""
    standard_error = savings.std() * math.sqrt(len(savings))
    return bool(savings.sum() > max(z_score * standard_error, min_gain * loss))


def _normalized_kernel(
    neighbors: HeldOutNeighbors, rule: Correction
) -> tuple[FloatArray, FloatArray]:
    """Each row's kernel values over their sum, and that sum."""
    distance = np.minimum(neighbors.distance / rule.scale, MAX_DISTANCE)
    kernel = neighbors.mass * rule.kernel(distance, distance[:, :1], distance[:, -1:])
    total = kernel.sum(axis=1)
    return kernel / np.maximum(total, TINY)[:, None], total


def _weighted_sum(weights: FloatArray, neighbors: HeldOutNeighbors) -> FloatArray:
    return np.asarray((weights[:, None] @ neighbors.correction)[:, 0])


def _shrunk(total: FloatArray, shrinkage: FloatArray | float) -> FloatArray:
    return np.asarray(total / np.maximum(total + shrinkage, TINY))


def corrections(neighbors: HeldOutNeighbors, rule: Correction) -> FloatArray:
    """What the rows add to each scored row's baseline under a rule, ignoring its trust."""
    kernel, total = _normalized_kernel(neighbors, rule)
    total_weight = rule.strength * _shrunk(total, rule.shrinkage)
    return total_weight[:, None] * _weighted_sum(kernel, neighbors)


@dataclass(frozen=True)
class WeightGrid:
    """All the kernels and shrinkages in one distance.

    At strength s, a setting saves ``2 * s * linear - s**2 * quadratic`` of a row's loss.
    """

    rules: Sequence[Correction]
    #: The mean share of the rows' weight that the rows shown carry.
    top_share: FloatArray
    #: (settings, rows)
    linear: FloatArray
    quadratic: FloatArray

    @classmethod
    def score(cls, neighbors: HeldOutNeighbors, rows: ScoredRows, has_models: bool) -> Self:
        rules, top_share, linear, quadratic = [], [], [], []
        relative_shrinkages = SHRINKAGES if has_models else SHRINKAGES_WITHOUT_MODELS
        for rule in KERNELS:
            kernel, total = _normalized_kernel(neighbors, rule)
            mean = _weighted_sum(kernel, neighbors) / rows.unit
            shrinkages = relative_shrinkages * np.median(total)
            shares = _shrunk(total, shrinkages[:, None])
            rules += [replace(rule, shrinkage=one) for one in shrinkages.tolist()]
            top_share += [kernel[:, :N_SHOWN_ROWS].sum(axis=1).mean()] * len(shares)
            linear.append(shares * (rows.weight * np.einsum("ij,ij->i", mean, rows.residual)))
            quadratic.append(shares**2 * (rows.weight * np.einsum("ij,ij->i", mean, mean)))
        return cls(rules, np.array(top_share), np.vstack(linear), np.vstack(quadratic))

    def best(
        self, chosen: BoolArray, limits: tuple[float, float], max_penalty: float
    ) -> tuple[Correction, FloatArray]:
        """The best rule for the `chosen` rows, and what it saves on each of them."""
        linear, quadratic = self.linear @ chosen, self.quadratic @ chosen
        strength = np.clip(linear / np.where(quadratic > 0, quadratic, 1.0), *limits)
        saved = 2 * strength * linear - strength**2 * quadratic
        penalty = (SPREAD_PENALTY * (WANTED_TOP_SHARE - self.top_share)).clip(0, max_penalty)
        merit = saved - penalty * np.abs(saved)
        # In float32, rounding errors break no tie.
        best = int(merit.astype(np.float32).argmax())
        s = float(strength[best])
        savings = 2 * s * self.linear[best, chosen] - s**2 * self.quadratic[best, chosen]
        return replace(self.rules[best], strength=s), savings


@dataclass(frozen=True)
class Selector:
    """Chooses among distances, of which the first is preferred."""

    rows: ScoredRows
    neighbors: Sequence[HeldOutNeighbors]
    grids: Sequence[WeightGrid]
    has_models: bool
    max_strength: float

    @classmethod
    def from_neighbors(
        cls, dataset: Dataset, rows: ScoredRows, neighbors: Sequence[HeldOutNeighbors]
    ) -> Self:
        has_models = dataset.rows.n_outputs > 0
        grids = [WeightGrid.score(one, rows, has_models) for one in neighbors]
        max_strength = MAX_CLASS_STRENGTH if dataset.target.n_classes else 1.0
        return cls(rows, neighbors, grids, has_models, max_strength)

    def choose(self, chosen: BoolArray | None = None) -> Choice:
        """By the `chosen` rows only, or by all."""
        chosen = np.ones(len(self.rows.weight), bool) if chosen is None else chosen
        lowest = 0.0 if self.has_models else MIN_STRENGTH_WITHOUT_MODELS
        limits = lowest, self.max_strength
        max_penalty = MAX_SPREAD_PENALTY if self.has_models else 0.0
        by_distance = (grid.best(chosen, limits, max_penalty) for grid in self.grids)
        rules, savings = zip(*by_distance, strict=True)
        best = int(np.sum(savings, axis=1).astype(np.float32).argmax())
        if not self.has_models:
            return Choice(best, rules[best])
        loss = float(self.rows.losses()[chosen].sum())
        if not is_worthwhile(savings[best], loss):
            return Choice(0, NO_WEIGHT)
        if not is_worthwhile(savings[best] - savings[0], loss, PREFERENCE_Z_SCORE, PREFERENCE_GAIN):
            best = 0
        return Choice(best, rules[best])

    def for_new_rows(self, rule: Correction) -> Correction:
        """Make up for held-out rows understating the weights.

        A held-out row's label was in the models that gave its neighbours their baselines, which
        pushed their residuals away from its own. A new row's was not.
        """
        if not (self.has_models and rule.strength):
            return rule
        shortfall = self.max_strength - rule.strength
        strength = rule.strength + STRENGTH_ALLOWANCE * shortfall
        return replace(rule, strength=strength, shrinkage=SHRINKAGE_ALLOWANCE * rule.shrinkage)

    @cached_property
    def cross_validated(self) -> FloatArray:
        """Each row's correction, under the choice that is made without its selection fold."""
        result = np.zeros(self.rows.baseline.shape)
        for fold in np.unique(self.rows.selection_fold):
            in_fold = self.rows.selection_fold == fold
            distance, rule = self.choose(~in_fold)
            result[in_fold] = corrections(self.neighbors[distance][in_fold], rule)
        return result
