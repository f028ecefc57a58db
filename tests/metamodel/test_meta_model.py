from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from knn_dask.metamodel import training as meta_training
from knn_dask.metamodel.data import MetaExample, join_families
from knn_dask.metamodel.model import Forest, load_meta_model
from knn_dask.metamodel.training import compare, held_out_regrets, summarise

RNG = np.random.default_rng(0)
X, QUERIES, WEIGHTS = RNG.normal(size=(60, 4)), RNG.normal(size=(20, 4)), RNG.random(60) + 0.1


def test_the_stored_forest_predicts_as_scikit_learn_does():
    fitted = RandomForestRegressor(10, random_state=0).fit(X, X[:, 0] * X[:, 1])
    forest = Forest.from_table(Forest.from_sklearn(fitted).to_table(), 4)
    np.testing.assert_allclose(forest.predict(QUERIES), fitted.predict(QUERIES))


def test_shares_of_the_training_curves_are_the_multi_output_prediction():
    curves = np.sin(X @ RNG.normal(size=(4, 7)))
    fitted = ExtraTreesRegressor(10, min_samples_leaf=3, random_state=0).fit(X, curves, WEIGHTS)
    shares = Forest.from_sklearn(fitted).training_weights(QUERIES, X, WEIGHTS)
    np.testing.assert_allclose(shares @ curves, fitted.predict(QUERIES))


@pytest.mark.parametrize(("feature", "right"), [(0, 0), (0, -1), (0, 3), (4, 2), (-2, 2)])
def test_a_tree_that_loops_or_leads_nowhere_is_refused(feature, right):
    nodes = {"feature": [feature, -1, -1], "right": [right, 0, 0], "tree": [0] * 3}
    with pytest.raises(ValueError, match="malformed"):
        Forest.from_table(pa.table(nodes | {"threshold": [0.0] * 3, "value": [0.0] * 3}), 4)


def test_scores_follow_the_papers_equations():
    scores = summarise(np.array([0.0, 1.5, 100 * (0.84 - 0.8), 6.5]))
    expected = {"regret": 3, "pred_1": 0.25, "pred_2": 0.5, "pred_4": 0.5, "pred_5": 0.75}
    assert scores == pytest.approx(expected)


def test_the_shipped_model_meets_its_targets_on_families_it_has_not_seen(monkeypatch):
    sets, trained_on, train = load_meta_model().sets, [], meta_training.train

    def recording(training):
        trained_on.append({one.name for one in training})
        return train(training)

    monkeypatch.setattr(meta_training, "train", recording)
    scores = {method: summarise(lost) for method, lost in held_out_regrets(sets).items()}
    assert scores["curve"]["regret"] <= 1.5 < scores["k=5"]["regret"]
    assert scores["curve"]["pred_4"] >= 0.9
    for names in trained_on:
        inside = {one.family for one in sets if one.name in names}
        assert not inside & {one.family for one in sets if one.name not in names}


def test_the_comparison_notices_meta_data_that_teaches_the_wrong_k():
    sound = [one for one in load_meta_model().sets if one.name.startswith("uci/")][:12]
    wrong = [
        replace(one, key=f"w{i}", name=f"w{i}", family="w", accuracy=[1 - a for a in one.accuracy])
        for i, one in enumerate(sound[:3])
    ]
    before, after = compare(sound, wrong)
    assert after > before + 1
    assert compare(wrong[:1], wrong) is None


def past(name, counts, columns=10, family="", shipped=False):
    accuracy = [len(name) / 100]
    return MetaExample(counts, columns, {}, accuracy, accuracy, name, name, family, shipped)


def families(own, shipped=()):
    return {one.name: one.family for one in join_families(own, shipped)}


def test_near_copies_join_one_family_and_the_shipped_name_wins():
    own = [
        past("a", [444, 239], 9),
        past("bb", [100, 50]),
        past("ccc", [99, 50]),
        past("d", [9, 9]),
    ]
    shipped = [past("wisconsin", [458, 241], family="breast", shipped=True)]
    assert families(own, shipped) == {
        "wisconsin": "breast",
        "a": "breast",
        "bb": "bb",
        "ccc": "bb",
        "d": "d",
    }


def test_a_manifest_keeps_tables_of_one_shape_apart():
    own = [past("iris", [50] * 3, family="flowers"), past("tae", [50] * 3, family="teaching")]
    assert families(own) == {"iris": "flowers", "tae": "teaching"}


def test_an_own_copy_of_a_shipped_table_counts_once():
    shipped = [past("uci/iris", [50] * 3, family="iris", shipped=True)]
    assert families([past("iris.csv", [50] * 3)], shipped) == {"iris.csv": "iris"}
