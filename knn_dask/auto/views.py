"""The candidate views: how each is learned, and which votes are tried in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from knn_dask.auto.basis import Basis, pair_gaps
from knn_dask.auto.guide import Guide
from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.transform import Transform
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.levelled import Levelled
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces import projections
from knn_dask.spaces.column_weights import mutual_information_weights, nca_weights, refined_weights
from knn_dask.spaces.space import Space
from knn_dask.validation.scoring import RuleAtKs

_KS = (1, 3, 5, 8, 13, 21, 34, 63)
#: With so many classes the candidates' answers are large, and fewer are tried.
_MANY_CLASSES = 200
#: None is more than the table's rows over `_ROWS_A_VOTER`.
_WIDE_KS = (32, 256)
_ROWS_A_VOTER = 2
#: Where the largest of those wins, noise is what is left to remove, so this many rows vote. Trying
#: that k itself would cost more than all the other trials.
_WIDEST_K = 1024
#: A larger table is often in shards, each of which would have to send that many rows a query.
_WIDEST_UP_TO = 300_000
_KRIGED_ROWS = 32
_NUGGETS = (0.1, 2.0)
_LOCAL_ROWS = 48
_STEEPNESSES = (0, 2, 5)
#: In the local view, the columns make up so many times as much of a distance as the answers do.
_LOCAL_COLUMNS = 25.0
#: In the view of scores they make up about as much as the answers of so many rows span.
_FAINT_ROWS = 100

#: The settings of one way of voting, of which a blend takes the best.
Family = list[RuleAtKs]


@dataclass(frozen=True)
class Material:
    """What views are learned from: a sample under two scalings, and the models' answers for it."""

    standard: Basis
    normal: Basis
    guide: Guide | None
    rounds: int

    @property
    def models(self) -> Guide:
        assert self.guide is not None
        return self.guide

    @property
    def baseline(self) -> tuple[Transform, ...]:
        return self.guide.steps if self.guide else ()


def _neighbourly_votes(material: Material) -> list[Family]:
    kriged = [RuleAtKs(Kriging(nugget), [_KRIGED_ROWS]) for nugget in _NUGGETS]
    if material.normal.rows.label.max() >= _MANY_CLASSES:
        return [[RuleAtKs(Weighted("dudani"), _KS[1::2])], kriged]
    return [[RuleAtKs(Weighted("distance"), _KS)], [RuleAtKs(Weighted("dudani"), _KS)], kriged]


def _levelled(material: Material, steepness: int) -> Levelled:
    return Levelled(steepness, material.models.answers.shape[1], trust=material.models.trust)


def _wide_votes(material: Material) -> list[Family]:
    most = material.normal.table_rows // _ROWS_A_VOTER
    return [[RuleAtKs(_levelled(material, 0), sorted({min(k, most) for k in _WIDE_KS}))]]


def _widened(material: Material, k: int) -> int:
    rows = material.normal.table_rows
    if k < _WIDE_KS[-1] or rows > _WIDEST_UP_TO:
        return k
    return min(_WIDEST_K, rows // _ROWS_A_VOTER)


def _as_tried(material: Material, k: int) -> int:
    return min(k, material.normal.table_rows)


def _local_votes(material: Material) -> list[Family]:
    return [[RuleAtKs(_levelled(material, steepness), [_LOCAL_ROWS])] for steepness in _STEEPNESSES]


def _plain(material: Material, rows: IntArray) -> Space:
    return material.standard.weighted("plain", material.standard.units)


def _learned_weights(basis: Basis, rows: IntArray) -> FloatArray:
    return basis.units * nca_weights(basis.rows[rows], basis.numeric)


def _weighted(material: Material, rows: IntArray) -> Space:
    return material.normal.weighted("weighted", _learned_weights(material.normal, rows))


def _whitened(material: Material, rows: IntArray) -> Space:
    return material.standard.projected("whitened", projections.whitening, rows)


def _discriminant(material: Material, rows: IntArray) -> Space:
    return material.normal.projected("discriminant", projections.discriminant, rows)


def _gradient(material: Material, rows: IntArray) -> Space:
    most = int(np.clip(len(rows) // 5, 600, 3000))  # the work is cubic in the rows
    return material.normal.projected("gradient", projections.gradient_outer_product, rows[:most])


def _scores(material: Material, rows: IntArray) -> Space:
    basis = material.normal
    weights = basis.units * mutual_information_weights(basis.rows[rows], basis.numeric)
    return _guided("scores", material, weights, _FAINT_ROWS / basis.table_rows)


def _local(material: Material, rows: IntArray) -> Space:
    basis = material.normal
    weights = refined_weights(
        basis.rows.values[rows],
        basis.space.metric.levels,
        _learned_weights(basis, rows),
        material.models.errors[rows],
        material.rounds,
    )
    return _guided("local", material, weights, _LOCAL_COLUMNS)


def _guided(name: str, material: Material, weights: FloatArray, columns_apart: float) -> Space:
    """Two rows are on average 1 apart in the models' answers, and so far apart in the columns."""
    basis, answers = material.normal, material.models.answers
    of_answers = np.full(answers.shape[1], 1 / (pair_gaps(answers).sum(axis=1).mean() or 1.0))
    of_columns = weights * columns_apart / (weights @ basis.mean_gaps or 1.0)
    return replace(basis.weighted(name, of_columns), baseline_weights=of_answers)


@dataclass(frozen=True)
class Recipe:
    """How one view is learned, from the labels of some rows of the sample.

    Attributes:
        final_k: The k of a member, from the k that it was chosen at.
        by_fold: Whether it fits those labels closely enough to need learning anew for each fold.
        ranks_columns: Whether its stretch of a column says how much that column matters.
    """

    name: str
    description: str
    learn: Callable[[Material, IntArray], Space]
    votes: Callable[[Material], list[Family]] = _neighbourly_votes
    final_k: Callable[[Material, int], int] = _as_tried
    by_fold: bool = True
    ranks_columns: bool = False


RECIPES = (
    Recipe("plain", "alike in all columns", _plain, by_fold=False),
    Recipe("weighted", "alike in the columns that matter", _weighted, ranks_columns=True),
    Recipe("whitened", "alike once shared noise is removed", _whitened),
    Recipe("discriminant", "alike in what separates the answers", _discriminant),
    Recipe("gradient", "alike in mixtures of columns that matter", _gradient, ranks_columns=True),
    Recipe(
        "scores", "rated alike by learned models", _scores, _wide_votes, _widened, by_fold=False
    ),
    Recipe("local", "alike in the details that models miss", _local, _local_votes),
)
RECIPE_NAMED = {recipe.name: recipe for recipe in RECIPES}
