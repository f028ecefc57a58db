"""The options that say what a table's target and rows are."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from knn_dask.cli.options import Groups, option
from knn_dask.common.errors import InputError

if TYPE_CHECKING:
    from knn_dask.tables.files.table import TableRequest


@dataclass(frozen=True)
class AboutRows:
    """What is predicted, and which rows may score which."""

    task: Annotated[
        str | None,
        option(metavar="NAME", help="classification or regression; by default the target decides."),
    ] = None
    groups: Groups = None
    time: Annotated[
        str | None, option(metavar="COLUMN", help="Score rows from earlier ones only.")
    ] = None
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Treat every date as an ordinary feature.")
    ] = False
    weights: Annotated[
        str | None, option(metavar="COLUMN", help="How much each row counts; 0 leaves it out.")
    ] = None

    def __post_init__(self) -> None:
        if self.no_time and self.time is not None:
            raise InputError("--time and --no-time contradict each other; give only one.")

    def added_to(self, request: "TableRequest") -> "TableRequest":
        return replace(request, **vars(self))
