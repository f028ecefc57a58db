"""The candidate distances, and how each is learned from a sample of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from knn_dask.auto.baseline import out_of_fold
from knn_dask.auto.effort import FitPlan
from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.engine.baseline import Baseline
from knn_dask.engine.dataset import Dataset
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, even_slices
from knn_dask.spaces import projections
from knn_dask.spaces.column_pairs import columns_with_local_structure
from knn_dask.spaces.column_weights import (
    MISMATCH_DISTANCE,
    mutual_information_weights,
    nca_weights,
)
from knn_dask.spaces.refinement import neighbor_distance, refined_map, refined_weights
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ClipColumns, NormalScores, Projection, WeightColumns
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target
from knn_dask.validation.splits import distinct_rows

#: These bound the sample that distances are learned from.
MIN_SAMPLED_ROWS = 1000
MAX_SAMPLED_ROWS = 30_000
MAX_SAMPLED_CELLS = 5_000_000
MIN_SAMPLED_PER_CLASS = 20
#: A projection sees only this many of the commonest categories.
MAX_CATEGORIES = 1000
MAX_DIRECTIONS = 200
#: A projected table may have this many cells, or as many columns as the table itself.
MAX_PROJECTED_CELLS = 50_000_000
N_PAIRS = 2000
#: Sensitivity runs the models once for each feature, so wider tables use mutual information.
MAX_SENSITIVITY_FEATURES = 300
SENSITIVITY_ROWS = 512
#: An output is outlying if it is further from those rows' median than this many times their range.
OUTLYING_RANGES = 2.0
MAX_RESIDUALS = 32
RESIDUAL_BLOCK_ROWS = 2000
#: Refining a linear map learns the square of its size, which takes many rows.
MAX_REFINED_DIRECTIONS = 32
MIN_ROWS_TO_REFINE_MAP = 3000
#: Every feature has at least this share of the mean weight, so that only equal rows are at 0.
MIN_RELATIVE_SHARE = 1e-3
#: Beside columns with local structure, all the others start with this share of the distance.
OTHER_COLUMNS_SHARE = 0.03
#: The local distance gains the sensitivity distance, scaled to this multiple of a row's distance to
#: its nearest. Of two rows in one place, the more similar is then the nearer.
SENSITIVITY_FACTOR = 2.5
#: That costs accuracy where the neighbours predict more than this share of the residuals.
MAX_GAIN_FOR_SENSITIVITY = 0.15


@dataclass(frozen=True)
class ScaledSample:
    """The sample under one scaling. Nothing here depends on the labels."""

    space: Space
    rows: Rows
    #: The rows of the whole table, which bound how wide a projection can afford to be.
    table_rows: int

    @classmethod
    def fit_scalings(
        cls,
        sample: Rows,
        levels: tuple[int, ...],
        table_rows: int,
        first_steps: Sequence[Transform],
    ) -> tuple[Self, Self]:
        """Return the sample under standard scaling, and under normal scores."""
        sample = sample.with_values(apply_in_turn(first_steps, sample.values))
        numeric = sample.values.shape[1] - len(levels)
        clip = ClipColumns.fit(sample.values[:, :numeric])
        clipped = clip.apply(sample)
        standard = scaled_space(ShardedRows.whole(clipped), levels, "standard", "manhattan")
        scaled = standard.embed(clipped)
        standard = replace(standard, steps=(*first_steps, clip, *standard.steps))
        curve = NormalScores.fit(numeric, scaled)
        normal = replace(standard, steps=(*standard.steps, curve))
        return cls(standard, scaled, table_rows), cls(normal, curve.apply(scaled), table_rows)

    @property
    def numeric(self) -> int:
        return int(self.rows.values.shape[1]) - len(self.space.metric.levels)

    @cached_property
    def _categories(self) -> IntArray:
        """Each nominal cell's position in a one-hot code of all the nominal columns."""
        codes = self.rows.values[:, self.numeric :].astype(np.int64)
        return codes + self.space.metric.one_hot_offsets[:-1]

    @cached_property
    def axes(self) -> IntArray:
        counts = np.bincount(
            self._categories.ravel(), minlength=self.space.metric.one_hot_offsets[-1]
        )
        common = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        used = np.sort(common[(counts[common] > 1) & (counts[common] < len(self.rows))])
        axes = np.full(len(counts), -1)
        axes[used] = self.numeric + np.arange(len(used))
        return axes

    @cached_property
    def features(self) -> tuple[FloatArray, FloatArray]:
        """Centred numbers and one-hot codes, cut to their principal axes if they are many.

        With them, the matrix that takes a projection of these back to one of the space's input.
        """
        lengths = np.concatenate(
            [np.ones(self.numeric), np.full((self.axes >= 0).sum(), MISMATCH_DISTANCE)]
        )
        features = np.zeros((len(self.rows), len(lengths) + 1))  # the last takes the unused codes
        features[:, : self.numeric] = self.rows.values[:, : self.numeric]
        np.put_along_axis(features, self.axes[self._categories], MISMATCH_DISTANCE, axis=1)
        features = features[:, :-1] - features[:, :-1].mean(axis=0)
        affordable = max(MAX_PROJECTED_CELLS // self.table_rows, self.rows.values.shape[1])
        if len(lengths) <= (width := min(MAX_DIRECTIONS, affordable)):
            return features, np.diag(lengths)
        principal = projections.principal_axes(features, width)
        return features @ principal, lengths[:, None] * principal

    @property
    def units(self) -> FloatArray:
        """What each column adds to a Manhattan distance, for each unit that it differs by."""
        return np.append(
            np.ones(self.numeric), MISMATCH_DISTANCE * np.array(self.space.metric.mismatch)
        )

    @cached_property
    def mean_differences(self) -> FloatArray:
        """The units by which two rows differ in each column, on average."""
        differences = _pair_differences(self.rows.values)
        differences[:, self.numeric :] = np.sign(differences[:, self.numeric :])
        mean: FloatArray = differences.mean(axis=0)
        return mean

    def weights_for(self, shares: FloatArray) -> FloatArray:
        """The weights under which the features have these shares of the mean distance."""
        shares = shares + MIN_RELATIVE_SHARE * (shares.mean() or 1.0)
        differences = np.maximum(self.mean_differences, 1 / N_PAIRS)
        return np.asarray((self.units > 0) * shares / shares.sum() / differences)

    def weighted(self, name: str, weights: FloatArray) -> Space:
        """Manhattan, with these weights up to a factor that makes the mean distance 1."""
        weights = weights / (weights @ self.mean_differences or 1.0)
        steps = (*self.space.steps, WeightColumns(weights[: self.numeric]))
        mismatch = tuple(weights[self.numeric :].tolist())
        return Space(name, steps, Metric("manhattan", mismatch, self.space.metric.levels))

    def projected(
        self, name: str, learn: Callable[[FloatArray, IntArray], FloatArray], rows: IntArray
    ) -> Space:
        features, back = self.features
        matrix = np.zeros((0, 1))
        if back.size:
            learned = learn(features[rows], self.rows.label[rows])
            mean_distance = np.linalg.norm(_pair_differences(features[:N_PAIRS] @ learned), axis=1)
            matrix = back @ learned / (mean_distance.mean() or 1.0)
        projection = Projection(
            np.ascontiguousarray(matrix), self.space.metric.one_hot_offsets, self.axes
        )
        return Space(name, (*self.space.steps, projection), Metric())

    def feature_shares(self, space: Space) -> FloatArray:
        """How much of the distance between two rows each feature makes up in a space."""
        last = space.steps[-1]
        if isinstance(last, WeightColumns):
            shares = np.concatenate([last.weights, space.metric.mismatch])
        else:
            assert isinstance(last, Projection)
            lengths = np.append(np.linalg.norm(last.matrix, axis=1), 0.0)
            of_codes = lengths[self.axes[self._categories[:N_PAIRS]]].mean(axis=0) * np.sqrt(2)
            shares = np.concatenate([lengths[: self.numeric], of_codes])
        shares *= self.mean_differences
        return np.asarray(shares / (shares.sum() or 1.0))


def _pair_differences(values: FloatArray) -> FloatArray:
    """The differences between some pairs of rows, whose order is as good as random."""
    return np.abs(values[:N_PAIRS] - np.roll(values[:N_PAIRS], 1, axis=0))


@dataclass(frozen=True)
class DistanceLearner:
    """What distances are learned from: a sample under two scalings, and its residuals."""

    schema: Schema
    #: The sampled rows' positions in the data set, and their sample weights.
    positions: IntArray
    sample_weights: FloatArray
    standard: ScaledSample
    normal: ScaledSample
    #: (rows, outputs), of the models that did not see each row.
    residuals: Float32Array
    #: How far replacing each feature moves the baseline. None if that is not measured.
    sensitivity: FloatArray | None
    rounds: int

    @classmethod
    def fit(
        cls, dataset: Dataset, baseline: Baseline, first_steps: Sequence[Transform], plan: FitPlan
    ) -> Self:
        """The `first_steps` begin every space."""
        positions = _sample(dataset)
        rows = dataset.rows.take(positions)
        in_strata = replace(rows, label=dataset.strata[positions], baseline=None)
        levels = dataset.schema.levels
        standard, normal = ScaledSample.fit_scalings(in_strata, levels, len(dataset), first_steps)
        is_needed = "sensitivity" in plan.distances or "local" in plan.distances
        is_affordable = rows.values.shape[1] <= MAX_SENSITIVITY_FEATURES
        is_measured = is_needed and is_affordable and bool(baseline.models)
        return cls(
            schema=dataset.schema,
            positions=positions,
            sample_weights=dataset.weights[positions],
            standard=standard,
            normal=normal,
            residuals=_residuals(rows, baseline, dataset.target),
            sensitivity=_measure_sensitivity(baseline, rows) if is_measured else None,
            rounds=plan.rounds,
        )

    def column_shares(self, space: Space) -> FloatArray:
        """How much of the distance between two rows each of the user's columns makes up."""
        is_normal = any(isinstance(step, NormalScores) for step in space.steps)
        sample = self.normal if is_normal else self.standard
        return self.schema.sum_by_column(sample.feature_shares(space))

    def learn(self, name: str, allowed: BoolArray) -> Space:
        """Learn a distance from the labels of the `allowed` rows of the data set only."""
        rows = np.flatnonzero(allowed[self.positions])
        if len(rows) < 2:
            return replace(_plain(self, rows), name=name)
        # A row of less than the mean weight is kept with a probability in proportion to it.
        weights = self.sample_weights[rows]
        drawn = rows[np.random.default_rng(0).random(len(rows)) * weights.mean() < weights]
        return DISTANCES[name].learn(self, drawn if len(drawn) >= 2 else rows)

    def learns_from_labels(self, name: str) -> bool:
        """Whether the distance must be learned again without each fold that scores it."""
        return name != "plain" and (name != "sensitivity" or self.sensitivity is None)

    def influence(self, rows: IntArray) -> FloatArray:
        """How much each feature matters to the answer, up to a factor."""
        if self.sensitivity is not None:
            return self.sensitivity
        sample = self.normal
        information = mutual_information_weights(sample.rows[rows], sample.numeric)
        return information * sample.units * sample.mean_differences


def _sample(dataset: Dataset) -> IntArray:
    size = int(np.clip(MAX_SAMPLED_CELLS // dataset.rows.width, MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS))
    among = distinct_rows(dataset)
    return dataset.in_hash_order(
        dataset.sample(size, min_per_stratum=MIN_SAMPLED_PER_CLASS, among=among)
    )


def _residuals(rows: Rows, baseline: Baseline, target: Target) -> Float32Array:
    """Scaled to unit size. Of many classes only the commonest count, and of two only one."""
    width = 1 if target.width <= 2 else min(target.width, MAX_RESIDUALS)
    residuals = np.empty((len(rows), width))
    counts = np.bincount(rows.label, minlength=target.width) if target.n_classes else np.zeros(1)
    kept = np.argsort(-counts, kind="stable")[:width]
    for block in even_slices(len(rows), RESIDUAL_BLOCK_ROWS):
        answers = target.in_range(baseline.decoder(rows[block].baseline_or_empty))
        residuals[block] = (target.true_answers(rows.label[block]) - answers)[:, kept]
    return np.asarray(residuals / (np.abs(residuals).max() or 1.0), np.float32)


def _measure_sensitivity(baseline: Baseline, rows: Rows) -> FloatArray:
    """How far one fold's outputs move, on average, when a feature takes another row's value.

    A small sample would miss a rare value of great effect, so rows with outlying outputs are added.
    """
    values = rows.values[:SENSITIVITY_ROWS]
    sensitivity = _mean_changes(baseline, values, np.roll(values, 1, axis=0))
    outputs = rows.baseline_or_empty
    sampled = outputs[:SENSITIVITY_ROWS]
    limits = OUTLYING_RANGES * np.ptp(sampled, axis=0)
    is_outlying = (np.abs(outputs - np.median(sampled, axis=0)) > limits).any(axis=1)
    if is_outlying.any():
        outlying = rows.values[is_outlying][:SENSITIVITY_ROWS]
        changes = _mean_changes(baseline, outlying, values[: len(outlying)])
        sensitivity += 2 * is_outlying.mean() * changes  # Either row of a pair may be outlying.
    return sensitivity


def _mean_changes(baseline: Baseline, values: FloatArray, others: FloatArray) -> FloatArray:
    """For each feature, the mean change of the outputs when it is taken from the `others`."""
    outputs = partial(out_of_fold, baseline.models, fold=np.zeros(len(values), np.int64))
    unchanged = outputs(values)
    is_replaced = np.eye(values.shape[1], dtype=bool)
    changes = (outputs(np.where(one, others, values)) - unchanged for one in is_replaced)
    return np.array([np.abs(change).sum(axis=1).mean() for change in changes])


def _plain(learner: DistanceLearner, rows: IntArray) -> Space:
    return learner.standard.weighted("plain", learner.standard.units)


def _sensitivity(learner: DistanceLearner, rows: IntArray) -> Space:
    sample = learner.normal
    return sample.weighted("sensitivity", sample.weights_for(learner.influence(rows) ** 2))


def _weighted(learner: DistanceLearner, rows: IntArray) -> Space:
    sample = learner.normal
    return sample.weighted(
        "weighted", sample.units * nca_weights(sample.rows[rows], sample.numeric)
    )


def _local(learner: DistanceLearner, rows: IntArray) -> Space:
    """In standard scaling, which keeps the shape of a map."""
    sample = learner.standard
    values, residuals = sample.rows.values[rows], learner.residuals[rows]
    shares = learner.influence(rows)
    starts = [shares]
    if len(columns := columns_with_local_structure(values, residuals)):
        concentrated = OTHER_COLUMNS_SHARE * shares / (shares.sum() or 1.0)
        concentrated[columns] += 1 / len(columns)
        starts.append(concentrated)
    levels = sample.space.metric.levels
    initial = [sample.weights_for(start) for start in starts]
    gain, weights = refined_weights(values, levels, initial, residuals, learner.rounds)
    if gain < MAX_GAIN_FOR_SENSITIVITY:
        added = SENSITIVITY_FACTOR * neighbor_distance(values, levels, weights)
        weights = weights + added * sample.weights_for(shares**2)
    return sample.weighted("local", weights)


def _whitened(learner: DistanceLearner, rows: IntArray) -> Space:
    def whiten(features: FloatArray, label: IntArray) -> FloatArray:
        matrix = projections.whitening(features, label)
        if len(matrix) > MAX_REFINED_DIRECTIONS or len(learner.positions) < MIN_ROWS_TO_REFINE_MAP:
            return matrix
        return refined_map(features, matrix, learner.residuals[rows], learner.rounds)

    return learner.standard.projected("whitened", whiten, rows)


def _projected(learner: DistanceLearner, rows: IntArray) -> Space:
    return learner.normal.projected("projected", projections.discriminant_and_gradient, rows)


@dataclass(frozen=True)
class Distance:
    #: Completes "Rows are alike".
    description: str
    #: From the labels of some rows of the sample.
    learn: Callable[[DistanceLearner, IntArray], Space]


#: People accept the rows of the first most readily, so it wins unless another is clearly better.
DISTANCES = {
    "sensitivity": Distance("in the columns that move the baseline most", _sensitivity),
    "weighted": Distance("in the columns that best predict the label", _weighted),
    "local": Distance("in the columns that best predict the baseline's errors", _local),
    "plain": Distance("in all columns", _plain),
    "projected": Distance("in the linear combinations that best predict the label", _projected),
    "whitened": Distance("once correlated noise is removed", _whitened),
}
