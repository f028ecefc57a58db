import os

import dask.bag
import numpy as np
import pandas as pd
import pytest

from knn_dask import InputError, measure_tables, sweep_k


def pair(rows):
    generator = np.random.default_rng(rows)
    X = pd.DataFrame(generator.normal(size=(rows, 2)), columns=["a", "b"])
    return X, np.where(X["a"] + generator.normal(size=rows) > 0, "yes", "no")


@pytest.mark.parametrize("where", ["threads", "client"])
def test_a_bag_of_paths_becomes_parquet_in_two_lines(tmp_path, request, no_computing, where):
    if where == "client":
        request.getfixturevalue("client")
    sizes = {str(tmp_path / f"{rows}.csv"): rows for rows in (40, 130, 60)}
    for path, rows in sizes.items():
        X, y = pair(rows)
        X.assign(label=y).to_csv(path, index=False)
    with no_computing():
        records = measure_tables(dask.bag.from_sequence(sizes, npartitions=2))
    records.to_dataframe().to_parquet(tmp_path / "meta")
    stored = pd.read_parquet(tmp_path / "meta").set_index("name")
    assert stored["rows"].to_dict() == sizes
    for path, rows in sizes.items():
        expected = sweep_k(*pair(rows), cv=10).scores["accuracy"].to_numpy()
        curve = stored.loc[path].filter(like="curve_").dropna()
        assert curve.tolist() == pytest.approx(expected.tolist())
        assert stored.loc[path, "best_k"] == expected.argmax() + 1


def test_pairs_are_named_by_place_and_measured_like_files(tmp_path):
    X, y = pair(50)
    X.assign(label=y).to_parquet(tmp_path / "t.parquet")
    from_file, from_pair = measure_tables([tmp_path / "t.parquet", (X, y)]).compute()
    assert (from_file.pop("name"), from_pair.pop("name")) == (f"{tmp_path}/t.parquet", "table 1")
    assert from_file == pytest.approx(from_pair, nan_ok=True)
    in_bag = measure_tables(dask.bag.from_sequence([pair(30), pair(40)], npartitions=1))
    assert in_bag.pluck("name").compute() == ["table 0", "table 0.1"]
    assert measure_tables([]).compute() == []


@pytest.mark.parametrize(
    ("table", "message"),
    [(([[1], [2]], [0, 0]), "table 0: y has one class"), (7, "a pair"), ("gone.csv", "gone.csv")],
)
def test_a_table_that_cannot_be_measured_is_named(table, message):
    with pytest.raises(InputError, match=message):
        measure_tables([table]).compute()


def test_without_a_client_no_process_is_started():
    assert measure_tables([pair(20)]).map(lambda _: os.getpid()).compute() == [os.getpid()]
