"""What a user says about a labelled table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from knn_dask.common.paths import PathLike
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, table_name, table_sources


@dataclass(frozen=True)
class TableRequest:
    """Which files to learn from, and how to read them.

    Attributes:
        path: A file, a folder, a glob or an fsspec URL, or several that form one table.
        target: By default the column that the file declares, or else the last.
        drop: Columns to leave out.
        keep: Columns to use even if they look like identifiers.
        groups, time, weights, id: Columns that give each row's subject, moment, weight and name.
        task: "classification" or "regression", where the target must not decide it.
        no_time: Take no date column for the `time`.
    """

    path: PathLike | Sequence[PathLike]
    target: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    groups: str | None = None
    shard_rows: int | None = None
    time: str | None = None
    weights: str | None = None
    id: str | None = None
    task: str | None = None
    no_time: bool = False

    @property
    def name(self) -> str:
        """What messages call the table."""
        return table_name(self.path)

    def open(self) -> Table:
        """The table with its header read. In a workbook, the named columns choose the sheet."""
        wanted = [name for name in (self.target, *self.row_columns.values()) if name]
        return Table(self.path, self.options, wanted)

    def sources(self) -> list[Source]:
        return table_sources(self.path)

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        return [source.url for source in self.sources()]

    @property
    def row_columns(self) -> dict[str, str]:
        """The columns that say something about each row, by the option that names them."""
        named = {
            "--groups": self.groups,
            "--time": self.time,
            "--weights": self.weights,
            "--id": self.id,
        }
        return {option: name for option, name in named.items() if name is not None}
