"""The noise, redundancy and PRED of the paper that predicts k from a complexity profile, beside
this package's figures; and its comparison of the predicted k with rules that need none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.reproductions.common import Tables, corpus_table, held_out_scores, run, wilcoxon_tests
from knn_dask import KNNClassifier, local_complexity
from knn_dask.common.arrays import FloatArray
from knn_dask.metamodel.data import FOLDS, MetaExample
from knn_dask.metamodel.model import load_meta_model
from knn_dask.metamodel.profile import profile_features
from knn_dask.metamodel.training import family_folds, held_out_regrets, summarise, train
from knn_dask.rules.registry import make_rule
from knn_dask.study.splits import Splitting
from knn_dask.validation.scoring import RuleAtKs

# The file, and the paper's noise and redundancy.
PROFILES = {"breast-cancer": ("weka/breast.cancer", 0.27, 0.1), "wine": ("weka/wine", 0.04, 0.7)}
PAPER_SETS = 120
SHUFFLES = 20
# The paper's wins, ties and losses of its predicted k, on sets that it does not list.
RIVALS = {"cluster-k": "10/0/4", "local-k": "6/0/4", "natural": "none", "hassanat": "5/2/5"}
PREDICTED = "predicted k"
CLUSTER_SIZE = 5
MOST_ROWS = 1000


def cut_at_ten(X: pd.DataFrame, y: pd.Series, seed: int) -> FloatArray:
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


def predicted_ks(sets: Sequence[MetaExample]) -> dict[str, int]:
    """The k of each set by its name, from the paper's forest trained without the set's family."""
    ks: dict[str, int] = {}
    for held in family_folds(sets):
        tested = [one for one in sets if one.family in held]
        model, _ = train([one for one in sets if one.family not in held], ["paper"])
        found = model.recommend(tested, "paper").tolist()
        ks.update(zip((one.name for one in tested), found, strict=True))
    return ks


def rival_accuracies(X: pd.DataFrame, y: pd.Series, predicted_k: int) -> pd.Series:
    """Accuracy in percent over ten folds. Hassanat's ensemble reaches to the root of the rows."""
    folds = Splitting(FOLDS).split(pd.factorize(y, sort=True)[0])
    ks = {"cluster-k": CLUSTER_SIZE, "hassanat": math.isqrt(len(folds[0].train))}
    trials = {PREDICTED: RuleAtKs(make_rule("knn"), [predicted_k])}
    trials |= {rule: RuleAtKs(make_rule(rule), [ks.get(rule, 1)]) for rule in RIVALS}
    sides = ([(X.iloc[rows], y.iloc[rows]) for rows in fold] for fold in folds)
    return 100 * held_out_scores(sides, trials, "minmax")["accuracy"].droplevel("k")


def rivals(folder: Path) -> Tables:
    """The predicted k against rules that need none, on each family's first small data set."""
    sets = load_meta_model().sets
    ks = predicted_ks(sets)
    firsts = {one.family: one.name for one in reversed(sets) if one.rows <= MOST_ROWS}
    rows = {
        name: rival_accuracies(*corpus_table(folder, name.removesuffix(".arff")), ks[name])
        for name in sorted(firsts.values())
    }
    accuracy = pd.DataFrame(rows).T.rename_axis("dataset")
    pairs = wilcoxon_tests(PREDICTED, accuracy)
    pairs.insert(0, "published", pd.Series(RIVALS))
    return {
        "Accuracy %": accuracy.assign(k=pd.Series(ks)),
        "Wins, ties and losses of the predicted k": pairs,
    }


if __name__ == "__main__":
    run(__doc__, {"profiles": profiles, "pred": pred, "rivals": rivals})
