"""The options that say what a table's target and rows are."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from knn_dask.cli.options import Groups, option

if TYPE_CHECKING:
    from knn_dask.io.request import TableRequest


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
    weights: Annotated[
        str | None, option(metavar="COLUMN", help="How much each row counts; 0 leaves it out.")
    ] = None

    def added_to(self, request: "TableRequest") -> "TableRequest":
        return replace(request, **vars(self))
