"""Unfamiliar rows and shifted columns."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, InputError, KNNClassifier, load_model, save_model
from tests.inspection.tables import loans

X, y = loans(0, 2000)
NEW = loans(1, 2000)[0]


@pytest.fixture(scope="module")
def model():
    return KNNClassifier(5).fit(X, y)


def test_fresh_rows_are_familiar_and_unshifted(model):
    assert 0 < model.unfamiliar(NEW).mean() <= 0.03
    for rows in (1, 10, 100, 2000):
        assert model.shifted_columns(NEW[:rows]).empty


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_other_units_are_found_even_where_ranks_hide_them(factor):
    model = KNNClassifier(5, scale="rank").fit(X, y)
    wrong = NEW.assign(income=NEW["income"] * factor)
    assert model.unfamiliar(wrong).mean() > 0.95
    (line,) = model.shifted_columns(wrong).itertuples()
    assert (line.column, line.outside) == ("income", len(NEW))
    assert line.trained == (X["income"].min(), X["income"].max())


def test_one_wild_training_value_hides_no_others():
    model = KNNClassifier(5).fit(X.assign(debt=X["debt"].where(X.index > 0, 1e6)), y)
    assert model.unfamiliar(NEW).mean() <= 0.03
    assert model.unfamiliar(NEW.assign(debt=NEW["debt"] * 1000)).mean() > 0.95


def test_usual_values_in_an_unusual_combination_are_unfamiliar():
    line = np.random.default_rng(0).uniform(0, 1, 300)
    model = KNNClassifier(3).fit(np.column_stack([line, line]), line > 0.5)
    assert model.unfamiliar([[0.5, 0.5], [0.2, 0.8]]).tolist() == [False, True]


def test_shifts_inside_the_range_are_found(model):
    changed = NEW.assign(debt=NEW["debt"].clip(0.01, 0.5), purpose="car", income=np.nan)
    found = model.shifted_columns(changed)
    assert set(found["column"]) == {"debt", "purpose", "income"}
    assert not found["outside"].any()


@pytest.mark.parametrize("shards", [0, 3])
def test_many_categories_shift_only_if_they_really_do(shards, tmp_path):
    towns = pd.Series(np.random.default_rng(0).integers(0, 2500, 4000)).map("t{}".format)
    training, new = X.assign(town=towns), NEW.assign(town=list(towns[2000:]))
    training = dd.from_pandas(training, npartitions=shards) if shards else training
    save_model(KNNClassifier(5).fit(training, y), tmp_path / "m")
    model = load_model(tmp_path / "m")
    for rows in (20, 200, 2000):
        assert model.shifted_columns(new[:rows]).empty
    for changed in (new["town"].where(new.index < 10, "x" + new["town"]), towns.mode()[0], None):
        assert list(model.shifted_columns(new.assign(town=changed))["column"]) == ["town"]


@pytest.mark.parametrize(
    "collapse", [{"plan": "basic"}, {"claims": 0}, {"bonus": np.nan}, {"day": pd.NaT}]
)
def test_a_column_that_collapses_is_named(collapse):
    def with_skewed_columns(table, seed):
        unusual = np.random.default_rng(seed).random((3, len(table))) < 0.06
        return table.assign(
            plan=np.where(unusual[0], "premium", "basic"),
            claims=unusual[1] * table["debt"],
            bonus=table["debt"].where(unusual[2]),
            day=pd.date_range(f"{2000 + 10 * seed}-01-01", periods=len(table)),
        )

    model = KNNClassifier(5).fit(with_skewed_columns(X, 0), y)
    new = with_skewed_columns(NEW, 1)
    assert model.shifted_columns(new).empty
    assert model.shifted_columns(new[:10].assign(plan="basic", claims=0)).empty
    assert list(model.shifted_columns(new.assign(**collapse))["column"]) == list(collapse)


def test_one_extreme_value_is_an_unfamiliar_row_and_no_shift(model):
    batch = NEW[:20].assign(income=NEW["income"].where(NEW.index > 0, 1e6))
    assert model.shifted_columns(batch).empty
    assert model.unfamiliar(batch)[0]
    assert list(model.shifted_columns(batch[:1])["column"]) == ["income"]


def test_neither_copies_nor_a_subjects_other_rows_make_new_ones_look_remote():
    twice = KNNClassifier(5).fit(pd.concat([X[:600]] * 2), pd.concat([y[:600]] * 2))
    assert twice.unfamiliar(NEW).mean() <= 0.04
    visits = pd.concat([X[:600], X[:600].assign(income=X["income"] + 1)])
    grouped = KNNClassifier(5).fit(visits, pd.concat([y[:600]] * 2), groups=visits.index)
    assert grouped.unfamiliar(NEW).mean() <= 0.04


@pytest.mark.parametrize("kind", [KNNClassifier, AutoKNNClassifier])
def test_being_later_makes_no_row_unfamiliar(kind, tmp_path):
    line = np.random.default_rng(0).uniform(0, 1, 800)
    table = pd.DataFrame({"a": line, "b": line, "day": pd.date_range("2024-01-01", periods=800)})
    labels = line > 0.5
    save_model(kind().fit(table[:390], labels[:390]), tmp_path / "m")
    model, later = load_model(tmp_path / "m"), table[390:]
    assert model.unfamiliar(later).mean() <= 0.03
    assert model.unfamiliar(later[:50].assign(a=0.1, b=0.9)).all()
    model.update(later[:60], labels[390:450])
    assert model.unfamiliar(later[60:]).mean() <= 0.03


def test_a_model_of_format_1_asks_for_a_refit():
    old = load_model(Path(__file__).parents[1] / "stored" / "format-1" / "auto")
    for method in (old.unfamiliar, old.predict_set):
        with pytest.raises(InputError, match="Refit"):
            method(None)
