import numpy as np
import pandas as pd
import pytest

from knn_dask.common.errors import InputError
from knn_dask.io import labelled as module
from knn_dask.io.labelled import read_labelled


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def sorted_by_class(n=20, **columns):
    return csv(**columns, x=np.arange(n) % 7 / 2, label=np.repeat(["a", "b"], n // 2))


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["cat", "dog"], ["cat", "dog"]),
        (["10", "-3"], [10, -3]),
        (["true", "false"], [True, False]),
        (["NA", "EU"], ["NA", "EU"]),
        (["0.5", "2"], [0.5, 2.0]),
        (["01", "1"], ["01", "1"]),
        (["+1", "-1"], ["+1", "-1"]),
        (["+", "-"], ["+", "-"]),
        (["1", "2", "3", "other"], ["1", "2", "3", "other"]),
        (["=1+1", "<b>"], ["=1+1", "<b>"]),
    ],
)
def test_labels_keep_their_type_and_spelling(write, labelled, written, labels):
    rows = [f"{i}.5,{label}" for i, label in enumerate([*written, "", "?"])]
    table = labelled(write("\n".join(["x,y", *rows])))
    assert table.y.tolist() == labels
    assert type(table.y.tolist()[0]) is type(labels[0])


def test_unlabelled_rows_are_left_out_and_counted(write, labelled):
    table = labelled(write("x,y\n" + "1.5,0\n2.5,\n3.5,NA\n4.5,1\n" * 5))
    assert list(table.rows[:4]) == [0, 3, 4, 7]
    assert list(table.X["x"][:2]) == [1.5, 4.5]
    assert "Left out 10 rows with no label." in table.notes


@pytest.mark.parametrize("ids", [range(20), range(1, 21), [f"{i * 3:03d}" for i in range(20)]])
def test_identifiers_are_left_out_unless_kept(write, labelled, ids):
    path = write(sorted_by_class(id=ids))
    table = labelled(path)
    assert list(table.X) == ["x"]
    assert any("'id'" in note and "--keep" in note for note in table.notes)
    assert list(labelled(path, keep=["ID"]).X) == ["id", "x"]


@pytest.mark.parametrize(
    "ids",
    [range(18), range(2, 22), range(0, 40, 2), [*range(19), 0], [*"abcdefghijklmnopqrs", "a"]],
)
def test_columns_that_only_resemble_identifiers_stay(write, labelled, ids):
    assert list(labelled(write(sorted_by_class(len(ids), id=ids))).X) == ["id", "x"]


def test_an_index_that_restarts_in_each_file_is_left_out(write, labelled, tmp_path):
    for name in ("a.csv", "b.csv"):
        write(sorted_by_class(12, **{"": range(12)}), name)
    assert list(labelled(tmp_path).X) == ["x"]


def test_target_and_drop_are_matched_whatever_their_case(write, labelled):
    table = labelled(write("Kind , Note,X\na,1,1.5\nb,oops,2.5\na,3,2\n"), "kind", ["NOTE"])
    assert (table.target, list(table.X)) == ("Kind", ["X"])


def test_the_default_target_is_the_last_column_that_is_not_dropped(write, labelled):
    table = labelled(write("x,y,comment\n1,a,fine\n2,b,good\n"), drop=["comment"])
    assert table.target == "y"
    assert "'y', the last column" in table.notes[0]


def test_the_proven_date_order_is_handed_on(write, labelled):
    table = labelled(write("day,y\n" + "01/02/2024,a\n" * 9 + "01/31/2024,b\n"))
    assert table.options.date_order == "mdy"
    assert table.X["day"][0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x,label\n1,a\n", {"target": "lable"}, "no column 'lable'.*did you mean 'label'"),
        ("x,label\n1,a\n", {"drop": ["z"]}, "no column 'z' .needed by --drop"),
        ("x,label\n1,a\n", {"drop": ["x"]}, "no column to learn from"),
        ("x,label\n1,a\n", {"target": "x", "drop": ["x"]}, "--drop names the target"),
        ("x,label\n", {}, "has no rows"),
        ("x,label\n1,\n2,\n", {}, "no row has a label"),
    ],
)
def test_a_table_that_cannot_be_learned_from_is_explained(write, text, arguments, message):
    with pytest.raises(InputError, match=message):
        read_labelled(write(text), **arguments)


def test_too_many_classes_are_refused(write):
    values = np.arange(module.MAX_CLASSES + 1) / 4
    with pytest.raises(InputError, match=r"regression.*--target"):
        read_labelled(write(csv(x=values, price=[f"p{v}" for v in values])))


def test_too_many_categories_are_refused(write, monkeypatch):
    monkeypatch.setattr(module, "MAX_CATEGORIES", 5)
    with pytest.raises(InputError, match=r"column 'town'.*limit of 5 categories"):
        read_labelled(write(sorted_by_class(town=list("abcdefghij") * 2)))
