import re
from html import unescape
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    InputError,
    KNNClassifier,
    load_model,
    read_table,
)
from knn_dask.inspection.report.case_text import AnswerFormat, cell_text
from tests.inspection.tables import houses, with_rule

X, y = houses(0, 1200)
NEW = houses(1, 3)[0]
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def regressor():
    model = AutoKNNRegressor().fit(X, y, ids=[f"H{row}" for row in range(len(X))])
    return with_rule(model, strength=0.8)


@pytest.fixture
def page_of(tmp_path):
    def write(model, table):
        model.write_explanation(table, tmp_path / "page.html")
        return (tmp_path / "page.html").read_text()

    return write


def table_rows(page, kind):
    """The texts in each row of the first table of a kind."""
    table = re.search(rf'<table class="{kind}">(.*?)</table>', page, re.S)[1]
    cells = (re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row, re.S) for row in table.split("</tr>"))
    return [[unescape(cell) for cell in row] for row in cells if row]


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", "").rstrip("%") or 0)


def test_the_figures_on_the_page_add_up(regressor, page_of):
    page = page_of(regressor, NEW[:1].set_axis(["mine"]))
    assert "<h1>Row mine</h1>" in page
    assert "Likely range" in page
    start, *details, baseline, neighbors, answer = (row[-2] for row in table_rows(page, "steps"))
    assert number(answer) == pytest.approx(regressor.predict(NEW[:1])[0], abs=0.06)
    assert sum(map(number, [start, *details])) == pytest.approx(number(baseline), abs=0.3)
    assert number(baseline) + number(neighbors) == pytest.approx(number(answer), abs=0.2)

    rows = {row[0]: row[2:] for row in table_rows(page, "compared")}
    lines = regressor.explain(NEW[:1], n_rows=100)
    assert rows[""] == list(lines["id"][:5])
    for rank in range(5):
        changes = [re.search(r">(.*)<|$", rows[name][rank])[1] or "" for name in X]
        terms = [rows["Actual value"][rank], *changes, rows["Other adjustments"][rank]]
        assert sum(map(number, terms)) == pytest.approx(lines["adjusted"][rank], abs=0.3)
        assert number(rows["Adjusted value"][rank]) == pytest.approx(
            lines["adjusted"][rank], abs=0.06
        )
    assert f"Those shown have {lines['weight'][:5].sum():.1%}" in page


def test_the_weight_of_the_rows_not_shown_is_given(regressor, page_of):
    model = with_rule(regressor, power=0.0, shrinkage=0.0)
    rest = model.explain(NEW[:1], n_rows=100)["weight"][5:].sum()
    assert f"Others, not shown, have {rest:.1%}" in page_of(model, NEW[:1])


def test_the_baseline_keeps_the_weight_that_no_row_has(regressor, page_of):
    model = with_rule(regressor, power=0.0, shrinkage=0.0, strength=0.5)
    weights = model.explain(NEW[:1], n_rows=100)["weight"]
    assert weights[5:].sum() > 0.01
    assert f"The remaining {1 - weights.sum():.1%} stays" in page_of(model, NEW[:1])


def test_it_says_when_rows_have_no_weight_and_when_a_case_is_unfamiliar(regressor, page_of):
    model = with_rule(regressor, strength=0.0, trust=0.0)
    page = page_of(model, pd.concat([X[:1], X[:1].assign(area=1e5)]))
    assert page.count("only for comparison") == 2
    assert page.count("is unlike the past cases") == 1
    assert ">Weight<" not in page


@pytest.mark.parametrize("model", [AutoKNNClassifier(), KNNClassifier(3)])
def test_users_text_stays_text(model, page_of):
    markup = '<script>alert("{{ 7 * 7 }}")</script>'
    table = X.rename(columns={"area": markup}).assign(kind=X["kind"] + markup)
    labels = np.where(y > 300, "high", "low") + markup
    model.fit(table, labels, ids=[f"{markup}{row}" for row in range(len(X))])
    page = page_of(model, table[:1].set_axis([markup]))
    assert "<script" not in page
    assert unescape(page).count(markup) >= 7


@pytest.mark.parametrize("name", ["auto-numbers", "auto-text", "auto-trees", "edited-shards"])
def test_models_without_a_baseline_get_a_shorter_page(name, page_of):
    queries = read_table(STORED / "format-2" / "queries.csv")[:2]
    page = page_of(load_model(STORED / "format-2" / name), queries)
    assert page.count("<section>") == page.count(">Weight<") == 2
    assert "Adjusted value" not in page


def test_bad_requests_are_refused_and_lose_nothing(regressor, tmp_path):
    path = tmp_path / "page.html"
    for table in X, dd.from_pandas(X, npartitions=4):
        with pytest.raises(InputError, match="at most 1,000 rows"):
            regressor.write_explanation(table, path)
    with pytest.raises(InputError, match="no rows"):
        regressor.write_explanation(X[:0], path)
    assert not path.exists()
    path.write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        regressor.write_explanation(NEW, path)
    assert path.read_text() == "mine"


def test_the_model_report_says_how_the_rule_answers(regressor, tmp_path):
    regressor.write_report(tmp_path / "model.html")
    page = (tmp_path / "model.html").read_text()
    assert "Learned models give each answer a baseline" in page
    assert "squared error that shuffling it would add" in page


def test_amounts_and_cells_read_as_people_write_them():
    assert AnswerFormat(0, "$").change(-1234.4) == "\N{MINUS SIGN}$1,234"
    assert AnswerFormat(1, "kg").change(-0.01) == "0.0\N{NO-BREAK SPACE}kg"
    assert AnswerFormat(None).value(2e-12) == "2e-12"
    cells = [1987.0, 1250000, 47.5112, True, None, pd.Timestamp("2024-01-31"), np.zeros(3)]
    expected = ["1987", "1,250,000", "47.5112", "true", "missing", "2024-01-31", "list of 3"]
    assert list(map(cell_text, cells)) == expected
