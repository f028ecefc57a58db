"""No choice is scored on the rows that made it, and the final models see every row."""

import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, RefitWarning
from knn_dask.auto import baseline
from knn_dask.auto.held_out import FoldAnswerer, HeldOutNeighbors
from knn_dask.auto.selection import ScoredRows, Selector, WeightGrid
from knn_dask.validation.scoring import N_SELECTION_FOLDS


@pytest.mark.parametrize("part", [0, N_SELECTION_FOLDS - 1])
def test_a_rows_label_has_no_part_in_choosing_its_own_weights(part):
    rng, n_rows = np.random.default_rng(0), 500
    residual = rng.normal(size=(n_rows, 1))
    neighbors = HeldOutNeighbors(
        distance=np.sort(rng.random((n_rows, 16)), axis=1),
        scale=1.0,
        mass=np.ones((n_rows, 16)),
        correction=residual[:, None] + 4 * rng.normal(size=(n_rows, 16, 1)),
    )
    parts = np.arange(n_rows) % N_SELECTION_FOLDS

    def corrections(residual):
        rows = ScoredRows(0 * residual, residual, 1.0, np.ones(n_rows), parts)
        grid = WeightGrid.score(neighbors, rows, has_models=True)
        return Selector(rows, [neighbors], [grid], has_models=True, max_strength=1).cross_validated

    in_part = parts == part
    before, after = corrections(residual), corrections(np.where(in_part[:, None], 0, residual))
    np.testing.assert_allclose(after[in_part], before[in_part], atol=1e-9)
    assert np.abs(after - before)[~in_part].max() > 0.01


def test_a_distance_is_not_scored_on_the_rows_that_it_was_learned_from():
    rng = np.random.default_rng(0)
    fits = [
        AutoKNNClassifier(single=True).fit(rng.normal(size=(100, 60)), np.arange(100) % 2)
        for _ in range(4)
    ]
    assert np.mean([model.expected_accuracy_ for model in fits]) < 0.68  # with a leak, over 0.85


def test_a_duplicates_baseline_has_not_seen_the_record_either():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    y = X[:, 0] + rng.normal(size=200)
    model = AutoKNNRegressor(effort="quick").fit(np.tile(X, (2, 1)), np.tile(y, 2)).model_
    first, second = np.split(model.rows.collected().baseline, 2)
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_importances_come_from_the_models_that_did_not_see_each_row(monkeypatch):
    unshuffled = []
    answer = FoldAnswerer.answers

    def recording(self, queries):
        unshuffled.append(queries[(queries.values == X[queries.number]).all(axis=1)])
        return answer(self, queries)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    monkeypatch.setattr(FoldAnswerer, "answers", recording)
    model = AutoKNNRegressor(effort="quick").fit(X, X[:, 0] + rng.normal(size=200))
    assert model.feature_importances_.argmax() == 0
    (queries,) = unshuffled
    out_of_fold = model.model_.rows.collected().baseline
    assert len(queries) >= len(X)
    np.testing.assert_allclose(queries.baseline, out_of_fold[queries.number], atol=1e-5)


def test_the_final_models_of_a_timed_table_learn_from_the_latest_rows_too(monkeypatch):
    sizes = []
    learn = baseline.fit_ensemble

    def counting(training, *plan):
        sizes.append(len(training.fold))
        return learn(training, *plan)

    monkeypatch.setattr(baseline, "fit_ensemble", counting)
    X = np.random.default_rng(0).normal(size=(200, 3))
    AutoKNNRegressor().fit(X, X[:, 0] * X[:, 1], time=np.arange(200))
    assert sizes == [110, 200]


def test_many_rows_of_a_new_category_make_a_refit_due():
    def table(rows, shops):
        random = np.random.default_rng(rows)
        X = pd.DataFrame({"x": random.normal(size=rows), "shop": random.choice(shops, rows)})
        return X, X["x"] ** 2 + random.normal(size=rows)

    model = AutoKNNRegressor().fit(*table(300, ["a", "b"]))
    assert not model.update(*table(20, ["a", "b"])).refit_due_
    with pytest.warns(RefitWarning, match="new categories of 'shop'"):
        model.update(*table(30, ["a", "c"]))
