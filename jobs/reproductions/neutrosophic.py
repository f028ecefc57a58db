"""Tables 2 and 4 of "NS-k-NN: Neutrosophic Set-Based k-Nearest Neighbors Classifier", beside
this package's figures."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jobs.reproductions.common import corpus_table, run
from knn_dask import read_table
from knn_dask.engine.dataset import Dataset
from knn_dask.rules.registry import make_rule
from knn_dask.study.splits import FoldRows, Splitting
from knn_dask.validation.sweep import Sweeper

KS = range(2, 16)
# The paper's grid. It scales columns to [-1, 1], which doubles every distance of min-max scaling.
DELTAS = 2.0 ** np.arange(-10, 11, 2)
# The file, and the paper's accuracy for fuzzy k-NN and for its own rule.
TABLE_2 = {
    "balance": ("uci/balance-scale", 88.96, 93.55),
    "banana": ("uci/banana", 89.42, 60.57),
    "bupa": ("keel", 66.06, 70.59),
    "cleveland": ("keel", 56.95, 72.41),
    "glass": ("keel", 72.83, 76.19),
    "haberman": ("keel", 68.97, 80.00),
    "hayes-roth": ("uci/hayes-roth", 65.63, 68.75),
    "heart": ("uci/statlog-heart", 80.74, 88.89),
    "ionosphere": ("uci/ionosphere", 96.00, 97.14),
    "iris": ("uci/iris", 84.61, 93.33),
    "monk-2": ("keel", 89.69, 97.67),
    "new thyroid": ("uci/thyroid-newthyroid", 96.32, 100.00),
    "page-blocks": ("uci/page-blocks", 95.96, 96.34),
    "penbased": ("uci/pendigits", 99.34, 86.90),
    "pima": ("keel", 73.45, 81.58),
    "sonar": ("uci/connectionist-mines-vs-rocks", 83.55, 85.00),
    "tae": ("uci/teaching-assistant-evaluation", 67.67, 86.67),
    "vowel": ("uci/connectionist-vowel", 98.38, 49.49),
    "wdbc": ("uci/wdbc", 97.01, 98.21),
    "wine": ("keel", 97.19, 100.00),
    "winequality-red": ("uci/wine-quality-red", 68.10, 46.84),
    "winequality-white": ("uci/wine-quality-white", 68.27, 33.33),
    "yeast": ("uci/yeast", 59.98, 60.81),
}
# The file, its test rows, and the paper's accuracy for WKNN, DWKNN and its own rule.
TABLE_4 = {
    "glass": ("uci/glass", 74, 69.86, 70.14, 60.81),
    "wine": ("uci/wine", 78, 71.47, 71.99, 79.49),
    "sonar": ("uci/connectionist-mines-vs-rocks", 88, 81.59, 82.05, 85.23),
    "ionosphere": ("uci/ionosphere", 151, 84.27, 84.44, 85.14),
    "letter": ("uci/letter", 10_000, 94.89, 94.93, 63.50),
}


def accuracies(dataset: Dataset, folds: list[FoldRows], rule: str, scale: str | None) -> Any:
    """Test accuracy in percent, (folds, settings), at every k and delta of the paper's grid."""
    deltas = DELTAS if scale is None else DELTAS / 2
    grid = [{"delta": d} for d in deltas] if rule.startswith("neutrosophic") else [{}]
    rules = [make_rule(rule, **settings) for settings in grid]
    sweeps = (Sweeper(KS, [fold], scale).sweep(dataset, rules) for fold in folds)
    return 100 * np.array([np.concatenate([one.scores["accuracy"] for one in s]) for s in sweeps])


def best_mean(dataset: Dataset, folds: list[FoldRows], rule: str, scale: str | None) -> float:
    """The best setting's mean, chosen on the test rows: the reading kindest to the paper."""
    return float(accuracies(dataset, folds, rule, scale).mean(axis=0).max())


def as_fraction_of_a_tenth(percent: float, rows: int) -> str:
    """The fraction of a tenth of the rows, rounded down, that prints as this percentage."""
    tenth = rows // 10
    hits = round(percent * tenth / 100)
    return f"{hits}/{tenth}" if abs(100 * hits / tenth - percent) <= 0.005 else "none"


def table_2(folder: Path) -> pd.DataFrame:
    """Five folds, as the paper states; and single folds of ten, which its figures look like."""
    rows = {}
    for name, (file, fuzzy, proposed) in TABLE_2.items():
        if file == "keel":
            sides = sorted((folder / "keel" / name).glob("*-10-1t??.dat"))
            whole = pd.concat(map(read_table, sides)).dropna()
            dataset = Dataset.from_table(whole.iloc[:, :-1], whole.iloc[:, -1])
        else:
            dataset = Dataset.from_table(*corpus_table(folder, file))
        five, ten = (Splitting(folds).split(dataset.labels) for folds in (5, 10))
        tenths = accuracies(dataset, ten, "neutrosophic-published", "minmax").max(axis=1)
        rows[name] = {
            "fuzzy": fuzzy,
            "our_fuzzy": best_mean(dataset, five, "fuzzy-keller", "minmax"),
            "proposed": proposed,
            "our_proposed": best_mean(dataset, five, "neutrosophic-published", "minmax"),
            "our_best_tenth": tenths.max(),
            "with_labels": best_mean(dataset, five, "neutrosophic", "minmax"),
            "proposed_as_fraction": as_fraction_of_a_tenth(proposed, len(dataset)),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("dataset")
    table.loc["mean"] = table.mean(numeric_only=True)
    return table.fillna("")


def table_4(folder: Path) -> pd.DataFrame:
    """Ten random splits of the paper's sizes. It names no scaling here, so both are tried."""
    rows = {}
    for name, (file, tested, wknn, dwknn, proposed) in TABLE_4.items():
        dataset = Dataset.from_table(*corpus_table(folder, file))
        folds = Splitting(holdout=tested / len(dataset), repeats=10).split(dataset.labels)
        rows[name] = {
            "wknn": wknn,
            "our_wknn": best_mean(dataset, folds, "dudani", None),
            "dwknn": dwknn,
            "our_dwknn": best_mean(dataset, folds, "dual", None),
            "proposed": proposed,
            "our_proposed": best_mean(dataset, folds, "neutrosophic-published", None),
            "our_proposed_scaled": best_mean(dataset, folds, "neutrosophic-published", "minmax"),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("dataset")


if __name__ == "__main__":
    run(__doc__, {"table-2": table_2, "table-4": table_4})
