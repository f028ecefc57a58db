"""From the paths that a user names to data sets: tables, corpora and KEEL's partitions."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knn_dask.storage.locations import Location, PathLike
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus

# glass-10-3tra.dat is the training side of fold 3 in the scheme glass-10.
_PARTITION = re.compile(r"(?P<scheme>(?P<stem>.+)-\d+[a-z]*)-(?P<fold>\d+)(tra|tst)\.dat")


@dataclass(frozen=True)
class StudySource(CorpusEntry):
    """A table or, if it has ``partitions``, the paths of each fold's training and test files."""

    partitions: tuple[tuple[str, str], ...] = ()


def list_sources(paths: Sequence[PathLike]) -> list[StudySource]:
    """Every data set once, each under a name of its own."""
    found = (source for path in paths for source in _join_partitions(list_corpus(path)))
    sources = list({(source.path, source.target): source for source in found}.values())
    uses = Counter(source.name for source in sources)
    common = posixpath.commonprefix([s.path for s in sources if uses[s.name] > 1]).rfind("/") + 1
    return [replace(s, name=s.path[common:]) if uses[s.name] > 1 else s for s in sources]


def _join_partitions(entries: list[CorpusEntry]) -> list[StudySource]:
    """The files of one KEEL scheme become one source, which replaces the whole table by them."""
    sources, whole_tables = list[StudySource](), set[str]()
    schemes = defaultdict[str, dict[int, CorpusEntry]](dict)
    files = [file for entry in entries for file in _partition_files(entry) or [entry]]
    for file in files:
        if len(files) > 1 and (match := _PARTITION.fullmatch(file.path)):
            schemes[match["scheme"]][int(match["fold"])] = file
            whole_tables.add(f"{match['stem']}.dat")
        else:
            sources.append(StudySource(**vars(file)))
    in_folder = Counter(map(posixpath.dirname, schemes))
    for scheme, folds in schemes.items():
        entry, (folder, name) = folds[min(folds)], posixpath.split(scheme)
        shown = posixpath.dirname(entry.name) or posixpath.basename(folder)
        entry = replace(entry, name=shown if in_folder[folder] == 1 else f"{shown}/{name}")
        sides = tuple((f"{scheme}-{n}tra.dat", f"{scheme}-{n}tst.dat") for n in sorted(folds))
        sources.append(StudySource(**vars(replace(entry, path=scheme)), partitions=sides))
    return [source for source in sources if source.path not in whole_tables]


def _partition_files(entry: CorpusEntry) -> list[CorpusEntry]:
    """The partitions in a folder that a manifest lists."""
    names = filter(_PARTITION.fullmatch, Location(entry.path).children())
    return [replace(entry, name=f"{entry.name}/{n}", path=f"{entry.path}/{n}") for n in names]
