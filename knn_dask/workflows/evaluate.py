"""A study from start to finish: read, split, score, compare and publish."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.storage.folders import FolderWriter, publish
from knn_dask.storage.locations import PathLike
from knn_dask.study import collect
from knn_dask.study.baselines import describe
from knn_dask.study.data import SplitData
from knn_dask.study.loading import FromFiles, InMemory, Loader, load_all
from knn_dask.study.methods import Methods, methods_of
from knn_dask.study.report.page import report_files
from knn_dask.study.result import Study, check_control, check_measure
from knn_dask.study.running import Grid
from knn_dask.study.sources import StudySource, list_sources
from knn_dask.study.splits import Splitting
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, target_kind
from knn_dask.validation.measures import measure_named

KIND = "study"
FORMAT_VERSION = 1
_FIVE_FOLDS = Splitting()
_AS_WRITTEN = ReadOptions()


def evaluate(
    data: PathLike | Sequence[PathLike] | Mapping[str, Sequence[Any]],
    rules: Sequence[str] | Mapping[str, Any] | Methods,
    out: PathLike | None = None,
    *,
    splitting: Splitting = _FIVE_FOLDS,
    measure: str | None = None,
    control: str | None = None,
    target: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    groups: str | None = None,
    time: str | Literal[False] | None = None,
    weights: str | None = None,
    task: str | None = None,
    options: ReadOptions = _AS_WRITTEN,
) -> Study:
    """Score every rule on every fold of every data set, and compare the rules.

    Args:
        data: Paths of tables, folders of tables, KEEL folders or manifests; or a dict from names
            to ``(X, y)``, which may be followed by groups, weights and times, each or None.
        rules: Names of rules and baselines, or a dict from labels to names or to any
            scikit-learn estimators, which are cloned for each fold.
        out: The folder for scores and report. With one, an interrupted study resumes.
        splitting: The folds, which all rules share.
        measure: What the report ranks by: by default accuracy; in regression RMSE, or R² if there
            are several data sets.
        control: The rule that is claimed, before the study, to be best: tests become one-sided.
        target, drop, keep, options: How files are read.
        groups: A column of the files whose rows never score each other if they share its value.
        time, weights: Columns of the files with each row's time and weight. With
            ``time=False``, no rule takes a date column for the time.
        task: "classification" or "regression". By default the rules and the targets decide.
    """
    methods = methods_of(rules)
    task, needs_classes = _demands(methods, measure, task)
    if task != RegressionTarget.task:  # so that a mistake in a rule costs no reading
        methods.estimators(ClassificationTarget.task, splitting.seed)
    request = TableRequest(
        "",
        target,
        drop,
        keep,
        options,
        groups,
        time=time or None,
        weights=weights,
        no_time=time is False,
    )
    loaders: dict[str, Loader]
    if isinstance(data, Mapping):
        sources = []
        loaders = {
            name: InMemory(given, splitting, not request.no_time) for name, given in data.items()
        }
    else:
        sources = list_sources([data] if isinstance(data, str | os.PathLike) else data)
        loaders = {source.name: FromFiles(source, request, splitting) for source in sources}
    found = load_all(loaders, task, needs_classes)
    usable = {name: one for name, one in found.items() if isinstance(one, SplitData)}
    usable = {name: replace(one, keeps_answers=len(usable) == 1) for name, one in usable.items()}
    task = collect.task_of(usable)
    measure = measure or (
        "r2" if task == RegressionTarget.task and len(usable) > 1 else target_kind(task).scoring
    )
    check_measure(measure, task)
    estimators = methods.estimators(task, splitting.seed)
    check_control(control, list(estimators))
    inputs = [source.path for source in sources]
    publishing = publish(out, KIND, FORMAT_VERSION, inputs, __version__) if out else nullcontext()
    with publishing as folder:
        grid = Grid(usable, estimators, folder)
        outcomes = grid.run()
        study = Study(
            scores=collect.score_table(outcomes, usable),
            curves=collect.curve_table(outcomes, task),
            confusion=collect.confusion_table(outcomes, usable),
            datasets=collect.dataset_table(found, {s.name: s.family for s in sources}),
            protocol=_protocol(splitting, sources, request, task),
            settings={rule: describe(estimator) for rule, estimator in estimators.items()},
            measure=measure,
            control=control,
            resumed=grid.resumed,
            answers=collect.kept_answers(outcomes, usable),
        )
        _require_a_score(study)
        if folder:
            cells = len(estimators) * sum(len(one.folds) for one in usable.values())
            folder.write_log.expect("scores.parquet", cells)
            _write(study, folder)
    return study


def _demands(
    methods: Methods, measure: str | None, task: str | None
) -> tuple[str | None, str | None]:
    """The task, if it is settled before any table is read; and what needs classes, if anything."""
    measured = None if measure is None else measure_named(measure).task
    if task is not None:
        target_kind(task)
    elif measured == RegressionTarget.task or methods.needs_numbers():
        task = RegressionTarget.task
    by_measure = f"The measure {measure!r}" if measured == ClassificationTarget.task else None
    return task, methods.needs_classes() or by_measure


def _protocol(
    splitting: Splitting, sources: Sequence[StudySource], request: TableRequest, task: str
) -> str:
    ready = [bool(source.partitions) for source in sources]
    if not any(ready):
        folds = (
            "stratified folds"
            if task == ClassificationTarget.task and not request.time
            else "folds"
        )
        manners = {
            "grouped": request.groups,
            "looking forward": request.time,
            "weighted": request.weights,
        }
        named = (f"{manner} by {column}" for manner, column in manners.items() if column)
        return ", ".join([splitting.in_words(folds), *named])
    return "KEEL's own partitions" + ("" if all(ready) else f" where given, else {splitting}")


def _require_a_score(study: Study) -> None:
    """A study in which everything failed is a mistake, and must not replace an earlier one."""
    if study.scores["error"].notna().all():
        first = study.scores.iloc[0]
        raise InputError(f"Nothing could be scored; {first.rule} on {first.dataset}: {first.error}")


def _write(study: Study, folder: FolderWriter) -> None:
    files = report_files(study)
    tables = {f"{name}.parquet": getattr(study, name) for name in ("scores", "curves", "confusion")}
    for name, content in files.items():
        folder.write_bytes(name, content)
    for name, table in tables.items():
        folder.write_table(name, pa.Table.from_pandas(table, preserve_index=False))
    # Last, so that the saved cells outlive a failure to write the report.
    for name in set(folder.names()) - {*files, *tables}:
        folder.remove(name)
