"""One vote in a model."""

from dataclasses import dataclass, field

from knn_dask.common.arrays import Arrays
from knn_dask.rules.base import Rule


@dataclass(frozen=True, eq=False)
class Member:
    """A rule at some k, with its `weight` in a blend and, once fitted, what it `learned`.

    Its row data are held by the training index, under names that start with `prefix`.
    """

    rule: Rule
    k: int
    weight: float = 1.0
    learned: Arrays = field(default_factory=dict)
    prefix: str = ""

    @property
    def depth(self) -> int:
        """How many of the nearest rows it reads."""
        return self.rule.depth(self.k, self.learned)
