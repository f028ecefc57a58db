"""Generated features, and their screening."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

from knn_dask import AutoKNNRegressor, load_model, save_model
from knn_dask.learners.base import Examples, SquaredLoss
from knn_dask.learners.ensembles import FoldEnsemble
from knn_dask.learners.generated import RATIO, UNSEEN, Cross, FeatureGenerator, fit_generators
from knn_dask.learners.screening import ResidualScreen
from knn_dask.learners.transform import Pipeline
from knn_dask.neighbors.layout import Layout

N_ROWS = 1500
FOLD = np.arange(N_ROWS) % 3


def cross_of(values, levels=()):
    ones = np.ones(len(values), np.float32)
    examples = Examples(values, levels, ones[:, None], ones, SquaredLoss())
    return Cross.fit(np.array([0, 1]), examples, ones > 0)


def generators(values, residuals, levels=()):
    residuals = np.float32(residuals)[:, None]
    examples = Examples(values, levels, residuals, np.ones(N_ROWS, np.float32), SquaredLoss())
    return fit_generators(examples, FOLD, ResidualScreen.from_residuals(residuals, FOLD))


def test_z_scores_against_their_definition():
    rng = np.random.default_rng(0)
    cell, fold = rng.integers(0, 7, 60), rng.integers(0, 3, 60)
    screen = ResidualScreen.from_residuals(np.float32(rng.normal(size=(60, 2))), fold)
    squares = (screen.residuals**2).sum(axis=1)
    expected = []
    for left_out in range(4):
        is_pair = (cell == cell[:, None]) & np.outer(fold != left_out, fold != left_out)
        np.fill_diagonal(is_pair, False)
        products = (screen.residuals @ screen.residuals.T)[is_pair].sum()
        expected.append(products / np.sqrt(2 * np.outer(squares, squares)[is_pair].sum() + 1))
    np.testing.assert_allclose(screen.z_scores(cell, 7), expected)


def test_finds_a_ratio_and_a_cross_among_noise():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.lognormal(size=(N_ROWS, 8)), rng.integers(0, 9, (N_ROWS, 8))])
    effects = rng.normal(size=(9, 9))[values[:, 9].astype(int), values[:, 14].astype(int)]
    residuals = np.sin(2 * np.log(values[:, 2] / values[:, 5])) + effects
    for generator in generators(values, residuals, (9,) * 8):
        assert generator.combinations[0].tolist() == [2, RATIO, 5]
        assert generator.crosses[0].columns.tolist() == [9, 14]
        assert generator(values).shape[1] == generator.layout(Layout(8, (9,) * 8)).width


def test_a_folds_rows_have_no_part_in_choosing_its_features():
    rng = np.random.default_rng(0)
    values, residuals = rng.normal(size=(N_ROWS, 8)), rng.normal(size=N_ROWS)
    changed = residuals.copy()
    changed[FOLD == 0] = rng.permutation(residuals[FOLD == 0])
    before, after = generators(values, residuals), generators(values, changed)
    np.testing.assert_array_equal(before[0].combinations[:10], after[0].combinations[:10])
    assert not np.array_equal(before[1].combinations[:10], after[1].combinations[:10])


def test_the_features_do_not_depend_on_how_screening_is_divided_into_tasks(monkeypatch):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(N_ROWS, 6)), rng.integers(0, 4, (N_ROWS, 3))])
    residuals = rng.normal(size=N_ROWS)
    in_one_task = generators(values, residuals, (4,) * 3)
    monkeypatch.setattr("knn_dask.learners.generated.SCREENED_CELLS_PER_TASK", 10 * N_ROWS)
    for one, many in zip(in_one_task, generators(values, residuals, (4,) * 3), strict=True):
        np.testing.assert_array_equal(one(values), many(values))


def test_rounding_errors_zeros_gaps_and_huge_numbers_are_harmless():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 6, (N_ROWS, 3)) / 10
    values[::7, 0] = np.nan
    generator = generators(values, rng.normal(size=N_ROWS))[0]
    np.testing.assert_allclose(generator(values + 1e-12), generator(values), atol=1e-7)
    assert not np.isinf(generator(np.full((1, 3), 1e140))).any()


def test_a_cross_tells_gaps_and_unseen_pairs_apart():
    seen = np.array([[0, 0], [1, 1], [np.nan, 1]])
    cross = cross_of(seen)
    assert cross(np.vstack([seen, [0, 1]])).ravel().tolist() == [1, 2, 3, UNSEEN]


def test_a_cross_takes_no_unseen_category_for_a_known_one():
    cross = cross_of(np.array([[2.0, 2], [3, 2]]), levels=(4, 3))
    # The codes of an unseen category, a missing one, the two known ones, and one added later.
    queries = np.column_stack([np.arange(5.0), np.full(5, 2)])
    assert cross(queries).ravel().tolist() == [UNSEEN, UNSEEN, 1, 2, UNSEEN]


def test_damaged_transforms_are_refused():
    given, cross = Layout(2), cross_of(np.eye(2))
    generator = FeatureGenerator(np.array([[0, RATIO, 1]]), np.ones((1, 2)), (cross,))
    assert generator.layout(given) == Layout(3, (3,))
    for damaged, message in [
        (replace(cross, edges=cross.edges[:1]), "edges of two columns"),
        (replace(cross, edges=(np.eye(2), np.eye(2))), "edges of two columns"),
        (replace(generator, combinations=np.array([[0, RATIO + 1, 1]])), "outside its bounds"),
        (replace(generator, crosses=(Pipeline(()),)), "numbers instead of categories"),
        (FoldEnsemble(Pipeline(()), (cross,), np.array([1e9])), "categories instead of scores"),
    ]:
        with pytest.raises(ValueError, match=message):
            damaged.layout(given)


@pytest.mark.filterwarnings("ignore::knn_dask.RefitWarning")
def test_a_model_with_generated_features_on_shards_saved_and_updated(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(1000, 3))
    y = np.sign(np.sin(6 * np.log(X[:, 0] / X[:, 1]))) + 0.1 * rng.normal(size=1000)
    model = AutoKNNRegressor().fit(da.from_array(X[:600], (250, 3)), y[:600])
    assert model.score(X[600:], y[600:]) > 0.75
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model").update(X[600:610], y[600:610])
    np.testing.assert_allclose(loaded.predict(X[700:]), model.predict(X[700:]), atol=0.2)
    assert list(loaded.contributions(X[:2]).columns[:3]) == ["x0", "x1", "x2"]
