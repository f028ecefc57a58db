"""Measuring the new tables of a corpus and retraining the meta-model on them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from knn_dask.common.errors import InputError, RunError
from knn_dask.metamodel.data import FOLDS, Measurement, MetaExample, is_valid_example, join_families
from knn_dask.metamodel.measuring import StoredTable, fold_accuracy, measure
from knn_dask.metamodel.model import load_meta_model
from knn_dask.metamodel.store import LockedStore, lock_store
from knn_dask.parallel.bags import bag_of, map_items, stream_bags
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.store_versions import VersionDecision, settle_version

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
#: Part of every key. Raise it when a change to reading or measuring alters stored results.
MEASURING_VERSION = 1
#: From this many rows, ten folds take long enough to be worth reading the table for each.
SPLIT_ROWS = 20_000
#: These options are in every key. Others are only when set, so that a new option changes no key.
_KEYED_OPTIONS = (
    *("separator", "decimal", "thousands", "encoding", "missing"),
    *("nominal", "header", "date_order", "sheet"),
)
SchedulerFactory = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class MeasurementFailure:
    reason: str


@dataclass(frozen=True)
class RebuildResult:
    """What a rebuild did. Tables are listed by their names in the corpus."""

    decision: VersionDecision
    computed: list[str]
    reused: list[str]
    failed: dict[str, str]


@dataclass
class _CorpusExamples:
    examples: dict[str, MetaExample] = field(default_factory=dict)
    computed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)


def rebuild(
    corpus: PathLike | TableRequest,
    store: PathLike,
    *,
    shipped: bool = True,
    margin: float = 0.5,
    scheduler: SchedulerFactory = nullcontext,
) -> RebuildResult:
    """Measure the new and changed tables of a corpus, and train the meta-models again.

    `corpus` is a folder of tables or a manifest, or a request that also says how to read them.
    `store` is created if need be; `BusyError` is raised if another run is changing it. With
    `shipped`, the package's meta-data are learned from too. A new model becomes current unless
    its regret is more than `margin` points worse. `scheduler` is entered only if there is
    something to measure, because a cluster is slow to start.
    """
    if not margin >= 0:
        raise InputError(f"--margin must be at least 0 points, not {margin}.")
    common = corpus if isinstance(corpus, TableRequest) else TableRequest(corpus)
    entries = list_corpus(common.name)
    with lock_store(store, create=True) as locked:
        tables = _load_or_measure(entries, common, locked, scheduler)
        failed = dict(sorted(tables.failed.items()))
        if not tables.examples:
            name, reason = next(iter(failed.items()))
            raise InputError(f"No table of {common.name} could be used. {name}: {reason}")
        names = sorted(tables.examples)
        shipped_sets = load_meta_model().sets if shipped else []
        bundled = [replace(example, shipped=True) for example in shipped_sets]
        examples = join_families([tables.examples[name] for name in names], bundled)
        decision = settle_version(locked, examples, margin)
    computed = [name for name in names if name in tables.computed]
    reused = [name for name in names if name not in tables.computed]
    return RebuildResult(decision, computed, reused, failed)


def _load_or_measure(
    entries: list[CorpusEntry],
    common: TableRequest,
    store: LockedStore,
    scheduler: SchedulerFactory,
) -> _CorpusExamples:
    tables = _CorpusExamples()
    requests: dict[str, TableRequest] = {}
    waiting: dict[str, list[CorpusEntry]] = {}
    for entry in entries:
        target = entry.target or common.target
        drop = [*entry.drop, *common.drop]
        request = replace(common, path=entry.path, target=target, drop=drop)
        key = _key_or_failure(request)
        if isinstance(key, MeasurementFailure):
            tables.failed[entry.name] = key.reason
        elif stored := _stored_example(store.result(key), key, entry):
            tables.examples[entry.name] = stored
        else:
            requests.setdefault(key, request)
            waiting.setdefault(key, []).append(entry)
    with scheduler() if requests else nullcontext(), closing(measure_corpus(requests)) as measured:
        for key, outcome in measured:
            # Otherwise the old content's key would be given the new content's result for good.
            if (
                not isinstance(outcome, MeasurementFailure)
                and _key_or_failure(requests[key]) != key
            ):
                outcome = MeasurementFailure("It changed while it was measured; run again.")
            if isinstance(outcome, MeasurementFailure):
                tables.failed |= {entry.name: outcome.reason for entry in waiting[key]}
                continue
            store.put_result(key, asdict(outcome))
            for entry in waiting[key]:
                tables.examples[entry.name] = _as_example(asdict(outcome), key, entry)
                tables.computed.add(entry.name)
    return tables


def _key_or_failure(request: TableRequest) -> str | MeasurementFailure:
    try:
        return content_key(request)
    except InputError as error:
        return MeasurementFailure(str(error))


def _as_example(result: Any, key: str, entry: CorpusEntry) -> MetaExample:
    return MetaExample(**result, key=key, name=entry.name, family=entry.family or "")


def _stored_example(result: Any, key: str, entry: CorpusEntry) -> MetaExample | None:
    """A stored result as an example, or None if it is absent or damaged."""
    try:
        example = _as_example(result, key, entry)
        return example if is_valid_example(example) else None
    except (TypeError, ValueError, AttributeError):
        return None


def content_key(request: TableRequest) -> str:
    """A hash of a table's bytes and of how they are read, but not of its name or date."""
    settings = {name: value for name, value in asdict(request).items() if value and name != "path"}
    settings["options"] = {
        name: value
        for name, value in settings["options"].items()
        if value or name in _KEYED_OPTIONS
    }
    files = [[source.digest(), source.suffix, source.partition] for source in request.sources()]
    content = json.dumps([MEASURING_VERSION, settings, *files], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def measure_corpus(
    requests: Mapping[str, TableRequest],
) -> Generator[tuple[str, Measurement | MeasurementFailure], None, None]:
    """Yield each key with its table's measurement as it completes. The largest tables start first.

    One Dask Bag measures the tables, and a second cross-validates the large ones fold by fold.
    """
    keys = sorted(requests, key=lambda key: -_stored_size(requests[key]))
    tables = {key: StoredTable.from_request(requests[key]) for key in keys}
    large: dict[str, Measurement] = {}
    for index, outcome in _map_on_workers(
        _measure_table, list(tables.values()), "Measuring tables"
    ):
        if isinstance(outcome, MeasurementFailure) or outcome.accuracy:
            yield keys[index], outcome
        else:
            large[keys[index]] = outcome
    folds = [(key, fold) for key in keys if key in large for fold in range(FOLDS)]
    items = [(tables[key], fold) for key, fold in folds]
    curves: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for index, curve in _map_on_workers(_measure_fold, items, "Folds of large tables"):
        key, fold = folds[index]
        if key not in large:
            continue
        if isinstance(curve, MeasurementFailure):
            del large[key]
            yield key, curve
            continue
        curves[key][fold] = curve
        if len(curves[key]) == FOLDS:
            mean = np.mean([curves[key][fold] for fold in range(FOLDS)], axis=0)
            yield key, replace(large[key], accuracy=mean.tolist())


def _stored_size(request: TableRequest) -> int:
    try:
        return sum(source.size for source in request.sources())
    except InputError:  # It has vanished, which its task will report.
        return 0


def _measure_table(table: StoredTable) -> Measurement:
    dataset = table.read()
    by_folds = len(dataset) >= SPLIT_ROWS and dataset.class_counts.max() >= FOLDS
    return measure(dataset, with_curve=not by_folds)


def _measure_fold(table_and_fold: tuple[StoredTable, int]) -> list[float]:
    table, fold = table_and_fold
    return fold_accuracy(table.read(), fold)


def _map_on_workers(
    function: Callable[[_Item], _Value], items: Sequence[_Item], label: str
) -> Iterator[tuple[int, _Value | MeasurementFailure]]:
    if items:
        bag = map_items(bag_of(items), partial(_catch_failure, function))
        reason = "It killed every worker that tried it; give the workers more memory."
        yield from stream_bags([bag], label, len(items), lambda _: MeasurementFailure(reason))


def _catch_failure(function: Callable[[_Item], _Value], item: _Item) -> _Value | MeasurementFailure:
    """Return a table's own error as a value, so that one bad table does not end the run."""
    try:
        return function(item)
    except InputError as error:
        return MeasurementFailure(str(error))
    except (RunError, OSError):  # The table may be fine, and must not be left out.
        raise
    except Exception as error:
        return MeasurementFailure(f"{type(error).__name__}: {error}")
