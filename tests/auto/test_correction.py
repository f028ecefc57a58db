"""The rows correct the baseline where they help, and have no weight where they do not."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, load_model, save_model
from knn_dask.auto.selection import ScoredRows
from knn_dask.engine.search import LocalSearcher
from knn_dask.engine.view import View
from knn_dask.inspection.description import describe_rule
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.correction import Correction
from knn_dask.tables.targets import RegressionTarget
from tests import naive

pytestmark = pytest.mark.filterwarnings("ignore::knn_dask.RefitWarning")


def fine_map(rows, seed=0):
    """The last two of eight columns are a map that is too fine for the models."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(rows, 6)), rng.random((rows, 2))])
    return X, X[:, 0] + np.sin(40 * X[:, 6]) * np.cos(30 * X[:, 7]) + 0.3 * rng.normal(size=rows)


def linear(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, X[:, 0] + rng.normal(size=rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def rule_of(model):
    return model.model_.views[0].members[0].rule


@pytest.fixture(scope="module")
def mapped():
    return AutoKNNRegressor(effort="quick").fit(*fine_map(3000))


def test_finds_a_map_that_the_models_miss_and_says_how_much_it_helps(mapped):
    assert rmse(mapped, *fine_map(1000, seed=1)) < 0.48  # Without the map, it is over 0.58.
    assert mapped.model_.distance_shares[6:].sum() > 0.8
    assert mapped.feature_importances_[6:].min() > 0.05
    assert mapped.neighbor_gain_ > 0.15
    assert f"RMSE by {mapped.neighbor_gain_:.1%}" in describe_rule(mapped.model_)[0]


def test_shards_row_order_and_saving_change_no_answer(mapped, tmp_path):
    (X, y), (new, _) = fine_map(3000), fine_map(50, seed=1)
    order = np.random.default_rng(0).permutation(len(y))
    sharded = AutoKNNRegressor(effort="quick").fit(da.from_array(X[order], (1100, 8)), y[order])
    save_model(sharded, tmp_path / "model")
    for other in (sharded, load_model(tmp_path / "model")):
        np.testing.assert_allclose(other.predict(new), mapped.predict(new), atol=1e-9)


def test_rows_that_do_not_help_have_no_weight_and_are_not_searched(monkeypatch):
    model = AutoKNNRegressor(effort="quick").fit(*linear(1000))
    assert model.neighbor_gain_ == 0
    assert "no weight" in describe_rule(model.model_)[0]
    monkeypatch.delattr(LocalSearcher, "search")
    assert rmse(model, *linear(500, seed=1)) < 1.15


@pytest.mark.parametrize("has_classes", [True, False])
@pytest.mark.parametrize("trust", [0.0, 2.0])
def test_against_the_definition(has_classes, trust):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(150, 3)), rng.uniform(0.5, 2, 150)
    y = np.maximum(X[:, 0] + rng.normal(size=150), 0)
    if has_classes:
        y = np.minimum(y.round(), 2).astype(int)
        estimator = AutoKNNClassifier(effort="quick", class_weight={0: 1, 1: 2, 2: 3})
    else:
        estimator = AutoKNNRegressor(effort="quick")
    model = estimator.fit(X, y, sample_weight=weights).model_
    space, (member,) = model.views[0].index.space, model.views[0].members
    rule = Correction(scale=0.3, power=2, taper=1.5, shrinkage=1.5, strength=0.9, trust=trust)
    view = View.build(model.rows, model.layout, space, model.target, [replace(member, rule=rule)])
    estimator.model_ = replace(model, views=[view])

    rows = model.rows.collected()
    queries = model.baseline.attach(Rows.unlabelled(np.vstack([rng.normal(size=(9, 3)), X[:3]])))
    own, baselines = (model.baseline.decoder(one.baseline) for one in (rows, queries))
    if has_classes:
        own, baselines = (one * [1, 2, 3] / (one @ [[1], [2], [3]]) for one in (own, baselines))
        labels, mass, limits = np.eye(3)[y], weights * (1 + y), (0, 1)
    else:
        labels, mass, limits = y[:, None], weights, (0, y.max())
    differences = space.embed(queries).values[:, None] - space.embed(rows).values
    distances = np.linalg.norm(differences, 1 if space.metric.name == "manhattan" else 2, axis=2)
    expected = [
        naive.corrected(baseline, distance, labels, own, mass, limits, **vars(rule))
        for baseline, distance in zip(baselines, distances, strict=True)
    ]
    found = getattr(estimator, "predict_proba", estimator.predict)(queries.values)
    np.testing.assert_allclose(found.reshape(12, -1), expected, atol=1e-9)


def test_an_equal_row_counts_for_as_much_as_equal_rows_have_agreed():
    rng = np.random.default_rng(0)
    distinct, coins = rng.normal(size=(650, 3)), rng.random(650) < 0.5
    twins = np.vstack([distinct, distinct[:450]])
    half_flipped = coins[:450] ^ (np.arange(450) % 2 == 0)
    unrelated = AutoKNNClassifier(effort="quick").fit(twins, np.append(coins, half_flipped))
    copied = AutoKNNClassifier(effort="quick").fit(twins, np.append(coins, coins[:450]))
    assert copied.expected_accuracy_ < 0.65
    assert rule_of(unrelated).trust < 0.3
    for shift in (0, 1e-12):
        assert copied.score(distinct + shift, coins) == 1


def test_very_many_equal_rows_are_left_to_the_models():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (6000, 2)).astype(float)
    y = X @ [1, 2] + rng.normal(size=6000)
    model = AutoKNNRegressor(effort="quick").fit(X, y)
    assert len(model.model_.views[0].index.indexes.items[0].count) == 4
    np.testing.assert_allclose(model.predict([[0, 0], [1, 1]]), [0, 3], atol=0.15)


def test_update_gives_weight_to_rows_once_they_are_dense_enough():
    model = AutoKNNRegressor(effort="quick").fit(*fine_map(150))
    before = rmse(model, *fine_map(1000, seed=1))
    X, y = fine_map(4000, seed=2)
    inside = (y > model.model_.target.low) & (y < model.model_.target.high)
    model.update(X[inside], y[inside])
    assert model.model_.updates.rows  # It has not relearned.
    assert model.neighbor_gain_ > 0.15
    assert rmse(model, *fine_map(1000, seed=1)) < 0.85 * before
    assert model.unfamiliar(fine_map(1000, seed=1)[0]).mean() < 0.1


def test_update_keeps_the_weights_unless_others_are_clearly_better(mapped, tmp_path):
    save_model(mapped, tmp_path / "model")
    updated = load_model(tmp_path / "model").update(*fine_map(100, seed=2))
    assert rule_of(updated) == rule_of(mapped)


def test_pure_knn_follows_rows_that_all_tie():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (600, 2)).astype(float)
    y = X @ [1, 2] + rng.normal(size=600)
    model = AutoKNNRegressor(effort="quick", single=True).fit(X, y)
    np.testing.assert_allclose(model.predict([[0, 0], [1, 1]]), [0, 3], atol=0.4)


def test_corrections_that_remove_all_of_the_error_are_credited_with_it():
    residual = np.array([[1.0], [-1.0]])
    rows = ScoredRows(np.zeros((2, 1)), residual, 1.0, np.ones(2), np.arange(2))
    assert rows.error_cut(residual, RegressionTarget(centre=0, low=-1, high=1)) == 1


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_equal_rows_count_in_any_unit_of_the_target(unit):
    X, y = linear(300)
    twins = np.arange(450) % 300
    model = AutoKNNRegressor(effort="quick").fit(X[twins], unit * y[twins])
    assert np.abs(model.predict(X) / unit - y).mean() < 0.1
