"""Train the meta-model, and cross-validate it on held-out families of data sets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.metamodel.data import FOLDS, MAX_K, MetaExample, family_weights, feature_matrix
from knn_dask.metamodel.model import METHODS, Forest, MetaModel, capped_regrets
from knn_dask.metamodel.profile import PAPER_FEATURES

PRED_THRESHOLDS = (1, 2, 4, 5)
TREES = 100
Importances = dict[str, dict[str, float]]


def train(
    sets: Sequence[MetaExample], methods: Sequence[str] = METHODS
) -> tuple[MetaModel, Importances]:
    """Return the meta-model, and each method's feature importances in descending order."""
    features, forests, importances = {}, {}, {}
    for method in methods:
        features[method] = list(sets[0].features if method == "curve" else PAPER_FEATURES)
        fitted = _fit_forest(sets, method, feature_matrix(sets, features[method]))
        forests[method] = Forest.from_sklearn(fitted)
        pairs = zip(features[method], fitted.feature_importances_.tolist(), strict=True)
        importances[method] = dict(sorted(pairs, key=lambda pair: -pair[1]))
    return MetaModel(list(sets), features, forests), importances


def _fit_forest(sets: Sequence[MetaExample], method: str, X: FloatArray) -> Any:
    settings = {"min_samples_leaf": 3, "max_features": 0.5, "random_state": 0}
    if method == "curve":
        # Extra trees do not bootstrap, which `Forest.training_weights` relies on.
        forest = ExtraTreesRegressor(TREES, **settings)
        return forest.fit(X, capped_regrets(sets), sample_weight=family_weights(sets))
    return RandomForestRegressor(TREES, **settings).fit(X, np.log([one.best_k for one in sets]))


def held_out_regrets(sets: Sequence[MetaExample]) -> dict[str, FloatArray]:
    """Return each data set's cross-validated regret, by method; nothing if there is one family."""
    if len({one.family for one in sets}) < 2:
        return {}
    chosen = {method: np.zeros(len(sets), np.int64) for method in METHODS}
    for held_out in family_folds(sets):
        tested = [index for index, one in enumerate(sets) if one.family in held_out]
        model, _ = train([one for one in sets if one.family not in held_out])
        for method in METHODS:
            chosen[method][tested] = model.recommend([sets[index] for index in tested], method)
    chosen |= {f"k={k}": np.full(len(sets), k) for k in (1, 5)}
    chosen["sqrt(n)"] = np.sqrt([one.rows for one in sets]).astype(np.int64)
    return {method: _regrets(sets, ks) for method, ks in chosen.items()}


def summarise(regrets: FloatArray) -> dict[str, float]:
    """Eq. 3 and 4 of the complexity paper: mean regret in points, and PRED(t) as a share."""
    # Rounded, so that a regret of exactly t points is never under t by floating-point luck.
    shares = {f"pred_{t}": float(np.mean(regrets.round(9) < t)) for t in PRED_THRESHOLDS}
    return {"regret": float(regrets.mean()), **shares}


def compare(old: Sequence[MetaExample], new: Sequence[MetaExample]) -> tuple[float, float] | None:
    """The mean regret after training on `old` and on `new`, over the same held-out families.

    The sets of both are tested, so a corpus cannot look better by losing its hard tables.
    None if no family leaves both with something to learn from.
    """
    tests = list({one.key: one for one in [*old, *new]}.values())
    regrets: tuple[list[float], list[float]] = [], []
    for held_out in family_folds(tests):
        tested = [one for one in tests if one.family in held_out]
        # A table may have changed its family, or its content, between `old` and `new`.
        identities = {identity for one in tested for identity in _identities(one)}
        sides = [[s for s in side if s.family not in held_out] for side in (old, new)]
        sides = [[s for s in side if not _identities(s) & identities] for side in sides]
        if all(sides):
            for side, found in zip(sides, regrets, strict=True):
                model, _ = train(side, ["curve"])
                found.extend(_regrets(tested, model.recommend(tested, "curve")))
    return (float(np.mean(regrets[0])), float(np.mean(regrets[1]))) if regrets[0] else None


def _identities(example: MetaExample) -> set[object]:
    return {example.key, (example.name, example.shipped)}


def family_folds(sets: Sequence[MetaExample]) -> Iterator[set[str]]:
    """Yield the held-out families of each fold."""
    families = sorted({one.family for one in sets})
    order = np.random.default_rng(0).permutation(len(families))
    for fold in range(min(FOLDS, len(families))):
        yield {families[index] for index in order[fold::FOLDS]}


def _regrets(sets: Sequence[MetaExample], ks: IntArray) -> FloatArray:
    return np.array([one.regret[min(k, MAX_K) - 1] for one, k in zip(sets, ks, strict=True)])
