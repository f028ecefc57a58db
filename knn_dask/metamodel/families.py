"""Grouping data sets that are versions of one problem, so that they are held out together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from knn_dask.metamodel.data import PastSet

_ROW_TOLERANCE = 0.05
_COLUMN_TOLERANCE = 0.1


def are_near_copies(a: PastSet, b: PastSet) -> bool:
    """Alike in shape and class counts, as after dropping an identifier or a few bad rows."""
    if abs(a.columns - b.columns) > max(1, _COLUMN_TOLERANCE * max(a.columns, b.columns)):
        return False
    moved = sum(abs(x - y) for x, y in zip_longest(a.class_counts, b.class_counts, fillvalue=0))
    return moved <= _ROW_TOLERANCE * max(a.rows, b.rows)


def join_families(own: Sequence[PastSet], shipped: Sequence[PastSet]) -> list[PastSet]:
    """All the sets, each with its family. An own set with an empty family had none declared.

    Near-copies join one family, unless one manifest has put them in different ones. An own set
    takes the place of a shipped one with the very same measurements.
    """
    sets = [*shipped, *(replace(one, family=one.family or one.name) for one in own)]
    undeclared = {one.name for one in own if not one.family}
    # The earliest name wins, so that a shipped family keeps its own.
    rank = {family: place for place, family in enumerate(dict.fromkeys(s.family for s in sets))}
    joined = {family: family for family in rank}
    for place in range(len(shipped), len(sets)):
        one = sets[place]
        for other in sets[:place]:
            open_to_doubt = other.shipped or {one.name, other.name} & undeclared
            if (open_to_doubt or one.key == other.key) and are_near_copies(one, other):
                first, last = sorted(
                    (joined[one.family], joined[other.family]), key=rank.__getitem__
                )
                joined = {name: first if root == last else root for name, root in joined.items()}
    measured = {_measurements(one) for one in own}
    kept = (one for one in sets if not (one.shipped and _measurements(one) in measured))
    return [replace(one, family=joined[one.family]) for one in kept]


def _measurements(one: PastSet) -> tuple[float, ...]:
    return (one.columns, *one.class_counts, *(round(accuracy, 9) for accuracy in one.accuracy))
