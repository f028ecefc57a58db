"""What any rule gets for one file and one registry line."""

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

from knn_dask import RuleClassifier, load_model, save_model, sweep_k
from tests import made

TABLES = [made.gaussian(0, rows=90), made.lattice(1, rows=90)]


def assert_sweeps_as_separate_fits(name):
    folds = StratifiedKFold(3)
    for X, y, _ in TABLES:
        swept = sweep_k(X, y, k_max=6, cv=folds, rule=name).scores
        for k in swept.index:
            fits = RuleClassifier(name, k)
            assert swept["accuracy"][k] == pytest.approx(
                cross_val_score(fits, X, y, cv=folds).mean()
            )
            briers = cross_val_score(fits, X, y, cv=folds, scoring=brier)
            assert swept["brier"][k] == pytest.approx(briers.mean())


def brier(model, X, y):
    return ((model.predict_proba(X) - np.eye(3)[y]) ** 2).sum(axis=1).mean()


def assert_runs_on_shards(make):
    for X, y, queries in TABLES:
        whole, split = make().fit(X, y), make().fit(da.from_array(X, (25, -1)), y)
        assert split.model_.n_shards == 4
        np.testing.assert_allclose(
            split.predict_proba(queries), whole.predict_proba(queries), atol=1e-12
        )


def assert_loads_without_learning(make, folder, forbid_learning):
    X, y, queries = TABLES[0]
    models = {"whole": make().fit(X, y), "shards": make().fit(da.from_array(X, (25, -1)), y)}
    expected = {name: model.predict_proba(queries) for name, model in models.items()}
    for name, model in models.items():
        save_model(model, folder / name)
    forbid_learning()
    for name in models:
        np.testing.assert_array_equal(
            load_model(folder / name).predict_proba(queries), expected[name]
        )
