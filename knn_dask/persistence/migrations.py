"""All that exists only to open the model folders of earlier releases.

Format 1 is that of knn-dask 0.1, and format 2 that of 0.2. A folder is left as it is.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from knn_dask.engine.model import Model
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.persistence.arrays import ArrayStore, finite_array
from knn_dask.persistence.retired.levelled import Levelled
from knn_dask.persistence.retired.transforms import Calibration, Concatenate, HashedFoldEnsemble
from knn_dask.rules.fuzzy import MEMBERSHIPS
from knn_dask.rules.registry import RULES
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.registry import STEPS
from knn_dask.spaces.scaling import Scaler, check_scale
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import KNOTS, NormalScores, Projection, WeightColumns
from knn_dask.storage.folders import FolderReader
from knn_dask.tables.files.sources import Source
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import ClassificationTarget

STEPS.update(
    Calibration=Calibration, Concatenate=Concatenate, HashedFoldEnsemble=HashedFoldEnsemble
)
RULES.update(levelled=Levelled())

READ_BYTES = 1 << 20
_NO_METADATA = {
    "columns": [],
    "detect_time": True,
    "groups_are_dates": False,
    "times_are_dates": False,
}

#: For each transform of format 2: its name in format 3, and its renamed fields.
_TRANSFORMS_OF_FORMAT_2: dict[str, tuple[str, dict[str, str]]] = {
    "among-classes": ("CalibrateKnownClasses", {}),
    "beside": ("Concatenate", {}),
    "bins": ("BinMapper", {"gap_bin": "missing_bin"}),
    "calibration": ("Calibration", {}),
    "category-numbers": ("TargetEncoder", {"numbers": "encodings"}),
    "clamp": ("ClipColumns", {}),
    "committee": ("HashedFoldEnsemble", {"panels": "fold_ensembles", "known": "row_hashes"}),
    "later-as-unseen": ("MaskNewCategories", {}),
    "mute": ("ZeroColumns", {"muted": "mask"}),
    "network": ("Network", {"slots": "indexer", "vectors": "embedding_table"}),
    "normal-scores": ("NormalScores", {"values": "knots"}),
    "panel": ("FoldEnsemble", {"prepare": "encoder"}),
    "probabilities": ("ScoresToProbabilities", {}),
    "projection": ("Projection", {}),
    "ranks": ("Ranks", {}),
    "scaler": ("Scaler", {}),
    "slots": ("EmbeddingIndexer", {}),
    "stretch": ("WeightColumns", {}),
    "trees": ("TreeEnsemble", {}),
}


def upgrade_description(stored: Any, arrays: ArrayStore, folder: FolderReader) -> Any:
    """Restate a description in the current format. New arrays are added to the store."""
    if folder.version == 1:
        stored = _format_1_to_2(stored, arrays, folder)
    return _format_2_to_3(stored, arrays) if folder.version <= 2 else stored


def upgrade_model(model: Model, version: int) -> Model:
    """Fill in what only the rows can give, for which `upgrade_description` left placeholders."""
    if version > 2:
        return model
    numbers = model.training_dataset().numbers
    estimate = model.estimate and model.estimate.map_held_out(
        lambda held_out: replace(held_out, row_numbers=numbers[held_out.row_numbers])
    )
    statistics = model.feature_statistics
    if statistics is not None:
        statistics = replace(statistics, category_counts=model.count_categories())
    next_row = int(numbers[-1]) + 1
    return replace(model, next_row=next_row, estimate=estimate, feature_statistics=statistics)


def stored_estimate(stored: Any, version: int) -> Any:
    """The description of the estimate, of which the `scores` are alike in all formats."""
    return _estimate_of_findings(stored["findings"]) if version == 1 else stored["estimate"]


# From format 2 to format 3


def _format_2_to_3(stored: Any, arrays: ArrayStore) -> dict[str, Any]:
    schema = Schema.restored(stored["schema"], arrays.get_named(stored["schema_arrays"]))
    statistics = stored["ranges"]
    if statistics is not None:
        statistics = _renamed(statistics, sampled="n_sampled", landmarks="quantiles")
        statistics["category_counts"] = arrays.add(np.zeros(sum(schema.levels), np.int64))
    views = [search | {"space": _upgrade_space(search["space"])} for search in stored["searches"]]
    estimate = stored["estimate"] and _upgrade_estimate(stored["estimate"], stored["surroundings"])
    unknown = dict.fromkeys(("groups", "time", "target_unit", "source", "fitted_on"))
    lost_by = "0.2" if estimate and _had_groups_or_times(estimate) else None
    return dict(stored) | {
        "origin": stored["origin"] | unknown | {"files": [], "metadata_lost_by": lost_by},
        "metadata": _NO_METADATA,
        "next_row": 1,
        "baseline": None,
        "neighbor_gain": 0.0,
        "distance_shares": stored["importances"],
        "calibration": _upgrade_transforms(stored["calibration"]),
        "views": views,
        "estimate": estimate,
        "feature_statistics": statistics,
        "updates": stored["additions"],
    }


def _had_groups_or_times(estimate: Any) -> bool:
    """Whether the estimate shows that they were given. One of knn-dask 0.1 never does.

    A time that was not given, but found in the column `drifts_with`, will be found again.
    """
    had_time = "later rows" in estimate["method"] and estimate["drifts_with"] is None
    return had_time or "of groups" in estimate["method"]


def _renamed(stored: Any, **new_names: str) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in stored.items()}


def _upgrade_space(stored: Any) -> Any:
    return stored | {"steps": _upgrade_transforms(stored["steps"]), "same": []}


def _upgrade_transforms(stored: Any) -> Any:
    """Rename a transform and those within it. Those from format 1 have their new names already."""
    if isinstance(stored, list):
        return [_upgrade_transforms(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    name, new_fields = _TRANSFORMS_OF_FORMAT_2.get(stored["step"], (stored["step"], {}))
    parts = {field: _upgrade_transforms(part) for field, part in stored["parts"].items()}
    return {"step": name, "parts": _renamed(parts, **new_fields)}


def _upgrade_estimate(stored: Any, old_neighborhoods: Any) -> dict[str, Any]:
    neighborhoods = None
    if old_neighborhoods is not None:
        neighborhoods = _renamed(
            old_neighborhoods, place="subset", nearest="nearest_distance", later="later_distance"
        )
        period = {name: neighborhoods.pop(name) for name in ("features", "ends", "lengths")}
        neighborhoods["period"] = period
    held_out = stored["held_out"]
    if held_out is not None:
        held_out = _renamed(held_out, position="row_numbers") | {"neighborhoods": neighborhoods}
    absent = {"incidental_columns": (), "same_period": None, "time_feature": None}
    return _renamed(stored, baseline="constant_scores") | absent | {"held_out": held_out}


def added_in_format_2(sources: Sequence[Source], digests: Sequence[str]) -> set[str]:
    """Return the URLs of the sources that an `update` of knn-dask 0.2 has already added.

    Each digest covers all the paths and bytes of one update. That update may have been given a
    single file, or the first few files of a folder that has since grown.
    """
    added: set[str] = set()
    prefix_hash = hashlib.sha256()
    for position, source in enumerate(sources if digests else ()):
        url = source.url.encode(errors="replace")
        file_hash = hashlib.sha256(url)
        prefix_hash.update(url)
        with source.open() as stream:
            while data := stream.read(READ_BYTES):
                file_hash.update(data)
                prefix_hash.update(data)
        if file_hash.hexdigest() in digests:
            added.add(source.url)
        if prefix_hash.hexdigest() in digests:
            added.update(earlier.url for earlier in sources[: position + 1])
    return added


# From format 1 to format 2


def _format_1_to_2(stored: Any, arrays: ArrayStore, folder: FolderReader) -> dict[str, Any]:
    schema = {"columns": stored["columns"], "named": stored["named"]}
    layout = Schema.restored(schema, {}).layout
    searches = [
        {
            "space": arrays.add_space(_read_space(panel["space"], folder, number, layout)),
            "members": [_upgrade_member(voter, list(stored["notes"])) for voter in panel["voters"]],
        }
        for number, panel in enumerate(stored["panels"])
    ]
    target = {name: stored[name] for name in ("text_classes", "class_weight")}
    return dict(stored) | {
        "schema": schema,
        "schema_arrays": {},
        "target": target | {"task": ClassificationTarget.task},
        "searches": searches,
        "row_data": list(stored["notes"].values()),
        "calibration": [],
        "estimate": _estimate_of_findings(stored["findings"]),
        "origin": stored["origin"] | {"id": None, "weights": None},
        "importances": stored["findings"].get("feature_importances"),
        "ranges": None,
        "surroundings": None,
        "additions": {"rows": 0, "findings": [], "digests": []},
    }


def _read_space(stored: Any, folder: FolderReader, number: int, layout: Layout) -> Space:
    check_scale(stored["scale"])
    table = folder.read_table(f"spaces/{number}.parquet")
    flat = {name: table[name][0].values.to_numpy() for name in table.column_names}
    scaler = Scaler(
        *(finite_array(flat[name], layout.numeric) for name in ("median", "shift", "spread"))
    )
    steps: list[Transform] = [scaler]
    if stored["scale"] == "rank":
        steps.append(Ranks(scaler.spread))
    if "knot_values" in flat:
        knots = (flat[name] for name in ("knot_values", "knot_scores"))
        steps.append(NormalScores(*(finite_array(one, layout.numeric, KNOTS) for one in knots)))
    name = stored.get("view", str(stored["scale"]).lower())
    if len(stored.get("shape", ())) == 2:
        axes = finite_array(flat["axes"], -1).astype(np.int64)
        steps.append(
            Projection(finite_array(flat["linear"], *stored["shape"]), layout.one_hot_offsets, axes)
        )
        return Space(name, steps, Metric(stored["metric"]))
    if "view" in stored:
        steps.append(WeightColumns(finite_array(flat["linear"], layout.numeric)))
    return Space(name, steps, Metric(stored["metric"], tuple(flat["mismatch"]), layout.levels))


def _upgrade_member(voter: Any, notes: list[str]) -> dict[str, Any]:
    settings = dict(voter["settings"])
    member = voter | {"settings": settings, "arrays": {}, "row_data": {}, "kept": None}
    if voter["rule"] == "kriging":
        del settings["k"]  # The member has its own k, which is limited to the number of rows.
    if settings.get("init") == "keller":
        member["row_data"] = {MEMBERSHIPS: notes.index(f"keller-{settings['k_init']}")}
    if voter["rule"].startswith("neutrosophic"):
        member["arrays"] = None  # The class centres were not stored, so they are computed again.
    return dict(member)


def _estimate_of_findings(findings: Any) -> dict[str, Any] | None:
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
