"""What a model folder holds. Reading this much needs no scikit-learn, which is slow to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from knn_dask.inspection.background import Background

KIND, FORMAT_VERSION = "model", 3
DESCRIPTION = "model.json"


@dataclass(frozen=True)
class SourceFile:
    """A file that a model has learned from. Its rows have the numbers `range(start, stop)`."""

    digest: str
    start: int
    stop: int


@dataclass(frozen=True)
class Origin:
    """What reading more files must know of those that a model has learned from.

    Attributes:
        id, weights: The columns that named and weighted its rows.
        target_unit: What a numeric target is written with: "" for nothing, None if unknown.
        files: Those of `fit` and `update`, so that none is added twice.
    """

    target: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None
    id: str | None = None
    weights: str | None = None
    target_unit: str | None = None
    files: tuple[SourceFile, ...] = ()


@dataclass(frozen=True)
class Saved:
    """A model in its background, with the class name and the parameters of its estimator."""

    background: Background
    estimator: str
    parameters: Mapping[str, Any]
    origin: Origin = field(default_factory=Origin)
