"""The steps that a model folder may name."""

from knn_dask.learners.categories import TargetEncoder
from knn_dask.learners.cross_fitting import CrossFittedEnsemble, FoldEnsemble, ScoresToProbabilities
from knn_dask.learners.network.embedding import EmbeddingIndexer
from knn_dask.learners.network.predictor import Network
from knn_dask.learners.transform import Transform
from knn_dask.learners.trees.binning import BinMapper
from knn_dask.learners.trees.predictor import TreeEnsemble
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.scaling import Scaler
from knn_dask.spaces.transforms import (
    Calibration,
    ClipColumns,
    NormalScores,
    Projection,
    WeightColumns,
    ZeroColumns,
)
from knn_dask.spaces.updates import CalibrateKnownClasses, MaskNewCategories

STEPS: dict[str, type[Transform]] = {
    "among-classes": CalibrateKnownClasses,
    "bins": BinMapper,
    "calibration": Calibration,
    "category-numbers": TargetEncoder,
    "clamp": ClipColumns,
    "committee": CrossFittedEnsemble,
    "later-as-unseen": MaskNewCategories,
    "mute": ZeroColumns,
    "network": Network,
    "normal-scores": NormalScores,
    "panel": FoldEnsemble,
    "probabilities": ScoresToProbabilities,
    "projection": Projection,
    "ranks": Ranks,
    "scaler": Scaler,
    "slots": EmbeddingIndexer,
    "stretch": WeightColumns,
    "trees": TreeEnsemble,
}


def name_of_step(step: Transform) -> str:
    return {kind: name for name, kind in STEPS.items()}[type(step)]
