"""The page about a model, read as a browser would read it."""

import base64
import re
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, KNNRegressor, load_model, save_model
from knn_dask.estimators.base import complete_model
from knn_dask.inspection.report import columns, plots
from knn_dask.inspection.report.page import model_page
from knn_dask.inspection.report.page_table import number_range
from knn_dask.validation.measures import Scored
from tests.inspection.tables import loans, prices

STORED = Path(__file__).parents[1] / "stored"
COLUMNS = "How each column was read"
INTERVALS = "Prediction intervals"
RESIDUALS = "Residuals against the prediction", "Distribution of the residuals"


def page_of(estimator, **changes):
    return model_page(replace(complete_model(estimator), **changes), "y").decode()


def table(page, title):
    """The cells of a section's table, with the header first."""
    section = page.split(f"<h2>{title}</h2>")[1].split("</section>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", section, re.S)
    return [[unescape(cell) for cell in re.findall(r"<t[dh] [^>]*>(.*?)</t", row)] for row in rows]


def numbers(cell):
    return [float(number) for number in re.findall(r"-?[\d.]+", cell.replace(",", ""))]


def figure_texts(page, title):
    (svg,) = re.findall(rf'alt="{title}" src="[^,]+,([^"]+)', page)
    return [text.strip() for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()]


@pytest.fixture(scope="module")
def regressor():
    return KNNRegressor(15).fit(*prices(0, 2000))


def test_the_source_and_the_date_are_shown_if_known(regressor):
    origin = regressor.model_.origin
    page = page_of(regressor, origin=replace(origin, source="sales.csv", fitted_on="2020-03-04"))
    assert "Source of the data: sales.csv" in page
    assert "Fitted on 2020-03-04" in page
    page = page_of(regressor, origin=replace(origin, source=None, fitted_on=None))
    for words in ("Source of", "Fitted on", ">None", " None"):
        assert words not in page


def test_the_command_shards_and_a_loaded_model_describe_the_columns_alike(cli, tmp_path):
    steps = np.arange(120)
    rows = {
        "rent": [f"${100 + step}" if step % 40 != 1 else "" for step in steps],
        "town": np.array(["Ayr", "Ely", "Rye", ""])[steps % 4],
        "sold": pd.date_range("2020-01-01", periods=120),
        "opens": [f"{8 + step % 3:02}:30" for step in steps],
        "y": np.random.default_rng(0).normal(size=120),
    }
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    fit = "fit", tmp_path / "rows.csv", "--model", tmp_path / "model", "-k", 5
    cli(*fit, "--report", tmp_path / "whole.html")
    cli(*fit, "--report", tmp_path / "shards.html", "--shard-rows", 50)
    load_model(tmp_path / "model").write_report(tmp_path / "loaded.html")
    pages = [(tmp_path / f"{name}.html").read_text() for name in ("whole", "shards", "loaded")]
    for page in pages:
        assert table(page, COLUMNS)[1:] == [
            ["rent", "number", "$", "", "3", "100 to 219"],
            ["town", "nominal", "", "3", "30", ""],
            ["sold", "time", "", "", "0", "2020-01-01 to 2020-04-29"],
            ["opens", "time", "", "", "0", "08:30:00 to 10:30:00"],
        ]
        assert table(page, INTERVALS) == table(pages[0], INTERVALS)
        assert "Fitted on" in page


def test_lists_empty_columns_and_added_rows_are_described():
    X = pd.DataFrame({"vector": [[i, -i / 2] for i in range(30)], "blank": np.nan})
    model = KNNRegressor(3).fit(X[:20], np.arange(20.0))
    with pytest.warns(UserWarning, match="A refit is due"):
        model.update(X[20:], np.arange(20.0, 30))
    vector, blank = table(page_of(model), COLUMNS)[1:]
    assert vector == ["vector", "list of 2", "", "", "0", "-14.5 to 29"]
    assert blank[-2:] == ["30", ""]


def test_a_very_wide_table_lists_its_unusual_columns(monkeypatch):
    monkeypatch.setattr(columns, "MAX_COLUMNS_LISTED", 3)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8))).add_prefix("x")
    X.loc[0, "x5"] = np.nan
    X["town"] = ["Ayr", "Ely"] * 20
    page = page_of(KNNRegressor(3).fit(X, X["x0"] ** 2))
    assert [row[0] for row in table(page, COLUMNS)[1:]] == ["x0", "x5", "town"]
    assert "number 8, nominal 1." in page
    assert "Only 3 columns are listed" in page


def test_a_narrow_range_keeps_its_ends_apart():
    assert number_range(1000.2, 1000.4) == "1,000.2 to 1,000.4"


def test_the_intervals_are_those_that_new_rows_get(regressor):
    page = page_of(regressor)
    header, *rows = table(page, INTERVALS)
    X, _ = prices(1, 2000)
    predictions = regressor.predict(X)
    examples = [numbers(title)[0] for title in header[2:]]
    np.testing.assert_allclose(examples, np.quantile(predictions, [0.1, 0.5, 0.9]), atol=0.5)
    assert [row[0] for row in rows] == ["50%", "80%", "90%", "95%"]
    for coverage, width, *cells in rows:
        bounds = np.asarray(regressor.predict_interval(X, numbers(coverage)[0] / 100))
        assert numbers(width)[0] == pytest.approx(np.median(np.diff(bounds)), rel=0.15)
        for example, cell in zip(examples, cells, strict=True):
            near = np.argsort(np.abs(predictions - example))[:100]
            expected = np.median(bounds[near] - predictions[near, None], axis=0)
            np.testing.assert_allclose(np.subtract(numbers(cell), example), expected, rtol=0.3)
    assert "not a measurement" in page


def test_a_coverage_that_needs_more_rows_has_no_bounds():
    rows = table(page_of(KNNRegressor(3).fit(*prices(0, 15))), INTERVALS)
    assert numbers(rows[1][1])[0] > 0
    assert rows[-1] == ["95%", "too few rows", "unbounded", "unbounded", "unbounded"]


def test_a_model_without_neighbourhoods_has_residuals_but_no_intervals(regressor):
    estimate = complete_model(regressor).estimate
    estimate = estimate.map_held_out(lambda held_out: replace(held_out, neighborhoods=None))
    page = page_of(regressor, estimate=estimate)
    assert INTERVALS not in page
    assert all(title in page for title in RESIDUALS)


def test_a_constant_target_has_a_page():
    X, _ = prices(0, 60)
    assert table(page_of(KNNRegressor(3).fit(X, np.full(60, 2.0))), INTERVALS)[1][1] == "0"


def test_residuals_are_actual_minus_predicted_and_outliers_stay_counted(regressor):
    predicted = np.linspace(0, 1, 1000)
    residuals = np.append(np.linspace(1, 2, 999), 1e6)
    scored = Scored(
        regressor.model_.target, predicted + residuals, predicted[:, None], np.ones(1000)
    )
    dots = plots.residuals_against_predicted(scored).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(dots, np.column_stack([predicted, residuals]))
    bars = plots.residual_histogram(scored).axes[0].patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(100)
    assert all(0.9 < bar.get_x() < 2.1 for bar in bars)


@pytest.mark.parametrize("text", ["<script>&amp;\"'", "$x^$ and $y$", r"\$a$ \frac", "_{{ 7 }}"])
def test_users_text_stays_text(text):
    X, y = loans(0, 300)
    model = KNNClassifier(5).fit(X.rename(columns={"debt": text}), y.replace("default", text))
    origin = replace(model.model_.origin, source=text)
    page = page_of(model, origin=origin, importances=np.full(3, 1 / 3))
    assert "<script" not in page
    assert unescape(re.search(r"Source of the data: (.*?)\s*</p>", page)[1]) == text
    assert table(page, COLUMNS)[2][0] == text
    assert text in [row[0] for row in table(page, "Each class")]
    for title in ("Confusion matrix", "ROC curve", "The columns that matter"):
        assert text in figure_texts(page, title)


def test_a_source_whose_name_is_not_utf8_is_shown(regressor):
    origin = replace(regressor.model_.origin, source="caf\udce9.csv")
    assert "caf?.csv" in page_of(regressor, origin=origin)


@pytest.mark.parametrize(
    "folder",
    [one.parent for one in sorted(STORED.glob("*/*/model.json")) if one.parent.name != "neighbors"],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_models_of_released_formats_have_a_page(folder, tmp_path):
    estimator = load_model(folder)
    estimator.write_report(tmp_path / "page.html")
    page, model = (tmp_path / "page.html").read_text(), estimator.model_
    assert [row[0] for row in table(page, COLUMNS)[1:]] == [c.name for c in model.schema.columns]
    assert (INTERVALS in page) == (not model.target.n_classes and model.neighborhoods is not None)


def test_saving_and_loading_leaves_the_page_as_it_was(regressor, tmp_path):
    save_model(regressor, tmp_path / "model")
    assert page_of(load_model(tmp_path / "model")) == page_of(regressor)


def test_a_freshly_fitted_model_reports_its_intervals(tmp_path):
    KNNRegressor(5).fit(*prices(0, 100)).write_report(tmp_path / "page.html")
    assert INTERVALS in (tmp_path / "page.html").read_text()
