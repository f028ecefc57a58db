"""From a corpus of tables to a current meta-model, doing only what is missing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.metamodel.data import MetaExample, is_valid_example, join_families
from knn_dask.metamodel.model import load_meta_model
from knn_dask.metamodel.store import LockedStore, lock_store
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.rebuild.measuring import Failure, content_key, measure_corpus
from knn_dask.workflows.rebuild.versions import Decision, settle_version

Scheduler = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Rebuild:
    """What a rebuild did. Tables go by their names in the corpus."""

    decision: Decision
    computed: list[str]
    reused: list[str]
    failed: dict[str, str]


@dataclass
class _Tables:
    sets: dict[str, MetaExample] = field(default_factory=dict)
    computed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)


def rebuild(
    corpus: PathLike | TableRequest,
    store: PathLike,
    *,
    shipped: bool = True,
    margin: float = 0.5,
    scheduler: Scheduler = nullcontext,
) -> Rebuild:
    """Measure the new and changed tables of a corpus, and train the meta-models again.

    Args:
        corpus: A folder of tables or a manifest; as a request, with how to read every table.
        store: The meta store, which is created if the place is empty.
        shipped: Whether to learn from the package's meta-data too.
        margin: By how many points of regret a new model may be worse and still become current.
        scheduler: Entered only if there is something to measure, as a cluster is slow to start.

    Raises:
        BusyError: Another run is changing the store.
    """
    if not margin >= 0:
        raise InputError(f"--margin must be at least 0 points, not {margin}.")
    common = corpus if isinstance(corpus, TableRequest) else TableRequest(corpus)
    entries = list_corpus(common.name)
    with lock_store(store, create=True) as locked:
        tables = _gather(entries, common, locked, scheduler)
        failed = dict(sorted(tables.failed.items()))
        if not tables.sets:
            name, reason = next(iter(failed.items()))
            raise InputError(f"No table of {common.name} could be used. {name}: {reason}")
        names = sorted(tables.sets)
        given = [replace(one, shipped=True) for one in load_meta_model().sets] if shipped else []
        sets = join_families([tables.sets[name] for name in names], given)
        decision = settle_version(locked, sets, margin)
    computed = [name for name in names if name in tables.computed]
    return Rebuild(decision, computed, [n for n in names if n not in tables.computed], failed)


def _gather(
    entries: list[CorpusEntry], common: TableRequest, store: LockedStore, scheduler: Scheduler
) -> _Tables:
    tables = _Tables()
    requests: dict[str, TableRequest] = {}
    waiting: dict[str, list[CorpusEntry]] = {}
    for entry in entries:
        target = entry.target or common.target
        drop = [*entry.drop, *common.drop]
        request = replace(common, path=entry.path, target=target, drop=drop)
        key = _key_or_failure(request)
        if isinstance(key, Failure):
            tables.failed[entry.name] = key.reason
        elif stored := _past_set(store.result(key), key, entry):
            tables.sets[entry.name] = stored
        else:
            requests.setdefault(key, request)
            waiting.setdefault(key, []).append(entry)
    with scheduler() if requests else nullcontext(), closing(measure_corpus(requests)) as measured:
        for key, outcome in measured:
            # Otherwise the old content's key would be given the new content's result for good.
            if not isinstance(outcome, Failure) and _key_or_failure(requests[key]) != key:
                outcome = Failure("It changed while it was measured; run again.")
            if isinstance(outcome, Failure):
                tables.failed |= {entry.name: outcome.reason for entry in waiting[key]}
                continue
            store.put_result(key, asdict(outcome))
            for entry in waiting[key]:
                tables.sets[entry.name] = _named(asdict(outcome), key, entry)
                tables.computed.add(entry.name)
    return tables


def _key_or_failure(request: TableRequest) -> str | Failure:
    try:
        return content_key(request)
    except InputError as error:
        return Failure(str(error))


def _named(result: Any, key: str, entry: CorpusEntry) -> MetaExample:
    return MetaExample(**result, key=key, name=entry.name, family=entry.family or "")


def _past_set(result: Any, key: str, entry: CorpusEntry) -> MetaExample | None:
    """A stored result as a past set, or None if it is absent or damaged."""
    try:
        one = _named(result, key, entry)
        return one if is_valid_example(one) else None
    except (TypeError, ValueError, AttributeError):
        return None
