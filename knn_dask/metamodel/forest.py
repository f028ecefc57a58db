"""Decision trees as plain arrays: stored without pickles, and walked without scikit-learn."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray

LEAF = -1


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in depth-first order, so a split's left child is the next node."""

    tree: IntArray
    feature: IntArray  # LEAF at a leaf
    threshold: FloatArray  # A value at or below it goes left.
    right: IntArray  # How many nodes further on the right child is.
    value: FloatArray  # A leaf's prediction, in a forest with one output.

    @classmethod
    def from_sklearn(cls, ensemble: Any) -> Self:
        trees = [estimator.tree_ for estimator in ensemble.estimators_]

        def joined(column: Any) -> NDArray[Any]:
            return np.concatenate([column(tree) for tree in trees])

        splits = joined(lambda tree: tree.children_left) != LEAF
        steps = joined(lambda tree: tree.children_right - np.arange(tree.node_count))
        valued = ~splits & (ensemble.n_outputs_ == 1)
        return cls(
            np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees]),
            np.where(splits, joined(lambda tree: tree.feature), LEAF),
            np.where(splits, joined(lambda tree: tree.threshold), 0.0),
            np.where(splits, steps, 0),
            np.where(valued, joined(lambda tree: tree.value[:, 0, 0]), 0.0),
        )

    @classmethod
    def from_table(cls, table: pa.Table, n_features: int) -> Self:
        """Raises ValueError unless every walk must end at a leaf."""
        kinds = {"threshold": np.float64, "value": np.float64}
        forest = cls(
            *(
                table[field.name].to_numpy().astype(kinds.get(field.name, np.int64), casting="safe")
                for field in fields(cls)
            )
        )
        splits = np.flatnonzero(forest.feature != LEAF)
        feature, right = forest.feature[splits], forest.right[splits]
        onward = (right > 0) & (right < len(table) - splits)
        known = (feature >= 0) & (feature < n_features)
        if not (len(table) and onward.all() and known.all() and np.isfinite(forest.value).all()):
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

    def shares(self, features: FloatArray, training: FloatArray, weights: FloatArray) -> FloatArray:
        """Each training row's part in each prediction, (rows, training rows); a row sums to 1.

        A tree grown on all rows predicts the weighted mean of those in the leaf. So these shares
        times the training targets are the forest's prediction, and no leaf has to store a curve.
        """
        homes = self.leaves(training)
        shares = np.empty((len(features), len(training)))
        for row, leaves in enumerate(self.leaves(features)):
            together = (homes == leaves) * weights[:, None]
            shares[row] = (together / together.sum(axis=0)).mean(axis=1)
        return shares
