"""`knn-dask evaluate`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, RowOptions, option
from knn_dask.cli.output import SOME_FAILED, print_json, print_line, print_notes, print_table
from knn_dask.common.errors import InputError

if TYPE_CHECKING:
    from knn_dask.study.result import Study

MAX_NOTE_LINES = 8
_MEASURES_NOT_PRINTED = ("auc", "grade_advantage", "kappa", "log_loss")


def evaluate(
    data: Annotated[
        list[str], typer.Argument(help="Tables, folders of tables, KEEL folders or manifests.")
    ],
    *,
    out: Annotated[str, option(metavar="DIR", help="The folder for the scores and the report.")],
    rules: Annotated[
        list[str] | None,
        option(
            metavar="A,B",
            help="Rules as in fit, or all; and sklearn-knn, forest, boosting, svm, bayes, or "
            "baselines; and lightgbm, catboost. fuzzy:k=5:p=3 gives one its own settings. "
            "Default: auto,knn,forest.",
        ),
    ] = None,
    k: Annotated[
        str | None, option("-k", "--k", metavar="K", help="auto (default), meta, or numbers.")
    ] = None,
    scale: options.Scale = None,
    metric: options.Metric = None,
    scoring: options.Scoring = None,
    class_weight: options.ClassWeight = None,
    settings: Annotated[
        list[str] | None,
        option("--set", metavar="NAME=VALUE", help="For the rules that have it; p=1,2 tries both."),
    ] = None,
    folds: Annotated[int | None, option(metavar="N", help="The number of folds (5).")] = None,
    holdout: Annotated[
        float | None, option(metavar="SHARE", help="Test on this share, such as 0.3, instead.")
    ] = None,
    repeats: Annotated[int, option(metavar="N", help="Split this many times.")] = 1,
    max_rows: Annotated[
        int | None, option(metavar="N", help="Use a stratified sample of a larger data set.")
    ] = None,
    seed: Annotated[int, option(metavar="N", help="For the splits and the baselines.")] = 0,
    measure: Annotated[
        str | None,
        option(
            metavar="NAME",
            help="Rank by accuracy, balanced_accuracy, kappa, auc, grade_advantage, brier or "
            "log_loss; in regression by rmse, mae or r2.",
        ),
    ] = None,
    control: Annotated[
        str | None, option(metavar="RULE", help="Test, one-sided, that this rule is the best.")
    ] = None,
    as_json: options.AsJson = False,
    columns: ColumnOptions,
    row_options: RowOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Compare rules and baselines on the same folds, and write a report.

    Exit status: 0 done, 3 done but some tables or cells failed.
    """
    from knn_dask.study.methods import NamedMethods
    from knn_dask.study.report import PAGE
    from knn_dask.study.splits import Splitting
    from knn_dask.workflows import evaluate as workflow

    if folds is not None and holdout is not None:
        raise InputError("--folds and --holdout are two ways to split; give only one.")
    folds = Splitting.folds if folds is None else folds
    splitting = Splitting(folds, holdout=holdout, repeats=repeats, seed=seed, max_rows=max_rows)
    given = {"k": k, "scale": scale, "metric": metric, "scoring": scoring}
    assignments = [f"{name}={value}" for name, value in given.items() if value is not None]
    common = _parse_settings([*assignments, *(settings or ())])
    if class_weight is not None:
        common["class_weight"] = options.parse_class_weight(class_weight)
    requests = (text.split(":") for text in options.names(rules or ["auto,knn,forest"]))
    methods = NamedMethods(
        [(name.strip(), _parse_settings(own)) for name, *own in requests], common
    )
    with compute.active():
        study = workflow.evaluate(
            data,
            methods,
            out,
            splitting=splitting,
            measure=measure,
            control=control,
            target=columns.target,
            drop=options.names(columns.drop),
            keep=options.names(columns.keep),
            options=reading.options(),
            task=row_options.task,
            groups=row_options.groups,
            time=False if row_options.no_time else row_options.time,
            weights=row_options.weights,
        )
    _print_run_notes(study)
    page = f"{out.rstrip('/')}/{PAGE}"
    if as_json:
        _print_study_json(study, page)
    else:
        _print_study(study, page)
    if not study.failures.empty:
        raise typer.Exit(SOME_FAILED)


def _parse_settings(texts: list[str]) -> dict[str, Any]:
    """Parse NAME=VALUE as `--set` does. `k` and `scale` are spelled as their options are."""
    settings = options.rule_settings(texts)
    if isinstance(scale := settings.get("scale"), list):
        settings["scale"] = [options.parse_scale(str(one)) for one in scale]
    elif scale is not None:
        settings["scale"] = options.parse_scale(str(scale))
    return {"n_neighbors" if name == "k" else name: value for name, value in settings.items()}


def _print_run_notes(study: "Study") -> None:
    read = study.datasets.dropna(subset="notes")
    if len(read) <= MAX_NOTE_LINES:
        print_notes(*(f"{one.dataset}: {one.notes}" for one in read.itertuples()))
    else:
        print_notes(
            "datasets.csv says which target each data set has, and what was left out of it."
        )
    if study.resumed:
        print_notes(f"Resumed: {study.resumed:,} of {len(study.scores):,} cells were already done.")
    failures = study.failures.fillna({"rule": "reading"}).drop_duplicates(["dataset", "rule"])
    for failure in failures.head(MAX_NOTE_LINES).itertuples():
        print_notes(f"Failed: {failure.dataset}, {failure.rule}: {failure.error}")
    if len(failures) > MAX_NOTE_LINES:
        print_notes(f"{len(failures) - MAX_NOTE_LINES:,} more failures are listed in failures.csv.")


def _print_study(study: "Study", page: str) -> None:
    from knn_dask.study.report import StudyTable, summary_table, verdict

    hidden = set(_MEASURES_NOT_PRINTED) - {study.measure}
    table = StudyTable([c for c in summary_table(study).columns if c.values.name not in hidden])
    print_line(f"{study.extent}; {study.protocol}.\n")
    print_table([c.title for c in table.columns], [[c.text for c in row] for row in table.rows()])
    baseline = [study.baseline] if study.baseline else []
    print_line("\n".join(["", verdict(study), *baseline, *study.cautions, f"Report: {page}"]))


def _print_study_json(study: "Study", page: str) -> None:
    compared = study.comparison
    print_json(
        {
            "report": page,
            "task": study.task,
            "measure": study.measure,
            "datasets": study.scores["dataset"].nunique(),
            "cells": len(study.scores),
            "resumed": study.resumed,
            "rules": study.summary.to_dict("index"),
            "friedman": compared.friedman._asdict() if compared.friedman else None,
            "pairs": compared.pairs.to_dict("records"),
            "failures": study.failures.to_dict("records"),
            "cautions": study.cautions,
        }
    )
