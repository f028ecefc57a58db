"""Reading a model folder, and refusing one that is damaged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from knn_dask.common.arrays import FloatArray
from knn_dask.common.checks import require_count
from knn_dask.engine.encoding import layout_of
from knn_dask.engine.member import Member
from knn_dask.engine.model import Model
from knn_dask.engine.search import Search
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.learners.transform import layout_after
from knn_dask.neighbors.layout import Layout
from knn_dask.parallel.shards import Shards
from knn_dask.persistence import format_1, rows
from knn_dask.persistence.arrays import ARRAYS, ArrayList, numbers
from knn_dask.persistence.background import restore_background
from knn_dask.persistence.estimates import restore_scores
from knn_dask.persistence.saved import DESCRIPTION, Origin, Saved, SourceFile
from knn_dask.persistence.spaces import StoredSteps, check_space
from knn_dask.persistence.targets import restore_target
from knn_dask.rules.base import Learned
from knn_dask.rules.registry import RULES
from knn_dask.storage.folders import FolderReader
from knn_dask.storage.marker import DamagedError, damaged
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.schema import Schema


def read_saved(folder: FolderReader) -> Saved:
    """The content of an opened folder of any format. Shards stay in the folder."""
    stored = folder.read_json(DESCRIPTION)
    with invalid_as_damage(folder):
        if folder.version == 1:
            stored, arrays = format_1.upgraded(stored, folder)
        else:
            arrays = ArrayList.of_table(folder.read_table(ARRAYS))
        model = _restore_model(stored, arrays, folder)
        return Saved(
            restore_background(stored, arrays, folder, model),
            str(stored["estimator"]),
            dict(stored["parameters"]),
            _restore_origin(stored["origin"]),
        )


class Claim(NamedTuple):
    """What a model predicts, and the scores that it was expected to have."""

    target: str | None
    scores: dict[str, float]


def read_claim(folder: FolderReader) -> Claim:
    """From the description alone."""
    stored = folder.read_json(DESCRIPTION)
    with invalid_as_damage(folder):
        is_old = folder.version == 1
        estimate = (
            format_1.estimate_of_findings(stored["findings"]) if is_old else stored["estimate"]
        )
        scores = {} if estimate is None else restore_scores(estimate["scores"])
        return Claim(_name(stored["origin"]["target"]), scores)


@contextmanager
def invalid_as_damage(folder: FolderReader) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise damaged(folder.root, f"{DESCRIPTION} is not valid: {error!r:.150}") from error


def _restore_origin(stored: Any) -> Origin:
    reading = ReadOptions(missing=stored["missing"], date_order=stored["date_order"])
    target, ids, weights = (_name(stored[column]) for column in ("target", "id", "weights"))
    unit = _name(stored.get("target_unit"))  # Formats 1 and 2 have neither this nor the files.
    files = tuple(
        SourceFile(str(file["digest"]), int(file["start"]), int(file["stop"]))
        for file in stored.get("files", ())
    )
    return Origin(target, reading.missing, reading.date_order, ids, weights, unit, files)


def _name(stored: Any) -> str | None:
    return None if stored is None else str(stored)


def _restore_model(stored: Any, arrays: ArrayList, folder: FolderReader) -> Model:
    schema = Schema.restored(stored["schema"], arrays.named(stored["schema_arrays"]))
    target = restore_target(stored["target"], folder)
    sizes, widths = stored["shard_rows"], list(stored["row_data"])
    for count in (*sizes, *widths, schema.width, len(stored["searches"])):
        require_count("a size", count)
    if len(sizes) != sum(name.startswith(rows.FOLDER) for name in folder.names()):
        raise ValueError("the shards are not those of the folder")
    layout = layout_of(schema)
    sharded = bool(stored["sharded"]) or len(sizes) > 1
    training, row_data = rows.StoredRows(folder, sizes, layout, target.n_classes, widths).open(
        sharded
    )
    learning = _StoredLearning(arrays, row_data, widths)
    steps = StoredSteps(arrays)
    spaces = [steps.space(search["space"]) for search in stored["searches"]]
    for space in spaces:
        check_space(space, layout)
    attached = [space.attached(training) for space in spaces]
    indexes = TrainingIndex.build_all(training, layout, attached, target)
    searches = [
        learning.search(search["members"], index)
        for search, index in zip(stored["searches"], indexes, strict=True)
    ]
    calibration = tuple(map(steps.step, stored["calibration"]))
    if layout_after(calibration, Layout(target.width)) != Layout(target.width):
        raise ValueError("the calibration does not fit the target")
    return Model(schema, target, training, searches, calibration)


@dataclass(frozen=True)
class _StoredLearning:
    arrays: ArrayList
    row_data: Sequence[Shards[FloatArray]]
    widths: Sequence[int]

    def search(self, stored: Any, index: TrainingIndex) -> Search:
        require_count("the number of members", len(stored))
        members = [_restore_member(member, index) for member in stored]
        learned = [self._learned(*pair, index) for pair in zip(stored, members, strict=True)]
        return Search.of(index, members, learned)

    def _learned(self, stored: Any, member: Member, index: TrainingIndex) -> Learned:
        if stored.get(format_1.UNSTORED):
            return member.rule.fit(index, member.k)
        arrays, places = self.arrays.named(stored["arrays"]), stored["row_data"]
        shapes = member.rule.shapes(index.layout, index.n_classes)
        if any(arrays[name].shape != shape for name, shape in shapes.arrays.items()) or any(
            self.widths[places[name]] != width for name, width in shapes.row_data.items()
        ):
            raise ValueError("what a rule learned does not fit the model")
        kept = None if stored["kept"] is None else self.arrays[stored["kept"]]
        if kept is not None and not (
            kept.dtype == bool and kept.shape == (len(index),) and kept.any()
        ):
            raise ValueError("the kept rows do not fit the model")
        return Learned(arrays, {name: self.row_data[place] for name, place in places.items()}, kept)


def _restore_member(stored: Any, index: TrainingIndex) -> Member:
    rule = replace(RULES[stored["rule"]], **stored["settings"])
    rule.check(index.metric.name, index.sharded)
    require_count("k", stored["k"])
    if stored["k"] > len(index) or (rule.needs_classes and not index.n_classes):
        raise ValueError("a member does not fit the rows")
    return Member(rule, stored["k"], abs(numbers(stored["weight"]).item()))
