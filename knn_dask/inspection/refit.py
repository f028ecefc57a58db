"""When a model that has only been added to should be fitted again."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.amounts import amount
from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.common.wording import counted, listed
from knn_dask.engine.encoding import layout_of
from knn_dask.engine.growth import Batch
from knn_dask.engine.model import Model
from knn_dask.inspection.significance import FALSE_ALARM_RATE, hypergeometric_probability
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
#: An error is large if at most this share of the held-out rows had a larger one.
_LARGE_ERROR_SHARE = 0.05
#: New rows are also answered worse if this share of them has a large error, and not by chance.
_MAX_LARGE_ERRORS = 0.25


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


def many_unfamiliar(unfamiliar: BoolArray) -> list[str]:
    if unfamiliar.mean() <= _MOST_UNFAMILIAR or unfamiliar.sum() < _FEWEST_UNFAMILIAR:
        return []
    return [f"{unfamiliar.mean():.0%} of {counted(len(unfamiliar), 'added row')} were unfamiliar"]


def answered_worse(new: Scored, held_out: HeldOut) -> list[str]:
    """`new` has the model's answers from before it was given those rows."""
    old = held_out.scored(new.target)
    if not (_has_higher_mean_loss(new, old) or _has_many_large_errors(new, old)):
        return []
    measure = MEASURES["brier" if new.target.n_classes else "rmse"]
    return [
        f"{counted(len(new.labels), 'added row')} were answered worse than expected "
        f"({measure.noun} {amount(measure.score(new))} against {amount(measure.score(old))})"
    ]


def _squared_errors(scored: Scored) -> FloatArray:
    """Against the true labels, which a regression target would clip to its old range."""
    target = scored.target
    truth = target.ideal(scored.labels) if target.n_classes else scored.labels[:, None]
    return np.asarray(((scored.answers - truth) ** 2).sum(axis=1))


def _has_higher_mean_loss(new: Scored, old: Scored) -> bool:
    if len(new.labels) < _FEWEST_JUDGED:
        return False
    old_losses = _squared_errors(old)
    expected = np.average(old_losses, weights=old.weights)
    error = old_losses.std() * np.sqrt(1 / len(new.labels) + 1 / len(old_losses))
    allowed = max(_TIMES_WORSE * expected, expected + _STANDARD_ERRORS * error)
    return bool(np.average(_squared_errors(new), weights=new.weights) > allowed)


def _has_many_large_errors(new: Scored, old: Scored) -> bool:
    """Unlike a mean, this judges a few rows, and one wild held-out label does not blind it."""
    old_losses, new_losses = _squared_errors(old), _squared_errors(new)
    limit = _TIMES_WORSE * np.quantile(old_losses, 1 - _LARGE_ERROR_SHARE, method="higher")
    old_large, new_large = int((old_losses > limit).sum()), int((new_losses > limit).sum())
    chance = hypergeometric_probability(new_large, len(new_losses), old_large, len(old_losses))
    return new_large > _MAX_LARGE_ERRORS * len(new_losses) and chance < FALSE_ALARM_RATE
