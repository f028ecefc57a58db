"""Time a study of every rule on 40 corpus sets, on two local worker processes.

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

from knn_dask.io.corpus import CorpusEntry, list_corpus
from knn_dask.parallel.progress import show_progress
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.study.splits import Splitting
from knn_dask.workflows.evaluate import evaluate

SETS, WORKERS = 40, 2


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
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        entries = chosen_sets(arguments.data / "corpus")
        manifest = write_manifest(entries, Path(scratch, "manifest.csv"))
        start = time.perf_counter()
        with use_scheduler("local", WORKERS), show_progress():
            out, splitting = (
                arguments.out or Path(scratch, "study"),
                Splitting(max_rows=arguments.max_rows),
            )
            study = evaluate(manifest, ["all"], out, splitting=splitting)
        seconds = time.perf_counter() - start
    rows = study.datasets["rows"]
    print(study)
    print(f"{rows.min():,} to {rows.max():,} rows a set, {rows.sum():,} in all")
    print(f"{len(study.scores) - study.resumed:,} cells in {seconds:.0f} s on {WORKERS} workers")


if __name__ == "__main__":
    main()
