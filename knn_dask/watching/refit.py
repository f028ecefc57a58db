"""When a model that has only been added to should be fitted again."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.amounts import amount
from knn_dask.common.arrays import Flags
from knn_dask.common.wording import counted, listed
from knn_dask.engine.encoding import layout_of
from knn_dask.engine.growth import Batch
from knn_dask.engine.model import Model
from knn_dask.spaces.growth import LaterAsUnseen
from knn_dask.validation.estimate import HeldOut
from knn_dask.validation.measures import MEASURES, Scored

#: Spaces and k were chosen for the first rows; they are out of date after this much growth.
_MOST_GROWTH = 0.25
_MOST_UNFAMILIAR = 0.1
_FEWEST_UNFAMILIAR = 5
_MOST_IGNORED = 0.05
#: New rows are answered worse if their loss is this many times, and standard errors, higher.
_TIMES_WORSE, _STANDARD_ERRORS = 1.1, 4
#: Of fewer rows, one surprise would decide that.
_FEWEST_JUDGED = 30


@dataclass(frozen=True)
class Additions:
    """What has been added to a model since it was fitted.

    Attributes:
        findings: Reasons for a refit that those rows gave.
        digests: Of the paths and bytes that each `update` of knn-dask 0.2 added.
    """

    rows: int = 0
    findings: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()

    def plus(self, rows: int, findings: list[str]) -> "Additions":
        together = tuple(dict.fromkeys([*self.findings, *findings]))
        return replace(self, rows=self.rows + rows, findings=together)

    def refit_reasons(self, all_rows: int) -> list[str]:
        growth = self.rows / (all_rows - self.rows)
        grown = [f"the table has grown by {growth:.0%} since the fit"]
        return [*(grown if growth > _MOST_GROWTH else []), *self.findings]


def new_classes(model: Model, batch: Batch) -> list[str]:
    if batch.target.width == model.target.width:
        return []
    labels = batch.target.decode(np.delete(np.arange(batch.target.width), batch.places))
    return [f"the estimate and the coverage know nothing of {listed(labels.tolist())}"]


def ignored_categories(grown: Model, batch: Batch) -> list[str]:
    """A learned space cannot tell apart the categories that came after it."""
    steps = (step for search in grown.searches for step in search.index.space.steps)
    masks = [step for step in steps if isinstance(step, LaterAsUnseen)]
    if not masks:
        return []
    numeric = layout_of(grown.schema).numeric
    is_later = batch.rows.values[:, numeric:] >= masks[0].levels
    common = numeric + np.flatnonzero(is_later.mean(axis=0) > _MOST_IGNORED)
    names = [grown.schema.columns[grown.schema.features[j].column].name for j in common]
    return (
        [f"the learned distances do not know the new categories of {listed(names)}"]
        if names
        else []
    )


def many_unfamiliar(unfamiliar: Flags) -> list[str]:
    if unfamiliar.mean() <= _MOST_UNFAMILIAR or unfamiliar.sum() < _FEWEST_UNFAMILIAR:
        return []
    return [f"{unfamiliar.mean():.0%} of {counted(len(unfamiliar), 'added row')} were unfamiliar"]


def answered_worse(new: Scored, held_out: HeldOut) -> list[str]:
    """`new` has the model's answers from before it was given those rows."""
    if len(new.labels) < _FEWEST_JUDGED:
        return []
    old = held_out.scored(new.target)
    old_losses, new_losses = (
        ((one.answers - one.target.ideal(one.labels)) ** 2).sum(axis=1) for one in (old, new)
    )
    expected = np.average(old_losses, weights=old.weights)
    error = old_losses.std() * np.sqrt(1 / len(new_losses) + 1 / len(old_losses))
    allowed = max(_TIMES_WORSE * expected, expected + _STANDARD_ERRORS * error)
    if np.average(new_losses, weights=new.weights) <= allowed:
        return []
    measure = MEASURES["brier" if new.target.n_classes else "rmse"]
    return [
        f"{counted(len(new_losses), 'added row')} were answered worse than expected "
        f"({measure.noun} {amount(measure.score(new))} against {amount(measure.score(old))})"
    ]
