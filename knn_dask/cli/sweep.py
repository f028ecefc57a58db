"""`knn-dask sweep`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, RowOptions, option
from knn_dask.cli.output import plotting, print_json, print_line, print_notes, print_table
from knn_dask.common.errors import InputError
from knn_dask.common.wording import amount

if TYPE_CHECKING:
    from knn_dask.validation.sweep import Sweep

_SHOWN_KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 75, 100, 200, 500, 1000)
#: The heading and the format of each measure.
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "accuracy": ("accuracy", "{:.2%}".format),
    "balanced_accuracy": ("balanced", "{:.2%}".format),
    "brier": ("Brier", "{:.4f}".format),
    "rmse": ("RMSE", amount),
    "mae": ("MAE", amount),
    "r2": ("R²", "{:z.4f}".format),
}


def sweep(
    data: options.Tables,
    *,
    rule: Annotated[str, option(metavar="NAME", help="Any rule but auto.")] = "knn",
    k_max: Annotated[int, option(metavar="N", help="The largest k.")] = 100,
    cv: Annotated[str, option(metavar="FOLDS", help="loo, or a number of folds.")] = "loo",
    scale: options.Scale = None,
    metric: options.Metric = None,
    scoring: options.Scoring = None,
    class_weight: options.ClassWeight = None,
    settings: options.Settings = None,
    sample: Annotated[int | None, option(metavar="N", help="Score only N rows.")] = None,
    plot: options.Plot = None,
    shard_rows: options.ShardRows = None,
    as_json: options.AsJson = False,
    columns: ColumnOptions,
    row_options: RowOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Score every k exactly, from one search."""
    from knn_dask.rules.registry import make_rule
    from knn_dask.validation.checks import what_needs_classes
    from knn_dask.validation.sweep import Sweeper
    from knn_dask.workflows.training import open_training

    if cv != "loo" and not cv.isdecimal():
        raise InputError(f"--cv takes loo or a number of folds, not {cv!r}.")
    sweeper = Sweeper(
        range(1, k_max + 1),
        cv if cv == "loo" else int(cv),
        options.parse_scale(scale),
        metric or "euclidean",
        scoring,
        options.parse_class_weight(class_weight),
        sample,
    )
    request = row_options.added_to(columns.request(data, reading, shard_rows=shard_rows))
    chosen = make_rule(rule)
    needs_classes = what_needs_classes(rule if chosen.needs_classes else None, vars(sweeper))
    with (
        plotting(plot, request.inputs) as draw,
        compute.active(),
        open_training(request, needs_classes=needs_classes) as table,
    ):
        print_notes(*table.notes)
        result = sweeper.report(table.dataset, rule, options.rule_settings(settings))
        print_notes(*result.notes)
        draw(result.plot)
    if as_json:
        task = table.dataset.target.task
        print_json({"rule": rule, "target": table.target, "task": task, **sweep_summary(result)})
    else:
        _print_sweep(result)


def sweep_summary(result: "Sweep") -> dict[str, Any]:
    return {
        "k": result.best_k,
        **result.scores.loc[result.best_k],
        "scoring": result.scoring,
        "method": result.method,
        **{f"baseline_{name}": score for name, score in result.baseline.items()},
        "settings": dict(result.settings),
        "scores": result.scores.reset_index().to_dict("records"),
        "searched": [] if result.searched is None else result.searched.to_dict("records"),
    }


def _format_scores(row: Any) -> list[str]:
    return [show(row[name]) for name, (_, show) in _COLUMNS.items() if name in row]


def _headings(result: "Sweep") -> list[str]:
    return [_COLUMNS[name][0] for name in result.scores]


def print_searched(result: "Sweep") -> None:
    """Print the combinations of settings that were tried, if there were several."""
    if result.searched is not None:
        chosen = [*result.settings, "k"]
        rows = (
            [*(row[n] for n in chosen), *_format_scores(row)]
            for row in result.searched.to_dict("records")
        )
        print_table([*chosen, *_headings(result)], rows, left=0)
        print_line()


def _print_sweep(result: "Sweep") -> None:
    print_searched(result)
    scores, best = result.scores, result.best_k
    shown = [k for k in scores.index if k in (*_SHOWN_KS, best, scores.index[-1])]
    rows = ([k, *_format_scores(scores.loc[k]), "best" if k == best else ""] for k in shown)
    constant = "always the mean" if "rmse" in scores else "always the commonest class"
    baseline = [["-", *_format_scores(result.baseline), constant]] if result.baseline else []
    print_table(["k", *_headings(result), ""], [*rows, *baseline], left=0)
    settings = "".join(f", {name} = {value}" for name, value in result.settings.items())
    print_line(
        f"\nBest k = {best}{settings}, by {result.scoring.replace('_', ' ')} ({result.method})."
    )
