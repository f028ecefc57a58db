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
class VersionDecision:
    """What became of `version`, the model for the corpus as it is now."""

    status: Literal["promoted", "unchanged", "held back", "rolled back"]
    version: int
    current: int | None
    #: The version's counts, scores on held-out families and feature importances.
    summary: dict[str, Any]
    #: If it was compared with the current version: `current_regret`, `new_regret` and `margin`.
    gate: dict[str, float] | None = None


def settle_version(
    store: LockedStore, examples: Sequence[MetaExample], margin: float
) -> VersionDecision:
    """Find or train the version for this meta-data, and promote it unless it is clearly worse."""
    fingerprint = _fingerprint(examples)
    version = _find_version(store, fingerprint) or _add_version(store, examples, fingerprint)
    summary = _read_summary(store, version)
    current, _, withdrawn = store.pointer()
    if version == current:
        return VersionDecision("unchanged", version, current, summary)
    current_model = None if current is None else _load_if_intact(store, current)
    if current_model and version in withdrawn:
        return VersionDecision("rolled back", version, current, summary)
    gate = _compare_regret(current_model.sets, examples, margin) if current_model else None
    if gate and gate["new_regret"] > gate["current_regret"] + margin:
        return VersionDecision("held back", version, current, summary, gate)
    store.promote(version)
    return VersionDecision("promoted", version, version, summary, gate)


def _compare_regret(
    old: Sequence[MetaExample], new: Sequence[MetaExample], margin: float
) -> dict[str, float] | None:
    from knn_dask.metamodel.training import compare

    regrets = compare(old, new)
    if regrets is None:
        return None
    return {"current_regret": regrets[0], "new_regret": regrets[1], "margin": margin}


def _fingerprint(examples: Sequence[MetaExample]) -> str:
    identities = [(one.key, one.name, one.family, one.shipped) for one in examples]
    return hashlib.sha256(json.dumps([TRAINING_VERSION, identities]).encode()).hexdigest()[:32]


def _find_version(store: MetaStore, fingerprint: str) -> int | None:
    for version in reversed(store.versions()):
        try:
            matches = _read_summary(store, version)["fingerprint"] == fingerprint
        except DamagedError:
            continue
        if matches and _load_if_intact(store, version):
            return version
    return None


def _load_if_intact(store: MetaStore, version: int) -> MetaModel | None:
    """Load a version, or return None if it is damaged, so that it can be replaced."""
    try:
        return MetaModel.load(store.open_version(version)) if version in store.versions() else None
    except DamagedError:
        return None


def _read_summary(store: MetaStore, version: int) -> dict[str, Any]:
    folder = store.open_version(version)
    summary = folder.read_json(_SUMMARY)
    if not (isinstance(summary, dict) and summary.keys() >= _SUMMARY_KEYS):
        raise damaged(folder.root, f"{_SUMMARY} is incomplete")
    return summary


def _add_version(store: LockedStore, examples: Sequence[MetaExample], fingerprint: str) -> int:
    # Imported here, since scikit-learn would double the time of a rerun with nothing to do.
    from knn_dask.metamodel.training import held_out_regrets, summarise, train

    model, importances = train(examples)
    regrets = held_out_regrets(examples)
    own = np.array([not one.shipped for one in examples])
    summary = {
        "fingerprint": fingerprint,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "sets": len(examples),
        "own_sets": int(own.sum()),
        "families": len({one.family for one in examples}),
        "scores": {method: summarise(regret) for method, regret in regrets.items()},
        "own_scores": {method: summarise(regret[own]) for method, regret in regrets.items()},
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
            summary = _read_summary(store, version)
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
        stored = store.versions()
        current = store.pointer().current
        removed = [version for version in stored[:-keep] if version != current]
        models = [_load_if_intact(store, version) for version in stored if version not in removed]
        used = {one.key for model in models if model for one in model.sets}
        # Without intact versions to say what is in use, the next rebuild needs every result.
        unused = store.result_keys() - used if models and all(models) else set()
        for version in removed:
            store.remove_version(version)
        store.remove_results(unused)
    return removed, len(unused)
