"""A column that is the target in disguise is named."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, KNNRegressor, read_table
from knn_dask.engine.dataset import Dataset
from knn_dask.validation.checks import leaking_columns
from tests.inspection.tables import loans, prices

RANDOM = np.random.default_rng(0)
LOANS, OUTCOME = loans(0, 1500)
HOUSES, PRICE = prices(0, 1500)
GRADE = pd.qcut(PRICE, 5, labels=list("caebd")).astype(str)
DEFAULTED = OUTCOME == "default"


@pytest.mark.parametrize(
    ("X", "y", "leak"),
    [
        (LOANS, OUTCOME, OUTCOME),
        (LOANS, OUTCOME, DEFAULTED * 7),
        (LOANS, OUTCOME, DEFAULTED + RANDOM.uniform(0, 0.5, 1500)),
        (LOANS, OUTCOME, LOANS["debt"].where(DEFAULTED)),
        (LOANS, OUTCOME, OUTCOME + LOANS["purpose"]),
        (HOUSES, GRADE, PRICE),
        (HOUSES, GRADE, GRADE.isin(["a", "b"])),
        (HOUSES, PRICE, (3 - 1.2 * PRICE).round(2)),
        (HOUSES, PRICE, np.exp(PRICE)),
        (HOUSES, PRICE, PRICE.where(HOUSES["age"] > 0.5)),
        (HOUSES, PRICE, PRICE // 3),
        (HOUSES, PRICE, PRICE > 5),
        (HOUSES, PRICE, GRADE),
    ],
)
def test_only_the_disguised_target_is_named(X, y, leak):
    task = "regression" if y.dtype == float else "classification"
    assert leaking_columns(Dataset.from_table(X.assign(leak=leak), y, task=task)) == ["leak"]


def test_honest_columns_are_not_named(samples):
    odd = LOANS.assign(constant=1, unique=[f"n{row}" for row in range(1500)], rare=LOANS.index < 2)
    assert leaking_columns(Dataset.from_table(odd, OUTCOME)) == []
    for path in samples.glob("*.csv"):
        table = read_table(path)
        assert leaking_columns(Dataset.from_table(table.iloc[:, :-1], table.iloc[:, -1])) == []


def test_python_warns_also_on_shards():
    with pytest.warns(UserWarning, match="'status' follows the target"):
        KNNClassifier(3).fit(LOANS.assign(status=DEFAULTED), OUTCOME)
    with pytest.warns(UserWarning, match="'tax' follows the target"):
        KNNRegressor(3).fit(dd.from_pandas(HOUSES.assign(tax=PRICE / 5), npartitions=3), PRICE)


def test_the_command_has_a_note(cli, tmp_path):
    HOUSES.assign(band=GRADE, price=PRICE).to_csv(tmp_path / "t.csv", index=False)
    done = cli("fit", tmp_path / "t.csv", "--model", tmp_path / "m", "-k", 3, "--json")
    assert "'band' follows the target" in done.err
    assert any("'band'" in note for note in done.json["notes"])
