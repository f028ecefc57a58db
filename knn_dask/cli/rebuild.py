"""`knn-dask rebuild` and `knn-dask store`, which build and manage a meta store."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, option
from knn_dask.cli.output import (
    HELD_BACK,
    SOME_FAILED,
    print_json,
    print_line,
    print_notes,
    print_table,
)
from knn_dask.common.wording import counted

if TYPE_CHECKING:
    from knn_dask.workflows.rebuild import RebuildResult
    from knn_dask.workflows.store_versions import VersionDecision

MAX_FEATURES_SHOWN = 8


def rebuild(
    corpus: Annotated[str, typer.Argument(help="A folder of tables, or a manifest.csv.")],
    *,
    store: Annotated[str, option(metavar="DIR", help="The meta store to create or update.")],
    shipped: Annotated[
        bool, typer.Option(help="Learn from the package's meta-data too, or from yours alone.")
    ] = True,
    margin: Annotated[
        float, option(metavar="POINTS", help="How much more regret a new model may have.")
    ] = 0.5,
    as_json: options.AsJson = False,
    columns: ColumnOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Train the meta-model that recommends k, on your own tables.

    Only new and changed tables are measured. Exit status: 0 done, 3 done but some tables
    failed, 4 the new model was held back, 75 another rebuild is running.
    """
    from knn_dask.workflows import rebuild as workflow

    started = time.monotonic()
    request = columns.request(corpus, reading)
    result = workflow.rebuild(
        request, store, shipped=shipped, margin=margin, scheduler=compute.active
    )
    print_notes(*(f"Failed: {name}: {reason}" for name, reason in result.failed.items()))
    if as_json:
        print_json(_as_json(result) | {"seconds": round(time.monotonic() - started, 1)})
    else:
        _print_rebuild(result, store)
    if result.decision.status == "held back":
        raise typer.Exit(HELD_BACK)
    if result.failed:
        raise typer.Exit(SOME_FAILED)


def _as_json(result: "RebuildResult") -> dict[str, Any]:
    decision = result.decision
    return {
        "status": decision.status,
        "version": decision.version,
        "current": decision.current,
        "gate": decision.gate,
        "computed": len(result.computed),
        "reused": len(result.reused),
        "failed": [{"name": name, "reason": reason} for name, reason in result.failed.items()],
        **decision.summary,
    }


def _print_rebuild(result: "RebuildResult", store: str) -> None:
    summary = result.decision.summary
    sets, own = summary["sets"], summary["own_sets"]
    print_line(
        f"Tables: {len(result.computed)} measured, {len(result.reused)} unchanged, "
        f"{len(result.failed)} failed."
    )
    print_line(f"Meta-data: {own} yours, {sets - own} shipped. Families: {summary['families']}.")
    if not summary["scores"]:
        print_line("\nThere are no scores: with one family, none can be held out.")
    else:
        _print_scores("Families held out", summary["scores"])
        if own < sets:
            _print_scores("Your tables alone", summary["own_scores"])
        print_line("\nRegret is the accuracy lost against the best k, in points.")
        print_line("PRED(t) is the share of tables that lose less than t points.")
    _print_importances(summary["importances"])
    print_line(f"\n{_describe_decision(result.decision, store)}")


def _print_scores(title: str, scores: dict[str, dict[str, float]]) -> None:
    shares = [name for name in scores["curve"] if name != "regret"]
    header = [title, "regret", *(f"PRED({name.removeprefix('pred_')})" for name in shares)]
    rows = (
        [method, f"{score['regret']:.2f}", *(f"{score[name]:.1%}" for name in shares)]
        for method, score in scores.items()
    )
    print_line()
    print_table(header, rows)


def _print_importances(importances: dict[str, dict[str, float]]) -> None:
    columns = [
        [f"{share:5.1%} {name}" for name, share in features.items()][:MAX_FEATURES_SHOWN]
        for features in importances.values()
        if any(features.values())
    ]
    if len(columns) == len(importances):
        print_line()
        header = [f"Importance in {method}" for method in importances]
        print_table(header, zip(*columns, strict=True), left=len(header))


def _describe_decision(decision: "VersionDecision", store: str) -> str:
    version, gate = decision.version, decision.gate
    compared = gate and (
        f" On the same held-out families its regret is {gate['new_regret']:.2f} against "
        f"{gate['current_regret']:.2f}, with a margin of {gate['margin']:g}."
    )
    if decision.status == "promoted":
        return f"Version {version} is now current in {store}.{compared or ''}"
    if decision.status == "unchanged":
        return f"Version {version} is up to date in {store}."
    return (
        f"Version {version} was {decision.status}, so version {decision.current} stays current."
        f"{compared or ''}\nTo use it anyway: knn-dask store rollback {store} --to {version}"
    )


store_app = typer.Typer(
    help="List, roll back and prune a meta store's models.", no_args_is_help=True
)

StorePath = Annotated[str, typer.Argument(help="A meta store made by rebuild.")]
_VERSION_COLUMNS = {
    "version": ("version", "{}"),
    "state": ("state", "{}"),
    "created": ("created (UTC)", "{:.19}"),
    "sets": ("tables", "{}"),
    "own_sets": ("yours", "{}"),
    "regret": ("regret", "{:.2f}"),
    "pred_4": ("PRED(4)", "{:.1%}"),
}


@store_app.command()
def versions(store: StorePath, as_json: options.AsJson = False) -> None:
    """List the model versions."""
    from knn_dask.workflows.store_versions import list_versions

    listed = list_versions(store)
    if as_json:
        current = next((one["version"] for one in listed if one["state"] == "current"), None)
        print_json({"current": current, "versions": listed})
    else:
        print_table(
            [title for title, _ in _VERSION_COLUMNS.values()], map(_version_cells, listed), left=3
        )


def _version_cells(version: dict[str, Any]) -> list[str]:
    return [
        form.format(version[k]) if k in version else "" for k, (_, form) in _VERSION_COLUMNS.items()
    ]


@store_app.command()
def rollback(
    store: StorePath,
    to: Annotated[
        int | None, option(metavar="VERSION", help="Any stored version, a held-back one too.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Make the previous model current again."""
    from knn_dask.workflows.store_versions import roll_back

    version = roll_back(store, to)
    if as_json:
        print_json({"current": version})
    else:
        print_line(f"Version {version} is now current in {store}.")


@store_app.command()
def prune(
    store: StorePath,
    keep: Annotated[int, option(metavar="N", help="The newest versions to keep.")] = 5,
    as_json: options.AsJson = False,
) -> None:
    """Remove old versions and unused results. The current version always stays."""
    from knn_dask.workflows import store_versions

    removed, results = store_versions.prune(store, keep)
    if as_json:
        print_json({"removed_versions": removed, "removed_results": results})
    else:
        print_line(
            f"Removed {counted(len(removed), 'version')} and {counted(results, 'unused result')}."
        )
