"""Numbers as targets, on the same search, spaces, shards and folders as classes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

from knn_dask import AutoKNNRegressor, InputError, KNNRegressor, load_model, save_model, sweep_k
from knn_dask.rules.vote import WEIGHTINGS
from tests import made, naive


def numeric(table, seed=0):
    X, _, queries = table
    return X, X[:, 0] ** 2 + X[:, 1] + np.random.default_rng(seed).normal(0, 0.3, len(X)), queries


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_equals_scikit_learn(weights, metric):
    X, y, queries = numeric(made.gaussian(0, rows=200))
    ours = KNNRegressor(7, weights=weights, metric=metric, scale=None).fit(X, y)
    theirs = KNeighborsRegressor(7, weights=weights, metric=metric).fit(X, y)
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))


@given(made.tables, st.integers(1, 25), st.sampled_from(list(WEIGHTINGS)))
@settings(max_examples=30)
def test_every_weighting_under_the_tie_rule(table, k, name):
    X, y, queries = numeric(table)
    expected = [
        np.average(y, weights=naive.weights(naive.distances(X, q), k, name)) for q in queries
    ]
    found = KNNRegressor(k, weights=name, scale=None).fit(X, y).predict(queries)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_kriging_follows_a_smooth_target_better_than_distance_weights():
    X = np.random.default_rng(0).uniform(size=(600, 3))
    y = np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2]
    kriged, plain = (
        KNNRegressor(weights=weights, nugget=0.05).fit(X[:300], y[:300]).score(X[300:], y[300:])
        for weights in ("kriging", "distance")
    )
    assert 1 - kriged < (1 - plain) / 2


@pytest.mark.parametrize("table", [made.gaussian(0), made.lattice(0)], ids=["gaussian", "lattice"])
def test_the_sweep_equals_separate_fits(table):
    X, y, _ = numeric(table)
    swept, alone = sweep_k(X, y, 6, cv=4).scores, sweep_k(X, y, 6, scale=None).scores
    for k in (1, 6):
        folds = KFold(4, shuffle=True, random_state=0)
        errors = cross_val_score(
            KNNRegressor(k), X, y, cv=folds, scoring="neg_root_mean_squared_error"
        )
        assert swept["rmse"][k] == pytest.approx(-errors.mean())
        predicted = cross_val_predict(KNNRegressor(k, scale=None), X, y, cv=LeaveOneOut())
        assert alone["mae"][k] == pytest.approx(metrics.mean_absolute_error(y, predicted))
        assert alone["r2"][k] == pytest.approx(metrics.r2_score(y, predicted))


@pytest.mark.parametrize(
    "make",
    [KNNRegressor, lambda: KNNRegressor(weights="kriging", scale="rank"), AutoKNNRegressor],
    ids=["knn", "kriging", "auto"],
)
def test_ignores_order_shards_and_saving(make, tmp_path):
    X, y, queries = numeric(made.lattice(0, rows=80))
    order = np.random.default_rng(1).permutation(len(X))
    model = make().fit(X, y)
    split = make().fit(da.from_array(X[order], (30, -1)), y[order])
    save_model(split, tmp_path / "model")
    for other in (split, load_model(tmp_path / "model")):
        np.testing.assert_allclose(other.predict(queries), model.predict(queries), atol=1e-8)
        assert other.expected_rmse_ == pytest.approx(model.expected_rmse_)
    assert model.predict(da.from_array(queries)).compute().shape == (len(queries),)


def test_the_explanation_is_the_prediction():
    X, y, queries = numeric(made.lattice(0))
    model = KNNRegressor(6).fit(X, y)
    lines = model.explain(queries, n_rows=len(X))
    np.testing.assert_allclose(lines["label"], y[lines["row"]])
    summed = (lines["label"] * lines["weight"]).groupby(lines["query"]).sum()
    np.testing.assert_allclose(summed, model.predict(queries))


def test_repeated_features_are_one_point_whatever_their_targets():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (20_000, 1)), rng.normal(size=20_000)
    model = KNNRegressor(5).fit(X, y)
    assert len(model.model_.views[0].index.indexes.items[0].count) == 3
    assert model.predict([[1]])[0] == pytest.approx(y[X[:, 0] == 1].mean())


@pytest.mark.parametrize("y", [[1.0, np.nan], [1.0, np.inf], ["1", "two"], [1, 1e200]])
def test_a_target_that_is_no_number_names_its_row(y):
    with pytest.raises(InputError, match="in row 1"):
        KNNRegressor(1).fit([[0], [1]], y)


def write(tmp_path, y, X):
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    steps = np.clip(X[:, 0] * 5 + rng.normal(size=1500), -12, 13).round().astype(int)
    return X, {
        "fractions": (X[:, 0].round(1), "regression"),
        "few whole values": (steps // 4, "classification"),
        "rare values": ((X[:, 0] * 1e4).astype(int), "regression"),
        "ordered values": (steps, "regression"),
        "class codes": (rng.permutation(26)[steps + 12] + 1, "classification"),
    }


@pytest.mark.parametrize("name", targets()[1])
@pytest.mark.parametrize("sharding", [[], ["--shard-rows", 700]], ids=["whole", "shards"])
def test_the_task_is_inferred_and_stated(cli, tmp_path, name, sharding):
    X, (y, task) = targets()[0], targets()[1][name]
    done = cli("sweep", write(tmp_path, y, X), "--k-max", 3, "--json", *sharding)
    assert done.json["task"] == task
    assert f"The task is {task}" in done.err


def test_fit_reports_errors_beside_the_mean_and_task_settles_it(cli, tmp_path):
    X, y, _ = made.gaussian(0)
    fit = ["fit", write(tmp_path, y, X), "--model", tmp_path / "model", "--rule", "knn"]
    assert cli(*fit, "--json").json["task"] == "classification"
    found = cli(*fit, "--task", "regression", "--json").json
    assert found["expected_mae"] <= found["expected_rmse"] < found["baseline_rmse"]
    assert found["baseline_rmse"] == pytest.approx(y.std())
    assert "Always answering the mean" in cli(*fit, "--task", "regression").out


@pytest.mark.parametrize(
    "command",
    [
        ["recommend"],
        ["profile"],
        ["sweep", "--rule", "fuzzy"],
        ["sweep", "--class-weight", "balanced"],
    ],
)
def test_what_needs_classes_says_so(cli, tmp_path, command):
    X, y, _ = numeric(made.gaussian(0))
    assert "needs classes" in cli(command[0], write(tmp_path, y, X), *command[1:], status=2).err


def test_a_study_of_numbers(cli, tmp_path):
    X, y, _ = numeric(made.gaussian(0, rows=100))
    study = ["evaluate", write(tmp_path, y, X), "--out", tmp_path / "study"]
    done = cli(*study, "--rules", "knn,dudani,sklearn-knn", "--folds", 3)
    scores = pd.read_parquet(tmp_path / "study" / "scores.parquet").query("rule == 'knn'")
    expected = cross_val_score(KNNRegressor(), X, y, cv=KFold(3, shuffle=True, random_state=0))
    np.testing.assert_allclose(scores["r2"], expected)
    assert "Always answering the mean" in done.out
    assert "RMSE" in (tmp_path / "study" / "report.html").read_text()
    assert "needs classes" in cli(*study, "--rules", "knn,bayes", status=2).err
