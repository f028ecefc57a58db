"""What `knn-dask fit` prints. It is apart from the command because its imports are slow."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from knn_dask.cli.output import print_class_table, print_line, print_notes, print_table
from knn_dask.cli.sweep import print_searched
from knn_dask.common.wording import amount, counted, listed, quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.statistics import Estimate
from knn_dask.estimators.auto import Automatic
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.single_rule import SingleRule, rule_of, sweeper_of
from knn_dask.inspection.decisions import (
    OPERATING_POINT_TITLES,
    ClassScores,
    class_weight_notes,
    held_out_classes,
    operating_points,
    rare_class,
    rare_label,
)
from knn_dask.inspection.description import describe_rule
from knn_dask.rules.registry import parameters
from knn_dask.validation.measures import MEASURES, Scored
from knn_dask.validation.sweep import rare_class_notes
from knn_dask.workflows.fit import FitResult, SubjectEstimate

#: The normal quantile of a 95% interval.
_Z_95 = 1.96
ROUNDING_ERROR = 1e-9
_MAIN_MEASURES = ("accuracy", "balanced_accuracy", "auc", "rmse", "mae", "r2")
_COMPARED = ("accuracy", "auc", "log_loss", "rmse", "r2")
_COMPARED_WITH_RARE_CLASS = ("auc", "balanced_accuracy", "log_loss")
MAX_COLUMNS_SHOWN = 40
#: Of a table with more columns than that, so many are shown.
N_WIDE_COLUMNS_SHOWN = 10
MAX_CATEGORIES_SHOWN = 3
MAX_IMPORTANCES_SHOWN = 5
#: An importance under this would be shown as 0%.
MIN_SHOWN_IMPORTANCE = 0.005


def fit_summary(result: FitResult) -> dict[str, Any]:
    estimator, model = result.estimator, result.estimator.model_
    summary = {
        "target": result.table.target,
        "rows": model.n_rows,
        "shards": model.n_shards,
        "task": model.target.task,
        **({"classes": model.classes} if model.target.n_classes else {}),
        "columns": [
            {"name": c.name, "kind": c.kind, "categories": len(c.categories), "missing": n_missing}
            for c, n_missing in zip(model.schema.columns, result.missing_counts, strict=True)
        ],
        "notes": [*result.table.notes, *class_weight_notes(model)],
        **_estimate_summary(model.estimate, result.by_subject),
        **_class_summary(estimator),
        "replaced": result.replaced and {f"expected_{n}": s for n, s in result.replaced.items()},
    }
    if isinstance(estimator, SingleRule):
        summary |= {"k": estimator.n_neighbors_, "settings": parameters(rule_of(estimator))}
        if sweep := estimator.sweep_:
            summary |= {"method": sweep.method, **sweep.scores.loc[sweep.best_k]}
    elif isinstance(estimator, Automatic):
        summary["members"] = estimator.members_.to_dict("records")
        summary["neighbor_gain"] = estimator.neighbor_gain_
        summary["feature_importances"] = estimator.feature_importances_
    return summary


def _estimate_summary(
    estimate: Estimate | None, by_subject: SubjectEstimate | None
) -> dict[str, Any]:
    if estimate is None:
        return {}
    summary = {f"expected_{name}": score for name, score in estimate.scores.items()}
    baseline = {
        name: score for name, score in estimate.constant_scores.items() if name in _MAIN_MEASURES
    }
    subjects = by_subject and {"column": by_subject.column, **_main_scores(by_subject.estimate)}
    return summary | {
        **{f"baseline_{name}": score for name, score in baseline.items()},
        "scored_rows": estimate.rows,
        "estimate_method": estimate.method,
        "copies": estimate.copies,
        "copies_differ_in": list(estimate.incidental_columns),
        "drifts_with": estimate.drifts_with,
        "same_period": estimate.same_period and _main_scores(estimate.same_period),
        "by_subject": subjects,
    }


def _main_scores(estimate: Estimate) -> dict[str, float]:
    return {f"expected_{n}": score for n, score in estimate.scores.items() if n in _MAIN_MEASURES}


def _class_summary(estimator: Estimator) -> dict[str, Any]:
    if (scored := held_out_classes(estimator.model_)) is None:
        return {}
    keys = "label", *ClassScores._fields
    summary: dict[str, Any] = {
        "class_scores": [dict(zip(keys, row, strict=True)) for row in _class_rows(scored)]
    }
    if (rare := rare_class(scored)) is not None:
        label = estimator.model_.classes[rare]
        summary["thresholds"] = [
            {"label": label, **one._asdict()} for one in operating_points(scored, rare)
        ]
    return summary


def print_fit(result: FitResult, rule: str) -> None:
    model = result.estimator.model_
    print_line(f"Read {counted(model.n_rows, 'row')} {_describe_labels(result.table.dataset)}.")
    _print_columns(result)
    print_line()
    if isinstance(result.estimator, SingleRule):
        _print_single_rule(result.estimator, rule)
    elif isinstance(result.estimator, Automatic):
        print_notes(*rare_class_notes(result.table.dataset, 2))
        _print_auto(result.estimator)
    rare = rare_label(model)
    _print_estimate(model.estimate, result.by_subject, rare)
    _print_replaced(model.estimate, result.replaced, rare)
    _print_classes(result.estimator, with_auc=rare is None)
    for line in class_weight_notes(model):
        print_line(line)


def print_written(result: FitResult, folder: str, report: str | None) -> None:
    shards = counted(result.estimator.model_.n_shards, "shard")
    where = f"{folder} in {shards}" if result.table.dataset.sharded else folder
    print_line(f"Wrote the model to {where}{f', and its report to {report}' if report else ''}.")


def _describe_labels(dataset: Dataset) -> str:
    if dataset.target.n_classes:
        return f"in {len(dataset.classes):,} classes: {listed(dataset.classes.tolist())}"
    return f"with targets from {amount(dataset.labels.min())} to {amount(dataset.labels.max())}"


def _print_columns(result: FitResult) -> None:
    """Print every column or, of a wide table, a few with the unusual kinds first."""
    columns = list(zip(result.estimator.model_.schema.columns, result.missing_counts, strict=True))
    usual = Counter(column.kind for column, _ in columns).most_common(1)[0][0]
    shown = columns
    if len(columns) > MAX_COLUMNS_SHOWN:
        columns.sort(key=lambda pair: pair[0].kind == usual)
        shown = columns[:N_WIDE_COLUMNS_SHOWN]
    rows = []
    for column, n_missing in shown:
        categories = listed(column.categories, MAX_CATEGORIES_SHOWN) if column.categories else ""
        rows.append((column.name, column.kind, categories, f"{n_missing:,}" if n_missing else ""))
    print_table(["column", "read as", "categories", "missing"], rows, left=3)
    if rest := Counter(column.kind for column, _ in columns[len(shown) :]):
        kinds = " and ".join(counted(n, f"more {kind} column") for kind, n in rest.items())
        print_line(f"  and {kinds} (--json lists them)")


def _print_auto(estimator: Automatic) -> None:
    for line in describe_rule(estimator.model_):
        print_line(line)
    names = estimator.model_.schema.names
    ranked = sorted(zip(estimator.feature_importances_, names, strict=True), reverse=True)
    top = ranked[:MAX_IMPORTANCES_SHOWN]
    if shown := [f"{name} ({share:.0%})" for share, name in top if share >= MIN_SHOWN_IMPORTANCE]:
        print_line(f"Columns that matter most: {', '.join(shown)}")


def _print_single_rule(estimator: SingleRule, rule: str) -> None:
    sweep, sweeper = estimator.sweep_, sweeper_of(estimator)
    if sweep:
        print_notes(*sweep.notes)
        print_searched(sweep)
    settings = "".join(f", {name} = {v}" for name, v in (sweep.settings if sweep else {}).items())
    has_k = len(rule_of(estimator).ks_to_try) > 1
    k = f"k = {estimator.n_neighbors_}" if has_k else "a k of its own for each row"
    print_line(
        f"Rule {rule} with {k}{settings}, {sweeper.metric} distance and "
        f"{sweeper.scale or 'no'} scaling."
    )


def _print_estimate(
    estimate: Estimate | None, by_subject: SubjectEstimate | None, rare: str | None
) -> None:
    """With a `rare` class, the AUC comes before the accuracy."""
    if estimate is None:
        print_line("The rows are too few to say how well the model will do.")
        return
    if estimate.copies:
        copies, differing = estimate.copies, estimate.incidental_columns
        found = "1 row is a copy" if copies == 1 else f"{copies:,} rows are copies"
        apart = f", but for {listed(differing)}" if differing else ""
        print_line(
            f"{found} of others{apart}. Copies did not score each other: "
            "the figures are for new rows."
        )
    if estimate.drifts_with:
        print_line(
            f"By {quoted(estimate.drifts_with)}, the latest rows are clearly harder to predict "
            "from earlier ones, so the model is chosen and scored looking forward, as with --time. "
            "If that date does not say when a row was made, give --no-time."
        )
    if rare is not None and "auc" in estimate.scores:
        main_measure = "auc"
        _print_auc(estimate, rare)
    elif "accuracy" in estimate.scores:
        main_measure = "accuracy"
        _print_accuracy(estimate)
    else:
        main_measure = "rmse"
        _print_errors(estimate)
    if estimate.same_period:
        print_line(
            "That is for rows later than the training rows. For rows of the same period expect "
            f"{_format_score(estimate.same_period, main_measure)}."
        )
    if by_subject:
        figure = _format_score(by_subject.estimate, main_measure)
        print_line(
            f"{quoted(by_subject.column)} looks like repeated subjects. For new ones expect "
            f"{figure}; to build the model for them, name that column with --groups."
        )


def _print_classes(estimator: Estimator, *, with_auc: bool) -> None:
    estimate = estimator.model_.estimate
    if estimate is None or (scored := held_out_classes(estimator.model_)) is None:
        return
    auc = estimate.scores.get("auc", np.nan) if with_auc else np.nan
    parts = [] if np.isnan(auc) else [f"AUC {auc:.3f} (0.5 is guessing, 1 a perfect ranking)"]
    if not np.isnan(log_loss := estimate.scores["log_loss"]):
        parts.append(f"log loss {log_loss:z.3f} (lower is better)")
    if parts:
        print_line(f"Probabilities: {', '.join(parts)}.")
    print_class_table(_class_rows(scored))
    rare = rare_class(scored)
    if rare is None or not (tried := operating_points(scored, rare)):
        return
    label = estimator.model_.classes[rare]
    example = shlex.quote(f"{label}={tried[len(tried) // 2].threshold:g}")
    print_line(f"{quoted(label)} is rare. With predict --threshold {example} or the like, expect:")
    print_table(OPERATING_POINT_TITLES, [one.shown() for one in tried], left=0)


def _class_rows(scored: Scored) -> list[Any]:
    labels = scored.target.decode(np.arange(scored.target.n_classes)).tolist()
    return list(zip(labels, *ClassScores.from_scored(scored), strict=True))


def _format_score(estimate: Estimate, main_measure: str) -> str:
    measure = MEASURES[main_measure]
    figure = measure.show_with_unit(estimate.scores.get(main_measure, np.nan))
    return figure if main_measure == "accuracy" else f"{measure.noun} {figure}"


def _print_replaced(
    estimate: Estimate | None, replaced: Mapping[str, float] | None, rare: str | None
) -> None:
    if estimate is None or not replaced:
        return
    compared = _COMPARED if rare is None else _COMPARED_WITH_RARE_CLASS
    changes = [
        f"{MEASURES[name].noun} from {MEASURES[name].show_with_unit(replaced[name])} to "
        f"{MEASURES[name].show_with_unit(estimate.scores[name])}"
        for name in compared
        if name in replaced and name in estimate.scores
    ]
    if changes:
        print_line(f"Compared with the model that it replaces: {'; '.join(changes)}.")


def _print_auc(estimate: Estimate, rare: str) -> None:
    scores = estimate.scores
    print_line(
        f"Expected AUC: {scores['auc']:.3f} (0.5 is guessing, 1 a perfect ranking; balanced "
        f"accuracy {scores['balanced_accuracy']:.1%}), {_describe_validation(estimate)}."
    )
    assert estimate.held_out is not None
    counts = np.unique(estimate.held_out.labels, return_counts=True)[1]
    # The standard error of the mean AUC of guesses, as in the Mann-Whitney test.
    variances = (counts.sum() + 1) / (12 * counts * (counts.sum() - counts))
    if scores["auc"] <= 0.5 + _Z_95 * np.sqrt(variances).mean():
        print_line("That is no better, beyond chance, than guessing.")
    print_line(
        f"Accuracy says little, since {quoted(rare)} is rare: expect {scores['accuracy']:.1%}, "
        "where always answering the "
        f"commonest class gives {estimate.constant_scores['accuracy']:.1%}."
    )


def _print_accuracy(estimate: Estimate) -> None:
    accuracy, baseline = estimate.scores["accuracy"], estimate.constant_scores["accuracy"]
    low, high = _wilson_interval(accuracy, _effective_sample_size(estimate))
    print_line(
        f"Expected accuracy: {accuracy:.1%} (95% interval {low:.1%} to {high:.1%}; balanced "
        f"{estimate.scores['balanced_accuracy']:.1%}), {_describe_validation(estimate)}."
    )
    if accuracy <= baseline + ROUNDING_ERROR:
        print_line(
            f"That is no better than always answering the commonest class, at {baseline:.1%}."
        )
    elif low <= baseline:
        print_line(f"That is no better, beyond chance, than the commonest class's {baseline:.1%}.")
    else:
        print_line(f"Always answering the commonest class gives {baseline:.1%}.")


def _print_errors(estimate: Estimate) -> None:
    scores, baseline = estimate.scores, estimate.constant_scores
    print_line(
        f"Expected RMSE: {amount(scores['rmse'])} (MAE {amount(scores['mae'])}, "
        f"R² {scores['r2']:z.3f}), {_describe_validation(estimate)}."
    )
    errors = f"RMSE {amount(baseline['rmse'])} (MAE {amount(baseline['mae'])})"
    if scores["rmse"] >= baseline["rmse"]:
        print_line(f"That is no better than always answering the mean, at {errors}.")
    else:
        print_line(f"Always answering the mean gives {errors}.")


def _describe_validation(estimate: Estimate) -> str:
    method = "" if estimate.method == "held-out rows" else f" ({estimate.method})"
    return f"from {counted(estimate.rows, 'held-out row')}{method}"


def _effective_sample_size(estimate: Estimate) -> float:
    """Kish's effective sample size, which unequal weights reduce."""
    assert estimate.held_out is not None
    weights = estimate.held_out.weights / estimate.held_out.weights.max()
    return float(weights.sum() ** 2 / (weights**2).sum())


def _wilson_interval(share: float, rows: float) -> tuple[float, float]:
    z2_n = _Z_95**2 / rows
    centre = share + z2_n / 2
    half_width = _Z_95 * np.sqrt(max(share * (1 - share), 0) / rows + z2_n / (4 * rows))
    return max((centre - half_width) / (1 + z2_n), 0.0), (centre + half_width) / (1 + z2_n)
