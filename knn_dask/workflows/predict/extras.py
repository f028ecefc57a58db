"""What may be asked of a prediction run beyond the plain answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from knn_dask.common.errors import InputError
from knn_dask.inspection.conformal import check_coverage
from knn_dask.inspection.requirements import Gate
from knn_dask.tables.targets import Target, require_classes


@dataclass(frozen=True)
class Extras:
    """How the prediction is decided, and the columns beyond it and the probabilities.

    Attributes:
        margin: Add the highest probability minus the second highest.
        abstain_below: Leave the prediction empty where that margin is smaller than this.
        triples: Add the neutrosophic truth, indeterminacy and falsity.
        explain: Add this many of the training rows that weighed most.
        cost, threshold: By class, as `DecisionPolicy` has them.
        coverage: Add sets or intervals that hold the truth for this share of rows.
        unfamiliar: Add whether each row is unlike the training rows.
    """

    margin: bool = False
    abstain_below: float | None = None
    triples: bool = False
    explain: int = 0
    cost: Mapping[str, float] = field(default_factory=dict)
    threshold: Mapping[str, float] = field(default_factory=dict)
    coverage: float | None = None
    unfamiliar: bool = False

    def __post_init__(self) -> None:
        if self.abstain_below is not None and not 0 <= self.abstain_below <= 1:
            raise InputError(
                f"--abstain-below takes a margin from 0 to 1, not {self.abstain_below}."
            )
        if self.explain < 0:
            raise InputError(f"--explain takes a number of rows, not {self.explain}.")
        if self.coverage is not None:
            check_coverage(self.coverage)

    def check(self, target: Target) -> None:
        asked = {
            "--margin": self.margin,
            "--abstain-below": self.abstain_below is not None,
            "--triples": self.triples,
            "--cost": bool(self.cost),
            "--threshold": bool(self.threshold),
        }
        for option in filter(asked.get, asked):
            require_classes(target, option)


@dataclass(frozen=True)
class Limits:
    """A result beyond these is held back."""

    max_unfamiliar: float | None = None
    gate: Gate = field(default_factory=Gate)

    def __post_init__(self) -> None:
        if self.max_unfamiliar is not None and not 0 <= self.max_unfamiliar <= 1:
            raise InputError(
                f"--max-unfamiliar takes a share from 0 to 1, not {self.max_unfamiliar}."
            )
