"""Tables 7 to 10 of the geometric paper: twelve rules on KEEL's own partitions."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.reproductions.common import Sides, Tables, held_out_scores, wilcoxon_tests
from knn_dask import read_table
from knn_dask.rules.registry import make_rule
from knn_dask.study.comparison import friedman
from knn_dask.study.datasets import StudySource, list_sources
from knn_dask.validation.scoring import RuleAtKs

# Accuracy from Table 7 and AUC from Table 10, with the rules in the paper's order. The text at hand
# merges equal neighbouring cells of Table 7, so those of bupa, monk-2, pima and wine are inferred.
PUBLISHED = pd.read_csv(Path(__file__).with_name("keel_published.csv"), index_col=[0, 1])
DATASETS = PUBLISHED.index.unique("dataset")
RULES = PUBLISHED.index.unique("rule")
SETTINGS = {"evidential": {"pair_distance": "sum"}}
KS = (3, 5, 7, 9)
# Each of the paper's two rules is tested against all others but those of the other initialisation.
CONTROLS = {
    "geometric": ["fuzzy-keller", "geometric-keller"],
    "geometric-keller": ["fuzzy", "geometric"],
}


def keel_folds(source: StudySource) -> list[Sides]:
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


def best_scores(folder: Path) -> pd.DataFrame:
    """Each measure's best mean over the folds, for each data set and rule.

    This is the paper's protocol, which flatters every rule: k is chosen on the rows that score it.
    """
    trials = {rule: RuleAtKs(make_rule(rule, **SETTINGS.get(rule, {})), KS) for rule in RULES}
    best = {
        source.name: held_out_scores(keel_folds(source), trials).groupby("rule").max()
        for source in list_sources([folder / "keel" / name for name in DATASETS])
    }
    return pd.concat(best, names=["dataset"]).reindex(PUBLISHED.index)


def wide(cells: pd.Series) -> pd.DataFrame:
    """Data sets by rules."""
    return cells.unstack()[RULES]


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("dataset")


def side_by_side(published: pd.DataFrame, ours: pd.DataFrame, decimals: int) -> pd.DataFrame:
    shown = f"{{:.{decimals}f}}".format
    return with_mean(published).map(shown) + " / " + with_mean(ours).map(shown)


def significance(accuracy: pd.DataFrame) -> Tables:
    """The Friedman test, then one-sided Wilcoxon tests with Holm's correction: Tables 8 and 9."""
    overall, tables = {}, {}
    for control, left_out in CONTROLS.items():
        compared = accuracy.drop(columns=left_out)
        overall[control] = friedman(compared)
        tables[f"Wilcoxon tests that {control} is better"] = wilcoxon_tests(control, compared)
    tests = pd.DataFrame(overall.values(), pd.Index(overall, name="control"))
    return {"Friedman tests of ten rules": tests, **tables}


def table_7(folder: Path) -> Tables:
    """The sets whose official partitions are in keel/."""
    ours = best_scores(folder)
    accuracy = 100 * wide(ours["accuracy"])
    published_auc = wide(PUBLISHED["auc"]).dropna()
    auc = wide(ours["auc"]).loc[published_auc.index]
    return {
        "Accuracy %, published / ours": side_by_side(wide(PUBLISHED["accuracy"]), accuracy, 2),
        "Kappa": with_mean(wide(ours["kappa"])),
        "AUC of the two-class sets, published / ours": side_by_side(published_auc, auc, 3),
        **significance(accuracy),
    }
