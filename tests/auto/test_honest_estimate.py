"""No choice is scored on the rows that made it, and the final models see every row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNRegressor, RefitWarning
from knn_dask.auto import baseline
from knn_dask.auto.selection import Blend
from knn_dask.engine.statistics import HeldOut
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation.estimate import calibrate
from knn_dask.validation.scoring import N_SELECTION_FOLDS

N_ROWS = 500
TARGET = ClassificationTarget(np.arange(2), np.ones(2))


def held_out(*candidates):
    """Answers for two classes, and labels that are drawn from the first candidate's."""
    random = np.random.default_rng(0)
    shares = random.random((N_ROWS, *candidates))
    labels = random.random(N_ROWS) < shares.reshape(N_ROWS, -1)[:, 0]
    answers = np.stack([1 - shares, shares], axis=-1)
    return HeldOut(np.arange(N_ROWS), labels.astype(np.int64), answers, np.ones(N_ROWS))


def blended(rows):
    return Blend.from_views(
        [(rows, np.arange(3))], TARGET, min_gain=0, single=False
    ).cross_validated()


def calibrated(rows):
    return calibrate(rows, np.ones(N_ROWS))[1]


@pytest.mark.parametrize(("answer", "rows"), [(blended, held_out(3)), (calibrated, held_out())])
@pytest.mark.parametrize("part", [0, N_SELECTION_FOLDS - 1])
def test_a_rows_label_has_no_effect_on_its_own_held_out_answer(answer, rows, part):
    in_part = np.arange(N_ROWS) % N_SELECTION_FOLDS == part
    flipped = replace(rows, labels=np.where(in_part, 1 - rows.labels, rows.labels))
    before, after = answer(rows), answer(flipped)
    np.testing.assert_allclose(after[in_part], before[in_part], atol=1e-9)
    assert np.abs(after - before)[~in_part].max() > 0.01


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
