"""The data sets of a study: finding their files, reading them and splitting them into folds."""

import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.parallel.progress import progress
from knn_dask.storage.locations import Location, PathLike
from knn_dask.study.row_columns import split_row_columns
from knn_dask.study.splits import FoldRows, Splitting
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.frames import as_table
from knn_dask.tables.missing_codes import missing_code_notes
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, Target, target_kind
from knn_dask.validation.checks import TaskChoice, evident_task, order_matters, task_of_file
from knn_dask.validation.duplicates import count_duplicates, mark_duplicates

# A KEEL partition: glass-10-3tra.dat holds the training rows of fold 3 in the scheme glass-10.
_PARTITION = re.compile(r"(?P<scheme>(?P<stem>.+)-\d+[a-z]*)-(?P<fold>\d+)(tra|tst)\.dat")


class FoldPart(NamedTuple):
    """The training or test rows of a fold, as an estimator takes them."""

    X: Any
    y: NDArray[Any]
    metadata: RowMetadata


@dataclass(frozen=True)
class StudyDataset:
    """A data set with its folds, which is sent to the workers once."""

    X: Any
    target: Target
    #: As `target` encodes them.
    labels: NDArray[Any]
    folds: Sequence[FoldRows]
    metadata: RowMetadata = field(default_factory=RowMetadata)
    target_name: str | None = None
    #: Sentences on how it was read and split.
    notes: Sequence[str] = ()
    #: Whether to keep a sample of the test predictions, for figures.
    keeps_answers: bool = False

    @classmethod
    def from_table(
        cls,
        splitting: Splitting,
        task: str,
        X: Any,
        y: Any,
        groups: Any = None,
        weights: Any = None,
        time: Any = None,
    ) -> Self:
        """Sample and split a DataFrame or an array. Rows of weight 0 are left out."""
        X = as_table(X)
        target, labels = target_kind(task).encode(y)
        if len(X) != len(labels):
            raise InputError(f"X has {len(X):,} rows but y has {len(labels):,} labels.")
        if len(np.unique(labels)) < 2:
            raise InputError(
                f"The only class is {listed(target.decode(labels[:1]).tolist())}, so there is "
                "nothing to compare; name another target."
            )
        metadata = RowMetadata.from_arguments(len(labels), weights, groups, time)
        used = np.arange(len(X)) if metadata.weights is None else np.flatnonzero(metadata.weights)
        rows = used[splitting.sample(target.strata(labels[used]))]
        notes = [f"A stratified sample of its {len(used):,} rows."] if len(rows) < len(used) else []
        X, labels, metadata = _take(X, rows), labels[rows], metadata[rows]
        dataset = _find_duplicates(X, labels, target, metadata)
        if metadata.groups is not None:
            n_groups = len(np.unique(metadata.groups))
            notes.append(f"Each of its {n_groups:,} groups stays on one side.")
        if dataset is not None and (copies := count_duplicates(dataset)):
            notes.append(f"Copies of other rows, {copies:,} in all, never score their originals.")
        if dataset is not None and metadata.time is not None:
            folds = splitting.split_forward(dataset)
        else:
            duplicate_groups = None if dataset is None else dataset.duplicate_groups
            folds = splitting.split(labels, metadata.groups, duplicate_groups)
            if not splitting.holdout and isinstance(target, ClassificationTarget):
                counts = np.bincount(labels, minlength=target.n_classes)
                if rare := target.classes[counts < splitting.folds].tolist():
                    notes.append(f"Too rare to be tested in every fold: class {listed(rare)}.")
        return cls(X, target, labels, folds, metadata, notes=notes)

    def part(self, rows: IntArray) -> FoldPart:
        y = self.target.decode(self.labels[rows])
        return FoldPart(_take(self.X, rows), y, self.metadata[rows])

    @property
    def shape(self) -> tuple[int, int]:
        """The number of training and test rows in the last fold, and the number of columns."""
        return sum(map(len, self.folds[-1])), self.X.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that could change a score, so that a resumed study uses no stale one."""
        frame = pd.DataFrame(self.X)
        target, metadata = self.target, self.metadata
        classes = target.classes.tolist() if isinstance(target, ClassificationTarget) else []
        header = [*frame.dtypes.items(), frame.attrs, classes, self.keeps_answers]
        digest = hashlib.sha256(repr([*header, metadata.detect_time]).encode())
        arrays = [_row_hashes(frame), self.labels, *(rows for fold in self.folds for rows in fold)]
        for array in (*arrays, metadata.weights, metadata.groups, metadata.time):
            array = np.empty(0) if array is None else array
            digest.update(len(array).to_bytes(8) + array.tobytes())
        return digest.hexdigest()


def _take(X: Any, rows: IntArray) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def _row_hashes(frame: pd.DataFrame) -> NDArray[Any]:
    def hashable(value: Any) -> Any:
        return np.asarray(value).tobytes().hex() if isinstance(value, list | np.ndarray) else value

    frame = frame.apply(lambda column: column.map(hashable) if column.dtype == object else column)
    return np.asarray(pd.util.hash_pandas_object(frame, index=False))


def _find_duplicates(
    X: Any, labels: NDArray[Any], target: Target, metadata: RowMetadata
) -> Dataset | None:
    """Encode a table and mark its duplicates. None if only a user's own estimator can read it."""
    try:
        y = target.decode(labels)
        dataset = Dataset.from_table(
            X, y, task=target.task, groups=metadata.groups, time=metadata.time
        )
    except (InputError, TypeError):
        if metadata.time is not None:
            raise
        return None
    return mark_duplicates(dataset)


@dataclass(frozen=True)
class StudySource(CorpusEntry):
    """The file of a data set, or its KEEL partitions."""

    #: The paths of each fold's training and test files.
    partitions: tuple[tuple[str, str], ...] = ()


def list_sources(paths: Sequence[PathLike]) -> list[StudySource]:
    """List each data set once. Those that share a name are named by their paths instead."""
    found = (source for path in paths for source in _join_partitions(list_corpus(path)))
    sources = list({(source.path, source.target): source for source in found}.values())
    uses = Counter(source.name for source in sources)
    start = posixpath.commonprefix([s.path for s in sources if uses[s.name] > 1]).rfind("/") + 1
    return [replace(s, name=s.path[start:]) if uses[s.name] > 1 else s for s in sources]


def _join_partitions(entries: list[CorpusEntry]) -> list[StudySource]:
    """Make one source of the files of each KEEL scheme, and drop its unsplit table."""
    sources, whole_tables = list[StudySource](), set[str]()
    schemes = defaultdict[str, dict[int, CorpusEntry]](dict)
    files = [file for entry in entries for file in _partition_files(entry) or [entry]]
    for file in files:
        if len(files) > 1 and (match := _PARTITION.fullmatch(file.path)):
            schemes[match["scheme"]][int(match["fold"])] = file
            whole_tables.add(f"{match['stem']}.dat")
        else:
            sources.append(StudySource(**vars(file)))
    schemes_per_folder = Counter(map(posixpath.dirname, schemes))
    for scheme, folds in schemes.items():
        first = folds[min(folds)]
        folder, scheme_name = posixpath.split(scheme)
        name = posixpath.dirname(first.name) or posixpath.basename(folder)
        if schemes_per_folder[folder] > 1:
            name = f"{name}/{scheme_name}"
        paths = tuple((f"{scheme}-{n}tra.dat", f"{scheme}-{n}tst.dat") for n in sorted(folds))
        entry = replace(first, name=name, path=scheme)
        sources.append(StudySource(**vars(entry), partitions=paths))
    return [source for source in sources if source.path not in whole_tables]


def _partition_files(entry: CorpusEntry) -> list[CorpusEntry]:
    """The KEEL partitions in a folder that a manifest lists."""
    names = filter(_PARTITION.fullmatch, Location(entry.path).children())
    return [replace(entry, name=f"{entry.name}/{n}", path=f"{entry.path}/{n}") for n in names]


#: Loads a data set, given the task if it is known, and what needs classes if anything does.
Loader: TypeAlias = Callable[[str | None, str | None], StudyDataset]
#: By name, each data set or the reason why it cannot be used.
Loaded: TypeAlias = dict[str, StudyDataset | str]


def load_all(loaders: Mapping[str, Loader], task: str | None, needs_classes: str | None) -> Loaded:
    """Load every data set for one task. At least one must be usable.

    If the targets suggest both tasks, the task is regression only if all of them are numbers and
    some cannot be classes.
    """
    loaded = _load(loaders, task, needs_classes)
    by_task = defaultdict[str, dict[str, Loader]](dict)
    for name, data in usable(loaded).items():
        by_task[data.target.task][name] = loaders[name]
    if len(by_task) > 1:
        needs_classes = "A study with classification data sets"
        reloaded = _load(by_task[RegressionTarget.task], None, needs_classes)
        if len(usable(reloaded)) < len(reloaded):
            as_numbers = _load(by_task[ClassificationTarget.task], RegressionTarget.task, None)
            if len(usable(as_numbers)) == len(as_numbers):
                reloaded = as_numbers
        loaded |= reloaded
    if not usable(loaded):
        raise InputError(next(iter(loaded.values()), "A study needs at least one data set."))
    return loaded


def usable(loaded: Loaded) -> dict[str, StudyDataset]:
    return {name: data for name, data in loaded.items() if isinstance(data, StudyDataset)}


def _load(loaders: Mapping[str, Loader], task: str | None, needs_classes: str | None) -> Loaded:
    loaded: Loaded = {}
    with progress("Reading" if len(loaders) > 1 else None, len(loaders)) as advance:
        for name, load in loaders.items():
            try:
                loaded[name] = load(task, needs_classes)
            except InputError as error:
                loaded[name] = " ".join(str(error).split())
            advance()
    return loaded


def load_arrays(
    arrays: Sequence[Any],
    request: TableRequest,
    splitting: Splitting,
    task: str | None,
    needs_classes: str | None,
) -> StudyDataset:
    """Load ``(X, y)``, which may be followed by groups, weights and times."""
    task = task or (ClassificationTarget.task if needs_classes else evident_task(arrays[1]))
    data = StudyDataset.from_table(splitting, task, *arrays)
    if request.no_time and data.metadata.time is None:
        return replace(data, metadata=replace(data.metadata, detect_time=False))
    return data


def load_source(
    source: StudySource,
    request: TableRequest,
    splitting: Splitting,
    task: str | None,
    needs_classes: str | None,
) -> StudyDataset:
    """Read a source. Its manifest's target overrides the request's, and their drops add up."""
    target = source.target or request.target
    request = replace(request, path=source.path, target=target, drop=[*source.drop, *request.drop])
    if source.partitions:
        return _load_partitions(source, request, task, needs_classes)
    table = read_labelled(request)
    X, columns = split_row_columns(table.X, request)
    inferred = task_of_file(table.y, task, needs_classes, source.name)
    try:
        if not inferred.settled and order_matters(Dataset.from_table(X, table.y)):
            inferred = TaskChoice.by_order()
        time = False if request.no_time else columns.get("time")
        metadata = columns.get("groups"), columns.get("weights"), time
        data = StudyDataset.from_table(splitting, inferred.name, X, table.y, *metadata)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    notes = [*table.notes, *inferred.notes, *data.notes]
    if not data.target.n_classes:
        notes += missing_code_notes(table.y)
    return replace(data, target_name=table.target, notes=notes)


def _load_partitions(
    source: StudySource, request: TableRequest, task: str | None, needs_classes: str | None
) -> StudyDataset:
    """Stack the files of all KEEL partitions, with the columns that the first one keeps."""
    if options := list(request.row_columns):
        raise InputError(
            f"{source.name} brings its own partitions, which {options[0]} cannot change; "
            "name the file of the whole table instead."
        )
    first_path, *paths = (path for pair in source.partitions for path in pair)
    first = read_labelled(replace(request, path=first_path))
    columns = list(first.X)
    request = replace(request, keep=[*request.keep, *columns])
    tables = [first, *(read_labelled(replace(request, path=path)) for path in paths)]
    X = pd.concat([table.X[columns] for table in tables], ignore_index=True)
    task = task_of_file(first.y, task, needs_classes, source.name).name
    target, labels = target_kind(task).encode(pd.concat([table.y for table in tables]))
    rows = np.split(np.arange(len(X)), np.cumsum([len(table.X) for table in tables[:-1]]))
    folds = list(map(FoldRows, rows[::2], rows[1::2]))
    notes = [*first.notes, f"Scored on its own {len(folds)} partitions, whole."]
    return StudyDataset(X, target, labels, folds, target_name=first.target, notes=notes)
