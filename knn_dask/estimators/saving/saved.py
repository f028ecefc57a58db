"""What a model folder holds. Reading this much needs no scikit-learn, which is slow to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from knn_dask.common.arrays import Floats
from knn_dask.engine.model import Model
from knn_dask.validation.estimate import Estimate

KIND, FORMAT_VERSION = "model", 2
DESCRIPTION = "model.json"


@dataclass(frozen=True)
class Origin:
    """What predicting from files must know of the file that a model was fitted on."""

    target: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None


@dataclass(frozen=True)
class Saved:
    """A model, with the class name and the parameters of its estimator."""

    model: Model
    estimator: str
    parameters: Mapping[str, Any]
    estimate: Estimate | None = None
    importances: Floats | None = None
    origin: Origin = field(default_factory=Origin)
