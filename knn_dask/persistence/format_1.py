"""The migration from format 1: its description and its spaces, restated in the current format."""

from typing import Any

import numpy as np

from knn_dask.engine.encoding import layout_of
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.persistence.arrays import ArrayList, numbers
from knn_dask.persistence.spaces import describe_space
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS
from knn_dask.spaces.base import Space
from knn_dask.spaces.linear import Projection, Stretch
from knn_dask.spaces.normal_scores import KNOTS, NormalScores
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.scaling import Scaler, check_scale
from knn_dask.storage.folders import FolderReader
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets.classes import Classes

#: Marks a member whose learning format 1 left out: the class centres of the neutrosophic rule.
UNSTORED = "unstored"


def upgraded(stored: Any, folder: FolderReader) -> tuple[dict[str, Any], ArrayList]:
    arrays = ArrayList()
    schema = {"columns": stored["columns"], "named": stored["named"]}
    layout = layout_of(Schema.restored(schema, {}))
    searches = [
        {
            "space": describe_space(_space(panel["space"], folder, number, layout), arrays),
            "members": [_member(voter, list(stored["notes"])) for voter in panel["voters"]],
        }
        for number, panel in enumerate(stored["panels"])
    ]
    target = {name: stored[name] for name in ("text_classes", "class_weight")}
    return stored | {
        "schema": schema,
        "schema_arrays": {},
        "target": target | {"task": Classes.task},
        "searches": searches,
        "row_data": list(stored["notes"].values()),
        "calibration": [],
        "estimate": estimate_of_findings(stored["findings"]),
        "origin": stored["origin"] | {"id": None, "weights": None},
        "importances": stored["findings"].get("feature_importances"),
    }, arrays


def _space(stored: Any, folder: FolderReader, number: int, layout: Layout) -> Space:
    check_scale(stored["scale"])
    table = folder.read_table(f"spaces/{number}.parquet")
    flat = {name: table[name][0].values.to_numpy() for name in table.column_names}
    scaler = Scaler(
        *(numbers(flat[name], layout.numeric) for name in ("median", "shift", "spread"))
    )
    steps: list[Transform] = [scaler]
    if stored["scale"] == "rank":
        steps.append(Ranks(scaler.spread))
    if "knot_values" in flat:
        knots = (flat[name] for name in ("knot_values", "knot_scores"))
        steps.append(NormalScores(*(numbers(one, layout.numeric, KNOTS) for one in knots)))
    name = stored.get("view", str(stored["scale"]).lower())
    if len(stored.get("shape", ())) == 2:
        axes = numbers(flat["axes"], -1).astype(np.int64)
        steps.append(Projection(numbers(flat["linear"], *stored["shape"]), layout.first_axes, axes))
        return Space(name, steps, Metric(stored["metric"]))
    if "view" in stored:
        steps.append(Stretch(numbers(flat["linear"], layout.numeric)))
    return Space(name, steps, Metric(stored["metric"], tuple(flat["mismatch"]), layout.levels))


def _member(voter: Any, notes: list[str]) -> dict[str, Any]:
    settings = dict(voter["settings"])
    member = voter | {"settings": settings, "arrays": {}, "row_data": {}, "kept": None}
    if voter["rule"] == "kriging":
        del settings["k"]  # the member's own k, cut to the rows, is as good
    if settings.get("init") == "keller":
        member["row_data"] = {MEMBERSHIPS: notes.index(f"keller-{settings['k_init']}")}
    member[UNSTORED] = voter["rule"].startswith("neutrosophic")
    return dict(member)


def estimate_of_findings(findings: Any) -> dict[str, Any] | None:
    if not findings:
        return None
    return {
        "scores": {
            name: findings[f"expected_{name}"] for name in ("accuracy", "balanced_accuracy")
        },
        "baseline": {},
        "rows": findings["scored_rows"],
        "method": "held-out rows",
        "copies": 0,
        "drifts_with": None,
        "held_out": None,
    }
