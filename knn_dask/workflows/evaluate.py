"""A study from start to finish: read, split, score, compare and publish."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.storage.folders import FolderWriter, publish
from knn_dask.storage.locations import PathLike
from knn_dask.study.baselines import describe
from knn_dask.study.datasets import (
    Loader,
    StudySource,
    list_sources,
    load_all,
    load_arrays,
    load_source,
    usable,
)
from knn_dask.study.methods import LabelledMethods, Methods, as_methods
from knn_dask.study.report import report_files
from knn_dask.study.result import Study, check_control, check_measure
from knn_dask.study.running import StudyRunner, dataset_table
from knn_dask.study.splits import Splitting
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, target_kind
from knn_dask.validation.measures import measure_named

KIND = "study"
FORMAT_VERSION = 1
_DEFAULT_SPLITTING = Splitting()
_DEFAULT_OPTIONS = ReadOptions()


def evaluate(
    data: PathLike | Sequence[PathLike] | Mapping[str, Sequence[Any]],
    rules: Sequence[str] | Mapping[str, Any] | Methods,
    out: PathLike | None = None,
    *,
    splitting: Splitting = _DEFAULT_SPLITTING,
    measure: str | None = None,
    control: str | None = None,
    target: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    groups: str | None = None,
    time: str | Literal[False] | None = None,
    weights: str | None = None,
    task: str | None = None,
    options: ReadOptions = _DEFAULT_OPTIONS,
) -> Study:
    """Score every rule on every fold of every data set, and compare the rules.

    Parameters
    ----------
    data : path, list of paths or dict
        Tables, folders of tables, KEEL folders or manifests. Or a dict from names to ``(X, y)``,
        of shapes (n_rows, n_features) and (n_rows,), which may be followed by groups, weights and
        times, each of shape (n_rows,) or None.
    rules : list of str or dict
        Names of rules and baselines, or a dict from labels to names or to any scikit-learn
        estimators, which are cloned for each fold.
    out : path, optional
        The folder for the scores and the report. With one, an interrupted study resumes.
    splitting : Splitting, default=Splitting()
        The folds, which all rules share.
    measure : str, optional
        What to rank by. By default accuracy; in regression RMSE, or R² over several data sets.
    control : str, optional
        The rule that is claimed, before the study, to be best. The tests become one-sided.
    target : str, optional
        The column of the files to predict. By default the one a file declares, or its last.
    drop, keep : list of str
        Columns of the files to leave out, and to use even if they look like identifiers.
    groups : str, optional
        A column of the files. Rows that share its value are never split between train and test.
    time, weights : str, optional
        Columns of the files with each row's time and weight. With ``time=False``, no rule takes a
        date column for the time.
    task : {"classification", "regression"}, optional
        By default it is inferred from the rules and the targets.
    options : ReadOptions, optional
        How the files are parsed.

    Returns
    -------
    Study
        The scores, ranks, tests and figures.

    Examples
    --------
    >>> from knn_dask import Splitting, evaluate
    >>> study = evaluate("data/samples/wine.csv", ["knn", "bayes"], splitting=Splitting(folds=2))
    >>> study.scores["rule"].tolist()
    ['knn', 'knn', 'bayes', 'bayes']
    """
    methods = as_methods(rules)
    task, needs_classes = _required_task(methods, measure, task)
    if task != RegressionTarget.task:  # Refuse a mistyped rule before reading any file.
        methods.estimators(ClassificationTarget.task, splitting.seed)
    request = TableRequest(
        path="",
        target=target,
        drop=drop,
        keep=keep,
        options=options,
        groups=groups,
        time=time or None,
        weights=weights,
        no_time=time is False,
    )
    loaders: dict[str, Loader]
    if isinstance(data, Mapping):
        sources = []
        loaders = {name: partial(load_arrays, data[name], request, splitting) for name in data}
    else:
        sources = list_sources([data] if isinstance(data, str | os.PathLike) else data)
        loaders = {one.name: partial(load_source, one, request, splitting) for one in sources}
    loaded = load_all(loaders, task, needs_classes)
    datasets = usable(loaded)
    several = len(datasets) > 1
    datasets = {name: replace(one, keeps_answers=not several) for name, one in datasets.items()}
    task = next(iter(datasets.values())).target.task
    if not measure:
        measure = "r2" if task == RegressionTarget.task and several else target_kind(task).scoring
    check_measure(measure, task)
    estimators = methods.estimators(task, splitting.seed)
    check_control(control, list(estimators))
    inputs = [source.path for source in sources]
    publishing = publish(out, KIND, FORMAT_VERSION, inputs, __version__) if out else nullcontext()
    with publishing as folder:
        runner = StudyRunner(datasets, estimators, folder)
        runner.run()
        study = Study(
            scores=runner.score_table(),
            curves=runner.curve_table(),
            confusion=runner.confusion_table(),
            datasets=dataset_table(loaded, {source.name: source.family for source in sources}),
            protocol=_protocol(splitting, sources, request, task),
            settings={rule: describe(estimator) for rule, estimator in estimators.items()},
            measure=measure,
            control=control,
            resumed=runner.resumed,
            answers=runner.sampled_answers(),
        )
        _require_a_score(study)
        if folder:
            folder.write_log.expect("scores.parquet", len(runner.cells))
            _write(study, folder)
    return study


def _required_task(
    methods: Methods, measure: str | None, task: str | None
) -> tuple[str | None, str | None]:
    """The task, if it is settled before any table is read; and what needs classes, if anything."""
    measured = None if measure is None else measure_named(measure).task
    only_regressors = isinstance(methods, LabelledMethods) and methods.all_regressors()
    if task is not None:
        target_kind(task)  # Refuses an unknown task.
    elif measured == RegressionTarget.task or only_regressors:
        task = RegressionTarget.task
    by_measure = f"The measure {measure!r}" if measured == ClassificationTarget.task else None
    return task, methods.needs_classes() or by_measure


def _protocol(
    splitting: Splitting, sources: Sequence[StudySource], request: TableRequest, task: str
) -> str:
    """The splitting, in words."""
    partitioned = [bool(source.partitions) for source in sources]
    if any(partitioned):
        others = "" if all(partitioned) else f" where given, else {splitting}"
        return f"KEEL's own partitions{others}"
    stratified = task == ClassificationTarget.task and not request.time
    columns = {
        "grouped": request.groups,
        "looking forward": request.time,
        "weighted": request.weights,
    }
    clauses = (f"{how} by {column}" for how, column in columns.items() if column)
    return ", ".join([splitting.describe("stratified folds" if stratified else "folds"), *clauses])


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
    # Remove the saved cells last, so that the study can resume if writing the report fails.
    for name in set(folder.names()) - {*files, *tables}:
        folder.remove(name)
