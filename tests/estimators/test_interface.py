"""What an estimator shows of itself, and that a call which fails leaves it as it was."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, is_classifier

from knn_dask import InputError, KNNClassifier
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.view import View
from knn_dask.estimators.by_name import ESTIMATORS

REFERENCE = Path(__file__).parents[2] / "docs" / "python.md"
SCIKIT_LEARN = re.compile(r"score|set_\w+_request|set_output|get_feature_names_out")
#: The model behind every estimator is internal.
UNLISTED = {"model_"}

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X.sum(axis=1) > 0).astype(int)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_only_documented_names_are_public(name):
    estimator = ESTIMATORS[name]()
    if "effort" in estimator.get_params():
        estimator.set_params(effort="quick")
    estimator.fit(X, y if is_classifier(estimator) else X[:, 0] + X[:, 1] ** 2)
    documented = set(re.findall(r"`(\w+)[`(=]", REFERENCE.read_text(encoding="utf-8")))
    # An instance's `dir` would evaluate its properties in some releases of scikit-learn.
    names = {*dir(type(estimator)), *vars(estimator)} - set(dir(BaseEstimator))
    public = {name for name in names if name[0] != "_" and not SCIKIT_LEARN.fullmatch(name)}
    assert {"fit", "kneighbors"} <= public
    assert public - documented - UNLISTED == set()


@pytest.mark.parametrize("k", [0, -1, 2.5, None])
def test_a_bad_k_is_called_n_neighbors(k):
    with pytest.raises(InputError, match="n_neighbors must be"):
        KNNClassifier(n_neighbors=k).fit(X, y)


@pytest.mark.parametrize(("owner", "method"), [(View, "fit"), (RowIds, "from_series")])
def test_a_failed_refit_changes_nothing(owner, method, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    estimator = KNNClassifier().fit(X, y)
    before = dict(vars(estimator))
    monkeypatch.setattr(owner, method, fail)
    with pytest.raises(MemoryError):
        estimator.fit(X[:30], 1 - y[:30], ids=np.arange(30))
    assert vars(estimator).keys() == before.keys()
    assert all(vars(estimator)[name] is value for name, value in before.items())
