"""Training the meta-models, and scoring them on families that they have not seen."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.metamodel.data import FOLDS, K_MAX, PastSet, family_weights, feature_matrix
from knn_dask.metamodel.features import PAPER_FEATURES
from knn_dask.metamodel.forest import Forest
from knn_dask.metamodel.model import METHODS, MetaModel, capped_regrets

PRED_THRESHOLDS = (1, 2, 4, 5)
TREES = 100
Importances = dict[str, dict[str, float]]


def train(
    sets: Sequence[PastSet], methods: Sequence[str] = METHODS
) -> tuple[MetaModel, Importances]:
    """The meta-model, and for each method its features by falling importance."""
    features, forests, importances = {}, {}, {}
    for method in methods:
        features[method], fitted = _fit_curve(sets) if method == "curve" else _fit_paper(sets)
        forests[method] = Forest.from_sklearn(fitted)
        pairs = zip(features[method], fitted.feature_importances_.tolist(), strict=True)
        importances[method] = dict(sorted(pairs, key=lambda pair: -pair[1]))
    return MetaModel(list(sets), features, forests), importances


def _fit_curve(sets: Sequence[PastSet]) -> tuple[list[str], Any]:
    """Regret at every k. No bootstrap, which `Forest.shares` relies on."""
    names = list(sets[0].features)
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=3, max_features=0.5, random_state=0)
    return names, forest.fit(
        feature_matrix(sets, names), capped_regrets(sets), family_weights(sets)
    )


def _fit_paper(sets: Sequence[PastSet]) -> tuple[list[str], Any]:
    """The paper's random forest, on the logarithm of the best k."""
    names = list(PAPER_FEATURES)
    forest = RandomForestRegressor(TREES, min_samples_leaf=3, max_features=0.5, random_state=0)
    return names, forest.fit(feature_matrix(sets, names), np.log([one.best_k for one in sets]))


def held_out_regrets(sets: Sequence[PastSet]) -> dict[str, FloatArray]:
    """Each set's regret under each way of choosing k; nothing if there is only one family."""
    if len({one.family for one in sets}) < 2:
        return {}
    chosen = {method: np.zeros(len(sets), np.int64) for method in METHODS}
    for held in family_folds(sets):
        tested = [place for place, one in enumerate(sets) if one.family in held]
        model, _ = train([one for one in sets if one.family not in held])
        for method in METHODS:
            chosen[method][tested] = model.recommend([sets[place] for place in tested], method)
    chosen["k=1"], chosen["k=5"] = np.full(len(sets), 1), np.full(len(sets), 5)
    chosen["sqrt(n)"] = np.sqrt([one.rows for one in sets]).astype(np.int64)
    return {method: _regrets(sets, ks) for method, ks in chosen.items()}


def summarise(regrets: FloatArray) -> dict[str, float]:
    """Eq. 3 and 4 of the complexity paper: mean regret in points, and PRED(t) as a share."""
    # Rounded, so that a regret of exactly t points is never under t by floating-point luck.
    shares = {f"pred_{t}": float(np.mean(regrets.round(9) < t)) for t in PRED_THRESHOLDS}
    return {"regret": float(regrets.mean()), **shares}


def compare(old: Sequence[PastSet], new: Sequence[PastSet]) -> tuple[float, float] | None:
    """The mean regret after training on `old` and on `new`, over the same held-out families.

    The sets of both are tested, so a corpus cannot look better by losing its hard tables.
    None if no family leaves both with something to learn from.
    """
    tests = list({one.key: one for one in [*old, *new]}.values())
    regrets: tuple[list[float], list[float]] = [], []
    for held in family_folds(tests):
        tested = [one for one in tests if one.family in held]
        # A table may have changed its family, or its content, from one side to the other.
        marks = {mark for one in tested for mark in (one.key, (one.name, one.shipped))}
        sides = [
            [s for s in side if s.family not in held and not {s.key, (s.name, s.shipped)} & marks]
            for side in (old, new)
        ]
        if all(sides):
            for side, found in zip(sides, regrets, strict=True):
                model, _ = train(side, ["curve"])
                found.extend(_regrets(tested, model.recommend(tested, "curve")))
    return (float(np.mean(regrets[0])), float(np.mean(regrets[1]))) if regrets[0] else None


def family_folds(sets: Sequence[PastSet]) -> Iterator[set[str]]:
    families = sorted({one.family for one in sets})
    order = np.random.default_rng(0).permutation(len(families))
    for fold in range(min(FOLDS, len(families))):
        yield {families[place] for place in order[fold::FOLDS]}


def _regrets(sets: Sequence[PastSet], ks: IntArray) -> FloatArray:
    return np.array([one.regret[min(k, K_MAX) - 1] for one, k in zip(sets, ks, strict=True)])
