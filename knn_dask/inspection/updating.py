"""Adding rows to a model, after seeing what they say about it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from knn_dask.engine.growth import Batch, grown
from knn_dask.engine.model import answer_rows
from knn_dask.engine.outputs.nearness import Nearness
from knn_dask.engine.row_ids import RowIds
from knn_dask.inspection import refit
from knn_dask.inspection.background import Background, Later
from knn_dask.inspection.ranges import Ranges
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.growth import LaterAsUnseen
from knn_dask.validation.estimate import Estimate
from knn_dask.validation.measures import Scored

#: So many of the new rows are answered before they are added.
_TRIED_ROWS = 2000


def updated(old: Background, batch: Batch, ids: pd.Series | None, class_weight: Any) -> Background:
    """The held-out answers stay those of the fit. `ids` has a value for each row given."""
    estimate = _with_new_classes(old.estimate(), batch)
    model = grown(old.model, batch, class_weight)
    findings = [
        *refit.new_classes(old.model, batch),
        *refit.ignored_categories(model, batch),
        *_tried(old, batch, estimate),
    ]
    row_ids = old.ids
    if ids is not None:
        new_ids = RowIds.of(batch.rows.number, ids[batch.used])
        row_ids = new_ids if old.ids is None else old.ids.followed_by(new_ids)
    surroundings = old.surroundings()
    if surroundings is not None:
        surroundings = surroundings.including(batch.rows.values)
    return replace(
        old,
        model=model,
        estimate=Later(estimate),
        ranges=Later(partial(Ranges.of, model, old.importances)),
        surroundings=Later(surroundings),
        ids=row_ids,
        additions=old.additions.plus(len(batch.rows), findings),
    )


def _with_new_classes(estimate: Estimate | None, batch: Batch) -> Estimate | None:
    if estimate is None or (held_out := estimate.held_out) is None:
        return estimate
    labels, answers = batch.relabelled(held_out.labels), batch.widened(held_out.answers)
    return replace(
        estimate,
        held_out=replace(held_out, labels=labels, answers=answers),
        same_period=_with_new_classes(estimate.same_period, batch),
    )


def _tried(old: Background, batch: Batch, estimate: Estimate | None) -> list[str]:
    """Reasons for a refit, from how the model answers the rows that it has not seen yet."""
    surroundings = old.surroundings()
    if surroundings is None or estimate is None:
        return []
    held_out = estimate.for_queries(surroundings.in_period(batch.rows.values).mean()).held_out
    assert held_out is not None
    rows = batch.rows[:: -(-len(batch.rows) // _TRIED_ROWS)]
    values = LaterAsUnseen(np.array(old.model.schema.levels))(rows.values)
    answer = answer_rows(old.model.predictor([Nearness()]), Rows.unlabelled(values))
    answers = answer["proba"] if batch.target.n_classes else answer["prediction"][:, None]
    scored = Scored(batch.target, rows.label.copy(), batch.widened(answers), rows.mass.copy())
    unfamiliar = old.familiarity().unfamiliar(values, answer)
    return [*refit.answered_worse(scored, held_out), *refit.many_unfamiliar(unfamiliar)]
