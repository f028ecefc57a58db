"""No file and no identified row is added twice, and targets keep their unit."""

import gzip
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest

from knn_dask import InputError, KNNClassifier, KNNRegressor, load_model, read_table, save_model
from knn_dask.tables.files.table import table_sources
from tests.inspection.tables import loans, prices

X, y = loans(0, 400)
TABLE = X.join(y)
TRAIN, A, B, C = TABLE[:300], TABLE[300:320], TABLE[320:340], TABLE[340:360]
SHARDINGS = pytest.mark.parametrize("sharding", [(), ("--shard-rows", 120)])

pytestmark = pytest.mark.filterwarnings("ignore:A refit is due")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, *tables):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.concat(tables).to_csv(path, index=False)
    return path


@pytest.fixture
def added(cli):
    return lambda *paths: cli("update", "m", *paths, "--json").json["added_rows"]


@SHARDINGS
def test_a_growing_folder_adds_each_file_once(cli, added, sharding):
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3, *sharding)
    for name, rows in {"b": A, "c": B, "a": C}.items():
        write(f"inbox/{name}.csv", rows)
        assert added("inbox") == 20
    Path("renamed.csv.gz").write_bytes(gzip.compress(Path("inbox/b.csv").read_bytes()))
    again = cli("update", "m", "renamed.csv.gz", "train.csv", "--json")
    assert again.json["skipped_files"] == ["renamed.csv.gz", "train.csv"]
    assert "Skipped 'renamed.csv.gz', 'train.csv'" in again.err
    assert again.json["rows"] == 360


def test_copies_in_one_call_and_in_other_formats_are_skipped(cli, added):
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3)
    A.to_parquet("a.parquet")
    assert added(write("a.csv", A), write("copy.csv", A), "a.parquet") == 20
    assert added(write("sorted.csv", TRAIN.sort_values("debt")[TRAIN.columns[::-1]])) == 0


@SHARDINGS
def test_a_grown_file_adds_only_its_new_rows(cli, added, sharding):
    unlabelled = C[:3].assign(outcome=None)
    write("logs/1.csv", TRAIN[:200], unlabelled)
    write("logs/2.csv", TRAIN[200:], unlabelled)
    cli("fit", "logs", "--model", "m", "-k", 3, *sharding)
    write("logs/2.csv", TRAIN[200:], unlabelled, A[:2].assign(outcome="a new class"))
    assert added("logs") == 2
    write("logs/2.csv", TRAIN[200:], unlabelled, A[:2].assign(outcome="a new class"), B)
    done = cli("update", "m", "logs", "--json").json
    assert (done["added_rows"], done["skipped_rows"]) == (20, 102)
    assert added(write("newest-first.csv", C, TRAIN[:200])) == 20


def test_repeats_without_identifiers_are_added(cli, added):
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3)
    assert added(write("repeats.csv", TRAIN[:20], A, A)) == 60


def test_equal_bytes_in_another_partition_are_other_rows(cli, added):
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3)
    for purpose in ("car", "home"):
        write(f"inbox/purpose={purpose}/part.csv", A.drop(columns="purpose"))
        assert added("inbox") == 20


@SHARDINGS
def test_a_row_with_a_known_identifier_and_cells_is_skipped(cli, sharding):
    table = TABLE.assign(loan=[f"L{row}" for row in range(400)])[["loan", *TABLE.columns]]
    cli("fit", write("train.csv", table[:300]), "--model", "m", "-k", 3, "--id", "loan", *sharding)
    changed, renamed = table[:1].assign(debt=0.5), table[1:2].assign(loan="other")
    write("new.csv", table[290:310], table[305:315], changed, renamed)
    done = cli("update", "m", "new.csv", "--json")
    assert (done.json["added_rows"], done.json["skipped_rows"]) == (17, 15)
    assert "Skipped 15 rows whose identifier" in done.err
    lines = load_model("m").explain(table[300:315], 1)
    assert list(lines["id"]) == [f"L{row}" for row in lines["row"]] == list(table["loan"][300:315])


@pytest.mark.parametrize("shards", [0, 3])
def test_python_skips_known_identifiers_only(shards):
    training = dd.from_pandas(X[:300], npartitions=shards) if shards else X[:300]
    save_model(KNNClassifier(3).fit(training, y[:300], ids=range(300)), "m")
    model = load_model("m")
    for ids in (range(290, 310), list(map(str, range(290, 310)))):
        with pytest.warns(UserWarning, match="Skipped [12]0 rows"):
            model.update(X[290:310], y[290:310], ids=ids)
        assert model.model_.n_rows == 310
    assert model.update(X[:5], y[:5], ids=[None] * 5).model_.n_rows == 315
    assert model.update(X[:5], y[:5]).model_.n_rows == 320


def test_a_model_that_knows_no_files_recognises_their_rows(cli, added):
    model = KNNClassifier(3).fit(X[:300], y[:300]).update(X[300:320], y[300:320])
    save_model(model, "m")
    paths = write("train.csv", TRAIN), write("grown.csv", A, B)
    assert added(*paths, "--target", "outcome") == 20


def test_the_digests_of_format_2_still_count(cli, added):
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3)
    write("inbox/1.csv", A[:2])
    write("inbox/2.csv", B[:2])
    content = b"".join(s.url.encode() + Path(s.path).read_bytes() for s in table_sources("inbox"))
    model = load_model("m")
    additions = replace(model.model_.updates, digests=(hashlib.sha256(content).hexdigest(),))
    model.model_ = replace(model.model_, updates=additions)
    save_model(model, "m")
    write("inbox/3.csv", C)
    assert (added("inbox"), added("inbox")) == (20, 0)


def test_the_rows_of_a_stored_model_are_not_added_again(added):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-2/neutrosophic-updated", "m")
    estimator = load_model("m")
    model = estimator.model_
    rows = model.rows.collected()[-15:]
    table = model.schema.decode(rows.values).assign(label=model.target.decode(rows.label))
    for column in filter(None, [model.origin.weights]):
        table[column] = 1
    assert added(write("again.csv", table), "--target", "label") == 0


def priced(path, seed, spelling):
    X, y = prices(seed, 60)
    return write(path, X.assign(price=[spelling.format(price + 20) for price in y]))


@pytest.mark.parametrize(
    ("trained", "same", "other"),
    [("${:.2f}", "{:.2f}", "€{:.2f}"), ("{:.2f} kg", "{:.1f}kg", "{:.2f} lb"), ("{}", "{}", "{}%")],
)
def test_targets_in_another_unit_are_refused(cli, added, trained, same, other):
    cli("fit", priced("train.csv", 0, trained), "--model", "m", "-k", 3)
    assert added(priced("same.csv", 1, same)) == 60
    priced("other.csv", 2, other)
    for command in (["update", "m", "other.csv"], ["predict", "m", "other.csv", "--out", "out"]):
        assert "unit" in cli(*command, status=2).err
    table = read_table("other.csv")
    with pytest.raises(InputError, match="convert it"):
        load_model("m").update(table, table["price"])


def test_the_first_currency_that_a_model_meets_is_kept(cli, added):
    cli("fit", priced("train.csv", 0, "{:.2f}"), "--model", "m", "-k", 3)
    dollars, euros = priced("a.csv", 1, "${:.2f}"), priced("b.csv", 2, "€{:.2f}")
    cli("update", "m", dollars, euros, status=2)
    assert added(dollars) == 60
    cli("update", "m", euros, status=2)


def test_python_keeps_the_unit_that_read_table_found():
    dollars = read_table(priced("a.csv", 1, "${:.2f}"))
    euros = read_table(priced("b.csv", 2, "€{:.2f}"))
    labels = dollars.pop("price")
    save_model(KNNRegressor(3).fit(dollars, labels), "m")
    with pytest.raises(InputError, match="'€'"):
        load_model("m").update(euros, euros["price"])
    refitted = load_model("m").fit(dollars, euros["price"])
    assert refitted.update(euros, euros["price"]).model_.n_rows == 120


@pytest.mark.parametrize("command", [("predict", "--out", "p.csv"), ("update",)])
def test_skipped_footers_of_large_and_later_files_are_noted(cli, monkeypatch, command):
    monkeypatch.setattr("knn_dask.tables.formats.delimited._SAMPLE_CHARACTERS", 100)
    cli("fit", write("train.csv", TRAIN), "--model", "m", "-k", 3)
    for name, rows in {"a": A, "b": B}.items():
        path = Path(write(f"inbox/{name}.csv", rows))
        path.write_text(f"{path.read_text()}Compiled by office {name}\n")
    first, second = cli(command[0], "m", "inbox", *command[1:], "--json").json["notes"][:2]
    assert first == "Skipped 1 row below the table, from 'Compiled by office a'."
    assert "b.csv" in second
    assert "'Compiled by office b'" in second


@pytest.mark.parametrize(
    ("clinic", "sharding"), [("{:03}", ()), ("{}/3/2023", ()), ("c{}", ("--shard-rows", 200))]
)
def test_relearning_equals_a_fit_on_all_the_files(cli, added, sharding, clinic):
    table = TABLE.assign(
        name=[f"n{row}" for row in range(400)],
        clinic=[clinic.format(1 + row % 23) for row in range(400)],
        day=[f"{1 + row * 11 % 28}/{1 + row % 12}/2024" for row in range(400)],
    )
    first, second = write("a.csv", table[:280]), write("b.csv", table[280:])
    options = ("--target", "outcome", "--rule", "knn", "--id", "name", *sharding)
    options += ("--groups", "clinic", "--time", "day")
    cli("fit", first, second, "--model", "whole", *options)
    cli("fit", first, "--model", "m", *options)
    assert cli("update", "m", second, "--json").json["refit_due"]
    result = cli("update", "m", "--relearn", "--json").json
    assert (result["relearned"], result["refit_due"], result["rows"]) == (True, [], 400)
    model, whole = load_model("m"), load_model("whole")
    assert model.model_.estimate.scores == pytest.approx(whole.model_.estimate.scores)
    queries = read_table(first)[:20]
    pd.testing.assert_frame_equal(model.explain(queries), whole.explain(queries))
    assert added(first, second) == 0


def test_relearn_with_or_without_new_rows(cli):
    table = TRAIN.assign(clinic=[row % 23 for row in range(300)])
    cli("fit", write("train.csv", table), "--model", "m", "-k", 3, "--groups", "clinic")
    assert "--relearn" in cli("update", "m", status=2).err
    result = cli("update", "m", write("a.csv", A), "--relearn", "--json").json
    assert (result["added_rows"], result["relearned"]) == (20, True)
    assert "each added row is a group" in result["notes"][0]
    assert "fitted again" in cli("update", "m", "a.csv", "--relearn").out


def test_the_automatic_rule_says_that_it_relearned(cli):
    cli("fit", priced("train.csv", 0, "{:.2f}"), "--model", "m", "--effort", "quick")
    assert not cli("update", "m", priced("same.csv", 1, "{:.2f}"), "--json").json["relearned"]
    more, labels = prices(2, 20)
    result = cli("update", "m", write("more.csv", more.assign(price=labels + 40)), "--json")
    assert result.json["relearned"]
    assert "Relearned from all 140 rows" in result.err
    assert len(load_model("m").model_.origin.files) == 3


@pytest.mark.parametrize(
    ("option", "spelling"),
    [("--groups", "{}/3/2024"), ("--groups", "{}"), ("--id", "2024-03-{:02}")],
)
def test_added_rows_keep_a_time_that_is_also_their_group_or_identifier(cli, option, spelling):
    days = [1 + row * 11 % 28 for row in range(400)]
    table = TABLE.assign(day=[spelling.format(day) for day in days])
    options = ("--target", "outcome", "-k", 3, "--time", "day", option, "day")
    cli("fit", write("a.csv", table[:280]), "--model", "m", *options)
    cli("update", "m", write("b.csv", table[280:]))
    assert load_model("m").model_.metadata.time.tolist() == days
