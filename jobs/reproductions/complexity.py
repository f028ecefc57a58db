"""The noise, redundancy and PRED of the paper that predicts k from a complexity profile, beside
this package's figures."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.reproductions.common import corpus_table, run
from knn_dask import KNNClassifier, local_complexity
from knn_dask.common.arrays import Floats
from knn_dask.metamodel.model import load_meta_model
from knn_dask.metamodel.profile import profile_features
from knn_dask.metamodel.training import held_out_regrets, summarise

# The file, and the paper's noise and redundancy.
PROFILES = {"breast-cancer": ("weka/breast.cancer", 0.27, 0.1), "wine": ("weka/wine", 0.04, 0.7)}
PAPER_SETS, SHUFFLES = 120, 20


def cut_at_ten(X: pd.DataFrame, y: pd.Series, seed: int) -> Floats:
    """Complexities from exactly ten neighbours, with ties settled by a shuffle of the rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    labels = y.to_numpy()[order]
    nearest = KNNClassifier(10).fit(X.iloc[order], labels).kneighbors(return_distance=False)
    same = np.cumsum(labels[nearest] == labels[:, None], axis=1) / np.arange(1, 11)
    return np.asarray(1 - same.mean(axis=1))


def profiles(folder: Path) -> pd.DataFrame:
    """The shares of rows with a local complexity above 0.5, and at 0."""
    rows = {}
    for name, (file, noise, redundancy) in PROFILES.items():
        X, y = corpus_table(folder, file)
        shuffled = np.concatenate([cut_at_ten(X, y, seed) for seed in range(SHUFFLES)])
        ours, cut = profile_features(local_complexity(X, y)), profile_features(shuffled)
        for feature, published in (("noise", noise), ("redundancy", redundancy)):
            rows[name, feature] = published, ours[feature], cut[feature]
    index = pd.MultiIndex.from_tuples(rows, names=["dataset", "share"])
    return pd.DataFrame(rows.values(), index, ["published", "ours", "ties_cut_at_ten"])


def pred(_: Path) -> pd.DataFrame:
    """Regret and PRED over the shipped meta-data, which were computed from the corpus.

    The paper holds out single data sets, among those whose accuracy varies most with k.
    """
    sets = load_meta_model().sets
    singly = [replace(one, family=one.name) for one in sets]
    sensitive = sorted(singly, key=lambda one: -np.std(one.accuracy))[:PAPER_SETS]
    protocols = {
        f"the {PAPER_SETS} sets most sensitive to k, plain folds": sensitive,
        f"all {len(sets)} sets, plain folds": singly,
        f"all {len(sets)} sets, families held out": sets,
    }
    rows = {}
    for protocol, chosen in protocols.items():
        regrets = held_out_regrets(chosen)
        for method in ("paper", "curve", "k=5"):
            scores = summarise(regrets[method])
            rows[protocol, method] = (
                scores["regret"],
                100 * scores["pred_4"],
                100 * scores["pred_5"],
            )
    index = pd.MultiIndex.from_tuples(rows, names=["protocol", "method"])
    return pd.DataFrame(rows.values(), index, ["regret", "PRED(4)", "PRED(5)"])


if __name__ == "__main__":
    run(__doc__, {"profiles": profiles, "pred": pred})
