"""What a model folder holds. Reading this much needs no scikit-learn, which is slow to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from knn_dask.decisions.background import Background

KIND, FORMAT_VERSION = "model", 3
DESCRIPTION = "model.json"


@dataclass(frozen=True)
class Origin:
    """What reading more files must know of the one that a model was fitted on.

    Attributes:
        id, weights: The columns that named and weighted its rows.
    """

    target: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None
    id: str | None = None
    weights: str | None = None


@dataclass(frozen=True)
class Saved:
    """A model in its background, with the class name and the parameters of its estimator."""

    background: Background
    estimator: str
    parameters: Mapping[str, Any]
    origin: Origin = field(default_factory=Origin)
