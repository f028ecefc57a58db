"""The two meta-models, which map a data set's description to a k, and their stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.paths import PathLike
from knn_dask.metamodel import data as meta_data
from knn_dask.metamodel.data import Description, PastSet, family_weights, feature_matrix
from knn_dask.metamodel.forest import Forest
from knn_dask.metamodel.store import MODEL_KIND, MODEL_VERSION, MetaStore
from knn_dask.storage.folders import FolderReader, FolderWriter, open_folder
from knn_dask.storage.marker import damaged

SHIPPED = Path(__file__).with_name("shipped")
METHODS = ("curve", "paper")
#: A larger regret counts as this many points, so that one steep curve cannot outvote the rest.
REGRET_CAP = 10.0
#: The weight of the data set's own leave-one-out accuracies against the forest's curve.
OWN_WEIGHT = 0.5


@dataclass(frozen=True)
class MetaModel:
    sets: list[PastSet]
    features: dict[str, list[str]]  # for each method, the features that its forest reads
    forests: dict[str, Forest]

    def recommend(self, described: Sequence[Description], method: str) -> IntArray:
        if method == "curve":
            return np.array([curve.argmin() + 1 for curve in self.regret_curves(described)])
        log_k = self.forests[method].predict(feature_matrix(described, self.features[method]))
        largest = [one.largest_k for one in described]
        return np.clip(np.rint(np.exp(log_k)), 1, largest).astype(np.int64)

    def likeness(self, described: Sequence[Description]) -> FloatArray:
        """Each past set's share in each predicted curve, (described, past sets)."""
        new, past = (feature_matrix(s, self.features["curve"]) for s in (described, self.sets))
        return self.forests["curve"].shares(new, past, family_weights(self.sets))

    def regret_curves(self, described: Sequence[Description]) -> list[FloatArray]:
        """For each data set, the predicted regret in points at k = 1, 2, ..."""
        curves = self.likeness(described) @ capped_regrets(self.sets)
        return [
            _with_own_evidence(curve, one.loo_accuracy)[: one.largest_k]
            for curve, one in zip(curves, described, strict=True)
        ]

    def save(self, folder: FolderWriter) -> None:
        folder.write_json("features.json", self.features)
        folder.write_table("meta-data.parquet", meta_data.to_table(self.sets), compression="zstd")
        for method, forest in self.forests.items():
            folder.write_table(
                f"{method}-forest.parquet",
                forest.to_table(),
                compression="zstd",
                use_dictionary=["feature", "right"],
            )

    @classmethod
    def load(cls, folder: FolderReader) -> Self:
        listed, table = folder.read_json("features.json"), folder.read_table("meta-data.parquet")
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


def capped_regrets(sets: Sequence[PastSet]) -> FloatArray:
    return np.minimum([one.regret for one in sets], REGRET_CAP)


def _with_own_evidence(curve: FloatArray, loo_accuracy: Sequence[float]) -> FloatArray:
    """Pull the start of a predicted curve towards the shape that the search has measured.

    A forest averages away what is peculiar to a data set, while leave-one-out is noisy and ends
    at k=10. Their mean agrees with a cross-validation of the same rows better than either; on
    new rows it is level with the forest. Larger k move with k=10, so that no step appears.
    """
    gap = -100 * np.array(loo_accuracy) - curve[: len(loo_accuracy)]
    pull = OWN_WEIGHT * (gap - gap.mean())
    pulled = curve + np.pad(pull, (0, len(curve) - len(pull)), mode="edge")
    return np.asarray(pulled - min(pulled.min(), 0.0))
