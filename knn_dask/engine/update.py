"""Adding labelled rows to a fitted model, with the same spaces and members."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.engine.dataset import layout_of
from knn_dask.engine.model import Model
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.engine.search import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards, even_slices
from knn_dask.parallel.tasks import Call
from knn_dask.spaces.updates import CalibrateKnownClasses, with_new_categories
from knn_dask.tables.categories import category_text
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import ClassificationTarget, Target

#: Later rows join the last shard while it stays within the largest shard, or within this.
_SMALL_SHARD = 1000


@dataclass(frozen=True)
class UpdateBatch:
    """Rows for a model, encoded by its `schema` and `target` as these rows extend them.

    Attributes:
        rows: Numbered on from the model's last row.
        used: Which of the given rows these are: a weight of 0 leaves a row out.
        places: Where the model's own classes stand among the target's.
    """

    schema: Schema
    target: Target
    rows: Rows
    used: BoolArray
    places: IntArray

    @classmethod
    def from_table(cls, model: Model, X: Any, y: Any, weights: Any = None) -> "UpdateBatch":
        table = model.schema.select(X)
        if len(table) != len(y):
            raise InputError(f"X has {len(table):,} rows but y has {len(y):,} labels.")
        if not len(table):
            raise InputError("There is no labelled row to add.")
        mass = RowMetadata.from_arguments(len(y), weights).weights
        used = np.ones(len(y), bool) if mass is None else mass > 0
        table = table[used]
        schema = model.schema.extended(table)
        target, labels, places = _extended(model.target, np.asarray(y)[used])
        numbers = model.next_row + np.flatnonzero(used)
        rows = Rows(schema.encode(table), labels, numbers, None if mass is None else mass[used])
        return cls(schema, target, rows, used, places)

    def without(self, skipped: BoolArray) -> "UpdateBatch":
        """Leave out rows that repeat others, and so bring no category or class of their own."""
        numbers = self.rows.number - np.cumsum(skipped)
        used = self.used.copy()
        used[self.used] = ~skipped
        return replace(self, rows=replace(self.rows, number=numbers)[~skipped], used=used)

    def widened(self, answers: FloatArray) -> FloatArray:
        """Answers of the model as it was, with no share for the new classes."""
        wide = np.zeros((len(answers), self.target.width))
        wide[:, self.places] = answers
        return wide

    def relabelled(self, labels: NDArray[Any]) -> NDArray[Any]:
        return self.places[labels] if self.target.n_classes else labels


def add_rows(model: Model, batch: UpdateBatch, class_weight: Any = None) -> Model:
    """The model on all the rows. What its rules know of each row is learned again."""
    calibration = model.calibration
    if calibration and batch.target.width > model.target.width:
        calibration = (CalibrateKnownClasses(batch.places, tuple(calibration)),)
    grown = replace(
        model,
        schema=batch.schema,
        target=batch.target,
        rows=_appended(model.rows, batch),
        next_row=int(batch.rows.number[-1]) + 1,
        calibration=calibration,
        feature_statistics=None,
    )
    target = batch.target
    if class_weight is not None:
        target = grown.training_dataset().with_class_weight(class_weight).target
    before, after = layout_of(model.schema), layout_of(batch.schema)
    baseline, spaces = with_new_categories(
        model.baseline, [view.index.space for view in model.views], before, after
    )
    spaces = [space.attached(grown.rows) for space in spaces]
    indexes = TrainingIndex.build(grown.rows, after, spaces, target, baseline)
    views = []
    for view, index in zip(model.views, indexes, strict=True):
        members = [Member(member.rule, member.k, member.weight) for member in view.members]
        views.append(View.fit(index.persisted(len(indexes)), members))
    return replace(grown, target=target, views=views, baseline=baseline)


def _extended(target: Target, y: NDArray[Any]) -> tuple[Target, NDArray[Any], IntArray]:
    """The target with any new classes; the labels of `y`; and the places of the old classes."""
    if not isinstance(target, ClassificationTarget):
        return target, target.encode(y)[1], np.zeros(1, np.int64)
    found, distinct = pd.factorize(y)
    if (found < 0).any():
        raise InputError(f"The target is NaN in row {np.argmax(found < 0)}; leave it out.")
    known = {category_text(label): label for label in target.classes.tolist()}
    given = [known.get(category_text(label), label) for label in distinct.tolist()]
    new = [label for label in given if category_text(label) not in known]
    classes = _with_classes(target.classes, new) if new else target.classes
    place = {category_text(label): j for j, label in enumerate(classes.tolist())}
    labels = np.array([place[category_text(label)] for label in given], np.int64)[found]
    places = np.array([place[text] for text in known], np.int64)
    return ClassificationTarget(classes, np.ones(len(classes))), labels, places


def _with_classes(classes: NDArray[Any], new: list[Any]) -> NDArray[Any]:
    """Sorted, as in a model that was fitted on all the rows."""
    if len(classes) + len(new) > MAX_CLASSES:
        raise InputError(f"The new rows bring the classes past the limit of {MAX_CLASSES:,}.")
    content = pd.api.types.infer_dtype([*classes.tolist(), *new])
    if content.startswith("mixed") and content != "mixed-integer-float":
        raise InputError(
            f"The new label {quoted(new[0])} is not of the type of the model's classes, "
            f"{listed(classes.tolist())}."
        )
    more = np.array(new, object if classes.dtype == object else None)
    return np.unique(np.concatenate([classes, more]))


def _appended(rows: ShardedRows, batch: UpdateBatch) -> ShardedRows:
    shards = rows.shards
    if batch.target.n_classes > len(batch.places):
        shards = shards.map(partial(_relabelled, batch.places))
    if not shards.lazy:
        return ShardedRows.whole(_joined(shards.items[0], batch.rows))
    most = max(*rows.sizes, _SMALL_SHARD)
    items, sizes = list(shards.items), list(rows.sizes)
    if sizes[-1] + len(batch.rows) <= most:
        items[-1] = Call(_joined, items[-1], batch.rows)
        sizes[-1] += len(batch.rows)
    else:
        blocks = [batch.rows[span] for span in even_slices(len(batch.rows), most)]
        items += blocks
        sizes += map(len, blocks)
    together: Shards[Rows] = Shards(items, lazy=True)
    if batch.rows.weight is not None or any(shards.first().map(_is_weighted).gather()):
        together = together.map(_with_weights)
    return ShardedRows(together, sizes, rows.width)


def _relabelled(places: IntArray, rows: Rows) -> Rows:
    return replace(rows, label=places[rows.label])


def _joined(*blocks: Rows) -> Rows:
    weighted = any(map(_is_weighted, blocks))
    return Rows.concatenate(list(map(_with_weights, blocks)) if weighted else blocks)


def _is_weighted(rows: Rows) -> bool:
    return rows.weight is not None


def _with_weights(rows: Rows) -> Rows:
    return replace(rows, weight=rows.weight_or_ones)
