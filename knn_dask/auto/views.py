"""The candidate views: how each is learned, and which votes are tried in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from knn_dask.auto.baseline import FittedBaseline
from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.levelled import Levelled
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces import projections
from knn_dask.spaces.column_weights import (
    MISMATCH_DISTANCE,
    mutual_information_weights,
    nca_weights,
    refined_weights,
)
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ClipColumns, NormalScores, Projection, WeightColumns
from knn_dask.validation.scoring import RuleAtKs

#: A projection sees only this many of the commonest categories.
MAX_CATEGORIES = 1000
MAX_DIRECTIONS = 200
#: A projected table may have this many cells, or as many columns as the table itself.
MAX_PROJECTED_CELLS = 50_000_000
N_PAIRS = 2000
_KS = (1, 3, 5, 8, 13, 21, 34, 63)
#: With so many classes the candidates' answers are large, and fewer are tried.
_MANY_CLASSES = 200
#: None is more than the table's rows over `_MIN_ROWS_PER_NEIGHBOR`.
_WIDE_KS = (32, 256)
_MIN_ROWS_PER_NEIGHBOR = 2
#: Where the largest of those wins, noise is what is left to remove, so this many rows vote. Trying
#: that k itself would cost more than all the other trials.
_MAX_K = 1024
#: A larger table is often in shards, each of which would have to send that many rows a query.
_MAX_ROWS_FOR_MAX_K = 300_000
_KRIGING_K = 32
_NUGGETS = (0.1, 2.0)
_LOCAL_K = 48
_STEEPNESSES = (0, 2, 5)
#: In the local view, the columns make up so many times as much of a distance as the answers do.
_LOCAL_COLUMNS = 25.0
#: In the view of scores they make up about as much as the answers of so many rows span.
_SCORES_SPAN_ROWS = 100
#: The settings of one way of voting, of which a blend takes the best.
Family = list[RuleAtKs]


@dataclass(frozen=True)
class ScaledSample:
    """The sample under one scaling. Nothing here depends on the labels."""

    space: Space
    rows: Rows
    #: The rows of the whole table, which bound how wide a projection can afford to be.
    table_rows: int

    @classmethod
    def fit_scalings(
        cls, sample: Rows, levels: tuple[int, ...], table_rows: int
    ) -> tuple[Self, Self]:
        """Return the sample under standard scaling, and under normal scores."""
        numeric = sample.values.shape[1] - len(levels)
        clip = ClipColumns.fit(sample.values[:, :numeric])
        clipped = clip.apply(sample)
        standard = scaled_space(ShardedRows.whole(clipped), levels, "standard", "manhattan")
        scaled = standard.embed(clipped)
        standard = replace(standard, steps=(clip, *standard.steps))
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

        With them, the matrix that takes a projection of these back to one of the view's input.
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

    def weighted(self, name: str, weights: FloatArray) -> Space:
        """With so much Manhattan distance for each unit that a column differs by."""
        steps = (*self.space.steps, WeightColumns(weights[: self.numeric]))
        mismatch = tuple(weights[self.numeric :].tolist())
        return Space(name, steps, Metric("manhattan", mismatch, self.space.metric.levels))

    def projected(
        self, name: str, learn: Callable[[FloatArray, IntArray], FloatArray], rows: IntArray
    ) -> Space:
        features, back = self.features
        matrix = (
            back @ learn(features[rows], self.rows.label[rows]) if back.size else np.zeros((0, 1))
        )
        projection = Projection(
            np.ascontiguousarray(matrix), self.space.metric.one_hot_offsets, self.axes
        )
        return Space(name, (*self.space.steps, projection), Metric())

    def column_shares(self, view: Space) -> FloatArray:
        """How much of the distance between two rows each column makes up in a view."""
        last = view.steps[-1]
        if isinstance(last, WeightColumns):
            shares = np.concatenate([last.weights, view.metric.mismatch])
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
class ViewInputs:
    """What views are learned from: a sample under two scalings, and the baseline."""

    standard: ScaledSample
    normal: ScaledSample
    baseline: FittedBaseline | None
    rounds: int

    @property
    def fitted_baseline(self) -> FittedBaseline:
        assert self.baseline is not None
        return self.baseline

    @property
    def baseline_steps(self) -> tuple[Transform, ...]:
        return self.baseline.steps if self.baseline else ()


def _default_votes(inputs: ViewInputs) -> list[Family]:
    kriged = [RuleAtKs(Kriging(nugget), [_KRIGING_K]) for nugget in _NUGGETS]
    if inputs.normal.rows.label.max() >= _MANY_CLASSES:
        return [[RuleAtKs(Weighted("dudani"), _KS[1::2])], kriged]
    return [[RuleAtKs(Weighted("distance"), _KS)], [RuleAtKs(Weighted("dudani"), _KS)], kriged]


def _levelled(inputs: ViewInputs, steepness: int) -> Levelled:
    return Levelled(
        steepness, inputs.fitted_baseline.answers.shape[1], trust=inputs.fitted_baseline.trust
    )


def _wide_votes(inputs: ViewInputs) -> list[Family]:
    limit = inputs.normal.table_rows // _MIN_ROWS_PER_NEIGHBOR
    return [[RuleAtKs(_levelled(inputs, 0), sorted({min(k, limit) for k in _WIDE_KS}))]]


def _widened(inputs: ViewInputs, k: int) -> int:
    rows = inputs.normal.table_rows
    if k < _WIDE_KS[-1] or rows > _MAX_ROWS_FOR_MAX_K:
        return k
    return min(_MAX_K, rows // _MIN_ROWS_PER_NEIGHBOR)


def _as_tried(inputs: ViewInputs, k: int) -> int:
    return min(k, inputs.normal.table_rows)


def _local_votes(inputs: ViewInputs) -> list[Family]:
    return [[RuleAtKs(_levelled(inputs, steepness), [_LOCAL_K])] for steepness in _STEEPNESSES]


def _plain(inputs: ViewInputs, rows: IntArray) -> Space:
    return inputs.standard.weighted("plain", inputs.standard.units)


def _learned_weights(sample: ScaledSample, rows: IntArray) -> FloatArray:
    return sample.units * nca_weights(sample.rows[rows], sample.numeric)


def _weighted(inputs: ViewInputs, rows: IntArray) -> Space:
    return inputs.normal.weighted("weighted", _learned_weights(inputs.normal, rows))


def _whitened(inputs: ViewInputs, rows: IntArray) -> Space:
    return inputs.standard.projected("whitened", projections.whitening, rows)


def _discriminant(inputs: ViewInputs, rows: IntArray) -> Space:
    return inputs.normal.projected("discriminant", projections.discriminant, rows)


def _gradient(inputs: ViewInputs, rows: IntArray) -> Space:
    limit = int(np.clip(len(rows) // 5, 600, 3000))  # the work is cubic in the rows
    return inputs.normal.projected("gradient", projections.gradient_outer_product, rows[:limit])


def _scores(inputs: ViewInputs, rows: IntArray) -> Space:
    sample = inputs.normal
    weights = sample.units * mutual_information_weights(sample.rows[rows], sample.numeric)
    return _with_baseline("scores", inputs, weights, _SCORES_SPAN_ROWS / sample.table_rows)


def _local(inputs: ViewInputs, rows: IntArray) -> Space:
    sample = inputs.normal
    weights = refined_weights(
        sample.rows.values[rows],
        sample.space.metric.levels,
        _learned_weights(sample, rows),
        inputs.fitted_baseline.residuals[rows],
        inputs.rounds,
    )
    return _with_baseline("local", inputs, weights, _LOCAL_COLUMNS)


def _with_baseline(
    name: str, inputs: ViewInputs, weights: FloatArray, columns_apart: float
) -> Space:
    """Scale the mean distance to 1 in the baseline's answers, `columns_apart` in the columns."""
    sample, answers = inputs.normal, inputs.fitted_baseline.answers
    of_answers = np.full(
        answers.shape[1], 1 / (_pair_differences(answers).sum(axis=1).mean() or 1.0)
    )
    of_columns = weights * columns_apart / (weights @ sample.mean_differences or 1.0)
    return replace(sample.weighted(name, of_columns), baseline_weights=of_answers)


@dataclass(frozen=True)
class ViewSpec:
    """How one view is learned from the labels of some rows of the sample."""

    name: str
    description: str
    learn: Callable[[ViewInputs, IntArray], Space]
    votes: Callable[[ViewInputs], list[Family]] = _default_votes
    #: Gives a member's k from the k at which it was chosen.
    final_k: Callable[[ViewInputs, int], int] = _as_tried
    #: Whether it fits those labels so closely that it must be learned again for each fold.
    by_fold: bool = True
    #: Whether the weight that it gives a column measures that column's importance.
    ranks_columns: bool = False


VIEW_SPECS = (
    ViewSpec("plain", "alike in all columns", _plain, by_fold=False),
    ViewSpec("weighted", "alike in the columns that matter", _weighted, ranks_columns=True),
    ViewSpec("whitened", "alike once shared noise is removed", _whitened),
    ViewSpec("discriminant", "alike in what separates the answers", _discriminant),
    ViewSpec("gradient", "alike in mixtures of columns that matter", _gradient, ranks_columns=True),
    ViewSpec(
        "scores", "rated alike by learned models", _scores, _wide_votes, _widened, by_fold=False
    ),
    ViewSpec("local", "alike in the details that models miss", _local, _local_votes),
)


VIEW_SPEC_BY_NAME = {spec.name: spec for spec in VIEW_SPECS}
