"""What the reproductions share: their one argument, their data and their output."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from knn_dask.io.corpus import list_corpus
from knn_dask.io.labelled import read_labelled
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.study.result import Study
from knn_dask.workflows.evaluate import evaluate


def run(description: str | None, parts: dict[str, Callable[[Path], pd.DataFrame]]) -> None:
    """Print the chosen parts as Markdown tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/ and keel/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workers", type=int, help="threads (default: one a core)")
    arguments = parser.parse_args()
    if not (arguments.data / "corpus").is_dir():
        parser.error(f"{arguments.data} has no corpus/ folder; see docs/reproductions.md")
    with use_scheduler(workers=arguments.workers):
        for name in arguments.only:
            print(f"\n{name}\n\n{markdown(parts[name](arguments.data))}", flush=True)


def markdown(table: pd.DataFrame) -> str:
    """The table with its index, numbers to two decimals."""
    shown = table.reset_index().map(lambda v: f"{v:.2f}" if isinstance(v, float) else str(v))
    rows = [list(map(str, shown.columns)), ["---"] * shown.shape[1], *shown.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def corpus_table(folder: Path, file: str) -> tuple[Any, Any]:
    """Features and labels of a corpus file, as its manifest describes it."""
    (entry,) = (one for one in list_corpus(folder / "corpus") if one.name == f"{file}.arff")
    table = read_labelled(entry.path, entry.target, entry.drop)
    return table.X, table.y


def complete_study(data: Any, rules: Any, **options: Any) -> Study:
    """A study with no failed cell: a figure with a gap in it would reproduce nothing."""
    study = evaluate(data, rules, **options)
    if len(study.failures):
        raise SystemExit(study.failures.to_string())
    return study
