"""The fitted ensembles of each fold and of all folds, as they are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.packed.ensemble import PackedEnsemble, SingleModel, WeightedModel
from knn_dask.learners.packed.inputs import ModelInput, encoded_inputs, input_columns
from knn_dask.learners.transform import Transform, normalize_rows, require_shape
from knn_dask.neighbors.layout import Layout

#: The fold of a row that no model was trained on.
NO_FOLD = -1


@dataclass(frozen=True)
class FoldEnsemble(Transform):
    """The weighted sum of the scores of one fold's models. They read the `encoder`'s output."""

    encoder: Transform
    models: tuple[Transform, ...]
    weights: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        encoded = self.encoder(values)
        total = np.zeros((len(values), 1))
        for weight, model in zip(self.weights, self.models, strict=True):
            total = total + weight * model(encoded)
        return total

    def layout(self, given: Layout) -> Layout:
        require_shape((len(self.models),), self.weights)
        return _common_layout(self.models, self.encoder.layout(given))


@dataclass(frozen=True)
class CrossFittedEnsemble(Transform):
    """Maps a row to the mean of the folds' scores."""

    #: The `FoldEnsemble` of each fold, which was trained on the other folds.
    fold_ensembles: tuple[Transform, ...]
    #: By fold, once it has been needed.
    _packed: dict[int, PackedEnsemble] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __call__(self, values: FloatArray) -> FloatArray:
        return self._scores(values, NO_FOLD)

    def out_of_fold(self, values: FloatArray, fold: IntArray) -> FloatArray:
        """Score each row by the models that did not see its fold: by all, if it has `NO_FOLD`."""
        if not len(values):
            return self._scores(values, NO_FOLD)
        folds = np.unique(fold).tolist()
        by_fold = np.vstack([self._scores(values[fold == one], one) for one in folds])
        scores = np.empty(by_fold.shape)
        scores[np.argsort(fold, kind="stable")] = by_fold
        return scores

    def _scores(self, values: FloatArray, fold: int) -> FloatArray:
        if fold not in self._packed:
            self._packed[fold] = PackedEnsemble.pack(self._single_models(fold, values.shape[1]))
        return self._packed[fold](values)

    def _single_models(self, fold: int, n_columns: int) -> list[WeightedModel]:
        chosen = self.fold_ensembles if fold == NO_FOLD else [self.fold_ensembles[fold]]
        columns = input_columns(n_columns)
        return [one for own in chosen for one in _weighted_models(own, 1 / len(chosen), columns)]

    def __getstate__(self) -> dict[str, Any]:
        """The packed form is as large as the models, and is quickly made again."""
        return vars(self) | {"_packed": {}}

    def layout(self, given: Layout) -> Layout:
        layout = _common_layout(self.fold_ensembles, given)
        self._single_models(NO_FOLD, given.width)  # This refuses what cannot be packed.
        return layout


@dataclass(frozen=True)
class ScoresToProbabilities(Transform):
    """The softmax of the scores, or the sigmoid of a single score."""

    def __call__(self, values: FloatArray) -> FloatArray:
        if values.shape[1] == 1:
            return np.asarray((1 + np.tanh(values / 2)) / 2)
        return normalize_rows(np.exp(values - values.max(axis=1, keepdims=True)))

    def layout(self, given: Layout) -> Layout:
        return given


def _weighted_models(
    model: Transform, weight: float, inputs: Sequence[ModelInput]
) -> Iterator[WeightedModel]:
    """The single models within a model, each with its whole weight and the columns it reads."""
    if isinstance(model, SingleModel):
        yield WeightedModel(model, weight, inputs)
        return
    if not isinstance(model, FoldEnsemble):
        raise ValueError(f"an ensemble cannot have the model {type(model).__name__}")
    encoded = encoded_inputs(model.encoder, inputs)
    for member, share in zip(model.models, model.weights.tolist(), strict=True):
        yield from _weighted_models(member, weight * share, encoded)


def _common_layout(models: tuple[Transform, ...], given: Layout) -> Layout:
    layouts = {model.layout(given) for model in models}
    if len(layouts) != 1:
        raise ValueError("the models of an ensemble do not agree on their outputs")
    (layout,) = layouts
    if layout.levels:  # A weighted sum of category codes could be out of bounds.
        raise ValueError("the models of an ensemble give categories instead of scores")
    return layout
