"""The steps that a model folder may name."""

from knn_dask.spaces.base import Step
from knn_dask.spaces.linear import Projection, Stretch
from knn_dask.spaces.mute import Mute
from knn_dask.spaces.normal_scores import NormalScores
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.scaling import Scaler

STEPS: dict[str, type[Step]] = {
    "mute": Mute,
    "normal-scores": NormalScores,
    "projection": Projection,
    "ranks": Ranks,
    "scaler": Scaler,
    "stretch": Stretch,
}


def name_of_step(step: Step) -> str:
    return {kind: name for name, kind in STEPS.items()}[type(step)]
