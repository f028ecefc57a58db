import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_limits

from knn_dask.study.baselines import BASELINES


def untidy_table(rows=160):
    random = np.random.default_rng(0)
    y = np.arange(rows) % 2
    X = pd.DataFrame(
        {
            "size": 1e6 * (y + random.normal(0, 0.3, rows)),
            "colour": pd.Categorical(np.where(y, "red", "blue")),
            "day": pd.to_datetime(100 * y + random.integers(90, size=rows), unit="D"),
            "flag": pd.array(y == 1, "boolean"),
        }
    ).mask(random.random((rows, 4)) < 0.1)
    X["colour"] = X["colour"].cat.add_categories("unseen")
    X.loc[rows - 1, "colour"] = "unseen"
    y[0] = 2
    return X.assign(constant=1.0, empty=np.nan), y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BASELINES)
def test_baselines_take_gaps_dates_new_categories_and_a_class_of_one_row(name):
    pytest.importorskip(BASELINES[name].library or "sklearn")
    X, y = untidy_table()
    with threadpool_limits(1):
        first, second = (BASELINES[name].classifier(0).fit(X[:120], y[:120]) for _ in range(2))
        assert first.score(X[120:], y[120:]) > 0.9
        proba = first.predict_proba(X[120:])
        assert proba.sum(axis=1) == pytest.approx(1)
        np.testing.assert_array_equal(proba, second.predict_proba(X[120:]))


def test_bayes_on_numbers_is_gaussian_naive_bayes():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc"))
    y = (X["a"] > 0.5).to_numpy()
    expected = GaussianNB().fit(X, y).predict_proba(X)
    assert BASELINES["bayes"].classifier(0).fit(X, y).predict_proba(X) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("name", [name for name in BASELINES if BASELINES[name].regressor])
def test_baselines_predict_numbers_from_the_same_tables(name):
    pytest.importorskip(BASELINES[name].library or "sklearn")
    X, y = untidy_table()
    prices = 1e6 + 1000 * (y == 1)
    with threadpool_limits(1):
        model = BASELINES[name].regressor(0).fit(X[:120], prices[:120])
        assert model.score(X[120:], prices[120:]) > 0.8
