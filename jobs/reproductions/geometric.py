"""Tables 1, 2, 5 and 7 of "Fuzzy k-NN classification with weights modified by most informative
neighbors of nearest neighbors", beside this package's figures."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from jobs.reproductions.common import complete_study, corpus_table, run
from knn_dask import FuzzyKNNClassifier, GeometricFuzzyKNNClassifier, read_table
from knn_dask.study.sources import Source, list_sources
from knn_dask.study.splits import Splitting

# Tables 1, 2 and 5 as printed: one row for each data set, k, initialisation and distance.
PUBLISHED = pd.read_csv(Path(__file__).with_name("geometric_published.csv"))
KEYS = ["dataset", "k", "init", "distance"]
TABLE_7_RULES = {
    "fuzzy": ("crisp", "original"),
    "fuzzy-keller": ("keller", "original"),
    "geometric": ("crisp", "conditional"),
    "geometric-keller": ("keller", "conditional"),
}
# Accuracy of those four rules. The text at hand merges equal neighbouring cells, so the crisp
# figures of bupa, monk-2 and pima, and most of wine's, are inferred from the cells that remain.
TABLE_7 = {
    "bupa": (64.31, 66.06, 66.36, 66.59),
    "cleveland": (56.99, 56.95, 56.96, 57.27),
    "glass": (74.35, 72.83, 74.27, 73.35),
    "haberman": (68.3, 68.97, 68.29, 68.65),
    "monk-2": (94.75, 89.69, 94.26, 93.35),
    "pima": (73.06, 73.45, 74.62, 75.01),
    "wine": (97.19, 97.19, 97.19, 97.19),
}
UCI = {
    "pima": "uci/pima-indians-diabetes",
    "ionosphere": "uci/ionosphere",
    "wine": "uci/wine",
    "iris": "uci/iris",
    "glass": "uci/glass",
    "yeast": "uci/yeast",
    "waveform": "uci/waveform-v1",
}
# Columns, rows, the second class's mean and deviation, and the deviations at which rows are cut.
GAUSSIANS = {
    **{f"G{n}": (5, 10 ** (n + 1), 0, 2, np.inf) for n in (1, 2, 3)},
    **{f"G{n}": (2, 10 ** (n - 2), 1, 1, np.inf) for n in (4, 5, 6)},
    **{f"G{n}": (5, 10 ** (n - 5), 1, 1, np.inf) for n in (7, 8, 9)},
    "G10": (15, 1000, 1, 1, np.inf),
    "TG3": (5, 10_000, 0, 2, 2),
    "TG6": (2, 10_000, 1, 1, 1),
    "TG9": (5, 10_000, 1, 1, 2),
}
DRAWS = 10


def classifier(k: int, init: str, distance: str, k_init: int | None = None) -> Any:
    """A rule of the paper, on columns as they are. Sections 5.1 and 5.2 set k_init to k."""
    shared = {"init": init, "k_init": k_init or k, "scale": None}
    if distance == "original":
        return FuzzyKNNClassifier(k, **shared)
    return GeometricFuzzyKNNClassifier(k, conditional=distance == "conditional", **shared)


def gaussians(name: str, seed: int) -> tuple[Any, Any]:
    """One draw of a synthetic set of Table 1."""
    columns, rows, mean, deviation, cut = GAUSSIANS[name]
    noise, y = np.random.default_rng(seed).normal(size=(rows, columns)), np.arange(rows) % 2
    X = np.where(y[:, None], mean + deviation * noise, noise)
    kept = np.linalg.norm(noise, axis=1) <= cut
    return X[kept], y[kept]


def beside_published(table: int, draws: list[dict[str, Any]], lda: bool = False) -> pd.DataFrame:
    """Error and grade advantage over five folds: mean and deviation of the draws, folds redrawn."""
    published = PUBLISHED[PUBLISHED["table"] == table].set_index(KEYS).drop(columns="table")
    settings = {str(key): key for key in published.index.droplevel("dataset").unique()}
    rules = {label: classifier(*key) for label, key in settings.items()}
    if lda:
        rules = {
            label: make_pipeline(LinearDiscriminantAnalysis(), r) for label, r in rules.items()
        }
    scores = pd.concat(
        complete_study(data, rules, splitting=Splitting(seed=seed)).scores.assign(draw=seed)
        for seed, data in enumerate(draws)
    )
    scores[KEYS[1:]] = scores["rule"].map(settings).tolist()
    scores = scores.astype({"k": int}).assign(error=100 - 100 * scores["accuracy"])
    by_draw = scores.groupby([*KEYS, "draw"])[["error", "grade_advantage"]].mean().groupby(KEYS)
    ours = by_draw.mean().add_prefix("our_").assign(our_error_deviation=by_draw.std()["error"])
    return published.join(ours, how="inner").dropna(axis=1, how="all")


def table_1(_: Path) -> pd.DataFrame:
    """The Gaussian sets. The paper's draws are unknown, so each is drawn anew several times."""
    draws = [{name: gaussians(name, seed) for name in GAUSSIANS} for seed in range(DRAWS)]
    return beside_published(1, draws)


def table_2(folder: Path) -> pd.DataFrame:
    """The seven of its ten UCI sets that the corpus has."""
    return beside_published(2, [{n: corpus_table(folder, file) for n, file in UCI.items()}] * DRAWS)


def table_5(folder: Path) -> pd.DataFrame:
    """The columns "with LDA"; the others repeat Table 2. LDA learns from the training fold."""
    names = PUBLISHED.query("table == 5")["dataset"].unique()
    return beside_published(5, [{n: corpus_table(folder, UCI[n]) for n in names}] * DRAWS, lda=True)


def keel_folds(source: Source) -> list[list[tuple[Any, Any]]]:
    """Each fold's two sides without incomplete rows, scaled by the ranges in the file's header."""
    folds = [[read_table(path).dropna() for path in sides] for sides in source.partitions]
    header = Path(source.partitions[0][0]).read_text().partition("@data")[0]
    low, high = np.array(re.findall(r"\[(.+),(.+)\]", header), float).T
    if source.name == "pima":  # Its header's ranges are not those of the data.
        whole = pd.concat(folds[0]).iloc[:, :-1].to_numpy(float)
        low, high = whole.min(axis=0), whole.max(axis=0)
    return [
        [((side.iloc[:, :-1].to_numpy(float) - low) / (high - low), side.iloc[:, -1]) for side in f]
        for f in folds
    ]


def best_on_test_folds(folds: list[list[tuple[Any, Any]]], init: str, distance: str) -> float:
    """The paper's protocol, which flatters every rule: k is chosen on the rows that score it."""
    return 100 * max(
        float(np.mean([classifier(k, init, distance, 3).fit(*a).score(*b) for a, b in folds]))
        for k in (3, 5, 7, 9)
    )


def table_7(folder: Path) -> pd.DataFrame:
    """The sets whose official partitions are in keel/."""
    rows = []
    for source in list_sources([folder / "keel" / name for name in TABLE_7]):
        folds = keel_folds(source)
        for (rule, setting), paper in zip(TABLE_7_RULES.items(), TABLE_7[source.name], strict=True):
            rows.append((source.name, rule, paper, best_on_test_folds(folds, *setting)))
    table = pd.DataFrame(rows, columns=["dataset", "rule", "accuracy", "our_accuracy"])
    return table.set_index(["dataset", "rule"])


if __name__ == "__main__":
    run(__doc__, {"table-1": table_1, "table-2": table_2, "table-5": table_5, "table-7": table_7})
