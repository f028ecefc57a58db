"""From the outcomes of single cells to the tables that a `Study` holds."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from knn_dask.study.cells import Outcome, curve_measure
from knn_dask.study.data import SplitData
from knn_dask.study.result import TIMES
from knn_dask.study.running import Cell
from knn_dask.study.scores import score_columns
from knn_dask.validation.measures import Scored

_COUNTS = dict.fromkeys(["k", "shared_by"], "Int64")
_SIZES = dict.fromkeys(["rows", "columns", "classes", "folds"], "Int64")


def task_of(data: Mapping[str, SplitData]) -> str:
    return next(iter(data.values())).target.task


def score_table(outcomes: Mapping[Cell, Outcome], data: Mapping[str, SplitData]) -> pd.DataFrame:
    """One row a cell."""
    rows = []
    for cell, outcome in outcomes.items():
        train, test = map(len, data[cell.dataset].folds[cell.fold])
        sizes = {"train_rows": train, "test_rows": test}
        rows.append(cell._asdict() | outcome.values | sizes | {"error": outcome.error})
    columns = [*Cell._fields, *score_columns(task_of(data)), *TIMES, *_COUNTS, *sizes, "error"]
    return pd.DataFrame(rows, columns=columns).astype(_COUNTS | {"error": "string"})


def curve_table(outcomes: Mapping[Cell, Outcome], task: str) -> pd.DataFrame:
    """The sweeps' accuracy, or R², at each k, averaged over the folds."""
    rows = [
        (cell.dataset, cell.rule, int(k), score)
        for cell, outcome in outcomes.items()
        for k, score in outcome.curve
    ]
    table = pd.DataFrame(rows, columns=["dataset", "rule", "k", curve_measure(task)])
    return table.groupby(["dataset", "rule", "k"], sort=False, as_index=False).mean()


def confusion_table(
    outcomes: Mapping[Cell, Outcome], data: Mapping[str, SplitData]
) -> pd.DataFrame:
    """Test rows by actual and predicted class, summed over the folds, in the classes' order."""
    keys = ["dataset", "rule", "actual", "predicted"]
    rows = [(*cell[:2], *count) for cell, one in outcomes.items() for count in one.confusion]
    table = pd.DataFrame(rows, columns=[*keys, "rows"]).groupby(keys, as_index=False).sum()
    for side in ("actual", "predicted"):
        places = zip(table["dataset"], table[side], strict=True)
        table[side] = [
            str(data[dataset].target.decode(np.array(place))) for dataset, place in places
        ]
    return table


def kept_answers(
    outcomes: Mapping[Cell, Outcome], data: Mapping[str, SplitData]
) -> dict[str, Scored]:
    """For each rule, the answers that its cells kept."""
    lines = defaultdict[str, list[list[float]]](list)
    for cell, outcome in outcomes.items():
        lines[cell.rule] += outcome.answers
    only = next(iter(data.values()))
    matrices = {rule: np.array(some) for rule, some in lines.items() if some}
    return {
        rule: Scored(only.target, one[:, 0].astype(only.labels.dtype), one[:, 2:], one[:, 1].copy())
        for rule, one in matrices.items()
    }


def dataset_table(
    found: Mapping[str, SplitData | str], families: Mapping[str, str | None]
) -> pd.DataFrame:
    """One row a data set. Text in place of one is the reason why it could not be used."""
    rows = []
    for name, data in found.items():
        row: dict[str, object] = {"dataset": name, "family": families.get(name)}
        if isinstance(data, str):
            row["error"] = data
        else:
            row |= zip(
                _SIZES, (*data.shape, data.target.n_classes or None, len(data.folds)), strict=True
            )
            row |= {"target": data.target_name, "notes": " ".join(data.notes)}
        rows.append(row)
    types = _SIZES | dict.fromkeys(["family", "target", "notes", "error"], "string")
    return pd.DataFrame(rows, columns=["dataset", *types]).astype(types)
