"""The columns of a model, and the encoding of a table as a float matrix."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.neighbors.layout import Layout
from knn_dask.tables.columns.base import Column, Role
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, MISSING, UNSEEN, NominalColumn
from knn_dask.tables.columns.number import MIN_FRACTIONS, NumberColumn
from knn_dask.tables.frames import (
    FrameMetadata,
    as_records,
    as_table,
    column_at,
    column_names,
    columns_of,
    has_names,
    has_only_numeric_dtypes,
)
from knn_dask.tables.inference import COLUMN_CLASSES, TableSurvey, fit_column, survey_table
from knn_dask.tables.limits import LARGEST_NUMBER
from knn_dask.tables.names import require_names
from knn_dask.tables.parsing.numbers import max_abs

#: Up to this many rows are encoded cell by cell. More would need the check for fractions.
MAX_FEW_ROWS = MIN_FRACTIONS - 1


class Feature(NamedTuple):
    """A column of the encoded matrix: the index of its source `column`, and its `role`."""

    column: int
    role: Role


@dataclass(frozen=True)
class Schema:
    """The fitted columns, in the order of the training table."""

    columns: tuple[Column, ...]
    #: Whether the columns of queries are matched by name.
    named: bool
    #: Whether files are read as they were for models of format 1.
    verbatim: bool = False

    @staticmethod
    def survey(data: Any, kinds: Mapping[str, str] | None = None) -> TableSurvey:
        """Summarise one shard for `fit`. `kinds` fixes the kind of some columns, by name."""
        return survey_table(data, kinds or {})

    @classmethod
    def fit(cls, surveys: Sequence[TableSurvey], *, plain: bool = False) -> "Schema":
        """Fit a schema to the surveys of all shards. `plain` skips what `Schema.plain` drops."""
        sizes = [survey.n_rows for survey in surveys]
        by_column = zip(surveys[0].names, *(survey.summaries for survey in surveys), strict=True)
        columns = tuple(
            fit_column(name, summaries, sizes, plain=plain) for name, *summaries in by_column
        )
        return cls(columns, surveys[0].named)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The columns of the encoded matrix: numeric features first, then category codes."""
        columns = list(enumerate(self.columns))
        numbers = [Feature(j, role) for j, column in columns for role in column.roles]
        return (*numbers, *(Feature(j, "value") for j, column in columns if column.coded))

    @cached_property
    def column_of_feature(self) -> IntArray:
        """For each feature of the encoded matrix, the index of its column in the table."""
        return np.array([feature.column for feature in self.features], np.int64)

    @cached_property
    def feature_indices(self) -> list[list[int]]:
        """For each column of the table, the indices of its features in the encoded matrix."""
        indices: list[list[int]] = [[] for _ in self.columns]
        for index, feature in enumerate(self.features):
            indices[feature.column].append(index)
        return indices

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def levels(self) -> tuple[int, ...]:
        """The number of codes of each nominal column."""
        return tuple(FIRST_CATEGORY + len(c.categories) for c in self.columns if c.coded)

    @property
    def layout(self) -> Layout:
        return Layout(numeric=self.width - len(self.levels), levels=self.levels)

    def sum_by_column(self, by_feature: FloatArray) -> FloatArray:
        return np.bincount(self.column_of_feature, by_feature, len(self.columns)).astype(float)

    def plain(self) -> tuple["Schema", list[int]]:
        """Drop the features that only the automatic rule uses. Also return the kept indices."""
        columns = tuple(column.plain() for column in self.columns)
        if all(new is old for new, old in zip(columns, self.columns, strict=True)):
            return self, list(range(self.width))
        pairs = zip(columns, self.feature_indices, strict=True)
        numbers = [index for column, indices in pairs for index in indices[: len(column.roles)]]
        codes = range(self.width - len(self.levels), self.width)
        return replace(self, columns=columns), [*numbers, *codes]

    def extended(self, data: Any) -> "Schema":
        """Append the new categories in `data`. Known categories keep their codes."""
        pairs = zip(self.columns, columns_of(self.select(data)), strict=True)
        return replace(self, columns=tuple(column.extended(cells) for column, cells in pairs))

    def with_nominal_columns(
        self, change: Callable[[NominalColumn, IntArray], Column], code_counts: IntArray
    ) -> "Schema":
        """Replace each nominal column by ``change(column, counts)``.

        `code_counts` holds the number of rows with each code, for one nominal column after another.
        """
        by_column = iter(np.split(code_counts, np.cumsum(self.levels)))
        columns = (
            change(column, next(by_column)) if isinstance(column, NominalColumn) else column
            for column in self.columns
        )
        return replace(self, columns=tuple(columns))

    def recode(self, values: FloatArray, earlier: "Schema") -> FloatArray:
        """Convert a matrix of an `earlier` schema, which differs only in its nominal columns."""
        recoded = np.empty((len(values), self.width))
        for j, (old, new) in enumerate(zip(earlier.columns, self.columns, strict=True)):
            features = values[:, earlier.feature_indices[j]]
            recoded[:, self.feature_indices[j]] = (
                features if new == old else new.encode(pd.Series(old.decode(features)))
            )
        return recoded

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
        """Invert `stored`, also for format 1. A damaged description raises ValueError."""
        columns = []
        try:
            for position, settings in enumerate(description["columns"]):
                start = f"{position}."
                own = {n.removeprefix(start): a for n, a in arrays.items() if n.startswith(start)}
                columns.append(COLUMN_CLASSES[settings["kind"]].restored(settings, own))
            verbatim = bool(description.get("verbatim", True))
            return cls(tuple(columns), bool(description["named"]), verbatim)
        except KeyError as error:
            raise ValueError(f"unknown kind of column, or an absent setting: {error}") from error

    def select(self, data: Any, owner: str = "the model") -> Any:
        """Return the schema's columns of `data`, in training order."""
        wanted = self.names
        if isinstance(data, Mapping) and all(column.kind == "list" for column in self.columns):
            data = [data]  # Its lists are cells, and not columns.
        if records := as_records(data):
            return self._table_from_records(records, owner)
        table = as_table(data)
        if isinstance(table, pd.DataFrame):
            present = column_names(table)
            if present == wanted:
                return table
            has_same_numbers = not has_names(table) and set(wanted) <= set(present)
            if self.named or has_same_numbers or isinstance(data, Mapping):
                indices = {name: j for j, name in enumerate(present)}
                names = require_names(wanted, present, "X", owner)
                return table.iloc[:, [indices[name] for name in names]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return table

    @cached_property
    def names(self) -> list[str]:
        """The name of each column."""
        return [column.name for column in self.columns]

    def _table_from_records(self, records: Sequence[Mapping[Any, Any]], owner: str) -> Any:
        """A DataFrame; or for a few rows a matrix of objects, which is far quicker to make."""
        rows = []
        for position, record in enumerate(records):
            names = self.names
            if not all(map(record.__contains__, names)):
                record = {str(key): cell for key, cell in record.items()}
                names = require_names(names, list(record), f"Row {position} of X", owner)
            rows.append([record[name] for name in names])
        if len(rows) > MAX_FEW_ROWS:
            return pd.DataFrame(rows, columns=self.names)
        return np.fromiter(chain(*rows), object).reshape(len(rows), -1)

    def encode(self, data: Any, *, warn: bool = True, owner: str = "the model") -> FloatArray:
        """Encode a table as a new matrix. With `warn`, warn of columns with no known category."""
        table = self.select(data, owner)
        self._reject_fractions(table)
        if self._has_only_numbers and has_only_numeric_dtypes(table):
            values: FloatArray = np.array(table, np.float64, order="C")
        else:
            values = np.empty((len(table), self.width))
            for position, cells in self._fill_plain_columns(table, values):
                column, indices = self.columns[position], self.feature_indices[position]
                features = column.encode(cells)
                n_numeric = len(column.roles)
                values[:, indices[0] : indices[0] + n_numeric] = features[:, :n_numeric]
                if column.coded:
                    values[:, indices[-1]] = features[:, -1]
                    if warn:
                        _warn_if_all_unseen(column, values[:, indices[-1]])
        if max_abs(values) > LARGEST_NUMBER:
            row, index = np.argwhere(np.abs(values) > LARGEST_NUMBER)[0]
            raise InputError(
                f"Row {row}, column {quoted(self.columns[self.features[index].column].name)}: "
                f"infinity, or a number beyond {LARGEST_NUMBER:g}, has no distance; "
                "use a smaller number, or NaN for a gap."
            )
        return values

    @cached_property
    def _has_only_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def _fill_plain_columns(self, table: Any, values: FloatArray) -> list[tuple[int, pd.Series]]:
        """If the rows are few, encode the columns that need no parsing. Return the others."""
        is_cellwise = isinstance(table, pd.DataFrame) or table.dtype == object
        if len(table) > MAX_FEW_ROWS or not is_cellwise:
            return list(enumerate(columns_of(table)))
        first_features = [indices[0] for indices in self.feature_indices]
        remaining = set[int]()
        objects = table.to_numpy(object) if isinstance(table, pd.DataFrame) else table
        for row, cells in zip(values, objects.tolist(), strict=True):
            plain = [c.encode_plain(cell) for c, cell in zip(self.columns, cells, strict=True)]
            row[first_features] = plain
            remaining.update(j for j, feature in enumerate(plain) if feature is None)
        return [(j, column_at(table, j, self.names[j])) for j in sorted(remaining)]

    @cached_property
    def _percentages(self) -> dict[int, NumberColumn]:
        columns = enumerate(self.columns)
        return {j: c for j, c in columns if isinstance(c, NumberColumn) and c.typical_percent}

    def _reject_fractions(self, table: Any) -> None:
        """Reject fractions in percentage columns, unless the frame's metadata gives the unit."""
        if not self._percentages or not isinstance(table, pd.DataFrame):
            return
        stated = FrameMetadata.from_frame(table).units
        for position, column in self._percentages.items():
            if table.columns[position] not in stated:
                column.reject_fractions(table.iloc[:, position])

    def decode(self, values: FloatArray) -> pd.DataFrame:
        """Invert `encode`. Free text cannot be recovered, so its columns are left out."""
        pairs = zip(self.columns, self.feature_indices, strict=True)
        cells = {column.name: column.decode(values[:, indices]) for column, indices in pairs}
        return pd.DataFrame({name: c for name, c in cells.items() if c is not None})

    def count_missing(self, values: FloatArray) -> IntArray:
        """Count the missing values of each column of the table, from its encoded matrix."""
        first_features = [indices[0] for indices in self.feature_indices]
        counts = np.count_nonzero(np.isnan(values), axis=0)[first_features]
        for position, column in enumerate(self.columns):
            if column.coded:
                codes = values[:, self.feature_indices[position][-1]]
                counts[position] = np.count_nonzero(codes == MISSING)
        return np.asarray(counts, np.int64)


def _warn_if_all_unseen(column: Column, codes: FloatArray) -> None:
    if len(codes) > 1 and codes.max() == UNSEEN and np.count_nonzero(codes) > 1:
        warnings.warn(
            f"No value of column {quoted(column.name)} is among the categories seen in training, "
            "so the column has no effect; check how it is spelled.",
            stacklevel=2,
        )
