"""Every rule against values worked out independently on two 30-row sets, one full of ties."""

import json
from pathlib import Path

import numpy as np
import pytest

import knn_dask

WORKED = json.loads((Path(__file__).parents[1] / "worked_values.json").read_text())
CLASSIFIERS = {
    "knn": ("KNNClassifier", {}),
    "fuzzy": ("FuzzyKNNClassifier", {}),
    "geometric": ("GeometricFuzzyKNNClassifier", {}),
    "neutrosophic": ("NeutrosophicKNNClassifier", {"delta": 1}),
}
TRIPLE = ["truth", "indeterminacy", "falsity"]
ENTRIES = [(name, key) for name in WORKED for key in WORKED[name].keys() - {"X", "y", "queries"}]


def setting(text):
    name, value = text.split("=")
    return name, json.loads(value.lower()) if value[0] in "0TF" else value


def compute(key, X, y, queries):
    if key == "local complexity of X":
        return knn_dask.local_complexity(X, y, scale=None)
    family, *words = ["neutrosophic"] if key in TRIPLE else key.split()
    name, fixed = CLASSIFIERS[family]
    settings = dict(setting(word) for word in words if "=" in word)
    model = getattr(knn_dask, name)(5, scale=None, **fixed, **settings).fit(X, y)
    if key in TRIPLE:
        return model.triples(queries)[TRIPLE.index(key)]
    return model.memberships(queries) if "memberships" in words else model.predict_proba(queries)


@pytest.mark.parametrize(("name", "key"), sorted(ENTRIES))
def test_worked_value(name, key):
    data = WORKED[name]
    found = compute(key, data["X"], data["y"], data["queries"])
    np.testing.assert_allclose(found, data[key], rtol=0, atol=1e-7)
