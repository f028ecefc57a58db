"""Tables 1, 2, 5 and 7 to 10 of "Fuzzy k-NN classification with weights modified by most
informative neighbors of nearest neighbors", beside this package's figures."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from jobs.reproductions.common import complete_study, corpus_table, run
from jobs.reproductions.keel import table_7
from knn_dask import FuzzyKNNClassifier, GeometricFuzzyKNNClassifier
from knn_dask.study.splits import FoldRows, Splitting

# Tables 1, 2 and 5 as printed: one row for each data set, k, initialisation and distance.
PUBLISHED = pd.read_csv(Path(__file__).with_name("geometric_published.csv"))
KEYS = ["dataset", "k", "init", "distance"]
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


class PlainFolds(Splitting):
    """As in the paper, copies of a row may score one another."""

    def split(
        self, labels: Any, groups: Any = None, duplicate_groups: Any = None
    ) -> list[FoldRows]:
        return super().split(labels, groups)


def classifier(k: int, init: str, distance: str) -> Any:
    """A rule of the paper, on columns as they are. Sections 5.1 and 5.2 set k_init to k."""
    shared = {"init": init, "k_init": k, "scale": None}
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
        complete_study(data, rules, splitting=PlainFolds(seed=seed)).scores.assign(draw=seed)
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


if __name__ == "__main__":
    run(__doc__, {"table-1": table_1, "table-2": table_2, "table-5": table_5, "table-7": table_7})
