"""Model folders: Parquet and JSON only, so that opening one runs no code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.data.schema import Column, Schema
from knn_dask.engine.model import Model, Panel, Voter
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.estimators.base import Classifier
from knn_dask.estimators.by_name import ESTIMATORS
from knn_dask.estimators.saving.rows import StoredRows, write_rows
from knn_dask.estimators.saving.spaces import numbers, read_space, write_space
from knn_dask.io.options import ReadOptions
from knn_dask.rules.registry import STORED_RULES, name_of, parameters
from knn_dask.storage.folders import FolderReader, FolderWriter, open_folder, publish
from knn_dask.storage.marker import damaged

KIND, FORMAT_VERSION = "model", 1


@dataclass(frozen=True)
class Origin:
    """What predicting from files must know of the file that a model was fitted on."""

    target: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None


def save_model(estimator: Classifier, path: PathLike) -> None:
    """Write a fitted estimator to a folder or an fsspec URL, replacing an earlier model there."""
    with publish(path, KIND, FORMAT_VERSION) as folder:
        write_model(estimator, folder)


def write_model(estimator: Classifier, folder: FolderWriter) -> None:
    """Write a fitted estimator into a folder that is being published."""
    if ESTIMATORS.get(type(estimator).__name__) is not type(estimator):
        raise InputError(f"Only knn-dask's own classifiers can be saved, not {type(estimator)}.")
    model = estimator.fitted_model()
    reference = model.panels[0].reference  # no other panel's rule keeps notes
    description = {
        "estimator": type(estimator).__name__,
        "parameters": _parameters(estimator, model),
        "findings": estimator.findings(),
        "origin": asdict(getattr(estimator, "origin_", Origin())),
        "columns": [asdict(column) for column in model.schema.columns],
        "named": model.schema.named,
        "text_classes": model.classes.dtype.kind == "U",
        "class_weight": model.class_weight.tolist(),
        "sharded": reference.sharded,
        "shard_rows": list(reference.rows.sizes),
        "notes": {
            key: note.first().map(np.shape).gather()[0][1] for key, note in reference.notes.items()
        },
        "panels": [_write_panel(folder, i, panel) for i, panel in enumerate(model.panels)],
    }
    folder.write_json("model.json", json.loads(json.dumps(description, default=np.generic.item)))
    folder.write_table("classes.parquet", pa.table({"label": model.classes}))
    write_rows(folder, reference.rows, list(reference.notes.values()))


def _parameters(estimator: Classifier, model: Model) -> dict[str, Any]:
    settings: dict[str, Any] = estimator.get_params()
    if isinstance(settings.get("class_weight"), Mapping):  # JSON keys cannot keep a label's type
        settings["class_weight"] = model.class_weight.tolist()
    return settings


def _write_panel(folder: FolderWriter, number: int, panel: Panel) -> dict[str, Any]:
    voters = [
        {"rule": name_of(rule), "settings": parameters(rule), "k": k, "weight": weight}
        for rule, k, weight in panel.voters
    ]
    return {"space": write_space(folder, number, panel.reference.space), "voters": voters}


def load_model(path: PathLike) -> Classifier:
    """The estimator that `save_model` or ``knn-dask fit`` wrote. Shards stay in the folder."""
    return read_model(open_folder(path, KIND, FORMAT_VERSION))


def read_model(folder: FolderReader) -> Classifier:
    """The estimator in an opened model folder."""
    stored = folder.read_json("model.json")
    try:
        model = _restore_model(stored, folder)
        settings, origin = stored["parameters"], stored["origin"]
        if isinstance(weights := settings.get("class_weight"), list):
            settings["class_weight"] = dict(zip(model.classes.tolist(), weights, strict=True))
        estimator = ESTIMATORS[stored["estimator"]](**settings).adopt(model)
        estimator.restore_findings(stored["findings"])
        reading = ReadOptions(missing=origin["missing"], date_order=origin["date_order"])
        target = None if origin["target"] is None else str(origin["target"])
        estimator.origin_ = Origin(target, reading.missing, reading.date_order)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if isinstance(error, InputError) and "is damaged" in str(error):
            raise
        raise damaged(folder.root, f"model.json is not valid: {error!r:.150}") from error
    return estimator


def _restore_model(stored: Any, folder: FolderReader) -> Model:
    schema = Schema(tuple(map(_restore_column, stored["columns"])), bool(stored["named"]))
    classes, sizes = _restore_classes(folder, stored["text_classes"]), stored["shard_rows"]
    for count in (*sizes, *stored["notes"].values(), len(schema.columns), len(stored["panels"])):
        require_count("a size", count)
    if len(sizes) != sum(name.startswith("rows/") for name in folder.names()):
        raise ValueError("the shards are not those of the folder")
    shape = len(schema.columns), schema.levels, len(classes)
    sharded = bool(stored["sharded"]) or len(sizes) > 1
    rows, notes = StoredRows(folder, sizes, *shape, stored["notes"]).open(sharded)
    panels = []
    for number, panel in enumerate(stored["panels"]):
        space = read_space(folder, number, panel["space"], rows, schema.levels)
        reference = TrainingIndex.build(rows, space, len(classes))
        for key, note in notes.items():
            if stored["notes"][key] - len(classes) != (0 if key.startswith("keller") else 2):
                raise ValueError(f"the note {key} does not fit the classes")
            reference = reference.with_note(key, note)
        voters = [_restore_voter(voter, reference) for voter in panel["voters"]]
        require_count("the number of voters", len(voters))
        panels.append(Panel.learn(reference, voters))
    return Model(schema, classes, np.abs(numbers(stored["class_weight"], len(classes))), panels)


def _restore_column(stored: Any) -> Column:
    if stored["kind"] not in ("number", "nominal", "time"):
        raise ValueError(f"unknown kind of column {stored['kind']!r}")
    return Column(str(stored["name"]), stored["kind"], tuple(map(str, stored["categories"])))


def _restore_classes(folder: FolderReader, as_text: bool) -> NDArray[Any]:
    labels = np.array(folder.read_table("classes.parquet")["label"].to_numpy())
    return labels.astype(str) if as_text else labels


def _restore_voter(stored: Any, reference: TrainingIndex) -> Voter:
    rule = replace(STORED_RULES[stored["rule"]], **stored["settings"])
    rule.check(reference.metric.name, reference.sharded)
    require_count("k", stored["k"])
    if stored["k"] > len(reference.rows):
        raise ValueError("k exceeds the rows")
    return Voter(rule, stored["k"], abs(numbers(stored["weight"]).item()))
