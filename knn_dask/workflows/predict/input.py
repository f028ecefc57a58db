"""The table to predict, matched to a model before any work is spent on it."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from knn_dask.common.wording import listed
from knn_dask.engine.model import Model, Origin
from knn_dask.storage.locations import PathLike
from knn_dask.tables.categories import category_text
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.nominal import NominalColumn
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.queries import QueryReader, feature_names
from knn_dask.tables.files.table import Table, column_names
from knn_dask.tables.formats.parquet import ParquetFile
from knn_dask.tables.names import match_names, require_names
from knn_dask.tables.parsing.cells import ANY_UNIT
from knn_dask.tables.parsing.numbers import is_currency
from knn_dask.workflows.source_files import column_unit

#: For guessing the number of rows in a file of text.
_BYTES_PER_CELL = 6


class PredictionInput:
    """Files whose headers have all been checked against a model.

    Attributes:
        features: The input's name for each of the model's columns.
        target: Its name for the target, if every file has that column.
        target_unit: The model's; if it has none, one that the labels may bring.
        id_types: The type of each column to copy: text, unless all files store another.
        group_rows: The sizes of each file's row groups, if all files are Parquet.
        estimated_rows: Exact for Parquet, and otherwise a guess from the size of the files.
    """

    def __init__(
        self,
        data: PathLike | Sequence[PathLike],
        options: ReadOptions,
        model: Model,
        origin: Origin,
        ids: Sequence[str],
    ) -> None:
        missing = (*origin.missing, *options.missing)
        options = replace(options, missing=missing, verbatim=model.schema.verbatim)
        wanted = [column.name for column in model.schema.columns]
        self.table = table = Table(data, options, wanted)
        self.ids = list(dict.fromkeys(table.require(ids, "--id")))
        self.features, self._by_position = feature_names(table, model.schema, self.ids)
        self.target = _find(origin.target, list(set(table.names) - set(self.features)))
        self._check_files()
        pairs = zip(self.features, model.schema.columns, strict=True)
        times = [name for name, column in pairs if column.kind == "time"]
        self.options = replace(options, date_order=table.date_order(times) or origin.date_order)
        self.target_unit = origin.target_unit
        if self.target and not model.target.n_classes and not self.target_unit:
            unit = column_unit(table, self.target)
            if unit and (self.target_unit is None or is_currency(unit)):
                self.target_unit = unit
        truth = _target_column(self.target, model, self.target_unit) if self.target else None
        self.reader = QueryReader(model.schema, self.features, self.ids, truth, self.options)

    @property
    def notes(self) -> list[str]:
        """How the files were read. It is complete once their rows have been."""
        notes = self.table.notes
        if self._by_position:
            notes.append(f"Took {listed(self.features)} as the model's columns, in order.")
        return notes

    def _check_files(self) -> None:
        types: dict[str, set[pa.DataType]] = {name: set() for name in self.ids}
        group_rows, self.estimated_rows = [], 0
        for source, file in self.table.files():
            names = column_names(source, file)
            require_names(self.features, names, source.name, "the model")
            spellings = require_names(self.ids, names, source.name, "--id")
            if _find(self.target, names) is None:
                self.target = None
            if isinstance(file, ParquetFile):
                group_rows.append(file.group_rows)
                self.estimated_rows += sum(file.group_rows)
            else:
                self.estimated_rows += source.size // (_BYTES_PER_CELL * len(names))
            for found, name in zip(types.values(), spellings, strict=True):
                found.add(file.stored_type(name))
        self.group_rows = group_rows if len(group_rows) == len(self.table.sources) else None
        self.id_types = {name: _common_type(found) for name, found in types.items()}

    def stamps(self) -> dict[str, str]:
        """For each file's URL, a value that changes whenever the file does."""
        return {source.url: source.stamp() for source in self.table.sources}


def _target_column(name: str, model: Model, unit: str | None) -> Column:
    if not model.target.n_classes:
        return NumberColumn(name, ANY_UNIT if unit is None else unit)
    return NominalColumn(name, tuple(map(category_text, model.classes.tolist())))


def _find(name: str | None, names: Sequence[str]) -> str | None:
    return None if name is None else match_names([name], names).get(name)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()}
    return types.pop() if len(types) == 1 else pa.string()
