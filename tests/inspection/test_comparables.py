from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, InputError, KNNRegressor
from tests.inspection.tables import houses, with_rule

X, y = houses(0, 1200)
NEW = houses(1, 30)[0]


@pytest.fixture(scope="module")
def regressor():
    return with_rule(AutoKNNRegressor().fit(X, y), strength=0.8)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_the_rows_add_up_to_the_answer_with_weights_duplicates_and_ties(task, single, sharded):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 6, (900, 3)), columns=list("abc"))
    labels = (table["a"] * table["b"] + random.normal(0, 2, 900)).to_numpy(copy=True)
    if task == "classes":
        labels = np.digitize(labels, [3, 12])
        model = AutoKNNClassifier(single=single, class_weight={0: 1, 1: 3, 2: 0.5})
    else:
        labels[5] = 1e6  # which is clipped, but still shown as it is
        model = AutoKNNRegressor(single=single)
    given = dd.from_pandas(table, npartitions=3) if sharded else table
    model.fit(given, labels, sample_weight=random.integers(1, 4, 900))
    assert bool(model.model_.baseline.models) != single
    model = with_rule(model, strength=0.7, trust=0.5)
    new = pd.concat([table[:10], table[:10] + 0.5], ignore_index=True)

    lines = model.explain(new, n_rows=10**9)

    terms = lines["weight"] * (lines["adjusted"] - lines["baseline"])
    first = lines.groupby("query").first()
    expected = model.predict_proba(new).max(axis=1) if task == "classes" else model.predict(new)
    np.testing.assert_allclose(first["answer"], expected, rtol=0, atol=1e-9)
    total = first["baseline"] + terms.groupby(lines["query"]).sum()
    np.testing.assert_allclose(total, expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(lines["label"], labels[lines["row"]])
    assert (lines["adjusted_for"] == "").all() == single


def test_a_label_is_adjusted_for_the_column_that_differs(regressor):
    nearest = regressor.explain(NEW, n_rows=1)
    new = X.iloc[nearest["row"]].reset_index(drop=True)
    new["area"] += np.where(new["area"] < 100, 8, -8)
    lines = regressor.explain(new, n_rows=16)
    own = lines[lines["row"] == nearest["row"][lines["query"]].to_numpy()]
    assert len(own) > 5
    names, amounts = own["adjusted_for"].str.split(expand=True).to_numpy().T
    assert set(names) == {"area"}
    own_baseline = regressor.explain(X.iloc[own["row"]], n_rows=1)["baseline"].to_numpy()
    np.testing.assert_allclose(amounts.astype(float), own["baseline"] - own_baseline, rtol=1e-3)


def test_rows_without_weight_are_the_nearest(regressor):
    model = with_rule(regressor, strength=0.0, trust=0.0)
    lines = model.explain(NEW)
    distances, rows = model.kneighbors(NEW)
    assert not lines["weight"].any()
    np.testing.assert_array_equal(lines["answer"], lines["baseline"])
    np.testing.assert_array_equal(lines["row"], rows.ravel())
    np.testing.assert_allclose(lines["distance"], distances.ravel())


def test_near_in_follows_the_distance_and_not_the_importances(regressor):
    model = with_rule(regressor)
    model.model_ = replace(model.model_, distance_shares=np.array([0, 0, 1.0, 0]))
    assert set(model.explain(NEW)["near_in"]) - {""} == {"north"}


def test_a_single_rule_has_no_baseline_to_show():
    lines = KNNRegressor(3).fit(X, y).explain(NEW)
    assert not {"answer", "baseline", "adjusted", "adjusted_for"} & set(lines)


def test_no_queries_give_the_same_columns(regressor):
    assert list(regressor.explain(NEW[:0])) == list(regressor.explain(NEW[:1]))


def test_kneighbors_of_the_automatic_rule(regressor):
    distances, rows = regressor.kneighbors()
    with_own_distances, with_own = regressor.kneighbors(X, 6)
    np.testing.assert_array_equal(with_own[:, 0], np.arange(len(X)))
    np.testing.assert_array_equal(rows, with_own[:, 1:])
    np.testing.assert_allclose(distances, with_own_distances[:, 1:])
    lazy = regressor.kneighbors(dd.from_pandas(X, npartitions=2), 6, return_distance=False)
    np.testing.assert_array_equal(lazy.compute(), with_own)
    tiny = AutoKNNRegressor().fit(X[:3], y[:3])
    assert tiny.kneighbors(NEW)[1].shape == (len(NEW), 3)
    with pytest.raises(InputError, match="only 3 training rows"):
        tiny.kneighbors(NEW, 4)
