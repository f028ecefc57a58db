"""The steps that a model folder may name."""

from knn_dask.learners.categories import CategoryNumbers
from knn_dask.learners.committee import Committee, Panel, Probabilities
from knn_dask.learners.network.layers import Network
from knn_dask.learners.network.slots import Slots
from knn_dask.learners.transform import Transform
from knn_dask.learners.trees.bins import Bins
from knn_dask.learners.trees.ensemble import Trees
from knn_dask.spaces.calibration import Calibration
from knn_dask.spaces.clamp import Clamp
from knn_dask.spaces.linear import Projection, Stretch
from knn_dask.spaces.mute import Mute
from knn_dask.spaces.normal_scores import NormalScores
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.scaling import Scaler
from knn_dask.spaces.updates import CalibrateKnownClasses, MaskNewCategories

STEPS: dict[str, type[Transform]] = {
    "among-classes": CalibrateKnownClasses,
    "bins": Bins,
    "calibration": Calibration,
    "category-numbers": CategoryNumbers,
    "clamp": Clamp,
    "committee": Committee,
    "later-as-unseen": MaskNewCategories,
    "mute": Mute,
    "network": Network,
    "normal-scores": NormalScores,
    "panel": Panel,
    "probabilities": Probabilities,
    "projection": Projection,
    "ranks": Ranks,
    "scaler": Scaler,
    "slots": Slots,
    "stretch": Stretch,
    "trees": Trees,
}


def name_of_step(step: Transform) -> str:
    return {kind: name for name, kind in STEPS.items()}[type(step)]
