"""Reading a model folder. Kernels trust their input, so a damaged folder is refused here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.engine.baseline import Baseline, OutputDecoder
from knn_dask.engine.model import Model, Origin, SourceFile, UpdateHistory
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.search import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.learners.transform import layout_after
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.persistence import migrations
from knn_dask.persistence.arrays import ArrayStore, finite_array
from knn_dask.persistence.metadata import read_metadata
from knn_dask.persistence.rows import StoredRows
from knn_dask.persistence.statistics import (
    optional_text,
    restore_estimate,
    restore_feature_statistics,
    restore_scores,
)
from knn_dask.persistence.writing import (
    ARRAYS_FILE,
    CLASSES_FILE,
    DESCRIPTION_FILE,
    IDS_FILE,
    SavedModel,
)
from knn_dask.rules.base import Learned
from knn_dask.rules.correction import Correction
from knn_dask.rules.registry import RULES
from knn_dask.spaces.space import Space
from knn_dask.storage.folders import FolderReader
from knn_dask.storage.marker import DamagedError, damaged
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import TARGETS, ClassificationTarget, Target

UNLABELLED_ESTIMATOR = "NearestNeighbors"


def read_saved(folder: FolderReader) -> SavedModel:
    """The content of an opened folder of any format. Shards stay in the folder."""
    stored = folder.read_json(DESCRIPTION_FILE)
    with invalid_as_damage(folder):
        if ARRAYS_FILE in folder.names():
            arrays = ArrayStore.from_table(folder.read_table(ARRAYS_FILE))
        else:
            arrays = ArrayStore()
        stored = migrations.upgrade_description(stored, arrays, folder)
        model = _restore_predictive_part(stored, arrays, folder)
        model = _restore_other_parts(model, stored, arrays, folder)
        model = migrations.upgrade_model(model, folder.version)
        return SavedModel(model, str(stored["estimator"]), dict(stored["parameters"]))


def read_predictor(folder: FolderReader) -> SavedModel:
    """As `read_saved`, for a model that has labels."""
    saved = read_saved(folder)
    if saved.estimator == UNLABELLED_ESTIMATOR:
        raise InputError(
            f"{folder.root} holds {UNLABELLED_ESTIMATOR}, which has no labels; "
            "only knn-dask neighbors can use it."
        )
    return saved


class ExpectedScores(NamedTuple):
    """What a model predicts, and the scores that it was expected to have."""

    target: str | None
    scores: dict[str, float]


def read_expected_scores(folder: FolderReader) -> ExpectedScores:
    """From the description alone."""
    stored = folder.read_json(DESCRIPTION_FILE)
    with invalid_as_damage(folder):
        estimate = migrations.stored_estimate(stored, folder.version)
        scores = {} if estimate is None else restore_scores(estimate["scores"])
        return ExpectedScores(optional_text(stored["origin"]["target"]), scores)


@contextmanager
def invalid_as_damage(folder: FolderReader) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise damaged(folder.root, f"{DESCRIPTION_FILE} is not valid: {error!r:.150}") from error


def _restore_predictive_part(stored: Any, arrays: ArrayStore, folder: FolderReader) -> Model:
    schema = Schema.restored(stored["schema"], arrays.get_named(stored["schema_arrays"]))
    target = _restore_target(stored["target"], folder)
    layout = schema.layout
    sizes, widths = stored["shard_rows"], list(stored["row_data"])
    for count in (*sizes, *widths, schema.width, len(stored["views"]), stored["next_row"]):
        require_count("a size", count)
    baseline = stored["baseline"] and _restore_baseline(stored["baseline"], arrays)
    n_outputs = _checked_outputs(baseline, layout, target) if baseline else 0
    stored_rows = StoredRows(folder, sizes, layout, target.n_classes, n_outputs, widths)
    rows, row_data = stored_rows.open(sharded=bool(stored["sharded"]) or len(sizes) > 1)

    reader = _ViewReader(arrays, rows, layout, target, row_data, widths)
    views = [reader.view(view) for view in stored["views"]]
    rules = [type(member.rule) for view in views for member in view.members]
    if baseline and rules != [Correction]:
        raise ValueError("the members do not fit the baseline")
    calibration = arrays.get_transforms(list(stored["calibration"]))
    if layout_after(calibration, Layout(target.width)) != Layout(target.width):
        raise ValueError("the calibration does not fit the target")
    return Model(schema, target, rows, stored["next_row"], views, baseline, calibration=calibration)


def _restore_target(stored: Any, folder: FolderReader) -> Target:
    kind = TARGETS[stored["task"]]
    if kind is not ClassificationTarget:
        numbers = {name: finite_array(value).item() for name, value in stored["numbers"].items()}
        return kind(**numbers)
    labels = np.array(folder.read_table(CLASSES_FILE)["label"].to_numpy())
    classes = labels.astype(str) if stored["text_classes"] else labels
    return ClassificationTarget(classes, abs(finite_array(stored["class_weight"], len(classes))))


def _restore_baseline(stored: Any, arrays: ArrayStore) -> Baseline:
    models = arrays.get_transforms(list(stored["models"]))
    return Baseline(models, OutputDecoder(**arrays.get_named(stored["decoder"])))


def _checked_outputs(baseline: Baseline, layout: Layout, target: Target) -> int:
    """The number of the models' outputs, or a ValueError if the transforms do not fit."""
    n_outputs = layout_after(baseline.models, layout).width if baseline.models else 0
    if baseline.decoder.layout(Layout(n_outputs)) != Layout(target.width):
        raise ValueError("the baseline does not fit the target")
    return n_outputs


def _check_space(space: Space, layout: Layout) -> None:
    """A ValueError unless the transforms fit each other and impute missing values."""
    space.layout(layout)
    values = np.zeros((1, layout.width))
    values[:, : layout.numeric] = np.nan
    if np.isnan(space.without_ranks.embed(Rows.unlabelled(values)).values).any():
        raise ValueError("a space leaves missing values")


@dataclass(frozen=True)
class _ViewReader:
    arrays: ArrayStore
    rows: ShardedRows
    layout: Layout
    target: Target
    row_data: Sequence[Shards[FloatArray]]
    widths: Sequence[int]

    def view(self, stored: Any) -> View:
        require_count("the number of members", len(stored["members"]))
        space = self.arrays.get_space(stored["space"])
        _check_space(space, self.layout)
        members = [self._member(member, space) for member in stored["members"]]
        rows = View.searched_rows(self.rows, members)
        index = TrainingIndex.build(rows, self.layout, space.attached(rows), self.target)
        pairs = zip(stored["members"], members, strict=True)
        return View.from_learned(index, members, [self._learned(*pair, index) for pair in pairs])

    def _member(self, stored: Any, space: Space) -> Member:
        rule = replace(RULES[stored["rule"]], **stored["settings"])
        rule.check(space.metric.name)
        require_count("k", stored["k"])
        if stored["k"] > len(self.rows) or (rule.needs_classes and not self.target.n_classes):
            raise ValueError("a member does not fit the rows")
        return Member(rule, stored["k"], abs(finite_array(stored["weight"]).item()))

    def _learned(self, stored: Any, member: Member, index: TrainingIndex) -> Learned:
        if stored["arrays"] is None:  # see the migration from format 1
            return member.rule.fit(index, member.k)
        arrays, positions = self.arrays.get_named(stored["arrays"]), stored["row_data"]
        shapes = member.rule.shapes(index.layout, index.n_classes)
        array_shapes = {name: arrays[name].shape for name in shapes.arrays}
        widths = {name: self.widths[positions[name]] for name in shapes.row_data}
        if array_shapes != shapes.arrays or widths != shapes.row_data:
            raise ValueError("what a rule learned does not fit the model")
        kept = None if stored["kept"] is None else self.arrays.get(stored["kept"])
        if kept is not None and not (
            kept.dtype == bool and kept.shape == (len(index),) and kept.any()
        ):
            raise ValueError("the kept rows do not fit the model")
        row_data = {name: self.row_data[position] for name, position in positions.items()}
        return Learned(arrays, row_data, kept)


def _restore_other_parts(
    model: Model, stored: Any, arrays: ArrayStore, folder: FolderReader
) -> Model:
    estimate, statistics = stored["estimate"], stored["feature_statistics"]
    if estimate is not None:
        model = replace(model, estimate=restore_estimate(estimate, arrays, model))
    if statistics is not None:
        restored = restore_feature_statistics(statistics, arrays, model)
        model = replace(model, feature_statistics=restored)
    return replace(
        model,
        neighbor_gain=finite_array(stored["neighbor_gain"]).item(),
        distance_shares=_by_column(stored["distance_shares"], model),
        importances=_by_column(stored["importances"], model),
        ids=_restore_ids(folder) if IDS_FILE in folder.names() else None,
        metadata=read_metadata(stored["metadata"], folder, model.n_rows),
        origin=_restore_origin(stored["origin"]),
        updates=_restore_updates(stored["updates"], model.n_rows),
    )


def _by_column(stored: Any, model: Model) -> FloatArray | None:
    return None if stored is None else finite_array(stored, len(model.schema.columns))


def _restore_ids(folder: FolderReader) -> RowIds:
    table = folder.read_table(IDS_FILE)
    numbers = table["row"].to_numpy()
    if not len(numbers) or numbers.dtype != np.int64 or (np.diff(numbers) <= 0).any():
        raise ValueError("the identifiers are not in the order of the rows")
    return RowIds(numbers, table["id"].combine_chunks())


def _restore_origin(stored: Any) -> Origin:
    checked = ReadOptions(missing=stored["missing"], date_order=stored["date_order"])
    files = tuple(
        SourceFile(
            str(file["digest"]),
            int(file["start"]),
            int(file["stop"]),
            tuple(map(int, file["removed"])),
        )
        for file in stored["files"]
    )
    columns = ("target", "id", "weights", "groups", "time")
    names = (*columns, "target_unit", "source", "fitted_on", "metadata_lost_by")
    texts = {name: optional_text(stored[name]) for name in names}
    return Origin(**texts, missing=checked.missing, date_order=checked.date_order, files=files)


def _restore_updates(stored: Any, n_rows: int) -> UpdateHistory:
    if not 0 <= stored["rows"] < n_rows:
        raise ValueError("more rows were added than there are")
    findings, digests = (tuple(map(str, stored[name])) for name in ("findings", "digests"))
    return UpdateHistory(int(stored["rows"]), findings, digests)
