"""Options that several commands share, declared once as groups."""

import csv
import functools
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.files.options import ReadOptions

if TYPE_CHECKING:
    from knn_dask.tables.files.table import TableRequest


def option(*names: str, metavar: str, help: str) -> Any:
    """An option that takes a value. One that may be repeated also takes a list with commas."""
    return Option(*names, metavar=metavar, help=help, show_default=True)


Tables = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="A table: files, folders, globs or URLs."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Scale = Annotated[
    str | None, option(metavar="NAME", help="minmax (default), standard, rank or none.")
]
Metric = Annotated[
    str | None, option(metavar="NAME", help="euclidean (default), manhattan or cosine.")
]
Plot = Annotated[str | None, option(metavar="FILE", help="Draw the curve as .png, .svg or .pdf.")]
ShardRows = Annotated[
    int | None,
    option(metavar="N", help="Keep the table in shards of N rows; automatic if too large."),
]
ChunkRows = Annotated[
    int | None, option(metavar="N", help="Rows in each task; chosen to suit by default.")
]
Out = Annotated[str, option(metavar="PATH", help="A Parquet folder, or a file ending in .csv.")]
Drop = Annotated[list[str] | None, option(metavar="COLUMN", help="Leave a column out.")]
Keep = Annotated[
    list[str] | None, option(metavar="COLUMN", help="Use a column that looks like an identifier.")
]
ModelFolder = Annotated[str, typer.Argument(help="A model folder that fit wrote.")]
Settings = Annotated[
    list[str] | None,
    option("--set", metavar="NAME=VALUE", help="A parameter of the rule; p=1,2,3 searches a list."),
]
Scoring = Annotated[
    str | None,
    option(
        metavar="NAME",
        help="What to optimise: accuracy, balanced_accuracy or brier; rmse, mae or r2.",
    ),
]
ClassWeight = Annotated[
    str | None, option(metavar="WEIGHTS", help="balanced, or a list such as yes=5,no=1.")
]


def names(given: Sequence[str] | None) -> list[str]:
    """The values of a repeatable option, split at commas unless quoted as in CSV."""
    return [name for line in csv.reader(given or (), skipinitialspace=True) for name in line]


def row_ranges(given: Sequence[str] | None) -> list[range]:
    """The values of ``--rows``: positions from 0, and ranges such as 3-7 that include both ends."""
    ranges = []
    for text in names(given):
        ends = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text.strip())
        span = ends and range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        if not span:
            raise InputError(
                f"--rows takes positions from 0, such as 7 or 0-4,12, not {quoted(text)}."
            )
        ranges.append(span)
    return ranges


def parse_scale(name: str | None) -> str | None:
    return None if name and name.lower() == "none" else name or "minmax"


def rule_settings(given: Sequence[str] | None) -> dict[str, Any]:
    """``--set`` as a dict. Numbers and true or false are typed, and a list of them is a list."""
    settings = {}
    for text in given or ():
        name, _, written = text.partition("=")
        if not written.strip():
            raise InputError(f"--set takes NAME=VALUE, such as p=2, not {text!r}.")
        values = [_parse_value(value.strip()) for value in written.split(",")]
        settings[name.strip().replace("-", "_")] = values if len(values) > 1 else values[0]
    return settings


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return json.loads(text.lower())
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def parse_class_weight(given: str | None) -> str | dict[str, float] | None:
    if given is None or given == "balanced":
        return given
    try:
        return {label: float(w) for label, w in (pair.rsplit("=", 1) for pair in names([given]))}
    except ValueError:
        raise InputError(
            f"--class-weight takes balanced or a list such as yes=5,no=1, not {given!r}."
        ) from None


def numbers_by_class(name: str, given: Sequence[str] | None) -> dict[str, float]:
    """The values of a repeatable CLASS=NUMBER option. A class's name may hold = or a comma."""
    numbers = {}
    for text in given or ():
        several = names([text])
        for pair in several if all("=" in pair for pair in several) else [text]:
            label, separator, number = pair.rpartition("=")
            try:
                numbers[label.strip()] = float(number if separator else "")
            except ValueError:
                raise InputError(f"{name} takes CLASS=NUMBER, not {quoted(pair)}.") from None
    return numbers


@dataclass(frozen=True)
class FileOptions:
    """How to read a file, where that cannot be inferred from it."""

    separator: Annotated[str | None, option(metavar="CHAR", help="The cell separator, or tab.")] = (
        None
    )
    decimal: Annotated[str | None, option(metavar="CHAR", help="The decimal mark.")] = None
    thousands: Annotated[str | None, option(metavar="CHAR", help="The thousands mark.")] = None
    encoding: Annotated[str, option(metavar="NAME", help="The text encoding.")] = "utf-8"
    missing: Annotated[
        list[str] | None, option(metavar="TEXT", help="Also marks a missing value.")
    ] = None
    nominal: Annotated[list[str] | None, option(metavar="COLUMN", help="Holds categories.")] = None
    text: Annotated[list[str] | None, option(metavar="COLUMN", help="Holds free text.")] = None
    header: Annotated[bool | None, Option(help="Whether the first row names the columns.")] = None
    date_order: Annotated[str | None, option(metavar="ORDER", help="dmy or mdy.")] = None
    sheet: Annotated[str | None, option(metavar="NAME", help="The sheet of an xlsx file.")] = None

    def options(self) -> ReadOptions:
        given = asdict(self)
        for name in ("missing", "nominal", "text"):
            given[name] = names(given[name])
        return ReadOptions(**given)


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns are learned from."""

    target: Annotated[
        str | None,
        option(metavar="COLUMN", help="What to predict: by default the declared or last one."),
    ] = None
    drop: Drop = None
    keep: Keep = None

    def request(
        self, path: str | Sequence[str], reading: FileOptions, shard_rows: int | None = None
    ) -> "TableRequest":
        from knn_dask.tables.files.table import TableRequest

        drop, keep = names(self.drop), names(self.keep)
        return TableRequest(path, self.target, drop, keep, reading.options(), shard_rows=shard_rows)


@dataclass(frozen=True)
class ComputeOptions:
    """Where the work runs."""

    scheduler: Annotated[
        str | None,
        option(metavar="WHERE", help="threads (default), local, an address or a scheduler file."),
    ] = None
    workers: Annotated[int | None, option(metavar="N", help="Threads, or local workers.")] = None
    memory_limit: Annotated[str | None, option(metavar="SIZE", help="Of each local worker.")] = None
    patience: Annotated[
        float | None, option(metavar="SECONDS", help="How long to wait with no workers (60).")
    ] = None
    quiet: Annotated[bool, Option("--quiet", help="Draw no progress bars.")] = False

    @contextmanager
    def active(self) -> Iterator[None]:
        from knn_dask.parallel.progress import show_progress
        from knn_dask.parallel.scheduler import use_scheduler

        scheduler = use_scheduler(self.scheduler, self.workers, self.memory_limit, self.patience)
        with scheduler, show_progress(not self.quiet):
            yield


@dataclass(frozen=True)
class RowOptions:
    """What is predicted, and which rows may score which."""

    task: Annotated[
        str | None,
        option(metavar="NAME", help="classification or regression; by default the target decides."),
    ] = None
    groups: Annotated[
        str | None,
        option(metavar="COLUMN", help="Rows that share this value never score each other."),
    ] = None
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


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command for Typer, expanding each dataclass parameter into one option a field."""
    own = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def with_groups(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        function(**given)

    flat = [p for p in own if p.name not in groups]
    for parameters in members.values():
        flat += parameters.values()
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(with_groups)["__signature__"] = signature
    with_groups.__annotations__ = {p.name: p.annotation for p in flat}
    return with_groups
