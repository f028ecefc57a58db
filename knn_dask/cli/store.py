"""`knn-dask store`."""

from typing import Annotated, Any

import typer

from knn_dask.cli.options import AsJson, option
from knn_dask.cli.output import say, say_json, say_table

app = typer.Typer(help="List, roll back and prune a meta store's models.", no_args_is_help=True)

Store = Annotated[str, typer.Argument(help="A meta store made by rebuild.")]
_COLUMNS = {
    "version": ("version", "{}"),
    "state": ("state", "{}"),
    "created": ("created (UTC)", "{:.19}"),
    "sets": ("tables", "{}"),
    "own_sets": ("yours", "{}"),
    "regret": ("regret", "{:.2f}"),
    "pred_4": ("PRED(4)", "{:.1%}"),
}


@app.command()
def versions(store: Store, as_json: AsJson = False) -> None:
    """List the model versions."""
    from knn_dask.workflows.rebuild.versions import list_versions

    listed = list_versions(store)
    if as_json:
        current = next((one["version"] for one in listed if one["state"] == "current"), None)
        say_json({"current": current, "versions": listed})
    else:
        say_table([title for title, _ in _COLUMNS.values()], map(_cells, listed), left=3)


def _cells(version: dict[str, Any]) -> list[str]:
    return [form.format(version[k]) if k in version else "" for k, (_, form) in _COLUMNS.items()]


@app.command()
def rollback(
    store: Store,
    to: Annotated[
        int | None, option(metavar="VERSION", help="Any stored version, a held-back one too.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the previous model current again."""
    from knn_dask.workflows.rebuild.versions import roll_back

    version = roll_back(store, to)
    if as_json:
        say_json({"current": version})
    else:
        say(f"Version {version} is now current in {store}.")


@app.command()
def prune(
    store: Store,
    keep: Annotated[int, option(metavar="N", help="The newest versions to keep.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Remove old versions and unused results. The current version always stays."""
    from knn_dask.common.wording import counted
    from knn_dask.workflows.rebuild import versions as rebuild_versions

    removed, results = rebuild_versions.prune(store, keep)
    if as_json:
        say_json({"removed_versions": removed, "removed_results": results})
    else:
        say(f"Removed {counted(len(removed), 'version')} and {counted(results, 'unused result')}.")
