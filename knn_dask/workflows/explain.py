"""Writing the page that explains the answers to some rows of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted
from knn_dask.inspection.feature_statistics import with_feature_statistics
from knn_dask.inspection.report.cases import check_case_count, explanation_page
from knn_dask.inspection.report.page import is_our_page
from knn_dask.persistence.reading import read_predictor
from knn_dask.persistence.writing import FORMAT_VERSION, KIND
from knn_dask.storage.folders import open_folder, publish_file
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import named_blocks
from knn_dask.workflows.predict.input import PredictionInput, ragged_reasons
from knn_dask.workflows.predict.parts import refuse_nested

DEFAULT_ROWS = 20


@dataclass(frozen=True)
class ExplanationResult:
    """The field names are the keys of ``--json``."""

    #: The positions in the input of the rows that were explained.
    rows: list[int]
    notes: list[str]


def explain(
    model: PathLike,
    data: PathLike,
    report: PathLike,
    rows: Sequence[range] = (),
    ids: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> ExplanationResult:
    """Explain the `rows` of `data`, by default the first few, on the page `report`.

    `ids` are input columns whose cells name each row. The input is read only as far as needed.
    """
    wanted = _positions(rows or [range(DEFAULT_ROWS)])
    refuse_nested("--report", report, model, data)
    folder = open_folder(model, KIND, FORMAT_VERSION)
    fitted = with_feature_statistics(read_predictor(folder).model)
    # A faulty row matters only if it is asked for.
    options = replace(options or ReadOptions(), keep_ragged=True)
    source = PredictionInput(data, options, fitted, fitted.origin, ids)
    inputs = [folder.root.url, *(one.url for one in source.table.sources)]
    with publish_file(report, inputs, is_our_page) as file:
        blocks, n_read = _read_rows(source, wanted)
        if not n_read:
            raise InputError(f"{data} has no rows to explain.")
        if rows and wanted[-1] >= n_read:
            raise InputError(
                f"--rows names row {wanted[-1]}, but {data} has {counted(n_read, 'row')}, "
                "counted from 0."
            )
        positions = wanted[wanted < n_read].tolist()
        table = pd.concat([source.reader.frame(block) for block in blocks], ignore_index=True)
        names = [name for block in blocks for name in _row_names(block, source.ids)]
        titles = [name or f"Row {row}" for name, row in zip(names, positions, strict=True)]
        file.write(explanation_page(fitted, table, titles))
    return ExplanationResult(positions, source.notes)


def _positions(spans: Sequence[range]) -> IntArray:
    """In ascending order, each once."""
    positions: set[int] = set()
    for span in spans:
        check_case_count(span.stop - span.start)
        positions.update(span)
        check_case_count(len(positions))
    return np.array(sorted(positions), np.int64)


def _read_rows(source: PredictionInput, wanted: IntArray) -> tuple[list[Block], int]:
    """The wanted rows that the input has, and how many rows were read to find them."""
    blocks, n_read = [], 0
    for origin, file in source.table.files():
        for block in named_blocks(origin, file, source.reader.names):
            records = wanted[(n_read <= wanted) & (wanted < n_read + len(block))] - n_read
            for record, reason in ragged_reasons(block).items():
                if record in records:
                    raise InputError(reason)
            if len(records):
                blocks.append(block.take(records))
            n_read += len(block)
            if n_read > wanted[-1]:
                return blocks, n_read
    return blocks, n_read


def _row_names(block: Block, ids: Sequence[str]) -> list[str]:
    """Each row's identifiers with their columns' names, or "" if it has none."""
    columns = {name: block.columns[name].to_pylist() for name in ids}
    return [
        ", ".join(
            f"{name} {cells[i]}" for name, cells in columns.items() if cells[i] not in (None, "")
        )
        for i in range(len(block))
    ]
