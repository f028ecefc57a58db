"""From the outcomes of single cells to the tables that a `Study` holds."""

from collections.abc import Mapping

import pandas as pd

from knn_dask.study.cells import Outcome
from knn_dask.study.data import SplitData
from knn_dask.study.result import TIMES
from knn_dask.study.running import Cell
from knn_dask.study.scores import MEASURES

_COUNTS = dict.fromkeys(["k", "shared_by"], "Int64")
_SIZES = dict.fromkeys(["rows", "columns", "classes", "folds"], "Int64")


def score_table(outcomes: Mapping[Cell, Outcome], data: Mapping[str, SplitData]) -> pd.DataFrame:
    """One row a cell."""
    rows = []
    for cell, outcome in outcomes.items():
        train, test = map(len, data[cell.dataset].folds[cell.fold])
        sizes = {"train_rows": train, "test_rows": test}
        rows.append(cell._asdict() | outcome.values | sizes | {"error": outcome.error})
    columns = [*Cell._fields, *MEASURES, "expected_accuracy", *TIMES, *_COUNTS, *sizes, "error"]
    return pd.DataFrame(rows, columns=columns).astype(_COUNTS | {"error": "string"})


def curve_table(outcomes: Mapping[Cell, Outcome]) -> pd.DataFrame:
    """The sweeps' accuracy at each k, averaged over the folds."""
    rows = [
        (cell.dataset, cell.rule, k, accuracy)
        for cell, outcome in outcomes.items()
        for k, accuracy in enumerate(outcome.curve, start=1)
    ]
    table = pd.DataFrame(rows, columns=["dataset", "rule", "k", "accuracy"])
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
        table[side] = [str(data[dataset].classes[place]) for dataset, place in places]
    return table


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
            row |= zip(_SIZES, (*data.shape, len(data.classes), len(data.folds)), strict=True)
            row |= {"target": data.target, "notes": " ".join(data.notes)}
        rows.append(row)
    types = _SIZES | dict.fromkeys(["family", "target", "notes", "error"], "string")
    return pd.DataFrame(rows, columns=["dataset", *types]).astype(types)
