"""The model versions of a meta store: making one, deciding which is current, and pruning."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.metamodel.data import MetaExample
from knn_dask.metamodel.model import MetaModel
from knn_dask.metamodel.store import LockedStore, MetaStore, lock_store
from knn_dask.storage.locations import PathLike
from knn_dask.storage.marker import DamagedError, damaged

#: Part of every fingerprint. Raise it when the same meta-data would now give another model.
TRAINING_VERSION = 1
_SUMMARY = "summary.json"
_SUMMARY_KEYS = {"fingerprint", "created", "sets", "own_sets", "families", "scores", "own_scores"}


@dataclass(frozen=True)
class Decision:
    """What became of `version`, the model for the corpus as it is now.

    Attributes:
        summary: The version's counts, family-held-out scores and feature importances.
        gate: If it was compared with the current one: `current_regret`, `new_regret`, `margin`.
    """

    status: Literal["promoted", "unchanged", "held back", "rolled back"]
    version: int
    current: int | None
    summary: dict[str, Any]
    gate: dict[str, float] | None = None


def settle_version(store: LockedStore, sets: Sequence[MetaExample], margin: float) -> Decision:
    """Find or train the version for this meta-data, and promote it unless it is clearly worse."""
    fingerprint = _fingerprint(sets)
    version = _version_with(store, fingerprint) or _add_version(store, sets, fingerprint)
    summary, (current, _, withdrawn) = _summary(store, version), store.pointer()
    if version == current:
        return Decision("unchanged", version, current, summary)
    serving = None if current is None else _sound_model(store, current)
    if serving and version in withdrawn:
        return Decision("rolled back", version, current, summary)
    gate = _gate(serving.sets, sets, margin) if serving else None
    if gate and gate["new_regret"] > gate["current_regret"] + margin:
        return Decision("held back", version, current, summary, gate)
    store.promote(version)
    return Decision("promoted", version, version, summary, gate)


def _gate(
    old: Sequence[MetaExample], new: Sequence[MetaExample], margin: float
) -> dict[str, float] | None:
    from knn_dask.metamodel.training import compare

    regrets = compare(old, new)
    if regrets is None:
        return None
    return {"current_regret": regrets[0], "new_regret": regrets[1], "margin": margin}


def _fingerprint(sets: Sequence[MetaExample]) -> str:
    identities = [(one.key, one.name, one.family, one.shipped) for one in sets]
    return hashlib.sha256(json.dumps([TRAINING_VERSION, identities]).encode()).hexdigest()[:32]


def _version_with(store: MetaStore, fingerprint: str) -> int | None:
    for version in reversed(store.versions()):
        try:
            matches = _summary(store, version)["fingerprint"] == fingerprint
        except DamagedError:
            continue
        if matches and _sound_model(store, version):
            return version
    return None


def _sound_model(store: MetaStore, version: int) -> MetaModel | None:
    """None for a damaged version, which must not stand in the way of its replacement."""
    try:
        return MetaModel.load(store.open_version(version)) if version in store.versions() else None
    except DamagedError:
        return None


def _summary(store: MetaStore, version: int) -> dict[str, Any]:
    folder = store.open_version(version)
    summary = folder.read_json(_SUMMARY)
    if not (isinstance(summary, dict) and summary.keys() >= _SUMMARY_KEYS):
        raise damaged(folder.root, f"{_SUMMARY} is incomplete")
    return summary


def _add_version(store: LockedStore, sets: Sequence[MetaExample], fingerprint: str) -> int:
    # Imported here, since scikit-learn would double the time of a rerun with nothing to do.
    from knn_dask.metamodel.training import held_out_regrets, summarise, train

    model, importances = train(sets)
    regrets, own = held_out_regrets(sets), np.array([not one.shipped for one in sets])
    summary = {
        "fingerprint": fingerprint,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "sets": len(sets),
        "own_sets": int(own.sum()),
        "families": len({one.family for one in sets}),
        "scores": {method: summarise(lost) for method, lost in regrets.items()},
        "own_scores": {method: summarise(lost[own]) for method, lost in regrets.items()},
        "importances": importances,
    }
    version = store.next_version()
    with store.new_version() as folder:
        model.save(folder)
        folder.write_json(_SUMMARY, summary)
    return version


def list_versions(path: PathLike) -> list[dict[str, Any]]:
    """Each stored version's number, state, date, size and family-held-out scores."""
    store = MetaStore.open(path)
    current, earlier, withdrawn = store.pointer()
    states = dict.fromkeys(earlier, "earlier") | dict.fromkeys(withdrawn, "rolled back")
    listed = []
    for version in store.versions():
        state = "current" if version == current else states.get(version, "held back")
        try:
            summary = _summary(store, version)
        except DamagedError:
            listed.append({"version": version, "state": "damaged"})
            continue
        facts = {name: summary[name] for name in ("created", "sets", "own_sets", "families")}
        scores = summary["scores"].get("curve", {})
        listed.append({"version": version, "state": state, **facts, **scores})
    return listed


def roll_back(path: PathLike, version: int | None = None) -> int:
    """Make a version current, by default the one that was before, and return its number."""
    with lock_store(path) as store:
        version = store.previous_version() if version is None else version
        if version not in store.versions():
            raise InputError(f"{path} has no version {version}; see `knn-dask store versions`.")
        MetaModel.load(store.open_version(version))
        store.roll_back(version)
    return version


def prune(path: PathLike, keep: int) -> tuple[list[int], int]:
    """Remove all but the current and the newest `keep` versions, and the results that none uses.

    Returns the removed versions and the number of removed results.
    """
    if keep < 1:
        raise InputError(f"--keep must be at least 1, not {keep}.")
    with lock_store(path) as store:
        stored, current = store.versions(), store.pointer().current
        removed = [version for version in stored[:-keep] if version != current]
        models = [_sound_model(store, version) for version in stored if version not in removed]
        used = {one.key for model in models if model for one in model.sets}
        # Without sound versions to say what is in use, the next rebuild needs every result.
        unused = store.result_keys() - used if models and all(models) else set()
        for version in removed:
            store.remove_version(version)
        store.remove_results(unused)
    return removed, len(unused)
