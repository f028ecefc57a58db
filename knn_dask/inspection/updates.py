"""Adding rows to a model, and judging when it should be fitted again instead."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knn_dask.auto.reweighting import reweighted
from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.common.wording import amount, counted, listed
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import predict_rows
from knn_dask.engine.statistics import HeldOut
from knn_dask.engine.update import UpdateBatch, add_rows
from knn_dask.inspection.familiarity import Familiarity, as_validated, with_neighborhoods
from knn_dask.inspection.feature_statistics import FALSE_ALARM_RATE, hypergeometric_probability
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.updates import MaskNewCategories
from knn_dask.validation.measures import MEASURES, Scored

#: So many of the new rows are predicted before they are added.
MAX_CHECKED_ROWS = 2000
#: What was learned from the first rows is out of date after this much growth.
MAX_GROWTH = 0.25
MAX_UNFAMILIAR_SHARE = 0.1
MIN_UNFAMILIAR_ROWS = 5
MAX_NEW_CATEGORY_SHARE = 0.05
#: New rows are answered worse if their mean loss exceeds the estimate by both of these.
MAX_LOSS_RATIO = 1.1
MAX_STANDARD_ERRORS = 4
#: With fewer rows, one outlier would decide the mean loss.
MIN_ROWS_FOR_MEAN_LOSS = 30
#: An error is large if at most this share of the held-out rows had a larger one.
LARGE_ERROR_SHARE = 0.05
#: New rows are also answered worse if this share of them has a large error, and not by chance.
MAX_SHARE_WITH_LARGE_ERROR = 0.25


def update_model(model: Model, batch: UpdateBatch, class_weight: Any) -> Model:
    """Add the rows, after seeing whether they call for a refit.

    The held-out answers stay those of the fit.
    """
    grown = add_rows(model, batch, class_weight)
    findings = [
        *_check_new_classes(model, batch),
        *_check_new_categories(grown, batch),
        *_check_predictions(model, batch),
    ]
    updates = replace(model.updates, rows=model.updates.rows + len(batch.rows))
    estimate = model.estimate and model.estimate.map_held_out(partial(_extended, batch))
    grown = replace(grown, estimate=estimate, updates=updates.with_findings(findings))
    return grown if grown.baseline is None else _with_new_weights(grown)


def _with_new_weights(model: Model) -> Model:
    dataset = as_validated(model.training_dataset(), model.estimate)
    chosen = reweighted(model, dataset)
    has_new_distance = chosen.views[0].index.space is not model.views[0].index.space
    return with_neighborhoods(chosen, dataset) if has_new_distance else chosen


def refit_reasons(model: Model) -> list[str]:
    growth = model.updates.rows / (model.n_rows - model.updates.rows)
    by_growth = (
        [f"the table has grown by {growth:.0%} since the fit"] if growth > MAX_GROWTH else []
    )
    return [*by_growth, *model.updates.findings]


def refit_note(reasons: list[str]) -> str:
    return f"A refit is due: {'; '.join(reasons)}."


def _extended(batch: UpdateBatch, held_out: HeldOut) -> HeldOut:
    """Make room for the batch's new classes, and extend the period to its dates."""
    neighborhoods = held_out.neighborhoods
    if neighborhoods is not None:
        period = neighborhoods.period.including(batch.rows.values)
        neighborhoods = replace(neighborhoods, period=period)
    return replace(
        held_out,
        labels=batch.relabelled(held_out.labels),
        answers=batch.widened(held_out.answers),
        neighborhoods=neighborhoods,
    )


def _check_predictions(model: Model, batch: UpdateBatch) -> list[str]:
    """Reasons for a refit, from how the model answers the rows that it has not seen yet."""
    if model.estimate is None or model.neighborhoods is None:
        return []
    in_period_share = model.estimate.in_period(batch.rows.values).mean()
    held_out = model.estimate.for_queries(in_period_share).held_out
    assert held_out is not None
    stride = math.ceil(len(batch.rows) / MAX_CHECKED_ROWS)
    rows = batch.rows[::stride]
    values = MaskNewCategories(np.array(model.schema.levels))(rows.values)
    answer = predict_rows(model, Rows.unlabelled(values), Outputs(nearest_distance=True))
    answers = answer["proba"] if batch.target.n_classes else answer["prediction"][:, None]
    scored = Scored(
        batch.target, rows.label.copy(), batch.widened(answers), rows.weight_or_ones.copy()
    )
    unfamiliar = Familiarity.from_model(model).unfamiliar(values, answer)
    return [*_check_loss(scored, _extended(batch, held_out)), *_check_unfamiliar(unfamiliar)]


def _check_new_classes(model: Model, batch: UpdateBatch) -> list[str]:
    if batch.target.width == model.target.width:
        return []
    labels = batch.target.decode(np.delete(np.arange(batch.target.width), batch.class_positions))
    return [f"the estimate and the coverage know nothing of {listed(labels.tolist())}"]


def _check_new_categories(grown: Model, batch: UpdateBatch) -> list[str]:
    """Models and projections cannot tell apart the categories that came after them."""
    steps = [step for view in grown.views for step in view.index.space.steps]
    steps += grown.baseline.models if grown.baseline else ()
    masks = [step for step in steps if isinstance(step, MaskNewCategories)]
    if not masks:
        return []
    numeric = grown.schema.layout.numeric
    is_later = batch.rows.values[:, numeric:] >= masks[0].levels
    common = numeric + np.flatnonzero(is_later.mean(axis=0) > MAX_NEW_CATEGORY_SHARE)
    names = [grown.schema.columns[grown.schema.features[j].column].name for j in common]
    if not names:
        return []
    return [f"what was learned does not know the new categories of {listed(names)}"]


def _check_unfamiliar(unfamiliar: BoolArray) -> list[str]:
    if unfamiliar.mean() <= MAX_UNFAMILIAR_SHARE or unfamiliar.sum() < MIN_UNFAMILIAR_ROWS:
        return []
    return [f"{unfamiliar.mean():.0%} of {counted(len(unfamiliar), 'added row')} were unfamiliar"]


def _check_loss(new: Scored, held_out: HeldOut) -> list[str]:
    """Compare the model's answers for `new` rows, before they were added, with the estimate."""
    old = Scored.from_held_out(held_out, new.target)
    if not (_has_higher_mean_loss(new, old) or _has_many_large_errors(new, old)):
        return []
    measure = MEASURES["brier" if new.target.n_classes else "rmse"]
    return [
        f"{counted(len(new.labels), 'added row')} were answered worse than expected "
        f"({measure.noun} {amount(measure.score(new))} against {amount(measure.score(old))})"
    ]


def _squared_errors(scored: Scored) -> FloatArray:
    """Squared errors against the true labels, which a regression target would clip."""
    target = scored.target
    truth = target.true_answers(scored.labels) if target.n_classes else scored.labels[:, None]
    return np.asarray(((scored.answers - truth) ** 2).sum(axis=1))


def _has_higher_mean_loss(new: Scored, old: Scored) -> bool:
    if len(new.labels) < MIN_ROWS_FOR_MEAN_LOSS:
        return False
    old_losses = _squared_errors(old)
    expected = np.average(old_losses, weights=old.weights)
    error = old_losses.std() * np.sqrt(1 / len(new.labels) + 1 / len(old_losses))
    allowed = max(MAX_LOSS_RATIO * expected, expected + MAX_STANDARD_ERRORS * error)
    return bool(np.average(_squared_errors(new), weights=new.weights) > allowed)


def _has_many_large_errors(new: Scored, old: Scored) -> bool:
    """Unlike the mean loss, this works on few rows and is robust to a held-out outlier."""
    old_losses, new_losses = _squared_errors(old), _squared_errors(new)
    limit = MAX_LOSS_RATIO * np.quantile(old_losses, 1 - LARGE_ERROR_SHARE, method="higher")
    old_large, new_large = int((old_losses > limit).sum()), int((new_losses > limit).sum())
    chance = hypergeometric_probability(new_large, len(new_losses), old_large, len(old_losses))
    are_many = new_large > MAX_SHARE_WITH_LARGE_ERROR * len(new_losses)
    return are_many and chance < FALSE_ALARM_RATE
