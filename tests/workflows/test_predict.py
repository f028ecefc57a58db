"""What predict reads and writes, on the threaded scheduler."""

import csv

import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, load_model, read_table, save_model
from knn_dask.common.errors import InputError
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.fit import fit
from knn_dask.workflows.predict.output import OutputOptions
from knn_dask.workflows.predict.run import predict

TRAINING = "x,y,colour,label\n0,0,red,a\n1,0,red,a\n5,5,blue,b\n6,5,blue,b\n"


class Bench:
    """A model, an input and an output in one folder."""

    def __init__(self, folder):
        self.folder, self.model, self.out = folder, folder / "model", folder / "out"

    def write(self, text, name="new.csv"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
        return path

    def fit(self, text=TRAINING, k=1, task=None, **options):
        request = TableRequest(
            self.write(text, "train.csv"), options=ReadOptions(**options), task=task
        )
        fit(request, self.model, "knn", n_neighbors=k, scale=None)
        return self

    def predict(self, data, **arguments):
        path = self.write(data) if isinstance(data, str) else data
        self.done = predict(self.model, path, self.out, **arguments)
        return pd.read_parquet(self.out)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path).fit()


@pytest.mark.parametrize("rule", ["knn", "geometric-keller", "neutrosophic"])
@pytest.mark.parametrize("shard_rows", [None, 150])
def test_the_output_is_the_estimators_answer_whatever_the_chunks(
    tmp_path, samples, rule, shard_rows
):
    bench, new = Bench(tmp_path), samples.parent / "new-penguins.csv"
    settings = {"conditional": False} if rule.startswith("geometric") else {}
    request = TableRequest(samples / "penguins.csv", shard_rows=shard_rows)
    fit(request, bench.model, rule, n_neighbors=5, **settings)
    estimator, queries = load_model(bench.model), read_table(new)
    for chunk_rows in (None, 25):
        output = bench.predict(new, ids=["penguin"], chunk_rows=chunk_rows)
        probabilities = [f"proba_{label}" for label in estimator.classes_]
        assert list(output) == ["row", "penguin", "prediction", *probabilities]
        assert list(output["row"]) == list(range(69))
        assert list(output["penguin"][:2]) == ["003", "008"]
        np.testing.assert_allclose(
            output[probabilities], estimator.predict_proba(queries), atol=1e-12
        )
        assert bench.done.score.accuracy == np.mean(
            output["prediction"] == queries["species"].astype(str)
        )


def test_files_are_matched_by_name_and_numbered_as_one_input(bench):
    bench.write("Colour ;extra;Y;x\nblue;?;5,5;6\n", "new/1.csv")
    bench.write("x,y,colour\n", "new/2.csv")
    frame = pd.DataFrame({"y": [0, 5], "colour": ["red", "blue"], "x": [0, 5]})
    frame.to_parquet(bench.folder / "new/3.parquet", row_group_size=1)
    output = bench.predict(bench.folder / "new")
    assert (list(output["row"]), list(output["prediction"])) == ([0, 1, 2], ["b", "a", "b"])


@pytest.mark.parametrize(
    "labels", [["cat", "dog"], [-3, 10], [False, True], ["EU", "NA"], [0.5, 2.0]]
)
def test_predictions_have_the_labels_own_type(bench, labels):
    text = f"x,label\n0,{labels[0]}\n9,{labels[1]}\n".replace("True", "true")
    output = bench.fit(text, task="classification").predict(text)
    assert output["prediction"].tolist() == labels
    assert type(output["prediction"].tolist()[0]) is type(labels[0])
    assert list(output)[2:] == [f"proba_{label}" for label in labels]
    assert bench.done.score.accuracy == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,oops,red", "new.csv, row 9, column 'y': 'oops' is not a number"),
        ("inf,1,red", "new.csv, row 9, column 'x': 'inf' is infinite"),
        ("1,2", "new.csv, row 9, column 'colour': the row has 2 fields"),
    ],
)
def test_a_bad_row_is_named_and_the_earlier_output_stays(bench, row, message):
    good = "x,y,colour\n" + "0,0,red\n" * 7
    earlier, files = bench.predict(good), sorted(bench.folder.rglob("*"))
    with pytest.raises(InputError, match=message):
        bench.predict(f"{good}{row}\n", chunk_rows=2)
    assert pd.read_parquet(bench.out).equals(earlier)
    assert sorted(bench.folder.rglob("*")) == files


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x,colour\n0,red\n", {}, "no column 'y' .needed by the model"),
        ("0,0,red\n1,1,red\n", {}, "no header row"),
        (TRAINING, {"ids": ["name"]}, "no column 'name' .needed by --id"),
        (TRAINING, {"chunk_rows": 0}, "--chunk-rows"),
        (TRAINING, {"output_options": OutputOptions(explain=5)}, "at most the model's 4"),
        (TRAINING, {"output_options": OutputOptions(triples=True)}, "neutrosophic"),
    ],
)
def test_what_cannot_be_answered_is_explained(bench, text, arguments, message):
    with pytest.raises(InputError, match=message):
        bench.predict(text, **arguments)


def test_no_rows_give_the_full_schema(bench):
    arguments = {"ids": ["x"], "output_options": OutputOptions(abstain_below=0.1, explain=1)}
    full, empty = bench.predict(TRAINING, **arguments), bench.predict("x,y,colour\n", **arguments)
    assert len(empty) == 0
    assert empty.dtypes.equals(full.dtypes)


def test_gaps_unseen_categories_and_unknown_labels_are_counted(bench):
    rows = ["0,,green,a", "NA,0,pink,b", "5,5,?,b", "5,5,green,c", "0,0, red ,"]
    bench.predict("\n".join(["x,y,colour,label", *rows]), chunk_rows=2)
    done = bench.done
    assert done.missing == {"x": 1, "y": 1, "colour": 1}
    assert (done.unseen, done.unseen_examples) == ({"colour": 3}, {"colour": ["green", "pink"]})
    assert (done.score.rows, done.score.accuracy, done.score.unknown_labels) == (4, 0.5, 1)
    assert done.score.balanced_accuracy == pytest.approx((1 + 0.5 + 0) / 3)


def test_categories_are_found_however_another_program_spells_them(bench):
    X = pd.DataFrame({"code": ["1", "01", " padded", "true", "?"]})
    save_model(KNNClassifier(1).fit(X, list("abcde")), bench.model)
    output = bench.predict("code,n\n1.0,1\n01,2\npadded,3\nTRUE,4\n?,5\n")
    assert list(output["prediction"]) == list("abcde")


def test_the_model_remembers_its_gap_markers_and_date_order(bench):
    bench.fit("day,x,label\n01/31/2024,1,a\n03/01/2024,lost,b\n", missing=["lost"])
    assert list(bench.predict("day,x\n02/01/2024,lost\n")["prediction"]) == ["a"]
    proven = bench.predict("day,x\n01/03/2024,1\n31/01/2024,1\n", chunk_rows=1)
    assert list(proven["prediction"]) == ["b", "a"]


def test_a_model_without_names_takes_columns_by_position(bench):
    bench.write("0,0.5,1\n0,1.5,0\n1,8.5,9\n1,9.5,8\n", "train.csv")
    fit(TableRequest(bench.folder / "train.csv", "column_1"), bench.model, "knn", n_neighbors=1)
    assert list(bench.predict("9,9\n1.5,1\n")["prediction"]) == [1, 0]
    save_model(KNNClassifier(1).fit([[0, 0], [9, 9]], ["a", "b"]), bench.model)
    assert list(bench.predict("name,p,q\nn,9,9\n", ids=["name"])["prediction"]) == ["b"]


def test_margin_abstention_and_deciding_rows(bench):
    bench.fit("x,label\n9,\n0,a\n4,b\n", k=2)
    output_options = OutputOptions(abstain_below=0.2, explain=2)
    output = bench.predict("x,label\n1,a\n2,a\n4,a\n", output_options=output_options)
    assert list(output["margin"]) == pytest.approx([0.5, 0, 1], abs=1e-9)
    assert list(output["abstained"]) == list(output["prediction"].isna()) == [False, True, False]
    assert list(output.filter(like="neighbor").iloc[0]) == pytest.approx(
        [1, "a", 1, 0.75, "x", 2, "b", 3, 0.25, ""]
    )
    assert output.filter(like="neighbor_2").iloc[2].isna().all()  # An exact match votes alone.
    assert (bench.done.abstained, bench.done.score.rows, bench.done.score.accuracy) == (1, 2, 0.5)


def test_triples_are_the_estimators(tmp_path, samples):
    bench, iris = Bench(tmp_path), samples / "iris.csv"
    fit(TableRequest(iris), bench.model, "neutrosophic", n_neighbors=5)
    output = bench.predict(iris, output_options=OutputOptions(triples=True))
    truth, indeterminacy, falsity = load_model(bench.model).triples(read_table(iris))
    np.testing.assert_allclose(output.filter(like="truth_"), truth)
    np.testing.assert_allclose(output[["indeterminacy", "falsity"]].T, [indeterminacy, falsity])


def test_identifiers_keep_their_type_and_never_hide_a_result(bench):
    frame = pd.DataFrame({"row": [2**62 + 1], "x": [0], "y": [0], "colour": ["red"]})
    frame.to_parquet(bench.folder / "new.parquet")
    output = bench.predict(bench.folder / "new.parquet", ids=["row"])
    assert (output["row"][0], output["input_row"][0]) == (0, 2**62 + 1)


def test_formulas_are_escaped_in_csv_and_exact_in_parquet(bench):
    bench.fit("x,label\n0,=1+1\n5,-\n9,<b>\n")
    text = "id,x\n@SUM(A1),0\n-7,5\n007,9\n"
    exact = bench.predict(text, ids=["id"])
    assert exact[["id", "prediction"]].to_numpy().tolist()[0] == ["@SUM(A1)", "=1+1"]
    for _ in range(2):  # The second run replaces the file of the first.
        predict(bench.model, bench.write(text), bench.folder / "p.csv", ["id"], chunk_rows=2)
    rows = list(csv.reader((bench.folder / "p.csv").read_text().splitlines()))
    assert [row[1:3] for row in rows[1:]] == [["'@SUM(A1)", "'=1+1"], ["-7", "-"], ["007", "<b>"]]
    assert not list(bench.folder.glob(".*"))


def test_a_rerun_with_fewer_parts_leaves_exactly_its_own_rows(bench):
    assert len(bench.predict("x,y,colour\n" + "0,0,red\n" * 5, chunk_rows=1)) == 5
    assert list(bench.predict("x,y,colour\n" + "5,5,blue\n" * 2, chunk_rows=1)["prediction"]) == [
        "b",
        "b",
    ]


@pytest.mark.parametrize(
    "out",
    ["new/a.csv", "new", "new/out", "model", "model/out", ".", "mine", "mine/notes.csv", "p.xlsx"],
)
def test_inputs_and_the_users_files_are_never_replaced(bench, out):
    bench.write(TRAINING, "new/a.csv")
    bench.write("row,prediction\n", "mine/notes.csv")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in bench.folder.rglob("*")}

    before = contents()
    with pytest.raises(InputError):
        predict(bench.model, bench.folder / "new", bench.folder / out)
    assert contents() == before
