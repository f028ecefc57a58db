"""The columns that a model knows, and how a table becomes a matrix of numbers and codes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column as Column
from knn_dask.tables.columns.base import Role
from knn_dask.tables.columns.nominal import FIRST_CATEGORY as FIRST_CATEGORY
from knn_dask.tables.columns.nominal import MISSING as MISSING
from knn_dask.tables.columns.nominal import UNSEEN as UNSEEN
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.columns.registry import KINDS
from knn_dask.tables.frames import (
    FrameReading,
    all_plain_numbers,
    column_names,
    columns_of,
    has_names,
)
from knn_dask.tables.frames import as_table as as_table
from knn_dask.tables.limits import LARGEST_NUMBER
from knn_dask.tables.names import require_names
from knn_dask.tables.parsing.numbers import largest_size
from knn_dask.tables.parsing.series import category_text as category_text
from knn_dask.tables.sightings import learn_column
from knn_dask.tables.table_survey import TableSurvey, survey_table


class Feature(NamedTuple):
    """One column of the encoded matrix: the table's `column` that it comes from, and its `role`."""

    column: int
    role: Role


@dataclass(frozen=True)
class Schema:
    """Columns in the order of the training table.

    Attributes:
        named: Whether queries are matched by name.
        verbatim: Whether files are read as for format 1: see `ReadOptions.verbatim`.
    """

    columns: tuple[Column, ...]
    named: bool
    verbatim: bool = False

    @staticmethod
    def survey(data: Any, kinds: Mapping[str, str] | None = None) -> TableSurvey:
        """What one shard shows of the columns. `kinds` settles the kind of some, by name."""
        return survey_table(data, kinds or {})

    @classmethod
    def learn(cls, surveys: Sequence[TableSurvey], *, plain: bool = False) -> "Schema":
        """The schema of a table from the surveys of its shards, or only its `plain` part."""
        sizes = [survey.n_rows for survey in surveys]
        by_column = zip(surveys[0].names, *(survey.sightings for survey in surveys), strict=True)
        columns = tuple(
            learn_column(name, sightings, sizes, plain=plain) for name, *sightings in by_column
        )
        return cls(columns, surveys[0].named)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """What each column of the encoded matrix stands for: the numbers, then the codes."""
        columns = list(enumerate(self.columns))
        numbers = [Feature(j, role) for j, column in columns for role in column.roles]
        return (*numbers, *(Feature(j, "value") for j, column in columns if column.coded))

    @cached_property
    def places(self) -> list[list[int]]:
        """Where each column's features lie in the encoded matrix."""
        places: list[list[int]] = [[] for _ in self.columns]
        for place, feature in enumerate(self.features):
            places[feature.column].append(place)
        return places

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def levels(self) -> tuple[int, ...]:
        """The number of codes of each nominal column."""
        return tuple(FIRST_CATEGORY + len(c.categories) for c in self.columns if c.coded)

    def plain(self) -> tuple["Schema", list[int]]:
        """Without the features that only the automatic rule uses; and the places of the rest."""
        columns = tuple(column.plain() for column in self.columns)
        if all(new is old for new, old in zip(columns, self.columns, strict=True)):
            return self, list(range(self.width))
        pairs = zip(columns, self.places, strict=True)
        numbers = [place for column, places in pairs for place in places[: len(column.roles)]]
        codes = range(self.width - len(self.levels), self.width)
        return replace(self, columns=columns), [*numbers, *codes]

    def extended(self, data: Any) -> "Schema":
        """With the new categories of a table after the known ones, whose codes stay."""
        pairs = zip(self.columns, columns_of(self.select(data)), strict=True)
        return replace(self, columns=tuple(column.extended(cells) for column, cells in pairs))

    def stored(self) -> tuple[Any, Arrays]:
        """A description for JSON, and any learned arrays."""
        columns = []
        arrays: dict[str, Any] = {}
        for position, column in enumerate(self.columns):
            settings, learned = column.stored()
            columns.append({"kind": column.kind, **settings})
            arrays |= {f"{position}.{name}": array for name, array in learned.items()}
        return {"columns": columns, "named": self.named, "verbatim": self.verbatim}, arrays

    @classmethod
    def restored(cls, description: Any, arrays: Arrays) -> "Schema":
        """From what `stored` gave, in this release or in format 1. Damage raises ValueError."""
        columns = []
        try:
            for position, settings in enumerate(description["columns"]):
                start = f"{position}."
                own = {n.removeprefix(start): a for n, a in arrays.items() if n.startswith(start)}
                columns.append(KINDS[settings["kind"]].restored(settings, own))
            verbatim = bool(description.get("verbatim", True))
            return cls(tuple(columns), bool(description["named"]), verbatim)
        except KeyError as error:
            raise ValueError(f"unknown kind of column, or an absent setting: {error}") from error

    def select(self, data: Any, owner: str = "the model") -> Any:
        """A table's columns in training order."""
        table = as_table(data)
        if isinstance(table, pd.DataFrame):
            present = column_names(table)
            wanted = [column.name for column in self.columns]
            if present == wanted:
                return table
            if self.named or (not has_names(table) and set(wanted) <= set(present)):
                places = {name: j for j, name in enumerate(present)}
                names = require_names(wanted, present, "X", owner)
                return table.iloc[:, [places[name] for name in names]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return table

    def encode(self, data: Any, *, warn: bool = True) -> FloatArray:
        """A new matrix of the `features`. It can `warn` of a column with no known category."""
        table = self.select(data)
        self._refuse_fractions(table)
        if all(column.kind == "number" for column in self.columns) and all_plain_numbers(table):
            values: FloatArray = np.array(table, np.float64, order="C")
        else:
            values = np.empty((len(table), self.width))
            parts = zip(self.columns, self.places, columns_of(table), strict=True)
            for column, places, cells in parts:
                features = column.encode(cells)
                numeric = len(column.roles)
                values[:, places[0] : places[0] + numeric] = features[:, :numeric]
                if column.coded:
                    values[:, places[-1]] = features[:, -1]
                    if warn:
                        _warn_if_all_unseen(column, values[:, places[-1]])
        if largest_size(values) > LARGEST_NUMBER:
            row, place = np.argwhere(np.abs(values) > LARGEST_NUMBER)[0]
            raise InputError(
                f"Row {row}, column {quoted(self.columns[self.features[place].column].name)}: "
                f"infinity, or a number beyond {LARGEST_NUMBER:g}, has no distance; "
                "use a smaller number, or NaN for a gap."
            )
        return values

    @cached_property
    def _percentages(self) -> dict[int, NumberColumn]:
        columns = enumerate(self.columns)
        return {j: c for j, c in columns if isinstance(c, NumberColumn) and c.typical_percent}

    def _refuse_fractions(self, table: Any) -> None:
        """A frame that was read from a file states its units, and needs no check."""
        if not self._percentages or not isinstance(table, pd.DataFrame):
            return
        stated = FrameReading.of(table).units
        for position, column in self._percentages.items():
            if table.columns[position] not in stated:
                column.refuse_fractions(table.iloc[:, position])

    def decode(self, values: FloatArray) -> pd.DataFrame:
        """The columns whose cells can be recovered from a matrix: all but those of free text."""
        pairs = zip(self.columns, self.places, strict=True)
        cells = {column.name: column.decode(values[:, places]) for column, places in pairs}
        return pd.DataFrame({name: c for name, c in cells.items() if c is not None})

    def gaps(self, values: FloatArray) -> IntArray:
        """The number of missing cells of each column, in an encoded matrix."""
        gaps = np.count_nonzero(np.isnan(values), axis=0)[[places[0] for places in self.places]]
        for position, column in enumerate(self.columns):
            if column.coded:
                gaps[position] = np.count_nonzero(values[:, self.places[position][-1]] == MISSING)
        return np.asarray(gaps, np.int64)

    def importances(self, of_features: FloatArray) -> FloatArray:
        """Each column's share, from those of the features."""
        owners = [feature.column for feature in self.features]
        return np.asarray(np.bincount(owners, of_features, len(self.columns)), np.float64)


def _warn_if_all_unseen(column: Column, codes: FloatArray) -> None:
    if len(codes) > 1 and codes.max() == UNSEEN and np.count_nonzero(codes) > 1:
        warnings.warn(
            f"No value of column {quoted(column.name)} is among the categories seen in training, "
            "so the column has no effect; check how it is spelled.",
            stacklevel=2,
        )
