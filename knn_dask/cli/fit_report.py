"""What `knn-dask fit` says: how it read the table, what it chose, and what to expect."""

from collections import Counter
from typing import Any

from knn_dask.auto.views import VIEW_SPECS
from knn_dask.cli.class_report import class_summary, say_classes
from knn_dask.cli.estimate_report import estimate_summary, say_estimate, say_replaced
from knn_dask.cli.output import note, say, say_table
from knn_dask.cli.sweep import say_searched
from knn_dask.common.wording import amount, counted, listed
from knn_dask.engine.dataset import Dataset
from knn_dask.estimators.auto import Automatic
from knn_dask.estimators.single_rule import SingleRule, rule_of, sweeper_of
from knn_dask.inspection.decisions import class_weight_notes, rare_label
from knn_dask.rules.registry import parameters
from knn_dask.validation.sweep import rare_class_notes
from knn_dask.workflows.fit import Fitted

_MOST_COLUMNS = 40


def fit_summary(fitted: Fitted) -> dict[str, Any]:
    estimator, model = fitted.estimator, fitted.estimator.model_
    summary = {
        "target": fitted.table.target,
        "rows": model.n_rows,
        "shards": model.n_shards,
        "task": model.target.task,
        **({"classes": model.classes} if model.target.n_classes else {}),
        "columns": [
            {"name": c.name, "kind": c.kind, "categories": len(c.categories), "missing": gaps}
            for c, gaps in zip(model.schema.columns, fitted.gaps, strict=True)
        ],
        "notes": [*fitted.table.notes, *class_weight_notes(estimator.model_)],
        **estimate_summary(estimator.model_.estimate, fitted.by_subject),
        **class_summary(estimator),
        "replaced": fitted.replaced and {f"expected_{n}": s for n, s in fitted.replaced.items()},
    }
    if isinstance(estimator, SingleRule):
        summary |= {"k": estimator.n_neighbors_, "settings": parameters(rule_of(estimator))}
        if sweep := estimator.sweep_:
            summary |= {"method": sweep.method, **sweep.scores.loc[sweep.best_k]}
    elif isinstance(estimator, Automatic):
        summary["members"] = estimator.members_.to_dict("records")
        summary["feature_importances"] = estimator.feature_importances_
    return summary


def say_fit(fitted: Fitted, rule: str) -> None:
    model = fitted.estimator.model_
    say(f"Read {counted(model.n_rows, 'row')} {_labels_in_words(fitted.table.dataset)}.")
    _say_columns(fitted)
    say()
    if isinstance(fitted.estimator, SingleRule):
        _say_single_rule(fitted.estimator, rule)
    elif isinstance(fitted.estimator, Automatic):
        note(*rare_class_notes(fitted.table.dataset, 2))
        _say_auto(fitted.estimator)
    rare = rare_label(fitted.estimator.model_)
    say_estimate(fitted.estimator.model_.estimate, fitted.by_subject, rare)
    say_replaced(fitted.estimator.model_.estimate, fitted.replaced, rare)
    say_classes(fitted.estimator, with_auc=rare is None)
    for line in class_weight_notes(fitted.estimator.model_):
        say(line)


def say_written(fitted: Fitted, folder: str, report: str | None) -> None:
    shards = counted(fitted.estimator.model_.n_shards, "shard")
    where = f"{folder} in {shards}" if fitted.table.dataset.sharded else folder
    say(f"Wrote the model to {where}{f', and its report to {report}' if report else ''}.")


def _labels_in_words(dataset: Dataset) -> str:
    if dataset.target.n_classes:
        return f"in {len(dataset.classes):,} classes: {listed(dataset.classes.tolist())}"
    return f"with targets from {amount(dataset.labels.min())} to {amount(dataset.labels.max())}"


def _say_columns(fitted: Fitted) -> None:
    """Every column, or in a wide table those that are of another kind than most."""
    columns = list(zip(fitted.estimator.model_.schema.columns, fitted.gaps, strict=True))
    usual = Counter(column.kind for column, _ in columns).most_common(1)[0][0]
    if len(columns) > _MOST_COLUMNS:
        columns.sort(key=lambda pair: pair[0].kind == usual)
    shown = columns[: _MOST_COLUMNS if len(columns) <= _MOST_COLUMNS else _MOST_COLUMNS // 4]
    rows = [
        (
            c.name,
            c.kind,
            listed(c.categories, 3) if c.categories else "",
            f"{gaps:,}" if gaps else "",
        )
        for c, gaps in shown
    ]
    say_table(["column", "read as", "categories", "missing"], rows, left=3)
    if rest := Counter(column.kind for column, _ in columns[len(shown) :]):
        kinds = " and ".join(counted(n, f"more {kind} column") for kind, n in rest.items())
        say(f"  and {kinds} (--json lists them)")


def _say_auto(estimator: Automatic) -> None:
    described = {spec.name: spec.description for spec in VIEW_SPECS}
    say("Chose:")
    rows = [
        (
            described[view],
            ", ".join(map(str, sorted(set(some["k"])))),
            some["weight"].sum(),
        )
        for view, some in estimator.members_.groupby("view", sort=False)
    ]
    rows.sort(key=lambda row: -row[2])
    say_table(
        ["distance", "nearest rows", "weight"],
        [(*row[:2], f"{row[2]:.0%}") for row in rows],
        left=2,
    )
    names = [column.name for column in estimator.model_.schema.columns]
    ranked = sorted(zip(estimator.feature_importances_, names, strict=True), reverse=True)
    say("Columns that matter most: " + ", ".join(f"{n} ({share:.0%})" for share, n in ranked[:5]))


def _say_single_rule(estimator: SingleRule, rule: str) -> None:
    sweep, sweeper = estimator.sweep_, sweeper_of(estimator)
    if sweep:
        note(*sweep.notes)
        say_searched(sweep)
    settings = "".join(f", {name} = {v}" for name, v in (sweep.settings if sweep else {}).items())
    has_k = len(rule_of(estimator).ks_to_try) > 1
    k = f"k = {estimator.n_neighbors_}" if has_k else "a k of its own for each row"
    say(
        f"Rule {rule} with {k}{settings}, {sweeper.metric} distance and "
        f"{sweeper.scale or 'no'} scaling."
    )
