"""What the reproductions share: their one argument, their data and their output."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.parallel.shards import ShardedRows
from knn_dask.study.comparison import compare_pairs
from knn_dask.study.result import Study
from knn_dask.tables.files.corpus import list_corpus
from knn_dask.tables.files.labelled import read_labelled
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation.measures import MEASURES, Scored
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.workflows.evaluate import evaluate

#: Tables by their titles.
Tables: TypeAlias = dict[str, pd.DataFrame]
#: A fold: the features and labels of its training rows, then those of its test rows.
Sides: TypeAlias = Sequence[tuple[Any, Any]]
_REPORTED = ("accuracy", "kappa", "auc")


def run(
    description: str | None, parts: Mapping[str, Callable[[Path], pd.DataFrame | Tables]]
) -> None:
    """Print the chosen parts as Markdown tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/ and keel/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workers", type=int, help="threads (default: one a core)")
    arguments = parser.parse_args()
    if not (arguments.data / "corpus").is_dir():
        parser.error(f"{arguments.data} has no corpus/ folder; see data/README.md")
    with use_scheduler(workers=arguments.workers):
        for name in arguments.only:
            made = parts[name](arguments.data)
            for title, table in (made if isinstance(made, dict) else {name: made}).items():
                print(f"\n{title}\n\n{markdown(table)}", flush=True)


def markdown(table: pd.DataFrame) -> str:
    """The table with its index, numbers to two decimals."""
    shown = table.reset_index().map(lambda v: f"{v:.2f}" if isinstance(v, float) else str(v))
    rows = [list(map(str, shown.columns)), ["---"] * shown.shape[1], *shown.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def held_out_scores(
    folds: Iterable[Sides], trials: Mapping[str, RuleAtKs], scale: str | None = None
) -> pd.DataFrame:
    """Accuracy, kappa and AUC by rule and k: the means over the folds."""
    scores = pd.concat(_fold_scores(sides, trials, scale) for sides in folds)
    return scores.groupby(["rule", "k"], sort=False).mean()


def _fold_scores(sides: Sides, trials: Mapping[str, RuleAtKs], scale: str | None) -> pd.DataFrame:
    (X, y), (test_X, test_y) = sides
    training = Dataset.from_table(X, y)
    queries = ShardedRows.whole(Rows.unlabelled(training.schema.encode(test_X)))
    answers = Scorer(training.indexed(scale, "euclidean"), queries).answers(list(trials.values()))
    # Classes that only the test rows have come last, with no probability.
    classes = pd.Index(training.classes).union(pd.Index(test_y).unique(), sort=False)
    target, truth = (
        ClassificationTarget(classes.to_numpy(), np.ones(len(classes))),
        classes.get_indexer(test_y),
    )
    rows = []
    for (rule, trial), proba in zip(trials.items(), answers, strict=True):
        padded = np.pad(proba, [(0, 0), (0, 0), (0, len(classes) - proba.shape[2])])
        for place, k in enumerate(trial.ks):
            scored = Scored(target, truth, padded[:, place], np.ones(len(truth)))
            rows.append((rule, k, *(MEASURES[name].score(scored) for name in _REPORTED)))
    return pd.DataFrame(rows, columns=["rule", "k", *_REPORTED])


def wilcoxon_tests(control: str, scores: pd.DataFrame) -> pd.DataFrame:
    """One-sided Wilcoxon tests that the control beats each other column, with Holm's correction."""
    pairs = compare_pairs(scores, control).set_index("against").drop(columns="rule")
    pairs[["p", "p_holm"]] = pairs[["p", "p_holm"]].map("{:.4f}".format)
    return pairs


def corpus_table(folder: Path, file: str) -> tuple[Any, Any]:
    """Features and labels of a corpus file, as its manifest describes it."""
    (entry,) = (one for one in list_corpus(folder / "corpus") if one.name == f"{file}.arff")
    table = read_labelled(TableRequest(entry.path, entry.target, entry.drop))
    return table.X, table.y


def complete_study(data: Any, rules: Any, **options: Any) -> Study:
    """A study with no failed cell: a figure with a gap in it would reproduce nothing."""
    study = evaluate(data, rules, **options)
    if len(study.failures):
        raise SystemExit(study.failures.to_string())
    return study
