"""The transforms that a model folder may name."""

from knn_dask.learners.categories import TargetEncoder
from knn_dask.learners.ensembles import CrossFittedEnsemble, FoldEnsemble, ScoresToProbabilities
from knn_dask.learners.generated import Cross, FeatureGenerator
from knn_dask.learners.network.embedding import EmbeddingIndexer
from knn_dask.learners.network.predictor import Network
from knn_dask.learners.ridge import AdditiveModel
from knn_dask.learners.transform import Pipeline, Transform
from knn_dask.learners.trees.binning import BinMapper
from knn_dask.learners.trees.predictor import TreeEnsemble
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.scaling import Scaler
from knn_dask.spaces.transforms import (
    ClipColumns,
    NormalScores,
    Projection,
    SelectColumns,
    WeightColumns,
    ZeroColumns,
)
from knn_dask.spaces.updates import CalibrateKnownClasses, MaskNewCategories

#: The names are spelled out, so that renaming a class does not change the stored format.
STEPS: dict[str, type[Transform]] = {
    "AdditiveModel": AdditiveModel,
    "BinMapper": BinMapper,
    "CalibrateKnownClasses": CalibrateKnownClasses,
    "ClipColumns": ClipColumns,
    "Cross": Cross,
    "CrossFittedEnsemble": CrossFittedEnsemble,
    "EmbeddingIndexer": EmbeddingIndexer,
    "FeatureGenerator": FeatureGenerator,
    "FoldEnsemble": FoldEnsemble,
    "MaskNewCategories": MaskNewCategories,
    "Network": Network,
    "NormalScores": NormalScores,
    "Pipeline": Pipeline,
    "Projection": Projection,
    "Ranks": Ranks,
    "Scaler": Scaler,
    "ScoresToProbabilities": ScoresToProbabilities,
    "SelectColumns": SelectColumns,
    "TargetEncoder": TargetEncoder,
    "TreeEnsemble": TreeEnsemble,
    "WeightColumns": WeightColumns,
    "ZeroColumns": ZeroColumns,
}


def name_of_step(step: Transform) -> str:
    return {kind: name for name, kind in STEPS.items()}[type(step)]
