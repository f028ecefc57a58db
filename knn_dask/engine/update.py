"""Adding labelled rows to a fitted model, and finding those that it already holds."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.engine.baseline import Baseline
from knn_dask.engine.model import Model, SourceFile
from knn_dask.engine.row_hashes import hash_texts
from knn_dask.engine.row_metadata import RowIds, RowMetadata, id_column
from knn_dask.engine.search import Member
from knn_dask.engine.view import View
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards, even_slices
from knn_dask.parallel.tasks import Call
from knn_dask.spaces.updates import (
    CalibrateKnownClasses,
    space_for_new_categories,
    steps_for_new_categories,
)
from knn_dask.tables.categories import category_text
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import ClassificationTarget, Target

#: New shards are as large as the largest existing one, but may always have this many rows.
MIN_SHARD_CAPACITY = 1000
#: Parsers disagree on the last few of a float's 53 bits, so only this many are compared.
_COMPARED_BITS = 40
#: Fewer distinct rows may recur by chance, in another order or in the middle of a table.
MIN_DISTINCT_ROWS = 10


@dataclass(frozen=True)
class UpdateBatch:
    """New rows, with the model's schema and target extended by their categories and classes."""

    schema: Schema
    target: Target
    #: Their numbers continue from the model's last row.
    rows: Rows
    #: Which of the given rows these are: a weight of 0 leaves a row out.
    used: BoolArray
    #: The positions of the model's classes among those of `target`.
    class_positions: IntArray
    metadata: RowMetadata
    ids: pd.Series | None

    @classmethod
    def from_table(
        cls,
        model: Model,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        groups: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> "UpdateBatch":
        table = model.schema.select(X)
        if len(table) != len(y):
            raise InputError(f"X has {len(table):,} rows but y has {len(y):,} labels.")
        if not len(table):
            raise InputError("There is no labelled row to add.")
        weights = RowMetadata.from_arguments(len(y), weights).weights
        used = np.ones(len(y), bool) if weights is None else weights > 0
        table = table[used]
        schema = model.schema.extended(table)
        target, labels, class_positions = _extend_target(model.target, np.asarray(y)[used])
        numbers = model.next_row + np.flatnonzero(used)
        weights = None if weights is None else weights[used]
        rows = Rows(schema.encode(table), labels, numbers, weights)
        if model.origin.metadata_lost_by:  # The model has no groups or times to match them to.
            groups = time = None
        metadata = RowMetadata.for_added_rows(model.metadata, len(y), groups, time)[used]
        if model.metadata.text_hashes is not None:
            metadata = replace(metadata, text_hashes=hash_texts(schema, table))
        ids = None if ids is None else id_column(ids, len(y))[used]
        return cls(schema, target, rows, used, class_positions, metadata, ids)

    @property
    def row_ids(self) -> RowIds | None:
        return None if self.ids is None else RowIds.from_series(self.rows.number, self.ids)

    def without(self, skipped: BoolArray) -> "UpdateBatch":
        """Leave out rows that repeat others, and so bring no category or class of their own."""
        numbers = self.rows.number - np.cumsum(skipped)
        used = self.used.copy()
        used[self.used] = ~skipped
        return replace(
            self,
            rows=replace(self.rows, number=numbers)[~skipped],
            used=used,
            metadata=self.metadata[~skipped],
            ids=None if self.ids is None else self.ids[~skipped],
        )

    def widened(self, answers: FloatArray) -> FloatArray:
        """The earlier model's answers, with a column of zeros for each new class."""
        wide = np.zeros((len(answers), self.target.width))
        wide[:, self.class_positions] = answers
        return wide

    def relabelled(self, labels: NDArray[Any]) -> NDArray[Any]:
        return self.class_positions[labels] if self.target.n_classes else labels


def append_batch(model: Model, batch: UpdateBatch) -> Model:
    """The model with the new rows. Its views do not hold them until it is indexed or relearned."""
    ids = model.ids
    if (new_ids := batch.row_ids) is not None:
        ids = new_ids if ids is None else ids.followed_by(new_ids)
    baseline = model.baseline and _extend_baseline(model.baseline, model, batch)
    if baseline:
        batch = replace(batch, rows=baseline.attach(batch.rows))
    return replace(
        model,
        schema=batch.schema,
        target=batch.target,
        baseline=baseline,
        rows=_append_rows(model.rows, batch),
        next_row=int(batch.rows.number[-1]) + 1,
        ids=ids,
        metadata=model.metadata.followed_by(batch.metadata, model.n_rows, len(batch.rows)),
        feature_statistics=None,
    )


def add_rows(model: Model, batch: UpdateBatch, class_weight: Any = None) -> Model:
    """Keep the spaces and members, but index all the rows and fit the members' rules again."""
    calibration = model.calibration
    if calibration and batch.target.width > model.target.width:
        calibration = (CalibrateKnownClasses(batch.class_positions, tuple(calibration)),)
    updated = replace(append_batch(model, batch), calibration=calibration)
    return reindexed(updated, model.layout, class_weight)


def reindexed(model: Model, earlier_layout: Layout, class_weight: Any) -> Model:
    """Build the views again, in the same spaces, for a model whose rows have changed."""
    target = model.target
    if class_weight is not None:
        target = model.training_dataset().with_class_weight(class_weight).target
    views = []
    for view in model.views:
        space = space_for_new_categories(view.index.space, earlier_layout, model.layout)
        members = [Member(member.rule, member.k, member.weight) for member in view.members]
        space = space.attached(model.rows)
        views.append(View.build(model.rows, model.layout, space, target, members))
    return replace(model, target=target, views=views)


def _extend_baseline(baseline: Baseline, model: Model, batch: UpdateBatch) -> Baseline:
    """A new class is as likely as one row among all, and a new category is unseen."""
    models = steps_for_new_categories(baseline.models, model.layout, batch.schema.layout)
    probability = 1 / (model.n_rows + len(batch.rows))
    width = batch.target.width
    decoder = baseline.decoder.with_new_classes(batch.class_positions, width, probability)
    return Baseline(models, decoder)


def _extend_target(target: Target, y: NDArray[Any]) -> tuple[Target, NDArray[Any], IntArray]:
    """The target with any new classes; the labels of `y`; and the old classes' positions."""
    if not isinstance(target, ClassificationTarget):
        return target, target.encode(y)[1], np.zeros(1, np.int64)
    codes, distinct = pd.factorize(y)
    if (codes < 0).any():
        raise InputError(f"The target is NaN in row {np.argmax(codes < 0)}; leave it out.")
    known = {category_text(label): label for label in target.classes.tolist()}
    given = [known.get(category_text(label), label) for label in distinct.tolist()]
    new = [label for label in given if category_text(label) not in known]
    classes = _with_classes(target.classes, new) if new else target.classes
    position = {category_text(label): j for j, label in enumerate(classes.tolist())}
    labels = np.array([position[category_text(label)] for label in given], np.int64)[codes]
    class_positions = np.array([position[text] for text in known], np.int64)
    return ClassificationTarget(classes, np.ones(len(classes))), labels, class_positions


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


def _append_rows(rows: ShardedRows, batch: UpdateBatch) -> ShardedRows:
    shards = rows.shards
    if batch.target.n_classes > len(batch.class_positions):
        shards = shards.map(partial(_relabelled, batch.class_positions))
    if not shards.lazy:
        return ShardedRows.whole(_concatenate(shards.items[0], batch.rows))
    capacity = max(*rows.sizes, MIN_SHARD_CAPACITY)
    items, sizes = list(shards.items), list(rows.sizes)
    if sizes[-1] + len(batch.rows) <= capacity:
        items[-1] = Call(_concatenate, items[-1], batch.rows)
        sizes[-1] += len(batch.rows)
    else:
        blocks = [batch.rows[span] for span in even_slices(len(batch.rows), capacity)]
        items += blocks
        sizes += map(len, blocks)
    appended: Shards[Rows] = Shards(items, lazy=True)
    if batch.rows.weight is not None or any(shards.first().map(_is_weighted).gather()):
        appended = appended.map(_with_weights)
    return replace(rows, shards=appended, sizes=sizes)


def _relabelled(class_positions: IntArray, rows: Rows) -> Rows:
    return replace(rows, label=class_positions[rows.label])


def _concatenate(*blocks: Rows) -> Rows:
    weighted = any(map(_is_weighted, blocks))
    return Rows.concatenate(list(map(_with_weights, blocks)) if weighted else blocks)


def _is_weighted(rows: Rows) -> bool:
    return rows.weight is not None


def _with_weights(rows: Rows) -> Rows:
    return replace(rows, weight=rows.weight_or_ones)


@dataclass(frozen=True)
class RowComparison:
    """Hashes of the features, label and identifier of a model's rows and of new rows."""

    known: HashArray
    #: The row numbers of the `known` rows.
    numbers: IntArray
    new: HashArray
    #: For each new row, whether it has an identifier.
    has_id: BoolArray

    @classmethod
    def from_batch(cls, model: Model, batch: UpdateBatch) -> Self:
        class_positions = batch.class_positions if batch.target.n_classes else None
        known = np.concatenate(model.rows.shards.map(partial(_hashes, class_positions)).gather())
        numbers = model.training_dataset().numbers
        new = _hashes(None, batch.rows)
        if (row_ids := batch.row_ids) is None:
            return cls(known, numbers, new, np.zeros(len(new), bool))
        new_ids = row_ids.values.cast(pa.large_string())
        distinct = new_ids.unique().drop_null()
        new_codes = _codes(new_ids, distinct)
        known_codes = 0 if model.ids is None else _codes(model.ids.lookup(numbers), distinct)
        return cls(
            salted_hashes(known, known_codes), numbers, salted_hashes(new, new_codes), new_codes > 0
        )

    def repeated_by_id(self) -> BoolArray:
        """The new rows that have the identifier and cells of a known row or an earlier new one."""
        new = pd.Series(self.new)
        repeated: BoolArray = self.has_id & (new.duplicated() | new.isin(self.known)).to_numpy()
        return repeated

    def repeated_from_files(
        self, known_files: Sequence[SourceFile], file_sizes: Sequence[int]
    ) -> BoolArray:
        """The new rows that repeat an earlier file: their own file is a copy of it, or extends it.

        `file_sizes` has the number of new rows from each new file, in order.
        """
        earlier = []
        has_file = np.zeros(len(self.known), bool)
        for file in known_files:
            start, stop = np.searchsorted(self.numbers, [file.start, file.stop])
            held = self.numbers[start:stop]
            is_held = np.isin(np.union1d(held, file.removed), held)
            earlier.append(_FileRows(self.known[start:stop], is_held))
            has_file[start:stop] = True
        without_file = self.known[~has_file]
        earlier.append(_FileRows.all_held(without_file))
        flags = []
        for rows in np.split(self.new, np.cumsum(file_sizes)[:-1]):
            start = _longest_leading_run(rows, without_file)
            start += _count_leading_copies(rows[start:], earlier)
            # Some exports put their newest rows first.
            reversed_files = [one.reversed() for one in earlier]
            trailing = _count_leading_copies(rows[start:][::-1], reversed_files)
            repeated = np.ones(len(rows), bool)
            repeated[start : len(rows) - trailing] = False
            flags.append(repeated)
            earlier.append(_FileRows.all_held(rows[~repeated]))
        return np.concatenate(flags)


def _hashes(class_positions: IntArray | None, rows: Rows) -> HashArray:
    labels = rows.label if class_positions is None else class_positions[rows.label]
    return row_hashes(_rounded(np.column_stack([rows.values, labels])))


def _rounded(values: FloatArray) -> FloatArray:
    mantissa, exponent = np.frexp(values)
    leading_bits = np.round(mantissa * 2.0**_COMPARED_BITS)
    rounded: FloatArray = np.ldexp(leading_bits, exponent - _COMPARED_BITS)
    return rounded


def _codes(ids: pa.Array, distinct: pa.Array) -> IntArray:
    """Each identifier's position among `distinct`, from 1; 0 for a null and -1 for any other."""
    positions = pc.index_in(ids.cast(distinct.type), distinct).fill_null(-2).to_numpy()
    return np.where(ids.is_valid().to_numpy(False), positions + 1, 0).astype(np.int64)


class _FileRows(NamedTuple):
    """The hashes of the rows that a model has of one file."""

    hashes: HashArray
    #: For each row that the file had, whether the model still has it.
    is_held: BoolArray

    @classmethod
    def all_held(cls, hashes: HashArray) -> "_FileRows":
        return cls(hashes, np.ones(len(hashes), bool))

    def reversed(self) -> "_FileRows":
        return _FileRows(self.hashes[::-1], self.is_held[::-1])

    def length_of_copy(self, rows: HashArray) -> int:
        """How many of the first `rows` are this file, with or without its removed rows; or 0.

        Nothing is known of a removed row, so any row in its place is taken for it.
        """
        length = len(self.is_held)
        may_match = len(self.hashes) < length <= len(rows) and _are_varied(self.hashes)
        if may_match and np.array_equal(rows[:length][self.is_held], self.hashes):
            return length
        return len(self.hashes) if _same_rows(rows[: len(self.hashes)], self.hashes) else 0


def _count_leading_copies(rows: HashArray, files: Sequence[_FileRows]) -> int:
    """How many of the first rows are whole `files`, one after another and each at most once."""
    count = 0
    remaining = [file for file in files if len(file.hashes)]
    while True:
        unmatched = []
        for file in remaining:
            if length := file.length_of_copy(rows[count:]):
                count += length
            else:
                unmatched.append(file)
        if len(unmatched) == len(remaining):
            return count
        remaining = unmatched


def _same_rows(first: HashArray, second: HashArray) -> bool:
    """In the same order, or in any order if that cannot be chance."""
    if len(first) != len(second) or first.sum() != second.sum():
        return False
    return np.array_equal(first, second) or _are_varied(first)


def _longest_leading_run(rows: HashArray, known: HashArray) -> int:
    """How many of the first rows occur in succession among `known`, if that cannot be chance."""
    known_bytes = known.tobytes()
    count = bisect_left(
        range(1, len(rows) + 1), True, key=lambda n: rows[:n].tobytes() not in known_bytes
    )
    return count if _are_varied(rows[:count]) else 0


def _are_varied(rows: HashArray) -> bool:
    return len(pd.unique(rows)) >= MIN_DISTINCT_ROWS
