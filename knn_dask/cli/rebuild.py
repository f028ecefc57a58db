"""`knn-dask rebuild`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import Columns, Compute, Reading, option
from knn_dask.cli.output import HELD_BACK, SOME_FAILED, note, say, say_json, say_table

if TYPE_CHECKING:
    from knn_dask.workflows.rebuild.run import Rebuild
    from knn_dask.workflows.rebuild.versions import Decision

_SHOWN_FEATURES = 8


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
    columns: Columns,
    reading: Reading,
    compute: Compute,
) -> None:
    """Train the meta-model that recommends k, on your own tables.

    Only new and changed tables are measured. Exit status: 0 done, 3 done but some tables
    failed, 4 the new model was held back, 75 another rebuild is running.
    """
    from knn_dask.workflows.rebuild import run as workflow

    started = time.monotonic()
    request = columns.request(corpus, reading)
    result = workflow.rebuild(
        request, store, shipped=shipped, margin=margin, scheduler=compute.active
    )
    note(*(f"Failed: {name}: {reason}" for name, reason in result.failed.items()))
    if as_json:
        say_json(_as_json(result) | {"seconds": round(time.monotonic() - started, 1)})
    else:
        _say_rebuild(result, store)
    if result.decision.status == "held back":
        raise typer.Exit(HELD_BACK)
    if result.failed:
        raise typer.Exit(SOME_FAILED)


def _as_json(result: "Rebuild") -> dict[str, Any]:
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


def _say_rebuild(result: "Rebuild", store: str) -> None:
    summary = result.decision.summary
    sets, own = summary["sets"], summary["own_sets"]
    say(
        f"Tables: {len(result.computed)} measured, {len(result.reused)} unchanged, "
        f"{len(result.failed)} failed."
    )
    say(f"Meta-data: {own} yours, {sets - own} shipped. Families: {summary['families']}.")
    if not summary["scores"]:
        say("\nThere are no scores: with one family, none can be held out.")
    else:
        _say_scores("Families held out", summary["scores"])
        if own < sets:
            _say_scores("Your tables alone", summary["own_scores"])
        say("\nRegret is the accuracy lost against the best k, in points.")
        say("PRED(t) is the share of tables that lose less than t points.")
    _say_importances(summary["importances"])
    say(f"\n{_verdict(result.decision, store)}")


def _say_scores(title: str, scores: dict[str, dict[str, float]]) -> None:
    shares = [name for name in scores["curve"] if name != "regret"]
    header = [title, "regret", *(f"PRED({name.removeprefix('pred_')})" for name in shares)]
    rows = (
        [method, f"{score['regret']:.2f}", *(f"{score[name]:.1%}" for name in shares)]
        for method, score in scores.items()
    )
    say()
    say_table(header, rows)


def _say_importances(importances: dict[str, dict[str, float]]) -> None:
    columns = [
        [f"{share:5.1%} {name}" for name, share in features.items()][:_SHOWN_FEATURES]
        for features in importances.values()
        if any(features.values())
    ]
    if len(columns) == len(importances):
        say()
        header = [f"Importance in {method}" for method in importances]
        say_table(header, zip(*columns, strict=True), left=len(header))


def _verdict(decision: "Decision", store: str) -> str:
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
