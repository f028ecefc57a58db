"""From the paths that a user names to data sets: tables, corpora and KEEL's partitions."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.data.names import require_names
from knn_dask.data.targets.labels import encode_labels
from knn_dask.io.corpus import CorpusEntry, list_corpus
from knn_dask.io.labelled import Labelled, read_labelled
from knn_dask.io.options import ReadOptions
from knn_dask.storage.locations import Location
from knn_dask.study.data import SplitData
from knn_dask.study.splits import Fold, Splitting

# glass-10-3tra.dat is the training side of fold 3 in the scheme glass-10.
_PARTITION = re.compile(r"(?P<scheme>(?P<stem>.+)-\d+[a-z]*)-(?P<fold>\d+)(tra|tst)\.dat")


@dataclass(frozen=True)
class Source(CorpusEntry):
    """A table or, if it has ``partitions``, the paths of each fold's training and test files."""

    partitions: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class SourceReader:
    """How every source is read. A manifest's target comes first, and its drops are added."""

    target: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    groups: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)

    def read(self, source: Source, splitting: Splitting) -> SplitData:
        """The source's rows, in its own partitions if it has any."""
        if source.partitions:
            return self._read_partitions(source)
        table = self._labelled(source, source.path, [self.groups] if self.groups else [])
        X, groups = table.X, None
        if self.groups:
            (column,) = require_names([self.groups], list(X), source.name, "--groups")
            X, groups = X.drop(columns=column), X[column]
        try:
            data = SplitData.of(splitting, X, table.y, groups)
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from None
        return replace(data, target=table.target, notes=[*table.notes, *data.notes])

    def _read_partitions(self, source: Source) -> SplitData:
        if self.groups:
            raise InputError(
                f"{source.name} brings its own partitions, which --groups cannot change; "
                "name the file of the whole table instead."
            )
        paths = [path for sides in source.partitions for path in sides]
        first = self._labelled(source, paths[0], [])
        columns = list(first.X)
        tables = [first, *(self._labelled(source, path, columns) for path in paths[1:])]
        X = pd.concat([table.X[columns] for table in tables], ignore_index=True)
        classes, labels = encode_labels(pd.concat([table.y for table in tables]))
        sides = np.split(np.arange(len(X)), np.cumsum([len(table.X) for table in tables[:-1]]))
        folds = list(map(Fold, sides[::2], sides[1::2]))
        notes = [*first.notes, f"Scored on its own {len(folds)} partitions, whole."]
        return SplitData(X, classes, labels, folds, target=first.target, notes=notes)

    def _labelled(self, source: Source, path: str, keep: list[str]) -> Labelled:
        drop = [*source.drop, *self.drop]
        target = source.target or self.target
        return read_labelled(path, target, drop, [*self.keep, *keep], self.options)


def list_sources(paths: Sequence[PathLike]) -> list[Source]:
    """Every data set once, each under a name of its own."""
    found = (source for path in paths for source in _join_partitions(list_corpus(path)))
    sources = list({(source.path, source.target): source for source in found}.values())
    uses = Counter(source.name for source in sources)
    common = posixpath.commonprefix([s.path for s in sources if uses[s.name] > 1]).rfind("/") + 1
    return [replace(s, name=s.path[common:]) if uses[s.name] > 1 else s for s in sources]


def _join_partitions(entries: list[CorpusEntry]) -> list[Source]:
    """The files of one KEEL scheme become one source, which replaces the whole table by them."""
    sources, whole_tables = list[Source](), set[str]()
    schemes = defaultdict[str, dict[int, CorpusEntry]](dict)
    files = [file for entry in entries for file in _partition_files(entry) or [entry]]
    for file in files:
        if len(files) > 1 and (match := _PARTITION.fullmatch(file.path)):
            schemes[match["scheme"]][int(match["fold"])] = file
            whole_tables.add(f"{match['stem']}.dat")
        else:
            sources.append(Source(**vars(file)))
    in_folder = Counter(map(posixpath.dirname, schemes))
    for scheme, folds in schemes.items():
        entry, (folder, name) = folds[min(folds)], posixpath.split(scheme)
        shown = posixpath.dirname(entry.name) or posixpath.basename(folder)
        entry = replace(entry, name=shown if in_folder[folder] == 1 else f"{shown}/{name}")
        sides = tuple((f"{scheme}-{n}tra.dat", f"{scheme}-{n}tst.dat") for n in sorted(folds))
        sources.append(Source(**vars(replace(entry, path=scheme)), partitions=sides))
    return [source for source in sources if source.path not in whole_tables]


def _partition_files(entry: CorpusEntry) -> list[CorpusEntry]:
    """The partitions in a folder that a manifest lists."""
    names = filter(_PARTITION.fullmatch, Location(entry.path).children())
    return [replace(entry, name=f"{entry.name}/{n}", path=f"{entry.path}/{n}") for n in names]
