"""The meta-model: two forests that predict k from a data set's meta-features.

The method "curve" predicts the regret (the points of accuracy lost against the best k) at every
k. The method "paper" predicts log k, as the complexity paper does.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.metamodel import data as meta_data
from knn_dask.metamodel.data import DatasetDescription, MetaExample, family_weights, feature_matrix
from knn_dask.metamodel.store import MODEL_KIND, MODEL_VERSION, MetaStore
from knn_dask.storage.folders import FolderReader, FolderWriter, open_folder
from knn_dask.storage.locations import PathLike
from knn_dask.storage.marker import damaged

LEAF = -1
_FOREST_ENCODING: dict[str, Any] = {"compression": "zstd", "use_dictionary": ["feature", "right"]}
SHIPPED = Path(__file__).with_name("shipped")
METHODS = ("curve", "paper")
#: Regrets are clipped at this many points, so that one steep curve cannot dominate the average.
MAX_REGRET = 10.0
#: The weight of the data set's own leave-one-out accuracies against the forest's curve.
LOO_WEIGHT = 0.5


@dataclass(frozen=True)
class Forest:
    """Decision trees as plain arrays, which need no pickle to store and no scikit-learn to run.

    The nodes of all trees are in depth-first order, so a split's left child is the next node.
    """

    tree: IntArray
    #: `LEAF` at a leaf.
    feature: IntArray
    #: A value at or below the threshold goes left.
    threshold: FloatArray
    #: The offset from a split to its right child.
    right: IntArray
    #: A leaf's prediction, if the forest has a single output.
    value: FloatArray

    @classmethod
    def from_sklearn(cls, ensemble: Any) -> Self:
        trees = [estimator.tree_ for estimator in ensemble.estimators_]

        def concatenate(column: Any) -> NDArray[Any]:
            return np.concatenate([column(tree) for tree in trees])

        splits = concatenate(lambda tree: tree.children_left) != LEAF
        right_offsets = concatenate(lambda tree: tree.children_right - np.arange(tree.node_count))
        has_value = ~splits & (ensemble.n_outputs_ == 1)
        return cls(
            np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees]),
            np.where(splits, concatenate(lambda tree: tree.feature), LEAF),
            np.where(splits, concatenate(lambda tree: tree.threshold), 0.0),
            np.where(splits, right_offsets, 0),
            np.where(has_value, concatenate(lambda tree: tree.value[:, 0, 0]), 0.0),
        )

    @classmethod
    def from_table(cls, table: pa.Table, n_features: int) -> Self:
        """Invert `to_table`. Raises ValueError unless every path through a tree ends at a leaf."""
        dtypes = {field.name: "int64" for field in fields(cls)}
        dtypes |= {"threshold": "float64", "value": "float64"}
        forest = cls(*(table[n].to_numpy().astype(t, casting="safe") for n, t in dtypes.items()))
        splits = np.flatnonzero(forest.feature != LEAF)
        feature, right = forest.feature[splits], forest.right[splits]
        valid = (right > 0) & (right < len(table) - splits)
        valid &= (feature >= 0) & (feature < n_features)
        if not (len(table) and valid.all() and np.isfinite(forest.value).all()):
            raise ValueError("a tree is malformed")
        return forest

    def to_table(self) -> pa.Table:
        return pa.table(asdict(self))

    def leaves(self, features: FloatArray) -> IntArray:
        """The leaf that each row reaches in each tree, (rows, trees)."""
        features = features.astype(np.float32)  # as scikit-learn did when it chose the thresholds
        roots = np.unique(self.tree, return_index=True)[1]
        node = np.tile(roots, (len(features), 1))
        rows = np.arange(len(features))[:, None]
        while (splits := self.feature[node] != LEAF).any():
            left = features[rows, self.feature[node]] <= self.threshold[node]
            node += splits * np.where(left, 1, self.right[node])
        return node

    def predict(self, features: FloatArray) -> FloatArray:
        return np.asarray(self.value[self.leaves(features)].mean(axis=1))

    def training_weights(
        self, features: FloatArray, training: FloatArray, sample_weight: FloatArray
    ) -> FloatArray:
        """Return each training row's weight in each prediction, of shape (rows, training rows).

        Without bootstrapping, a tree predicts the weighted mean of the training rows in a leaf. So
        these weights times the training targets are the prediction, and no leaf stores a curve.
        """
        training_leaves = self.leaves(training)
        weights = np.empty((len(features), len(training)))
        for row, leaves in enumerate(self.leaves(features)):
            in_leaf = (training_leaves == leaves) * sample_weight[:, None]
            weights[row] = (in_leaf / in_leaf.sum(axis=0)).mean(axis=1)
        return weights


@dataclass(frozen=True)
class MetaModel:
    """The training examples and, for each method, a forest and the meta-features that it reads."""

    sets: list[MetaExample]
    features: dict[str, list[str]]
    forests: dict[str, Forest]

    def recommend(self, descriptions: Sequence[DatasetDescription], method: str) -> IntArray:
        if method == "curve":
            return np.array([curve.argmin() + 1 for curve in self.regret_curves(descriptions)])
        log_k = self.forests[method].predict(feature_matrix(descriptions, self.features[method]))
        max_k = [one.max_k for one in descriptions]
        return np.clip(np.rint(np.exp(log_k)), 1, max_k).astype(np.int64)

    def similarity_weights(self, descriptions: Sequence[DatasetDescription]) -> FloatArray:
        """Return each example's weight in each predicted curve: (descriptions, examples)."""
        queries = feature_matrix(descriptions, self.features["curve"])
        training = feature_matrix(self.sets, self.features["curve"])
        return self.forests["curve"].training_weights(queries, training, family_weights(self.sets))

    def regret_curves(self, descriptions: Sequence[DatasetDescription]) -> list[FloatArray]:
        """For each data set, the predicted regret in points at k = 1, 2, ..."""
        curves = self.similarity_weights(descriptions) @ capped_regrets(self.sets)
        return [
            _blend_with_loo(curve, one.loo_accuracy)[: one.max_k]
            for curve, one in zip(curves, descriptions, strict=True)
        ]

    def save(self, folder: FolderWriter) -> None:
        folder.write_json("features.json", self.features)
        folder.write_table("meta-data.parquet", meta_data.to_table(self.sets), compression="zstd")
        for method, forest in self.forests.items():
            folder.write_table(f"{method}-forest.parquet", forest.to_table(), **_FOREST_ENCODING)

    @classmethod
    def load(cls, folder: FolderReader) -> Self:
        listed = folder.read_json("features.json")
        table = folder.read_table("meta-data.parquet")
        nodes = {method: folder.read_table(f"{method}-forest.parquet") for method in METHODS}
        try:
            features = {method: list(listed[method]) for method in METHODS}
            forests = {m: Forest.from_table(nodes[m], len(features[m])) for m in METHODS}
            model = cls(meta_data.from_table(table), features, forests)
            for method in METHODS:
                model.recommend(model.sets[:1], method)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(folder.root, f"its files do not fit together: {error}") from error
        return model


def load_meta_model(store: PathLike | None = None) -> MetaModel:
    """A store's current model, or the one that ships with the package."""
    if store is None:
        return MetaModel.load(open_folder(SHIPPED, MODEL_KIND, MODEL_VERSION))
    return MetaModel.load(MetaStore.open(store).open_version())


def capped_regrets(sets: Sequence[MetaExample]) -> FloatArray:
    return np.minimum([one.regret for one in sets], MAX_REGRET)


def _blend_with_loo(curve: FloatArray, loo_accuracy: Sequence[float]) -> FloatArray:
    """Average the start of a predicted regret curve with the data set's leave-one-out curve.

    A forest averages away what is peculiar to a data set, while leave-one-out is noisy and ends
    at k=10. Their mean agrees with a cross-validation of the same rows better than either; on
    new rows it is level with the forest. Larger k are shifted as k=10 is, to avoid a jump.
    """
    difference = -100 * np.array(loo_accuracy) - curve[: len(loo_accuracy)]
    shift = LOO_WEIGHT * (difference - difference.mean())
    blended = curve + np.pad(shift, (0, len(curve) - len(shift)), mode="edge")
    return np.asarray(blended - min(blended.min(), 0.0))
