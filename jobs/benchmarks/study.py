"""Rank every rule on 40 corpus sets, and time that study on local worker processes.

The sets are chosen without a look at their size: 40 evenly spaced families in alphabetical
order, and the first file of each, whole. The time includes starting the workers, reading the
files and writing the report.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np

from knn_dask.parallel.progress import show_progress
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.rules.registry import listed_rules
from knn_dask.study.splits import Splitting
from knn_dask.tables.files.corpus import CorpusEntry, list_corpus
from knn_dask.workflows.evaluate import evaluate

SETS = 40
WORKERS = 2


def chosen_sets(corpus: Path) -> list[CorpusEntry]:
    first_files = {str(entry.family).lower(): entry for entry in reversed(list_corpus(corpus))}
    families = sorted(first_files)
    places = np.linspace(0, len(families) - 1, SETS).round().astype(int)
    return [first_files[families[place]] for place in places]


def write_manifest(entries: list[CorpusEntry], path: Path) -> Path:
    rows = [(one.path, one.family, one.target, ";".join(one.drop)) for one in entries]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "family", "target", "drop"), *rows])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/")
    parser.add_argument("--out", type=Path, help="keep the study in this folder")
    parser.add_argument("--max-rows", type=int, help="sample the sets that are larger")
    parser.add_argument("--folds", type=int, default=Splitting.folds)
    parser.add_argument("--workers", type=int, default=WORKERS)
    parser.add_argument("--without-auto", action="store_true", help="rank the single rules alone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        entries = chosen_sets(arguments.data / "corpus")
        manifest = write_manifest(entries, Path(scratch, "manifest.csv"))
        out = arguments.out or Path(scratch, "study")
        splitting = Splitting(arguments.folds, max_rows=arguments.max_rows)
        rules = listed_rules() if arguments.without_auto else ["all"]
        start = time.perf_counter()
        with use_scheduler("local", arguments.workers), show_progress():
            study = evaluate(manifest, rules, out, splitting=splitting)
        seconds = time.perf_counter() - start
    rows = study.datasets["rows"]
    print(study)
    print(f"{rows.min():,} to {rows.max():,} rows a set, {rows.sum():,} in all")
    cells = len(study.scores) - study.resumed
    print(f"{cells:,} cells in {seconds:.0f} s on {arguments.workers} workers")


if __name__ == "__main__":
    main()
