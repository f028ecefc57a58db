"""A study from start to finish: read, split, score, compare and publish."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import pyarrow as pa

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.io.options import ReadOptions
from knn_dask.parallel.progress import progress
from knn_dask.storage.folders import FolderWriter, publish
from knn_dask.study import collect
from knn_dask.study.baselines import describe
from knn_dask.study.cells import reason
from knn_dask.study.data import SplitData
from knn_dask.study.methods import named_methods
from knn_dask.study.report.page import report_files
from knn_dask.study.result import Study, check_control
from knn_dask.study.running import Grid
from knn_dask.study.sources import Source, SourceReader, list_sources
from knn_dask.study.splits import Splitting
from knn_dask.validation.measures import measure_named

KIND = "study"
FORMAT_VERSION = 1
_FIVE_FOLDS = Splitting()
_AS_WRITTEN = ReadOptions()


def evaluate(
    data: PathLike | Sequence[PathLike] | Mapping[str, Sequence[Any]],
    rules: Sequence[str] | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    splitting: Splitting = _FIVE_FOLDS,
    measure: str = "accuracy",
    control: str | None = None,
    target: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    groups: str | None = None,
    options: ReadOptions = _AS_WRITTEN,
) -> Study:
    """Score every rule on every fold of every data set, and compare the rules.

    Args:
        data: Paths of tables, folders of tables, KEEL folders or manifests; or a dict from names
            to ``(X, y)`` or ``(X, y, groups)``.
        rules: Names of rules and baselines, or a dict from labels to names or to any
            scikit-learn classifiers, which are cloned for each fold.
        out: The folder for scores and report. With one, an interrupted study resumes.
        splitting: The folds, which all rules share.
        measure: What the report ranks by.
        control: The rule that is claimed, before the study, to be best: tests become one-sided.
        target, drop, keep, options: How files are read, as in `read_labelled`.
        groups: A column of the files whose rows never score each other if they share its value.
    """
    estimators = _estimators(rules, splitting.seed)
    measure_named(measure)
    check_control(control, list(estimators))
    if isinstance(data, Mapping):
        sources, loaders = [], {n: partial(SplitData.of, splitting, *xy) for n, xy in data.items()}
    else:
        sources = list_sources([data] if isinstance(data, str | os.PathLike) else data)
        reader = SourceReader(target, drop, keep, groups, options)
        loaders = {source.name: partial(reader.read, source, splitting) for source in sources}
    inputs = [source.path for source in sources]
    found = _load(loaders)
    usable = {name: one for name, one in found.items() if isinstance(one, SplitData)}
    publishing = publish(out, KIND, FORMAT_VERSION, inputs, __version__) if out else nullcontext()
    with publishing as folder:
        grid = Grid(usable, estimators, folder)
        outcomes = grid.run()
        study = Study(
            scores=collect.score_table(outcomes, usable),
            curves=collect.curve_table(outcomes),
            confusion=collect.confusion_table(outcomes, usable),
            datasets=collect.dataset_table(found, {s.name: s.family for s in sources}),
            protocol=_protocol(splitting, sources, groups),
            settings={rule: describe(estimator) for rule, estimator in estimators.items()},
            measure=measure,
            control=control,
            resumed=grid.resumed,
        )
        _require_a_score(study)
        if folder:
            cells = len(estimators) * sum(len(one.folds) for one in usable.values())
            folder.ledger.expect("scores.parquet", cells)
            _write(study, folder)
    return study


def _estimators(rules: Sequence[str] | Mapping[str, Any], seed: int) -> dict[str, Any]:
    if not rules:
        raise InputError("A study needs at least one rule; name some with --rules.")
    if not isinstance(rules, Mapping):
        names = rules.split(",") if isinstance(rules, str) else rules
        if not all(isinstance(name, str) for name in names):
            raise InputError("Give estimators labels, as in rules={'mine': estimator}.")
        return named_methods([(name, {}) for name in names], {}, seed)
    estimators: dict[str, Any] = {}
    for label, rule in rules.items():
        entered = _estimators([rule], seed) if isinstance(rule, str) else {label: rule}
        estimators |= entered if len(entered) > 1 else {str(label): entered.popitem()[1]}
    return estimators


def _load(loaders: Mapping[str, Callable[[], SplitData]]) -> dict[str, SplitData | str]:
    """Each data set, or the reason why it cannot be used. One at least must be usable."""
    found: dict[str, SplitData | str] = {}
    with progress("Reading" if len(loaders) > 1 else None, len(loaders)) as advance:
        for name, load in loaders.items():
            try:
                found[name] = load()
            except InputError as error:
                found[name] = reason(error)
            advance()
    if not any(isinstance(one, SplitData) for one in found.values()):
        raise InputError(next(iter(found.values()), "A study needs at least one data set."))
    return found


def _protocol(splitting: Splitting, sources: Sequence[Source], groups: str | None) -> str:
    ready = [bool(source.partitions) for source in sources]
    if not any(ready):
        return str(splitting) + (f", grouped by {groups}" if groups else "")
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
