from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, InputError, load_model, save_model
from knn_dask.engine.baseline import Baseline, OutputDecoder
from knn_dask.inspection import walks
from knn_dask.inspection.contributions import Contributor
from knn_dask.inspection.walks import Walker, column_orders
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import RegressionTarget
from tests.inspection.tables import houses, with_rule
from tests.naive_shapley import shapley_values

X, y = houses(0, 1200)
NEW = houses(1, 40)[0]
GRADES = pd.cut(y, [0, 250, 350, 480, 1000], labels=list("abcd")).astype(str)
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def regressor():
    return with_rule(AutoKNNRegressor().fit(X, y), strength=0.8)


@pytest.fixture(scope="module")
def classifier():
    return with_rule(AutoKNNClassifier().fit(X, GRADES), strength=0.8)


@pytest.fixture(params=["regressor", "classifier"])
def model(request):
    return request.getfixturevalue(request.param)


def answers(model, table):
    is_classifier = hasattr(model, "predict_proba")
    return model.predict_proba(table).max(axis=1) if is_classifier else model.predict(table)


def test_a_walk_and_its_reverse_are_exact_for_pairwise_interactions():
    def function(values):
        return values[:, 0] * values[:, 1] + np.sin(values[:, 2]) * values[:, 0] + values[:, 3] ** 2

    starts, ends = np.random.default_rng(0).integers(0, 3, (2, 12, 5)).astype(float)
    decoder = OutputDecoder(np.zeros(1, int), np.ones(1), np.zeros(1))
    baseline = Baseline([lambda values: function(values)[:, None]], decoder)
    walker = Walker(Schema.fit([Schema.survey(starts)]), baseline, RegressionTarget(0.0))
    effects = walker.effects(starts, ends, column_orders(12, 5))[..., 0]
    exact = [
        shapley_values(function, end, start[None], np.ones(1))
        for start, end in zip(starts, ends, strict=True)
    ]
    np.testing.assert_allclose(effects, exact, atol=1e-12)


def test_each_row_adds_up_to_its_answer(model):
    new = NEW.assign(kind=["yacht", None, *NEW["kind"][2:]], area=NEW["area"].mask(NEW.index == 5))
    parts = model.contributions(new.set_axis(new.index + 100).iloc[:, ::-1])
    assert list(parts) == [*X, "base_value", "neighbors"]
    assert list(parts.index) == list(new.index + 100)
    assert parts["neighbors"].any()
    np.testing.assert_allclose(parts.sum(axis=1), answers(model, new), rtol=0, atol=1e-9)


def test_they_are_near_the_exact_shapley_values(model):
    contributor = Contributor.from_model(model.model_)
    walker, background = contributor.walker, contributor.background
    elements = np.zeros(len(NEW), int)
    if hasattr(model, "predict_proba"):
        elements = model.predict_proba(NEW).argmax(axis=1)
    exact = [
        shapley_values(
            lambda values, element=element: walker.answers(values)[:, element],
            query,
            background.candidates[background.chosen[element]],
            background.weights[element],
        )
        for query, element in zip(walker.schema.encode(NEW), elements, strict=True)
    ]
    estimated = model.contributions(NEW)[list(X)].to_numpy()
    assert np.corrcoef(estimated.ravel(), np.ravel(exact))[0, 1] > 0.98


def test_the_base_value_is_the_mean_baseline_even_of_a_rare_class(model):
    contributor = Contributor.from_model(model.model_)
    baselines = contributor.walker.answers(model.model_.schema.encode(X))
    error = np.abs(contributor.background.base_values - baselines.mean(axis=0))
    assert (error < 0.05 * baselines.std(axis=0)).all()


def test_a_rows_result_ignores_its_block(model, monkeypatch):
    whole = model.contributions(NEW)
    pd.testing.assert_frame_equal(model.contributions(NEW[7:8]), whole[7:8], check_exact=True)
    monkeypatch.setattr(walks, "MAX_WALKED_ROWS", 16)
    monkeypatch.setattr(walks, "MAX_BATCH_CELLS", 300)
    pd.testing.assert_frame_equal(model.contributions(NEW), whole, check_exact=True)
    assert model.contributions(NEW[:0]).shape == (0, 6)


def test_order_shards_and_saving_change_nothing(tmp_path):
    model = AutoKNNRegressor(effort="quick")
    expected = model.fit(X, y).contributions(NEW)
    shuffled = X.sample(frac=1, random_state=0)
    labels, shuffled = y[shuffled.index].to_numpy(), shuffled.reset_index(drop=True)
    save_model(model.fit(dd.from_pandas(shuffled, npartitions=3), labels), tmp_path)
    found = load_model(tmp_path).contributions(dd.from_pandas(NEW, npartitions=2))
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_the_background_follows_a_refit():
    model = AutoKNNRegressor(effort="quick").fit(X, y)
    before = model.contributions(NEW)["base_value"][0]
    after = model.fit(X, y + 1000).contributions(NEW)["base_value"][0]
    assert after - before == pytest.approx(1000, abs=10)


def test_with_a_constant_baseline_the_neighbours_have_it_all():
    names = ["neighbors", "base_value", "input_neighbors", "kind"]
    model = AutoKNNRegressor(single=True).fit(X[:200].set_axis(names, axis=1), y[:200])
    new = NEW.set_axis(names, axis=1)
    parts = model.contributions(new)
    assert list(parts)[:4] == ["input_input_neighbors", "input_base_value", *names[2:]]
    assert not parts.iloc[:, :4].any(axis=None)
    np.testing.assert_allclose(parts["base_value"], y[:200].mean())
    np.testing.assert_allclose(parts["base_value"] + parts["neighbors"], model.predict(new))


@pytest.mark.parametrize("folder", ["format-1/auto", "format-2/auto-trees"])
def test_a_model_of_an_earlier_release_asks_for_a_refit(folder):
    model = load_model(STORED / folder)
    with pytest.raises(InputError, match=r"knn-dask 0\.1 or 0\.2\. Refit"):
        model.contributions(NEW)
