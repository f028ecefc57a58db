"""The columns that a model knows, and how a table becomes a matrix of numbers and codes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import compress
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, Floats, Ints
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.data.limits import LARGEST_NUMBER, MAX_CATEGORIES
from knn_dask.data.names import check_width, require_names

Kind = Literal["number", "nominal", "time"]

#: The codes of a nominal column: a gap, a category that training lacked, then the categories.
MISSING, UNSEEN, FIRST_CATEGORY = range(3)

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "timedelta", "timedelta64"}
_TIMES = {"datetime", "datetime64", "date"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    categories: tuple[str, ...] = ()

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.categories, FIRST_CATEGORY)}

    def encode(self, cells: pd.Series) -> Floats:
        """Numbers, seconds since 1970 or category codes. A missing number is NaN."""
        if self.kind == "nominal":
            found, distinct = _factorized(cells)
            codes = [self._codes.get(category_text(cell), UNSEEN) for cell in distinct]
            result: Floats = np.array([*codes, MISSING], float)[found]
            return result
        if _is_plain_number(cells.dtype) and self.kind == "number":
            return np.asarray(cells.array, np.float64)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        values = _seconds(cells) if self.kind == "time" else _numbers(cells)
        if len(lost := np.flatnonzero(np.isnan(values) & cells.notna().to_numpy(bool))):
            raise InputError(
                f"Row {lost[0]}, column {quoted(self.name)}: {quoted(cells.iloc[lost[0]])} is not "
                f"a {self.kind}, as this column was in training; correct it or leave it empty."
            )
        return values


def _factorized(cells: pd.Series) -> tuple[Ints, list[Any]]:
    """Each cell's place among the distinct values, or -1 for a gap; and those values."""
    array = cells.array
    if isinstance(array, pd.Categorical) and len(array.categories) <= len(array):
        return array.codes, array.categories.tolist()
    found, distinct = array.factorize()
    return found, list(distinct)


def category_text(cell: Any) -> str:
    """One spelling for a category, whichever type a file or a library gave it."""
    if isinstance(cell, Real) and not isinstance(cell, bool | Integral) and float(cell) % 1 == 0:
        return str(int(float(cell)))
    text = str(cell)
    return text.lower() if text.lower() in ("true", "false") else text


def _numbers(cells: pd.Series) -> Floats:
    if cells.dtype.kind == "m" or pd.api.types.infer_dtype(cells) == "timedelta":
        cells = pd.to_timedelta(cells).dt.total_seconds()
    elif cells.dtype.kind == "M":
        return np.full(len(cells), np.nan)
    elif cells.dtype.kind not in "fiub":
        cells = pd.to_numeric(cells.astype(object), errors="coerce")
    values: Floats = cells.to_numpy(np.float64, na_value=np.nan)
    return values


def _seconds(cells: pd.Series) -> Floats:
    if cells.dtype.kind in "fiub":
        return np.full(len(cells), np.nan)
    times = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    stamps = times.astype("datetime64[us, UTC]").dt.tz_localize(None).to_numpy()
    values: Floats = (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return values


def _learn_column(name: str, cells: pd.Series) -> Column:
    content = pd.api.types.infer_dtype(cells)
    if content in _NUMBERS or (content != "categorical" and cells.isna().all()):
        return Column(name, "number")
    if content in _TIMES:
        return Column(name, "time")
    if content == "complex":
        raise InputError(f"Column {quoted(name)}: Complex data not supported.")
    try:
        found, distinct = _factorized(cells)
    except TypeError:
        raise TypeError(
            f"Column {quoted(name)}: every argument must be a string, a date or a number."
        ) from None
    distinct = list(compress(distinct, np.bincount(found[found >= 0])))
    if content.startswith("mixed") and any(isinstance(c, float) and c % 1 for c in distinct):
        word = next(cell for cell in distinct if not isinstance(cell, Real))
        raise InputError(
            f"Column {quoted(name)} mixes decimal numbers with {quoted(word)}: use NaN for a gap, "
            "or give the column the category dtype."
        )
    return Column(name, "nominal", tuple(sorted({category_text(cell) for cell in distinct})))


def as_table(data: Any) -> Any:
    """A DataFrame as it is; anything else as a matrix, in which numbers stay numbers."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):  # Arrow and Polars tables
        return data.to_pandas()
    if hasattr(data, "toarray"):
        raise TypeError("Sparse input is not supported: pass X.toarray().")
    matrix = np.asarray(data)
    if matrix.dtype.kind in "US":
        matrix = np.asarray(data, dtype=object)
    if matrix.ndim != 2:
        raise InputError(
            f"X must have rows and columns, but has {matrix.ndim} dimension(s). Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    return matrix


def _is_numeric_matrix(table: Any) -> bool:
    return isinstance(table, np.ndarray) and _is_plain_number(table.dtype)


class Feature(NamedTuple):
    """One column of the encoded matrix: the table's `column` that it comes from, and its `role`."""

    column: int
    role: str


@dataclass(frozen=True)
class Schema:
    """Columns in the order of the training table. If `named`, queries are matched by name."""

    columns: tuple[Column, ...]
    named: bool

    @classmethod
    def survey(cls, data: Any, kinds: Mapping[str, str] | None = None) -> "Schema":
        """What one shard shows of the columns. `kinds` settles the kind of some, by name."""
        table = as_table(data)
        check_width(table.shape[1], "X")
        named = isinstance(table, pd.DataFrame)
        names = (
            [str(n) for n in table.columns] if named else map("x{}".format, range(table.shape[1]))
        )
        if _is_numeric_matrix(table):
            return cls(tuple(Column(name, "number") for name in names), named)
        if named and table.columns.has_duplicates:
            raise InputError("X has more than one column of the same name; rename them.")
        pairs = zip(names, pd.DataFrame(table).items(), strict=True)
        return cls(tuple(_learn_column(name, cells) for name, (_, cells) in pairs), named)

    @classmethod
    def learn(cls, schemas: Sequence["Schema"]) -> "Schema":
        """The schema of a table from those of its partitions, in which a column may be empty."""
        columns = []
        for same in zip(*(schema.columns for schema in schemas), strict=True):
            widest = max(same, key=lambda column: column.kind != "number")
            categories = tuple(sorted({text for column in same for text in column.categories}))
            if len(categories) > MAX_CATEGORIES:
                raise InputError(
                    f"Column {quoted(widest.name)} has more than the limit of "
                    f"{MAX_CATEGORIES:,} categories; leave it out."
                )
            columns.append(Column(widest.name, widest.kind, categories))
        return cls(tuple(columns), schemas[0].named)

    @cached_property
    def encoded_order(self) -> list[int]:
        """The positions of the columns as the matrix holds them: nominal ones last."""
        return sorted(range(len(self.columns)), key=lambda j: self.columns[j].kind == "nominal")

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """What each column of the encoded matrix stands for."""
        roles = {"number": "value", "nominal": "value", "time": "moment"}
        return tuple(Feature(j, roles[self.columns[j].kind]) for j in self.encoded_order)

    @property
    def width(self) -> int:
        return len(self.features)

    def plain(self) -> tuple["Schema", list[int]]:
        """Without the features that only the automatic rule uses; and the places of the rest."""
        return self, list(range(self.width))

    def stored(self) -> tuple[Any, Arrays]:
        """A description for JSON, and any learned arrays."""
        return {"columns": [asdict(column) for column in self.columns], "named": self.named}, {}

    @classmethod
    def restored(cls, description: Any, arrays: Arrays) -> "Schema":
        """From what `stored` gave, in this release or in format 1. Damage raises ValueError."""
        columns = []
        for stored in description["columns"]:
            if stored["kind"] not in ("number", "nominal", "time"):
                raise ValueError(f"unknown kind of column {stored['kind']!r}")
            categories = tuple(map(str, stored["categories"]))
            columns.append(Column(str(stored["name"]), stored["kind"], categories))
        return cls(tuple(columns), bool(description["named"]))

    @property
    def levels(self) -> tuple[int, ...]:
        """The number of codes of each nominal column."""
        return tuple(
            FIRST_CATEGORY + len(c.categories) for c in self.columns if c.kind == "nominal"
        )

    def select(self, data: Any, owner: str = "the model") -> Any:
        """A table's columns in training order."""
        table = as_table(data)
        if self.named and isinstance(table, pd.DataFrame):
            present, wanted = [str(name) for name in table.columns], [c.name for c in self.columns]
            if present == wanted:
                return table
            places = {name: j for j, name in enumerate(present)}
            return table.iloc[:, [places[n] for n in require_names(wanted, present, "X", owner)]]
        if table.shape[1] != len(self.columns):
            raise InputError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return table

    def encode(self, data: Any) -> Floats:
        """A new matrix of the numeric and time columns, then the nominal ones' codes."""
        table = self.select(data)
        if all(column.kind == "number" for column in self.columns) and _all_plain_numbers(table):
            values: Floats = np.array(table, np.float64, order="C")
        else:
            cells = [series for _, series in pd.DataFrame(table).items()]
            values = np.array(
                [self.columns[j].encode(cells[j]) for j in self.encoded_order]
            ).T.copy()
        if (values > LARGEST_NUMBER).any() or (values < -LARGEST_NUMBER).any():
            row, place = np.argwhere(np.abs(values) > LARGEST_NUMBER)[0]
            raise InputError(
                f"Row {row}, column {quoted(self.columns[self.encoded_order[place]].name)}: "
                f"infinity, or a number beyond {LARGEST_NUMBER:g}, has no distance; "
                "use a smaller number, or NaN for a gap."
            )
        return values


def _all_plain_numbers(table: Any) -> bool:
    kinds = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(map(_is_plain_number, kinds))


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"
