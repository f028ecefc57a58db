"""Every method gives on a Dask collection what it gives on the same rows in memory."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from knn_dask import (
    AutoKNNRegressor,
    InputError,
    KNNClassifier,
    KNNRegressor,
    local_complexity,
    recommend_k,
    sweep_k,
)
from knn_dask.common.errors import RunError
from knn_dask.estimators.by_name import make_estimator
from knn_dask.parallel import shards
from knn_dask.parallel.collections import computed
from knn_dask.parallel.scheduler import use_scheduler
from tests import made

pytestmark = pytest.mark.filterwarnings("ignore:Dask gives the rows")

FEATURES = ["a", "b", "colour"]
ROWS = 160


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 8)), columns=list("abcdefgh"))
    return frame.assign(
        colour=rng.choice(["red", "green"], ROWS),
        label=np.where(frame["a"] + frame["b"] > 0, "high", "low"),
        amount=frame["a"] - frame["b"],
        weight=rng.choice([0, 1, 2.5], ROWS),
        shop=rng.integers(0, 20, ROWS),
        day=rng.integers(0, 30, ROWS),
        id=np.arange(ROWS),
    )


def shops():
    return dd.from_pandas(pd.DataFrame({"shop": np.arange(20), "size": np.arange(20.0)}), 3)


FRAMES = {
    "fused": lambda P: P,
    "filtered": lambda P: P[P.a > -0.5],
    "repartitioned": lambda P: P[P.c > -1].repartition(npartitions=3),
    "empty partitions": lambda P: P[(P.id >= 40) & (P.id < 120)],
    "concatenated": lambda P: dd.concat([P[P.a > 0], P[P.a < -0.5]]),
    "joined": lambda P: P.merge(shops(), on="shop"),
    "joined on disk": lambda P: P.merge(shops(), on="shop", shuffle_method="disk"),
    "broadcast join": lambda P: P.merge(shops(), on="shop", broadcast=True),
    "sorted": lambda P: P.sort_values("day"),
    "deduplicated": lambda P: P.drop_duplicates(["shop", "day"]),
}


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(table(), 4).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.fixture(params=FRAMES)
def frame(request, parquet):
    return FRAMES[request.param](parquet)


@pytest.fixture(scope="module", params=["whole", "shards"])
def models(request):
    rows = table()
    X = rows[FEATURES] if request.param == "whole" else dd.from_pandas(rows[FEATURES], 2)
    return KNNClassifier(5).fit(X, rows["label"]), KNNRegressor(5).fit(X, rows["amount"])


def answers(classifier, regressor, X):
    return [
        classifier.predict(X),
        classifier.predict_proba(X),
        classifier.decide(X, cost={"low": 3}),
        classifier.predict_set(X),
        classifier.unfamiliar(X),
        *classifier.kneighbors(X),
        regressor.predict(X),
        regressor.predict_interval(X),
    ]


def assert_same_answers(models, X, rows):
    pairs = zip(da.compute(*answers(*models, X)), answers(*models, rows), strict=True)
    for lazy, eager in pairs:
        np.testing.assert_array_equal(lazy, eager)
    for method in (models[0].explain, models[0].shifted_columns):
        pd.testing.assert_frame_equal(method(X), method(rows), check_dtype=False)


def test_answers_and_scores(models, frame):
    rows = computed(frame)
    assert sorted(rows["id"]) == sorted(frame["id"].compute())
    assert_same_answers(models, frame[FEATURES], rows[FEATURES])
    for model, target in zip(models, ["label", "amount"], strict=True):
        expected = model.score(rows, rows[target], rows["weight"])
        assert model.score(frame[FEATURES], frame[target], frame["weight"]) == expected


def test_a_frame_without_rows(models, parquet):
    empty = parquet[parquet.a > 99]
    assert_same_answers(models, empty[FEATURES], table()[FEATURES][:0])
    for refuses in (models[0].score, KNNClassifier().fit, sweep_k, recommend_k):
        with pytest.raises(InputError, match=r"no rows|0 sample"):
            refuses(empty[FEATURES], empty["label"])


def test_fitting_matches_each_row_with_its_own_values(frame):
    def fitted(rows):
        about = {"sample_weight": rows["weight"], "time": rows["day"], "ids": rows["id"]}
        return KNNRegressor(3).fit(rows[FEATURES], rows["amount"], rows["shop"], **about)

    lazy, eager = fitted(frame), fitted(frame.compute())
    queries = table()[FEATURES][::9]
    lines, expected = (model.explain(queries).drop(columns="row") for model in (lazy, eager))
    pd.testing.assert_frame_equal(lines, expected, check_dtype=False)
    assert lazy.expected_rmse_ == pytest.approx(eager.expected_rmse_)


@pytest.mark.filterwarnings("ignore:A refit is due")
def test_sweeping_recommending_and_updating(frame):
    def results(rows):
        X, y = rows[FEATURES], rows["label"]
        old = table().assign(a=lambda old: old["a"] + 0.1)
        updated = KNNClassifier(3).fit(old[FEATURES], old["label"])
        updated.update(X, y, sample_weight=rows["weight"])
        return [
            sweep_k(X, y, 5, sample_weight=rows["weight"]).scores,
            recommend_k(X, y).regret,
            np.sort(local_complexity(X, y), axis=0),
            updated.predict_proba(table()),
        ]

    for lazy, eager in zip(results(frame), results(computed(frame)), strict=True):
        np.testing.assert_allclose(lazy, eager, atol=1e-9)


@pytest.mark.parametrize("name", ["fused", "filtered", "empty partitions"])
def test_predictions_can_be_assigned_to_their_frame(models, parquet, name):
    frame = FRAMES[name](parquet)
    rows = frame.assign(predicted=models[1].predict(frame[FEATURES])).compute()
    np.testing.assert_array_equal(rows["predicted"], models[1].predict(rows))


ARRAYS = {
    "masked": lambda P, A: A[A[:, 0] > -0.5],
    "empty chunks": lambda P, A: A[(A[:, -1] >= 40) & (A[:, -1] < 120)],
    "chunks of length 0": lambda P, A: A.rechunk(((0, 100, 0, 60), -1)),
    "of a frame": lambda P, A: P[P.a > 0][["a", "b", "amount", "id"]].to_dask_array(),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_with_unknown_or_empty_chunks(parquet, name):
    whole = da.from_array(table()[["a", "b", "amount", "id"]].to_numpy(), (40, 1))
    array = ARRAYS[name](parquet, whole)
    X, y, rows = array[:, :2], array[:, 2], array.compute()
    models = KNNClassifier(3).fit(X, y > 0), KNNRegressor(3).fit(X, y)
    np.testing.assert_array_equal(models[1].predict(rows[:, :2]), rows[:, 2])
    for method in (models[0].predict_proba, models[0].predict_set, models[1].predict_interval):
        np.testing.assert_array_equal(method(X).compute(), method(rows[:, :2]))
    assert models[1].score(X, y) == 1


def test_rows_whose_order_is_not_fixed_are_never_matched_silently(models, parquet):
    joined = FRAMES["joined"](parquet)
    methods = [models[0].score, KNNClassifier().fit, models[0].update]
    for method in (*methods, sweep_k, recommend_k, local_complexity):
        with pytest.raises(InputError, match="no fixed order"):
            method(joined[FEATURES], joined["label"].compute())
    with pytest.raises(InputError, match="no fixed order"):
        KNNRegressor().fit(joined[["a", "b"]].values, joined["amount"].values)
    with pytest.warns(UserWarning, match="persist"):
        models[0].predict(joined[FEATURES])


def test_a_join_on_a_cluster(parquet):
    joined = FRAMES["joined"](parquet)
    # Not the shared cluster: Dask keeps records of tasks that it has fused in two ways.
    with use_scheduler("local", workers=2):
        model = KNNRegressor(1).fit(joined[FEATURES], joined["amount"])
        np.testing.assert_array_equal(model.predict(table()), table()["amount"])
        assert model.score(joined[FEATURES], joined["amount"]) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_estimator("fuzzy-keller", scale="rank"),
        lambda: AutoKNNRegressor(effort="quick"),
    ],
    ids=["keller", "auto"],
)
def test_a_pickle_outlives_the_cluster(cluster, make):
    X, y, queries = made.gaussian(0, rows=90)
    with Client(cluster):
        model = make().fit(da.from_array(X, (30, -1)).persist(), y)
        expected = model.predict(queries)
        pickled = pickle.dumps(model)
    copy = pickle.loads(pickled)
    np.testing.assert_array_equal(copy.predict(queries), expected)
    np.testing.assert_array_equal(copy.unfamiliar(queries), make().fit(X, y).unfamiliar(queries))
    for use in (lambda: model.kneighbors(queries), lambda: pickle.dumps(model)):
        with pytest.raises(RunError, match=r"client has closed.*save_model"):
            use()


def test_a_model_too_large_to_pickle_says_so(monkeypatch):
    X, y, _ = made.gaussian(0)
    model = KNNClassifier(3).fit(da.from_array(X, (30, -1)), y)
    monkeypatch.setattr(shards, "process_memory", lambda: 1000)
    with pytest.raises(InputError, match="use save_model"):
        pickle.dumps(model)
