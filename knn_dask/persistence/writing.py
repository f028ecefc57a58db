"""Writing a model folder."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.search import Search
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.persistence.arrays import ARRAYS, ArrayList
from knn_dask.persistence.background import write_background
from knn_dask.persistence.rows import write_rows
from knn_dask.persistence.saved import DESCRIPTION, Saved
from knn_dask.persistence.spaces import describe_space, describe_step
from knn_dask.persistence.targets import write_target
from knn_dask.rules.base import RowData
from knn_dask.rules.registry import name_of, parameters
from knn_dask.storage.folders import FolderWriter


def write_saved(saved: Saved, folder: FolderWriter) -> None:
    """Into a folder that is being published."""
    model = saved.background.model
    arrays = ArrayList()
    row_data = _RowDataList(model.rows)
    schema, schema_arrays = model.schema.stored()
    description = {
        "estimator": saved.estimator,
        "parameters": saved.parameters,
        "origin": asdict(saved.origin),
        "schema": schema,
        "schema_arrays": arrays.add_named(schema_arrays),
        "target": write_target(model.target, folder),
        "sharded": model.rows.shards.lazy,
        "shard_rows": list(model.rows.sizes),
        "searches": [_describe_search(search, arrays, row_data) for search in model.searches],
        "row_data": row_data.widths(),
        "calibration": [describe_step(step, arrays) for step in model.calibration],
        **write_background(saved.background, arrays, folder),
    }
    folder.write_json(DESCRIPTION, json.loads(json.dumps(description, default=np.generic.item)))
    folder.write_table(ARRAYS, arrays.as_table(), use_dictionary=False, write_statistics=False)
    write_rows(folder, model.rows, row_data.matrices)


class _RowDataList:
    """The matrices that are stored beside the rows."""

    def __init__(self, rows: ShardedRows) -> None:
        self._rows = rows
        self.matrices: list[Shards[FloatArray]] = []

    def add(self, data: RowData) -> int:
        self.matrices.append(self._rows.alongside(data))
        return len(self.matrices) - 1

    def widths(self) -> list[int]:
        return [matrix.first().map(np.shape).gather()[0][1] for matrix in self.matrices]


def _describe_search(search: Search, arrays: ArrayList, row_data: _RowDataList) -> dict[str, Any]:
    members = [
        {
            "rule": name_of(member.rule),
            "settings": parameters(member.rule),
            "k": member.k,
            "weight": member.weight,
            "arrays": arrays.add_named(learned.arrays),
            "row_data": {name: row_data.add(data) for name, data in learned.row_data.items()},
            "kept": None if learned.kept is None else arrays.add(learned.kept),
        }
        for member, learned in zip(search.members, search.learned, strict=True)
    ]
    return {"space": describe_space(search.index.space, arrays), "members": members}
